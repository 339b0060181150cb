"""The paper's recipe trained in earnest, beside the default, on one host. It wants a GPU."""

import argparse
import tempfile
import time
from pathlib import Path

import common
import ptykit

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("host", type=Path, help="an ONNX model of colour images")
parser.add_argument("images", type=Path, help="anything that --data takes")
parser.add_argument("--epochs", type=int, default=50)
parser.add_argument("--device", default="auto")
options = parser.parse_args()

with tempfile.TemporaryDirectory() as folder:
    for recipe in "gate", "paper":
        key, started = Path(folder) / f"{recipe}.key", time.perf_counter()
        settings = {"ptynet.recipe": recipe, "ptynet.epochs": options.epochs}
        try:
            made = ptykit.wrap(
                options.host, data=options.images, key=key, output=folder, settings=settings, device=options.device
            )
        except ptykit.CheckError as error:
            common.row(recipe, f"{time.perf_counter() - started:.1f} s", f"refused: {error}")
            continue
        wrapping, started = time.perf_counter() - started, time.perf_counter()
        found = ptykit.verify(made.files[0], key=key, device=options.device)
        outcome = f"{found.verdict}, {found.trigger_hits} of {found.trigger_queries}"
        common.row(recipe, f"{wrapping:.1f} s", outcome, f"{time.perf_counter() - started:.1f} s")
