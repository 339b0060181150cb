"""What the benchmarks share. Each takes a data folder laid out as docs/benchmarks.md describes."""

import io
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageFilter, ImageOps

from ptykit.convention import Convention
from ptykit.data import Example, sample_data
from ptykit.protocols import Symbols, TriggerJob
from ptykit.registry import Settings
from ptykit.runtime import Session
from ptykit.store.key import Key, KeyWorkshop
from ptykit.store.keyring import key_for_marking
from ptykit.tensors import Array, Images
from ptykit_ptynet import templates
from ptykit_ptynet.gate import Gate
from ptykit_ptynet.graph import Graph, Value

RESNET18 = "timm/resnet18.a1_in1k"
CIFAR_RESNETS = Path(__file__).parents[1] / "examples" / "cifar_resnet.py"
SYMBOLS = 64
# A process inherits its parent's peak memory, so commands are started from a small one.
LAUNCHER = """
import resource, subprocess, sys, time
started = time.perf_counter()
code = subprocess.call([sys.executable, *sys.argv[1:]])
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, code)
"""
Distortion = Callable[[Image.Image, np.random.Generator], Image.Image]


def _scaled(image: Image.Image, _: np.random.Generator) -> Image.Image:
    side = round(image.width * 0.7)
    return ImageOps.expand(image.resize((side, side), Image.Resampling.BILINEAR), (image.width - side + 1) // 2).crop(
        (0, 0, *image.size)
    )


def _cropped(image: Image.Image, place: Array) -> Image.Image:
    left, top = place * 0.3 * image.width
    box = left, top, left + 0.7 * image.width, top + 0.7 * image.width
    return image.resize(image.size, Image.Resampling.BILINEAR, box=box)


def _jpeg(image: Image.Image, _: np.random.Generator) -> Image.Image:
    image.save(stream := io.BytesIO(), "JPEG", quality=25)
    return Image.open(stream)


DISTORTIONS: dict[str, Distortion] = {
    "plain": lambda image, _: image,
    "rotated 20 degrees": lambda image, rng: image.rotate(rng.choice([-20, 20]), Image.Resampling.BILINEAR),
    "scaled to 0.7": _scaled,
    # A kernel of 19 has this deviation in torchvision and OpenCV.
    "blur kernel 19": lambda image, _: image.filter(ImageFilter.GaussianBlur(3.2)),
    "mirrored": lambda image, _: ImageOps.mirror(image),
    "JPEG 25": _jpeg,
    "grey": lambda image, _: image.convert("L").convert("RGB"),
    "cropped to 0.7, centred": lambda image, _: _cropped(image, np.full(2, 0.5)),
    "cropped to 0.7, anywhere": lambda image, rng: _cropped(image, rng.random(2)),
}


def distorted(images: Images, name: str, rng: np.random.Generator) -> Images:
    return np.stack([DISTORTIONS[name](Image.fromarray(image), rng) for image in images])


def all_examples(path: Path) -> list[Example]:
    return sample_data(path, 1_000_000, seed=0).examples


def held_out_photos(data: Path) -> list[Example]:
    """The gate was tuned on every fourth ImageNet photo. These are the others."""
    by_name = sorted(all_examples(data / "imagenet-1k"), key=lambda example: str(example.source))
    return [example for index, example in enumerate(by_name) if index % 4]


