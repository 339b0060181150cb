"""Choose every query of a challenge. No label exists yet, so nothing here can bend p."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ptykit.data import Example, Sample
from ptykit.errors import CheckError
from ptykit.marking.original import Original
from ptykit.progress import track
from ptykit.protocols import Symbols
from ptykit.significance import honesty_threshold
from ptykit.tensors import Array, Images, Reply, TensorSpec

TESTS = 64
FEWEST = 16
"""With fewer images, an honest model could fail on a few that it happens to find hard."""
TEST_SHARE, DECOY_SHARE = 0.5, 0.25
"""How far a suspect must get from guessing towards a full score. Decoys are harder for an honest model."""
PIXEL_BUDGET = 384 * 224 * 224
"""Better carriers are sought until the model has seen about this many pixels, or for MOST_ROUNDS."""
MOST_ROUNDS = 40
VETTED_AT_ONCE = 16
POOL = 2048
"""How many of the user's images are enough."""


@dataclass(frozen=True)
class Composition:
    triggers: list[Images]
    """For each layer."""
    tests: Images
    decoys: Images
    expected: Array
    """The classes of the tests, then of the decoys."""
    test_threshold: int = -1
    decoy_threshold: int = -1
    notes: tuple[str, ...] = ()
    replies: tuple[Reply, ...] = ()
    """The original's, to the tests and then the decoys."""


def compose(
    original: Original,
    layers: Sequence[Symbols],
    counts: Sequence[int],
    sample: Sample | None,
    rng: np.random.Generator,
) -> Composition:
    """So many triggers for each layer, unless it brings its own, and with data as many decoys and some tests."""
    classes, convention = original.interface.classes, original.interface.convention
    for symbols in layers:
        _check(symbols, convention.query)
    if sample is None:
        triggers = [
            np.stack([symbols.compose(slot, None) for slot in range(count)])
            if symbols.compose and symbols.queries is None
            else np.asarray(symbols.queries)
            for symbols, count in zip(layers, counts, strict=True)
        ]
        return Composition(triggers, triggers[0][:0], triggers[0][:0], np.zeros(0, int))

    pool = _Pool(original, sample.examples[:POOL])
    tests, reply_to = pool.tests()
    # Triggers and decoys go through one process, in one random order, so that nothing but the key tells them apart.
    slots = [
        (layer, slot)
        for layer, (symbols, count) in enumerate(zip(layers, counts, strict=True))
        for slot in range(0 if symbols.queries is None else count, 2 * count if symbols.compose else 0)
    ]
    places = [(layers[layer], slot) for layer, slot in slots]
    images, truths, recognised, replies = _on_carriers(original, pool, places, rng)
    owners = np.array([layer if slot < counts[layer] else -1 for layer, slot in slots], int)

    notes = []
    test_truths = np.array([truth for _, truth in tests], dtype=int)
    test_threshold = _threshold(test_truths, len(tests), classes, TEST_SHARE)
    if test_threshold is None:
        tests, test_truths = [], test_truths[:0]
        notes.append("The data gave too few varied images that the model is sure of, so the mark has no test inputs.")
    decoys = np.flatnonzero(owners < 0)
    decoy_threshold = _threshold(truths[decoys], int(recognised[decoys].sum()), classes, DECOY_SHARE)
    if decoy_threshold is None or len(sample.examples) < FEWEST:
        decoys, decoy_threshold = decoys[:0], None
        if slots:
            notes.append("The model recognises too few carriers on these backgrounds, so the mark has no decoys.")
    return Composition(
        [images[owners == layer] if own.queries is None else own.queries for layer, own in enumerate(layers)],
        convention.load([example for example, _ in tests]),
        images[decoys],
        np.concatenate([test_truths, truths[decoys]]),
        -1 if test_threshold is None else test_threshold,
        -1 if decoy_threshold is None else decoy_threshold,
        tuple(notes),
        (*(reply_to[example] for example, _ in tests), *(replies[index] for index in decoys.tolist())),
    )


def _check(symbols: Symbols, query: TensorSpec) -> None:
    queries, shape = symbols.queries, tuple(filter(None, query.shape))
    if queries is None:
        if symbols.compose is None or symbols.labels is not None:
            raise CheckError("the trigger gave no queries, and without them it needs `compose` and can have no labels")
    elif not len(queries) or (queries.shape[1:], queries.dtype) != (shape, query.dtype):
        raise CheckError(f"the trigger's queries are {queries.dtype} {queries.shape}, not {query.dtype} {shape} each")


