"""Examples, and how their images become pixels."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from ptykit.errors import InputError, first_line
from ptykit.progress import track
from ptykit.tensors import Images

# Pillow goes by content, and hands some other formats to outside programs.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff"),
    *(".webp", ".ppm", ".pgm", ".pbm", ".pnm", ".avif"),
)
SOUND_SUFFIXES = (".wav", ".flac", ".ogg", ".opus", ".mp3", ".aif", ".aiff")


@dataclass(frozen=True, eq=False)
class Example:
    source: Path | NDArray[np.uint8] = field(repr=False)
    """An image or sound file, or grey, RGB or RGBA pixels with the channels last."""
    label: int | None = None
    subject: str | None = None
    """The name of its class."""

    def open(self) -> Image.Image:
        """The whole image, upright and in RGBA."""
        return self._decode(None).convert("RGBA")

    def pixels(self, height: int, width: int) -> NDArray[np.uint8]:
        """RGB pixels, resized to cover the size and cropped to the centre. Transparent parts are white."""
        # Twice the size leaves the antialiasing to the resize; a square serves either orientation.
        image = self._decode(2 * max(height, width))
        if image.mode == "RGBA":
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
        return np.array(ImageOps.fit(image, (width, height), Image.Resampling.BICUBIC))

    def sound(self, rate: int, samples: int) -> NDArray[np.float64]:
        """Mono sound from -1 to 1: the middle of a longer recording, or a shorter one followed by silence."""
        import soundfile
        from scipy.signal import resample_poly

        try:
            with self.source.open("rb") as stream, soundfile.SoundFile(stream) as file:  # type: ignore[union-attr]
                frames = math.ceil(samples * file.samplerate / rate)
                file.seek(max(0, (file.frames - frames) // 2))
                mono = resample_poly(file.read(frames, always_2d=True).mean(axis=1), rate, file.samplerate)[:samples]
        except (soundfile.SoundFileError, OSError, AttributeError, ValueError) as error:
            raise InputError(f"{self.source} is not a sound that ptykit reads; replace or remove it") from error
        return np.pad(np.nan_to_num(mono), (0, samples - len(mono)))

    def _decode(self, least_side: int | None) -> Image.Image:
        if not isinstance(self.source, Path):
            return _in_colour(Image.fromarray(self.source))
        try:
            with Image.open(self.source, formats=FORMATS) as image:
                if least_side:
                    image.draft(None, (least_side, least_side))
                ImageOps.exif_transpose(image, in_place=True)
                return _in_colour(image)
        except UnidentifiedImageError as error:
            raise InputError(f"{self.source} is not an image that ptykit reads; replace or remove it") from error
        except Exception as error:  # Pillow's decoders raise many types.
            raise InputError(f"cannot decode {self.source} ({first_line(error)}); replace or remove it") from error


@dataclass(frozen=True)
class Sample:
    examples: list[Example]
    """In random order. Either all have a label or none has."""
    total: int
    """How many there were to draw from."""
    class_names: tuple[str, ...] | None = None
    """In the order of their labels."""

    def images(self, height: int, width: int) -> Images:
        images = np.empty((len(self.examples), height, width, 3), np.uint8)
        # Few threads, since each may hold a whole photo.
        with ThreadPoolExecutor(4) as pool:
            decoded = pool.map(lambda example: example.pixels(height, width), self.examples)
            for index, pixels in enumerate(track(decoded, "Reading images", len(images))):
                images[index] = pixels
        return images


def _in_colour(image: Image.Image) -> Image.Image:
    """An RGB copy, or RGBA if it has transparency."""
    if image.mode == "F" or image.mode.startswith("I"):
        # Pillow would clip these at 255 rather than scale them.
        values = np.nan_to_num(np.asarray(image, np.float32))
        whites = (65535,) if image.mode.startswith("I;16") else (1, 255, 65535)
        white = next((white for white in whites if values.max() <= white), values.max())
        image = Image.fromarray(np.rint(values.clip(0) * (255 / white)).astype(np.uint8))
    return image.convert("RGBA" if image.has_transparency_data else "RGB")
