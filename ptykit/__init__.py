"""Watermark a classifier, and prove ownership from its answers alone."""

import importlib
from typing import TYPE_CHECKING, Any

from ptykit.errors import CheckError, InputError

if TYPE_CHECKING:
    from ptykit import keys
    from ptykit.audio import Audio
    from ptykit.guard import Guard
    from ptykit.marking.delivery import Wrapped
    from ptykit.protocols import Verdict
    from ptykit.verification import Verification
    from ptykit.workflows.attack import attack
    from ptykit.workflows.audit import audit
    from ptykit.workflows.challenge import challenge
    from ptykit.workflows.compare import compare
    from ptykit.workflows.gate import gate
    from ptykit.workflows.new_plugin import new_plugin
    from ptykit.workflows.plan import plan
    from ptykit.workflows.plugins import plugins
    from ptykit.workflows.verify import verify
    from ptykit.workflows.wrap import wrap

__all__ = [
    "Audio",
    "CheckError",
    "Guard",
    "InputError",
    "Verdict",
    "Verification",
    "Wrapped",
    "attack",
    "audit",
    "challenge",
    "compare",
    "gate",
    "keys",
    "new_plugin",
    "plan",
    "plugins",
    "verify",
    "wrap",
]

_TYPES = {
    "Audio": "audio",
    "Verdict": "protocols",
    "Verification": "verification",
    "Wrapped": "marking.delivery",
    "Guard": "guard",
}


def __getattr__(name: str) -> Any:
    """Each function's module loads on first use, which keeps `import ptykit` and `--help` quick."""
    if name not in __all__:
        raise AttributeError(f"module 'ptykit' has no attribute {name!r}")
    if name == "keys":
        return importlib.import_module("ptykit.keys")
    return getattr(importlib.import_module(f"ptykit.{_TYPES.get(name, f'workflows.{name}')}"), name)
