"""Generation-based backgrounds: every symbol and every decoy has a sample of its own, which the key keeps."""

import functools
import hashlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ptykit.data import Example
from ptykit.protocols import Symbols, TriggerJob
from ptykit.tensors import Images
from ptykit_backgrounds import grading
from ptykit_backgrounds.composition import Slot, symbols_on
from ptykit_backgrounds.matching import Carriers
from ptykit_backgrounds.pipelines import Request, Sampler

BLOCK = 32
"""Samples reach the key in blocks, so an interrupted run loses little, and a larger mark only adds to them."""
FIRST_DECOYS = 4
"""The first decoys are a block of their own: `wrap` checks a few even when the mark is to have none."""
STEPS, DISTILLED_STEPS = 20, 2


def from_pipeline(job: TriggerJob, model: str, steps: int | None, guidance: float | None) -> Symbols:
    if "turbo" in Path(model).name.lower():
        # These are distilled to work in a few steps and without guidance.
        steps, guidance = steps or DISTILLED_STEPS, guidance or 0.0
    samples, carriers = _Samples(job, model, steps or STEPS, guidance), Carriers(job.carriers)

    def suited(slot: Slot) -> Iterator[Example]:
        request = samples.request(slot)
        if request.label is not None:
            yield from (carrier for carrier in job.carriers if carrier.label == request.label)
        yield from carriers.suiting(samples.scene(slot), request.subject)

    scenes = np.stack([samples.scene(Slot("symbol", number)) for number in range(job.symbols)])
    return symbols_on(job, scenes, grading.dappled, samples.scene, suited)


class _Samples:
    """The pipeline is loaded only if the key lacks something."""

    def __init__(self, job: TriggerJob, model: str, steps: int, guidance: float | None) -> None:
        self._workshop, folder = job.workshop, Path(model).expanduser()
        source = str(folder) if folder.is_dir() else model
        self._sampler = functools.cache(lambda: Sampler(source, steps, guidance, job.workshop.device))
        self._recipe = (_contents(folder) if folder.is_dir() else model), steps, guidance
        self._blocks: dict[Slot, Images] = {}
        kind = self._workshop.keep(self._name("kind"), lambda: {"conditional": np.array(self._sampler().conditional)})
        classes = {(carrier.subject, carrier.label) for carrier in job.carriers} if kind["conditional"] else set()
        self._classes = sorted(classes, key=repr) or [(None, None)]

    def request(self, slot: Slot) -> Request:
        order = self._workshop.rng(f"classes of {slot.kind}s").permutation(len(self._classes))
        seed = self._workshop.rng(f"sample of {slot.kind} {slot.number}").integers(2**63)
        return Request(int(seed), *self._classes[order[slot.number % len(order)]])

    def scene(self, slot: Slot) -> Images:
        start = slot.number // BLOCK * BLOCK
        stop = start + BLOCK
        if slot.kind == "decoy" and start == 0:
            start, stop = (0, FIRST_DECOYS) if slot.number < FIRST_DECOYS else (FIRST_DECOYS, stop)
        first = Slot(slot.kind, start)
        if first not in self._blocks:
            self._blocks[first] = self._block(first, stop)
        return self._blocks[first][slot.number - start]

    def _block(self, first: Slot, stop: int) -> Images:
        requests = [self.request(Slot(first.kind, number)) for number in range(first.number, stop)]
        title = f"Sampling {first.kind}s {first.number + 1} to {stop}"
        kept = self._workshop.keep(self._name(requests), lambda: {"images": self._sampler().sample(requests, title)})
        rng = self._workshop.rng(f"light on {first.kind} {first.number}")
        return np.stack([grading.lit(image, rng) for image in kept["images"]])

    def _name(self, part: object) -> str:
        return f"diffusion-1-{hashlib.sha256(ascii((self._recipe, part)).encode()).hexdigest()[:32]}"


def _contents(folder: Path) -> list[tuple[str, int, int]]:
    """Enough to notice new weights without reading gigabytes."""
    files = sorted(path for pattern in ("*", "*/*") for path in folder.glob(pattern) if path.is_file())
    parts = (path for path in files if path.suffix in (".json", ".safetensors"))
    return [(path.relative_to(folder).as_posix(), path.stat().st_size, path.stat().st_mtime_ns) for path in parts]
