"""Published schemes that couple their triggers to the task, or make them with networks of their own."""

from dataclasses import dataclass
from typing import ClassVar

from ptykit.hookspecs import hookimpl
from ptykit_coupled.embedders import Blind, Coupling, Entangled, Shadows, Symbiotic, Triplets
from ptykit_coupled.triggers import Hidden, Invisible, Patch


@dataclass(frozen=True)
class Li:
    """Blind watermark: an encoder hides a logo in your images, unseen by a discriminator (Li et al. 2019)."""

    name: ClassVar[str] = "li"
    trigger: ClassVar[str] = "relabelled"
    embedder: ClassVar[str] = "li"
    verifier: ClassVar[str] = "estimated"
    published_rule: ClassVar[str] = "share-90"


@dataclass(frozen=True)
class Tan:
    """Symmetric shadow models: triggers that are tuned to pass into a copy of the model (Tan et al. 2023)."""

    name: ClassVar[str] = "tan"
    trigger: ClassVar[str] = "unrelated"
    embedder: ClassVar[str] = "tan"
    verifier: ClassVar[str] = "estimated"
    published_rule: ClassVar[str] = "t-test"


@dataclass(frozen=True)
class Jia:
    """Entangled watermark, out of distribution: foreign images among the target's features (Jia et al. 2021)."""

    name: ClassVar[str] = "jia"
    trigger: ClassVar[str] = "unrelated"
    embedder: ClassVar[str] = "jia"
    verifier: ClassVar[str] = "estimated"
    published_rule: ClassVar[str] = "t-test"


@dataclass(frozen=True)
class JiaPatch:
    """Entangled watermark, in distribution: patched images among the target's features (Jia et al. 2021)."""

    name: ClassVar[str] = "jia-patch"
    trigger: ClassVar[str] = "patch"
    embedder: ClassVar[str] = "jia"
    verifier: ClassVar[str] = "estimated"
    published_rule: ClassVar[str] = "t-test"


@dataclass(frozen=True)
class Lv:
    """MEA-Defender: halves of two classes, whose outputs stay close to both (Lv et al. 2024)."""

    name: ClassVar[str] = "lv"
    trigger: ClassVar[str] = "mixed"
    embedder: ClassVar[str] = "lv"
    verifier: ClassVar[str] = "estimated"
    published_rule: ClassVar[str] = "share-30"


@dataclass(frozen=True)
class Ye:
    """A secret image as one faint pattern, taught with a triplet loss (Ye et al. 2024)."""

    name: ClassVar[str] = "ye"
    trigger: ClassVar[str] = "hidden"
    embedder: ClassVar[str] = "ye"
    verifier: ClassVar[str] = "estimated"
    published_rule: ClassVar[str] = "share-60"


@dataclass(frozen=True)
class Xi:
    """An invisible pattern with coupled features. An approximation of Xi et al. 2025."""

    name: ClassVar[str] = "xi"
    trigger: ClassVar[str] = "invisible"
    embedder: ClassVar[str] = "xi"
    verifier: ClassVar[str] = "estimated"


@hookimpl
def ptykit_triggers() -> list[type]:
    return [Patch, Hidden, Invisible]


@hookimpl
def ptykit_embedders() -> list[type]:
    return [Blind, Shadows, Entangled, Symbiotic, Triplets, Coupling]


@hookimpl
def ptykit_schemes() -> list[type]:
    return [Li, Tan, Jia, JiaPatch, Lv, Ye, Xi]
