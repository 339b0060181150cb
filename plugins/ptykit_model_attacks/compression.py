"""What anyone might do to make a model smaller or faster. Every layer is treated alike, wherever it is in the graph."""

import contextlib
import logging
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from ptykit.attacking.protocol import AttackJob, NewModel, NotApplicable
from ptykit.runtime import CPU, import_onnxruntime
from ptykit.training.editing import store
from ptykit.training.layers import layers_in, weights_in
from ptykit_model_attacks.precision import halve
from ptykit_model_attacks.stolen import is_quantised, open_stolen, save

CALIBRATION_IMAGES = 32


def prune(job: AttackJob, share: float, together: bool) -> NewModel:
    model = open_stolen(job)
    weights = weights_in(model.graph)
    if not weights:
        raise NotApplicable("the model has no layers with float weights")
    for group in [weights] if together else [[tensor] for tensor in weights]:
        values = np.concatenate([numpy_helper.to_array(tensor).ravel() for tensor in group])
        if count := round(share * values.size):
            values[np.argpartition(np.abs(values), count - 1)[:count]] = 0
        for tensor in group:
            part, values = np.split(values, [np.prod(tensor.dims)])
            store(tensor, part.reshape(tensor.dims))
    return NewModel(save(model, job))


def add_noise(job: AttackJob, deviation: float) -> NewModel:
    model, rng = open_stolen(job), np.random.default_rng(job.seed)
    for layer in {layer.weight.name: layer for layer in layers_in(model.graph)}.values():
        values = numpy_helper.to_array(layer.weight).astype(np.float32)
        # One deviation for a whole layer would drown its faint units, which a batch norm then magnifies.
        sizes = np.sqrt(np.square(values).mean(layer.input_axes, keepdims=True))
        store(layer.weight, values + deviation * sizes * rng.standard_normal(values.shape, np.float32))
    return NewModel(save(model, job))


def to_float16(job: AttackJob) -> NewModel:
    _refuse_quantised(model := open_stolen(job))
    halve(model.graph)
    return NewModel(save(model, job))


def to_int8(job: AttackJob, is_static: bool) -> NewModel:
    import_onnxruntime()
    from onnxruntime import quantization

    _refuse_quantised(model := open_stolen(job))
    if any(tensor.data_type != onnx.TensorProto.FLOAT for tensor in weights_in(model.graph)):
        raise NotApplicable("it needs a float32 model, so put it before float16")
    # As onnxruntime advises. Batch norms that stayed apart would be quantised as layers of their own.
    model = onnx.load(optimise(job, extended=False).path)
    path, kinds = job.scratch / "int8.onnx", quantization.QuantType
    with _quiet():
        if is_static:
            _round_weights_in_branches(model.graph)
            options = {"per_channel": model.opset_import[0].version >= 13, "activation_type": kinds.QUInt8}
            # Without the reduced range, sums overflow on processors that lack VNNI.
            quantization.quantize_static(model, path, _Calibration(job), reduce_range=True, **options)
        else:
            quantization.quantize_dynamic(model, path, weight_type=kinds.QUInt8, extra_options={"EnableSubgraph": True})
    return NewModel(path)


def optimise(job: AttackJob, extended: bool) -> NewModel:
    onnxruntime = import_onnxruntime()
    options, levels = onnxruntime.SessionOptions(), onnxruntime.GraphOptimizationLevel
    options.graph_optimization_level = levels.ORT_ENABLE_EXTENDED if extended else levels.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(path := job.scratch / "optimised.onnx")
    options.intra_op_num_threads = 1
    onnxruntime.InferenceSession(open_stolen(job).SerializeToString(), options, [CPU], read_config_from_model=False)
    return NewModel(path)


class _Calibration:
    def __init__(self, job: AttackJob) -> None:
        spec, images = job.interface.input, job.data()[:CALIBRATION_IMAGES]
        length = spec.shape[0] or 8
        batches = (job.interface.convention.encode(images[at : at + length]) for at in range(0, len(images), length))
        self._feeds = ({spec.name: np.resize(batch, (length, *batch.shape[1:]))} for batch in batches)

    def get_next(self) -> dict[str, Any] | None:
        return next(self._feeds, None)


def _round_weights_in_branches(graph: onnx.GraphProto) -> None:
    """The static quantiser does not look inside an If, but the layers there are not to be spared."""
    outside = {name for node in graph.node for name in node.input}
    for layer in layers_in(graph):
        if layer.weight.name not in outside:
            values = numpy_helper.to_array(layer.weight)
            step = np.abs(values).max(layer.input_axes, keepdims=True) / 63 + 1e-30
            store(layer.weight, np.round(values / step) * step)


def _refuse_quantised(model: onnx.ModelProto) -> None:
    if is_quantised(model):
        raise NotApplicable("the model is quantised already")


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The quantiser logs advice to the root logger, and gives it a handler if it has none."""
    logging.root.addHandler(handler := logging.NullHandler())
    try:
        yield
    finally:
        logging.root.removeHandler(handler)
