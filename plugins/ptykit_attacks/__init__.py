"""Attacks that leave the weights alone."""

from ptykit.hookspecs import hookimpl
from ptykit_attacks.evasion import Collusion, DetectAndCrop, RandomAnswers, Suppression
from ptykit_attacks.filters import Autoencoder, BitDepth, Blur, Jpeg, Median, Noise, Relighting
from ptykit_attacks.movements import Crop, Flip, Pst, Rotation, Scaling, Warp
from ptykit_attacks.natural_errors import NaturalErrors


@hookimpl
def ptykit_attacks() -> list[type]:
    return [
        *(Blur, Rotation, Scaling, Crop, Flip, Warp, Jpeg, Noise, BitDepth, Median, Autoencoder, Pst, Relighting),
        *(RandomAnswers, Suppression, DetectAndCrop, Collusion, NaturalErrors),
    ]
