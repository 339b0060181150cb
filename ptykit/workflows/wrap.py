"""Mark a model."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from ptykit.audio import Audio
from ptykit.data import sample_data
from ptykit.errors import InputError
from ptykit.files import optional_path
from ptykit.marking import destinations
from ptykit.marking.composition import POOL
from ptykit.marking.cost import DEFAULT_BUDGET
from ptykit.marking.delivery import Wrapped, deliver
from ptykit.marking.hosts import load_host
from ptykit.marking.original import Hints
from ptykit.marking.production import mark_module
from ptykit.marking.recipes import check_training, recipes_for
from ptykit.marking.task import MOST_IMAGES
from ptykit.marking.work import Order
from ptykit.onnx_files import is_onnx, sidecars
from ptykit.registry import Settings
from ptykit.runtime import gpu_index
from ptykit.store.archive import Passphrase

if TYPE_CHECKING:
    from torch import nn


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
    audio: Audio | None = None,
    accuracy_budget: float = DEFAULT_BUDGET,
    device: str = "auto",
) -> Wrapped | nn.Module:
    """Mark a file, a folder or a hub model and write the result, or mark a torch module and return the result.

    The keywords are the options of `ptykit wrap`; `settings` holds those of `--set`.
    """
    gpu_index(device)
    recipes = recipes_for(scheme, trigger, audio is not None, Settings(settings))
    names = destinations.recipient_names(recipients)
    check_training(recipes, data is not None, names)
    if not 0 <= accuracy_budget <= 100:
        raise InputError(f"--accuracy-budget is in points of accuracy, from 0 to 100, not {accuracy_budget}")
    count = MOST_IMAGES if recipes[0].trains else POOL
    sample = None if data is None else sample_data(Path(data).expanduser(), count, seed=0, sounds=audio is not None)
    hints = Hints(
        (size, size) if isinstance(size, int) else size and (size[0], size[1]),
        None if mean is None else tuple(map(float, mean)),
        None if std is None else tuple(map(float, std)),
        scores,
        classes,
        None if class_names is None else tuple(class_names),
        audio,
    )
    order = Order(recipes, sample, names, optional_path(key), passphrase, device, accuracy_budget)
    load = functools.partial(load_host, model, hints, sample, arch, trust_code)
    if not isinstance(model, str | Path):
        if output is not None or len(names) > 1:
            raise InputError("wrap returns one marked module; for files or several copies, pass the model's path")
        return mark_module(load(), order, module=model)[1]

    source = Path(model).expanduser()
    files = destinations.destinations(source, optional_path(output), names)
    precious = [source, *(sidecars(source) if source.is_file() and is_onnx(source) else ()), *filter(None, [order.key])]
    destinations.refuse_to_replace([*files, files[0].with_name(f"{files[0].name}.data")], precious)
    return deliver(load, order, files, optional_path(output))
