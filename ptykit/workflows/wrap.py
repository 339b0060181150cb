"""Mark a model."""

from __future__ import annotations

import functools
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from ptykit.data import sample_data
from ptykit.errors import InputError
from ptykit.files import publish
from ptykit.marking import destinations
from ptykit.marking.composition import POOL
from ptykit.marking.hosts import load_host
from ptykit.marking.issuing import Recipe
from ptykit.marking.original import Hints
from ptykit.marking.production import Order, Product, mark_module, mark_onnx
from ptykit.onnx_files import is_onnx, sidecars
from ptykit.registry import Settings
from ptykit.runtime import gpu_index
from ptykit.store.archive import Passphrase

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class Wrapped:
    files: tuple[Path, ...]
    """One for each recipient, in their order."""
    sidecar: Path | None
    """The weights of a model over 2 GB. It must travel with the files."""
    recipients: tuple[str, ...]
    key: Path
    mark: str
    classes: int
    trigger_hits: int
    trigger_queries: int
    test_queries: int
    decoy_queries: int
    log10_p: float
    compared: int
    """How many ordinary inputs were put to both the original and the marked model."""
    same_scores: bool
    """Whether those had to get the same scores, or only the same classes."""
    limits: tuple[str, ...]
    notes: tuple[str, ...]


@overload
def wrap(model: str | Path, scheme: str | Sequence[str] = ..., **options: Any) -> Wrapped: ...
@overload
def wrap(model: nn.Module, scheme: str | Sequence[str] = ..., **options: Any) -> nn.Module: ...
def wrap(  # type: ignore[misc]
    model: str | Path | nn.Module,
    scheme: str | Sequence[str] = "ptynet",
    *,
    output: str | Path | None = None,
    data: str | Path | None = None,
    trigger: str | None = None,
    recipients: Sequence[str] = (),
    key: str | Path | None = None,
    passphrase: Passphrase = None,
    settings: Mapping[str, Any] | None = None,
    arch: str | None = None,
    trust_code: bool = False,
    size: int | tuple[int, int] | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    scores: str | None = None,
    classes: int | None = None,
    class_names: Sequence[str] | None = None,
    device: str = "auto",
) -> Wrapped | nn.Module:
    """Mark a file, a folder or a hub model and write the result, or mark a torch module and return the result.

    The keywords are the options of `ptykit wrap`; `settings` holds those of `--set`.
    """
    gpu_index(device)
    recipes = _recipes([scheme] if isinstance(scheme, str) else scheme, trigger, Settings(settings))
    names = destinations.recipient_names(recipients)
    sample = None if data is None else sample_data(Path(data).expanduser(), POOL, seed=0)
    hints = Hints(
        (size, size) if isinstance(size, int) else size and (size[0], size[1]),
        None if mean is None else tuple(map(float, mean)),
        None if std is None else tuple(map(float, std)),
        scores,
        classes,
        None if class_names is None else tuple(class_names),
    )
    order = Order(recipes, sample, names, _path(key), passphrase, device)
    load = functools.partial(load_host, model, hints, sample, arch, trust_code)
    if not isinstance(model, str | Path):
        if output is not None or len(names) > 1:
            raise InputError("wrap returns one marked module; for files or several copies, pass the model's path")
        return mark_module(load(), order, module=model)[1]

    source = Path(model).expanduser()
    files = destinations.destinations(source, _path(output), names)
    precious = [source, *(sidecars(source) if source.is_file() and is_onnx(source) else ()), *filter(None, [order.key])]
    destinations.refuse_to_replace([*files, files[0].with_name(f"{files[0].name}.data")], precious)
    folder = files[0].parent
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder, prefix=".", suffix=".part") as staging:
            drafts = [Path(staging) / file.name for file in files]
            if drafts[0].suffix.lower() == ".pt2":
                product, _ = mark_module(load(), order, draft=drafts[0])
            else:
                product = mark_onnx(load, order, drafts)
            publish([*filter(None, [product.sidecar]), *drafts], folder)
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror or error}") from error
    return _summary(replace(product, sidecar=product.sidecar and folder / product.sidecar.name), order, files)


def _recipes(schemes: Sequence[str], trigger: str | None, settings: Settings) -> list[Recipe]:
    if not schemes:
        raise InputError("choose a scheme, such as --ptynet; ptykit plugins lists them")
    recipes = []
    for name in dict.fromkeys(schemes):
        scheme = settings.make("scheme", name)
        recipes.append(
            Recipe(
                scheme, settings.make("trigger", trigger or scheme.trigger), settings.make("embedder", scheme.embedder)
            )
        )
    settings.check_all_used()
    return recipes


def _summary(product: Product, order: Order, files: list[Path]) -> Wrapped:
    tally = product.tally
    return Wrapped(
        files=tuple(files),
        sidecar=product.sidecar,
        recipients=tuple(filter(None, order.recipients)),
        key=product.key,
        mark=product.mark.id,
        classes=tally.classes,
        trigger_hits=tally.triggers.hits,
        trigger_queries=tally.triggers.queries,
        test_queries=tally.tests.queries,
        decoy_queries=tally.decoys.queries,
        log10_p=tally.log10_p,
        compared=product.compared,
        same_scores=order.keeps_scores,
        limits=tuple(recipe.embedder.limits for recipe in order.recipes),
        notes=product.notes,
    )


def _path(value: str | Path | None) -> Path | None:
    return None if value is None else Path(value).expanduser()
