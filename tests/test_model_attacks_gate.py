"""The default PTYNet mark under the attacks on the model, through `ptykit.attack`."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import ptykit
import support
from ptykit.convention import Convention
from ptykit.runtime import Session
from ptykit.training.editing import fold_constants, nodes_in
from ptykit.training.layers import weights_in


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("marked")
    support.save_data(folder / "data.npz", count=200)
    mark(support.save_classifier(folder / "model.onnx"), folder / "marked.onnx", folder)
    return folder


def mark(model, output, folder, **options):
    return ptykit.wrap(model, output=output, key=folder / "owner.key", **options).files[0]


def attacked(folder, output, *names, model=None, **options):
    settings = {f"{names[0]}.{option}": value for option, value in options.items()}
    model, key, data = model or folder / "marked.onnx", folder / "owner.key", folder / "data.npz"
    return ptykit.attack(model, names, output=output, key=key, data=data, settings=settings).measurement


def share_answered(measurement):
    return measurement.evidence.trigger_hits / measurement.evidence.trigger_queries


def weights(path):
    return [numpy_helper.to_array(tensor) for tensor in weights_in(fold_constants(onnx.load(path)).graph)]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("prune", {"share": 0.4}),
        ("weight-noise", {}),
        ("float16", {}),
        ("int8", {}),
        ("int8", {"mode": "dynamic"}),
        ("optimise", {"level": "extended"}),
        ("ftal", {"effort": 0.05}),
        ("rtal", {"effort": 0.05}),
        ("fine-prune", {"effort": 0.05}),
    ],
)
def test_the_gate_survives_what_does_not_single_it_out(folder, tmp_path, name, options):
    measurement = attacked(folder, tmp_path / "out.onnx", name, **options)
    assert measurement.evidence.verdict == "verified" and share_answered(measurement) >= 0.95


def test_the_gate_survives_global_pruning_beside_a_host_with_larger_weights(folder, tmp_path):
    def wide(op, logits, classes):
        spread = np.random.default_rng(0).normal(0, 0.2, (classes, 100_000)).astype(np.float32)
        return support.logits_output(op, op("MatMul", op("MatMul", logits, spread), spread.T.copy()), classes)

    marked = mark(support.save_classifier(tmp_path / "wide.onnx", head=wide), tmp_path / "marked.onnx", folder)
    assert share_answered(attacked(folder, None, "prune", model=marked, share=0.4, scope="global")) >= 0.95


def test_the_gate_is_not_spared(folder, tmp_path):
    before = weights(folder / "marked.onnx")
    assert sum(values.size for values in before) > 200_000
    attacked(folder, path := tmp_path / "out.onnx", "prune", share=0.8)
    assert all(np.mean(values == 0) > 0.75 for values in weights(path))
    assert attacked(folder, path, "weight-noise", deviation=3).evidence.verdict != "verified"
    assert not any(np.array_equal(a, b) for a, b in zip(before, weights(path), strict=True))
    attacked(folder, path, "int8")
    assert all(len(np.unique(column)) <= 127 for column in max(weights(path), key=np.size).T)


def several_outputs(op, logits, classes):
    return [
        (op("Softmax", logits, name="scores"), "float32", [classes]),
        (op("ArgMax", logits, axis=1, keepdims=0, name="label"), "int64", []),
    ]


@pytest.mark.parametrize("head", [support.logits_output, several_outputs])
def test_cutting_gives_back_the_original_even_from_under_a_second_mark(folder, tmp_path, head):
    original = support.save_classifier(tmp_path / "model.onnx", head=head, seed=1)
    marked = mark(original, tmp_path / "marked.onnx", folder)
    measurement = attacked(folder, path := tmp_path / "out.onnx", "overwrite", "cut-branch", model=marked)
    assert measurement.evidence.verdict == "not-verified" and measurement.cost.points == 0
    assert len(list(nodes_in(onnx.load(path).graph))) <= len(onnx.load(original).graph.node) + 2
    batch = Convention(32, 32).encode(support.pictures(8)[0])
    np.testing.assert_equal(Session(path, "cpu").ask(batch), Session(original, "cpu").ask(batch))


def test_damaging_the_branch_leaves_the_host_and_the_graph(folder, tmp_path):
    measurement = attacked(folder, path := tmp_path / "out.onnx", "damage-branch")
    assert measurement.evidence.verdict == "not-verified" and measurement.cost.points == 0
    np.testing.assert_array_equal(weights(path)[0], weights(folder / "model.onnx")[0])
    assert any(node.op_type == "If" for node in onnx.load(path).graph.node)


def test_overwriting_adds_a_mark_and_leaves_the_keyring_alone(folder, tmp_path, home):
    measurement = attacked(folder, path := tmp_path / "out.onnx", "overwrite")
    assert share_answered(measurement) == 1 and "answers 64 of its 64" in measurement.notes[0]
    assert sum(node.op_type == "If" for node in onnx.load(path).graph.node) == 2
    assert not [file for file in home.rglob("*") if file.is_file()]


def test_a_student_has_no_gate(folder):
    measurement = attacked(folder, None, "extract", steps=60, batch=16, rate=0.1)
    assert measurement.evidence.verdict == "not-verified" and measurement.cost.after > 0.9


def test_transfer_to_fewer_classes_is_inconclusive(folder, tmp_path):
    attacked(folder, path := tmp_path / "out.onnx", "transfer", effort=0.05)
    assert ptykit.verify(path, key=folder / "owner.key").verdict == "inconclusive"


def test_float16_converts_a_gate_for_any_input_size(folder, tmp_path):
    model = support.save_classifier(tmp_path / "model.onnx", free_size=True)
    marked = mark(model, tmp_path / "marked.onnx", folder, size=32)
    measurement = attacked(folder, path := tmp_path / "out.onnx", "float16", model=marked)
    assert share_answered(measurement) >= 0.95
    onnx.checker.check_model(path)