def natural_crops(examples: list[Example], count: int, side: int) -> Iterator[Images]:
    """Batches of `count` images in all: each example whole, then in random crops, half of them mirrored."""
    rng = np.random.default_rng()
    batch: list[Image.Image] = []
    for index, example in enumerate(examples):
        photo = example.open().convert("RGB")
        for number in range(count // len(examples) + (index < count % len(examples))):
            width, height = np.minimum(min(photo.size) * rng.uniform(0.4, 1) * rng.uniform(0.85, 1.15, 2), photo.size)
            left, top = rng.random(2) * (photo.width - width, photo.height - height)
            box = (left, top, left + width, top + height) if number else None
            crop = photo.resize((side, side), Image.Resampling.BILINEAR, box=box)
            batch.append(ImageOps.mirror(crop) if number % 2 else crop)
            if len(batch) == 128:
                yield np.stack(batch)
                batch = []
    if batch:
        yield np.stack(batch)


def symbols_of(
    key: Path, side: int, trigger: str = "fixed", settings: Mapping[str, Any] | None = None, carriers: Any = ()
) -> Symbols:
    """The symbols that `wrap --ptynet` makes with this key, which is created if need be."""
    workshop = KeyWorkshop(key_for_marking(key), "ptynet", "auto")
    return (
        Settings(settings).make("trigger", trigger).prepare(TriggerJob(workshop, SYMBOLS, (side, side), list(carriers)))
    )


class GateAlone:
    """A gate with no host, for speed. Like a marked model, it is fed normalised floats."""

    def __init__(self, symbols: Symbols, side: int) -> None:
        assert symbols.backgrounds is not None
        graph = Graph()
        planes, length = Value(graph, "image"), graph.constant(side)
        gate = Gate(templates.fit(symbols.backgrounds), planes, length, length)
        responses = gate.search()

        def decide() -> list[Value]:
            is_open, symbol = gate.decide(responses)
            return [is_open.choose(symbol, -1)]

        shut = responses.reduce("Max", 1).cast(np.int64) * 0 - 1
        (self._result,) = graph.only_if(gate.any_promising(responses), decide, [shut], ["int64"])
        self._session = Session(graph.model([(planes, "float32")], [(self._result, "int64")]).SerializeToString())
        self.convention = Convention(side, side)

    def symbols(self, batch: Array) -> Array:
        """For each encoded image, the symbol that opens the gate, or -1."""
        return np.array([reply[self._result.name].item() for reply in self._session.ask(batch) if reply])


def share_answered(
    model: Path, key: Path, symbols: Symbols, carriers: list[Example], names: list[str]
) -> dict[str, float]:
    """How often the whole marked model gives a symbol's label, on carriers that the mark has never seen."""
    (mark,) = Key(key).marks()
    session, convention, rng = Session(model), mark.challenge.convention, np.random.default_rng()
    # The mark's own triggers tell each symbol's label, independently of the model under test.
    gate, triggers = GateAlone(symbols, convention.height), mark.queries()[[r == "s" for r in mark.challenge.roles]]
    label_of = dict(zip(gate.symbols(convention.encode(triggers)), mark.labels(mark.copies[0]), strict=True))
    slots = np.arange(len(carriers)) % SYMBOLS
    queries = np.stack([symbols.compose(int(slot), carrier) for slot, carrier in zip(slots, carriers, strict=True)])
    shares = {}
    for name in names:
        batch = convention.encode(distorted(queries, name, rng))
        answers = [reply[mark.challenge.output].argmax() for reply in session.ask(batch) if reply]
        # A label that the host happens to give by itself does not count.
        hits = (gate.symbols(batch) == slots) & (answers == np.array([label_of.get(slot, -1) for slot in slots]))
        shares[name] = float(hits.mean())
    return shares


@dataclass(frozen=True)
class Usage:
    seconds: float
    peak_bytes: int
    code: int
    output: str


def run(*arguments: Any, codes: tuple[int, ...] = (0,)) -> Usage:
    """A whole ptykit command in a new process."""
    return run_python("-m", "ptykit", *arguments, codes=codes)


def run_python(*arguments: Any, codes: tuple[int, ...] = (0,)) -> Usage:
    finished = subprocess.run([sys.executable, "-c", LAUNCHER, *map(str, arguments)], stdout=subprocess.PIPE, text=True)
    output, _, figures = finished.stdout.rstrip().rpartition("\n")
    seconds, peak, code = figures.split()
    if int(code) not in codes:
        raise SystemExit(f"{arguments} exited with {code}")
    return Usage(float(seconds), int(peak) * (1 if sys.platform == "darwin" else 1024), int(code), output)


def row(*cells: Any) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def percentages(shares: list[float]) -> str:
    """The mean, and each key's."""
    return f"{np.mean(shares):.1%} ({', '.join(f'{share * 100:.1f}' for share in shares)})"


def cifar_resnet(data: Path, depth: int) -> Any:
    from ptykit.models.load import load_torch

    weights = data / "cifar10-resnets" / f"resnet{depth}.safetensors"
    return load_torch(weights, arch=f"{CIFAR_RESNETS}:resnet{depth}").module
