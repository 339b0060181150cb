"""Tells the forms of `--data` apart."""

import os
from pathlib import Path

from ptykit.data.arrays import sample_arrays
from ptykit.data.examples import Sample
from ptykit.data.folders import sample_folder
from ptykit.data.listings import sample_listing
from ptykit.errors import InputError

FORMS = "a folder of images, class folders, a folder with labels.csv, or an .npz file"


def sample_data(path: Path, count: int, seed: int, sounds: bool | None = None) -> Sample:
    """Draw at most `count` examples uniformly, in random order.

    The draw depends on the seed and the data alone, not on where the data lies or how the disk lists it, and a
    smaller draw is the start of a larger one. Memory does not grow with the number of images.
    `sounds` says whether a folder's sounds or its images are wanted; by default, sounds only if it has no images.
    """
    try:
        if path.is_dir():
            listing = _listing_in(path)
            return sample_listing(listing, count, seed) if listing else sample_folder(path, count, seed, sounds)
        if not path.exists():
            raise InputError(f"{path} does not exist; give {FORMS}")
        if path.suffix.lower() == ".npz":
            return sample_arrays(path, count, seed)
        if path.suffix.lower() == ".csv":
            return sample_listing(path, count, seed)
    except OSError as error:
        raise InputError(f"cannot read {error.filename or path}: {error.strerror or error}") from error
    raise InputError(f"{path} is not data that ptykit reads; give {FORMS}")


def _listing_in(folder: Path) -> Path | None:
    # Path.glob would hold the whole folder's names in memory.
    with os.scandir(folder) as entries:
        return max((Path(entry) for entry in entries if entry.name.lower() == "labels.csv"), default=None)
