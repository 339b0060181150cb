"""Repeat Section V of Calzavara et al. on Fashion-MNIST, and print the result beside their Table I.

    python benchmarks/section5.py FASHION WORK

FASHION is the folder that examples/fashion.py wrote. WORK keeps the trained models and their keys for the next run.
"""

import itertools
import runpy
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import ptykit
from ptykit.calculus.attackers import Forgery, MarkedModel, Suppression
from ptykit.calculus.outcomes import Challenge, Thresholds
from ptykit.calculus.properties import Property, Scenario
from ptykit.calculus.rules import RULES, t_test_of_models
from ptykit.calculus.solver import solve
from ptykit.models.export import export_onnx
from ptykit.registry import installed
from ptykit.runtime import Session

EXAMPLE = Path(__file__).parents[1] / "examples" / "fashion.py"
EPSILON, CLASSES, STRENGTHS = 0.05, 10, (0.5, 0.8)
UNMARKED, UNMARKED_STEPS = 3, 600


@dataclass(frozen=True)
class Case:
    model: MarkedModel
    challenge: Challenge
    thresholds: Thresholds
    normal: bool = False

    def scenario(self, q: float, k: float) -> Scenario:
        return Scenario(self.model, self.challenge, Suppression(q), Forgery(k), self.normal)


# The paper's inputs. What follows from them is computed with its normal approximation, and is what it prints.
TABLE_I = {
    "guo": Case(MarkedModel(0.90, 0.91, CLASSES), Challenge(10_000, 10_000), Thresholds(8500, 8500), normal=True),
    "li": Case(MarkedModel(0.90, 0.99, CLASSES), Challenge(10_000, 600), Thresholds(-1, 540), normal=True),
    "tan": Case(MarkedModel(0.92, 0.99, CLASSES), Challenge(10_000, 100), Thresholds(-1, 11), normal=True),
}


def unmarked_models(fashion: Path, work: Path) -> list[Path]:
    """Trained from scratch, on images that the owner does not have."""
    paths = [work / f"unmarked-{seed}.onnx" for seed in range(1, UNMARKED + 1)]
    for seed, path in enumerate(paths, 1):
        if not path.exists():
            model = runpy.run_path(str(EXAMPLE))["trained"](fashion / "thief.npz", seed, UNMARKED_STEPS)
            export_onnx(model, (1, 28, 28), path)
    return paths


def right_answers(model: Path, fashion: Path) -> np.ndarray:
    test = np.load(fashion / "test.npz")
    replies = Session(model, "cpu").ask(test["images"][:, None].astype(np.float32) / 255)
    return np.array([next(iter(reply.values())).argmax() for reply in replies]) == test["labels"]


def measured(scheme: str, fashion: Path, work: Path, unmarked: list[Path]) -> Case:
    path, key = work / f"{scheme}.onnx", work / f"{scheme}.key"
    if not path.exists():
        ptykit.wrap(fashion / "cnn.onnx", scheme, data=fashion / "owner.npz", output=path, key=key)
    own, *others = (ptykit.verify(model, key=key) for model in (path, *unmarked))
    right, size = right_answers(path, fashion), own.trigger_queries
    challenge, rates = Challenge(len(right), size), [other.trigger_hits / size for other in others]
    rule = installed().find("scheme", scheme).component.published_rule
    thresholds = RULES[rule].thresholds(challenge, CLASSES, float(np.mean(rates)))
    if rule == "t-test":
        # Tan et al. take each unmarked model as a sample.
        thresholds = Thresholds(-1, t_test_of_models(size, rates))
    hits = ", ".join(str(other.trigger_hits) for other in others)
    verdicts = ", ".join(sorted({other.verdict for other in others}))
    print(f"| {scheme} | {right.mean():.2%} | {own.trigger_hits} of {size} | {hits} | {verdicts} |", flush=True)
    # Laplace's rule: a full score on so few triggers is no proof of a rate of 1.
    return Case(MarkedModel(float(right.mean()), (own.trigger_hits + 1) / (size + 2), CLASSES), challenge, thresholds)


def failures(case: Case) -> str:
    """Each property that fails against any of the four attackers, with the range of its epsilon."""
    found = []
    for each in Property:
        pairs = itertools.product(STRENGTHS, STRENGTHS)
        low, *_, high = sorted(case.scenario(q, k).epsilon(each, case.thresholds) for q, k in pairs)
        if high > EPSILON:
            span = " to ".join(dict.fromkeys(f"{value:.2g}" for value in (low, high)))
            found.append(f"{each.label} ({span})")
    return ", ".join(found) or "none"


def plans(case: Case, q: float) -> str:
    found = (solve(case.scenario(q, k), EPSILON) for k in STRENGTHS)
    return " or ".join(dict.fromkeys(f"{plan.test}, {plan.trigger}" if plan else "none" for plan in found))


def main(fashion: Path, work: Path) -> None:
    work.mkdir(parents=True, exist_ok=True)
    unmarked = unmarked_models(fashion, work)
    accuracies = ", ".join(f"{right_answers(path, fashion).mean():.2%}" for path in (fashion / "cnn.onnx", *unmarked))
    print(f"Accuracy of the original and the unmarked models: {accuracies}\n")
    print(
        "| Scheme | Test accuracy | Triggers | Unmarked models' hits | ptykit's verdict on those |\n" + "|---" * 5 + "|"
    )
    ours = {scheme: measured(scheme, fashion, work, unmarked) for scheme in TABLE_I}
    print("\n| Scheme | Source | Accuracy: test, trigger | Triggers | Published N, N' | Fails (epsilon) | ", end="")
    print("Planned, q = 0.5 | Planned, q = 0.8 |\n" + "|---" * 8 + "|")
    for scheme in TABLE_I:
        for source, case in ("Table I", TABLE_I[scheme]), ("ours", ours[scheme]):
            print(
                f"| {scheme} | {source} | {case.model.test_accuracy:.3f}, {case.model.trigger_accuracy:.3f} | "
                f"{case.challenge.trigger_size:,} | {case.thresholds.test}, {case.thresholds.trigger} | "
                f"{failures(case)} | {' | '.join(plans(case, q) for q in STRENGTHS)} |"
            )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
