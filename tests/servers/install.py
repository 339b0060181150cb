"""Build the servers' environments under .servers/. The tests do it on first use; run this file to do it up front."""

import os
import subprocess
import sys
import venv
from pathlib import Path

from filelock import FileLock

HERE = Path(__file__).resolve().parent
ENVIRONMENTS = HERE.parents[1] / ".servers"


def environment(name):
    """The Python of that server's own environment, which is rebuilt when its requirements change."""
    folder = ENVIRONMENTS / name
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    requirements = HERE / f"requirements-{name}.txt"
    stamp = folder / "installed.txt"
    wanted = f"{sys.version}\n{folder}\n{requirements.read_text()}"
    ENVIRONMENTS.mkdir(exist_ok=True)
    with FileLock(ENVIRONMENTS / f"{name}.lock"):
        if not stamp.exists() or stamp.read_text() != wanted:
            venv.create(folder, clear=True, symlinks=os.name != "nt")
            pip = [sys.executable, "-m", "pip", "--python", python, "--disable-pip-version-check"]
            subprocess.run([*pip, "install", "--quiet", "--no-deps", "--no-compile", "-r", requirements], check=True)
            stamp.write_text(wanted)
    return python


if __name__ == "__main__":
    for server in ("kserve", "mlflow"):
        print(environment(server))
