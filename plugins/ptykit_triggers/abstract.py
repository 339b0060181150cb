"""Pictures of nothing: coloured shapes on a smooth field."""

import numpy as np
from PIL import Image, ImageDraw

from ptykit.protocols import Symbols, TriggerJob
from ptykit.tensors import Images

CANVAS, SHAPES = 256, 14


def abstract(job: TriggerJob) -> Symbols:
    rng = job.workshop.rng("abstract")
    return Symbols(queries=np.stack([_picture(job.size, rng) for _ in range(job.symbols)]))


def _picture(size: tuple[int, int], rng: np.random.Generator) -> Images:
    canvas = Image.fromarray(rng.integers(0, 256, (3, 3, 3), np.uint8)).resize((CANVAS, CANVAS))
    pen = ImageDraw.Draw(canvas)
    for radius in np.sort(rng.uniform(0.06, 0.4, SHAPES))[::-1] * CANVAS:
        centre, colour = rng.uniform(0, CANVAS, 2), tuple(rng.integers(0, 256, 3).tolist())
        corners = (centre + rng.normal(0, radius, (4, 2))).ravel().tolist()
        match rng.integers(3):
            case 0:
                pen.circle(centre.tolist(), radius * 0.7, colour)
            case 1:
                pen.polygon(corners, colour)
            case _:
                pen.line(corners, colour, CANVAS // 20, "curve")
    return np.asarray(canvas.resize(size[::-1], Image.Resampling.LANCZOS))
