"""Files of each format. They must keep their verdicts for ever, so they are never made again."""

import json
import lzma
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import ptykit
import support
from ptykit import Verdict
from ptykit.convention import Convention
from ptykit.store import evidence
from ptykit.store.key import Key

GOLDEN = Path(__file__).parent / "golden"
COMMITMENT = "ad25d5540abe4dc86a744cac98c52a99f8c30d49edaeb3571e429726952553eb"
PASSPHRASE = "gölden"


@pytest.fixture
def marked(tmp_path):
    (tmp_path / "marked.onnx").write_bytes(lzma.decompress((GOLDEN / "marked.onnx.xz").read_bytes()))
    return tmp_path / "marked.onnx"


@pytest.mark.parametrize(
    "source",
    [
        {"key": GOLDEN / "plain.key"},
        {"key": GOLDEN / "locked.key", "passphrase": PASSPHRASE},
        {"evidence": GOLDEN / "claim.evidence", "commitment": COMMITMENT, "authority": GOLDEN / "root.pem"},
    ],
    ids=["plain", "locked", "evidence"],
)
def test_verdicts_last(marked, source):
    result = ptykit.verify(marked, **source)
    assert (result.verdict, result.recipients, result.mark.id) == (Verdict.VERIFIED, ("Søn & Co",), "b992f1505f43")
    assert (result.trigger_hits, result.log10_p) == (64, pytest.approx(np.log10(2e-64)))
    original = ptykit.verify(GOLDEN / "original.onnx", **source)
    assert (original.verdict, original.test_hits, original.decoy_hits) == (Verdict.NOT_VERIFIED, 64, 64)


def test_an_old_key_gives_the_same_commitment_and_evidence(tmp_path):
    key = shutil.copy(GOLDEN / "plain.key", tmp_path)
    assert (ptykit.keys.show(key=key).id, ptykit.keys.commit(key=key).commitment) == ("faaac0766ac2", COMMITMENT)
    exported = ptykit.keys.export(tmp_path / "e", key=key, recipient="Søn & Co")
    assert exported.timestamp.time == "2027-01-02T14:04:09Z"
    new, old = (evidence.read(path)[0] for path in (exported.file, GOLDEN / "claim.evidence"))
    assert (new.mark.text, new.mark.copies, new.commitment) == (old.mark.text, old.mark.copies, old.commitment)


def open_by_the_specification(path):
    (code,) = re.findall(
        "```python\n(.*?)```", (GOLDEN.parents[1] / "docs" / "formats.md").read_text("utf-8"), re.DOTALL
    )
    exec(code, names := {})
    return names["open_evidence"](path)


def test_the_specifications_code_finds_the_models_labels(marked):
    mark = evidence.read(GOLDEN / "claim.evidence")[0].mark
    triggers = mark.queries()[[role == "s" for role in mark.challenge.roles]]
    answers = support.answers_of(marked, Convention(24, 24))(triggers)
    assert open_by_the_specification(GOLDEN / "claim.evidence") == (COMMITMENT, 2, answers)


class TestFormat2:
    """The key holds a layered mark for Ann and Bo, and one with chosen labels. Suspects are their recorded answers."""

    KEY, EVIDENCE = GOLDEN / "format2.key", GOLDEN / "format2.evidence"
    COMMITMENT = "35f5fcc6522225a13fac9767238487aaf0c9d152b07248f7ee70d02e9952af80"
    ANSWERS = json.loads((GOLDEN / "format2-answers.json").read_text())

    def suspect(self, name, mark):
        table = dict(zip(map(bytes, mark.queries()), map(int, self.ANSWERS[name]), strict=True))
        return support.Answering(lambda batch: [table[bytes(query)] for query in batch])

    @pytest.mark.parametrize(
        ("name", "index", "expected"),
        [
            ("layered", 0, ("verified", 104, pytest.approx(np.log10(6e-104)), ("Bo",))),
            ("cut", 0, ("verified", 47, pytest.approx(np.log10(3e-40)), ())),
            ("unmarked", 0, ("not-verified", 8, 0, ())),
            ("chosen", 1, ("verified", 100, None, ())),
            ("unmarked-chosen", 1, ("not-verified", 0, None, ())),
        ],
    )
    def test_verdicts_last(self, name, index, expected):
        mark = Key(self.KEY).marks()[index]
        result = ptykit.verify(self.suspect(name, mark), key=self.KEY, mark=("4f4f23b7ca9a", "d44127cc9f45")[index])
        assert (result.verdict, result.trigger_hits, result.log10_p, result.recipients) == expected
        if index == 0:
            judged = ptykit.verify(self.suspect(name, mark), evidence=self.EVIDENCE, commitment=self.COMMITMENT)
            assert (judged.verdict, judged.recipients) == (result.verdict, result.recipients)

    def test_the_specifications_code_finds_the_labels(self):
        roles = Key(self.KEY).marks()[0].challenge.roles
        answers = [int(answer) for answer, role in zip(self.ANSWERS["layered"], roles, strict=True) if role == "s"]
        assert open_by_the_specification(self.EVIDENCE) == (self.COMMITMENT, 3, answers)

    def test_chosen_labels_are_never_evidence(self, tmp_path):
        key = shutil.copy(self.KEY, tmp_path)
        with pytest.raises(ptykit.InputError, match="cannot be evidence"):
            ptykit.keys.export(tmp_path / "e", key=key, mark="d44127cc9f45")
        forged = evidence.Evidence(Key(self.KEY).marks()[1], evidence.read(self.EVIDENCE)[0].commitment)
        with pytest.raises(ptykit.InputError, match="labels were chosen"):
            evidence.unpack(evidence.pack(forged), "forged")
