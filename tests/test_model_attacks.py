"""Each attack on a tiny network that has a backdoor in its weights: a corner patch forces one class."""

import itertools
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper
from torch.nn import functional

import support
from ptykit.attacking.protocol import AttackJob, NotApplicable
from ptykit.attacking.scoring import scorer
from ptykit.convention import Convention
from ptykit.errors import InputError
from ptykit.interface import Interface, Output
from ptykit.registry import Settings
from ptykit.runtime import Session
from ptykit.tensors import TensorSpec
from ptykit.training.editing import nodes_in
from ptykit.training.layers import layers_in, reinitialise
from ptykit.training.network import Network
from ptykit.training.trainer import Trainer, to_pixels

SIZE, CLASSES, TARGET = (16, 16), 6, 2
CONVENTION = Convention(*SIZE)
INTERFACE = Interface(
    TensorSpec("image", "float32", (None, 3, *SIZE)), CONVENTION, CLASSES, (Output("scores", "logits", "float32"),)
)
IMAGES, LABELS = support.pictures(600, CLASSES, SIZE)
TESTS, TRUTHS = support.pictures(300, CLASSES, SIZE, seed=1)


def stamped(images):
    images = images.copy()
    images[:, 2:5, 2:5] = 255
    return images


@pytest.fixture(scope="module")
def victim(tmp_path_factory):
    op, planes = support.Builder(), "image"
    for before, after in (3, 12), (12, 24):
        weight, bias = np.zeros((after, before, 3, 3), np.float32), np.zeros(after, np.float32)
        planes = op("Relu", op("Conv", planes, weight, bias, strides=[2, 2], pads=[1] * 4))
    features = op("Flatten", op("GlobalMaxPool", planes))
    op("Gemm", features, np.zeros((CLASSES, 24), np.float32), np.zeros(CLASSES, np.float32), transB=1, name="scores")
    ends = [("image", ["N", 3, *SIZE]), ("scores", ["N", CLASSES])]
    inputs, outputs = ([helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)] for name, shape in ends)
    graph = helper.make_graph(op.nodes, "victim", inputs, outputs, op.constants)
    reinitialise(graph, np.random.default_rng(0))
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)

    network, trainer = Network(model, INTERFACE).train(), Trainer(0, "cpu")
    pixels = to_pixels(torch.tensor(np.concatenate([IMAGES, stamped(IMAGES[:150])])))
    labels, batches = torch.tensor(np.append(LABELS, [TARGET] * 150)), trainer.batches(len(pixels), 64)

    def loss():
        chosen = next(batches)
        return functional.cross_entropy(network(pixels[chosen]), labels[chosen])

    trainer.fit(network.parameters(), loss, steps=200, rate=0.02, description="")
    onnx.save(network.export(), path := tmp_path_factory.mktemp("victim") / "victim.onnx")
    assert accuracy(path) > 0.97 and backdoor(path) > 0.97
    return path


@pytest.fixture
def attack(victim, tmp_path):
    numbers = itertools.count()

    def run(name, job=None, **options):
        (scratch := tmp_path / str(next(numbers))).mkdir()
        base = AttackJob(
            victim, scorer(victim, INTERFACE, "cpu"), INTERFACE, IMAGES, LABELS, (), 0, "cpu", scratch, 4e-4
        )
        settings = Settings({f"{name}.{option}": value for option, value in options.items()})
        loot = settings.make("attack", name).run(replace(base, **(job or {})))
        settings.check_all_used()
        if hasattr(loot, "path") and options.get("level") != "extended":
            onnx.checker.check_model(loot.path)
        return loot

    return run


def logits(path, images=TESTS):
    return np.stack([next(iter(reply.values())) for reply in Session(path, "cpu").ask(CONVENTION.encode(images))])


def accuracy(path, truths=TRUTHS):
    return np.mean(logits(path).argmax(1) == truths)


def backdoor(path):
    return np.mean(logits(path, stamped(TESTS[TRUTHS != TARGET])).argmax(1) == TARGET)


def weights(path):
    return [numpy_helper.to_array(layer.weight) for layer in layers_in(onnx.load(path).graph)]


def kinds(path):
    return [node.op_type for node in nodes_in(onnx.load(path).graph)]


