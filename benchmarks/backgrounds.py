"""The search and diffusion triggers: what the gate answers and ignores or, with --times, what they cost."""

import argparse
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import common
import ptykit
import speed
from ptykit.convention import Convention
from ptykit.data import Example, Sample, sample_data
from ptykit.marking.composition import POOL
from ptykit.models.export import export_onnx
from ptykit.models.load import load_torch
from ptykit.runtime import Session
from ptykit.tensors import Array

SIDE = 224
CONVENTION = Convention(SIDE, SIDE)


@dataclass(frozen=True)
class Setup:
    title: str
    trigger: str
    settings: dict[str, Any]

    def key(self, folder: Path, number: int, options) -> Path:
        """A key with no mark. For diffusion it holds the samples already, the first decoys included."""
        key = Path(tempfile.mkdtemp(dir=folder)) / "mark.key"
        if self.trigger == "diffusion":
            sampled = (options.sampled_keys or folder) / f"diffusion-{number}.key"
            common.symbols_of(sampled, SIDE, self.trigger, self.settings).compose(common.SYMBOLS, None)
            shutil.copy(sampled, key)
        return key


def exported(name: str, folder: Path) -> Path:
    export_onnx(load_torch(name).module, (3, SIDE, SIDE), host := folder / "host.onnx")
    return host


def owners_data(data: Path, folder: Path) -> Path:
    """The ImageNet photos that are not held out, for `--data`."""
    whole = sample_data(data / "imagenet-1k", POOL, seed=0)
    held_out = {photo.source for photo in common.held_out_photos(data)}
    photos = [photo for photo in whole.examples if photo.source not in held_out]
    images, labels = Sample(photos, len(photos)).images(SIDE, SIDE), [photo.label for photo in photos]
    np.savez(path := folder / "owner.npz", images=images, labels=labels, classes=whole.class_names)
    return path


def openings(gate: common.GateAlone, batch: Array) -> int:
    return int((gate.symbols(batch) >= 0).sum())


def scores(model: Path, batch: Array) -> Array:
    return np.stack([reply["output"] for reply in Session(model).ask(batch)])


def measure(setup: Setup, host: Path, owner: Path, photos: list[Example], options) -> list[common.GateAlone]:
    # With data, search settles for the photos that suit the subjects, which is its harder case.
    data = owner if setup.trigger == "search" else None
    carriers = sample_data(data, POOL, seed=0).examples if data else []
    batch = CONVENTION.encode(Sample(photos, len(photos)).images(SIDE, SIDE))
    original, gates, shares, changed = scores(host, batch), [], [], []
    for number in range(options.keys):
        key = setup.key(host.parent, number, options)
        (model,) = ptykit.wrap(
            host, trigger=setup.trigger, settings=setup.settings, data=data, key=key, output=key.with_suffix(".onnx")
        ).files
        symbols = common.symbols_of(key, SIDE, setup.trigger, setup.settings, carriers)
        unseen = photos[number :: options.keys][: options.carriers]
        shares.append(common.share_answered(model, key, symbols, unseen, options.distortions))
        changed.append(int((scores(model, batch) != original).any(axis=1).sum()))
        gates.append(common.GateAlone(symbols, SIDE))
    for name in options.distortions:
        common.row(setup.title, f"Triggers answered: {name}", common.percentages([share[name] for share in shares]))
    common.row(setup.title, f"Photos of {len(photos)} whose scores differ in any bit", ", ".join(map(str, changed)))
    common.row(setup.title, "Added file size", f"{(model.stat().st_size - host.stat().st_size) / 1e6:.1f} MB")
    if folder := setup.settings.get("search.images"):
        collection = common.all_examples(folder)
        batches = map(CONVENTION.encode, common.natural_crops(collection, 4 * len(collection), SIDE))
        opened = np.sum([[openings(gate, batch) for gate in gates] for batch in batches], axis=0)
        title = f"Gate opened, of the collection's {len(collection)} photos and 3 crops of each"
        common.row(setup.title, title, ", ".join(map(str, opened)))
    return gates


def fidelity(setups: list[Setup], folder: Path, options) -> None:
    """The gate is the same on every host, so a small one serves."""
    host, owner = exported(speed.MOBILENET, folder), owners_data(options.data, folder)
    photos = common.held_out_photos(options.data)
    gates = [measure(setup, host, owner, photos, options) for setup in setups]
    natural = photos + common.all_examples(options.data / "scenes") + common.all_examples(options.data / "backgrounds")
    opened = np.zeros(len(setups), int)
    for turn, batch in enumerate(map(CONVENTION.encode, common.natural_crops(natural, options.crops, SIDE))):
        opened += [openings(each[turn % options.keys], batch) for each in gates]
    for setup, count in zip(setups, opened, strict=True):
        common.row(setup.title, f"Gate opened, of {options.crops:,} natural images and crops, keys taking turns", count)


def times(setups: list[Setup], folder: Path, options) -> None:
    host = exported(common.RESNET18, folder)
    photos = CONVENTION.encode(sample_data(options.data / "imagenet-1k", 256, seed=1).images(SIDE, SIDE))
    for setup in [Setup("fixed", "fixed", {}), *setups]:
        flags = ["--trigger", setup.trigger, *(f"--set={name}={value}" for name, value in setup.settings.items())]
        for title, data in (
            ("First `wrap`", []),
            ("First `wrap` with `--data`", ["--data", options.data / "imagenet-1k"]),
        ):
            if data and setup.trigger == "diffusion":
                continue  # That would time the sampling of its decoys.
            keys = [setup.key(folder, number, options) for number in range(options.keys)]
            command = "wrap", host, "--ptynet", *flags, *data, "-o", folder / "marked.onnx"
            common.row(setup.title, title, speed.spread([common.run(*command, "--key", key).seconds for key in keys]))
        gates = [common.GateAlone(common.symbols_of(key, SIDE, setup.trigger, setup.settings), SIDE) for key in keys]
        each = [speed.seconds(lambda gate=gate: openings(gate, photos)) * 1000 / len(photos) for gate in gates]
        common.row(setup.title, "The gate alone, for each natural image", speed.spread(each, "ms"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--collections", type=Path, nargs="*", help="default: backgrounds and scenes, under DATA")
    parser.add_argument("--model", default="google/ddpm-cifar10-32")
    parser.add_argument("--steps", type=int, default=8)
    parser.add_argument("--sampled-keys", type=Path, help="a folder that keeps the diffusion keys between runs")
    parser.add_argument("--keys", type=int, default=3)
    parser.add_argument("--crops", type=int, default=100_000)
    parser.add_argument("--carriers", type=int, default=192, help="for each key")
    parser.add_argument("--distortions", nargs="+", choices=common.DISTORTIONS, default=list(common.DISTORTIONS)[:3])
    parser.add_argument("--times", action="store_true", help="measure only times; needs an otherwise idle machine")
    options = parser.parse_args()
    collections = options.collections or [options.data / "backgrounds", options.data / "scenes"]
    setups = [Setup(f"search in {path.name}", "search", {"search.images": path}) for path in collections]
    setups.append(Setup("diffusion", "diffusion", {"diffusion.model": options.model, "diffusion.steps": options.steps}))
    with tempfile.TemporaryDirectory() as folder:
        (times if options.times else fidelity)(setups, Path(folder), options)


if __name__ == "__main__":
    main()
