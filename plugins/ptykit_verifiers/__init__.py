"""Rules that turn counts into verdicts."""

from ptykit.hookspecs import hookimpl
from ptykit_verifiers.formal import Formal
from ptykit_verifiers.keyed import Keyed


@hookimpl
def ptykit_verifiers() -> list[type]:
    return [Keyed, Formal]
