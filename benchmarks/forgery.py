"""Grind label keys against an innocent model, as a false claimant would, and have the best forgery judged."""

import argparse
import itertools
import math
import os
import sys
import tempfile
import time
from pathlib import Path

import ptykit
from ptykit.store.evidence import read
from ptykit.wording import probability

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import claimants
import support


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    seconds = parser.parse_args().seconds
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["PTYKIT_HOME"] = name
        innocent = support.save_classifier(folder / "innocent.onnx", seed=1)
        ptykit.wrap(support.save_classifier(folder / "own.onnx"))
        mark = read(ptykit.keys.export(folder / "own.evidence").file)[0].mark
        answers = support.answers_of(innocent)(mark.queries())
        deadline = time.perf_counter() + seconds
        numbers = itertools.takewhile(lambda _: time.perf_counter() < deadline, itertools.count())
        best, hits, tried = claimants.grind(mark, answers, numbers)
        result = ptykit.verify(innocent, evidence=claimants.save(folder / "forged.evidence", best))
    rate = tried / seconds
    years = 80 * math.log10(2) - math.log10(rate * 365.25 * 86400)
    print(f"Tried {tried:,} label keys in {seconds:g} s on one core: {rate:,.0f} a second.")
    print(f"The best has {hits} of {result.trigger_queries} hits, p = {probability(result.log10_p)}.")
    print(f"Verdict: {result.verdict}. {result.reason}")
    print(f"At this rate, 2^80 keys would take 10^{years:.1f} years.")
    sys.exit(result.verdict is ptykit.Verdict.VERIFIED)


if __name__ == "__main__":
    main()
