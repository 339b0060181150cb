"""All that is needed to run attacks on one model and to measure them. It holds no master secret."""

from dataclasses import dataclass
from pathlib import Path

from ptykit.interface import Interface
from ptykit.judging.examination import Terms
from ptykit.marks import Copy, Mark
from ptykit.tensors import Array, Images


@dataclass(frozen=True)
class Docket:
    """A mark, cut loose from its key, with the label keys of only those copies that the thief holds."""

    text: bytes
    copies: tuple[Copy, ...]
    pixels: bytes
    terms: Terms

    @property
    def mark(self) -> Mark:
        return Mark(self.text, self.copies, lambda: self.pixels)


@dataclass(frozen=True)
class Benchmark:
    """Images that the thief never sees."""

    images: Images
    truths: Array
    """Their labels or, for want of those, the victim's answers."""
    victim_answers: Array
    labelled: bool
    least: int
    """How many are always used. The others settle whether an attack that beats the mark is cheap."""


@dataclass(frozen=True)
class Arena:
    name: str
    model: Path
    accomplices: tuple[Path, ...]
    interface: Interface
    image_seconds: float
    images: Images
    """The thief's."""
    labels: Array | None
    benchmark: Benchmark | None
    docket: Docket | None
    device: str
