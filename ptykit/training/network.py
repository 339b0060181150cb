"""An ONNX classifier as a torch module from pixels to logits."""

import copy
from collections.abc import Sequence

import onnx
import torch
from torch import Tensor, nn

from ptykit.convention import FLOATS, Convention
from ptykit.interface import Interface
from ptykit.training.editing import fold_constants, nodes_in, reads, store, stored_in
from ptykit.training.interpreter import Interpreter
from ptykit.training.layers import FLOATS as FLOAT_TYPES
from ptykit.training.layers import learned, untie
from ptykit.training.spatial import Unsupported

LUMA = 0.299, 0.587, 0.114
REARRANGING = ("Transpose", "Reshape", "Unsqueeze", "Squeeze", "Cast")


class Network(nn.Module):
    """Takes RGB planes from 0 to 1, (count, 3, height, width), and gives logits, whatever the file's own conventions.

    It takes `model` over and folds its constants. With `intact`, what it exports is still `model` as it came, but for
    the weights' values. It starts in evaluation mode, in which batch norms are frozen.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, model: onnx.ModelProto, interface: Interface, intact: bool = False) -> None:
        super().__init__()
        scored = [output for output in interface.outputs if output.kind != "label"]
        if not isinstance(interface.convention, Convention):
            raise Unsupported("sound as its input", "use a model of images")
        if not scored:
            raise Unsupported("a bare label as its output", "export it with its scores")
        self.interface, self.output, self.convention = interface, scored[0], interface.convention
        self._exported = model
        if intact:
            self.model, trainable = _working_copy(model)
        else:
            self.model = fold_constants(model)
            untie(model.graph)
            trainable = learned(model.graph)
        self.graph = Interpreter(self.model, trainable)
        for name in "mean", "std":
            self.register_buffer(name, torch.tensor(getattr(self.convention, name)).reshape(-1, 1, 1))
        # Convolutions and pooling are about a third faster this way.
        for kernel in (tensor for tensor in self.parameters() if tensor.ndim == 4):
            kernel.data = kernel.data.to(memory_format=torch.channels_last)
        self.eval()

    def forward(self, pixels: Tensor) -> Tensor:
        return self.as_logits(self.values(pixels, [self.output.name])[0])

    def as_logits(self, output: Tensor) -> Tensor:
        rows = output.reshape(len(output), -1).float()
        if rows.shape[1] == 1:
            rows = torch.cat([1 - rows if self.output.kind == "probability" else 0 * rows, rows], 1)
        return rows.clamp_min(1e-30).log() if self.output.kind.startswith("probab") else rows

    def values(self, pixels: Tensor, names: Sequence[str], start: str | None = None) -> list[Tensor]:
        """Values inside the graph, each with the batch as its first axis. With `start`, `pixels` is that value."""
        batch = pixels if start else self._encode(pixels)
        if not (length := self.interface.input.shape[0]):
            return self.graph(batch, wanted=names, start=start)
        filled = batch[torch.arange(len(batch) + -len(batch) % length) % len(batch)]
        pieces = zip(*(self.graph(piece, wanted=names, start=start) for piece in filled.split(length)), strict=True)
        return [torch.cat([v if v.shape[:1] == (length,) else v[None] for v in each])[: len(batch)] for each in pieces]

    def export(self) -> onnx.ModelProto:
        """The same graph, with the weights as they are now."""
        constants = stored_in(self._exported.graph)
        for name, tensor in self.graph.tensors().items():
            if name in constants and constants[name].data_type in FLOAT_TYPES:
                store(constants[name], tensor.detach().cpu().numpy())
        return self._exported

    def _encode(self, pixels: Tensor) -> Tensor:
        """`Convention.encode`, with a gradient. Integer inputs stay floats for its sake."""
        convention = self.convention
        if convention.channels == "grey":
            pixels = (pixels * pixels.new_tensor(LUMA)[:, None, None]).sum(1, keepdim=True)
        planes = (pixels - self.mean) / self.std
        if convention.dtype not in FLOATS:
            planes = planes + (planes.round() - planes).detach()
        planes = planes.flip(1) if convention.channels == "bgr" else planes
        planes = planes.double() if convention.dtype == "float64" else planes
        return {"nchw": planes, "nhwc": planes.permute(0, 2, 3, 1), "nhw": planes[:, 0]}[convention.layout]


def _working_copy(model: onnx.ModelProto) -> tuple[onnx.ModelProto, set[str]]:
    """A folded copy, and those of its learned constants that can be written back: no folded node has read them."""
    weights = {
        name for name, tensor in stored_in(model.graph).items() if tensor.data_type in FLOAT_TYPES and tensor.dims
    }
    folded = fold_constants(copy.deepcopy(model), lambda node: node.op_type in REARRANGING and node.input[0] in weights)
    constants = stored_in(folded.graph)
    baked = {name for node in nodes_in(model.graph) if node.output[0] in constants for name in reads(node)}
    return folded, (learned(folded.graph) & weights) - baked
