"""What --imprint costs, and what it survives. The owner, the thief and the tests each have their own images.

    python benchmarks/imprint.py DATA FASHION WORK [--keys 3] [--parts PART ...]

FASHION is what examples/fashion.py wrote. Models stay in WORK, and a later run reuses them.
Only the parts `cifar` and `resnet18` are timed.
"""

import argparse
import csv
import functools
import json
import os
import runpy
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import ptykit
from common import RESNET18, cifar_resnet, row, run
from ptykit.attacking.scoring import scorer
from ptykit.data import sample_data
from ptykit.marking.original import Hints, meet
from ptykit.runtime import Session
from ptykit.significance import paired_points
from ptykit.wording import probability

ATTACKS = {
    "FTAL": ("ftal", {}),
    "RTAL": ("rtal", {}),
    "Pruning 50%": ("prune", {"share": 0.5}),
    "int8": ("int8", {}),
}
EXTRACTIONS = {
    "Soft labels": {},
    "Hard labels": {"labels": "hard"},
    "Soft labels, plain queries": {"augment": False},
}


@dataclass(frozen=True)
class Case:
    name: str
    work: Path
    model: Path
    owner: Path
    """Without labels."""
    thief: Path
    test: Path

    def marked(self, key: int) -> Path:
        path = self.work / f"{self.name}-{key}.onnx"
        if not path.exists():
            usage = run(
                "wrap", self.model, "--imprint", "--data", self.owner, "-o", path, "--key", self.key(key), "--json"
            )
            path.with_suffix(".json").write_text(json.dumps(json.loads(usage.output) | {"seconds": usage.seconds}))
        return path

    def key(self, key: int) -> Path:
        return self.work / "keys" / f"{self.name}-{key}.key"

    @functools.cached_property
    def _tests(self) -> tuple:
        sample = sample_data(self.test, 10_000, seed=0)
        interface = meet(Session(self.model), Hints(), sample).interface
        images = interface.convention.load(sample.examples)
        before = scorer(self.model, interface, "auto")(images).argmax(1)
        return interface, images, np.array([example.label for example in sample.examples]), before

    def compared(self, path: Path) -> tuple[float, str, float]:
        """On all test images: a model's accuracy, the points that it lost against the original, and their agreement."""
        interface, images, labels, before = self._tests
        after = scorer(path, interface, "auto")(images).argmax(1)
        points, margin = paired_points((before == labels).astype(int) - (after == labels))
        return float(np.mean(after == labels)), f"{points:.2f} ± {margin:.2f}", float(np.mean(before == after))

    def attacked(
        self, key: int, name: str, options: dict, output: Path | None = None, model: Path | None = None
    ) -> str:
        settings = {f"{name}.{option}": value for option, value in options.items()}
        arguments = {"data": self.thief, "test_data": self.test, "key": self.key(key), "seed": key, "output": output}
        found = ptykit.attack(model or self.marked(key), name, settings=settings, **arguments).measurement
        left = found.evidence
        cost = f"student {self.compared(output)[0]:.2%}" if output else f"{found.cost.points:.1f} lost"
        named = f", names {left.recipients}" if left.recipients else ""
        return (
            f"{left.trigger_hits}/{left.trigger_queries}, p {probability(left.log10_p)}, {left.verdict}{named}, {cost}"
        )


def cases(data: Path, fashion: Path, work: Path) -> dict[str, Case]:
    from ptykit.models.export import export_onnx
    from ptykit.models.load import load_torch

    if not (work / "ready").exists():
        (work / "photos").mkdir(parents=True, exist_ok=True)
        train = np.load(data / "cifar10" / "train.npz")
        np.savez(work / "cifar-owner.npz", images=train["images"][0::2])
        np.savez(work / "cifar-thief.npz", images=train["images"][1::2], labels=train["labels"][1::2])
        np.savez(work / "fashion-owner.npz", images=np.load(fashion / "owner.npz")["images"])
        rows = list(csv.reader((data / "imagenet-1k" / "labels.csv").read_text().splitlines()))[1:]
        files = [((data / "imagenet-1k" / file).absolute(), label) for file, label, _ in rows]
        for file, _ in files[0::2]:
            (work / "photos" / file.name).write_bytes(file.read_bytes())
        others = sample_of([file for file, _ in files[1::2]])
        np.savez(work / "other-photos.npz", images=others, labels=[int(label) for _, label in files[1::2]])
        np.savez(work / "thief-photos.npz", images=others[::2], labels=[int(label) for _, label in files[1::4]])
        for depth in 20, 56:
            export_onnx(cifar_resnet(data, depth), (3, 32, 32), work / f"resnet{depth}.onnx")
        export_onnx(load_torch(RESNET18).module, (3, 224, 224), work / "resnet18.onnx")
        (work / "ready").touch()
    parts = {
        "cifar": ("resnet20.onnx", "cifar-owner.npz", "cifar-thief.npz", data / "cifar10" / "test.npz"),
        "resnet18": ("resnet18.onnx", "photos", "thief-photos.npz", "other-photos.npz"),
        "fashion": (fashion / "cnn.onnx", "fashion-owner.npz", fashion / "thief.npz", fashion / "test.npz"),
    }
    return {name: Case(name, work, *(work / path for path in paths)) for name, paths in parts.items()}


