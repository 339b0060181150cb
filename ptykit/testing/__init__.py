"""The contracts that every plugin must keep, checked on a toy task. docs/plugins.md lists them."""

from collections.abc import Mapping
from typing import Any

from ptykit.errors import ContractError, InputError
from ptykit.registry import installed
from ptykit.testing.trials import trial_for

__all__ = ["ContractError", "check", "components"]

KINDS = ("scheme", "trigger", "embedder", "verifier", "attack")


def components(package: str) -> list[tuple[str, str]]:
    """The kind and name of each of an installed package's components that has contracts."""
    registry = installed()
    if faults := registry.faults_of(package):
        raise ContractError(f"{package} does not load: {faults[0]}")
    found = [(e.kind, e.name) for e in registry.entries.values() if e.package == package and e.kind in KINDS]
    if not found:
        raise InputError(f"no installed component comes from {package}; in its folder, run: pip install -e .")
    # Those that share a marked model stay together, and so in one of pytest's processes.
    return sorted(found, key=lambda pair: (pair[0] == "attack", trial_for(*pair).scheme))


def check(
    kind: str, name: str, settings: Mapping[str, Any] | None = None, *, partner: str | None = None, seed: int = 0
) -> None:
    """Raise `ContractError` if an installed component breaks a contract.

    `settings` are those of `--set`. A trigger is tried with the embedder `partner`, and an embedder with the trigger
    `partner`; by default, as in a scheme that uses it. The seed stands for the key, so a run can be repeated.
    """
    from ptykit.testing import attacks, declarations, marks, verifiers

    if kind not in KINDS:
        raise InputError(f"there are contracts for {', '.join(KINDS)}, and none for {kind!r}")
    entry, settings = installed().find(kind, name), dict(settings or {})
    try:
        declarations.check(entry)
        if kind == "attack":
            attacks.check(name, settings, seed)
        elif kind == "verifier":
            verifiers.check(name, settings, trial_for(kind, name, seed=seed))
        elif getattr(entry.component, "medium", "image") == "audio":
            marks.check_sounds(name, settings, seed)
        else:
            marks.check(trial_for(kind, name, partner, settings, seed))
    except ContractError as error:
        raise ContractError(f"the {kind} {name} ({entry.package}): {error}") from error
