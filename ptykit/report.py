"""A verdict as one self-contained HTML page."""

import base64
import os
import shlex
from collections.abc import Iterable
from pathlib import Path

from ptykit.errors import InputError
from ptykit.files import atomic_write
from ptykit.marks import Mark
from ptykit.pages import render
from ptykit.pictures import contact_sheet
from ptykit.verification import Verification

SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")
SCALES = ("", " thousand", " million", " billion", " trillion")


def destination(report: str | Path, inputs: Iterable[object]) -> Path:
    """Checked before any query is spent."""
    path = Path(report).expanduser()
    sources = {Path(source).expanduser().resolve() for source in inputs if isinstance(source, str | Path)}
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir() or path.resolve() in sources:
        raise InputError(f"--report takes the name of an .html file to write, not {path.name!r}")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"cannot write to {folder}; choose another --report")
    return path


def write(path: Path, result: Verification, pictured: Mark | None) -> None:
    """The page leaves out the result's key and notes, which may hold local paths."""
    page = render(
        "report.html",
        {"odds": odds},
        r=result,
        rerun=_rerun(result),
        picture=pictured and base64.b64encode(contact_sheet(pictured, "s")).decode(),
    )
    try:
        with atomic_write(path, private=pictured is not None) as stream:
            stream.write(page.encode())
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}; the verdict was {result.verdict}") from error


def odds(log10: float) -> str:
    """What follows "once in", rounded down so that it never claims more than was shown."""
    digits = int(-log10 + 1e-9)
    first = int(10 ** (-log10 - digits) + 1e-6)
    if digits >= 3 * len(SCALES):
        return f"10{str(digits).translate(SUPERSCRIPTS)} times (1 followed by {digits:,} zeros)"
    return f"{first * 10 ** (digits % 3)}{SCALES[digits // 3]} times"


def _rerun(result: Verification) -> str:
    words = ["ptykit", "verify", _argument(result.suspect)]
    if evidence := result.evidence:
        words += ["--evidence", _argument(evidence.file)]
        words += ["--commitment", evidence.commitment] * evidence.commitment_compared
        words += ["--authority", "ROOT.pem"] * bool(evidence.timestamp and evidence.timestamp.trusted)
    else:
        words += ["--level", f"{10**result.log10_level:.6g}"]
        words += ["--verifier", result.verifier] if result.verifier not in (None, "keyed") else []
    return shlex.join(words)


def _argument(name: str) -> str:
    return f"./{name}" if name.startswith("-") else name
