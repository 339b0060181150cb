"""Write a marked ONNX model once for each recipient, changing only its label tables."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx

from ptykit.errors import CheckError, InputError
from ptykit.tensors import Array

BLOCK = 2**20


class Master:
    """The first copy's bytes, and where its tables lie in them."""

    def __init__(self, model: onnx.ModelProto, tables: Sequence[str]) -> None:
        self._bytes = bytearray(model.SerializeToString())
        initializers = {tensor.name: tensor for tensor in model.graph.initializer}
        self._offsets = [self._offset(initializers[name]) for name in tables]

    def check_room(self, folder: Path, count: int) -> None:
        needed, free = len(self._bytes) * count, shutil.disk_usage(folder).free
        if needed > free:
            raise InputError(f"{count} copies need {needed / 1e9:.1f} GB, and the disk has {free / 1e9:.1f} GB free")

    def relabel(self, tables: Sequence[Array]) -> None:
        for offset, table in zip(self._offsets, tables, strict=True):
            self._bytes[offset : offset + 4 * len(table)] = np.asarray(table, "<i4").tobytes()

    def write(self, path: Path) -> None:
        """Write the copy, and read it back: the host's bytes must be those that were run, and the tables its own."""
        with path.open("x+b") as stream:
            stream.write(self._bytes)
            stream.flush()
            os.fsync(stream.fileno())
            stream.seek(0)
            starts = range(0, len(self._bytes), BLOCK)
            if not all(self._bytes.startswith(block := stream.read(BLOCK), start) and block for start in starts):
                raise CheckError(f"{path.name} does not read back as it was written")

    def _offset(self, table: onnx.TensorProto) -> int:
        # The whole tensor is sought, name and all, since the labels alone might also occur among the weights.
        whole = table.SerializeToString()
        start = self._bytes.rfind(whole)
        if table.data_type != onnx.TensorProto.INT32 or not table.raw_data or start < 0:
            raise CheckError("the embedder's label table is not raw int32 data")
        return start + whole.index(table.raw_data)
