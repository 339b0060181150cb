"""Time the threshold solver, and the search for a larger challenge. Run: python benchmarks/planning.py"""

import statistics
import time
from collections.abc import Callable

from ptykit.calculus import outcomes
from ptykit.calculus.attackers import Forgery, MarkedModel, Suppression
from ptykit.calculus.outcomes import Challenge
from ptykit.calculus.properties import Scenario
from ptykit.calculus.sizing import smallest_challenge
from ptykit.calculus.solver import solve

MODEL = MarkedModel(test_accuracy=0.9, trigger_accuracy=0.91, classes=10)
# Suppression's q, forgery's k, epsilon.
CASES = {
    "Table I": (0.8, 0.8, 0.05),
    "epsilon 2^-80": (0.8, 0.8, 2.0**-80),
    "robustness lowers N'": (0.9999, 0.05, 0.05),
    "no solution": (0.8, 0.9095, 0.05),
    "hardest known (k = accuracy, epsilon near 0.5)": (0.8, 0.91, 0.499999),
}


def median_ms(work: Callable[[Scenario, float], object], scenario: Scenario, epsilon: float, repeats: int) -> float:
    seconds = []
    for _ in range(repeats):
        outcomes._log_split.cache_clear()
        start = time.perf_counter()
        work(scenario, epsilon)
        seconds.append(time.perf_counter() - start)
    return 1000 * statistics.median(seconds)


def main() -> None:
    print("| Case | Size of each | Solution | Exact, ms | Normal, ms |\n|---|---|---|---|---|")
    for size in (10_000, 1_000_000):
        for name, (q, k, epsilon) in CASES.items():
            exact, normal = (
                Scenario(MODEL, Challenge(size, size), Suppression(q), Forgery(k), n) for n in (False, True)
            )
            times = " | ".join(f"{median_ms(solve, scenario, epsilon, 9):.1f}" for scenario in (exact, normal))
            found = solve(exact, epsilon)
            print(f"| {name} | {size:,} | {tuple(found) if found else 'none'} | {times} |")
    print("\n| Grown from | To | ms |\n|---|---|---|")
    for size, k in ((400, 0.88), (10_000, 0.905), (1_000_000, 0.9095)):
        scenario = Scenario(MODEL, Challenge(size, size), Suppression(0.8), Forgery(k))
        elapsed = median_ms(smallest_challenge, scenario, 0.05, 3)
        print(f"| {size:,} of each | {smallest_challenge(scenario, 0.05)} | {elapsed:.0f} |")


if __name__ == "__main__":
    main()
