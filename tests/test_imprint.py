"""Marks in the weights, alone and under a gate."""

import secrets

import numpy as np
import onnx
import pytest
import safetensors.torch
import torch
from onnx import numpy_helper

import ptykit
import support
from ptykit import InputError, Verdict
from ptykit.marking.recipes import recipes_for
from ptykit.models.export import export_onnx
from ptykit.registry import Settings
from ptykit.runtime import Session
from ptykit.store.key import Key
from ptykit.testing import toy as trainable
from ptykit.training import checkpoints, trainer

pytestmark = pytest.mark.usefixtures("seeded")

QUICK = {"imprint.steps": 150, "imprint.rate": 0.08, "imprint.spread": 0}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("imprint")
    trainable.save_model(folder / "model.onnx")
    trainable.save_data(folder / "data.npz", labelled=False)
    return folder


def wrap(folder, output, model=None, scheme="imprint", settings=QUICK, **options):
    model = folder / "model.onnx" if model is None else model
    return ptykit.wrap(model, scheme, data=folder / "data.npz", output=output, settings=settings, **options)


def without_values(path):
    model = onnx.load(path)
    for tensor in model.graph.initializer:
        tensor.ClearField("raw_data")
    return model


def test_only_the_weights_change_and_p_stays_exact(folder, tmp_path):
    made = wrap(folder, tmp_path / "m.onnx")
    assert without_values(made.files[0]) == without_values(folder / "model.onnx")
    assert (made.cost.images, made.cost.labelled, made.cost.agreement > 0.97) == (120, False, True)
    result = ptykit.verify(made.files[0])
    assert (result.verdict, result.trigger_queries, result.log10_p < -30) == (Verdict.VERIFIED, 40, True)
    for seed in range(3):
        assert ptykit.verify(trainable.module(seed)).verdict is not Verdict.VERIFIED
    assert not any((tmp_path / "home" / "unfinished").iterdir())


def test_frozen_layers_keep_their_weights(folder, tmp_path):
    made = wrap(folder, tmp_path / "m.onnx", settings=QUICK | {"imprint.frozen": 0.5, "imprint.steps": 250})
    before, after = (onnx.load(path).graph.initializer for path in (folder / "model.onnx", made.files[0]))
    same = {len(old.dims): old == new for old, new in zip(before, after, strict=True) if len(old.dims) > 1}
    assert same == {4: True, 2: False}


def test_regions_reach_blends_that_were_never_shown(folder, tmp_path, monkeypatch):
    from ptykit_imprint import Blends

    prepare, seen = Blends.prepare, []
    monkeypatch.setattr(Blends, "prepare", lambda self, job: seen.append(prepare(self, job)) or seen[-1])
    shares = []
    for spread in 0, 10:
        settings = QUICK | {"imprint.spread": spread, "imprint.steps": 300}
        path = wrap(folder, tmp_path / f"{spread}.onnx", settings=settings, accuracy_budget=50).files[0]
        session, slots = Session(path, "cpu"), np.arange(400) % 40

        def answers(images, session=session):
            return np.array([reply["output"].argmax() for reply in session.ask(trainable.CONVENTION.encode(images))])

        fresh = seen[-1].vary(slots, np.random.default_rng(1))
        shares.append(np.mean(answers(fresh) == answers(seen[-1].queries)[slots]))
    assert shares[1] > shares[0] + 0.1


def test_a_module_comes_back_with_its_own_class_names_and_mode(folder):
    module = trainable.module().train()
    marked = wrap(folder, None, module, size=16)
    assert (type(marked), marked.training) == (type(module), True)
    assert marked.state_dict().keys() == module.state_dict().keys()
    assert all(map(torch.equal, module.state_dict().values(), trainable.module().state_dict().values()))
    assert torch.equal(marked[1].running_var, module[1].running_var)
    assert ptykit.verify(marked).verdict is Verdict.VERIFIED


