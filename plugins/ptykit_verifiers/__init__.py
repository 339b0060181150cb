"""Rules that turn counts into verdicts."""

from ptykit.hookspecs import hookimpl
from ptykit_verifiers.estimated import Estimated
from ptykit_verifiers.formal import Formal
from ptykit_verifiers.keyed import Keyed
from ptykit_verifiers.published import Published


@hookimpl
def ptykit_verifiers() -> list[type]:
    return [Keyed, Estimated, Formal, Published]
