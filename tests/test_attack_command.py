"""`ptykit attack`: chains, files and the host's measurements."""

import pickle

import numpy as np
import pytest

import attack_support
import mock_attacks
import ptykit
import support
from ptykit.attacking.chain import run_chain
from ptykit.attacking.measuring import measure
from ptykit.marks import derive
from ptykit.store.key import Key
from ptykit_attacks import Flip, RandomAnswers
from test_audio import save_listener


@pytest.fixture(scope="module")
def theft(tmp_path_factory):
    return attack_support.stage_theft(tmp_path_factory.mktemp("theft"))


@pytest.fixture(scope="module")
def arena(theft, tmp_path_factory):
    return attack_support.arena_of(theft, tmp_path_factory.mktemp("staging"))


@pytest.fixture(autouse=True)
def mocks(monkeypatch):
    mock_attacks.install(monkeypatch, keeping=("flip", "random-answers", "autoencoder"))


def test_the_written_file_gets_the_verdict_that_attack_printed(theft, cli, tmp_path):
    output = tmp_path / "suspect.onnx"
    run = cli(
        "attack", theft.model, "--with", "replace", "--data", theft.data, "--key", theft.key, "-o", output, "--json"
    )
    found, verified = run.json["measurement"], ptykit.verify(output, key=theft.key)
    assert (run.code, run.json["file"], found["outcome"]) == (0, str(output), "removed")
    assert verified.verdict == found["evidence"]["verdict"] == "not-verified"
    assert (verified.test_hits, verified.decoy_hits) == (
        found["evidence"]["test_hits"],
        found["evidence"]["decoy_hits"],
    )


def test_p_pays_for_the_copies_that_stay_at_home(theft):
    evidence = ptykit.attack(
        theft.model, "random-answers", settings={"random-answers.share": 0}, **theft.options
    ).measurement.evidence
    assert evidence.log10_p == pytest.approx(ptykit.verify(theft.model, key=theft.key).log10_p)
    assert evidence.recipients == ("ann",)


def test_a_service_is_measured_and_said_to_be_no_file(theft, cli, tmp_path):
    run = cli(
        "attack", theft.model, "--with", "flip", "--data", theft.data, "--key", theft.key, "-o", tmp_path / "s.onnx"
    )
    assert run.code == 0 and not (tmp_path / "s.onnx").exists()
    assert "not a model, so nothing was written" in run.out and "SURVIVED" in run.out and "100.0% to 100.0%" in run.out


def test_attacks_chain_in_order(theft):
    chained = ptykit.attack(theft.model, ["replace", "flip"], **theft.options).measurement
    assert (chained.outcome, chained.is_model) == ("removed", False)
    with pytest.raises(ptykit.InputError, match="replace does not apply: it needs a model file"):
        ptykit.attack(theft.model, ["flip", "replace"], **theft.options)
    with pytest.raises(ptykit.InputError, match="must come last"):
        ptykit.attack(theft.model, ["claim-the-truth", "flip"], **theft.options)


def test_a_file_is_written_without_key_or_data(theft, tmp_path):
    result = ptykit.attack(theft.model, "replace", output=tmp_path / "new" / "suspect.onnx")
    assert result.file.is_file() and (result.mark, result.measurement.outcome) == (None, "unmeasured")


def test_a_torch_model_is_exported_first(theft):
    import torch
    from torch import nn

    module = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 10)).eval()
    weights = (support.palette(10) - 128) / 1000
    with torch.no_grad():
        module[2].weight[:] = torch.tensor(weights * 255 * [0.229, 0.224, 0.225])
        module[2].bias[:] = torch.tensor(weights @ (255 * np.array([0.485, 0.456, 0.406]) - 128))
    cost = ptykit.attack(module, "flip", data=theft.data).measurement.cost
    assert (cost.before, cost.after, cost.labelled) == (1, 1, True)


def test_accuracy_is_measured_on_images_that_the_thief_never_saw(theft):
    cost = ptykit.attack(theft.model, "memorise", **theft.options).measurement.cost
    assert cost.after < 0.2 and cost.images == 300


def test_test_data_leaves_all_the_data_to_the_thief(theft, tmp_path):
    others = support.save_data(tmp_path / "test.npz", 50, seed=1)
    arena = attack_support.arena_of(theft, tmp_path, others)
    assert (len(arena.images), len(arena.labels), len(arena.benchmark.images)) == (600, 600, 50)


