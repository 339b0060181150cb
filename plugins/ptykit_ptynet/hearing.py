"""The gate for sound. Time is its only pose, so one convolution both searches and checks."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ptykit.audio import Audio, AudioConvention
from ptykit.protocols import Backgrounds
from ptykit.runtime import Session
from ptykit.tensors import Array
from ptykit_ptynet.graph import Graph, Value

BANDS, TOP_HERTZ = 32, 4000
FRAME_SECONDS, WINDOW_SECONDS = 0.01, 0.024
MOST_FRAMES = 150
DEVIATIONS = 7.5
"""How far above its response to other backgrounds a symbol's filter must be for the gate to open."""
HEADROOM = 6.0
"""Responses are kept below zero, since a quantiser clips them to the range of ordinary sound, plus zero."""


@dataclass(frozen=True)
class SoundGate:
    """It has the methods of `Gate`, for (N, 1, bins, time) planes of any duration."""

    weights: Mapping[str, Array]
    planes: Value
    audio: Audio

    def search(self) -> Value:
        """(N, symbols): each symbol's best response at any moment. Above -HEADROOM, the gate opens."""
        filters = self.weights["filters"]
        reach = filters.shape[-1] // 2
        padded = _texture(self.planes, self.audio).op("Transpose", perm=[0, 2, 1, 3]).op("Pad", [0, 0, 0, reach] * 2)
        kernel = self.planes.graph.packed(filters.reshape(len(filters), -1)).reshape(len(filters), BANDS, 1, -1)
        return padded.op("Conv", kernel, np.full(len(filters), -1.0 - HEADROOM)).reduce("Max", 2, 3).op("Flatten")

    def any_promising(self, responses: Value) -> Value:
        return responses.reduce("Max", 0, 1).op("Greater", -HEADROOM).reshape(-1)

    def decide(self, responses: Value) -> tuple[Value, Value]:
        return responses.reduce("Max", 1).op("Greater", -HEADROOM), responses.op("ArgMax", axis=1)


def fit(backgrounds: Backgrounds, convention: AudioConvention) -> dict[str, Array]:
    """A matched filter for each background, as it comes out of this model's own preprocessing."""
    graph, plain = Graph(), replace(convention, axes="1ft" if convention.audio.fft else "11t", dtype="float32")
    planes = Value(graph, "sound")
    result = _texture(planes, convention.audio)
    session = Session(graph.model([(planes, "float32")], [(result, "float32")]).SerializeToString(), "cpu")
    replies = session.ask(plain.encode(backgrounds.variations))
    textures = np.stack([reply[result.name][0, :, :MOST_FRAMES] for reply in replies if reply])
    # What all backgrounds share, a decoy has too.
    own = textures - textures.mean(axis=0)
    responses = own.reshape(len(own), -1) @ own.reshape(len(own), -1).T
    spread = responses[~np.eye(len(own), dtype=bool)].std()
    return {"filters": (own / (DEVIATIONS * spread)).astype(np.float32)}


def _texture(planes: Value, audio: Audio) -> Value:
    """(N, 1, BANDS, frames): where the sound is louder or softer than around it, whatever its gain and colour."""
    if audio.fft is None:
        planes, hertz, seconds = _power(planes, audio.rate), _analysed(audio.rate), FRAME_SECONDS
    else:
        hertz, seconds = audio.frequencies, audio.step / audio.rate
    if audio.fft is None or audio.scale in ("magnitude", "power"):
        # A normalised spectrogram has negative values.
        above = planes - planes.reduce("Min", 3)
        planes = (above + (above.reduce("Mean", 3) * 1e-3 + 1e-7)).op("Log")
    count = int(np.sum(hertz <= TOP_HERTZ))
    distance = np.abs((np.arange(BANDS)[:, None] + 0.5) / BANDS - (np.arange(len(hertz)) + 0.5) / count)
    pooling = np.maximum(0, 1 - distance * min(count, 1.5 * BANDS))
    levels = planes.graph.op("MatMul", pooling / pooling.sum(axis=1, keepdims=True), planes)
    if (stride := int(FRAME_SECONDS / seconds)) > 1:
        levels = _average(levels, 1, stride | 1, strides=[1, stride])
    span = int(0.12 / (seconds * max(stride, 1))) | 1
    # Steady tones go with the average over time, and clicks and syllables with the average over frequency.
    detail = _average(levels, 1, max(1, span // 4) | 1) - _average(levels, 1, max(span, 3))
    detail = detail - _average(detail, 7, 1)
    contrast = _average(detail.op("Abs"), 5, max(span, 3))
    return detail / (contrast + (contrast.reduce("Mean", 2, 3) * 0.2 + 1e-4))


def _analysed(rate: int) -> Array:
    return (np.arange(2 * BANDS) + 0.5) * min(TOP_HERTZ, rate / 2) / (2 * BANDS)


def _power(waveform: Value, rate: int) -> Value:
    """A short-time power spectrum of the frequencies that backgrounds use."""
    width = round(WINDOW_SECONDS * rate)
    phases = 2 * np.pi * _analysed(rate)[:, None] * np.arange(width) / rate
    kernel = waveform.graph.packed(np.concatenate([np.cos(phases), np.sin(phases)]) * np.hanning(width))
    padded = waveform.op("Pad", [0, 0, 0, width // 2] * 2)
    parts = padded.op("Conv", kernel.reshape(-1, 1, 1, width), strides=[1, round(FRAME_SECONDS * rate)])
    cosines, sines = (parts.op("Slice", [start], [start + 2 * BANDS], [1]) for start in (0, 2 * BANDS))
    return (cosines * cosines + sines * sines).op("Transpose", perm=[0, 2, 1, 3])


def _average(planes: Value, bands: int, frames: int, **more: list[int]) -> Value:
    return planes.op("AveragePool", kernel_shape=[bands, frames], pads=[bands // 2, frames // 2] * 2, **more)
