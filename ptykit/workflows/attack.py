"""Do to a model what a thief would."""

from __future__ import annotations

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ptykit.attacking.chain import run_chain
from ptykit.attacking.measuring import measure
from ptykit.attacking.preparation import Sources, prepare
from ptykit.attacking.results import Measurement
from ptykit.errors import InputError
from ptykit.files import atomic_write, staging
from ptykit.marking.destinations import refuse_to_replace
from ptykit.onnx_files import sidecars
from ptykit.registry import Settings
from ptykit.store.archive import Passphrase

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class Attacked:
    attacks: tuple[str, ...]
    file: Path | None
    """None if no output was asked for, or the result is not a model."""
    mark: str | None
    """None if the model carries no mark that is at hand."""
    measurement: Measurement


def attack(
    model: str | Path | nn.Module,
    attacks: str | Sequence[str],
    *,
    output: str | Path | None = None,
    data: str | Path | None = None,
    test_data: str | Path | None = None,
    accomplices: Sequence[str | Path] = (),
    key: str | Path | None = None,
    mark: str | None = None,
    passphrase: Passphrase = None,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    arch: str | None = None,
    trust_code: bool = False,
    device: str = "auto",
) -> Attacked:
    """Run attacks in order, write the result if it is a model, and measure it as far as data and keys allow.

    The keywords are the options of `ptykit attack`; `settings` holds those of `--set`.
    """
    names, options = (attacks,) if isinstance(attacks, str) else tuple(attacks), Settings(settings)
    if not names:
        raise InputError("name an attack with --with; ptykit plugins lists them")
    if seed < 0:
        raise InputError(f"--seed must be 0 or more, not {seed}")
    chain = [options.make("attack", name) for name in names]
    options.check_all_used()
    target = None if output is None else Path(output).expanduser()
    if target and (target.suffix.lower() != ".onnx" or target.is_dir()):
        raise InputError(f"attack writes an ONNX file; end -o in .onnx, unlike {target}")
    given = [Path(source).expanduser() for source in (model, key, *accomplices) if isinstance(source, str | Path)]
    refuse_to_replace(filter(None, [target]), given)

    sources = Sources(model, data, test_data, accomplices, key, mark, passphrase, arch, trust_code, device)
    with staging() as folder:
        arena = prepare(sources, folder, needs_mark=False)
        haul = run_chain(arena, chain, seed, folder)
        measurement = measure(arena, haul, chain)
        if target and haul.model:
            _write(haul.model, target)
    return Attacked(names, target if haul.model else None, arena.docket.mark.id if arena.docket else None, measurement)


def _write(model: Path, target: Path) -> None:
    copies = {target.parent / sidecar.relative_to(model.parent): sidecar for sidecar in sidecars(model)}
    if taken := next((path for path in copies if path.exists()), None):
        raise InputError(f"the attacked model's weights would replace {taken}; give -o a path in an empty folder")
    for destination, source in (copies | {target: model}).items():
        with source.open("rb") as stream, atomic_write(destination) as draft:
            shutil.copyfileobj(stream, draft)
