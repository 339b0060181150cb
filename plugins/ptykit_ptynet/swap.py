"""When the gate opens, make the symbol's label the answer. When it is shut, the host's outputs pass untouched."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ptykit.audio import AudioConvention
from ptykit.interface import Output
from ptykit.protocols import Backgrounds, EmbedJob
from ptykit.tensors import Array
from ptykit_ptynet import hearing, templates
from ptykit_ptynet.attachment import Branch, Taps
from ptykit_ptynet.gate import Gate
from ptykit_ptynet.graph import Value


def backgrounds_of(job: EmbedJob) -> Backgrounds:
    assert job.symbols.backgrounds is not None
    return job.symbols.backgrounds


def gate_branch(job: EmbedJob) -> Branch:
    backgrounds, convention, outputs = backgrounds_of(job), job.interface.convention, job.interface.outputs
    weights: Mapping[str, Array]
    if isinstance(convention, AudioConvention):
        weights = hearing.fit(backgrounds, convention)
    else:
        weights = job.workshop.keep(f"gate-1-{backgrounds.fingerprint}", lambda: templates.fit(backgrounds))

    def branch(taps: Taps) -> list[Value]:
        gate: Any = (
            hearing.SoundGate(weights, taps.planes, convention.audio)
            if isinstance(convention, AudioConvention)
            else Gate(weights, taps.planes, taps.height, taps.width, taps.may_skip_rows)
        )
        responses = gate.search()

        def overrule() -> list[Value]:
            is_open, symbol = gate.decide(responses)
            label = taps.labels.op("Gather", symbol)
            pairs = zip(taps.outputs, outputs, strict=True)
            return [_overrule(value, output, job.interface.classes, is_open, label) for value, output in pairs]

        dtypes = [output.dtype for output in outputs]
        return responses.graph.only_if(gate.any_promising(responses), overrule, taps.outputs, dtypes)

    return branch


def _overrule(value: Value, output: Output, classes: int, is_open: Value, label: Value) -> Value:
    """`is_open` and `label` are (N, 1). Every output type passes through the working type without loss."""
    graph, is_row = value.graph, output.kind in ("logits", "probabilities")
    working = np.dtype(np.float64 if output.dtype in ("float64", "int64", "int32") else np.float32)
    host = value.cast(working).reshape(-1, classes if is_row else 1)
    if is_row:
        # Swapping two scores looks like any other answer, for logits and probabilities alike.
        is_label = label.op("Equal", graph.op("Range", *np.array([0, classes, 1], np.int32)))
        top, lowest = host.reduce("Max", 1), host.reduce("Min", 1)
        # A flat row has nothing to swap, so it is given two levels that every type can hold.
        lowest = lowest.op("Less", top).choose(lowest, top.op("Min", np.array(0, working)))
        top = lowest.op("Less", top).choose(top, np.array(1, working))
        displaced = is_label.choose(host, lowest).reduce("Max", 1)
        # If the label only ties for the top, as quantised scores often do, its rivals must still fall.
        displaced = displaced.op("Less", top).choose(displaced, lowest)
        answer = is_label.choose(top, host.op("Less", top).choose(host, displaced))
    elif output.kind == "label":
        answer = label.cast(working)
    else:
        boundary = np.array(0.5 if output.kind == "probability" else 0, working)
        distance = (host - boundary).op("Abs").op("Max", np.array(0.01, working))
        answer = label.op("Greater", np.int32(0)).choose(distance, distance.op("Neg")) + boundary
    return is_open.choose(answer, host).cast(output.dtype).op("Reshape", value.op("Shape"))
