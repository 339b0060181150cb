"""Work that must not be repeated, and the cases in which it must."""

import zipfile

import numpy as np
import pytest

import ptykit
import support
from ptykit.marking.original import Original
from ptykit.store.key import Key


def test_a_key_is_parsed_once_until_another_writer_changes_it(tmp_path, monkeypatch):
    Key.create(path := tmp_path / "a.key")
    key, parse, parsed = Key(path), zipfile.ZipFile, []
    with monkeypatch.context() as patch:
        patch.setattr(zipfile, "ZipFile", lambda *arguments: parsed.append(1) or parse(*arguments))
        assert (key.kept("x"), key.marks(), parsed) == (None, [], [])
    Key(path).keep("x", lambda: {"a": np.arange(3)})
    assert key.kept("x")["a"].tolist() == [0, 1, 2]


def quantised_head(op, logits, classes):
    """Its scale is that of the whole batch."""
    scale = op("ReduceMax", op("Abs", logits))
    steps = op("Round", op("Mul", op("Div", logits, scale), np.float32(127)))
    return support.logits_output(op, op("Mul", steps, scale), classes)


@pytest.mark.parametrize(("head", "repeated"), [(support.logits_output, False), (quantised_head, True)])
def test_tests_and_decoys_are_asked_again_only_if_the_batch_matters(head, repeated, data, tmp_path, monkeypatch):
    model = support.save_classifier(tmp_path / "model.onnx", head=head)
    replies, counts = Original.replies, []
    monkeypatch.setattr(Original, "replies", lambda self, images: counts.append(len(images)) or replies(self, images))
    made = ptykit.wrap(model, data=data)
    assert (made.compared, counts[-1]) == (136, 136 if repeated else 16)