@pytest.mark.parametrize("suffix", [".safetensors", ".pt"])
def test_a_checkpoint_loads_where_the_original_did(folder, tmp_path, suffix):
    torch.save(trainable.module().state_dict(), tmp_path / "w.pt")
    arch = f"{trainable.untrained.__code__.co_filename}:untrained"
    (path,) = wrap(folder, tmp_path / f"m{suffix}", tmp_path / "w.pt", arch=arch, size=16).files
    module = trainable.untrained().eval()
    module.load_state_dict(torch.load(path) if suffix == ".pt" else safetensors.torch.load_file(path))
    assert ptykit.verify(module).verdict is Verdict.VERIFIED


def test_an_onnx_file_can_be_written_for_torch(folder, tmp_path):
    (path,) = wrap(folder, tmp_path / "m.pt2").files
    assert ptykit.verify(path, trust_code=True).verdict is Verdict.VERIFIED


def test_weights_behind_a_transpose_or_in_a_constant_node_are_trained_in_place(folder, tmp_path):
    model = onnx.load(folder / "model.onnx")
    graph = model.graph
    place, node = next((i, node) for i, node in enumerate(graph.node) if node.op_type == "Gemm")
    (weight,) = (tensor for tensor in graph.initializer if tensor.name == node.input[1])
    values = numpy_helper.from_array(numpy_helper.to_array(weight).T.copy())
    graph.node.insert(place, onnx.helper.make_node("Transpose", ["stored"], [weight.name]))
    graph.node.insert(place, onnx.helper.make_node("Constant", [], ["stored"], value=values))
    graph.initializer.remove(weight)
    onnx.save(model, tmp_path / "odd.onnx")
    marked = onnx.load(wrap(folder, tmp_path / "m.onnx", tmp_path / "odd.onnx").files[0]).graph
    assert [node.op_type for node in marked.node] == [node.op_type for node in graph.node]
    assert marked.node[place].attribute[0].t.raw_data != values.raw_data


def test_a_layered_copy_names_its_recipient_until_the_branch_is_cut(folder, tmp_path):
    # The gate needs more than the toy's 16 pixels.
    export_onnx(torch.nn.Sequential(torch.nn.AvgPool2d(2), trainable.module()), (3, 32, 32), tmp_path / "32.onnx")
    made = wrap(folder, tmp_path / "out", tmp_path / "32.onnx", ["ptynet", "imprint"], recipients=["Ann", "Bo"])
    first, second = (np.frombuffer(path.read_bytes(), np.uint8) for path in made.files)
    assert 0 < np.sum(first != second) <= 64
    whole = ptykit.verify(made.files[1])
    assert (whole.recipients, whole.trigger_queries, whole.mark.schemes) == (("Bo",), 104, ("imprint", "ptynet"))

    ptykit.attack(made.files[1], "cut-branch", data=folder / "data.npz", output=tmp_path / "cut.onnx")
    evidence = ptykit.keys.export(tmp_path / "claim", recipient="Bo").file
    for source in {"key": made.key}, {"evidence": evidence}:
        cut = ptykit.verify(tmp_path / "cut.onnx", **source)
        assert (cut.verdict, cut.recipients, cut.trigger_hits < 70) == (Verdict.VERIFIED, (), True)

    for copy, is_blamed in zip(made.files, (False, True), strict=True):
        judged = ptykit.verify(copy, evidence=evidence, report=(page := copy.with_suffix(".html")))
        assert (judged.verdict, judged.recipients) == (Verdict.VERIFIED, ("Bo",) * is_blamed)
        for text in " ".join(judged.notes), page.read_text():
            assert ("does not show that the suspect came from" in text) != is_blamed


