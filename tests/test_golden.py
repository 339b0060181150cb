"""Files of format 1. They must keep their verdicts for ever, so they are never made again."""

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


def test_the_specifications_code_finds_the_models_labels(marked):
    (code,) = re.findall(
        "```python\n(.*?)```", (GOLDEN.parents[1] / "docs" / "formats.md").read_text("utf-8"), re.DOTALL
    )
    exec(code, names := {})
    mark = evidence.read(GOLDEN / "claim.evidence")[0].mark
    triggers = mark.queries()[[role == "s" for role in mark.challenge.roles]]
    answers = support.answers_of(marked, Convention(24, 24))(triggers)
    assert names["open_evidence"](GOLDEN / "claim.evidence") == (COMMITMENT, 2, answers)
