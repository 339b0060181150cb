"""Asks a model any number of rows, whatever batch lengths it really accepts."""

import contextlib
import math
from collections.abc import Callable, Iterator

import numpy as np

from ptykit.errors import InputError
from ptykit.tensors import Array, Reply, TensorSpec

CHUNK_VALUES = 16 * 3 * 224 * 224
LONGEST_CHUNK = 256
SAFE_LENGTH = 8

Outputs = dict[str, Array]


def chunks(batch: Array, spec: TensorSpec) -> Iterator[Array]:
    """Pieces that are each worth about 16 photos, and are whole multiples of a fixed batch."""
    length = min(LONGEST_CHUNK, CHUNK_VALUES // max(1, math.prod(batch.shape[1:])))
    unit = _fixed_length(spec) or 1
    return _split(batch, max(unit, length - length % unit))


class Batcher:
    """Turns `run`, which maps one batch to named outputs or raises InputError, into replies for each row."""

    def __init__(self, run: Callable[[Array], Outputs], spec: TensorSpec, name: str) -> None:
        self._run = run
        self._spec = spec
        self._name = name
        self._length = _fixed_length(spec)
        # The outputs that have an entry for each row, and whether a lone row's keeps its batch axis.
        self._keeps_axis: dict[str, bool] | None = None

    def ask(self, batch: Array) -> list[Reply | None]:
        replies: list[Reply | None] = []
        for chunk in chunks(batch, self._spec):
            for reply in self._ask_chunk(chunk):
                for name, value in reply.items():
                    if value.dtype.kind == "f" and np.isnan(value).any():
                        raise InputError(
                            f"{self._name} gives NaN in its output {name!r}; its weights may be damaged, "
                            "or it may expect other input"
                        )
                replies.append(reply)
        return replies

    def _ask_chunk(self, chunk: Array) -> list[Outputs]:
        if self._length == 1:
            return [self._ask_alone(row) for row in _split(chunk, 1)]
        if self._length:
            return self._ask_in_batches(chunk, self._length)
        if len(chunk) == 1 and self._keeps_axis:
            return [self._ask_alone(chunk)]
        try:
            alone = None if self._keeps_axis else self._run(chunk[:1])
        except InputError:
            # A bare squeeze() makes a model fail on a lone row, and on nothing else.
            with contextlib.suppress(InputError):
                padded = self._ask_in_batches(chunk, SAFE_LENGTH)
                self._length = SAFE_LENGTH
                return padded
            raise
        if replies := self._ask_together(chunk, alone):
            return replies
        # Only now is the batch length to blame, rather than the input.
        replies = [self._ask_alone(row) for row in _split(chunk, 1)]
        self._length = 1
        return replies

    def _ask_together(self, chunk: Array, alone: Outputs | None) -> list[Outputs] | None:
        """None if the model, which declares a free batch length, cannot take this one."""
        length = max(2, len(chunk))
        try:
            outputs = self._run(_padded(chunk, length))
        except InputError:
            return None
        if alone is not None:
            self._keeps_axis = _per_row_outputs(alone, outputs, length)
        if not self._keeps_axis or any(outputs[name].shape[:1] != (length,) for name in self._keeps_axis):
            return None
        return _rows({name: outputs[name] for name in self._keeps_axis}, len(chunk))

    def _ask_in_batches(self, chunk: Array, length: int) -> list[Outputs]:
        return [reply for piece in _split(chunk, length) for reply in self._ask_padded(piece, length)]

    def _ask_padded(self, piece: Array, length: int) -> list[Outputs]:
        outputs = self._run(_padded(piece, length))
        per_row = {name: value for name, value in outputs.items() if value.shape[:1] == (length,)}
        if not per_row:
            raise InputError(f"{self._name} takes {length} inputs at once, but has no output with {length} rows")
        return _rows(per_row, len(piece))

    def _ask_alone(self, row: Array) -> Outputs:
        outputs = self._run(row)
        keeps_axis = self._keeps_axis or dict.fromkeys(outputs, True)
        return {
            name: outputs[name][0, ...] if keeps and outputs[name].shape[:1] == (1,) else outputs[name]
            for name, keeps in keeps_axis.items()
        }


def _per_row_outputs(alone: Outputs, together: Outputs, length: int) -> dict[str, bool] | None:
    """Compare shapes at two batch lengths, since at one a constant could pass for an entry for each row."""
    keeps_axis = {}
    for name, one in alone.items():
        many = together[name]
        if one.shape[:1] == (1,) and many.shape == (length, *one.shape[1:]):
            keeps_axis[name] = True
        elif many.shape == (length, *one.shape):
            keeps_axis[name] = False
        elif one.size and many.size == length * one.size:
            return None  # The rows were run together, as by Reshape [1, -1].
    return keeps_axis or None


def _fixed_length(spec: TensorSpec) -> int | None:
    return spec.shape[0] if spec.shape else None


def _split(batch: Array, length: int) -> Iterator[Array]:
    return (batch[start : start + length] for start in range(0, len(batch), length))


def _padded(batch: Array, length: int) -> Array:
    # Real rows, because a blank one can make a model that standardises its input divide by zero.
    return batch if len(batch) == length else np.resize(batch, (length, *batch.shape[1:]))


def _rows(outputs: Outputs, count: int) -> list[Outputs]:
    return [{name: value[row, ...] for name, value in outputs.items()} for row in range(count)]
