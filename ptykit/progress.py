"""Progress bars, on stderr and only for work that takes a while."""

from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    from tqdm import tqdm

    # disable=None turns the bar off when stderr is not a terminal.
    return tqdm(items, desc=description, total=total, delay=1, leave=False, disable=None)
