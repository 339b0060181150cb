"""Recipients' names, and the files that their copies go to."""

import itertools
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

from ptykit.errors import InputError

MOST_RECIPIENTS = 100_000
LONGEST_NAME = 200
SUFFIXES = (".onnx", ".pt2", ".pt", ".pth", ".safetensors")


def recipient_names(given: Sequence[str]) -> list[str]:
    """With no recipients there is one copy, the owner's, whose name is empty."""
    names = [unicodedata.normalize("NFC", name).strip() for name in ([given] if isinstance(given, str) else given)]
    if len(names) > MOST_RECIPIENTS:
        raise InputError(f"a mark can have at most {MOST_RECIPIENTS:,} recipients")
    seen: set[str] = set()
    for name in names:
        if not 0 < len(name) <= LONGEST_NAME or any(unicodedata.category(c) in ("Cc", "Cs") for c in name):
            raise InputError(f"a recipient's name needs 1 to {LONGEST_NAME} printable characters, unlike {name[:40]!r}")
        if name in seen:
            raise InputError(f"the recipient {name!r} is listed twice; a leak could not be traced to either")
        seen.add(name)
    return names or [""]


def destinations(path: Path, output: Path | None, recipients: list[str]) -> list[Path]:
    """Default names say nothing of a watermark, and never replace a file."""
    stem = path.stem if path.is_file() else (path.resolve() if path.exists() else path).name
    is_typed = output is not None and output.suffix[1:2].isalpha() and not output.is_dir()
    if output is not None and is_typed and output.suffix.lower() not in SUFFIXES:
        raise InputError(f"cannot write {output.suffix} files; end -o in .onnx, or in .pt2 for torch, or give a folder")
    if output is not None and output.suffix.lower() in SUFFIXES and not output.is_dir():
        if len(recipients) == 1:
            return [output]
        if output.suffix.lower() != ".onnx":
            raise InputError("copies for several recipients are written as ONNX; give -o a folder")
        folder, stem = output.parent, output.stem
    elif output is not None and output.exists() and not output.is_dir():
        raise InputError(f"{output} is a file; end -o in .onnx or .pt2, or give a folder")
    elif recipients == [""]:
        return [_unused((output or (path.parent if path.is_file() else Path())), f"{stem}-release", ".onnx")]
    else:
        folder = output or _unused(path.parent if path.is_file() else Path(), f"{stem}-copies", "")
    taken: set[str] = set()
    return [_unused(folder, f"{_shortened(stem)}-{_file_name(name)}", ".onnx", taken) for name in recipients]


def refuse_to_replace(files: Iterable[Path], precious: Iterable[Path]) -> None:
    kept = {path.resolve() for path in precious}
    for file in files:
        if file.resolve() in kept:
            raise InputError(f"writing {file} would replace the original model or the key; choose another -o")


def _unused(folder: Path, stem: str, suffix: str, taken: set[str] | None = None) -> Path:
    taken = set() if taken is None else taken
    # Starting from the count keeps many like names from taking quadratic time.
    names = itertools.chain([stem + suffix], (f"{stem}~{n}{suffix}" for n in itertools.count(max(2, len(taken) + 1))))
    name = next(name for name in names if name.casefold() not in taken and not (folder / name).exists())
    taken.add(name.casefold())
    return folder / name


def _file_name(recipient: str) -> str:
    """It never holds a tilde, so a numbered name cannot pass for another recipient's."""
    kept = "".join(c if unicodedata.category(c)[0] in "LMN" or c in "+_" else " " for c in recipient)
    return _shortened("-".join(kept.split())) or "copy"


def _shortened(text: str) -> str:
    return text.encode(errors="replace")[:100].decode(errors="ignore")
