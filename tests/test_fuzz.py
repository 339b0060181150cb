"""Damaged keys, evidence and answer sheets give a right result or one line. FUZZ_SCALE=30 runs 30 times as many."""

import csv
import hashlib
import io
import json
import os
import re
import shutil
import zipfile
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import claimants
import ptykit
import support
from cases import entries_of, resealed
from ptykit import InputError, Verdict
from ptykit.answers import NO_ANSWER, Reader
from ptykit.runtime import Session
from ptykit.store import commitments, encryption, evidence, timestamps
from ptykit.store.key import Key
from ptykit.suspects.sheets import query_name

GOLDEN = Path(__file__).parent / "golden"
PHRASE = "correct horse"
EDGES = [-1, 0, 1, 2, 3, 16, 255, 4096, 10**6, 2**31, 2**63, 10**400, 1e-320, 1e308, 0.5, "", "\n", "\ud800", "../x"]
LEAVES = st.sampled_from(EDGES) | st.none() | st.booleans() | st.floats() | st.text(max_size=8)
VALUES = LEAVES | st.lists(LEAVES, max_size=3) | st.dictionaries(st.text(max_size=4), LEAVES, max_size=2)
PATCHES = st.binary(min_size=1, max_size=4) | st.sampled_from(
    [b"\0\0\0\0", b"\xff\xff\xff\xff", b"\x0c", b"\x0e", b'"']
)


def examples(count):
    return settings(max_examples=count * int(os.environ.get("FUZZ_SCALE", "1")))


@contextmanager
def or_one_line():
    try:
        yield
    except InputError as error:
        assert "\n" not in str(error)


@st.composite
def damaged(draw, data):
    """Bytes overwritten, inserted, dropped or cut off. ZIP headers get more than their share."""
    rng, data = np.random.default_rng(draw(st.integers(0, 2**32))), bytearray(data)
    headers = [found.start() for found in re.finditer(rb"PK(\x01\x02|\x03\x04|\x05\x06)", data)]
    for _ in range(draw(st.integers(1, 3))):
        in_header, patch = headers and rng.random() < 0.7, draw(PATCHES)
        place = rng.choice(headers) + rng.integers(46) if in_header else rng.integers(len(data) + 1)
        data[place : place + rng.choice([len(patch), 0, 9, len(data)], p=[0.85, 0.05, 0.05, 0.05])] = patch
    return bytes(data)


@st.composite
def edited_json(draw, text):
    """One value, at any depth, replaced or dropped."""
    parent, name = (root := [json.loads(text)]), 0
    while (value := parent[name]) and isinstance(value, dict | list) and draw(st.integers(0, 9)) < 9:
        parent, name = value, draw(st.sampled_from(list(value if isinstance(value, dict) else range(len(value)))))
    if parent is not root and draw(st.integers(0, 9)) == 9:
        del parent[name]
    else:
        parent[name] = draw(VALUES)
    return json.dumps(root[0]).encode()


@st.composite
def edited_entries(draw, entries):
    """A well-formed archive's entries, with one of them dropped, renamed, repeated, swapped or changed."""
    name, other = (draw(st.sampled_from(list(entries))) for _ in range(2))
    rest, content = [pair for pair in entries.items() if pair[0] != name], entries[name]
    renamed = draw(st.sampled_from([f"../{name}", f"/{name}", f"{name}/", f"{name}\n", name.upper(), other]))
    changed = draw(edited_json(content) if name.endswith(".json") else damaged(content))
    edits = [[(name, changed)]] * 4 + [
        [],
        [(renamed, content)],
        [(name, entries[other])],
        [(name, b""), (name, content)],
    ]
    return rest + draw(st.sampled_from(edits))


