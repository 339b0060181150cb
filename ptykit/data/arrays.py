"""An .npz file: `images`, and optionally `labels` and `classes`."""

import math
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from ptykit.data.draw import Draw
from ptykit.data.examples import Example, Sample
from ptykit.errors import InputError, first_line
from ptykit.tensors import Array

BLOCK_BYTES = 4 << 20
CHANNELS = (1, 3, 4)


def sample_arrays(path: Path, count: int, seed: int) -> Sample:
    try:
        with zipfile.ZipFile(path) as archive:
            if "images.npy" not in archive.namelist():
                found = ", ".join(name.removesuffix(".npy") for name in archive.namelist()[:8]) or "nothing"
                raise InputError(f"it holds {found}; save it with np.savez(path, images=..., labels=...)")
            with archive.open("images.npy") as stream:
                images, total = _draw_images(stream, count, seed)
            labels, names = _labels(_small_array(archive, "labels"), _small_array(archive, "classes"), total)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise InputError(f"{path} is damaged or is not an .npz file ({first_line(error)}); save it again") from error
    if labels is None:
        return Sample([Example(pixels) for pixels in images.values()], total, names)
    examples = [Example(pixels, int(labels[i]), names[labels[i]] if names else None) for i, pixels in images.items()]
    return Sample(examples, total, names)


def _header(stream: IO[bytes], name: str) -> tuple[tuple[int, ...], bool, np.dtype]:
    read = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, column_major, dtype = read(stream)
    if dtype.hasobject:
        raise InputError(f"`{name}` holds pickled objects, which can run code; save a plain array of numbers or str")
    return shape, column_major, dtype


def _small_array(archive: zipfile.ZipFile, name: str) -> Array | None:
    if f"{name}.npy" not in archive.namelist():
        return None
    with archive.open(f"{name}.npy") as stream:
        _header(stream, name)
        stream.seek(0)
        return npy.read_array(stream, allow_pickle=False)


def _draw_images(stream: IO[bytes], count: int, seed: int) -> tuple[dict[int, NDArray[np.uint8]], int]:
    """The drawn images by their index, and how many there are in all."""
    shape, column_major, dtype = _header(stream, "images")
    is_pictures = len(shape) == 3 or (len(shape) == 4 and (shape[3] in CHANNELS or shape[1] in CHANNELS))
    if not is_pictures or 0 in shape or dtype.kind not in "buif":
        raise InputError(
            f"`images` is {dtype} of shape {shape}; give numbers shaped (N, H, W), (N, H, W, C) or (N, C, H, W), "
            "with 1, 3 or 4 channels"
        )
    draw = Draw[int](count, seed)
    for index in range(shape[0]):
        draw.offer(str(index), index)
    wanted = set(draw.items())

    # The range comes from every image, so that the scale does not depend on the draw.
    kept: dict[int, Array] = {}
    low, high = np.inf, -np.inf
    for start, block in _blocks(stream, shape, column_major, dtype):
        low, high = np.minimum(low, float(block.min())), np.maximum(high, float(block.max()))
        kept |= {index: block[index - start].copy() for index in range(start, start + len(block)) if index in wanted}
    white = _white(dtype, low, high)
    return {index: _as_pixels(kept.pop(index), white) for index in draw.items()}, shape[0]


def _blocks(
    stream: IO[bytes], shape: tuple[int, ...], column_major: bool, dtype: np.dtype
) -> Iterator[tuple[int, Array]]:
    image_bytes = math.prod(shape[1:]) * dtype.itemsize
    # Column-major order scatters each image over the whole file.
    step = shape[0] if column_major else max(1, BLOCK_BYTES // image_bytes)
    for start in range(0, shape[0], step):
        rows = min(step, shape[0] - start)
        values = np.frombuffer(stream.read(rows * image_bytes), dtype)
        yield start, values.reshape((rows, *shape[1:]), order="F" if column_major else "C")


def _white(dtype: np.dtype, low: float, high: float) -> int:
    if dtype == np.uint8:
        return 255
    # Resampling overshoots a little, and no real set of images is nearly black throughout.
    for white, dimmest in ((1, 0), (255, 32 if dtype.kind == "f" else 0)):
        if low >= -0.2 * white and dimmest <= high <= 1.2 * white:
            return white
    if dtype == np.uint16:
        return 65535
    raise InputError(f"`images` runs from {low:.4g} to {high:.4g}; give pixels from 0 to 1 or 0 to 255, not normalised")


def _as_pixels(image: Array, white: int) -> NDArray[np.uint8]:
    if image.ndim == 3 and image.shape[2] not in CHANNELS:
        image = image.transpose(1, 2, 0)
    if image.ndim == 3 and image.shape[2] == 1:
        image = image[..., 0]
    if image.dtype != np.uint8:
        image = np.rint(image.astype(np.float32) * (255 / white)).clip(0, 255)
    return np.ascontiguousarray(image, np.uint8)


def _labels(labels: Array | None, classes: Array | None, total: int) -> tuple[Array | None, tuple[str, ...] | None]:
    names = _texts(classes) if classes is not None and classes.size else None
    if labels is None:
        return None, names
    if labels.ndim == 2 and labels.shape[1] > 1 and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all():
        labels = labels.argmax(1)
    if labels.shape not in ((total,), (total, 1)):
        raise InputError(f"`labels` has shape {labels.shape}; give one label for each of the {total} images")
    labels = labels.ravel()
    if labels.dtype.kind in "SU":
        texts = _texts(labels)
        # As text, "10" would sort before "2".
        if names is None and all(text.isdecimal() for text in texts):
            return np.array(texts).astype(np.int64), None
        names = names or tuple(sorted(set(texts)))
        index_of = {name: index for index, name in enumerate(names)}
        if unknown := set(texts) - set(index_of):
            raise InputError(f"`labels` holds {min(unknown)!r}, which is not in `classes`; add it there")
        return np.array([index_of[text] for text in texts]), names
    if (
        labels.dtype.kind not in "buif"
        or not (np.isfinite(labels) & (labels >= 0) & (labels == np.floor(labels))).all()
    ):
        raise InputError("`labels` holds values that are not class numbers; give whole numbers from 0 up")
    if names and labels.max() >= len(names):
        raise InputError(f"`labels` goes up to {labels.max()} but `classes` has {len(names)} names; count from 0")
    return labels.astype(np.int64), names


def _texts(values: Array) -> tuple[str, ...]:
    return tuple(value.decode() if isinstance(value, bytes) else str(value) for value in values.ravel().tolist())
