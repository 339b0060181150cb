"""Attacks that change or copy the weights."""

from ptykit.hookspecs import hookimpl


@hookimpl
def ptykit_attacks() -> list[type]:
    return []
