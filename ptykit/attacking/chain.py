"""Run attacks in order, each on what the one before it left."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ptykit.attacking.arena import Arena
from ptykit.attacking.protocol import Attack, AttackJob, Forgery, NewModel, NotApplicable, Scorer, Service
from ptykit.attacking.scoring import scorer
from ptykit.interface import Interface
from ptykit.marking.original import Hints, meet
from ptykit.runtime import Session
from ptykit.tensors import Array


@dataclass(frozen=True)
class Haul:
    """What the thief ends up with."""

    model: Path | None
    scores: Scorer
    interface: Interface
    class_map: Array
    """What each of the victim's classes has become, or -1."""
    forgery: Forgery | None = None
    notes: tuple[str, ...] = ()
    seconds: float = 0


def run_chain(arena: Arena, attacks: Sequence[Attack], seed: int, scratch: Path) -> Haul:
    interface = arena.interface
    haul = Haul(arena.model, scorer(arena.model, interface, arena.device), interface, np.arange(interface.classes))
    for step, attack in enumerate(attacks):
        if haul.forgery:
            raise NotApplicable(f"{attacks[step - 1].name} makes triggers, not a model, so it must come last")
        folder = scratch / f"step-{step}"
        folder.mkdir()
        job, start = _job(arena, haul, seed + step, folder), time.perf_counter()
        try:
            loot = attack.run(job)
        except NotApplicable as obstacle:
            raise NotApplicable(f"{attack.name} does not apply: {obstacle}") from obstacle
        haul = replace(haul, seconds=haul.seconds + time.perf_counter() - start)
        match loot:
            case NewModel():
                haul = _with_model(haul, loot, arena.device)
            case Service():
                haul = replace(haul, model=None, scores=loot.scores)
            case Forgery():
                haul = replace(haul, model=None, forgery=loot)
            case _:
                raise TypeError(f"{attack.name} returned {type(loot).__name__}, not a NewModel, Service or Forgery")
        haul = replace(haul, notes=(*haul.notes, *filter(None, [loot.note])))
    return haul


def _job(arena: Arena, haul: Haul, seed: int, scratch: Path) -> AttackJob:
    labels = None if arena.labels is None else haul.class_map[arena.labels]
    # Indexing copies the images, so no attack can spoil them for the next.
    kept = np.arange(len(arena.images)) if labels is None else np.flatnonzero(labels >= 0)
    return AttackJob(
        model=haul.model,
        scores=haul.scores,
        interface=haul.interface,
        images=arena.images[kept],
        labels=None if labels is None else labels[kept],
        accomplices=arena.accomplices,
        seed=seed,
        device=arena.device,
        scratch=scratch,
        image_seconds=arena.image_seconds,
    )


def _with_model(haul: Haul, loot: NewModel, device: str) -> Haul:
    session, old = Session(loot.path, device), haul.interface
    convention = old.convention.fitted_to(session.input)
    output = next((spec.name for spec in session.outputs if spec.name == old.outputs[0].name), None)
    class_map, classes = haul.class_map, old.classes
    if loot.class_map is not None:
        class_map, classes = np.where(class_map < 0, -1, loot.class_map[class_map]), int(loot.class_map.max()) + 1
    is_known = loot.class_map is None or old.outputs[0].kind == "label"
    hints = Hints(convention.size, scores=output, classes=classes if is_known else None)
    interface = replace(meet(session, hints, None).interface, convention=convention)
    scores = scorer(loot.path, interface, device)
    return replace(haul, model=loot.path, scores=scores, interface=interface, class_map=class_map)