@pytest.fixture(scope="module")
def owner(tmp_path_factory):
    """A small key with every kind of entry, and its evidence."""
    folder, golden = tmp_path_factory.mktemp("fuzz"), Key(GOLDEN / "plain.key")
    Key.create(path := folder / "owner.key")
    key, queries = Key(path), support.pictures(26, size=(16, 16))[0]
    convention = json.loads(golden.marks()[0].text)["convention"] | {"height": 16, "width": 16}
    fields = {"roles": "s" * 24 + "td", "expected": [0, 1], "test_threshold": -1, "decoy_threshold": -1}
    for extra in {}, {"rules": 2, "common": [0, 5]}:
        text = claimants.forged(golden.marks()[0], queries, convention=convention, **fields, **extra).text
        key.add_mark(key.mark(text, ["ann", "bob"], queries.tobytes()))
    key.keep("scheme/gate", lambda: {"weights": np.arange(4.0)})
    stamped = next(found for found in commitments.stored(golden) if found.tokens)
    key.archive.add({f"commitments/{stamped.hex}/leaves": stamped.leaves})
    commitments.add_token(key, stamped, stamped.tokens[0])
    files = [ptykit.keys.export(folder / mark.id, key=path, mark=mark.id, recipient="ann").file for mark in key.marks()]
    innocent = Session(support.save_classifier(folder / "innocent.onnx", free_size=True), "cpu")
    return SimpleNamespace(**locals(), mark=key.marks()[0], scratch=folder / "fuzzed")


def contents_of(path):
    key = Key(path, PHRASE)
    marks = [(mark.text, mark.copies, mark.queries().tobytes()) for mark in key.marks()]
    kept = key.keep("scheme/gate", dict)["weights"].tolist()
    return key.id, key.created, marks, key.exports(), commitments.stored(key), kept


class TestKeys:
    @examples(150)
    @given(st.data())
    def test_damaged_bytes_are_refused_or_harmless(self, owner, data):
        owner.scratch.write_bytes(data.draw(damaged(owner.path.read_bytes())))
        genuine = contents_of(owner.path)
        with or_one_line():
            assert contents_of(owner.scratch) == genuine

    def test_a_changed_compression_method_is_damage(self, owner):
        data = bytearray((GOLDEN / "plain.key").read_bytes())
        data[data.rindex(b"queries/") - 36] = zipfile.ZIP_LZMA
        owner.scratch.write_bytes(data)
        with pytest.raises(InputError, match="damaged"):
            Key(owner.scratch).marks()[0].queries()

    @examples(100)
    @given(st.data())
    def test_a_locked_key_opens_only_if_it_is_unchanged(self, owner, data):
        with pytest.MonkeyPatch.context() as monkeypatch:
            # Argon2 would allow four examples a second.
            monkeypatch.setattr(encryption, "_stretch", lambda _, header: hashlib.sha256(header).digest())
            monkeypatch.setattr(encryption.secrets, "token_bytes", bytes)
            locked = encryption.lock(owner.path.read_bytes(), PHRASE)
            cut = data.draw(st.sampled_from([encryption.HEADER_BYTES + 16, len(locked)]))
            changed = data.draw(damaged(locked[:cut])) + data.draw(st.sampled_from([locked[cut:], b""]))
            owner.scratch.write_bytes(changed)
            with or_one_line():
                Key(owner.scratch, PHRASE)
                assert changed == locked

    @examples(80)
    @given(st.data())
    def test_no_command_trips_over_edited_entries_or_loses_one(self, owner, data):
        key, output = owner.scratch, owner.folder / "exported"
        key.write_bytes(resealed(data.draw(edited_entries(entries_of(owner.path)))))
        before = entries_of(key)
        output.unlink(missing_ok=True)
        with or_one_line():
            ptykit.keys.show(key=key)
        with or_one_line():
            assert ptykit.verify(owner.innocent, key=key).verdict is not Verdict.VERIFIED
        with or_one_line():
            Key(key).keep("scheme/gate", dict)
        with or_one_line():
            ptykit.keys.commit(key=key)
        with or_one_line():
            ptykit.keys.export(output, key=key, mark=owner.mark.id, recipient="ann")
        assert entries_of(key).items() >= before.items()


