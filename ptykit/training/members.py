"""Ordinary images by class, and how far triggers lie from them inside the model."""

import torch
from torch import Tensor
from torch.nn import functional

from ptykit.training.tuning import Tuning

FEWEST_MEMBERS = 4


class Members:
    """Ordinary images by the unmarked model's answer. A class that the data lacks gets those that come nearest."""

    def __init__(self, tuning: Tuning) -> None:
        self._tuning, self._inputs = tuning, tuning.ordinary.inputs
        logits = tuning.ordinary.targets
        self._counts = torch.bincount(logits.argmax(1), minlength=logits.shape[1]).clamp(FEWEST_MEMBERS)
        leads = logits - logits.logsumexp(1, keepdim=True)
        self._ranked = leads.topk(int(self._counts.max()), dim=0).indices

    def places(self, classes: Tensor) -> Tensor:
        """In `tuning.ordinary`, one image of each of these classes."""
        ranks = (self._tuning.trainer.uniform(len(classes)) * self._counts[classes]).long()
        return self._ranked[ranks, classes]

    def draw(self, classes: Tensor) -> Tensor:
        return self._inputs[self.places(classes)].float()

    def distance(self, features: Tensor, classes: Tensor) -> Tensor:
        """The mean cosine distance from features to those of an image of each class. Only the former get a gradient."""
        with torch.no_grad():
            _, (others,) = self._tuning.logits_and(self.draw(classes), [self._tuning.plan.features])
        return 1 - functional.cosine_similarity(features.flatten(1), others.flatten(1)).mean()
