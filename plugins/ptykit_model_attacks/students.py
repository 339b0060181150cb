"""Untrained models that are fed like the victim. They hold nothing that it learned."""

from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ptykit.attacking.protocol import AttackJob, NotApplicable
from ptykit.convention import Convention
from ptykit.interface import Interface, Output
from ptykit.training.layers import reinitialise
from ptykit_model_attacks.branches import remove_branches
from ptykit_model_attacks.stolen import is_quantised, open_stolen

WIDTHS = 32, 64, 128
LARGEST_SIDE = 56
"""Larger images are first halved by strided convolutions."""


def same_architecture(job: AttackJob) -> tuple[onnx.ModelProto, Interface]:
    """Without side branches, whose tables would carry a mark over whatever the training."""
    model = open_stolen(job)
    if is_quantised(model):
        raise NotApplicable("a quantised graph cannot be trained from scratch; set extract.student=other")
    remove_branches(model, job)
    reinitialise(model.graph, np.random.default_rng(job.seed))
    return model, job.interface


def other_architecture(job: AttackJob) -> tuple[onnx.ModelProto, Interface]:
    """A plain stack of convolutions in the manner of VGG."""
    convention, classes, spec = job.interface.convention, job.interface.classes, job.interface.input
    if not isinstance(convention, Convention):
        raise NotApplicable("it needs a model of images")
    graph = helper.make_graph([], "student", [], [])

    def add(kind: str, *constants: Any, **attributes: Any) -> None:
        source, name = graph.node[-1].output[0] if graph.node else spec.name, f"student.{len(graph.node)}"
        tensors = [numpy_helper.from_array(values, f"{name}.{index}") for index, values in enumerate(constants)]
        graph.initializer.extend(tensors)
        graph.node.append(helper.make_node(kind, [source, *(t.name for t in tensors)], [name], **attributes))

    def blank(*shape: int) -> np.ndarray:
        return np.zeros(shape, np.float32)

    def convolve(before: int, after: int, stride: int = 1) -> int:
        add("Conv", blank(after, before, 3, 3), pads=[1] * 4, strides=[stride] * 2)
        add("BatchNormalization", *[blank(after)] * 4)
        add("Relu")
        return after

    add("Cast", to=onnx.TensorProto.FLOAT)
    if convention.layout == "nhwc":
        add("Transpose", perm=[0, 3, 1, 2])
    elif convention.layout == "nhw":
        add("Unsqueeze", np.array([1]))
    depth, side = convention.depth, min(convention.size)
    add("BatchNormalization", *[blank(depth)] * 4)
    while side > LARGEST_SIDE:
        depth, side = convolve(depth, WIDTHS[0], stride=2), side // 2
    for width in WIDTHS:
        depth = convolve(convolve(depth, width), width)
        add("MaxPool", kernel_shape=[2, 2], strides=[2, 2])
    depth = convolve(depth, 2 * depth)
    add("GlobalAveragePool")
    add("Flatten")
    add("Gemm", blank(depth, classes), blank(classes))

    graph.node[-1].output[0] = "student"
    spec = replace(spec, shape=(None, *spec.shape[1:]))
    dtype = helper.np_dtype_to_tensor_dtype(np.dtype(spec.dtype))
    graph.input.append(helper.make_tensor_value_info(spec.name, dtype, ["batch", *spec.shape[1:]]))
    graph.output.append(helper.make_tensor_value_info("student", onnx.TensorProto.FLOAT, ["batch", classes]))
    reinitialise(graph, np.random.default_rng(job.seed))
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return model, Interface(spec, convention, classes, (Output("student", "logits", "float32"),))
