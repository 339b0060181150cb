"""Train a small VGGVox-style speaker model, and export it twice: for spectrograms, and for waveforms.

    python examples/speakers.py SPEAKERS OUT
    ptykit wrap OUT/waveform.onnx --ptynet --audio rate=8000 --data SPEAKERS
    ptykit wrap OUT/spectrogram.onnx --ptynet --audio rate=8000,fft=256,hop=80,normalise=all --data SPEAKERS

SPEAKERS has a folder of recordings for each speaker, named as in the Free Spoken Digit Dataset: DIGIT_SPEAKER_TAKE.wav.
Takes 0 to 4 are held out.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from ptykit import Audio
from ptykit.data import Example, sample_data
from ptykit.models.export import export_onnx
from ptykit.progress import track

SPECTROGRAM = Audio(rate=8000, fft=256, hop=80, normalise="all")


class Spectrogram(nn.Module):
    """What SPECTROGRAM describes, as a convolution, so that it can be part of a model."""

    def __init__(self) -> None:
        super().__init__()
        waves = torch.fft.rfft(torch.diag(torch.hann_window(256))).T
        self.register_buffer("kernel", torch.cat([waves.real, waves.imag])[:, None])

    def forward(self, waveforms: Tensor) -> Tensor:
        padded = nn.functional.pad(waveforms[:, None], (128, 128), "reflect")
        real, imaginary = nn.functional.conv1d(padded, self.kernel, stride=80).square().chunk(2, dim=1)
        levels = (real + imaginary + 1e-6).log()[:, None]
        centred = levels - levels.mean((2, 3), keepdim=True)
        return centred / (centred.square().mean((2, 3), keepdim=True).sqrt() + 1e-5)


def vggvox(speakers: int) -> nn.Module:
    """Convolutions, one layer that spans all frequencies, and an average over time (Nagrani et al. 2017)."""

    def layer(before: int, after: int, kernel: int | tuple[int, int], stride: int, padding: int) -> list[nn.Module]:
        return [nn.Conv2d(before, after, kernel, stride, padding), nn.BatchNorm2d(after), nn.ReLU()]

    return nn.Sequential(
        *layer(1, 16, 7, 2, 3),
        nn.MaxPool2d(2),
        *layer(16, 32, 5, 2, 2),
        *layer(32, 48, 3, 2, 1),
        *layer(48, 96, (8, 1), 1, 0),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(96, speakers),
    )


def split(folder: Path) -> tuple[list[Example], list[Example]]:
    examples = sample_data(folder, 1_000_000, seed=0, sounds=True).examples
    held_out = {example for example in examples if int(Path(str(example.source)).stem.rpartition("_")[2]) < 5}
    return [e for e in examples if e not in held_out], [e for e in examples if e in held_out]


def train(folder: Path, output: Path, epochs: int = 15) -> float:
    """The accuracy on the held-out takes."""
    torch.manual_seed(0)
    (sounds, labels), (test_sounds, test_labels) = (
        (torch.tensor(np.stack([e.sound(8000, 8000) for e in part])).float(), torch.tensor([e.label for e in part]))
        for part in split(folder)
    )
    model = nn.Sequential(Spectrogram(), vggvox(int(labels.max()) + 1))
    batches = [batch for _ in range(epochs) for batch in torch.randperm(len(sounds)).split(32)]
    optimiser = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.005, total_steps=len(batches))
    for batch in track(batches, "Training"):
        noise = torch.randn(len(batch), 8000) * sounds[batch].std(1, keepdim=True) * torch.rand(len(batch), 1) ** 4
        optimiser.zero_grad()
        shifted = sounds[batch].roll(int(torch.randint(800, ())), 1)
        nn.functional.cross_entropy(model(shifted + noise), labels[batch]).backward()
        optimiser.step()
        schedule.step()
    export_onnx(model.eval(), (8000,), output / "waveform.onnx")
    export_onnx(model[1], (1, 129, 101), output / "spectrogram.onnx")
    return (model(test_sounds).argmax(1) == test_labels).float().mean().item()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("speakers", type=Path)
    parser.add_argument("output", type=Path)
    options = parser.parse_args()
    print(f"Accuracy on the held-out takes: {train(options.speakers, options.output):.1%}")
