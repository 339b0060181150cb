"""Attacks that leave the weights alone."""

from ptykit.hookspecs import hookimpl
from ptykit_attacks.filters import Flip


@hookimpl
def ptykit_attacks() -> list[type]:
    return [Flip]
