"""From a host to checked drafts. The mark reaches the key after the check, and before any file is published."""

from __future__ import annotations

import gc
import secrets
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from ptykit.data import Sample
from ptykit.errors import CheckError, InputError
from ptykit.marking.checking import Reference, check
from ptykit.marking.copies import Master
from ptykit.marking.hosts import Host, as_onnx
from ptykit.marking.issuing import Issue, Recipe, issue
from ptykit.marking.onnx_host import classes_behind_label, read_host, write_sidecar
from ptykit.marking.original import Original, meet
from ptykit.marks import Mark
from ptykit.progress import track
from ptykit.protocols import ModuleEmbedder, Tally
from ptykit.runtime import Session
from ptykit.store import keyring
from ptykit.store.archive import Passphrase
from ptykit.store.key import Key
from ptykit.tensors import Suspect

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class Order:
    recipes: list[Recipe]
    sample: Sample | None
    recipients: list[str]
    key: Path | None
    passphrase: Passphrase
    device: str

    @property
    def keeps_scores(self) -> bool:
        return all(recipe.embedder.keeps_scores for recipe in self.recipes)


@dataclass(frozen=True)
class Product:
    key: Path
    mark: Mark
    tally: Tally
    compared: int
    notes: tuple[str, ...]
    sidecar: Path | None = None


@dataclass(frozen=True)
class _Work:
    key: Key
    issue: Issue
    reference: Reference
    notes: tuple[str, ...]

    def finish(self, marked: Suspect, order: Order) -> Product:
        tally = check(marked, self.issue.mark, self.reference, order.keeps_scores)
        self.key.add_mark(self.issue.mark)
        return Product(self.key.path, self.issue.mark, tally, len(self.reference.images), self.notes)


def mark_onnx(load: Callable[[], Host], order: Order, drafts: list[Path]) -> Product:
    """Each stage lets go of the weights before the next takes them up, so that a large model is in memory only once."""
    source, host = as_onnx(load(), drafts[0].parent / "host")
    gc.collect()
    session = Session(source, order.device)
    model = read_host(source)
    if host.hints.classes is None:
        host = replace(host, hints=replace(host.hints, classes=classes_behind_label(model, host.hints.scores)))
    work = _begin(host, session, order)
    del session
    gc.collect()

    tables = []
    for recipe, job in zip(order.recipes, work.issue.jobs, strict=True):
        marked = recipe.embedder.embed(model, job)
        model = marked.model
        if len(drafts) > 1:
            if marked.table is None:
                raise InputError(f"{recipe.embedder.name} cannot make a copy for each recipient; drop --recipient")
            tables.append(marked.table)
    # Copies share their weights, and the sidecar's name must not tell one recipient of another.
    sidecar = drafts[0].with_name(f"{drafts[0].name}.data" if len(drafts) == 1 else f"{secrets.token_hex(4)}.data")
    has_sidecar = write_sidecar(model, source, sidecar)
    master = Master(model, tables)
    model = marked = None  # type: ignore[assignment]
    master.check_room(drafts[0].parent, len(drafts))
    master.write(drafts[0])
    try:
        session = Session(drafts[0], order.device)
    except InputError as error:
        raise CheckError(f"the marked model does not load: {error}") from error
    product = work.finish(session, order)
    for copy, draft in track(list(zip(product.mark.copies, drafts, strict=True))[1:], "Writing copies"):
        master.relabel(work.issue.tables(copy))
        master.write(draft)
    return replace(product, sidecar=sidecar if has_sidecar else None)


def mark_module(
    host: Host, order: Order, module: nn.Module | None = None, draft: Path | None = None
) -> tuple[Product, nn.Module]:
    """Mark the caller's own module or, failing that, the host's. With a draft, what is checked is the saved file."""
    import torch

    from ptykit.models.export import save_torch
    from ptykit.suspects.torch_suspect import TorchSuspect, private_copy

    if isinstance(host.model, Path):
        raise InputError("an ONNX model cannot be written for torch; end -o in .onnx")
    work = _begin(host, TorchSuspect(host.model, host.name, order.device), order)
    module = host.model.module.cpu() if module is None else module
    for recipe, job in zip(order.recipes, work.issue.jobs, strict=True):
        if not isinstance(recipe.embedder, ModuleEmbedder):
            raise InputError(f"{recipe.embedder.name} marks only ONNX graphs; pass a path and write an .onnx file")
        module = recipe.embedder.embed_module(module, job)
    convention = work.reference.interface.convention
    reloaded: nn.Module
    if draft:
        save_torch(module, (host.model.channels, *convention.size), draft)
        with draft.open("rb") as stream:
            reloaded = torch.export.load(stream).module()
    else:
        reloaded = private_copy(module, convention.size).module
    marked = TorchSuspect(replace(host.model, module=reloaded), host.name, "cpu" if draft else order.device)
    return work.finish(marked, order), module


def _begin(host: Host, model: Suspect, order: Order) -> _Work:
    original = Original(model, host.interface, False) if host.interface else meet(model, host.hints, order.sample)
    key = keyring.key_for_marking(order.key, order.passphrase)
    issued = issue(key, host, original, order.recipes, order.sample, order.recipients, order.device)
    notes = [*host.notes, *original.notes, *issued.notes]
    if key.exposed:
        notes.append("Evidence was exported from this key, so others know its backgrounds. A fresh key is safer.")
    return _Work(key, issued, Reference.of(original, issued), tuple(notes))
