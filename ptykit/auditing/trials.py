"""Which runs make up a suite, and one such run."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

from ptykit.attacking.arena import Arena
from ptykit.attacking.chain import run_chain
from ptykit.attacking.measuring import Depth, measure
from ptykit.attacking.protocol import Attack, Family, NotApplicable
from ptykit.attacking.results import Measurement
from ptykit.errors import first_line
from ptykit.files import staging

Suite = Literal["default", "full"]
COSTLY_IMAGE_SECONDS = 0.005


@dataclass(frozen=True)
class Trial:
    attack: Attack
    seed: int
    role: Literal["main", "variant", "curve"]
    depth: Depth

    @property
    def options(self) -> dict[str, Any]:
        options = asdict(self.attack)  # type: ignore[call-overload]
        return {name: str(value) if isinstance(value, Path) else value for name, value in options.items()}


@dataclass(frozen=True)
class Run:
    """Exactly one of the last three fields is set."""

    seed: int
    measurement: Measurement | None = None
    skipped: str | None = None
    failed: str | None = None


def plan_trials(attacks: Sequence[Attack], suite: Suite, seeds: int, image_seconds: float) -> list[Trial]:
    """Slow attacks come first, so that the workers finish together."""
    brief = suite == "default" and image_seconds > COSTLY_IMAGE_SECONDS
    trials = [trial for attack in attacks for trial in _trials(attack, suite, seeds, brief)]
    return sorted(trials, key=lambda trial: (trial.attack.profile.suite != "full", not trial.attack.profile.slow))


def run_trial(arena: Arena, trial: Trial) -> Run:
    try:
        with staging() as scratch:
            haul = run_chain(arena, [trial.attack], trial.seed, scratch)
            return Run(trial.seed, measure(arena, haul, [trial.attack], trial.depth))
    except NotApplicable as obstacle:
        return Run(trial.seed, skipped=str(obstacle))
    except (Exception, SystemExit) as error:  # A plugin may raise anything.
        return Run(trial.seed, failed=f"{type(error).__name__}: {first_line(error)}")


def _trials(attack: Attack, suite: Suite, seeds: int, brief: bool) -> Iterator[Trial]:
    profile = attack.profile
    depth: Depth = "triggers" if brief else "all"
    yield Trial(attack, 0, "main", "cost" if brief and not profile.suppresses else "all")
    if suite == "default" and profile.slow:
        return
    repeats = profile.random and (suite == "full" or profile.family is Family.INPUT)
    for seed in range(1, seeds if repeats else 1):
        yield Trial(attack, seed, "main", depth)
    seen = [attack]
    others: list[tuple[Any, Any]] = [("curve", {profile.strength: value}) for value in profile.curve]
    others += [("variant", options) for options in profile.variants if suite == "full"]
    for role, options in others:
        if (other := replace(attack, **options)) not in seen:  # type: ignore[type-var]
            seen.append(other)
            yield Trial(other, 0, role, depth)
