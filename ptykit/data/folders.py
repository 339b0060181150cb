"""A folder of images, or a folder of class folders."""

import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from ptykit.data.draw import Draw
from ptykit.data.examples import FORMATS, SUFFIXES, Example, Sample
from ptykit.errors import InputError

CLUTTER = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}
TRAINING_SPLITS = {"train", "training"}
OTHER_SPLITS = {"val", "valid", "validation", "dev", "eval", "test", "testing"}


def sample_folder(root: Path, count: int, seed: int) -> Sample:
    folders = sorted(entry.name for entry in _entries(str(root)) if entry.is_dir())
    lowered = {name.lower() for name in folders}
    # A lone "train" among other names is the vehicle.
    if lowered & TRAINING_SPLITS and lowered & OTHER_SPLITS:
        raise InputError(f"{root} holds splits, not classes; give one of them, such as {root / folders[0]}")

    everything, filed = Draw[str](count, seed), Draw[str](count, seed)
    for name in _image_names(str(root), "", frozenset()):
        everything.offer(name, name)
        if "/" in name:
            filed.offer(name, name)
    if not everything.total:
        raise InputError(f"{root} holds no images; ptykit reads {', '.join(FORMATS)}")

    # A preview beside class folders is a stray, and so are a few subfolders among loose photos.
    if len(folders) < 2 or 2 * filed.total <= everything.total:
        return Sample([Example(root / name) for name in everything.items()], everything.total)
    class_names = tuple(unicodedata.normalize("NFC", folder) for folder in folders)
    label_of = {folder: label for label, folder in enumerate(folders)}
    labelled = ((name, label_of[name.partition("/")[0]]) for name in filed.items())
    return Sample(
        [Example(root / name, label, class_names[label]) for name, label in labelled], filed.total, class_names
    )


def _image_names(folder: str, prefix: str, above: frozenset[str]) -> Iterator[str]:
    """Relative paths, one at a time: os.walk would hold a whole folder's listing."""
    real = os.path.realpath(folder)
    if real in above:  # A link back to a parent.
        return
    for entry in _entries(folder):
        if entry.is_dir():
            yield from _image_names(entry.path, f"{prefix}{entry.name}/", above | {real})
        elif entry.name.lower().endswith(SUFFIXES) and entry.is_file():
            yield prefix + entry.name


def _entries(folder: str) -> Iterator[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        yield from (entry for entry in entries if not entry.name.startswith(".") and entry.name not in CLUTTER)
