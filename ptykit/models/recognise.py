"""From bare weights to a model: by recognising their architecture, or from the one that --arch names."""

import difflib
import runpy
import sys
from dataclasses import replace
from pathlib import Path

from torch import nn

from ptykit.errors import InputError, first_line
from ptykit.models import index
from ptykit.models.assemble import Misfit, assemble, channels_of, fill
from ptykit.models.checkpoint import Weights
from ptykit.models.describe import describe
from ptykit.models.index import Architecture
from ptykit.models.model import Sampler, TorchModel
from ptykit.models.twins import Twin, choose


def from_weights(weights: Weights, arch: str | None, hint: str | None, sample: Sampler | None) -> TorchModel:
    file, _, builder = (arch or "").rpartition(":")
    own = _build_own(Path(file).expanduser(), builder) if file.endswith(".py") else None
    named = _named(arch) if arch and own is None else []
    misfits: list[Misfit] = []
    for stripped, dropped in weights.without_prefixes():
        try:
            if own is not None:
                fill(own, stripped.tensors, builder)
                model = describe(own, builder)
            elif candidates := index.matching(stripped.shapes):
                model = _from_library(
                    [c for c in candidates if c in named] or named or candidates, stripped, hint, sample
                )
            elif named:
                model = _from_library(named, stripped, hint, sample)
            else:
                continue
        except Misfit as misfit:
            misfits.append(misfit)
            continue
        notes = [f"Left out what belongs to training alone: {', '.join(dropped[:5])}."] if dropped else []
        return replace(model, notes=(*notes, *model.notes))
    if misfits:
        raise misfits[-1]
    raise InputError(
        "The weights match no torchvision or timm architecture; pass --arch FILE.py:CALLABLE to build the model, "
        "or --arch NAME to see what differs."
    )


def _from_library(
    candidates: list[Architecture], weights: Weights, hint: str | None, sample: Sampler | None
) -> TorchModel:
    notes = []
    listed = [c for c in candidates if c.layout == index.layout_digest(weights.layers, c.heads)] or candidates
    hinted = [c for c in listed if c.short_name.partition("+")[0] == (hint or "").partition(".")[0]] or listed
    twins, misfits = [], []
    for architecture in hinted:
        try:
            module, head_notes = assemble(architecture, weights)
            twins.append(Twin(module, [architecture], head_notes))
        except Misfit as misfit:
            misfits.append(misfit)
    if not twins:
        raise misfits[0]
    channels = channels_of(twins[0].architectures[0], weights)
    twin, reasons = choose(twins, channels, sample)

    first = twin.architectures[0]
    ruled_out = [c.name for c in candidates if c not in hinted and c.short_name != first.short_name]
    if ruled_out:
        evidence = "name" if hinted != listed else "list of layers"
        notes.append(f"Chose {first.name} over {', '.join(ruled_out)}: the {evidence} in the file says so.")
    mean, std = index.agreed_normalisation(twin.architectures) if channels == 3 else (None, None)
    size = (first.size[0], first.size[1])
    return TorchModel(twin.module, first.name, channels, size, mean, std, notes=(*notes, *reasons, *twin.notes))


def _named(arch: str) -> list[Architecture]:
    named = [entry for entry in index.architectures() if arch.partition(".")[0] in (entry.name, entry.short_name)]
    if not named:
        close = difflib.get_close_matches(arch, {entry.short_name for entry in index.architectures()})
        remedy = f"did you mean {' or '.join(close)}?" if close else "give such a name, or FILE.py:CALLABLE."
        raise InputError(f"--arch {arch} is no torchvision or timm architecture; {remedy}")
    return named


def _build_own(file: Path, name: str) -> nn.Module:
    if not file.is_file():
        raise InputError(f"--arch names {file}, which does not exist.")
    # As when the file is run as a script, it can import its neighbours.
    folder = str(file.resolve().parent)
    sys.path.insert(0, folder)
    try:
        builder = runpy.run_path(str(file), run_name=file.stem).get(name)
        module = builder() if callable(builder) and not isinstance(builder, nn.Module) else builder
    except (Exception, SystemExit) as error:
        raise InputError(f"--arch {file}:{name} raised {type(error).__name__}: {first_line(error)}") from error
    finally:
        sys.path.remove(folder)
    if not isinstance(module, nn.Module):
        raise InputError(f"{file} has no {name!r} that takes no arguments and returns a torch.nn.Module.")
    return module
