"""The contracts of attacks."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from ptykit.attacking.arena import Arena
from ptykit.attacking.chain import Haul, run_chain
from ptykit.attacking.measuring import measure
from ptykit.attacking.preparation import Sources, prepare
from ptykit.attacking.protocol import Family, NotApplicable, Profile
from ptykit.errors import ContractError
from ptykit.files import sha256_of
from ptykit.registry import Settings
from ptykit.tensors import Array
from ptykit.testing import bench
from ptykit.testing.trials import require, trial_for


def check(name: str, settings: Mapping[str, Any], seed: int) -> None:
    attack = _made(name, settings)
    profile: Profile = attack.profile
    options = {option.name for option in dataclasses.fields(attack)}
    require(profile.strength in options or not (profile.strength or profile.curve), "its strength is not an option")
    for variant in [*map(dict, profile.variants), *({str(profile.strength): value} for value in profile.curve)]:
        _made(name, {f"{name}.{option}": value for option, value in variant.items()})

    arena = _arena(seed)
    files = arena.model, *arena.accomplices
    before = [sha256_of(file) for file in files]
    try:
        seeds = seed, seed if profile.random else seed + 1
        hauls = [run_chain(arena, [attack], each, bench.new_folder()) for each in seeds]
    except NotApplicable as error:
        raise ContractError(f"it cannot be tried on the toy: {error}") from error
    if before != [sha256_of(file) for file in files]:
        _arena.cache_clear()
        raise ContractError("it changed a stolen file; write into job.scratch")
    require(bool(hauls[0].forgery) == (profile.family is Family.FORGERY), "a Forgery goes with the family FORGERY")
    first, again = (_seen_of(haul, arena) for haul in hauls)
    require(
        all(map(np.array_equal, first, again)),
        "a second run gives another result; draw all randomness from job.seed, and declare random=True if it matters",
    )
    measure(arena, hauls[0], [attack])


def _made(name: str, settings: Mapping[str, Any]) -> Any:
    attack = (options := Settings(settings)).make("attack", name)
    options.check_all_used()
    return attack


@functools.cache
def _arena(seed: int) -> Arena:
    """A stolen copy, with a branch to cut and an accomplice to compare with."""
    trial = trial_for("scheme", "ptynet", seed=seed)
    wrapped = bench.wrap_toy(trial, output=bench.new_folder(), recipients=["thief", "accomplice"])
    stolen, accomplice = wrapped.files
    sources = Sources(stolen, bench.data(trial.zoom), None, [accomplice], wrapped.key, None, None, None, False, "cpu")
    return prepare(sources, bench.new_folder(), needs_mark=True)


def _seen_of(haul: Haul, arena: Arena) -> list[Array]:
    if haul.forgery:
        return [haul.forgery.images, haul.forgery.claimed]
    assert arena.docket
    queries = arena.docket.mark.queries().copy()
    scores = haul.scores(queries)
    require(scores.shape == (len(queries), haul.interface.classes), "it must give a row of scores for each image")
    return [scores]
