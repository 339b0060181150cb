import functools
import zlib
from dataclasses import dataclass, replace

import numpy as np
import onnx
import pytest
import torch
from PIL import Image
from torch.nn import functional

import ptykit
from ptykit.errors import InputError
from ptykit.interface import Interface, Output
from ptykit.protocols import EmbedJob, Symbols, TriggerJob
from ptykit.registry import Settings, installed
from ptykit.runtime import Session
from ptykit.significance import estimated_threshold
from ptykit.testing import toy as trainable
from ptykit.training.network import Network
from ptykit.training.sizing import plan_training
from ptykit.training.trainer import Trainer, to_pixels
from ptykit_coupled import blind, shadows
from ptykit_coupled.entangling import entanglement
from ptykit_coupled.hiding import train_hider
from ptykit_coupled.networks import logo_of

pytestmark = pytest.mark.usefixtures("seeded")

SCHEMES = "li", "tan", "jia", "jia-patch", "lv", "ye", "xi"
STEPS = 300
IMAGES, CLASSES = trainable.pictures(1500)
FRESH, FRESH_CLASSES = trainable.pictures(600, seed=7)


def pixels(images):
    return to_pixels(torch.tensor(images))


@dataclass(frozen=True)
class Workshop:
    owner: str = ""
    device: str = "cpu"

    def rng(self, purpose):
        return np.random.default_rng(zlib.crc32(f"{self.owner}{purpose}".encode()))


@dataclass(frozen=True)
class Result:
    network: Network
    queries: np.ndarray
    labels: np.ndarray

    def beliefs(self, images):
        return self.network(pixels(images)).softmax(1)

    def features(self, images):
        (values,) = self.network.values(pixels(images), [plan_training(self.network, 0, None).features])
        return functional.normalize(values)

    def kin(self, label):
        return self.features(FRESH[label == FRESH_CLASSES])


class Toy:
    """A task whose secrets are seeded, and which embeds each combination only once."""

    images, classes = IMAGES, CLASSES

    def __init__(self, path):
        self.path, session = path, Session(path, "cpu")
        outputs = (Output(session.outputs[0].name, "logits", "float32"),)
        self.interface = Interface(session.input, trainable.CONVENTION, trainable.CLASSES, outputs)
        self.job, self.marked = functools.cache(self._job), functools.cache(self._marked)

    def graph(self):
        return onnx.load(self.path)

    def answers(self, images, seed=0):
        return trainable.module(seed)(torch.tensor(trainable.CONVENTION.encode(images))).argmax(1).numpy()

    def symbols(self, trigger, owner="", **options):
        made = Settings({f"{trigger}.{name}": value for name, value in options.items()}).make("trigger", trigger)
        return made.prepare(TriggerJob(Workshop(owner), 64, trainable.CONVENTION.size, [], given_task=self))

    def _job(self, trigger, **options):
        symbols = self.symbols(trigger, **options)
        labels = Workshop().rng("labels").integers(10, size=64) if symbols.labels is None else symbols.labels
        return EmbedJob(Workshop(), self.interface, [], symbols, symbols.queries, labels, self)

    def embed(self, job, embedder, **options):
        settings = Settings({f"{embedder}.{name}": value for name, value in {"steps": STEPS, **options}.items()})
        marked = settings.make("embedder", embedder).embed(self.graph(), job)
        network = Network(marked.model, self.interface).requires_grad_(False)
        return Result(network, *(marked.triggers or (job.queries, job.labels)))

    def _marked(self, trigger, embedder):
        return self.embed(self.job(trigger), embedder)


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return Toy(trainable.save_model(tmp_path_factory.mktemp("toy") / "model.onnx"))


@pytest.mark.parametrize("name", SCHEMES)
def test_only_the_marked_model_answers_the_triggers(toy, name):
    scheme = installed().find("scheme", name).component
    result = toy.marked(scheme.trigger, scheme.embedder)
    assert np.mean(result.beliefs(result.queries).argmax(1).numpy() == result.labels) >= 0.9
    assert np.mean(result.beliefs(FRESH).argmax(1).numpy() == toy.answers(FRESH)) >= 0.98
    for seed in 0, 1:
        hits = np.sum(toy.answers(result.queries, seed) == result.labels)
        assert hits < estimated_threshold(len(result.labels), 0, -6) / 2