@pytest.mark.parametrize("labels", [{}, {"labels": np.arange(100) % 7}])
def test_without_the_models_labels_the_cost_is_disagreement(theft, tmp_path, labels):
    np.savez(tmp_path / "other.npz", images=support.pictures(100)[0], **labels)
    cost = ptykit.attack(theft.model, "flip", key=theft.key, data=tmp_path / "other.npz").measurement.cost
    assert (cost.labelled, cost.before) == (False, 1)


@pytest.mark.parametrize(
    ("attack", "settings", "outcome"),
    [
        ("student", {}, "incomplete"),
        ("student", {"student.forgets": 0}, "removed"),
        ("random-answers", {}, "too-costly"),
    ],
)
def test_only_a_cheap_attack_is_a_removal(theft, attack, settings, outcome):
    assert ptykit.attack(theft.model, attack, settings=settings, **theft.options).measurement.outcome == outcome


def test_other_classes_are_inconclusive(theft):
    found = ptykit.attack(theft.model, "replace", settings={"replace.classes": 4}, **theft.options).measurement
    assert (found.evidence.verdict, found.cost.before) == ("inconclusive", 1)


def test_a_forged_trigger_with_its_true_label_is_a_miss(theft):
    assert ptykit.attack(theft.model, "claim-the-truth", **theft.options).measurement.k == 0.25


def test_a_brief_measurement_goes_on_only_if_the_mark_is_beaten(arena, tmp_path_factory):
    def measured(attack, depth="triggers"):
        return measure(arena, run_chain(arena, [attack], 0, tmp_path_factory.mktemp("run")), [attack], depth)

    assert measured(Flip(), "cost").cost.after == 1
    survived, beaten = measured(Flip()), measured(RandomAnswers())
    assert (survived.outcome, survived.cost, survived.evidence.test_queries) == ("survived", None, 0)
    assert (beaten.outcome, beaten.evidence.verdict, beaten.evidence.test_queries) == ("too-costly", "inconclusive", 64)


def test_what_goes_to_workers_opens_only_the_stolen_copy(theft, arena):
    key, sent = Key(theft.key), pickle.dumps(arena)
    (mark,) = key.marks()
    assert [copy.label_key in sent for copy in mark.copies] == [True, False, False]
    assert key._secret not in sent and derive(key._secret, "subkey", mark.challenge.nonce) not in sent


def test_bad_input_is_one_line_and_loses_nothing(theft, cli, model, tmp_path):
    before, few = theft.model.read_bytes(), support.save_data(tmp_path / "few.npz", 4)
    for arguments, message in [
        ([theft.model, "--with", "nonsense"], "no attack is named"),
        ([theft.model, "--with", "flip", "--set", "blur.kernel=3"], "not an option here"),
        ([theft.model, "--with", "flip", "--seed", "-1"], "--seed"),
        ([theft.model, "--with", "flip", "--data", few], "16 or more"),
        ([theft.model, "--with", "autoencoder"], "--data"),
        ([theft.model, "--with", "replace", "-o", theft.model], "would replace"),
        ([theft.model, "--with", "replace", "-o", tmp_path / "x.pt"], "end -o in .onnx"),
        ([model, "--with", "flip", "--key", theft.key], "carries none of these marks"),
        ([theft.model, "--with", "flip", "--key", theft.key, "--accomplice", model], "not a copy"),
        ([theft.model, "--with", "flip", "--key", theft.key, "--accomplice", theft.model], "no new recipient"),
        ([theft.model, "--with", "flip", "--key", theft.key, *["--accomplice", theft.accomplice] * 2], "no new"),
        ([tmp_path / "missing.onnx", "--with", "flip"], "does not exist"),
    ]:
        run = cli("attack", *arguments)
        assert (run.code, run.err.count("\n")) == (2, 1) and message in run.err, run.err
    assert theft.model.read_bytes() == before


def test_an_audio_mark_is_refused(tmp_path):
    audio = ptykit.Audio(8000)
    (marked,) = ptykit.wrap(save_listener(tmp_path / "model.onnx", audio, [8000]), audio=audio).files
    with pytest.raises(ptykit.InputError, match="this mark is for audio"):
        ptykit.attack(marked, "flip")
