"""A model file as a function from images to logits, and what that function costs."""

import math
from pathlib import Path

import numpy as np

from ptykit.attacking.protocol import Scorer
from ptykit.interface import Interface, replies_to
from ptykit.marking.original import logits_in
from ptykit.runtime import Session
from ptykit.tensors import Array, Images

PRODUCTS_PER_SECOND, LEAST_SECONDS = 45e9, 5e-4


def scorer(path: Path, interface: Interface, device: str) -> Scorer:
    """The file is opened on first use."""
    sessions: list[Session] = []

    def scores(images: Images) -> Array:
        if not sessions:
            sessions.append(Session(path, device))
        return logits_in(replies_to(sessions[0], interface.convention, images), interface)

    return scores


def image_seconds(path: Path, interface: Interface) -> float:
    """From the multiplications in the main graph's convolutions and matrix products."""
    import onnx

    model = onnx.load(path, format="protobuf", load_external_data=False)
    source = next(value for value in model.graph.input if value.name == interface.input.name)
    example = interface.convention.encode(np.zeros((1, *interface.convention.size, 3), np.uint8))
    for axis, size in zip(source.type.tensor_type.shape.dim, example.shape, strict=False):
        axis.dim_value = axis.dim_value or size
    del model.graph.value_info[:]
    graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    shapes = {tensor.name: list(tensor.dims) for tensor in graph.initializer}
    for value in (*graph.value_info, *graph.input, *graph.output):
        shapes[value.name] = [axis.dim_value or 1 for axis in value.type.tensor_type.shape.dim]
    products = 0
    for node in graph.node:
        if node.op_type in ("Conv", "MatMul", "Gemm"):
            first, second = (shapes.get(name) or [1] for name in node.input[:2])
            each = math.prod(second[1:]) if node.op_type == "Conv" else first[-1]
            products += each * math.prod(shapes.get(node.output[0], []))
    return LEAST_SECONDS + products / (interface.input.shape[0] or 1) / PRODUCTS_PER_SECOND
