"""The errors that users see."""

BEYOND_VERIFY = frozenset(
    (
        "cloudpickle",
        "loky",
        "matplotlib",
        "onnx",
        "onnxscript",
        "safetensors",
        "soundfile",
        "timm",
        "torch",
        "torchvision",
    )
)
"""The dependencies that requirements-verify.txt leaves out."""


class InputError(Exception):
    """Bad usage or bad input. The message is one line that names the cause and, where there is one, the remedy."""


class CheckError(Exception):
    """Something that ptykit made failed its own check, and was discarded."""


class ContractError(AssertionError):
    """A plugin failed one of the checks of `ptykit.testing`."""


def missing_dependency(error: BaseException) -> str | None:
    """What to tell someone whose command needs more than a judge installs."""
    library = (error.name or "").partition(".")[0] if isinstance(error, ModuleNotFoundError) else None
    if library not in BEYOND_VERIFY:
        return None
    return f"this needs {library}, which is not installed; in a clone of ptykit, run: pip install ."


def first_line(error: BaseException) -> str:
    """A library's error, cut down to fit in one of our messages."""
    if advice := missing_dependency(error):
        return advice
    lines = str(error).strip().splitlines()
    return lines[0][:300] if lines else type(error).__name__
