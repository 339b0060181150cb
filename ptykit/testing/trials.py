"""The scheme within which a component is tried."""

import dataclasses
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest import mock

from ptykit.errors import ContractError
from ptykit.registry import Entry, installed

USUAL = {"trigger": "fixed", "embedder": "finetune", "verifier": "keyed"}
IMPROVISED = "trial"
STEPS = 300


@dataclass(frozen=True)
class Trial:
    scheme: str
    trigger: str
    embedder: str
    verifier: str
    settings: tuple[tuple[str, Any], ...] = dataclasses.field(default=(), hash=False)
    seed: int = 0

    @property
    def trains(self) -> bool:
        return getattr(installed().find("embedder", self.embedder).component, "trains", False)

    @property
    def zoom(self) -> int:
        """The toy's own size is quick to train, but too small for a branch to recognise backgrounds."""
        return 1 if self.trains else 2

    def options(self, steps: int | None = None) -> dict[str, Any]:
        """The settings, with training cut to the toy's needs, or else to `steps`."""
        settings = dict(self.settings)
        if "steps" in {
            option.name for option in dataclasses.fields(installed().find("embedder", self.embedder).component)
        }:
            setting = f"{self.embedder}.steps"
            settings[setting] = steps or settings.get(setting, STEPS)
        return settings

    @contextmanager
    def registered(self) -> Iterator[None]:
        parts = {"name": self.scheme, "trigger": self.trigger, "embedder": self.embedder, "verifier": self.verifier}
        entry = Entry("scheme", self.scheme, "ptykit", dataclasses.make_dataclass("Improvised", [], namespace=parts))
        with mock.patch.dict(installed().entries, {("scheme", IMPROVISED): entry} if self.scheme == IMPROVISED else {}):
            yield


def trial_for(
    kind: str, name: str, partner: str | None = None, settings: Mapping[str, Any] | None = None, seed: int = 0
) -> Trial:
    """The scheme itself, or the first that uses the component, or one that is made up around it."""
    chosen = tuple((settings or {}).items())
    schemes: list[Any] = [entry.component for entry in installed().entries.values() if entry.kind == "scheme"]
    for scheme in () if partner and kind != "scheme" else schemes:
        if getattr(scheme, "name" if kind == "scheme" else kind, None) == name:
            return Trial(scheme.name, scheme.trigger, scheme.embedder, scheme.verifier, chosen, seed)
    parts = USUAL | ({"embedder" if kind == "trigger" else "trigger": partner} if partner else {})
    if kind == "verifier":
        return trial_for("scheme", "ptynet", seed=seed)
    return Trial(
        IMPROVISED, **{role: name if role == kind else parts[role] for role in USUAL}, settings=chosen, seed=seed
    )


def require(holds: object, fault: str) -> None:
    """Unlike `assert`, this also works under `python -O`."""
    if not holds:
        raise ContractError(fault)
