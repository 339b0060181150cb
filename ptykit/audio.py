"""How 16-bit sound becomes a model's input: a waveform, or a spectrogram."""

import io
import wave
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ptykit.data import Example
from ptykit.errors import InputError
from ptykit.tensors import Array, TensorSpec

FULL_SCALE = 32768
SHORTEST_SECONDS, LONGEST_SECONDS = 0.5, 30
MOST_VALUES, MOST_MELS = 2**22, 512


@dataclass(frozen=True)
class Audio:
    """What an audio model takes. With no `fft` it is a waveform from -1 to 1.

    A spectrogram is made as `torch.stft` makes it: centred frames, reflected edges and a periodic Hann window.
    """

    rate: int
    seconds: float = 1.0
    """The length of a query, if the model leaves it open."""
    fft: int | None = None
    window: int | None = None
    """By default the same as `fft`."""
    hop: int | None = None
    """By default a quarter of the window."""
    mels: int | None = None
    """The number of triangular bands on the HTK mel scale."""
    scale: Literal["log", "db", "magnitude", "power"] = "log"
    """log is the natural logarithm of the power plus 1e-6."""
    normalise: Literal["none", "bins", "all"] = "none"
    """To mean 0 and deviation 1: each frequency over time, or the whole spectrogram."""

    def __post_init__(self) -> None:
        if not (4000 <= self.rate <= 192_000 and SHORTEST_SECONDS <= self.seconds <= LONGEST_SECONDS):
            raise InputError(
                f"audio needs a rate of 4000 to 192000 and {SHORTEST_SECONDS} to {LONGEST_SECONDS} seconds"
            )
        if self.fft is None:
            if self.window or self.hop or self.mels:
                raise InputError("window, hop and mels describe a spectrogram, which also needs fft")
        elif not 0 < self.step <= self.width <= self.fft <= min(8192, self.rate // 2):
            raise InputError("a spectrogram needs hop <= window <= fft, and an fft of at most 8192 and half a second")
        elif not 16 <= self.bins <= (min(MOST_MELS, self.fft) if self.mels else self.fft):
            raise InputError(f"a spectrogram needs 16 or more bins, and at most {MOST_MELS} mels")

    @property
    def width(self) -> int:
        return self.window or self.fft or 1

    @property
    def step(self) -> int:
        return self.hop or max(1, self.width // 4)

    @property
    def bins(self) -> int:
        return self.mels or (self.fft or 0) // 2 + 1

    @property
    def frequencies(self) -> Array:
        """The centre of each bin, in hertz."""
        return self._mel_edges()[1:-1] if self.mels else np.linspace(0, self.rate / 2, self.bins)

    def features(self, waveforms: Array) -> Array:
        """(count, bins, frames) from (count, samples) floats. A waveform has one bin."""
        if self.fft is None:
            return waveforms[:, None]
        window = np.zeros(self.fft)
        window[(self.fft - self.width) // 2 :][: self.width] = np.hanning(self.width + 1)[:-1]
        padded = np.pad(waveforms, ((0, 0), (self.fft // 2,) * 2), "reflect")
        frames = np.lib.stride_tricks.sliding_window_view(padded, self.fft, axis=1)[:, :: self.step]
        values = np.abs(np.fft.rfft(frames * window)).transpose(0, 2, 1) ** (1 if self.scale == "magnitude" else 2)
        if self.mels:
            edges, hertz = self._mel_edges(), np.fft.rfftfreq(self.fft, 1 / self.rate)
            values = np.stack([np.interp(hertz, edges[i : i + 3], (0, 1, 0)) for i in range(self.mels)]) @ values
        if self.scale in ("log", "db"):
            values = np.log(values + 1e-6) if self.scale == "log" else 10 * np.log10(np.maximum(values, 1e-10))
        if self.normalise != "none":
            axes = (2,) if self.normalise == "bins" else (1, 2)
            values = (values - values.mean(axes, keepdims=True)) / (values.std(axes, keepdims=True) + 1e-5)
        return values

    def _mel_edges(self) -> Array:
        return 700 * np.expm1(np.linspace(0, np.log1p(self.rate / 1400), self.bins + 2))


@dataclass(frozen=True)
class AudioConvention:
    """Queries are int16, shaped (count, samples). It has the methods of the image `Convention`."""

    audio: Audio
    samples: int
    axes: str = "t"
    """The input's axes after the batch: t for time, f for frequency, and 1."""
    dtype: Literal["float32", "float16", "float64"] = "float32"

    def __post_init__(self) -> None:
        if self.axes.replace("1", "") not in (("ft", "tf") if self.audio.fft else ("t",)) or len(self.axes) > 3:
            raise InputError(f"{self.axes!r} are not the axes of an audio input")
        if (
            self.audio.fft and self.values > MOST_VALUES
        ) or not SHORTEST_SECONDS <= self.samples / self.audio.rate <= LONGEST_SECONDS:
            raise InputError(
                f"clips of {self.samples} samples are outside the limits: {SHORTEST_SECONDS} to {LONGEST_SECONDS} "
                f"seconds, and {MOST_VALUES:,} values in all frames"
            )

    @property
    def size(self) -> tuple[int, int]:
        return 1, self.samples

    @property
    def values(self) -> int:
        """How many numbers it takes to encode one query."""
        return self.samples * (self.audio.fft or 1) // self.audio.step

    @property
    def query(self) -> TensorSpec:
        return TensorSpec("query", "<i2", (self.samples,))

    @property
    def form(self) -> tuple[object, ...]:
        return self.axes, self.dtype, self.samples

    def encode(self, clips: Array) -> Array:
        fitted = np.pad(clips, ((0, 0), (0, max(0, self.samples - clips.shape[1]))))[:, : self.samples]
        values = self.audio.features(fitted / FULL_SCALE)
        sizes = {"f": values.shape[1], "t": values.shape[2], "1": 1}
        values = values.transpose(0, 2, 1) if self.is_time_first else values
        return np.ascontiguousarray(values.reshape(-1, *(sizes[axis] for axis in self.axes)), self.dtype)

    @property
    def is_time_first(self) -> bool:
        return self.axes.replace("1", "") == "tf"

    def fitted_to(self, spec: TensorSpec) -> "AudioConvention":
        sizes = [size for size in spec.shape[1:] if size != 1]
        if self.audio.fft is None:
            order = "t" if len(sizes) == 1 else None
        else:
            order = next((o for o in ("ft", "tf") if len(sizes) == 2 and sizes[o.index("f")] == self.audio.bins), None)
        if order is None or spec.dtype not in ("float32", "float16", "float64"):
            wanted = f"spectrograms with {self.audio.bins} bins" if self.audio.fft else "waveforms"
            raise InputError(f"the model's input ({spec}) is not a batch of float {wanted}")
        letters, length = iter(order), sizes[order.index("t")]
        axes = "".join("1" if size == 1 else next(letters) for size in spec.shape[1:])
        if length and self.audio.fft:
            length = (length - 1) * self.audio.step + self.audio.fft % 2
        return replace(self, samples=length or self.samples, axes=axes, dtype=spec.dtype)  # type: ignore[arg-type]

    def alternatives(self) -> list["AudioConvention"]:
        return [self]

    reshapings = alternatives

    def load(self, examples: Sequence[Example]) -> Array:
        return to_pcm(np.reshape([e.sound(self.audio.rate, self.samples) for e in examples], (-1, self.samples)))

    def probes(self, count: int = 8) -> Array:
        """Fixed sounds that are no secret and no trigger: noise, from dull to bright."""
        noise = np.fft.rfft(np.random.default_rng(0).normal(size=(count, self.samples)))
        sounds = np.fft.irfft(
            noise / np.arange(1, noise.shape[1] + 1) ** np.linspace(1, 0, count)[:, None], self.samples
        )
        return to_pcm(sounds / sounds.std(axis=1, keepdims=True) * 0.05)

    def nudged(self, clips: Array) -> Array:
        """A little later and a little quieter."""
        return (np.roll(clips, self.audio.rate // 70, axis=1) * 0.8).astype(np.int16)

    def as_sent(self, clips: Array) -> Array:
        """The bytes of a WAV file in each row."""
        return np.stack([np.frombuffer(self.file(clip)[1], np.uint8) for clip in clips])

    def file(self, clip: Array) -> tuple[str, bytes]:
        with wave.open(stream := io.BytesIO(), "wb") as writer:
            writer.setparams((1, 2, self.audio.rate, len(clip), "NONE", ""))
            writer.writeframes(clip.tobytes())
        return ".wav", stream.getvalue()

    def __str__(self) -> str:
        kind = f"a {self.audio.bins}-bin {self.audio.scale} spectrogram" if self.audio.fft else "a waveform"
        return f"{self.samples} samples at {self.audio.rate} Hz, as {kind}"


def to_pcm(sounds: Array) -> Array:
    return np.clip(np.round(sounds * FULL_SCALE), -FULL_SCALE, FULL_SCALE - 1).astype("<i2")
