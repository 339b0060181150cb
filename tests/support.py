"""A toy task that needs no training: the class of a picture is the colour of its centre."""

import json
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper
from PIL import Image

from ptykit.cli import main
from ptykit.convention import Convention


def palette(classes):
    """Colours on a sphere around grey, so that the nearest is also the one with the largest dot product."""
    index = np.arange(classes) + 0.5
    height, turn = 1 - 2 * index / classes, np.pi * (1 + 5**0.5) * index
    ring = np.sqrt(1 - height**2)
    return 128 + 90 * np.stack([ring * np.cos(turn), ring * np.sin(turn), height], axis=1)


def pictures(count, classes=10, size=(32, 32), seed=0):
    """Images and their labels."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(count) % classes
    clouds = [Image.fromarray(rng.integers(0, 256, (6, 6, 3), np.uint8)).resize(size[::-1]) for _ in labels]
    images = palette(classes)[labels, None, None] + (np.stack(clouds) - 128.0) / 6
    return images.clip(0, 255).astype(np.uint8), labels


def save_data(path, count=400, classes=10, size=(32, 32), seed=0, labelled=True):
    images, labels = pictures(count, classes, size, seed)
    names = [f"colour {index}" for index in range(classes)]
    np.savez(path, images=images, **({"labels": labels, "classes": names} if labelled else {}))
    return path


class Builder:
    def __init__(self):
        self.nodes, self.constants = [], []

    def __call__(self, kind, *inputs, name=None, **attributes):
        sources = []
        for item in inputs:
            if not isinstance(item, str):
                self.constants.append(numpy_helper.from_array(np.asarray(item), f"c{len(self.constants)}"))
                item = self.constants[-1].name
            sources.append(item)
        self.nodes.append(helper.make_node(kind, sources, [name or f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]


def logits_output(op, logits, classes):
    return [(op("Identity", logits, name="scores"), "float32", [classes])]


def save_classifier(
    path, classes=10, convention=None, batch="N", free_size=False, opset=17, seed=0, head=logits_output
):
    """An ONNX model of the task. Seeds give independent models. `head` gives each output's name, type and shape."""
    convention = convention or Convention(32, 32)
    op, depth = Builder(), convention.depth
    planes = op("Cast", "image", to=onnx.TensorProto.FLOAT)
    if convention.layout == "nhwc":
        planes = op("Transpose", planes, perm=[0, 3, 1, 2])
    elif convention.layout == "nhw":
        planes = op("Reshape", planes, [0, 1, *convention.size])
    if not free_size:
        quarters = np.array(convention.size) * 3 // 8
        planes = op("Slice", planes, quarters, -quarters, [2, 3])
    colour = op("Flatten", op("GlobalAveragePool", planes))

    colours = palette(classes) - 128 + np.random.default_rng(seed).normal(0, 2, (classes, 3))
    weights, bias = colours.T / 1000, np.zeros(classes)
    if depth == 1:
        greys = colours @ [0.299, 0.587, 0.114]
        weights, bias = greys[None] / 100, -(greys**2) / 200
    mean, std = (np.broadcast_to(values, depth) * 255 for values in (convention.mean, convention.std))
    weights, bias = weights * std[:, None], bias + (mean - 128) @ weights
    weights = weights[::-1] if convention.channels == "bgr" else weights
    logits = op("Add", op("MatMul", colour, weights.astype(np.float32)), bias.astype(np.float32))

    sides = ["height", "width"] if free_size else list(convention.size)
    shape = {"nchw": [depth, *sides], "nhwc": [*sides, depth], "nhw": sides}[convention.layout]
    outputs = [_declare(name, dtype, [batch, *rest]) for name, dtype, rest in head(op, logits, classes)]
    inputs = [_declare("image", convention.dtype, [batch, *shape])]
    graph = helper.make_graph(op.nodes, "classifier", inputs, outputs, op.constants)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8), path)
    return path


def _declare(name, dtype, shape):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


@dataclass
class Answering:
    """A suspect that takes images and gives `answer(images)`: a class for each, or None for silence."""

    answer: object
    remote: bool = False
    input = None
    takes_images = True

    def ask(self, batch):
        return [None if label is None else {"label": np.array(label)} for label in self.answer(batch)]


def answers_of(path, convention=None):
    """A function from images to an ONNX file's classes."""
    from ptykit.runtime import Session

    session, convention = Session(path, "cpu"), convention or Convention(32, 32)
    return lambda images: [int(reply["scores"].argmax()) for reply in session.ask(convention.encode(images))]


@dataclass
class Run:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def run_cli(capsys, *arguments):
    capsys.readouterr()
    try:
        main([str(argument) for argument in arguments])
    except SystemExit as stop:
        return Run(stop.code or 0, *capsys.readouterr())
    raise AssertionError("the command did not exit")
