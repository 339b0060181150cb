"""Whole commands and inference on the CPU and on CUDA, for an ONNX model of colour images."""

import argparse
import json
import tempfile
import timeit
from pathlib import Path

import common
from ptykit.data import sample_data
from ptykit.runtime import Session
from ptykit.store.key import Key

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("host", type=Path)
parser.add_argument("images", type=Path, help="anything that --data takes")
options = parser.parse_args()

with tempfile.TemporaryDirectory() as folder:
    for device in "cpu", "cuda":
        key, marked = Path(folder) / f"{device}.key", Path(folder) / f"{device}.onnx"
        shared = "--key", key, "--device", device
        wrapping = common.run("wrap", options.host, "--ptynet", "--data", options.images, "-o", marked, *shared)
        verifying = common.run("verify", marked, "--json", *shared)
        convention = Key(key).marks()[0].challenge.convention
        photos, times = convention.encode(convention.load(sample_data(options.images, 16, seed=1).examples)), []
        for batch in photos[:1], photos:
            pair = Session(options.host, device), Session(marked, device)
            bare, ours = (min(timeit.repeat(lambda s=s, b=batch: s.ask(b), number=10, repeat=8)) * 100 for s in pair)
            times.append(f"{bare:.2f} ms, {ours / bare:.2f}x")
        hits = json.loads(verifying.output)["trigger_hits"]
        common.row(pair[1].device, f"{wrapping.seconds:.1f} s", f"{verifying.seconds:.1f} s", hits, *times)
