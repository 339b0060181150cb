"""A linear autoencoder of patches. Its best weights are the principal components, so it needs no descent."""

from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ptykit.tensors import Array, Images

PATCHES = 20_000


def fit(images: Images, keep: float, rng: np.random.Generator) -> Callable[[Array], Array]:
    height, width = images.shape[1:3]
    side = 4 if min(height, width) <= 64 else 8
    places = (rng.integers(count, size=PATCHES) for count in (len(images), height - side + 1, width - side + 1))
    patches = sliding_window_view(images, (side, side), axis=(1, 2))[*places].reshape(PATCHES, -1).astype(np.float32)
    mean = patches.mean(axis=0)
    code = np.linalg.eigh(np.cov(patches.T))[1][:, -max(1, round(keep * len(mean))) :].astype(np.float32)

    def tiled(image: Array, offset: int) -> Array:
        padding = [(offset, -(length + offset) % side) for length in image.shape[:2]]
        padded = np.pad(image, [*padding, (0, 0)], "symmetric")
        tiles = padded.reshape(len(padded) // side, side, -1, side, 3).transpose(0, 2, 4, 1, 3)
        rebuilt = (tiles.reshape(-1, len(mean)) - mean) @ code @ code.T + mean
        whole = rebuilt.reshape(tiles.shape).transpose(0, 3, 1, 4, 2).reshape(padded.shape)
        return whole[offset : offset + image.shape[0], offset : offset + image.shape[1]]

    # Two tilings hide each other's seams.
    return lambda image: (tiled(image, 0) + tiled(image, side // 2)) / 2
