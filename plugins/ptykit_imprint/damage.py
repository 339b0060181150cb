"""Teach the triggers to damaged copies of the model too, so that the mark rests on its large weights."""

import functools

from torch import Tensor

from ptykit.training.layers import weights_in
from ptykit.training.substitution import Substitution
from ptykit.training.tuning import Pool, Tuning

MOST_COPIES, FEWEST_COPIES, PRODUCTS = 16, 4, 5e11
LEAST_PRUNED, MOST_PRUNED = 0.2, 0.7
SAMPLED_WEIGHTS = 10_000


class Damaged:
    """Each copy has lost another share of every layer's smallest weights."""

    def __init__(self, tuning: Tuning) -> None:
        self._tuning, self._model, tensors = tuning, Substitution(tuning), tuning.network.graph.tensors()
        self._weights = {weight.name: tensors[weight.name] for weight in weights_in(tuning.network.model.graph)}
        count = max(FEWEST_COPIES, min(MOST_COPIES, int(PRODUCTS / tuning.plan.products / len(tuning.labels))))
        self._cutoffs = [{name: self._cutoff(tensor) for name, tensor in self._weights.items()} for _ in range(count)]
        cache = functools.partial(tuning.cache, tuning.queries.split(tuning.plan.batch), len(tuning.labels))
        self._pools = [Pool(self._model.run(cache, self._pruned(copy, False)), tuning.labels) for copy in range(count)]

    def loss(self, count: int) -> Tensor:
        copy = self._tuning.trainer.step % len(self._pools)
        return self._model.run(lambda: self._tuning.teaching_loss(self._pools[copy], count), self._pruned(copy, True))

    def _cutoff(self, tensor: Tensor) -> float:
        sizes = tensor.detach().flatten()[:: 1 + tensor.numel() // SAMPLED_WEIGHTS].abs()
        return float(sizes.quantile(self._tuning.rng.uniform(LEAST_PRUNED, MOST_PRUNED)))

    def _pruned(self, copy: int, is_trained: bool) -> dict[str, Tensor]:
        """The trained weights, or the frozen ones."""
        weights = ((name, tensor) for name, tensor in self._weights.items() if tensor.requires_grad == is_trained)
        return {name: tensor * (tensor.detach().abs() >= self._cutoffs[copy][name]) for name, tensor in weights}
