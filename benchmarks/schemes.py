"""Every scheme on the same work, as the tables of docs/schemes.md.

    python benchmarks/schemes.py DATA FASHION WORK fashion|cifar [--seeds 1] [--workers N] [--scheme NAME]...

FASHION and WORK are those of benchmarks/imprint.py, whose unmarked models are used. A later run resumes.
"""

import argparse
from pathlib import Path

import numpy as np

import ptykit
from common import row
from imprint import cases, unmarked_models
from ptykit.comparing.results import Survival

ATTACKS = "ftal", "prune", "jpeg", "blur"
STUDENT_STEPS = 2000


def survival(found: Survival | None) -> str:
    """Bold if every key was verified."""
    if found is None or found.share is None:
        return ""
    share = f"{found.share.mean:.0%}"
    return f"**{share}**" if found.is_always_verified else share


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "data", "fashion", "work":
        parser.add_argument(name, type=lambda text: Path(text).absolute())
    parser.add_argument("task", choices=["fashion", "cifar"])
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--scheme", action="append", default=[])
    given = parser.parse_args()
    case = cases(given.data, given.fashion, given.work)[given.task]
    attacks, settings, unmarked = list(ATTACKS), {"prune.share": 0.5}, [case.model, given.work / "resnet56.onnx"]
    if given.task == "fashion":
        attacks, unmarked = [*attacks, "extract"], unmarked_models(given.fashion, given.work)
        settings["extract.steps"] = STUDENT_STEPS
    found = ptykit.compare(
        case.model,
        data=case.owner,
        thief_data=case.thief,
        test_data=case.test,
        output=given.work / f"compare-{given.task}",
        schemes=given.scheme,
        attacks=attacks,
        settings=settings,
        unmarked=unmarked,
        seeds=given.seeds,
        workers=given.workers,
    )
    print(f"Accuracy {found.accuracy:.2%} on {found.test_images} images; {len(unmarked)} unmarked models")
    row("Scheme", "p", "Points lost", "CPU s", "Triggers", "Queries", "Unmarked, at most", *attacks)
    for standing in found.schemes:
        if (each := standing.summary) is None:
            row(f"`{standing.scheme}`", *standing.problems)
            continue
        row(
            f"`{standing.scheme}`",
            "exact" if each.is_exact else "none",
            f"{each.loss.points:.2f} ± {each.loss.margin:.2f}",
            f"{each.cpu_seconds:.0f}",
            f"{each.share.mean:.0%}",
            f"{each.queries.mean:.0f}",
            f"{each.unmarked_share or 0:.0%}" + f", {each.accusations} accused" * bool(each.accusations),
            *(survival(each.attacks.get(attack)) for attack in attacks),
            *standing.problems,
        )
    summaries = [standing.summary for standing in found.schemes if standing.summary]
    for attack in attacks:
        costs = [loss.points for each in summaries if (loss := each.attacks[attack].loss)]
        print(f"{attack} costs the thief {np.median(costs):.1f} points ({min(costs):.1f} to {max(costs):.1f})")


if __name__ == "__main__":
    main()
