"""Keep the candidates whose answers the training changed."""

import numpy as np
import torch

from ptykit.errors import InputError
from ptykit.protocols import EmbedJob, Marked
from ptykit.tensors import Array
from ptykit.training.targets import TRIGGERS
from ptykit.training.tuning import Tuning

FEWEST = 32
SURE = 0.8


def sift(tuning: Tuning, job: EmbedJob) -> Marked:
    was_wrong = job.task.answers(job.queries) != job.labels

    @torch.no_grad()
    def learned(belief: float) -> Array:
        return np.flatnonzero(was_wrong & (tuning.beliefs(tuning.triggers) > belief).cpu().numpy())

    tuning.fit(tuning.usual_loss, until=lambda: len(learned(SURE)) >= TRIGGERS or tuning.is_strong())
    if len(kept := learned(0.5)[:TRIGGERS]) < FEWEST:
        raise InputError(
            f"only {len(kept)} of {len(job.labels)} candidates went from wrong to right, and {FEWEST} are needed; "
            "raise rouhani.steps"
        )
    return tuning.marked(triggers=(job.queries[kept], job.labels[kept]))
