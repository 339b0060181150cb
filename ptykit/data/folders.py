"""A folder of images, or a folder of class folders."""

import contextlib
import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from ptykit.data.draw import Draw
from ptykit.data.examples import FORMATS, SOUND_SUFFIXES, SUFFIXES, Example, Sample
from ptykit.errors import InputError

CLUTTER = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}
TRAINING_SPLITS = {"train", "training"}
OTHER_SPLITS = {"val", "valid", "validation", "dev", "eval", "test", "testing"}


def sample_folder(root: Path, count: int, seed: int, sounds: bool | None) -> Sample:
    folders = sorted(entry.name for entry in _entries(str(root)) if entry.is_dir())
    lowered = {name.lower() for name in folders}
    # A lone "train" among other names is the vehicle.
    if lowered & TRAINING_SPLITS and lowered & OTHER_SPLITS:
        raise InputError(f"{root} holds splits, not classes; give one of them, such as {root / folders[0]}")

    everything, filed = Draw[str](count, seed), Draw[str](count, seed)
    suffixes = SOUND_SUFFIXES if sounds else SUFFIXES
    for name in _file_names(str(root), "", frozenset(), suffixes):
        everything.offer(name, name)
        if "/" in name:
            filed.offer(name, name)
    if not everything.total:
        if sounds is None:
            with contextlib.suppress(InputError):
                return sample_folder(root, count, seed, sounds=True)
        if sounds:
            raise InputError(f"{root} holds no sounds; ptykit reads {', '.join(SOUND_SUFFIXES)}")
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


def _file_names(folder: str, prefix: str, above: frozenset[str], suffixes: tuple[str, ...]) -> Iterator[str]:
    """Relative paths, one at a time: os.walk would hold a whole folder's listing."""
    real = os.path.realpath(folder)
    if real in above:  # A link back to a parent.
        return
    for entry in _entries(folder):
        if entry.is_dir():
            yield from _file_names(entry.path, f"{prefix}{entry.name}/", above | {real}, suffixes)
        elif entry.name.lower().endswith(suffixes) and entry.is_file():
            yield prefix + entry.name


def _entries(folder: str) -> Iterator[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        yield from (entry for entry in entries if not entry.name.startswith(".") and entry.name not in CLUTTER)
