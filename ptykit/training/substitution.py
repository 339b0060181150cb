"""Run a model with some of its weights computed from other tensors."""

from collections.abc import Callable, Mapping
from typing import TypeVar

from torch import Tensor, nn
from torch.func import functional_call

from ptykit.training.tuning import Tuning

Result = TypeVar("Result")


class Substitution(nn.Module):
    def __init__(self, tuning: Tuning) -> None:
        super().__init__()
        self.graph = tuning.network.graph
        slots = {id(tensor): slot for slot, tensor in (*self.named_parameters(), *self.named_buffers())}
        trained = {id(tensor) for tensor in tuning.parameters}
        self.tensors = {name: tensor for name, tensor in self.graph.tensors().items() if id(tensor) in trained}
        """Those that are trained, by their names in the graph."""
        self._slots = {name: slots[id(tensor)] for name, tensor in self.graph.tensors().items()}

    def forward(self, work: Callable[[], Result]) -> Result:
        return work()

    def run(self, work: Callable[[], Result], values: Mapping[str, Tensor]) -> Result:
        """While `work` runs, the model has these values in place of its own, and gradients reach them."""
        return functional_call(self, {self._slots[name]: value for name, value in values.items()}, (work,))
