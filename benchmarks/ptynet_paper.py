"""Repeat Tables 1 to 10 and Figures 4 to 7 of the PTYNet paper, with its recipe and ptykit's default.

It writes OUT/results.md and the figures. Every finished measurement is kept, so the same command resumes a run.
"""

import argparse
import sys
from pathlib import Path

from ptynet_repeat import figures, tables
from ptynet_repeat.lab import Lab, Paused
from ptynet_repeat.report import write_report
from ptynet_repeat.scales import SCALES

EXHIBITS = {make.__name__.replace("_", "-"): make for make in (*tables.TABLES, *figures.FIGURES)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--scale", choices=SCALES, default="small", help="full wants a GPU")
    parser.add_argument("--only", nargs="+", choices=EXHIBITS, default=list(EXHIBITS), metavar="table-N|figure-N")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--times", action="store_true", help="Figure 7 in seconds; needs an otherwise idle machine")
    parser.add_argument("--sampled-keys", type=Path, help="a folder that keeps the diffusion keys between runs")
    parser.add_argument("--pause-after", type=float, metavar="SECONDS", help="start no more work, and exit with 3")
    options = parser.parse_args()
    lab = Lab(SCALES[options.scale], options.output / f"work-{options.scale}", options)
    try:
        exhibits = [make(lab) for name, make in EXHIBITS.items() if name in options.only]
    except Paused:
        print("Paused. The same command goes on from here.", file=sys.stderr)
        raise SystemExit(3) from None
    print(write_report(lab, exhibits, options.output))


if __name__ == "__main__":
    main()
