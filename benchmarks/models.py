"""Many architectures under one key, a 2.5 GB model, and a folder of 100,000 files."""

import argparse
import itertools
import json
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import helper
from onnx.external_data_helper import set_external_data
from PIL import Image

import common

TORCHVISION = ("alexnet", "vgg16", "squeezenet1_1", "densenet121", "inception_v3")
HUB = (common.RESNET18, "microsoft/resnet-50", "google/vit-base-patch16-224")
SAVE = """
import sys, torch, torchvision
options = {"init_weights": False} if sys.argv[1] == "inception_v3" else {}
torch.save(torchvision.models.get_model(sys.argv[1], **options).state_dict(), sys.argv[2])
"""
RECOGNISE = """
import sys, time, torchvision
from ptykit.models.load import load_torch
started = time.perf_counter()
load_torch(sys.argv[1])
print(time.perf_counter() - started)
"""


def wrap_and_verify(source: object, folder: Path, *options: object) -> tuple[common.Usage, str]:
    key, output = folder / "one.key", folder / "marked.onnx"
    usage = common.run("wrap", source, "--ptynet", "--key", key, "-o", output, "--json", *options)
    found = json.loads(common.run("verify", output, "--key", key, "--json").output)
    assert found["mark"]["id"] == json.loads(usage.output)["mark"]
    return usage, f"{found['verdict']}, {found['trigger_hits']} of {found['trigger_queries']}"


def architectures(folder: Path) -> None:
    for name in TORCHVISION:
        common.run_python("-c", SAVE, name, weights := folder / "weights.pt")
        loading = float(common.run_python("-c", RECOGNISE, weights).output)
        common.row(name, "random", wrap_and_verify(weights, folder)[1], f"{loading:.2f} s")
    for name in HUB:
        common.row(name, "trained", wrap_and_verify(name, folder)[1], "by name")


def save_wide_model(path: Path, width: int, layers: int) -> int:
    """Dense layers on 32 px images, with external data. Returns the size of the weights."""
    sizes, rng, tensors = [3072, *[width] * layers, 10], np.random.default_rng(0), []
    nodes = [helper.make_node("Flatten", ["input"], ["h0"])]
    with path.with_suffix(".weights").open("wb") as stream:
        for index, shape in enumerate(itertools.pairwise(sizes)):
            tensors.append(
                onnx.TensorProto(name=f"w{index}", data_type=onnx.TensorProto.FLOAT, dims=shape, raw_data=b"")
            )
            set_external_data(tensors[-1], Path(stream.name).name, stream.tell(), 4 * shape[0] * shape[1])
            tensors[-1].ClearField("raw_data")
            for _ in range(shape[0] // 256):
                stream.write(((rng.random((256, shape[1]), np.float32) - 0.5) * (12 / shape[0]) ** 0.5).tobytes())
            nodes.append(helper.make_node("MatMul", [f"h{index}", f"w{index}"], [f"h{index + 1}"]))
        size = stream.tell()
    ends = (("input", ["n", 3, 32, 32]),), ((f"h{layers + 1}", ["n", 10]),)
    inputs, outputs = ([helper.make_tensor_value_info(name, 1, shape) for name, shape in side] for side in ends)
    graph = helper.make_graph(nodes, "wide", inputs, outputs, tensors)
    path.write_bytes(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8).SerializeToString()
    )
    return size


def large_model(folder: Path) -> None:
    size = save_wide_model(host := folder / "wide.onnx", width=8192, layers=10)
    usage, verdict = wrap_and_verify(host, folder)
    common.row(
        f"`wrap` of a {size / 1e9:.2f} GB ONNX model",
        f"{usage.peak_bytes / size:.2f}x its size in memory, {usage.seconds:.0f} s; {verdict}",
    )


def large_folder(folder: Path) -> None:
    save_wide_model(host := folder / "small.onnx", width=256, layers=1)
    pictures = np.random.default_rng(0).integers(0, 256, (2500, 32, 32, 3), np.uint8)
    times = []
    for count in 2500, 100_000:
        for label in range(10):
            (folder / str(count) / str(label)).mkdir(parents=True)
        for index in range(count):
            path, original = (
                folder / str(n) / str(i % 10) / f"{i}.png" for n, i in ((count, index), (2500, index % 2500))
            )
            Image.fromarray(pictures[index]).save(path) if count == 2500 else os.link(original, path)
        started = time.perf_counter()
        common.run("wrap", host, "--ptynet", "--key", folder / f"{count}.key", "--data", folder / str(count))
        times.append(time.perf_counter() - started)
    common.row("`wrap --data` with 2,500 files; with 100,000", f"{times[0]:.1f} s; {times[1]:.1f} s")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (architectures, large_model, large_folder)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    for name, part in parts.items():
        if only in (None, name):
            with tempfile.TemporaryDirectory() as scratch:
                part(Path(scratch))
