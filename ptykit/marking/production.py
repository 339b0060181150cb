"""From a host to checked drafts."""

from __future__ import annotations

import functools
import gc
import secrets
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ptykit.errors import CheckError, InputError
from ptykit.marking.copies import Master
from ptykit.marking.hosts import Host, as_onnx, as_torch
from ptykit.marking.onnx_host import classes_behind_label, is_external, read_host, write_sidecar
from ptykit.marking.work import Order, Product, working
from ptykit.progress import track
from ptykit.protocols import ModuleEmbedder
from ptykit.runtime import Session

if TYPE_CHECKING:
    from torch import nn


def mark_onnx(load: Callable[[], Host], order: Order, drafts: list[Path]) -> Product:
    """Each stage lets go of the weights before the next takes them up, so that a large model is in memory only once."""
    source, host = as_onnx(load(), drafts[0].parent / "host")
    gc.collect()
    session = Session(source, order.device)
    model = read_host(source)
    if order.trains and is_external(model):
        raise InputError("a model over 2 GB cannot be trained; mark it with --ptynet")
    if host.hints.classes is None:
        host = replace(host, hints=replace(host.hints, classes=classes_behind_label(model, host.hints.scores)))
    with working(host, session, order, functools.partial(read_host, source)) as work:
        del session
        gc.collect()

        tables = {}
        for layer, recipe in enumerate(order.recipes):
            marked = work.embed(layer, model)
            model = marked.model
            if len(drafts) > 1 and not recipe.trains:
                if marked.table is None:
                    raise InputError(f"{recipe.embedder.name} cannot make a copy for each recipient; drop --recipient")
                tables[layer] = marked.table
        # Copies share their weights, and the sidecar's name must not tell one recipient of another.
        sidecar = drafts[0].with_name(f"{drafts[0].name if len(drafts) == 1 else secrets.token_hex(4)}.data")
        has_sidecar = write_sidecar(model, source, sidecar)
        master = Master(model, list(tables.values()))
        model = marked = None  # type: ignore[assignment]
        master.check_room(drafts[0].parent, len(drafts))
        master.write(drafts[0])
        try:
            session = Session(drafts[0], order.device)
        except InputError as error:
            raise CheckError(f"the marked model does not load: {error}") from error
        product = work.finish(session)
    for copy, draft in track(list(zip(product.mark.copies, drafts, strict=True))[1:], "Writing copies"):
        labels = work.issue.tables(copy)
        master.relabel([labels[layer] for layer in tables])
        master.write(draft)
    return replace(product, sidecar=sidecar if has_sidecar else None)


def mark_module(
    host: Host, order: Order, module: nn.Module | None = None, draft: Path | None = None
) -> tuple[Product, nn.Module]:
    """Mark the caller's own module or, failing that, the host's. With a draft, what is checked is the saved file."""
    from ptykit.models.weights import graph_of, saved_as, with_weights_of
    from ptykit.suspects.torch_suspect import TorchSuspect, private_copy

    if draft and draft.suffix.lower() != ".pt2":
        if isinstance(host.model, Path) or not all(recipe.trains for recipe in order.recipes):
            raise InputError(
                f"{draft.suffix} holds weights alone, which suits a torch model with a mark in its weights, such as "
                "--imprint; end -o in .onnx or .pt2"
            )
    elif isinstance(host.model, Path) and not order.trains:
        raise InputError("an ONNX model cannot be written for torch; end -o in .onnx")
    unmarked, host = as_torch(host)
    shape = unmarked.channels, *(unmarked.size or ())
    module = unmarked.module.cpu() if module is None else module
    suspect = TorchSuspect(unmarked, host.name, order.device)
    with working(host, suspect, order, functools.partial(graph_of, module, shape)) as work:
        for layer, recipe in enumerate(order.recipes):
            if recipe.trains:
                module = with_weights_of(work.embed(layer, graph_of(module, shape)).model, module)
            elif isinstance(recipe.embedder, ModuleEmbedder):
                module = recipe.embedder.embed_module(module, work.issue.jobs[layer])
            else:
                raise InputError(f"{recipe.embedder.name} marks only ONNX graphs; pass a path and write an .onnx file")
        size = work.reference.interface.convention.size
        reloaded = saved_as(draft, module, (shape[0], *size)) if draft else private_copy(module, size).module
        marked = TorchSuspect(replace(unmarked, module=reloaded), host.name, "cpu" if draft else order.device)
        return work.finish(marked), module
