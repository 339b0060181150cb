import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper

import ptykit
from ptykit.errors import InputError
from ptykit.testing import toy as trainable
from ptykit.training.layers import weights_in
from ptykit.training.substitution import Substitution
from ptykit.training.tuning import Tuning
from ptykit_classic import Weighting, passports, signatures, weighting

pytestmark = pytest.mark.usefixtures("seeded")


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("classic")
    models = [trainable.save_model(folder / f"{seed}.onnx", seed) for seed in (0, 1)]
    constant = onnx.load(models[0])
    head = weights_in(constant.graph)[-1]
    head.CopyFrom(numpy_helper.from_array(0 * numpy_helper.to_array(head), head.name))
    onnx.save(constant, folder / "constant.onnx")
    data = trainable.save_data(folder / "data.npz")
    return SimpleNamespace(model=models[0], innocent=[*models, folder / "constant.onnx"], data=data)


@pytest.fixture
def wrap(toy, tmp_path):
    def wrapped(scheme, settings, **options):
        path = tmp_path / "marked.onnx"
        ptykit.wrap(toy.model, scheme, data=toy.data, output=path, settings=settings, **options)
        return path

    return wrapped


class Stopped(Exception):
    pass


@pytest.fixture
def start(wrap, monkeypatch):
    """What an embedder is given."""

    def stop(_, tuning, job):
        raise Stopped(tuning, job)

    monkeypatch.setattr("ptykit_classic.Passports.train", stop)
    with pytest.raises(Stopped) as stopped:
        wrap("fan", {"fan.steps": 60})
    return stopped.value.args


def test_rouhani_keeps_only_what_training_changed(toy, wrap):
    found = ptykit.verify(wrap("rouhani", {"rouhani.steps": 300}))
    assert found.verdict == "verified" and found.log10_p is None
    assert found.trigger_hits == found.trigger_queries <= 100
    assert ptykit.verify(toy.model).trigger_hits == 0


def test_rouhani_refuses_too_short_a_training(wrap):
    with pytest.raises(InputError, match="went from wrong to right"):
        wrap("rouhani", {"rouhani.steps": 1})


@pytest.mark.parametrize("slope", [0, 0.5, 3])
def test_weighting_undoes_its_inverse(slope):
    weights = torch.randn(500, generator=torch.Generator().manual_seed(0))
    raw = weighting.unweighted(weights, slope)
    torch.testing.assert_close(weighting.weighted(raw, slope), weights, rtol=1e-4, atol=1e-6)
    assert (raw.abs() >= weights.abs() - 1e-6).all()


def test_weighting_moves_the_mark_to_large_weights(toy, start):
    def largest(model):
        return max((numpy_helper.to_array(weight) for weight in weights_in(model.graph)), key=np.size)

    def emphasis(temperature):
        options = Weighting(steps=60)
        marked = weighting.train_weighted(Tuning(onnx.load(toy.model), job, options), temperature)
        change, is_large = np.abs(largest(marked.model) - before), np.abs(before) > np.median(np.abs(before))
        return change[is_large].mean() / change[~is_large].mean()

    job, before = start[1], largest(onnx.load(toy.model))
    assert emphasis(2) > 1.3 * emphasis(0)


def test_namba_ships_the_weighted_model(wrap):
    assert ptykit.verify(wrap("namba", {"namba.steps": 300}, trigger="abstract")).verdict == "verified"


def test_fan_reads_its_signature_in_the_marked_model_alone(toy, wrap):
    marked = wrap("fan", {"fan.steps": 300})
    found = ptykit.verify(marked)
    assert found.verdict == "verified"
    assert "is in the weights: 120 of 120 bits agree, where chance gives about 60" in found.white_box[0]
    assert all("was not found" in ptykit.verify(model).white_box[0] for model in toy.innocent)
    before, after = ([(t.name, t.dims) for t in onnx.load(path).graph.initializer] for path in (toy.model, marked))
    assert before == after


def test_the_passport_branch_works_with_the_right_passports_only(start):
    tuning, job = start
    model, rng = Substitution(tuning), np.random.default_rng(0)
    sites, _ = passports.issue_passports(tuning, model, 3, rng)

    def accuracy():
        pixels = tuning.images.permute(0, 3, 1, 2) / 255
        logits = model.run(lambda: tuning.logits(pixels), passports.private_values(sites))
        return np.mean(logits.argmax(1).numpy() == job.task.classes)

    assert accuracy() > 0.9
    for site in sites:
        site.patches.copy_(site.patches[rng.permutation(len(site.patches))])
    assert accuracy() < 0.5


def convolutions(*weights):
    nodes = [helper.make_node("Conv", [f"x{i}", f"w{i}"], [f"x{i + 1}"]) for i in range(len(weights))]
    tensors = [numpy_helper.from_array(weight, f"w{i}") for i, weight in enumerate(weights)]
    return helper.make_model(helper.make_graph(nodes, "suspect", [], [], tensors))


def test_a_signature_is_found_by_shape_and_order():
    rng, secrets = np.random.default_rng(0), {}
    first, second, stranger = rng.normal(size=(3, 32, 8, 3, 3)).astype(np.float32)
    for index, weight in enumerate([first, second]):
        passport = rng.normal(size=(8, 4, 4)).astype(np.float32)
        scales = torch.conv2d(torch.tensor(passport), torch.tensor(weight)).mean((1, 2)).numpy()
        secrets |= {f"scale-{index}": passport, f"bits-{index}": np.sign(scales)}

    def read(*weights):
        return signatures.read_signature(convolutions(*weights), secrets)

    assert read(first, stranger, second, stranger) == signatures.Reading(64, 64, placings=6)
    assert read(first, second).is_match and not read(second, first).is_match
    assert read(0 * first, np.nan * second).matches == 0
    assert "cannot be read" in str(read(first, second[:16]))
    external = convolutions(first, second)
    external.graph.initializer[0].data_location = onnx.TensorProto.EXTERNAL
    assert not signatures.read_signature(external, secrets).placings


def test_reading_a_signature_needs_no_torch():
    code = "import sys, ptykit_triggers, ptykit_classic.signatures; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
