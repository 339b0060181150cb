"""The state of one training on disk."""

import hashlib
import io
from collections.abc import Iterable
from pathlib import Path
from time import monotonic
from typing import Any

import torch
from torch import Tensor

from ptykit.files import atomic_write

SECONDS_BETWEEN = 20
SECONDS_WORTH_KEEPING = 3
SEAL_BYTES = 32


class Checkpoint:
    """A file that begins with a hash of its contents and of the training's origin, so that only that one loads it."""

    def __init__(self, folder: Path, settings: object, tensors: Iterable[Tensor]) -> None:
        self._origin = hashlib.sha256(repr(settings).encode())
        self._started = self._saved = monotonic()
        for tensor in tensors:
            self.depend_on(tensor)
        self.path = folder / f"{self._origin.hexdigest()[:16]}.checkpoint"

    def depend_on(self, tensor: Tensor) -> None:
        self._origin.update(repr((tensor.shape, tensor.dtype)).encode())
        self._origin.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)

    def load(self) -> dict[str, Any] | None:
        contents = self.path.read_bytes() if self.path.exists() else b""
        seal, body = contents[:SEAL_BYTES], contents[SEAL_BYTES:]
        return torch.load(io.BytesIO(body), "cpu", weights_only=True) if seal == self._seal(body) else None

    def is_due(self, at_end: bool) -> bool:
        now = monotonic()
        return now - self._started >= SECONDS_WORTH_KEEPING if at_end else now - self._saved >= SECONDS_BETWEEN

    def save(self, state: dict[str, Any]) -> None:
        torch.save(state, body := io.BytesIO())
        with atomic_write(self.path, private=True) as stream:
            stream.write(self._seal(body.getvalue()))
            stream.write(body.getvalue())
        self._saved = monotonic()

    def _seal(self, body: bytes) -> bytes:
        seal = self._origin.copy()
        seal.update(body)
        return seal.digest()
