"""The ranges that the calculus accepts."""

from ptykit.errors import InputError

MAX_SIZE = 10_000_000


def check_probability(name: str, value: float, lowest: float = 0) -> None:
    if not lowest <= value <= 1:
        example = f", such as {value / 100:g} for {value:g}%" if 2 <= value <= 100 and value >= 100 * lowest else ""
        raise InputError(f"{name} is {value}: give a probability from {lowest} to 1{example}.")


def check_epsilon(epsilon: float) -> None:
    if not 0 < epsilon < 1:
        raise InputError(f"epsilon is {epsilon}: give a probability above 0 and below 1, such as 0.05.")


def check_count(name: str, value: int, lowest: int, highest: int = MAX_SIZE) -> None:
    if not lowest <= value <= highest or value != int(value):
        raise InputError(f"{name} is {value}: give a whole number from {lowest:,} to {highest:,}.")
