import hashlib
import io
import json
import os
import tracemalloc
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cases
import claimants
import ptykit
import support
from cases import changed, entries_of, resealed
from ptykit import InputError, Verdict
from ptykit.significance import log10_p
from ptykit.store import commitments, evidence


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    return cases.build(tmp_path_factory.mktemp("case"))


@pytest.fixture(scope="module")
def small(case):
    convention = json.loads(case.mark.text)["convention"] | {"height": 16, "width": 16}
    queries = np.zeros((2, 16, 16, 3), np.uint8)
    mark = claimants.forged(case.mark, queries, roles="st", expected=[0], convention=convention)
    return mark, claimants.save(case.folder / "small.evidence", mark).read_bytes()


class TestDishonestClaimant:
    """Each forgery would score in full under the labels that it was aimed at."""

    @pytest.fixture
    def bare(self, case):
        """64 triggers and nothing else, which the innocent model answers with each class in turn."""
        queries = support.pictures(64)[0]
        return claimants.forged(case.mark, queries, roles="s" * 64, expected=[], test_threshold=-1, decoy_threshold=-1)

    def judge(self, case, tmp_path, aimed_at, forgery, suspect=None):
        suspect = suspect or support.Answering(case.answer)
        result = ptykit.verify(suspect, evidence=claimants.save(tmp_path / "forged", forgery))
        assert result.verdict is not Verdict.VERIFIED and result.log10_p > -8
        # Keeping the old challenge keeps the labels, but then the forged queries do not fit it.
        if forgery.read_pixels() != aimed_at.read_pixels():
            with pytest.raises(InputError, match=r"queries (of mark|have another size)"):
                stale = replace(aimed_at, read_pixels=forgery.read_pixels)
                ptykit.verify(suspect, evidence=claimants.save(tmp_path / "stale", stale))

    @pytest.mark.parametrize("region", [np.s_[:, :, :], np.s_[:, 8:24, 8:24]], ids=["triggers", "carriers"])
    def test_adversarial_queries(self, case, bare, tmp_path, region):
        for _ in range(5):
            queries, wanted = bare.queries().copy(), claimants.labels(bare)
            queries[region] = support.palette(10)[wanted, None, None]
            assert case.answer(queries) == wanted.tolist()
            aimed_at, bare = bare, claimants.forged(bare, queries)
            self.judge(case, tmp_path, aimed_at, bare)

    def test_reordered_queries(self, case, bare, tmp_path):
        wanted, answers = claimants.labels(bare), np.array(case.answer(bare.queries()))
        queries = bare.queries()[[np.flatnonzero(answers == label)[0] for label in wanted]]
        assert case.answer(queries) == wanted.tolist()
        self.judge(case, tmp_path, bare, claimants.forged(bare, queries))

    def test_dropped_queries(self, case, bare, tmp_path):
        many = claimants.forged(bare, support.pictures(1000)[0], roles="s" * 1000)
        answers = np.array(case.answer(many.queries()))
        lucky = answers == claimants.labels(many)
        assert log10_p(lucky.sum(), lucky.sum(), 10) < -50
        self.judge(case, tmp_path, many, claimants.forged(many, many.queries()[lucky], roles="s" * lucky.sum()))
        as_tests = {"roles": "".join(np.where(lucky, "s", "t")), "expected": answers[~lucky].tolist()}
        self.judge(case, tmp_path, many, claimants.forged(many, **as_tests))

    def test_class_names_fitted_to_the_labels(self, case, bare, tmp_path):
        """With a thousand classes, a suspect that names its answers can be mapped onto almost any labels."""
        mark = claimants.forged(bare, classes=1000, class_names=[f"unused {index}" for index in range(1000)])

        def name(batch):
            return [hashlib.sha256(image.tobytes()).hexdigest() for image in batch]

        names = list(mark.challenge.class_names)
        for label, answer in zip(claimants.labels(mark), name(mark.queries()), strict=True):
            names[label] = answer
        assert sum(names[i] == a for i, a in zip(claimants.labels(mark), name(mark.queries()), strict=True)) > 50
        self.judge(case, tmp_path, mark, claimants.forged(mark, class_names=names), support.Answering(name))

    def test_an_inflated_class_count(self, case, bare, tmp_path):
        self.judge(case, tmp_path, bare, claimants.forged(bare, classes=10**6, class_names=None))

    def test_grinding_and_many_leaves(self, case, bare, tmp_path):
        best, hits, _ = claimants.grind(bare, case.answer(bare.queries()), range(50_000))
        result = ptykit.verify(case.innocent, evidence=claimants.save(tmp_path / "ground", best))
        assert (result.verdict, result.trigger_hits) == (Verdict.NOT_VERIFIED, hits)
        assert result.log10_p < -3 and "insufficient" in result.reason
        crowd = (number.to_bytes(32) for number in range(99))
        crowded = ptykit.verify(case.innocent, evidence=claimants.save(tmp_path / "crowded", best, crowd))
        assert crowded.log10_p == pytest.approx(result.log10_p + 2)

    def test_the_challenge_cannot_choose_the_verifier_or_reach_files(self, case, bare, tmp_path):
        for name in "formal", str(tmp_path / "x.py"):
            forgery = claimants.forged(bare, verifier=name, model="../../x", output=name)
            result = ptykit.verify(case.innocent, evidence=claimants.save(tmp_path / "forged", forgery))
            assert (result.verdict, result.verifier) == (Verdict.NOT_VERIFIED, "keyed")
        assert [path.name for path in tmp_path.iterdir()] == ["forged"]

    def test_resealing_does_not_help(self, case, tmp_path):
        real, path = entries_of(case.file), tmp_path / "e"
        header, leaves = json.loads(real["evidence.json"]), case.opened.commitment.split()
        alone = commitments.leaf(case.mark, case.mark.copies[0])
        assert ptykit.verify(case.acme, evidence=changed(case, path)).verdict is Verdict.VERIFIED
        for change, message in [
            ({"evidence_json": json.dumps(header | {"recipient": "Bolt & Søn"})}, "not among those"),
            ({"evidence_json": json.dumps(header | {"label_key": "0" * 64})}, "not among those"),
            ({"challenge_json": real["challenge.json"] + b" "}, "not among those"),
            ({"queries": real["queries"][::-1]}, "not those that it was made with"),
            ({"leaves": alone}, "another commitment"),
            ({"leaves": b"".join(reversed(leaves))}, "sorted"),
            ({"leaves": real["leaves"] + b"\xff"}, "sorted"),
            ({"leaves": b""}, "not among those"),
        ]:
            with pytest.raises(InputError, match=message):
                ptykit.verify(case.acme, evidence=changed(case, path, **change))


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=5,
)


