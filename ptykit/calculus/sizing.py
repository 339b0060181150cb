"""How far a challenge has to grow before thresholds exist."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from itertools import count
from typing import NamedTuple

from ptykit.calculus.limits import MAX_SIZE
from ptykit.calculus.outcomes import Challenge
from ptykit.calculus.properties import Scenario
from ptykit.calculus.solver import solve

# Thresholds are whole numbers, so a size can work where the next few do not, and bisection can stop too high.
# A few exhaustive looks this far below the best size found recover most of that, in bounded time.
WINDOW = 32
_WIDE_LOOKS = 3


class _Growth(NamedTuple):
    total: int
    tests: int


def smallest_challenge(scenario: Scenario, epsilon: float) -> Challenge | None:
    """The scenario's challenge with the fewest trials added that make it solvable. None if MAX_SIZE each is too few.

    The result is always solvable, and is not with one added trial of either kind taken away. It is proved to be the
    smallest only if it adds at most WINDOW trials.
    """
    start = scenario.challenge

    def grown(growth: _Growth) -> Challenge:
        return Challenge(
            min(start.test_size + growth.tests, MAX_SIZE),
            min(start.trigger_size + growth.total - growth.tests, MAX_SIZE),
        )

    @cache
    def works(growth: _Growth) -> bool:
        return solve(replace(scenario, challenge=grown(growth)), epsilon) is not None

    doublings = (_Growth(2 * each, each) for each in (0, *(2**power for power in range(MAX_SIZE.bit_length() + 1))))
    best = next(filter(works, doublings), None)
    if best is None:
        return None
    best = _best_split(best, works)
    for look in count():
        wide = look < _WIDE_LOOKS or best.total <= WINDOW
        smaller = next(filter(works, _just_below(best, WINDOW if wide else 1)), None)
        if smaller is None:
            break
        best = _best_split(smaller, works) if wide else smaller
    return grown(best)


def _best_split(best: _Growth, works: Callable[[_Growth], bool]) -> _Growth:
    """Bisect on the total for several shares of test inputs, closing in on the best share."""
    step, reach = 1 / 8, 8
    while step * best.total >= 1:
        centre = best.tests / best.total
        for share in sorted({min(max(centre + offset * step, 0), 1) for offset in range(-reach, reach + 1)}):
            best = _lowest_total(share, best, works)
        step, reach = step / 2, 2
    return best


def _lowest_total(share: float, best: _Growth, works: Callable[[_Growth], bool]) -> _Growth:
    def split(total: int) -> _Growth:
        return _Growth(total, round(share * total))

    if best.total == 0 or not works(split(best.total - 1)):
        return best
    return split(bisect_left(range(best.total - 1), True, key=lambda total: works(split(total))))


def _just_below(best: _Growth, reach: int) -> Iterator[_Growth]:
    for total in range(max(best.total - reach, 0), best.total):
        for tests in range(max(best.tests - reach, 0), min(best.tests + reach, total) + 1):
            yield _Growth(total, tests)
