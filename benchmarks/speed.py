"""Times of the main job beside the paper's recipe. Run it on a machine that is doing nothing else."""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import numpy as np

import common
import ptykit
from ptykit.runtime import import_onnxruntime
from ptykit.store.key import Key

MOBILENET = "timm/mobilenetv3_small_050.lamb_in1k"
PAPER_SAMPLES, PAPER_EPOCHS = 10_000, 50
BARE_VERIFY = """
import os, sys, numpy
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime
session, queries = onnxruntime.InferenceSession(sys.argv[1]), numpy.load(sys.argv[2])
for start in range(0, len(queries), 16):
    session.run(None, {"input": queries[start : start + 16]})
"""


def spread(values: list[float], unit: str = "s") -> str:
    return f"{statistics.median(values):.3g} {unit} ({min(values):.3g} to {max(values):.3g})"


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def commands(weights: Path, host: Path, options: list[object], data: Path, keys: int) -> None:
    """Each command in a process of its own."""
    usages: dict[str, list[common.Usage]] = {}
    overheads = []
    for number in range(keys):
        key = host.with_name(f"{host.stem}-{number}.key")
        output, scratch = key.with_suffix(".onnx"), host.with_name("scratch.onnx")
        first = common.run("wrap", weights, *options, "--ptynet", "--key", key, "-o", output)
        (mark,) = Key(key).marks()
        np.save(queries := host.with_name("queries.npy"), mark.challenge.convention.encode(mark.queries()))
        results = {
            "First `wrap`, from torch weights": first,
            "`verify`": common.run("verify", output, "--key", key),
            "Bare onnxruntime on the same queries": common.run_python("-c", BARE_VERIFY, output, queries),
            "Later `wrap`, from torch weights": common.run(
                "wrap", weights, *options, "--ptynet", "--key", key, "-o", scratch
            ),
            "Later `wrap`, from `.onnx`": common.run("wrap", host, "--ptynet", "--key", key, "-o", scratch),
            "The same with `--data`": common.run("wrap", host, "--ptynet", "--key", key, "--data", data, "-o", scratch),
        }
        overheads.append(results["`verify`"].seconds - results["Bare onnxruntime on the same queries"].seconds)
        for name, usage in results.items():
            usages.setdefault(name, []).append(usage)
    for name, runs in usages.items():
        memory = f", {max(run.peak_bytes for run in runs) / 1e9:.2f} GB" if "wrap" in name else ""
        common.row(name, spread([run.seconds for run in runs]) + memory)
    common.row("`verify` over bare onnxruntime", spread(overheads))
    key = host.with_name("api.key")
    times = [
        (seconds(lambda: ptykit.wrap(host, key=key, output=scratch)), seconds(lambda: ptykit.verify(scratch, key=key)))
        for _ in range(3)
    ]
    common.row(
        "`ptykit.wrap` and `ptykit.verify` in a running process",
        ", ".join(spread(list(each)) for each in zip(*times, strict=True)),
    )


def latency(name: str, host: Path, marked: list[Path], paper: Path, photos: np.ndarray, budget: float = 4) -> None:
    """The models take turns on the same natural images. Each ratio is of total times, so rare slow paths count."""
    onnxruntime = import_onnxruntime()
    settings = onnxruntime.SessionOptions()
    # An idle session's threads would go on spinning, on the cores that the next one needs.
    settings.add_session_config_entry("session.force_spinning_stop", "1")
    for length in 1, 16:
        ratios, bare = [], []
        for path in [*marked, paper]:
            pair = [onnxruntime.InferenceSession(model, settings) for model in (host, path)]
            times: list[list[float]] = [[], []]
            while len(times[0]) < 12 or sum(map(sum, times)) < budget:
                turn = len(times[0])
                feed = {"input": photos[(turn * length + np.arange(length)) % len(photos)]}
                for side in (0, 1) if turn % 2 else (1, 0):
                    times[side].append(seconds(lambda session=pair[side], feed=feed: session.run(None, feed)))
            ratios.append(sum(times[1][2:]) / sum(times[0][2:]))
            bare.append(statistics.mean(times[0][2:]) * 1000)
        ours = ", ".join(f"{ratio:.3f}x" for ratio in ratios[:-1])
        common.row(
            f"Inference on {name}, batch {length} (bare: {statistics.median(bare):.3g} ms)",
            f"{ours}; paper's recipe {ratios[-1]:.2f}x",
        )


