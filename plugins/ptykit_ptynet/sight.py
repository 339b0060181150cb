"""How the gate sees an image. Templates are made with these same nodes, so the two cannot drift apart.

Positions run from -1 to 1 across the image. A pose is a 3 x 2 matrix that takes a template's (x, y, 1) to the image.
"""

from dataclasses import dataclass

import numpy as np

from ptykit.tensors import Array
from ptykit_ptynet.graph import Value

CARRIER = 0.6
"""The gate ignores what lies closer to a template's centre than this."""
FINE = 80
"""Side of the copy from which aligned views are sampled."""
GLANCE = 32
"""Side of the copy in which the search's best matches get a second look."""


@dataclass(frozen=True)
class Band:
    """A range of spatial frequencies: a `side`-pixel view, smoothed, minus its average over `window` pixels."""

    side: int
    window: int
    smoothing: int = 1

    @property
    def points(self) -> Array:
        """(x, y, 1) for each pixel."""
        ticks = (np.arange(self.side) + 0.5) * 2 / self.side - 1
        x, y = np.meshgrid(ticks, ticks)
        return np.stack([x.ravel(), y.ravel(), np.ones(x.size)], axis=1)

    @property
    def ring(self) -> Array:
        return outside_carrier(self.points)


SEARCH = Band(24, 5)
ALIGNMENT = Band(48, 9, smoothing=3), Band(48, 5)
CHECK = Band(56, 5)


def outside_carrier(points: Array) -> Array:
    """1 where a template shows its background, 0 on the carrier and beyond the template's edge."""
    x, y = np.abs(points[..., 0]), np.abs(points[..., 1])
    return (((x**3 + y**3) > CARRIER**3) & (np.maximum(x, y) < 1)).astype(np.float32)


def shrink(planes: Value, height: Value, width: Value, side: int) -> Value:
    """Luminance, up to scale and offset, of (N, C, H, W) planes at (N, 1, side, side).

    The channels count equally and `texture` removes the rest, so channel order and normalisation do not matter.
    """
    across = planes @ _resampler(width, side)
    return (_resampler(height, side).op("Transpose") @ across).reduce("Sum", 1)


def _resampler(length: Value, side: int) -> Value:
    """A (length, side) triangle filter. It is folded into a constant when the length is fixed."""
    graph, size = length.graph, length.cast(np.float32)
    sources = (graph.op("Range", 0.0, size, 1.0) + 0.5).reshape(-1, 1) / size
    distance = (sources - (np.arange(side) + 0.5) / side).op("Abs") * size.op("Min", float(side))
    weights = graph.op("Sub", 1.0, distance).op("Relu")
    return (weights / weights.reduce("Sum", 0)).amplified(32)


def texture(luminance: Value, band: Band) -> Value:
    """The band's share of (N, K, side, side) luminance, with the same contrast everywhere."""
    smooth = _average(luminance, band.smoothing) if band.smoothing > 1 else luminance
    detail = smooth - _average(luminance, band.window)
    contrast = _average(detail.op("Abs"), band.window)
    # The floor keeps flat regions flat instead of amplifying their noise.
    return detail / (contrast + (contrast.reduce("Mean", 2, 3) * 0.2 + 1e-6))


def view(fine: Value, poses: Value, band: Band) -> tuple[Value, Value]:
    """The texture seen under (N, K, 3, 2) poses, and which of its pixels count. Both are (N, K, pixels, 1)."""
    # Sums and not a matrix product, which pruning or quantising would take for a layer whose weights can be blurred.
    ticks = band.points[: band.side, :1]
    x, y, shift = (poses.op("Gather", [row], axis=2) for row in range(3))
    side, pixels = band.side, band.side**2
    points = (x * ticks + shift).reshape(0, 0, 1, side, 2) + (y * ticks).reshape(0, 0, side, 1, 2)
    points = points.reshape(0, 0, pixels, 2)
    seen = fine.op("GridSample", points, padding_mode="border").op("Squeeze", [1]).reshape(0, 0, side, side)
    inside = points.op("Abs").reduce("Max", 3).op("Less", 0.97).cast(np.float32)
    return texture(seen, band).reshape(0, 0, pixels, 1), inside * band.ring[:, None]


def _average(planes: Value, window: int) -> Value:
    return planes.op("AveragePool", kernel_shape=[window] * 2, pads=[window // 2] * 4)
