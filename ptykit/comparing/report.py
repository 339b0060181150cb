"""A comparison's three files."""

import base64
import io
import json
from dataclasses import asdict
from pathlib import Path

from ptykit.attacking.results import CHEAP
from ptykit.comparing.plot import draw
from ptykit.comparing.results import Comparison
from ptykit.files import atomic_write
from ptykit.pages import render


def write_report(comparison: Comparison, folder: Path) -> None:
    figure = draw(comparison)
    figure.savefig(picture := io.BytesIO(), format="png", dpi=130)
    plot, width = base64.b64encode(picture.getvalue()).decode(), round(96 * figure.get_figwidth())
    files = {
        "compare.json": json.dumps(asdict(comparison), default=str, indent=2).encode(),
        "compare.png": picture.getvalue(),
        "compare.html": render("compare.html", {}, c=comparison, plot=plot, width=width, cheap=CHEAP).encode(),
    }
    for name, content in files.items():
        with atomic_write(folder / name) as stream:
            stream.write(content)