def paper_recipe(host: Path, data: Path) -> tuple[Path, float]:
    """A file of the paper's shape after a few steps, which fails wrap's check, and the seconds of one step."""
    from ptykit.protocols import Count, Tally
    from ptykit_ptynet import paper_training

    starts, scores = [], paper_training.scores
    unchecked = Tally(Count(0, 0), Count(0, 0), Count(0, 0), 2, 0, 0)
    with (
        mock.patch("ptykit.marking.work.check_fidelity"),
        mock.patch("ptykit.marking.work.check_triggers", return_value=unchecked),
        mock.patch.object(paper_training, "scores", lambda *step: starts.append(time.perf_counter()) or scores(*step)),
    ):
        settings = {"ptynet.recipe": "paper", "ptynet.epochs": 1, "ptynet.samples": 160}
        key = host.with_name("paper.key")
        (path,) = ptykit.wrap(host, data=data, settings=settings, key=key, output=host.with_suffix(".paper.onnx")).files
    return path, statistics.median(np.diff(starts)) if starts else 0


def copies(host: Path) -> None:
    key, names = host.with_name("api.key"), [f"customer {number}" for number in range(100)]
    one = seconds(lambda: ptykit.wrap(host, key=key, output=host.with_name("scratch.onnx")))
    contents = host.with_name("scratch.onnx").read_bytes()

    def write_plainly(folder: str) -> None:
        for name in names:
            with (Path(folder) / name).open("wb") as stream:
                stream.write(contents)
                os.fsync(stream.fileno())

    with tempfile.TemporaryDirectory(dir=host.parent) as folder:
        plain = seconds(lambda: write_plainly(folder))
    with tempfile.TemporaryDirectory(dir=host.parent) as folder:
        hundred = seconds(lambda: ptykit.wrap(host, key=key, recipients=names, output=folder))
    common.row(
        "100 copies; one `wrap`; writing and syncing those bytes", f"{hundred:.1f} s; {one:.1f} s; {plain:.1f} s"
    )


def inference(name: str, host: Path, data: Path, side: int, keys: int) -> None:
    from ptykit.convention import Convention
    from ptykit.data import sample_data
    from ptykit_ptynet.paper_training import BATCH

    marked = [ptykit.wrap(host, key=host.with_name(f"{name}-{number}.key")).files[0] for number in range(keys)]
    paper, step = paper_recipe(host, data)
    if step:
        epoch = step * PAPER_SAMPLES / BATCH
        total = f"{epoch:.0f} s an epoch, {epoch * PAPER_EPOCHS / 3600:.1f} h in all"
        common.row(f"The paper's recipe at {side} px, extrapolated from 4 steps", total)
    ours, theirs = ((path.stat().st_size - host.stat().st_size) / 1e6 for path in (marked[0], paper))
    common.row("Added file size", f"{ours:.2f} MB; paper's recipe {theirs:.1f} MB")
    photos = Convention(side, side).encode(sample_data(data, 512, seed=1).images(side, side))
    latency(name, host, marked, paper, photos)


def prepare(data: Path, folder: Path) -> None:
    import torch

    from ptykit.models.export import export_onnx
    from ptykit.models.load import load_torch

    resnet = load_torch(common.RESNET18).module
    torch.save(resnet.state_dict(), folder / "resnet18.pt")
    export_onnx(resnet, (3, 224, 224), folder / "resnet18.onnx")
    export_onnx(load_torch(MOBILENET).module, (3, 224, 224), folder / "mobilenet.onnx")
    export_onnx(common.cifar_resnet(data, 20), (3, 32, 32), folder / "resnet20.onnx")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--keys", type=int, default=3)
    parser.add_argument("--only", choices=["commands", "inference"])
    options = parser.parse_args()
    data, keys = options.data, options.keys
    photos, cifar = data / "imagenet-1k", data / "cifar10" / "test.npz"
    with tempfile.TemporaryDirectory() as scratch:
        prepare(data, folder := Path(scratch))
        if options.only != "inference":
            common.row("`ptykit --help`", spread([common.run("--help").seconds for _ in range(5)]))
            common.row("`ptykit wrap --help`", spread([common.run("wrap", "--help").seconds for _ in range(5)]))
            print("ResNet-18")
            commands(folder / "resnet18.pt", folder / "resnet18.onnx", [], photos, keys)
            copies(folder / "resnet18.onnx")
            print("CIFAR ResNet-20")
            arguments: list[object] = ["--arch", f"{common.CIFAR_RESNETS}:resnet20", "--size", 32]
            weights = data / "cifar10-resnets" / "resnet20.safetensors"
            commands(weights, folder / "resnet20.onnx", arguments, cifar, keys)
        if options.only != "commands":
            inference("ResNet-18", folder / "resnet18.onnx", photos, 224, keys)
            inference("mobilenetv3_small_050", folder / "mobilenet.onnx", photos, 224, keys)
            inference("CIFAR ResNet-20", folder / "resnet20.onnx", cifar, 32, keys)


if __name__ == "__main__":
    main()
