"""Attacks that change or copy the weights.

`rewriting`, `retraining` and `copying` declare them and import nothing heavy. The other modules do the work.
"""

from ptykit.hookspecs import hookimpl
from ptykit_model_attacks import copying, retraining, rewriting


@hookimpl
def ptykit_attacks() -> list[type]:
    return [*rewriting.ATTACKS, *retraining.ATTACKS, *copying.ATTACKS]
