"""Write a plugin package to start from."""

import importlib.util
import os
import re
from pathlib import Path
from string import Template

import ptykit_assets
from ptykit.errors import InputError
from ptykit.files import staging
from ptykit.hookspecs import API_VERSION
from ptykit.registry import installed

LONGEST_NAME = 40


def new_plugin(name: str, output: str | Path | None = None) -> Path:
    """Write an installable package with a scheme, an attack and tests, by default as the folder ptykit-NAME."""
    if len(name) > LONGEST_NAME or not re.fullmatch(r"[a-z][a-z0-9]*(-[a-z0-9]+)*", name):
        raise InputError(
            f"a plugin's name has up to {LONGEST_NAME} lower-case letters, digits and hyphens, as in my-scheme; "
            f"{name[: 2 * LONGEST_NAME]!r} does not"
        )
    for entry in installed().entries.values():
        if entry.name in (name, f"{name}-dim"):
            raise InputError(f"the {entry.kind} name {entry.name!r} is taken by {entry.package}; choose another")
    if name == "new" or importlib.util.find_spec(_module(name)):
        raise InputError(f"the name {name!r} is in use, by a command or an installed module; choose another")
    folder = Path(output or f"ptykit-{name}").expanduser()
    if os.path.lexists(folder):
        raise InputError(f"{folder} exists; give a new folder with -o")

    folder.parent.mkdir(parents=True, exist_ok=True)
    with staging(folder.parent) as scratch:
        for path, text in scaffold(name).items():
            (file := scratch / "draft" / path).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text, "utf-8")
        (scratch / "draft").rename(folder)
    return folder


def scaffold(name: str) -> dict[str, str]:
    """The text of each file, by its path in the package's folder."""
    root, files = Path(ptykit_assets.__file__).with_name("scaffold"), {}
    for template in sorted(root.rglob("*.in")):
        path = template.relative_to(root).with_suffix("").as_posix().replace("MODULE", _module(name))
        files[path] = Template(template.read_text("utf-8")).substitute(name=name, module=_module(name), api=API_VERSION)
    return files


def _module(name: str) -> str:
    return f"ptykit_{name.replace('-', '_')}"