def sample_of(files: list[Path]) -> np.ndarray:
    from ptykit.data import Example

    return np.stack([Example(file).pixels(224, 224) for file in files])


def marking(case: Case, keys: range) -> None:
    for key in keys:
        made = json.loads(case.marked(key).with_suffix(".json").read_text())
        accuracy, lost, agreement = case.compared(case.marked(key))
        triggers = f"{made['trigger_hits']}/{made['trigger_queries']}"
        row(case.name, key, f"{made['seconds']:.0f} s", triggers, f"{accuracy:.2%}", lost, f"{agreement:.1%} unchanged")


def attacks(case: Case, keys: range) -> None:
    for title in ATTACKS:
        row(case.name, title, *(case.attacked(key, *ATTACKS[title]) for key in keys))


def extraction(case: Case, keys: range, titles: list[str], **more: int) -> None:
    for title in titles:
        student = case.work / f"student-{os.getpid()}.onnx"
        row(case.name, title, *(case.attacked(key, "extract", EXTRACTIONS[title] | more, student) for key in keys))


def layered(case: Case, keys: range) -> None:
    case, cells = Case(f"{case.name}-layered", *list(vars(case).values())[1:6]), []
    for key in keys:
        options = {"data": case.owner, "key": case.key(key), "output": case.work / f"{case.name}-{key}"}
        copy = ptykit.wrap(case.model, ["imprint", "ptynet"], recipients=["A", "B"], **options).files[1]
        named = ptykit.verify(copy, key=case.key(key)).recipients
        cells.append(f"whole: names {named}; cut: {case.attacked(key, 'cut-branch', {}, model=copy)}")
    row(case.name, "Cutting the branch", *cells)


def unmarked_models(fashion: Path, work: Path) -> list[Path]:
    """The original, 10 models from scratch in three widths, and 10 fine-tuned from the original or from those."""
    from ptykit.models.export import export_onnx

    trained = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "fashion.py"))["trained"]
    for seed in range(1, 11):
        if (tuned := work / f"unmarked-tuned-{seed}.onnx").exists():
            continue
        module = trained(fashion / ("owner.npz" if seed % 2 else "thief.npz"), seed, 700, (8, 12, 16)[seed % 3])
        export_onnx(module, (1, 28, 28), work / f"unmarked-{seed}.onnx")
        if seed % 2:
            export_onnx(trained(fashion / "thief.npz", seed, 200, start=module), (1, 28, 28), tuned)
        else:
            ptykit.attack(fashion / "cnn.onnx", "ftal", data=fashion / "thief.npz", seed=seed, output=tuned)
    return [fashion / "cnn.onnx", *sorted(work.glob("unmarked-*.onnx"))]


def innocents(case: Case, keys: range, models: list[Path]) -> None:
    found = [ptykit.verify(model, key=case.key(key)) for key in keys for model in models]
    verdicts = {str(verdict): sum(each.verdict == verdict for each in found) for verdict in ptykit.Verdict}
    most, least = max(each.trigger_hits for each in found), min(each.log10_p for each in found)
    row(case.name, f"{len(models)} unmarked models", verdicts, f"at most {most} hits", f"p from {probability(least)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "data", "fashion", "work":
        parser.add_argument(name, type=lambda text: Path(text).absolute())
    parser.add_argument("--keys", type=int, default=3)
    parser.add_argument("--cifar-steps", type=int, default=1200, help="of the student; a GPU affords ten times as many")
    parser.add_argument("--parts", nargs="*")
    given = parser.parse_args()
    os.environ["PTYKIT_HOME"] = str(given.work / "home")
    keys, known = range(given.keys), cases(given.data, given.fashion, given.work)
    cifar, resnet18, fashion = known.values()
    parts = {name: functools.partial(marking, case, keys) for name, case in known.items()} | {
        "cifar-attacks": lambda: attacks(cifar, keys),
        "resnet18-attacks": lambda: attacks(resnet18, keys[:1]),
        "fashion-attacks": lambda: attacks(fashion, keys),
        "layered": lambda: layered(fashion, keys),
        "extraction": lambda: extraction(fashion, keys, list(EXTRACTIONS)),
        "cifar-extraction": lambda: extraction(cifar, keys[:1], ["Soft labels"], steps=given.cifar_steps),
        "unmarked": lambda: innocents(fashion, keys, unmarked_models(given.fashion, given.work)),
        "cifar-unmarked": lambda: innocents(cifar, keys, [cifar.model, given.work / "resnet56.onnx"]),
    }
    for part in given.parts or parts:
        parts[part]()


if __name__ == "__main__":
    main()
