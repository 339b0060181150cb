"""What every component must declare, and how lightly it must load."""

import dataclasses
import functools
import subprocess
import sys
from typing import Any

from ptykit.registry import Entry
from ptykit.testing.trials import require

HEAVY = ("torch", "onnx", "scipy", "matplotlib")


def check(entry: Entry) -> None:
    component: Any = entry.component
    # A dataclass without a docstring gets its signature for one.
    require(not entry.summary.startswith(f"{component.__name__}("), "it needs a docstring for ptykit plugins to show")
    require(component.__dataclass_params__.frozen, "it must be declared with @dataclass(frozen=True)")
    for option in dataclasses.fields(component):
        require(option.metadata.get("help"), f"its option {option.name} needs help; use ptykit.options.option")
    heavy = _heavy_imports(component.__module__)
    require(not heavy, f"loading {component.__module__} imports {heavy}, which slows every command; do so in a method")


@functools.cache
def _heavy_imports(module: str) -> str:
    code = f"import sys; sys.path = {sys.path!r}; import {module}; print(*sys.modules.keys() & {HEAVY})"
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.strip()
