"""Fix a challenge, then derive its labels."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ptykit.data import Sample
from ptykit.errors import CheckError, InputError
from ptykit.marking.attempts import Attempt
from ptykit.marking.composition import TESTS, Composition, compose
from ptykit.marking.hosts import Host
from ptykit.marking.original import Original
from ptykit.marking.recipes import Recipe
from ptykit.marks import MOST_PIXEL_BYTES, MOST_QUERIES, Challenge, Chosen, Copy, Layer, Mark
from ptykit.protocols import EmbedJob, Task, TriggerJob
from ptykit.registry import installed
from ptykit.significance import symbol_count
from ptykit.store.key import Key, KeyWorkshop
from ptykit.tensors import Array, Images

EXACT_VERIFIER, ESTIMATING_VERIFIER = "keyed", "estimated"
FEWEST_CLASSES_TO_CHOOSE = 5


@dataclass(frozen=True)
class Request:
    key: Key
    attempt: Attempt
    host: Host
    recipes: Sequence[Recipe]
    sample: Sample | None
    recipients: list[str]
    device: str


@dataclass(frozen=True)
class Issue:
    mark: Mark
    jobs: list[EmbedJob]
    """One for each recipe, with the first copy's labels."""
    places: list[Array]
    """For each layer and symbol, its place among the mark's triggers."""
    made: Composition

    def tables(self, copy: Copy) -> list[Array]:
        labels = self.mark.labels(copy)
        return [labels[places] for places in self.places]


def issue(request: Request, original: Original, task: Task) -> Issue:
    key, recipes, sample, interface = request.key, request.recipes, request.sample, original.interface
    carriers, size = sample.examples if sample else [], interface.convention.size
    counts = [symbol_count(interface.classes, 1 if r.trains else len(request.recipients)) for r in recipes]
    _check_size(sum(counts) * (2 if sample else 1) + (TESTS if sample else 0), original)
    rate = request.host.hints.audio.rate if request.host.hints.audio else None
    workshops = [KeyWorkshop(key, recipe.scheme.name, request.device) for recipe in recipes]
    layers = [
        recipe.trigger.prepare(TriggerJob(workshop, count, size, carriers, rate, task))
        for recipe, workshop, count in zip(recipes, workshops, counts, strict=True)
    ]
    for recipe, symbols in zip(recipes, layers, strict=True):
        if getattr(recipe.embedder, "needs_backgrounds", False) and symbols.backgrounds is None:
            raise InputError(
                f"{recipe.embedder.name} recognises backgrounds, and the trigger {recipe.trigger.name} has none; "
                "choose another with --trigger"
            )
        if not recipe.tunes_triggers and symbols.labels is None:
            continue
        if interface.classes < FEWEST_CLASSES_TO_CHOOSE:
            raise InputError(
                f"{recipe.scheme.name} with the trigger {recipe.trigger.name} has no exact p, and with under "
                f"{FEWEST_CLASSES_TO_CHOOSE} classes an innocent model too often gives its labels; use --imprint"
            )
        if len(recipes) > 1 or any(request.recipients):
            raise InputError(
                f"{recipe.scheme.name} with the trigger {recipe.trigger.name} has no exact p, so it can neither share "
                "a verdict nor name recipients; wrap with it alone, and wrap the result again for other marks"
            )
    rng = key.rng(f"composition {request.attempt.nonce}")
    made = compose(original, layers, counts, sample, rng)
    chosen = layers[0].labels
    if chosen is None and recipes[0].tunes_triggers:
        chosen = rng.integers(interface.classes, size=len(made.triggers[0]))
    mark, places = _seal(request, original, made, chosen)
    labels, folder = mark.labels(mark.copies[0]), request.attempt.folder
    jobs = [
        EmbedJob(
            workshop, interface, carriers, symbols, queries, labels[where], task, folder and folder / r.scheme.name
        )
        for r, workshop, symbols, queries, where in zip(recipes, workshops, layers, made.triggers, places, strict=True)
    ]
    return Issue(mark, jobs, places, made)


