"""The toy's files, and marks that are put on it once and shared between checks."""

import functools
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import nn

from ptykit.convention import Convention
from ptykit.errors import CheckError, ContractError, InputError
from ptykit.marking.attempts import Attempt
from ptykit.marking.delivery import Wrapped
from ptykit.models.export import export_onnx
from ptykit.store.key import Key
from ptykit.tensors import Array, Images, Reply
from ptykit.testing import toy
from ptykit.testing.trials import Trial
from ptykit.workflows.wrap import wrap

ATTEMPT = Attempt("0" * 64, "2000-01-01T00:00:00Z")


@functools.cache
def _root() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="ptykit-testing-")


def new_folder() -> Path:
    """It lasts as long as the process."""
    return Path(tempfile.mkdtemp(dir=_root().name))


@functools.cache
def model(zoom: int) -> Path:
    export_onnx(_zoomed(0, zoom), (3, zoom * toy.SIDE, zoom * toy.SIDE), path := new_folder() / "toy.onnx")
    return path


def _zoomed(seed: int, zoom: int) -> nn.Module:
    return toy.module(seed) if zoom == 1 else nn.Sequential(nn.AvgPool2d(zoom), toy.module(seed)).eval()


@functools.cache
def data(zoom: int) -> Path:
    images, labels = toy.pictures(600)
    np.savez(path := new_folder() / "toy.npz", images=images.repeat(zoom, 1).repeat(zoom, 2), labels=labels)
    return path


def new_key(seed: int) -> Path:
    """An empty key whose secret follows from the seed."""
    with repeatable(seed):
        Key.create(path := new_folder() / "toy.key")
    return path


TOY_BUDGET = 10
"""The contracts are not about accuracy. The toy's images are near twins, so relabelling one costs much."""


@contextmanager
def repeatable(seed: int) -> Iterator[None]:
    """New keys get the seed's secret, and every wrap the same attempt. A new nonce would give new labels."""
    secret = np.random.default_rng(seed).bytes(32).hex()
    with (
        mock.patch("ptykit.store.key.secrets", SimpleNamespace(token_hex=lambda _: secret)),
        mock.patch.multiple("ptykit.marking.work", Attempt=lambda: ATTEMPT, resumable=lambda *_: nullcontext(ATTEMPT)),
    ):
        yield


def wrap_toy(trial: Trial, **options: Any) -> Wrapped:
    try:
        with trial.registered(), repeatable(trial.seed):
            options |= {"data": data(trial.zoom), "key": new_key(trial.seed), "settings": trial.options()}
            return wrap(model(trial.zoom), trial.scheme, device="cpu", accuracy_budget=TOY_BUDGET, **options)
    except (InputError, CheckError) as error:
        raise ContractError(f"wrap refuses the toy: {error}") from error


@functools.cache
def marked(trial: Trial) -> Wrapped:
    return wrap_toy(trial, output=new_folder() / "marked.onnx")


@dataclass(frozen=True)
class Answering:
    """A suspect that gives a class for each image."""

    answer: Callable[[Images], Array]
    input = None
    takes_images, remote = True, False

    def ask(self, batch: Array) -> list[Reply | None]:
        return [{"label": np.array(label)} for label in self.answer(batch)]


def innocents() -> dict[str, Answering]:
    """Models that carry no mark, by what to call them."""

    def trained(seed: int, images: Images) -> Array:
        side = images.shape[1]
        with torch.no_grad():
            scores = _zoomed(seed, side // toy.SIDE)(torch.tensor(Convention(side, side).encode(images)))
        return scores.argmax(1).numpy()

    def constant(label: int, images: Images) -> Array:
        return np.full(len(images), label)

    answers = {"the unmarked original": functools.partial(trained, 0)}
    answers |= {f"independent model {seed}": functools.partial(trained, seed) for seed in (1, 2, 3)}
    answers |= {f"a model that always says {label}": functools.partial(constant, label) for label in range(toy.CLASSES)}
    return {name: Answering(answer) for name, answer in answers.items()}
