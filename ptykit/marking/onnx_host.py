"""Read the user's ONNX file, with its external weights left on disk if they would not fit in one file."""

import os
from collections.abc import Iterator
from pathlib import Path

import onnx
from onnx.external_data_helper import ExternalDataInfo, set_external_data, uses_external_data

from ptykit.errors import InputError, first_line
from ptykit.onnx_graphs import graphs_in

SINGLE_FILE_BYTES = 2**31 - 2**27
"""Protobuf's limit, less room for the mark."""
PAGE, CHUNK = 2**16, 2**22
RESHAPES = ("Cast", "Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten")


def read_host(path: Path) -> onnx.ModelProto:
    """onnxruntime has loaded the file before, and refuses external data from outside its folder."""
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except Exception as error:
        raise InputError(f"{path} is not an ONNX model that can be edited: {first_line(error)}") from error
    external = [(tensor, _extent(tensor, path.parent)) for tensor in _external_tensors(model)]
    fits = path.stat().st_size + sum(length for _, (_, _, length) in external) <= SINGLE_FILE_BYTES
    for tensor, (file, offset, length) in external:
        # Shape inference needs the small ones.
        if fits or length <= 1024:
            with file.open("rb") as stream:
                stream.seek(offset)
                tensor.raw_data = stream.read(length)
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
    return model


def is_external(model: onnx.ModelProto) -> bool:
    return any(True for _ in _external_tensors(model))


def write_sidecar(model: onnx.ModelProto, source: Path, sidecar: Path) -> bool:
    """Gather the tensors that are still in files beside `source` into one file. False if there are none."""
    if not (tensors := list(_external_tensors(model))):
        return False
    with sidecar.open("xb") as target:
        for tensor in tensors:
            file, offset, length = _extent(tensor, source.parent)
            # onnxruntime maps aligned tensors instead of copying them.
            start = target.seek(-target.tell() % PAGE, 1)
            with file.open("rb") as stream:
                stream.seek(offset)
                for done in range(0, length, CHUNK):
                    target.write(stream.read(min(CHUNK, length - done)))
            tensor.raw_data = b""
            set_external_data(tensor, sidecar.name, start, length)
            tensor.ClearField("raw_data")
        target.flush()
        os.fsync(target.fileno())
    return True


def classes_behind_label(model: onnx.ModelProto, output: str | None) -> int | None:
    """The number of classes, if the named output, or else the only one, comes from an ArgMax."""
    producers = {name: node for node in model.graph.node for name in node.output}
    node = producers.get(output or (model.graph.output[0].name if len(model.graph.output) == 1 else ""))
    while node is not None and node.op_type in RESHAPES:
        node = producers.get(node.input[0])
    if node is None or node.op_type != "ArgMax":
        return None
    axis = next((attribute.i for attribute in node.attribute if attribute.name == "axis"), 0)
    for value in onnx.shape_inference.infer_shapes(model).graph.value_info:
        if value.name == node.input[0] and (sizes := value.type.tensor_type.shape.dim):
            return sizes[axis].dim_value or None
    return None


def _extent(tensor: onnx.TensorProto, folder: Path) -> tuple[Path, int, int]:
    info = ExternalDataInfo(tensor)
    file, offset = folder / info.location, info.offset or 0
    return file, offset, info.length or file.stat().st_size - offset


def _external_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    for graph in graphs_in(model.graph):
        in_nodes = (attribute.t for node in graph.node for attribute in node.attribute if attribute.HasField("t"))
        yield from filter(uses_external_data, (*graph.initializer, *in_nodes))