def as_sound(mark):
    audio = {"rate": 4000, "seconds": 1, "fft": 64, "window": 64, "hop": 32, "mels": 16, "scale": "log"}
    convention = {"audio": audio, "samples": 2000, "axes": "ft", "dtype": "float32"}
    return claimants.forged(mark, np.zeros((2, 2000), "<i2"), convention=convention)


class TestReader:
    def test_any_changed_byte_is_caught(self, case, small):
        real = case.file.read_bytes()
        ends = [*range(300), *range(300, len(real), 4999), *range(len(real) - 500, len(real))]
        for data, places in (small[1], range(len(small[1]))), (real, ends):
            evidence.unpack(data, "file")
            for place in places:
                with pytest.raises(InputError, match="was changed"):
                    evidence.unpack(data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :], "file")
        for data in b"", real[:-1], real + b"\n", b"\n" + real:
            with pytest.raises(InputError, match="was changed"):
                evidence.unpack(data, "file")

    @settings(max_examples=1500)
    @given(st.lists(st.tuples(st.integers(-400, 1100), st.integers(0, 4), st.binary(max_size=4)), max_size=3))
    def test_resealed_damage_is_refused_or_harmless(self, small, edits):
        mark, data = small[0], bytearray(small[1])
        for place, length, patch in edits:
            data[place : place + length] = patch
        try:
            opened = evidence.unpack(evidence.sealed(bytes(data)), "file")
        except InputError as error:
            assert "\n" not in str(error)
        else:
            assert (opened.mark.text, opened.mark.copies) == (mark.text, mark.copies)

    @settings(max_examples=500)
    @given(st.data())
    @pytest.mark.filterwarnings("ignore::RuntimeWarning")
    def test_any_challenge_is_refused_or_judged(self, case, small, data):
        mark = data.draw(st.sampled_from([small[0], as_sound(small[0])]))
        fields = json.loads(mark.text)
        part = data.draw(st.sampled_from([fields, fields["convention"], fields["convention"].get("audio", fields)]))
        part[data.draw(st.sampled_from(sorted(part)))] = data.draw(JSON)
        file = claimants.save(case.folder / "fuzzed", claimants.forged(mark, honest_hash=False, **fields))
        try:
            result = ptykit.verify(support.Answering(lambda batch: [0] * len(batch)), evidence=file)
        except InputError as error:
            assert "is not valid evidence" in str(error)
        else:
            assert result.verdict is not Verdict.VERIFIED

    def test_limits(self, case, small):
        real = entries_of(io.BytesIO(small[1]))

        def with_challenge(**fields):
            return claimants.save(case.folder / "limit", claimants.forged(small[0], **fields)).read_bytes()

        huge = json.loads(small[0].text)["convention"] | {"height": 2048, "width": 2048}
        layers = json.loads(small[0].text)["layers"]
        for data, message in [
            (resealed(real | {"evidence.json": '{"version": 3}'}), "format 3; upgrade"),
            (resealed(real | {"evidence.json": "[" * 4000}), "do not follow the format"),
            (resealed(real | {"../escape": b""}), "unknown entry"),
            (resealed([*real.items(), ("leaves", real["leaves"])]), "repeated"),
            (resealed(real | {str(index): b"" for index in range(2000)}), "too many entries"),
            (resealed(real, zipfile.ZIP_BZIP2), "another method"),
            (resealed(real | {"challenge.json": bytes(2**22 + 1)}), "over the limit"),
            (with_challenge(layers=[{}] * 300_000), "more than 200,000 values"),
            (with_challenge(layers=layers * 65), "over 64 layers"),
            (with_challenge(model="m" * 1001), "over 1000 characters"),
            (with_challenge(created="1999, as a notary confirms"), "not a time"),
            (with_challenge(roles="s" * 4097, expected=[]), "do not follow"),
            (with_challenge(roles="t" * 2**21 + "x"), "do not follow"),
            (with_challenge(roles="s" * 4096, expected=[], convention=huge), "do not follow"),
        ]:
            with pytest.raises(InputError, match=message):
                evidence.unpack(data, "file")

    def test_a_bomb_is_not_inflated(self, small):
        bomb = resealed(entries_of(io.BytesIO(small[1])) | {"queries": bytes(2**26)}, zipfile.ZIP_DEFLATED)
        lying = evidence.sealed(bomb.replace((2**26).to_bytes(4, "little"), (1536).to_bytes(4, "little")))
        for data in bomb, lying:
            tracemalloc.start()
            with pytest.raises(InputError):
                evidence.unpack(data, "file")
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            assert peak < 2**22

    def test_a_huge_file_or_a_pipe_is_not_read(self, tmp_path):
        with (tmp_path / "huge").open("wb") as stream:
            stream.truncate(evidence.MOST_FILE_BYTES + 1)
        os.mkfifo(tmp_path / "pipe")
        for name, message in ("huge", "larger than"), ("pipe", "no evidence file"):
            with pytest.raises(InputError, match=message):
                evidence.read(tmp_path / name)