def test_the_trigger_of_a_layered_mark_is_the_gates_and_is_checked_before_training(folder, tmp_path, monkeypatch):
    monkeypatch.setattr("ptykit_imprint.Regions.embed", lambda *_: pytest.fail("it trained"))
    with pytest.raises(InputError, match="ptynet recognises backgrounds, and the trigger abstract has none"):
        wrap(folder, tmp_path / "m.onnx", None, ["imprint", "ptynet"], trigger="abstract")
    recipes = recipes_for(["ptynet", "imprint"], "abstract", False, Settings({}))
    assert [recipe.trigger.name for recipe in recipes] == ["blends", "abstract"]


def test_an_interrupted_wrap_resumes_with_the_same_labels(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "SECONDS_BETWEEN", 0)
    advance, steps = trainer._Run.advance, []

    def counted(run, leader):
        steps.append(run.done)
        if len(steps) == 20 + 300:
            monkeypatch.setattr(checkpoints, "SECONDS_BETWEEN", 1e9)
            raise KeyboardInterrupt
        return advance(run, leader)

    monkeypatch.setattr(trainer._Run, "advance", counted)
    with pytest.raises(KeyboardInterrupt):
        wrap(folder, tmp_path / "m.onnx")
    assert not (tmp_path / "m.onnx").exists()
    monkeypatch.setattr("ptykit.marking.attempts.secrets", secrets)
    del steps[:]
    steps += [None] * 1000
    wrap(folder, tmp_path / "m.onnx")
    assert steps[1300:1302] == [0, 19]


def test_a_model_over_the_budget_is_not_written(folder, tmp_path):
    from ptykit.training.tuning import Tuning

    with pytest.MonkeyPatch.context() as patch, pytest.raises(InputError, match="over the budget of 2 points"):
        patch.setattr(Tuning, "keeping_loss", lambda self: 0)
        wrap(folder, tmp_path / "m.onnx", key=tmp_path / "k")
    assert not (tmp_path / "m.onnx").exists()
    assert not Key(tmp_path / "k").marks()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--recipient", "Ann"], "names no recipient; add --ptynet"),
        (["--accuracy-budget", "-1"], "from 0 to 100"),
        (["--accuracy-budget", "nan"], "from 0 to 100"),
        (["--set", "imprint.frozen=2"], "from 0 to 1"),
        (["--set", "imprint.steps=1"], "train longer"),
        (["--audio", "rate=8000"], "image models only"),
        (["-o", "m.safetensors"], "holds weights alone"),
        (["--guo"], "can neither share a verdict"),
    ],
)
def test_refusals(cli, folder, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    run = cli("wrap", folder / "model.onnx", "--imprint", "--data", folder / "data.npz", *options)
    assert (run.code, run.err.count("\n"), message in run.err) == (2, 1, True), run.err


def test_training_needs_enough_data(cli, folder, tmp_path):
    assert "--data" in cli("wrap", folder / "model.onnx", "--imprint").err
    few = support.save_data(tmp_path / "few.npz", 50)
    np.savez(few, images=np.tile(np.load(few)["images"], (8, 1, 1, 1)))
    assert "100 different images" in cli("wrap", folder / "model.onnx", "--imprint", "--data", few).err


def test_a_model_with_a_further_output_is_refused(folder, tmp_path):
    model = onnx.load(folder / "model.onnx")
    features = model.graph.node[-1].input[0]
    model.graph.output.append(onnx.helper.make_tensor_value_info(features, onnx.TensorProto.FLOAT, ["batch", 96]))
    onnx.save(model, tmp_path / "two.onnx")
    with pytest.raises(InputError, match=f"would change the output {features}"):
        wrap(folder, tmp_path / "m.onnx", tmp_path / "two.onnx", scores="output")


@pytest.mark.parametrize("scheme", ["tan", "rouhani"])
def test_two_classes_get_only_marks_with_an_exact_p(cli, tmp_path, scheme):
    model, data = support.save_classifier(tmp_path / "m.onnx", 2), support.save_data(tmp_path / "d.npz", classes=2)
    error = cli("wrap", model, f"--{scheme}", "--trigger", "abstract", "--data", data).err
    assert "under 5 classes" in error
