"""Regenerates the architecture index: `python -m ptykit.models.build_index`."""

import gzip
import json
import sys
from collections.abc import Iterator
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from typing import Any

import timm
import torchvision

from ptykit.errors import first_line
from ptykit.files import atomic_write
from ptykit.models.index import INDEX_FILE, Architecture, body_digest, layout_digest
from ptykit.models.skeleton import build_skeleton
from ptykit.progress import track

TELLTALE_CLASSES = 1013
"""No hidden layer has this width, so the layers that do are the heads."""


def variants() -> Iterator[tuple[str, dict[str, Any]]]:
    for name in torchvision.models.list_models(torchvision.models):
        if name in ("googlenet", "inception_v3"):
            for auxiliary in (True, False):
                options = {"aux_logits": auxiliary, "init_weights": False}
                yield f"torchvision:{name}", options
                yield f"torchvision:{name}+transform_input", {**options, "transform_input": True}
        else:
            yield f"torchvision:{name}", {}
    for name in sorted(timm.list_models(), key=lambda name: (len(name), name)):
        yield f"timm:{name}", {}


def describe(name: str, options: dict[str, Any]) -> Architecture:
    module: Any = build_skeleton(name, num_classes=TELLTALE_CLASSES, **options)
    state = module.state_dict()
    shapes = {key: tuple(tensor.shape) for key, tensor in state.items()}
    layers = [key.rpartition(".")[0] for key, shape in shapes.items() if shape[:1] == (TELLTALE_CLASSES,)]
    heads = [_widest_holder(layer, list(shapes)) for layer in dict.fromkeys(layers)]
    stem = next((key for key, shape in shapes.items() if len(shape) == 4 and shape[1] == 3), None)

    short_name = name.partition(":")[2].partition("+")[0]
    if name.startswith("timm:"):
        size = list(module.pretrained_cfg["input_size"][1:])
        configs = timm.models.get_arch_pretrained_cfgs(short_name).values()
    else:
        published = torchvision.models.get_model_weights(short_name)
        configs = [weights.transforms() for weights in published if weights.meta["categories"]]
        size = [getattr(module, "image_size", configs[0].crop_size[0])] * 2
    pairs = sorted({(tuple(config.mean), tuple(config.std)) for config in configs})
    normalisations = [[list(mean), list(std)] for mean, std in pairs]
    body, layout = body_digest(shapes, heads), layout_digest(state._metadata, heads)
    return Architecture(name, options, heads, stem, body, layout, size, normalisations)


def _widest_holder(layer: str, keys: list[str]) -> str:
    """People replace either the last layer or the container around it, if that holds no other weights."""
    parent = layer.rpartition(".")[0]
    alone = parent and all(key.startswith(f"{layer}.") for key in keys if key.startswith(f"{parent}."))
    return _widest_holder(parent, keys) if alone else layer


def main() -> None:
    entries = []
    for name, options in track(list(variants()), "Building architectures"):
        try:
            entries.append(asdict(describe(name, options)))
        except Exception as error:
            print(f"Left out {name}: {first_line(error)}", file=sys.stderr)
    with atomic_write(Path(str(files("ptykit_assets"))) / INDEX_FILE) as stream:
        stream.write(gzip.compress(json.dumps(entries, separators=(",", ":")).encode(), mtime=0))
    print(f"Indexed {len(entries)} architectures")


if __name__ == "__main__":
    main()
