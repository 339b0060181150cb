"""A class from outside the task: the user's images, or a made-up letter in many hands."""

import functools
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from scipy.interpolate import CubicSpline

from ptykit.data import Sample, sample_data
from ptykit.errors import InputError
from ptykit.protocols import Symbols, TriggerJob
from ptykit.tensors import Images
from ptykit.training import targets

MOST_LISTED, MOST_READ = 10_000, 600
CANVAS, KNOTS, TREMOR = 96, 7, 0.035


def unrelated(job: TriggerJob, path: str | None, target: int | None) -> Symbols:
    rng = job.workshop.rng("unrelated")
    if path is None:
        letter, others = _letter(job.size, rng), functools.partial(_other_letters, job.size)
        return targets.one_target(job, letter, letter, rng, named=target, foils=others)
    split = _read(Path(path).expanduser(), job.size, rng)
    return targets.one_target(job, split.for_training, split.for_verifying, rng, named=target)


def _read(path: Path, size: tuple[int, int], rng: np.random.Generator) -> targets.Split:
    """If the images have classes, the key picks one of them."""
    examples = sample_data(path, MOST_LISTED, int(rng.integers(2**32)), sounds=False).examples
    labels = [example.label for example in examples]
    label = next((label for label in dict.fromkeys(labels) if labels.count(label) >= targets.FEWEST_IMAGES), -1)
    examples = [example for example in examples if example.label == label][:MOST_READ]
    images = rng.permutation(np.unique(Sample(examples, len(examples)).images(*size), axis=0))
    if len(images) < targets.FEWEST_IMAGES:
        raise InputError(f"unrelated.images needs {targets.FEWEST_IMAGES} different images of one class; add to {path}")
    held = min(targets.TRIGGERS, int(targets.HELD_SHARE * len(images)))
    return targets.Split(images[held:], images[:held])


def _other_letters(size: tuple[int, int], count: int, rng: np.random.Generator) -> Images:
    return np.concatenate([_letter(size, rng)(1, rng) for _ in range(count)])


def _letter(size: tuple[int, int], rng: np.random.Generator) -> targets.Draw:
    knots = np.stack([rng.permutation(np.linspace(0.18, 0.82, KNOTS)) for _ in "xy"], axis=1)
    spline = CubicSpline(np.linspace(0, 1, KNOTS), np.eye(KNOTS))(np.linspace(0, 1, 48))
    dark, light = rng.integers(0, 80, 3), rng.integers(176, 256, 3)
    paper, ink = map(tuple, rng.permutation([dark, light]).tolist())

    def written(rng: np.random.Generator) -> Images:
        slant = np.eye(2) + rng.normal(0, 0.08, (2, 2))
        points = spline @ ((knots - 0.5) @ slant + 0.5 + rng.normal(0, TREMOR, knots.shape))
        canvas = Image.new("RGB", (CANVAS, CANVAS), paper)
        ImageDraw.Draw(canvas).line((points * CANVAS).ravel().tolist(), ink, int(rng.integers(4, 9)))
        return np.asarray(canvas.resize(size[::-1], Image.Resampling.BILINEAR))

    return lambda count, rng: np.stack([written(rng) for _ in range(count)])
