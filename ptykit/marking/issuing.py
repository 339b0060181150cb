"""Fix a challenge, then derive its labels."""

import hashlib
import secrets
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ptykit.data import Sample
from ptykit.errors import InputError
from ptykit.marking.composition import TESTS, compose
from ptykit.marking.hosts import Host
from ptykit.marking.original import Original
from ptykit.marks import MOST_PIXEL_BYTES, MOST_QUERIES, Challenge, Copy, Layer, Mark
from ptykit.protocols import Embedder, EmbedJob, Scheme, Trigger, TriggerJob
from ptykit.registry import Settings
from ptykit.significance import symbol_count
from ptykit.store.key import Key, KeyWorkshop, now
from ptykit.tensors import Array


@dataclass(frozen=True)
class Recipe:
    scheme: Scheme
    trigger: Trigger
    embedder: Embedder


def recipes_for(schemes: str | Sequence[str], trigger: str | None, is_audio: bool, settings: Settings) -> list[Recipe]:
    if not schemes:
        raise InputError("choose a scheme, such as --ptynet; ptykit plugins lists them")
    recipes = []
    for name in [schemes] if isinstance(schemes, str) else dict.fromkeys(schemes):
        scheme = settings.make("scheme", name)
        usual = getattr(scheme, "audio_trigger", scheme.trigger) if is_audio else scheme.trigger
        chosen = settings.make("trigger", trigger or usual)
        if (getattr(chosen, "medium", "image") == "audio") != is_audio:
            raise InputError(f"the trigger {chosen.name} is not for {'audio' if is_audio else 'image'} models")
        recipes.append(Recipe(scheme, chosen, settings.make("embedder", scheme.embedder)))
    settings.check_all_used()
    return recipes


@dataclass(frozen=True)
class Issue:
    mark: Mark
    jobs: list[EmbedJob]
    """One for each recipe, with the first copy's labels."""
    places: Array
    """For each layer and symbol, its place among the mark's triggers."""
    notes: tuple[str, ...]

    def tables(self, copy: Copy) -> Array:
        return self.mark.labels(copy)[self.places]


def issue(
    key: Key,
    host: Host,
    original: Original,
    recipes: Sequence[Recipe],
    sample: Sample | None,
    recipients: list[str],
    device: str,
) -> Issue:
    interface, carriers = original.interface, sample.examples if sample else []
    count, size = symbol_count(interface.classes, len(recipients)), interface.convention.size
    total = count * len(recipes) * (2 if sample else 1) + (TESTS if sample else 0)
    if total > MOST_QUERIES or total * max(interface.convention.values, 2 * size[0] * size[1]) > MOST_PIXEL_BYTES:
        raise InputError(f"{total} queries of {size[0]}x{size[1]} exceed a mark's limit of 1 GiB; use a smaller input")
    rate = host.hints.audio.rate if host.hints.audio else None
    workshops = [KeyWorkshop(key, recipe.scheme.name, device) for recipe in recipes]
    layers = [
        r.trigger.prepare(TriggerJob(w, count, size, carriers, rate)) for r, w in zip(recipes, workshops, strict=True)
    ]
    made = compose(original, layers, count, sample)

    roles = np.array(list("s" * len(made.triggers) + "t" * len(made.tests) + "d" * len(made.decoys)))
    order = key.rng("order").permutation(len(roles))
    pixels = np.concatenate([made.triggers, made.tests, made.decoys])[order].tobytes()
    is_trigger = roles[order] == "s"
    challenge = Challenge(
        nonce=secrets.token_hex(32),
        created=now(),
        model=host.name.encode(errors="replace").decode(),
        model_sha256=host.sha256,
        layers=tuple(
            Layer(scheme=r.scheme.name, trigger=r.trigger.name, embedder=r.embedder.name, symbols=count)
            for r in recipes
        ),
        verifier=recipes[0].scheme.verifier,
        classes=interface.classes,
        class_names=host.hints.class_names or _names_in(sample, original),
        convention=interface.convention,
        output=interface.outputs[0].name,
        roles="".join(roles[order]),
        expected=tuple(made.expected[order[~is_trigger] - len(made.triggers)].tolist()),
        test_threshold=made.test_threshold,
        decoy_threshold=made.decoy_threshold,
        queries_sha256=hashlib.sha256(pixels).hexdigest(),
    )
    mark = key.mark(challenge.model_dump_json().encode(), recipients, pixels)
    places = np.argsort(order[is_trigger]).reshape(len(recipes), count)
    parts = zip(
        workshops, layers, np.split(made.triggers, len(recipes)), mark.labels(mark.copies[0])[places], strict=True
    )
    jobs = [
        EmbedJob(workshop, interface, carriers, symbols, queries, labels)
        for workshop, symbols, queries, labels in parts
    ]
    return Issue(mark, jobs, places, made.notes)


def _names_in(sample: Sample | None, original: Original) -> tuple[str, ...] | None:
    names = sample.class_names if sample and original.labels_fit else None
    return names if names and len(names) == original.interface.classes else None
