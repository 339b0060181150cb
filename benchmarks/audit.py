"""The default audit of the default mark: its time, its speed-up on two workers, and what the mark survives."""

import argparse
import json
import tempfile
from pathlib import Path

import common
import ptykit
from ptykit.models.export import export_onnx
from ptykit.models.load import load_torch


def audit(host: Path, data: Path, workers: int) -> tuple[float, dict]:
    """The host is marked on first use. One recipient is the thief, and the other the accomplice."""
    key, copies, output = host.with_suffix(".key"), host.with_suffix(""), host.with_suffix(f".{workers}")
    if not key.exists():
        ptykit.wrap(host, data=data, key=key, recipients=["a", "b"], output=copies)
    thief, accomplice = sorted(copies.glob("*.onnx"))
    options = "--accomplice", accomplice, "--data", data, "--key", key, "--workers", workers, "--device", "cpu"
    seconds = common.run("audit", thief, *options, "-o", output).seconds
    return seconds, json.loads((output / "report.json").read_text())


def cells(row: dict | None) -> list[str]:
    if row is None or (found := row["worst"]) is None:
        return ["", "", "not run" if row is None else "skipped" if row["runs"][0]["skipped"] else "failed"]
    if found["k"] is not None:
        return ["", f"k = {found['k']:.2f}", found["outcome"]]
    costs = [each["cost"] for each in (found, row["runs"][0]["measurement"]) if each and each["cost"]]
    lost = f"{costs[0]['points']:.1f} ± {costs[0]['margin']:.1f}" if costs else ""
    return [lost, f"{found['evidence']['trigger_hits']}/{found['evidence']['trigger_queries']}", found["outcome"]]


def print_survival(reports: dict[str, dict]) -> None:
    """Every attack at its default, and the points of curves at which it wins."""

    def name(row: dict) -> str:
        return row["attack"] + (f", {row['strength']} {row['options'][row['strength']]}" if row["strength"] else "")

    def is_shown(row: dict) -> bool:
        return row["role"] == "main" or bool(row["worst"] and row["worst"]["outcome"] in ("removed", "inconclusive"))

    tables = [{name(row): row for row in report["rows"]} for report in reports.values()]
    common.row("Attack", *(cell for model in reports for cell in (f"{model}: points lost", "Triggers", "Outcome")))
    common.row(*["---"] * (1 + 3 * len(reports)))
    for setting in tables[0]:
        if any(setting in table and is_shown(table[setting]) for table in tables):
            common.row(setting, *(cell for table in tables for cell in cells(table.get(setting))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds cifar10, cifar10-resnets and imagenet-1k")
    parser.add_argument("--skip", action="append", default=[], choices=["one-worker", "resnet18"])
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the reports")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder, cifar, reports = options.keep or Path(temporary), options.data / "cifar10" / "test.npz", {}
        folder.mkdir(parents=True, exist_ok=not options.keep)
        common.row("Default audit", "Result")
        common.row("---", "---")
        export_onnx(common.cifar_resnet(options.data, 20), (3, 32, 32), folder / "resnet20.onnx")
        two, reports["ResNet-20"] = audit(folder / "resnet20.onnx", cifar, 2)
        common.row("CIFAR ResNet-20, two workers", f"{two:.0f} s for {reports['ResNet-20']['trials']} trials")
        if "one-worker" not in options.skip:
            one, _ = audit(folder / "resnet20.onnx", cifar, 1)
            common.row("CIFAR ResNet-20, one worker", f"{one:.0f} s, so two are {one / two:.2f}x as fast")
        if "resnet18" not in options.skip:
            export_onnx(load_torch(common.RESNET18).module, (3, 224, 224), folder / "resnet18.onnx")
            two, reports["ResNet-18"] = audit(folder / "resnet18.onnx", options.data / "imagenet-1k", 2)
            common.row("ResNet-18, two workers", f"{two:.0f} s for {reports['ResNet-18']['trials']} trials")
    print()
    print_survival(reports)


if __name__ == "__main__":
    main()
