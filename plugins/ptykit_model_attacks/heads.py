"""Train or replace the last layer. What comes before it is frozen meanwhile, so its features are computed only once."""

from dataclasses import replace

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from scipy.cluster import hierarchy
from torch import Tensor
from torch.nn import functional

from ptykit.attacking.protocol import NewModel, NotApplicable
from ptykit.interface import Output
from ptykit.tensors import Array
from ptykit.training.editing import drop_unused
from ptykit.training.layers import Layer, head_of
from ptykit_model_attacks.thief import Thief

STEPS, BATCH = 300, 256
TUNING_RATE, RETRAINING_RATE = 0.002, 0.3
TEMPERATURE = 2


def find_head(thief: Thief) -> Layer:
    network = thief.network
    head, classes = head_of(network.model.graph, network.output.name), network.interface.classes
    if head is None or max(2, head.weight.dims[head.unit_axis]) != classes or np.prod(head.weight.dims[2:]) > 1:
        raise NotApplicable("the model does not end in a linear layer with float weights")
    return head


def features_of(thief: Thief, head: Layer, pixels: Tensor) -> Tensor:
    """(count, features), averaged over whatever positions the head is applied to."""
    (values,) = thief.network.values(pixels, [head.source])
    values = values.movedim(1, -1) if head.node.op_type == "Conv" else values
    return values.reshape(len(pixels), -1, head.fan_in).mean(1)


def tune_head(thief: Thief) -> None:
    head = find_head(thief)
    (features,) = thief.observe(lambda pixels: [features_of(thief, head, pixels)])
    # A few passes, as in fine-tuning. Many more would only learn so small a sample by heart.
    _fit(thief, head, features, thief.labels, max(2, 5 * len(features) // BATCH), TUNING_RATE)


def smooth(thief: Thief, smoothing: float, rate: float) -> None:
    """The head is scaled down first. Otherwise training would wreck the features to flatten its sharp scores."""
    head, classes = find_head(thief), thief.network.interface.classes
    _, logits = _features_and_logits(thief, head)
    smoothed = functional.one_hot(thief.labels, classes) * (1 - smoothing) + smoothing / classes
    scales = torch.logspace(-2, 0, 40).tolist()
    scale = min(scales, key=lambda scale: functional.cross_entropy(logits * scale, smoothed).item())
    with torch.no_grad():
        for tensor in _parameters(thief, head):
            tensor *= scale
    thief.fine_tune(rate, smoothing=smoothing)


def retrain_head(thief: Thief) -> None:
    """The old head's probabilities teach far more in each image than a label does."""
    head = find_head(thief)
    features, logits = _features_and_logits(thief, head)
    _start_afresh(thief, head, features, (logits / TEMPERATURE).softmax(1), TEMPERATURE)


def transfer(thief: Thief, classes: int, rate: float) -> NewModel:
    head, interface = find_head(thief), thief.network.interface
    if classes > interface.classes:
        raise NotApplicable(f"the model's {interface.classes} classes cannot be grouped into {classes}")
    features, logits = _features_and_logits(thief, head)
    class_map = _groups(_matrix(thief, head).detach().cpu().numpy(), interface.classes, classes)
    mapping = thief.trainer.tensor(class_map)
    thief.labels = mapping[thief.labels]
    if classes != interface.classes:
        _replace_head(thief.network.model.graph, head, classes, interface.input.shape[0])
        thief.reopen(replace(interface, classes=classes, outputs=(Output("transferred", "logits", "float32"),)))
    _start_afresh(thief, find_head(thief), features, logits.softmax(1) @ functional.one_hot(mapping).to(logits))
    thief.fine_tune(rate)
    return replace(thief.loot(f"It has {classes} classes."), class_map=class_map)


def _features_and_logits(thief: Thief, head: Layer) -> tuple[Tensor, Tensor]:
    (features,) = thief.observe(lambda pixels: [features_of(thief, head, pixels)])
    return features, _logits(thief, head, features).detach()


def _matrix(thief: Thief, head: Layer) -> Tensor:
    """A view of the head's weights as (units, features)."""
    return thief.network.graph.tensors()[head.weight.name].movedim(head.unit_axis, 0).flatten(1)


def _parameters(thief: Thief, head: Layer) -> list[Tensor]:
    return [thief.network.graph.tensors()[tensor.name] for tensor in (head.weight, head.bias) if tensor]


def _logits(thief: Thief, head: Layer, features: Tensor) -> Tensor:
    rows = features @ _matrix(thief, head).T + sum(bias.flatten() for bias in _parameters(thief, head)[1:])
    return functional.pad(rows, (1, 0)) if rows.shape[1] == 1 else rows


def _start_afresh(thief: Thief, head: Layer, features: Tensor, targets: Tensor, temperature: float = 1) -> None:
    scale = 1 / (features.square().mean().sqrt().item() * head.fan_in**0.5 + 1e-12)
    with torch.no_grad():
        for tensor in _parameters(thief, head):
            tensor.copy_((thief.trainer.uniform(*tensor.shape) * 2 - 1) * scale)
    _fit(thief, head, features, targets, STEPS, RETRAINING_RATE, temperature)


def _fit(
    thief: Thief, head: Layer, features: Tensor, targets: Tensor, steps: int, rate: float, temperature: float = 1
) -> None:
    batches = thief.trainer.batches(len(features), min(BATCH, len(features)))

    def loss() -> Tensor:
        chosen = next(batches)
        return functional.cross_entropy(_logits(thief, head, features[chosen]) / temperature, targets[chosen])

    thief.trainer.fit(_parameters(thief, head), loss, steps=steps, rate=rate, relative=True, description="Last layer")


def _groups(rows: Array, before: int, after: int) -> Array:
    """A new class for each old one. Classes that the model finds alike are joined; if none are, all are renumbered."""
    if before == after:
        return np.roll(np.arange(before), 1)
    return hierarchy.cut_tree(hierarchy.linkage(rows, "ward"), after)[:, 0].astype(np.int64)


def _replace_head(graph: onnx.GraphProto, head: Layer, classes: int, batch: int | None) -> None:
    """All that came after the old head was built for its number of classes, and goes with it."""
    constants = {
        "transferred.shape": np.array([0, -1, head.fan_in]),
        "transferred.weight": np.zeros((head.fan_in, classes), np.float32),
        "transferred.bias": np.zeros(classes, np.float32),
    }
    rows = [helper.make_node("Reshape", ["transferred.float", "transferred.shape"], ["transferred.rows"])]
    rows.append(helper.make_node("Transpose", ["transferred.rows"], ["transferred.planes"], perm=[0, 2, 1]))
    if head.node.op_type == "Conv":
        rows = [helper.make_node("Identity", ["transferred.float"], ["transferred.planes"])]
    graph.node.extend(
        [
            helper.make_node("Cast", [head.source], ["transferred.float"], to=onnx.TensorProto.FLOAT),
            *rows,
            helper.make_node("GlobalAveragePool", ["transferred.planes"], ["transferred.pooled"]),
            helper.make_node("Flatten", ["transferred.pooled"], ["transferred.features"]),
            helper.make_node(
                "Gemm", ["transferred.features", "transferred.weight", "transferred.bias"], ["transferred"]
            ),
        ]
    )
    graph.initializer.extend(numpy_helper.from_array(values, name) for name, values in constants.items())
    del graph.output[:]
    graph.output.append(
        helper.make_tensor_value_info("transferred", onnx.TensorProto.FLOAT, [batch or "batch", classes])
    )
    drop_unused(graph)
