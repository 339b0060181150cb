"""A uniform draw from a stream of unknown length and order."""

import hashlib
import heapq
import unicodedata
from typing import Generic, TypeVar

T = TypeVar("T")


class Draw(Generic[T]):
    """Keeps the `count` items whose names hash highest under the seed."""

    def __init__(self, count: int, seed: int) -> None:
        self.total = 0
        self._count = count
        self._seed = seed
        self._kept: list[tuple[bytes, int, T]] = []

    def offer(self, name: str, item: T) -> None:
        # macOS and Linux spell accented file names differently.
        text = f"{self._seed}/{unicodedata.normalize('NFC', name)}"
        rank = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=16).digest()
        self.total += 1
        push = heapq.heappush if len(self._kept) < self._count else heapq.heappushpop
        push(self._kept, (rank, self.total, item))

    def items(self) -> list[T]:
        return [item for _, _, item in sorted(self._kept, reverse=True)]