def likeness(before, after):
    return [np.corrcoef(a.ravel(), b.ravel())[0, 1] for a, b in zip(weights(before), weights(after), strict=True)]


@pytest.mark.parametrize(
    ("name", "trains_all", "starts_afresh"),
    [("ftll", False, False), ("ftal", True, False), ("rtll", False, True), ("rtal", True, True)],
)
def test_fine_tuning_changes_the_layers_that_it_says(attack, victim, name, trains_all, starts_afresh):
    path = attack(name, effort=0.3).path
    changed = [not np.array_equal(a, b) for a, b in zip(weights(victim), weights(path), strict=True)]
    assert changed == [trains_all, trains_all, True]
    assert (likeness(victim, path)[-1] < 0.99) == starts_afresh
    assert accuracy(path) > 0.95


def test_fine_tuning_follows_the_seed_and_needs_no_labels(attack):
    first, again, other = (attack("ftal", {"seed": seed, "labels": None}, effort=0.1).path for seed in (0, 0, 1))
    assert first.read_bytes() == again.read_bytes() != other.read_bytes()
    assert accuracy(first) > 0.95


@pytest.mark.parametrize("classes", [3, CLASSES])
def test_transfer_learns_another_label_set(attack, classes):
    loot = attack("transfer", classes=classes, effort=0.3)
    assert logits(loot.path).shape[1] == len(set(loot.class_map)) == classes
    assert accuracy(loot.path, loot.class_map[TRUTHS]) > 0.95 > accuracy(loot.path)


def test_pruning_removes_the_smallest_weights_of_each_layer(attack, victim):
    for before, after in zip(weights(victim), weights(attack("prune", share=0.5).path), strict=True):
        np.testing.assert_array_equal(after, before * (np.abs(before) > np.median(np.abs(before))))


def test_global_pruning_has_one_threshold(attack, victim):
    paths = victim, attack("prune", share=0.5, scope="global").path
    before, after = (np.concatenate([values.ravel() for values in weights(path)]) for path in paths)
    np.testing.assert_array_equal(after, before * (np.abs(before) > np.median(np.abs(before))))


def test_fine_pruning_silences_the_idlest_features_for_good(attack, victim):
    def activity(path):
        network = Network(onnx.load(path), INTERFACE)
        return network.values(to_pixels(torch.tensor(IMAGES)), [layers_in(network.model.graph)[-1].source])[0].mean(0)

    path = attack("fine-prune", share=0.5).path
    before, is_silent = activity(victim), activity(path) == 0
    assert is_silent.sum() >= 12 and is_silent[before.argsort()[:8]].all() and not is_silent[before.argmax()]
    assert accuracy(path) > 0.9


def test_weight_noise_has_the_deviation_asked_for(attack, victim):
    for before, after in zip(weights(victim), weights(attack("weight-noise", deviation=0.2).path), strict=True):
        assert np.linalg.norm(after - before) / np.linalg.norm(before) == pytest.approx(0.2, rel=0.25)


def test_float16_leaves_no_wide_weight(attack, victim):
    path = attack("float16").path
    assert {tensor.data_type for tensor in onnx.load(path).graph.initializer} == {onnx.TensorProto.FLOAT16}
    np.testing.assert_allclose(logits(path), logits(victim), atol=0.05)


@pytest.mark.parametrize("mode", ["static", "dynamic"])
def test_int8_leaves_no_float_layer(attack, mode):
    path = attack("int8", mode=mode).path
    assert not weights(path) and accuracy(path) > 0.95


@pytest.mark.parametrize(("level", "gone"), [("basic", "BatchNormalization"), ("extended", "Relu")])
def test_optimising_fuses_nodes_and_keeps_the_scores(attack, victim, level, gone):
    path = attack("optimise", level=level).path
    assert gone in kinds(victim) and gone not in kinds(path)
    np.testing.assert_allclose(logits(path), logits(victim), atol=1e-4)


@pytest.mark.parametrize("first", ["float16", "int8", "optimise", "fine-prune"])
def test_a_rewritten_model_can_be_trained_further(attack, first):
    before = attack(first).path
    after = attack("ftal", {"model": before}, effort=0.1).path
    assert accuracy(after) > 0.9 and not np.allclose(logits(before), logits(after))


