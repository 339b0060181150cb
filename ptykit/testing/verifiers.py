"""The contracts of verifiers."""

import math
from collections.abc import Mapping
from typing import Any

from ptykit.protocols import Count, Tally, Verdict
from ptykit.registry import Settings
from ptykit.runtime import Session
from ptykit.significance import DEFAULT_LEVEL
from ptykit.testing import bench
from ptykit.testing.marks import check_innocents
from ptykit.testing.trials import Trial, require
from ptykit.workflows.verify import verify


def check(name: str, settings: Mapping[str, Any], trial: Trial) -> None:
    wrapped = bench.marked(trial)
    suspect = Session(wrapped.files[0], "cpu")
    first, again = (verify(suspect, key=wrapped.key, verifier=name, settings=settings) for _ in range(2))
    require(first.verdict is Verdict.VERIFIED, f"it does not verify a model marked by {trial.scheme}: {first.reason}")
    require(first == again, "the same counts give another decision")
    check_innocents(wrapped.key, verifier=name, settings=settings)

    verifier = Settings(settings).make("verifier", name)
    if getattr(verifier, "estimates", False):
        counts = Count(100, 100), Count(7, 64, 35), Count(0, 0)
        constant = Tally(*counts, 10, None, math.log10(DEFAULT_LEVEL), forgery_rate=0, schemes=(trial.scheme,))
        require(
            verifier.decide(constant).verdict is not Verdict.VERIFIED,
            "it accuses a model that always gives the one target of a mark; check tally.tests.passed",
        )