class TestEvidence:
    def check(self, owner, genuine, data):
        owner.scratch.write_bytes(data)
        real = evidence.read(genuine)[0].mark
        with or_one_line():
            mark = evidence.read(owner.scratch)[0].mark
            assert (mark.text, mark.copies, mark.read_pixels()) == (real.text, real.copies, real.read_pixels())

    @examples(150)
    @given(st.data())
    def test_resealed_bytes(self, owner, data):
        genuine = data.draw(st.sampled_from(owner.files))
        self.check(owner, genuine, evidence.sealed(data.draw(damaged(genuine.read_bytes()))))

    @examples(100)
    @given(st.data())
    def test_resealed_entries(self, owner, data):
        genuine = data.draw(st.sampled_from(owner.files))
        self.check(owner, genuine, resealed(data.draw(edited_entries(entries_of(genuine))), zipfile.ZIP_DEFLATED))

    @examples(100)
    @given(st.data())
    @pytest.mark.filterwarnings("ignore::RuntimeWarning")
    def test_a_committed_challenge_accuses_nobody_and_writes_only_where_told(self, owner, data):
        mark = evidence.read(genuine := data.draw(st.sampled_from(owner.files)))[0].mark
        mark = replace(mark, text=data.draw(edited_json(mark.text)))
        entries = {"challenge.json": mark.text, "leaves": commitments.leaf(mark, mark.copies[0])}
        owner.scratch.write_bytes(resealed(entries_of(genuine) | entries))
        folder, before = owner.folder / "written", set(owner.folder.rglob("*"))
        with or_one_line():
            result = ptykit.verify(owner.innocent, evidence=owner.scratch, report=folder / "a.html", show_triggers=True)
            assert result.verdict is not Verdict.VERIFIED
        with or_one_line():
            ptykit.challenge(folder / "queries", evidence=owner.scratch)
        shutil.rmtree(folder, ignore_errors=True)
        assert set(owner.folder.rglob("*")) == before

    @examples(200)
    @given(st.data())
    def test_a_damaged_timestamp_never_gives_another_trusted_time(self, owner, data):
        (token,), root = owner.stamped.tokens, timestamps.Authority.read(GOLDEN / "root.pem")
        changed, genuine = data.draw(damaged(token)), timestamps.check(token, owner.stamped.hex, root)
        with or_one_line():
            timestamps.check(changed, owner.stamped.hex)
        with or_one_line():
            assert timestamps.check(changed, owner.stamped.hex, root) == genuine


class TestAnswerSheets:
    def rows(self, owner):
        labels = owner.mark.labels(owner.mark.copies[0])
        return [(query_name(query), label) for query, label in zip(owner.queries, [*labels, 0, 1], strict=True)]

    def verify(self, owner, data):
        (sheet := owner.folder / "answers.csv").write_bytes(data)
        return ptykit.verify(sheet, key=owner.path, mark=owner.mark.id)

    @examples(100)
    @given(st.data())
    def test_damage_is_refused_or_names_no_other_recipient(self, owner, data):
        text = "file,answer\n" + "".join(f"{name}.png,{label}\n" for name, label in self.rows(owner))
        with or_one_line():
            result = self.verify(
                owner, data.draw(damaged(text.encode(data.draw(st.sampled_from(["utf-8", "utf-16"])))))
            )
            assert result.recipients == (("ann",) if result.verdict is Verdict.VERIFIED else ())
            assert result.verdict is not Verdict.NOT_VERIFIED

    @examples(40)
    @given(st.data())
    def test_any_way_of_saving_gives_the_same_result(self, owner, data):
        def one_of(*choices):
            return data.draw(st.sampled_from(choices))

        names = one_of("{}.png", "{}", "C:\\my.files\\{}.PNG", "./a b/{}.jpg", " {}.png ")
        answers = one_of("{}", "{}.0", " {} ", "LABEL_{}", "{:e}", "\u00a0{}")
        rows = [(names.format(name), answers.format(label), 'a "note",\n') for name, label in self.rows(owner)]
        rows = [one_of(("file", "answer", "x"), ("File", " ANSWER", "")), *data.draw(st.permutations(rows * 2))]
        text, step = io.StringIO(), one_of(1, -1)
        style = {"delimiter": one_of(*",;\t"), "quoting": one_of(csv.QUOTE_ALL, csv.QUOTE_MINIMAL)}
        csv.writer(text, lineterminator=one_of("\n", "\r\n", "\r"), **style).writerows(row[::step] for row in rows)
        result = self.verify(owner, text.getvalue().encode(one_of("utf-8", "utf-8-sig", "utf-16")))
        assert (result.trigger_hits, result.unanswered, result.recipients) == (24, 0, ("ann",))

    @examples(150)
    @given(st.text(max_size=20) | st.text("0123456789.e+-_ ", max_size=14))
    def test_an_answer_is_its_class_or_none(self, text):
        (index,) = Reader(10).read([np.array(text)])
        digits = re.sub(r"[\s_\0]", "", text)
        assert index == NO_ANSWER or not digits.isascii() or float(digits) == index
