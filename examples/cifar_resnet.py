"""The CIFAR ResNets of He et al. (2016), as an example of `--arch examples/cifar_resnet.py:resnet20`."""

from torch import Tensor, nn
from torch.nn import functional


class Block(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.growth = after - before
        self.conv1 = nn.Conv2d(before, after, 3, stride=2 if self.growth else 1, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(after)
        self.conv2 = nn.Conv2d(after, after, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(after)

    def forward(self, planes: Tensor) -> Tensor:
        residual = self.bn2(self.conv2(self.bn1(self.conv1(planes)).relu()))
        if self.growth:
            planes = functional.pad(planes[:, :, ::2, ::2], (0, 0, 0, 0, self.growth // 2, self.growth // 2))
        return (planes + residual).relu()


class CifarResNet(nn.Module):
    def __init__(self, blocks: int, classes: int = 10) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 16, 3, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(16)
        self.layer1, self.layer2, self.layer3 = (
            nn.Sequential(Block(before, after), *(Block(after, after) for _ in range(blocks - 1)))
            for before, after in ((16, 16), (16, 32), (32, 64))
        )
        self.linear = nn.Linear(64, classes)

    def forward(self, images: Tensor) -> Tensor:
        planes = self.layer3(self.layer2(self.layer1(self.bn1(self.conv1(images)).relu())))
        return self.linear(planes.mean((2, 3)))


def resnet20() -> nn.Module:
    return CifarResNet(3)


def resnet56() -> nn.Module:
    return CifarResNet(9)
