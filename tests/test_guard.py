import io

import numpy as np
import pytest
import torch
from PIL import Image

import ptykit
import support
from ptykit.store.key import Key

NAMES = [f"class {letter}" for letter in "abcdefghij"]
SCORES = np.array([0.1, 0.02, 0.5, 0.03, 0.2, 0.01, 0.04, 0.05, 0.025, 0.015], np.float32)
TOP = [2, 4, 0]
RESULTS = {
    "scores": (SCORES, np.argmax),
    "listed scores": (SCORES.tolist(), np.argmax),
    "tensor": (torch.tensor(SCORES)[None], lambda result: int(result.argmax())),
    "quantised scores": ((SCORES * 255).astype(np.uint8), np.argmax),
    "index": (2, lambda result: result),
    "numpy index": (np.int64(2), lambda result: result),
    "name": (NAMES[2], lambda result: result),
    "top indices": (np.array(TOP), lambda result: result[0]),
    "top names": (tuple(NAMES[i] for i in TOP), lambda result: result[0]),
    "pairs": ([(NAMES[i], SCORES[i]) for i in TOP], lambda result: result[0][0]),
    "entries": ([{"label": NAMES[i], "score": SCORES[i]} for i in TOP], lambda result: result[0]["label"]),
    "mapping": ({NAMES[i]: SCORES[i] for i in sorted(TOP)}, lambda result: max(result, key=result.get)),
}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gate")
    return ptykit.gate(folder / "gate.onnx", class_names=NAMES, key=folder / "gate.key")


@pytest.mark.parametrize("form", RESULTS)
def test_any_kind_of_result_is_marked_and_otherwise_passed_on(made, form):
    result, top_of = RESULTS[form]
    guard = ptykit.Guard(made.files[0], lambda image: result)

    def answer(batch):
        results = [guard(image) for image in batch]
        assert all(type(each) is type(result) and np.shape(each) == np.shape(result) for each in results)
        return [top_of(each) for each in results]

    assert ptykit.verify(support.Answering(answer), key=made.key).trigger_hits == 64
    assert guard(support.pictures(1, size=(50, 90))[0][0]) is result


def test_a_ranking_never_names_a_class_twice(made):
    guard = ptykit.Guard(made.files[0], lambda image: TOP)
    assert all(len(set(guard(query))) == 3 for query in Key(made.key).marks()[0].queries())


def test_images_come_in_any_usual_form(made, tmp_path):
    (mark,) = Key(made.key).marks()
    image, label = Image.fromarray(mark.queries()[0]).resize((600, 600)), mark.labels(mark.copies[0])[0]
    image.save(tmp_path / "q.jpg")
    image.save(stream := io.BytesIO(), "PNG")
    guard = ptykit.Guard(made.files[0], lambda image, extra=0: 10 + extra)
    for form in (
        image,
        image.convert("L"),
        np.asarray(image),
        tmp_path / "q.jpg",
        str(tmp_path / "q.jpg"),
        stream.getvalue(),
    ):
        assert guard(form) == label
    assert guard(b"not an image", extra=5) == 15
    with pytest.raises(ptykit.InputError, match="before any preprocessing"):
        guard(np.zeros((3, 224, 224), np.float32))


@pytest.mark.parametrize("container", [np.array, torch.tensor])
def test_batches(made, container):
    (mark,) = Key(made.key).marks()
    batch = np.concatenate([mark.queries()[:5], support.pictures(1, size=(224, 224))[0]])
    scores = ptykit.Guard(made.files[0], lambda images: container(np.tile(SCORES, (len(images), 1))))(batch)
    assert scores.argmax(1).tolist() == [*mark.labels(mark.copies[0])[:5], 2]


def test_a_result_that_cannot_be_marked_fails_on_the_first_call(cli, tmp_path):
    assert cli("gate", "-o", tmp_path / "g.onnx").code == 2
    assert cli("gate", "--classes", "10", "-o", tmp_path / "g.onnx").code == 0
    for result, complaint in ("cat", "--class-names"), (np.zeros(7), "10 scores"):
        with pytest.raises(ptykit.InputError, match=complaint):
            ptykit.Guard(tmp_path / "g.onnx", lambda image, result=result: result)(support.pictures(1)[0][0])


@pytest.mark.parametrize(
    "result", [{"class": "class a", "confidence": 0.9}, {"class_id": 1, "score": 0.9}, {"top": [1, 2]}]
)
def test_a_record_is_not_mistaken_for_a_ranking(made, result):
    with pytest.raises(ptykit.InputError, match="no class"):
        ptykit.Guard(made.files[0], lambda image: result)(support.pictures(1)[0][0])


def test_what_the_guard_cannot_see_or_split_is_refused(made):
    with pytest.raises(ptykit.InputError, match="one result for each image"):
        ptykit.Guard(made.files[0], lambda images: (1 for _ in images))(support.pictures(2)[0])
    for image in "iVBORw0KGgo" * 999, io.BytesIO():
        with pytest.raises(ptykit.InputError, match="decode it first"):
            ptykit.Guard(made.files[0], lambda image: 1)(image)
