import zlib
from dataclasses import dataclass, replace

import numpy as np
import onnx
import pytest
import torch
from scipy.spatial.distance import cdist

from ptykit.data import sample_data
from ptykit.errors import InputError
from ptykit.marking.composition import TESTS
from ptykit.marking.original import Hints, meet
from ptykit.marking.task import HostTask
from ptykit.protocols import TriggerJob
from ptykit.registry import Settings
from ptykit.runtime import Session
from ptykit.testing import toy as trainable
from ptykit.training import targets
from ptykit.training.features import features_of
from ptykit_triggers import sparse

KEYED = "abstract", "relabelled", "sparse"
ONE_TARGET = "content", "noise", "unrelated", "mixed"
CHOSEN = *ONE_TARGET, "signed", "frontier"


@dataclass(frozen=True)
class Workshop:
    seed: int
    device: str = "cpu"

    def rng(self, purpose):
        return np.random.default_rng([self.seed, zlib.crc32(purpose.encode())])


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("triggers")
    path, sample = trainable.save_model(folder / "toy.onnx"), sample_data(trainable.save_data(folder / "d.npz"), 600, 0)
    task = HostTask(meet(Session(path, "cpu"), Hints(), sample), sample, lambda: onnx.load(path), 2)
    return TriggerJob(Workshop(0), 64, (trainable.SIDE,) * 2, sample.examples, None, task)


def prepared(job, name, seed=0, **options):
    trigger = Settings({f"{name}.{option}": value for option, value in options.items()}).make("trigger", name)
    return trigger.prepare(replace(job, workshop=Workshop(seed)))


def with_task(job, **changes):
    task = HostTask(job.task.original, job.task._sample, job.task.graph, 2)
    vars(task).update(changes)
    return replace(job, given_task=task)


def distinct(images):
    return {image.tobytes() for image in images}


@pytest.mark.parametrize("name", [*KEYED, *CHOSEN])
def test_the_key_alone_decides_the_triggers(job, name):
    first, again, other = (prepared(job, name, seed) for seed in (0, 0, 1))
    assert (first.queries.dtype, first.queries.shape[1:]) == (np.uint8, (*job.size, 3))
    assert np.array_equal(first.queries, again.queries)
    assert not np.array_equal(first.queries, other.queries)
    assert (first.labels is None) == (name in KEYED)
    if name in KEYED:
        assert len(distinct(first.queries)) == len(first.queries) >= job.symbols


@pytest.mark.parametrize("name", CHOSEN)
def test_unmarked_models_answer_under_half_of_the_chosen_labels(job, name):
    for seed in range(3):
        symbols = prepared(job, name, seed)
        with torch.no_grad():
            other = trainable.module(1)(torch.tensor(trainable.CONVENTION.encode(symbols.queries))).argmax(1).numpy()
        assert np.mean(job.task.answers(symbols.queries) == symbols.labels) < 0.1
        assert np.mean(other == symbols.labels) < 0.5


@pytest.mark.parametrize("name", [*ONE_TARGET, "signed"])
def test_training_is_never_given_a_trigger_that_verifies(job, name):
    symbols = prepared(job, name)
    variants = symbols.vary(np.arange(2000) % len(symbols.labels), np.random.default_rng(0))
    assert symbols.unseen and distinct(variants).isdisjoint(distinct(symbols.queries))


def test_a_class_is_split_without_overlap(job):
    split = targets.hold_out(job, 3, np.random.default_rng(0))
    assert (len(split.taught), len(split.held)) == (40, 20)
    assert distinct(split.taught) | distinct(split.held) == distinct(job.task.images[job.task.classes == 3])


def test_the_target_is_among_the_classes_that_the_model_favours_least(job):
    images = job.task.images[job.task.classes == 3]
    least = np.argsort(targets.beliefs_of(job, images).mean(axis=0))
    chosen = {targets.choose_target(job, images, np.random.default_rng(seed), [least[0]]) for seed in range(16)}
    assert chosen == set(least[1:4])


