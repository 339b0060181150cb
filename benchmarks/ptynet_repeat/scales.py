"""The hosts, and how much of the paper each scale repeats."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import audio
import common
import speed
from ptykit.models.export import export_onnx
from ptykit.models.load import load_torch

VIT = "google/vit-base-patch16-224"


@dataclass(frozen=True)
class Host:
    name: str
    """As the paper spells it, if it is one of the paper's."""
    task: Literal["CIFAR-10", "ImageNet", "speakers"]
    side: int = 224
    source: str = ""
    """A depth, a hub model, or one of torchvision's."""

    @property
    def wrap_options(self) -> dict[str, Any]:
        if self.task == "speakers":
            return {"audio": audio.FORMS["waveform"]}
        return {"mean": [0.5] * 3, "std": [0.5] * 3} if self.source == VIT else {}

    def export(self, data: Path, path: Path) -> None:
        if self.task == "speakers":
            audio.speakers.train(data / "speakers", path.parent)
            (path.parent / "waveform.onnx").replace(path)
            return
        if self.task == "CIFAR-10":
            module = common.cifar_resnet(data, int(self.source))
        elif "/" in self.source:
            module = load_torch(self.source).module
        else:
            from torchvision.models import get_model

            module = get_model(self.source, weights="DEFAULT").eval()
        export_onnx(module, (3, self.side, self.side), path)


RESNET20, RESNET56 = Host("ResNet20", "CIFAR-10", 32, "20"), Host("ResNet56", "CIFAR-10", 32, "56")
RESNET18 = Host("ResNet18", "ImageNet", source=common.RESNET18)
PAPER_HOSTS = (
    Host("AlexNet", "ImageNet", source="alexnet"),
    Host("VGG16", "ImageNet", source="vgg16"),
    RESNET18,
    Host("SqueezeNet", "ImageNet", source="squeezenet1_1"),
    Host("DenseNet", "ImageNet", source="densenet121"),
    Host("Inception", "ImageNet", 299, "inception_v3"),
)
TRANSFORMER, SPEAKERS = Host("ViT-B16", "ImageNet", source=VIT), Host("Small VGGVox", "speakers")


@dataclass(frozen=True)
class Scale:
    cifar: tuple[Host, ...] = (RESNET20, RESNET56)
    imagenet: tuple[Host, ...] = PAPER_HOSTS
    transformers: tuple[Host, ...] = (TRANSFORMER,)
    speakers: tuple[Host, ...] = (SPEAKERS,)
    trains_on_imagenet: bool = True
    """Whether the paper's recipe, the baselines and the attacks that train are run on ImageNet hosts."""
    symbols: int = common.SYMBOLS
    """For the paper's recipe. The default always has all of them."""
    epochs: int = speed.PAPER_EPOCHS
    samples: int = speed.PAPER_SAMPLES
    baseline_steps: int | None = None
    baseline_images: int = 20_000
    """Of CIFAR-10."""
    effort: float = 10
    """Of the attacks that train."""
    sizes: tuple[int, int] = (3000, 1024)
    """Test inputs and triggers, as far as the data goes."""
    imagenet_sizes: tuple[int, int] = (500, 512)

    def trains_on(self, host: Host) -> bool:
        return host.task == "CIFAR-10" or (host.task == "ImageNet" and self.trains_on_imagenet)

    def sizes_for(self, host: Host) -> tuple[int, int]:
        return self.imagenet_sizes if host.task == "ImageNet" else self.sizes

    @property
    def attacked(self) -> tuple[Host, ...]:
        return self.cifar[0], *self.imagenet

    @property
    def plotted(self) -> tuple[Host, ...]:
        """For curves, where the paper takes Inception."""
        return self.cifar[0], *self.imagenet[-1:]


SMALL = Scale(
    imagenet=(RESNET18,),
    transformers=(),
    trains_on_imagenet=False,
    symbols=4,
    epochs=4,
    samples=1280,
    baseline_steps=150,
    baseline_images=2500,
    effort=0.2,
    sizes=(500, 128),
    imagenet_sizes=(100, 64),
)
SMOKE = replace(
    SMALL,
    cifar=(RESNET20,),
    imagenet=(),
    speakers=(),
    epochs=1,
    samples=64,
    baseline_steps=2,
    effort=0.01,
    sizes=(8, 8),
)
SCALES = {"smoke": SMOKE, "small": SMALL, "full": Scale()}