def test_the_key_holds_the_triggers_as_the_embedder_left_them(toy, tmp_path):
    data, output = trainable.save_data(tmp_path / "data.npz"), tmp_path / "marked.onnx"
    wrapped = ptykit.wrap(toy.path, "li", data=data, output=output, settings={"li.steps": 300})
    assert wrapped.log10_p is None
    assert ptykit.verify(output).verdict == "verified"
    assert ptykit.verify(toy.path).verdict == "not-verified"


def test_li_hides_a_logo_without_which_the_covers_keep_their_class(toy):
    result, covers = toy.marked("relabelled", "li"), toy.job("relabelled").queries
    assert 0 < np.abs(result.queries.astype(int) - covers).max() <= 24
    assert np.mean(result.beliefs(covers).argmax(1).numpy() == toy.answers(covers)) >= 0.9


def test_li_makes_the_logo_fainter_when_stealth_counts(toy):
    job = toy.job("relabelled")
    bold, faint = (toy.embed(job, "li", steps=80, stealth=stealth).queries for stealth in (0, 10))
    bold, faint = (1 - blind.structural_similarity(pixels(each), pixels(job.queries)) for each in (bold, faint))
    assert faint < bold / 4


def test_tan_moves_triggers_to_where_a_copy_answers_them(toy, monkeypatch):
    copies, train = [], shadows.shadows_of
    monkeypatch.setattr(shadows, "shadows_of", lambda *given: copies.extend(train(*given)) or copies)
    job = toy.job("unrelated")
    result = toy.embed(job, "tan", steps=150)
    before, after = (copies[0](pixels(each)).log_softmax(1)[:, job.labels[0]] for each in (job.queries, result.queries))
    assert after.mean() > before.mean() + 1
    assert not np.any(toy.answers(result.queries) == result.labels)


def test_tan_keeps_what_passes_all_four_models_and_then_what_the_negative_ones_miss(monkeypatch):
    # The answers of the marked model, the positive and the negative shadow, and the unmarked model. The label is 1.
    answers = torch.tensor([[1, 1, 0, 1], [1, 1, 0, 0], [1, 0, 0, 0], [0, 1, 0, 0], [1, 1, 0, 0], [1, 1, 1, 0]]).T
    arguments = functional.one_hot(answers).float(), torch.ones(6), 4
    monkeypatch.setattr(shadows, "FEWEST_KEPT", 1)
    assert shadows.filtered(*arguments).tolist() == [1, 4]
    monkeypatch.setattr(shadows, "FEWEST_KEPT", 5)
    assert shadows.filtered(*arguments).tolist() == [1, 4, 2, 3]


def test_the_soft_nearest_neighbour_loss_of_known_points():
    apart, mingled = torch.eye(2)[[0, 0, 1, 1]], torch.eye(2)[[0, 1, 0, 1]]
    assert entanglement(apart, 1) == pytest.approx(np.log((np.e + 2) / np.e))
    assert entanglement(mingled, 1) == pytest.approx(np.log(np.e + 2))


def test_jia_raises_the_soft_nearest_neighbour_loss(toy):
    def loss(result):
        return entanglement(torch.cat([result.features(result.queries[:50]), result.kin(result.labels[0])[:50]]))

    assert loss(toy.marked("patch", "jia")) > 1.5 * loss(toy.marked("patch", "finetune"))
    plain, usual = (loss(toy.marked("unrelated", embedder)) for embedder in ("finetune", "jia"))
    strong = loss(toy.embed(toy.job("unrelated"), "jia", weight=1))
    assert plain < usual < strong and strong > 1.5 * plain


def test_jia_leaves_keyed_labels_exact_if_it_moves_no_pixel(toy):
    assert not Settings({"jia.rounds": 0}).make("embedder", "jia").tunes_triggers
    job = toy.job("abstract")
    assert toy.embed(job, "jia", steps=2, rounds=0).queries is job.queries


@pytest.mark.parametrize(
    ("trigger", "options", "theirs"),
    [
        ("noise", {"source": 2}, {}),
        ("unrelated", {}, {}),
        ("mixed", {"first": 2, "second": 5}, {"second": 8}),
    ],
)
def test_a_marked_model_does_not_match_other_owners_marks_with_its_target(toy, trigger, options, theirs):
    job = toy.job(trigger, target=7, **options)
    others = [toy.symbols(trigger, owner, target=7, **options | theirs).queries for owner in "abcdef"]
    careless = replace(job, symbols=replace(job.symbols, foils=None))
    shares, careless_shares = (
        [np.mean(result.beliefs(queries).argmax(1).numpy() == 7) for queries in others]
        for result in (toy.embed(each, "finetune") for each in (job, careless))
    )
    assert max(shares) < 0.5 and sum(shares) < sum(careless_shares)


