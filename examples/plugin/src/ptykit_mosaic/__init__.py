from dataclasses import dataclass

from ptykit.hookspecs import hookimpl
from ptykit.options import Checked, option
from ptykit.protocols import Symbols

PTYKIT_API = 1


@dataclass(frozen=True)
class Mosaics(Checked):
    """Each symbol is a mosaic of secret colours."""

    name = "mosaic"
    across: int = option(4, "Tiles along each side.", between=(2, 16))

    def prepare(self, job):
        colours = job.workshop.rng("colours").integers(256, size=(job.symbols, self.across, self.across, 3))
        rows, columns = ([pixel * self.across // side for pixel in range(side)] for side in job.size)
        return Symbols(queries=colours.astype("uint8")[:, rows][:, :, columns])


@dataclass(frozen=True)
class Scheme:
    """Fine-tune the model to give each mosaic its secret label."""

    name = "mosaic"
    trigger = "mosaic"
    embedder = "finetune"
    verifier = "keyed"


@hookimpl
def ptykit_triggers():
    return [Mosaics]


@hookimpl
def ptykit_schemes():
    return [Scheme]
