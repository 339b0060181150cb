"""Fidelity and robustness of the default mark on ResNet-18 and the CIFAR ResNet-20. Nothing here is timed."""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import common
import ptykit
from ptykit.data import Example, Sample
from ptykit.models.export import export_onnx
from ptykit.models.load import load_torch
from ptykit.runtime import Session
from ptykit.store.key import Key


def measure(
    host: Path, side: int, natural: list[Example], whole: list[Example], carriers: list[Example], options
) -> None:
    folder = host.parent
    keys = [folder / f"{host.stem}-{number}.key" for number in range(options.keys)]
    models = [ptykit.wrap(host, key=key, output=key.with_suffix(".onnx")).files[0] for key in keys]
    symbols = [common.symbols_of(key, side) for key in keys]

    gates, opened = [common.GateAlone(each, side) for each in symbols], np.zeros(len(keys), int)
    for images in common.natural_crops(natural, options.crops, side):
        batch = gates[0].convention.encode(images)
        opened += [int((gate.symbols(batch) >= 0).sum()) for gate in gates]
    common.row(f"Gate opened, of {options.crops:,} natural images and crops", ", ".join(map(str, opened)))

    batch = Key(keys[0]).marks()[0].challenge.convention.encode(Sample(whole, len(whole)).images(side, side))
    original, *marked = (np.stack([reply["output"] for reply in Session(path).ask(batch)]) for path in (host, *models))
    differing = [int((scores != original).any(axis=1).sum()) for scores in marked]
    common.row(f"Images of {len(whole):,} whose scores differ in any bit", ", ".join(map(str, differing)))

    # A kernel of 19 would cover most of a 32 px image.
    names = [name for name in common.DISTORTIONS if side > 64 or "blur" not in name]
    shares = [
        common.share_answered(model, key, each, carriers[number :: len(keys)][: options.carriers], names)
        for number, (model, key, each) in enumerate(zip(models, keys, symbols, strict=True))
    ]
    for name in names:
        common.row(f"Triggers answered: {name}", common.percentages([share[name] for share in shares]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--keys", type=int, default=3)
    parser.add_argument("--crops", type=int, default=100_000)
    parser.add_argument("--carriers", type=int, default=192, help="for each key")
    options = parser.parse_args()
    data = options.data
    with tempfile.TemporaryDirectory() as folder:
        print("ResNet-18 at 224 px")
        export_onnx(load_torch(common.RESNET18).module, (3, 224, 224), host := Path(folder) / "resnet18.onnx")
        photos = common.held_out_photos(data)
        natural = photos + common.all_examples(data / "scenes") + common.all_examples(data / "backgrounds")
        measure(host, 224, natural, common.all_examples(data / "imagenet-1k"), photos, options)

        print("CIFAR ResNet-20 at 32 px")
        export_onnx(common.cifar_resnet(data, 20), (3, 32, 32), host := Path(folder) / "resnet20.onnx")
        test = common.all_examples(data / "cifar10" / "test.npz")
        natural = test + common.all_examples(data / "cifar10" / "train.npz")
        measure(host, 32, natural, test[:1000], test[1000:], options)


if __name__ == "__main__":
    main()
