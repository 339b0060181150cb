"""What a model takes and gives, whatever runs it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Images = NDArray[np.uint8]
"""RGB pixels, shaped (count, height, width, 3)."""

Reply = Mapping[str, Array]
"""A model's outputs for one query, by output name and without the batch axis. A class name is a 0-d string array."""


@dataclass(frozen=True)
class TensorSpec:
    name: str
    dtype: str
    """A NumPy type name, such as "float32"."""
    shape: tuple[int | None, ...]
    """None stands for a size that is free."""

    def __str__(self) -> str:
        return f"{self.dtype}, " + (" x ".join(str(size or "any") for size in self.shape) or "shape undeclared")


class Suspect(Protocol):
    """Anything that answers queries: a file, an API, or a Python object."""

    @property
    def input(self) -> TensorSpec | None:
        """The input that it declares, batch axis included, if it declares one."""

    @property
    def takes_images(self) -> bool:
        """True if it does its own preprocessing: `ask` then takes `Images`, or for audio the bytes of a WAV file in
        each row. False if it takes the model's input tensor."""

    @property
    def remote(self) -> bool:
        """True if someone else sees the queries, so that each one spends a secret."""

    def ask(self, batch: Array) -> list[Reply | None]:
        """One reply for each row of a batch of any length, or None where no answer came."""
