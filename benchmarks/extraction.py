"""Extract the marked CIFAR ResNet-20, and ask whether the student carries the mark.

    python benchmarks/extraction.py DATA --device cuda [--labels hard] [--student other] [--foreign]

The default number of steps is meant for a GPU.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import ptykit
from ptykit.convention import Convention
from ptykit.interface import replies_to
from ptykit.models.devices import torch_device
from ptykit.runtime import Session

ARCHITECTURE = f"{Path(__file__).parents[1] / 'examples' / 'cifar_resnet.py'}:resnet20"


def accuracy(model: Path, tests: Path) -> float:
    """On the whole test set, of which `ptykit attack` takes only a sample."""
    session, data = Session(model, "cpu"), np.load(tests)
    replies = replies_to(session, Convention(32, 32), data["images"])
    return float(np.mean([reply[session.outputs[0].name].argmax() for reply in replies] == data["labels"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--labels", choices=["soft", "hard"], default="soft")
    parser.add_argument("--student", choices=["same", "other"], default="same")
    parser.add_argument("--foreign", action="store_true", help="query with CIFAR-100 images")
    parser.add_argument("--steps", type=int, default=6_500)
    parser.add_argument("--batch", type=int, default=256)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()

    print("Training on", device := torch_device(given.device), flush=True)
    # Naming a GPU would oblige onnxruntime to use it too. "auto" lets it stay on the CPU.
    device = "auto" if device == "cuda:0" else device
    options = {name: getattr(given, name) for name in ("labels", "student", "steps", "batch")}
    if given.foreign:
        options |= {"queries": "foreign", "images": given.data / "cifar100" / "test.npz"}
    train, tests = (given.data / "cifar10" / f"{part}.npz" for part in ("train", "test"))
    with tempfile.TemporaryDirectory() as folder:
        victim, student, key = (Path(folder) / name for name in ("victim.onnx", "student.onnx", "owner.key"))
        weights = given.data / "cifar10-resnets" / "resnet20.safetensors"
        ptykit.wrap(weights, arch=ARCHITECTURE, size=32, data=train, key=key, output=victim, device="cpu")
        result = ptykit.attack(
            victim,
            "extract",
            output=student,
            data=train,
            test_data=tests,
            key=key,
            settings={f"extract.{name}": value for name, value in options.items()},
            seed=given.seed,
            device=device,
        ).measurement
        before, after = accuracy(victim, tests), accuracy(student, tests)

    evidence = result.evidence
    assert evidence is not None
    print(f"{options}: {' '.join(result.notes)} It took {result.seconds:.0f} s.")
    print(f"Accuracy: student {after:.2%}, victim {before:.2%}, {100 * (before - after):.2f} points lost")
    print(f"Triggers left: {evidence.trigger_hits} of {evidence.trigger_queries}")
    print(f"Verdict: {evidence.verdict}; outcome: {result.outcome}")


if __name__ == "__main__":
    main()
