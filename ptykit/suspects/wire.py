"""Messages between the sandbox and its child: a JSON header and then raw arrays, so nothing is ever unpickled."""

import json
import math
import re
from collections.abc import Sequence
from typing import IO, Any

import numpy as np

from ptykit.tensors import Array

HEADER_BYTES = 16 << 20
ROW_BYTES = 1 << 20
"""The most that the outputs for one query may take: 262,144 float32 scores."""
PLAIN_TYPE = re.compile(r"[<>|][biufU][1-9][0-9]{0,5}")

Message = tuple[dict[str, Any], list[Array]]


def send(stream: IO[bytes], fields: dict[str, Any], arrays: Sequence[Array] = ()) -> None:
    header = json.dumps([fields, [(array.dtype.str, array.shape) for array in arrays]]).encode()
    stream.write(len(header).to_bytes(8, "little") + header)
    for array in arrays:
        stream.write(array.tobytes())
    stream.flush()


def receive(stream: IO[bytes], array_bytes: float) -> Message:
    """Raises EOFError if the other side is gone, and ValueError or TypeError if the message is malformed or large."""
    length = int.from_bytes(_read(stream, 8), "little")
    if length > HEADER_BYTES:
        raise ValueError("the header is too long")
    fields, layouts = json.loads(_read(stream, length))
    arrays = []
    for code, shape in layouts:
        if not PLAIN_TYPE.fullmatch(code) or len(shape) > 32 or not all(type(n) is int and n >= 0 for n in shape):
            raise ValueError("an array is not plain data")
        size = np.dtype(code).itemsize * math.prod(shape)
        array_bytes -= size
        if array_bytes < 0:
            raise ValueError("the arrays are too large")
        arrays.append(np.frombuffer(bytearray(_read(stream, size)), code).reshape(shape))
    return dict(fields), arrays


def _read(stream: IO[bytes], size: int) -> bytes:
    data = stream.read(size)
    if len(data) < size:
        raise EOFError
    return data