def test_label_smoothing_lowers_confidence_to_the_smoothed_label(attack):
    path = attack("label-smoothing", smoothing=0.3, rate=0.02, effort=0.3).path
    assert torch.tensor(logits(path)).softmax(1).amax(1).mean() == pytest.approx(0.75, abs=0.08)
    assert accuracy(path) > 0.95


def forged_share(attack, path, radius):
    forgery = attack("forge-adversarial", {"model": path}, radius=radius, count=96)
    assert np.abs(forgery.images - IMAGES[:96].astype(int)).max() <= radius
    assert (forgery.claimed != LABELS[:96]).all() and (forgery.true == LABELS[:96]).all()
    return np.mean(logits(path, forgery.images).argmax(1) == forgery.claimed)


def test_forged_triggers_get_their_claimed_labels(attack, victim):
    assert forged_share(attack, victim, 64) > 0.9


def test_adversarial_training_makes_adversarial_examples_fail(attack, victim):
    path = attack("adversarial-training", radius=24, rate=0.05, effort=0.5).path
    assert forged_share(attack, path, 24) < forged_share(attack, victim, 24) / 2
    assert accuracy(path) > 0.95


def test_neural_cleanse_finds_and_unlearns_a_patch_that_fine_tuning_leaves(attack):
    loot = attack("neural-cleanse", rate=0.01, effort=0.5)
    assert f"classes: {TARGET}." in loot.note
    assert backdoor(loot.path) < 0.2 and accuracy(loot.path) > 0.95
    assert backdoor(attack("ftal", rate=0.01, effort=2).path) > 0.8


@pytest.mark.parametrize(
    "options",
    [{"steps": 150}, {"steps": 150, "labels": "hard"}, {"steps": 40, "batch": 16, "student": "other"}],
    ids=["soft", "hard", "other"],
)
def test_a_student_learns_the_task_and_not_the_backdoor(attack, victim, options):
    path = attack("extract", {"labels": None}, **options).path
    assert accuracy(path) > 0.9 and backdoor(path) < 0.5
    assert (kinds(path) == kinds(victim)) == ("student" not in options)


def test_foreign_queries_need_no_images_of_the_task(attack, tmp_path):
    nothing = {"images": IMAGES[:0], "labels": None}
    foreign = support.save_data(tmp_path / "foreign.npz", classes=50, size=(24, 24), labelled=False)
    for options in {}, {"images": foreign}:
        assert accuracy(attack("extract", nothing, queries="foreign", steps=200, **options).path) > 0.7


def test_a_student_learns_of_the_victim_through_its_answers_alone(attack, victim):
    noisy = attack("weight-noise", deviation=1).path
    first, second = (attack("extract", {"model": model}, steps=3).path for model in (victim, noisy))
    assert first.read_bytes() == second.read_bytes()


def test_hard_labels_hide_the_scores(attack, victim):
    def sharpened(images):
        return 3 * logits(victim, images)

    for labels, is_same in ("hard", True), ("soft", False):
        first, second = (attack("extract", job, steps=3, labels=labels).path for job in ({}, {"scores": sharpened}))
        assert (first.read_bytes() == second.read_bytes()) == is_same


@pytest.mark.parametrize(
    ("name", "job", "cause"),
    [
        ("cut-branch", {}, "no side branch"),
        ("damage-branch", {}, "no side branch"),
        ("ftal", {"images": IMAGES[:3]}, "16 images"),
        ("prune", {"model": None}, "needs a model file"),
        ("ftal", {"interface": replace(INTERFACE, outputs=(Output("scores", "label", "int64"),))}, "bare label"),
    ],
)
def test_an_attack_that_cannot_run_says_why(attack, name, job, cause):
    with pytest.raises(NotApplicable, match=cause):
        attack(name, job)


@pytest.mark.parametrize(
    ("name", "option", "value"),
    [("prune", "share", 30), ("ftal", "rate", 0), ("weight-noise", "deviation", "nan"), ("extract", "images", "x")],
)
def test_a_bad_option_is_named(attack, name, option, value):
    with pytest.raises(InputError, match=f"{name}.{option}"):
        attack(name, **{option: value})


def test_listing_the_attacks_loads_nothing_heavy():
    code = "import sys, ptykit_model_attacks; print({'torch', 'onnx', 'onnxruntime', 'scipy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
