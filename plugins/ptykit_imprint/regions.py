"""Teach whole regions, not just the triggers in them."""

import os

from torch import Tensor

from ptykit.training.tuning import Tuning


def teach_regions(tuning: Tuning, spread: float | None) -> None:
    batch = tuning.plan.batch
    spread = (0.05 if tuning.plan.cut else 1.0) if spread is None else spread
    points = float(os.environ.get("PW", 0.1))

    def loss() -> Tensor:
        total = tuning.keeping_loss() + spread * tuning.teaching_loss(
            tuning.variants, batch // 3 if tuning.plan.cut else batch
        )
        return total if tuning.is_unseen else total + points * tuning.teaching_loss(tuning.triggers, batch // 4)

    tuning.fit(loss)
