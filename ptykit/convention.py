"""How pixels become a model's input."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from PIL import Image, ImageFilter

from ptykit.audio import AudioConvention
from ptykit.data import Example, Sample
from ptykit.errors import InputError
from ptykit.tensors import Array, Images, TensorSpec

Numbers = tuple[float, ...]
SMALLEST_SIDE, LARGEST_SIDE = 16, 2048
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
BYTES = (0.0,), (1 / 255,)
UNIT = (0.0,), (1.0,)
RANGES: tuple[tuple[Numbers, Numbers], ...] = (
    IMAGENET,
    UNIT,
    ((0.5,), (0.5,)),
    BYTES,
    (IMAGENET[0], BYTES[1]),
)
"""The usual means and deviations. Marks of format 1 rely on this list and its order."""
FLOATS = ("float32", "float16", "float64")
INTEGERS = ("uint8", "int8", "int32", "int64")


@dataclass(frozen=True)
class Convention:
    """The input is (pixels / 255 - mean) / std. Means and deviations are in RGB order, or one for all channels."""

    height: int
    width: int
    channels: Literal["rgb", "bgr", "grey"] = "rgb"
    layout: Literal["nchw", "nhwc", "nhw"] = "nchw"
    dtype: str = "float32"
    mean: Numbers = IMAGENET[0]
    std: Numbers = IMAGENET[1]

    def __post_init__(self) -> None:
        if not SMALLEST_SIDE <= min(self.size) <= max(self.size) <= LARGEST_SIDE:
            raise InputError(
                f"an input of {self.height}x{self.width} is outside the limit of {SMALLEST_SIDE} to {LARGEST_SIDE}"
            )
        if self.dtype not in FLOATS + INTEGERS:
            raise InputError(f"ptykit cannot feed an input of type {self.dtype}")
        for name, values in ("mean", self.mean), ("std", self.std):
            if len(values) not in (1, self.depth) or not np.isfinite(values).all():
                raise InputError(
                    f"--{name} needs one number" + (", or three" if self.depth == 3 else " for grey input")
                )
        if min(self.std) <= 0:
            raise InputError("--std must be above 0")

    @property
    def size(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def depth(self) -> int:
        return 1 if self.channels == "grey" else 3

    @property
    def values(self) -> int:
        """How many numbers it takes to encode one query."""
        return self.height * self.width * 3

    @property
    def query(self) -> TensorSpec:
        """How one query is stored."""
        return TensorSpec("query", "uint8", (*self.size, 3))

    @property
    def form(self) -> tuple[object, ...]:
        """The kind of tensor, apart from its size."""
        return self.layout, self.dtype, self.depth

    def encode(self, images: Images) -> Array:
        if images.shape[1:3] != self.size:
            shape = self.width, self.height
            images = np.array([Image.fromarray(image).resize(shape, Image.Resampling.BICUBIC) for image in images])
        planes: Array
        if self.channels == "grey":
            planes = (images @ np.array([0.299, 0.587, 0.114], np.float32))[:, None]
        else:
            planes = images.transpose(0, 3, 1, 2).astype(np.float32, order="C")
        planes -= np.array(self.mean, np.float32)[:, None, None] * 255
        planes /= np.array(self.std, np.float32)[:, None, None] * 255
        if self.dtype in INTEGERS:
            planes = planes.round().clip(np.iinfo(self.dtype).min, np.iinfo(self.dtype).max)
        planes = planes[:, ::-1] if self.channels == "bgr" else planes
        shaped = {"nchw": planes, "nhwc": planes.transpose(0, 2, 3, 1), "nhw": planes[:, 0]}[self.layout]
        return np.ascontiguousarray(shaped, self.dtype)

    def fitted_to(self, spec: TensorSpec) -> "Convention":
        """The nearest convention that a declared input accepts."""
        layout, depth, height, width = _axes(spec, self.layout)
        channels = self.channels if (depth or self.depth) == self.depth else "grey" if depth == 1 else "rgb"
        mean, std = self.mean, self.std
        if spec.dtype in INTEGERS and spec.dtype != self.dtype:
            mean, std = (128 / 255 if spec.dtype == "int8" else 0.0,), BYTES[1]
        elif channels == "grey" and max(len(mean), len(std)) > 1:
            mean, std = UNIT
        return Convention(height or self.height, width or self.width, channels, layout, spec.dtype, mean, std)

    def alternatives(self) -> list["Convention"]:
        """This convention, then the others in common use that have the same shape and type."""
        ranges = [(self.mean, self.std), *(RANGES if self.dtype in FLOATS else ())]
        orders = [self.channels] if self.channels == "grey" else [self.channels, "rgb", "bgr"]
        return list(
            dict.fromkeys(
                replace(self, channels=order, mean=mean, std=std)
                for order in orders
                for mean, std in ranges
                if len(mean) <= self.depth
            )
        )

    def reshapings(self) -> list["Convention"]:
        """This convention, then others to offer to a server that declares no input and refuses it."""
        layouts = dict.fromkeys([self.layout, "nchw", "nhwc"])
        floats = [replace(self, layout=layout, dtype="float32") for layout in layouts]
        raw = [replace(other, dtype="uint8", mean=BYTES[0], std=BYTES[1]) for other in floats]
        return list(dict.fromkeys([self, *floats, *raw]))

    def load(self, examples: Sequence[Example]) -> Images:
        return Sample(list(examples), len(examples)).images(*self.size)

    def probes(self, count: int = 8) -> Images:
        """Fixed pictures that are no secret and no trigger: colour fields, from flat to fine."""
        rng = np.random.default_rng(0)
        fields = [Image.fromarray(rng.integers(0, 256, (1 + i * i, 1 + i * i, 3), np.uint8)) for i in range(count)]
        return np.array([field.resize(self.size[::-1], Image.Resampling.BICUBIC) for field in fields])

    def nudged(self, images: Images) -> Images:
        """Slightly zoomed, shifted and softened. No mirroring, which changes the class of a digit or a sign."""
        box = 0.07 * self.width, 0.02 * self.height, 0.98 * self.width, 0.93 * self.height
        blur = ImageFilter.GaussianBlur(self.width / 300)
        return np.array([Image.fromarray(image).resize(self.size[::-1], box=box).filter(blur) for image in images])

    def as_sent(self, images: Images) -> Images:
        """What a suspect that does its own preprocessing is given."""
        return images

    def file(self, image: Images) -> tuple[str, bytes]:
        """A suffix, and the contents of a lossless file."""
        Image.fromarray(image).save(stream := io.BytesIO(), "PNG", compress_level=1)
        return ".png", stream.getvalue()

    def __str__(self) -> str:
        mean, std = (",".join(f"{value:.3g}" for value in values) for values in (self.mean, self.std))
        return f"{self.height}x{self.width} {self.channels.upper()}, {self.layout.upper()}, mean {mean}, std {std}"


AnyConvention = Convention | AudioConvention


def _axes(spec: TensorSpec, usual: str) -> tuple[Literal["nchw", "nhwc", "nhw"], int | None, int | None, int | None]:
    """Layout, channels, height and width."""
    match spec.shape:
        case (_, 1 | 3 as depth, height, width):
            return "nchw", depth, height, width
        case (_, height, width, 1 | 3 as depth):
            return "nhwc", depth, height, width
        case (_, height, width, None) if usual == "nhwc":
            return "nhwc", None, height, width
        case (_, None, height, width):
            return "nchw", None, height, width
        case (_, height, width):
            return "nhw", 1, height, width
    raise InputError(f"the model's input ({spec}) is not a batch of grey or colour images; for sound, pass --audio")