def reissue(request: Request, original: Original, issued: Issue, queries: Images, labels: Array) -> Issue:
    """The mark with the triggers that its embedder ended up with."""
    if not issued.mark.challenge.chosen:
        raise CheckError("an embedder changed the triggers without declaring tunes_triggers")
    # With chosen labels, a repeated trigger would count one piece of luck twice.
    distinct = list({query.tobytes(): index for index, query in enumerate(queries)}.values())
    made = replace(issued.made, triggers=[queries[distinct]])
    mark, places = _seal(request, original, made, labels[distinct])
    return Issue(mark, issued.jobs, places, made)


def _seal(request: Request, original: Original, made: Composition, chosen: Array | None) -> tuple[Mark, list[Array]]:
    host, recipes, interface = request.host, request.recipes, original.interface
    counts = [len(queries) for queries in made.triggers]
    roles = np.array(list("s" * sum(counts) + "t" * len(made.tests) + "d" * len(made.decoys)))
    _check_size(len(roles), original)
    order = request.key.rng("order").permutation(len(roles))
    pixels = np.concatenate([*made.triggers, made.tests, made.decoys])[order].tobytes()
    is_trigger = roles[order] == "s"
    places = np.split(np.argsort(order[is_trigger]), np.cumsum(counts)[:-1])
    # Weights are the same in every copy. Alone, they need no labels apart, since there is only one copy.
    trained = [int(place) for recipe, where in zip(recipes, places, strict=True) if recipe.trains for place in where]
    common = tuple(sorted(trained)) if len(trained) < sum(counts) else ()
    challenge = Challenge(
        rules=2 if common or chosen is not None else 1,
        nonce=request.attempt.nonce,
        created=request.attempt.created,
        model=host.name.encode(errors="replace").decode(),
        model_sha256=host.sha256,
        layers=tuple(
            Layer(scheme=r.scheme.name, trigger=r.trigger.name, embedder=r.embedder.name, symbols=count)
            for r, count in zip(recipes, counts, strict=True)
        ),
        verifier=_soundest(recipes[0].scheme.verifier, is_exact=chosen is None),
        classes=interface.classes,
        class_names=host.hints.class_names or _names_in(request.sample, original),
        convention=interface.convention,
        output=interface.outputs[0].name,
        roles="".join(roles[order]),
        expected=tuple(made.expected[order[~is_trigger] - sum(counts)].tolist()),
        test_threshold=made.test_threshold,
        decoy_threshold=made.decoy_threshold,
        queries_sha256=hashlib.sha256(pixels).hexdigest(),
        common=common,
        chosen=None if chosen is None else _measured(original, made, np.asarray(chosen), order[is_trigger]),
    )
    return request.key.mark(challenge.text, request.recipients, pixels), places


def _measured(original: Original, made: Composition, labels: Array, order: Array) -> Chosen:
    """Nudging undoes what is fitted to this one model, and so shows what another unmarked model would say."""
    if not len(made.tests):
        raise InputError("a mark without an exact p needs test inputs, and --data gave too few varied images")
    (queries,) = made.triggers
    views = queries, original.interface.convention.nudged(queries)
    rate = max(float(np.mean(original.answers(view) == labels)) for view in views)
    return Chosen(labels=tuple(labels[order].tolist()), forgery_rate=rate)


def _soundest(verifier: str, is_exact: bool) -> str:
    """--trigger can give a scheme an exact p, or take it away."""
    if is_exact:
        return EXACT_VERIFIER if verifier == ESTIMATING_VERIFIER else verifier
    can_estimate = getattr(installed().find("verifier", verifier).component, "estimates", False)
    return verifier if can_estimate else ESTIMATING_VERIFIER


def _check_size(queries: int, original: Original) -> None:
    convention = original.interface.convention
    height, width = convention.size
    if queries > MOST_QUERIES or queries * max(convention.values, 2 * height * width) > MOST_PIXEL_BYTES:
        raise InputError(
            f"{queries} queries of {height}x{width} exceed a mark's limit of 1 GiB or {MOST_QUERIES} queries; "
            "use a smaller input"
        )


def _names_in(sample: Sample | None, original: Original) -> tuple[str, ...] | None:
    names = sample.class_names if sample and original.labels_fit else None
    return names if names and len(names) == original.interface.classes else None