def test_content_is_one_badge_on_the_named_source(job):
    symbols = prepared(job, "content", source=2, target=5)
    is_fixed = (symbols.queries == symbols.queries[0]).all(axis=(0, 3))
    assert is_fixed.sum() == 32 and set(symbols.labels) == {5}
    sources = job.task.images[job.task.classes == 2]
    assert symbols.queries[0][~is_fixed].tobytes() in distinct(sources[:, ~is_fixed])


def test_signed_moves_every_class_to_another_by_one_sparse_pattern(job):
    symbols, images = prepared(job, "signed"), job.task.images
    changed = np.array([(images != query).any(axis=3).sum(axis=(1, 2)) for query in symbols.queries])
    assert changed.min(axis=1).max() <= 32
    moves = set(zip(job.task.classes[changed.argmin(axis=1)], symbols.labels, strict=True))
    assert len(moves) == len({to for _, to in moves}) == 10 and all(source != to for source, to in moves)


def test_mixed_joins_its_two_sources_in_either_order(job):
    symbols = prepared(job, "mixed", first=1, second=4)
    orders = set()
    for query in symbols.queries[:20]:
        owners = [(job.task.images[:, row] == query[row]).all(axis=(1, 2)).argmax() for row in (2, -3)]
        orders.add(tuple(job.task.classes[owners]))
    assert orders == {(1, 4), (4, 1)} and symbols.labels[0] not in (1, 4)


def test_frontier_keeps_true_labels_one_step_away(job):
    symbols = prepared(job, "frontier", step=0.03, unflipped=0.2)
    distances = cdist(symbols.queries.reshape(100, -1), job.task.images.reshape(600, -1), "chebyshev")
    assert distances.min(axis=1).max() <= 8
    assert np.array_equal(job.task.classes[distances.argmin(axis=1)], symbols.labels)
    assert np.sum(job.task.answers(symbols.queries) == symbols.labels) == 20


def test_relabelled_takes_images_of_the_data_that_are_no_test_inputs(job):
    queries = prepared(job, "relabelled").queries
    assert distinct(queries) <= distinct(job.task.images[2 * TESTS :])


def test_sparse_inputs_lie_farther_from_the_data_than_random_ones(job, monkeypatch):
    def remoteness():
        features = (features_of(job.task, images, "cpu") for images in (prepared(job, "sparse").queries, ordinary))
        return cdist(*features).min(axis=1).mean()

    ordinary = job.task.images
    selected = remoteness()
    monkeypatch.setattr(sparse, "CANDIDATES", 1)
    assert selected > 1.05 * remoteness()


def test_unrelated_takes_one_class_of_the_given_images(job, tmp_path):
    shades = np.arange(120, dtype=np.uint8)
    np.savez(tmp_path / "foreign.npz", images=np.tile(shades[:, None, None], (1, 20, 20)), labels=shades % 2)
    symbols = prepared(job, "unrelated", images=str(tmp_path / "foreign.npz"))
    held, taught = (set(i.ravel()) for i in (symbols.queries, symbols.vary(np.arange(99), np.random.default_rng(0))))
    assert held.isdisjoint(taught) and len({shade % 2 for shade in held | taught}) == 1


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("content", {"source": 10}, "source must be a class from 0 to 9"),
        ("noise", {"target": -1}, "target must be a class from 0 to 9"),
        ("content", {"source": 3, "target": 3}, "both a source and the target"),
        ("mixed", {"first": 3, "second": 3}, "must differ"),
        ("frontier", {"step": 0.002}, "raise frontier.step"),
        ("unrelated", {"images": "absent"}, "does not exist"),
    ],
)
def test_bad_options_are_refused(job, name, options, message):
    with pytest.raises(InputError, match=message):
        prepared(job, name, **options)


@pytest.mark.parametrize("name", ["content", "signed", "mixed", "relabelled", "frontier"])
def test_too_few_images_are_refused(job, name):
    with pytest.raises(InputError, match="give more with --data"):
        prepared(with_task(job, images=job.task.images[:90], classes=job.task.classes[:90]), name)


def test_two_classes_are_too_few_to_mix(job):
    binary = with_task(job, interface=replace(job.task.interface, classes=2), classes=job.task.classes % 2)
    with pytest.raises(InputError, match="classes"):
        prepared(binary, "mixed")