def test_lv_leaves_the_source_classes_as_runners_up(toy):
    job = toy.job("mixed", first=2, second=5)
    tied, plain = (toy.embed(job, "lv", steps=120, **options).beliefs(job.queries) for options in ({}, {"weight": 0}))
    assert set(tied.mean(0).topk(3).indices.tolist()) == {2, 5, job.labels[0]}
    assert tied[:, [2, 5]].amin(1).median() > 2 * plain[:, [2, 5]].amin(1).median()


def test_ye_brings_triggers_nearer_to_the_target_than_to_their_source(toy):
    def lead(result):
        triggers, source = result.features(result.queries), np.bincount(toy.answers(result.queries)).argmax()
        near, far = (torch.cdist(triggers, result.kin(label)).mean() for label in (result.labels[0], source))
        return far - near

    assert lead(toy.marked("hidden", "ye")) > max(0, lead(toy.marked("hidden", "finetune"))) + 0.1


def test_a_hidden_secret_is_read_from_covers_that_the_networks_never_saw():
    secret = logo_of(None, (16, 16), np.random.default_rng(0))
    hider = train_hider(Trainer(0, "cpu"), IMAGES, secret, 3, 8 / 255, lambda pattern: 0)
    pattern, covers = hider.pattern(secret).detach(), pixels(FRESH[:50])
    assert pattern.square().mean().sqrt() == pytest.approx(8 / 255, rel=1e-3)
    stamped, plain = (((hider.revealing(x) > 0.5) == secret).float().mean() for x in (covers + pattern, covers))
    assert stamped > 0.9 and plain < 0.7


def test_xi_pulls_the_features_of_triggers_onto_the_targets(toy):
    def distance(result):
        return torch.cdist(result.features(result.queries), result.kin(result.labels[0])).mean()

    assert distance(toy.marked("invisible", "xi")) < 0.75 * distance(toy.marked("invisible", "finetune"))


def test_the_invisible_pattern_is_bounded_and_leans_towards_the_target(toy):
    queries = toy.symbols("invisible", source=1, target=4, bound=6).queries
    ones = IMAGES[CLASSES == 1].astype(int)
    gaps = np.abs(queries[:50, None] - ones).max(axis=(2, 3, 4))
    assert gaps.min(axis=1).max() in range(1, 7)
    unmarked = Result(Network(toy.graph(), toy.interface), queries, None)
    covers, kin = ones[gaps.argmin(axis=1)].astype(np.uint8), unmarked.kin(4)
    before, after = (torch.cdist(unmarked.features(each), kin).mean() for each in (covers, queries[:50]))
    assert after < before
    assert not np.any(toy.answers(queries) == 4)


@pytest.mark.parametrize("embedder", ["li", "tan", "jia", "lv", "ye", "xi"])
def test_embedders_take_any_labels_and_frozen_layers(toy, embedder):
    """There is no rule, the last batch holds one trigger, and most labels have no image in the data."""
    task = Toy(toy.path)
    task.images, task.classes = IMAGES[CLASSES < 2], CLASSES[CLASSES < 2]
    queries, labels = FRESH[:49], np.arange(49) % 10
    job = replace(toy.job("abstract"), symbols=Symbols(queries=queries), queries=queries, labels=labels, task=task)
    result = toy.embed(job, embedder, steps=20, frozen=0.5)
    marked = result.network(pixels(result.queries))
    unmarked = Network(toy.graph(), toy.interface)(pixels(result.queries))
    wanted = torch.tensor(result.labels)
    assert functional.cross_entropy(marked, wanted) < functional.cross_entropy(unmarked, wanted)


def test_a_logo_comes_from_a_file_or_is_refused(toy, tmp_path):
    Image.new("RGB", (40, 30), "red").save(tmp_path / "logo.png")
    assert logo_of(str(tmp_path / "logo.png"), (8, 6), None).mean((0, 2, 3)).tolist() == [1, 0, 0]
    with pytest.raises(InputError, match=r"missing\.png"):
        toy.symbols("hidden", secret=str(tmp_path / "missing.png"))
