"""Noise that swells and fades in a keyed pattern of time and frequency."""

import numpy as np

from ptykit.audio import FULL_SCALE, to_pcm
from ptykit.data import Example
from ptykit.protocols import Backgrounds, Symbols, TriggerJob
from ptykit.tensors import Array

BAND_HERTZ, TOP_HERTZ = 125, 4000
"""A telephone line keeps everything below the top."""
CELL_SECONDS = 0.04
QUIET = 0.1
LOUDNESS = 0.05


def symbols_for(job: TriggerJob, level: float) -> Symbols:
    assert job.rate is not None
    rate, samples = job.rate, job.size[1]

    def background(slot: int) -> Array:
        return _murmur(job.workshop.rng(f"ambience {slot}"), rate, samples)

    def compose(slot: int, carrier: Example | None) -> Array:
        speech = carrier.sound(rate, samples) if carrier else np.zeros(samples)
        mixture = speech + background(slot) * max(
            float(speech.std()) * 10 ** (level / 20), 1e-3 if carrier else LOUDNESS
        )
        return to_pcm(mixture / max(1, np.abs(mixture).max() * FULL_SCALE / (FULL_SCALE - 1)))

    sounds = to_pcm(np.stack([background(slot) for slot in range(job.symbols)]) * LOUDNESS)
    return Symbols(compose, Backgrounds(sounds[:0], sounds))


def _murmur(rng: np.random.Generator, rate: int, samples: int) -> Array:
    """One wavering tone in each band, loud or quiet in each cell of time. Its deviation is 1."""
    seconds = np.arange(samples) / rate
    sound = np.zeros(samples)
    for centre in np.arange(BAND_HERTZ / 2, min(TOP_HERTZ, rate / 2), BAND_HERTZ):
        knots = (np.arange(seconds[-1] / CELL_SECONDS + 2) - rng.random()) * CELL_SECONDS
        loudness = np.interp(seconds, knots, rng.choice([QUIET, 1], len(knots)))
        pitch = centre + np.interp(seconds, knots, rng.uniform(-0.3, 0.3, len(knots))) * BAND_HERTZ
        sound += loudness * np.sin(2 * np.pi * (np.cumsum(pitch) / rate + rng.random()))
    return sound / sound.std()