class _Pool:
    """The user's examples with their classes, which cost runs of the model unless the labels can be trusted."""

    def __init__(self, original: Original, examples: list[Example]) -> None:
        self._original, self._examples, self._used = original, examples, 0
        self._vetted: list[tuple[Example, int]] = []

    def tests(self) -> tuple[list[tuple[Example, int]], dict[Example, Reply]]:
        """With their classes, and the model's replies."""
        # Without labels, confidence is relative to all the candidates, so they are vetted together.
        step = VETTED_AT_ONCE if self._original.labels_fit else 2 * TESTS
        replies: dict[Example, Reply] = {}
        # Once each test has a class of its own, no later candidate could displace one.
        while self._used < 2 * TESTS and len({truth for _, truth in self._vetted}) < TESTS:
            replies |= self._vet(step)
        self._used = 2 * TESTS
        return _balanced(self._vetted, TESTS), replies

    def _vet(self, count: int) -> dict[Example, Reply]:
        """Keep those of the next `count` examples that the model is sure of."""
        examples = self._examples[self._used : self._used + count]
        self._used += count
        answers, replies = self._original.sure_answers(examples) if examples else (np.zeros(0, int), [])
        self._vetted += [(e, int(answer)) for e, answer in zip(examples, answers, strict=True) if answer >= 0]
        return dict(zip(examples, replies, strict=True))

    def carriers(self, wanted: int) -> dict[Example, int]:
        """The tests come last, so that they are reused only when the data runs out."""
        classes, first = self._original.interface.classes, len(self._vetted)
        if self._original.labels_fit:
            labelled = [(e, e.label) for e in self._examples if e.label is not None and e.label < classes]
            return dict(labelled[self._used :] + labelled[: self._used])
        area = math.prod(self._original.interface.convention.size)
        self._vet(max(wanted, PIXEL_BUDGET // 4 // area))
        return dict(self._vetted[first:] + self._vetted[:first] or [(e, 0) for e in self._examples])


def _on_carriers(
    original: Original, pool: _Pool, slots: list[tuple[Symbols, int]], rng: np.random.Generator
) -> tuple[Images, Array, Array, dict[int, Reply]]:
    """For each slot a query, its carrier's class, whether the model still sees that class in it, and its reply."""
    size, query = original.interface.convention.size, original.interface.convention.query
    images = np.empty((len(slots), *filter(None, query.shape)), query.dtype)
    truths, recognised = np.zeros(len(slots), int), np.zeros(len(slots), bool)
    replies: dict[int, Reply] = {}
    if not slots:
        return images, truths, recognised, replies
    truth_of = pool.carriers(len(slots))
    unused, in_turn, variety = set(truth_of), itertools.cycle(truth_of), len(set(truth_of.values()))
    # Backgrounds pull answers towards a few classes. A thief must not pass by always naming one of those.
    most_of_a_class = math.ceil(1.25 * len(slots) / min(variety, len(slots)))
    taken: Counter[int] = Counter()
    budget = PIXEL_BUDGET // math.prod(size)
    for _ in track(range(MOST_ROUNDS), "Choosing carriers"):
        waiting = rng.permutation(np.flatnonzero(~recognised))
        for index in waiting:
            symbols, slot = slots[index]
            offers = itertools.chain(filter(unused.__contains__, symbols.preferred(slot)), in_turn)
            carrier = next(offer for offer in offers if taken[truth_of[offer]] < most_of_a_class)
            unused.discard(carrier)
            assert symbols.compose
            images[index], truths[index] = symbols.compose(slot, carrier), truth_of[carrier]
        replies.update(zip(waiting, latest := original.replies(images[waiting]), strict=True))
        for index, answer in zip(waiting, original.read(latest), strict=True):
            if answer == truths[index] and taken[answer] < most_of_a_class:
                recognised[index] = True
                taken[answer] += 1
        budget -= len(waiting)
        if recognised.all() or budget <= 0:
            break
    return images, truths, recognised, replies


def _balanced(pairs: list[tuple[Example, int]], count: int) -> list[tuple[Example, int]]:
    """One of each class, then a second of each, and so on."""
    seen: Counter[int] = Counter()
    ranks = []
    for _, truth in pairs:
        ranks.append(seen[truth])
        seen[truth] += 1
    return [pairs[index] for index in np.argsort(ranks, kind="stable")[:count]]


def _threshold(truths: Array, original_hits: int, classes: int, share: float) -> int | None:
    """More than guessing or one constant answer gets. None if that leaves an honest model too little room."""
    if len(truths) < FEWEST:
        return None
    threshold = max(honesty_threshold(len(truths), classes, share), int(np.bincount(truths).max()))
    return threshold if threshold < 0.8 * original_hits else None
