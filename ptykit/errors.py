"""The errors that users see."""


class InputError(Exception):
    """Bad usage or bad input. The message is one line that names the cause and, where there is one, the remedy."""


class CheckError(Exception):
    """Something that ptykit made failed its own check, and was discarded."""


def first_line(error: BaseException) -> str:
    """A library's error, cut down to fit in one of our messages."""
    lines = str(error).strip().splitlines()
    return lines[0][:300] if lines else type(error).__name__
