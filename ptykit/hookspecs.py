"""The hooks that a plugin may implement. Each returns classes; the host makes the instances."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pluggy

if TYPE_CHECKING:
    from ptykit.attacking.protocol import Attack
    from ptykit.protocols import Embedder, Scheme, Trigger, Verifier
    from ptykit.suspects.endpoint import Endpoint

API_VERSION = 1
"""It rises when a change would break plugins. A plugin declares the one that it was written for as `PTYKIT_API`."""

hookspec = pluggy.HookspecMarker("ptykit")
hookimpl = pluggy.HookimplMarker("ptykit")


@hookspec
def ptykit_triggers() -> list[type[Trigger]]:
    """Ways to make a mark's secret queries."""
    raise NotImplementedError


@hookspec
def ptykit_embedders() -> list[type[Embedder]]:
    """Ways to make a model answer those queries with their labels."""
    raise NotImplementedError


@hookspec
def ptykit_verifiers() -> list[type[Verifier]]:
    """Rules that turn the host's counts into a verdict."""
    raise NotImplementedError


@hookspec
def ptykit_attacks() -> list[type[Attack]]:
    """Things that a thief might do to a marked model."""
    raise NotImplementedError


@hookspec
def ptykit_schemes() -> list[type[Scheme]]:
    """Named combinations of a trigger, an embedder and a verifier. Each gets a flag on `ptykit wrap`."""
    raise NotImplementedError


@hookspec
def ptykit_endpoints() -> list[type[Endpoint]]:
    """Serving protocols that `ptykit verify URL` can speak."""
    raise NotImplementedError
