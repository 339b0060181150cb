"""Make the copies out of sight, and publish them only when all are checked and the key holds their mark."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from ptykit.errors import InputError
from ptykit.files import publish, staging
from ptykit.marking.cost import AccuracyCost
from ptykit.marking.hosts import Host
from ptykit.marking.production import mark_module, mark_onnx
from ptykit.marking.work import Order, Product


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
    log10_p: float | None
    """None if the scheme chooses its labels."""
    compared: int
    """How many ordinary inputs were put to both the original and the marked model."""
    same_scores: bool
    """Whether those had to get the same scores, or only the same classes."""
    limits: tuple[str, ...]
    notes: tuple[str, ...]
    cost: AccuracyCost | None = None
    """Of a mark in the weights."""


def deliver(load: Callable[[], Host], order: Order, files: list[Path], output: Path | None) -> Wrapped:
    """Only a file that was named as the `output` may be replaced."""
    folder = files[0].parent
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with staging(folder) as scratch:
            drafts = [scratch / file.name for file in files]
            if drafts[0].suffix.lower() != ".onnx":
                product, _ = mark_module(load(), order, draft=drafts[0])
            else:
                product = mark_onnx(load, order, drafts)
            publish([*filter(None, [product.sidecar]), *drafts], folder, overwrite=files == [output])
    except ConnectionError as error:
        raise InputError(f"{error}; run the command again") from error
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror or error}") from error
    return _summary(replace(product, sidecar=product.sidecar and folder / product.sidecar.name), order, files)


def _summary(product: Product, order: Order, files: list[Path]) -> Wrapped:
    tally, notes = product.tally, product.notes
    if product.key.parent == files[0].parent.resolve():
        notes = (*notes, "The key is in the same folder as the model. Move it before you ship that folder.")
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
        notes=notes,
        cost=product.cost,
    )
