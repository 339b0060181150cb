"""Find side branches without the key and without names.

A side branch must leave ordinary answers alone. So some value inside the graph already holds those answers, and the
outputs depend on the input by a path that goes around that value.
"""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ptykit.answers import Reader, class_count
from ptykit.attacking.protocol import AttackJob, NewModel, NotApplicable
from ptykit.interface import replies_to
from ptykit.runtime import Session
from ptykit.tensors import Array
from ptykit.training.editing import constants_in, drop_unused, needed_for, reads, rename, store
from ptykit.training.layers import weights_in
from ptykit_model_attacks.stolen import open_stolen, save

SAMPLE = 32
AGREEMENT = 0.9


def cut(job: AttackJob) -> NewModel:
    model = open_stolen(job)
    before = len(model.graph.node)
    _cut_or_refuse(model, job)
    return NewModel(save(model, job), note=f"{len(model.graph.node)} of the graph's {before} nodes are left.")


def damage(job: AttackJob, share: float) -> NewModel:
    model, trunk, rng = open_stolen(job), open_stolen(job), np.random.default_rng(job.seed)
    _cut_or_refuse(trunk, job)
    spared = constants_in(trunk.graph)
    weights = [tensor for tensor in weights_in(model.graph) if tensor.name not in spared]
    for tensor in weights:
        store(tensor, numpy_helper.to_array(tensor) * (rng.random(tensor.dims) >= share))
    return NewModel(save(model, job), note=f"The side branch has {len(weights)} layers.")


def remove_branches(model: onnx.ModelProto, job: AttackJob) -> bool:
    """Edits a folded model. False if it has no side branch."""
    graph, interface = model.graph, job.interface
    values, main = _values_like_outputs(model, job), interface.outputs[0].name
    answers = {name: Reader(interface.classes).read(rows) for name, rows in values.items()}
    agreeing = [name for name in values if np.mean(answers[name] == answers[main]) >= AGREEMENT]
    root = min(agreeing, key=lambda name: len(needed_for(graph, [name])))
    sound = [name for name in agreeing if name in _determined_by(graph, root, interface.input.name)]
    tainted = [output.name for output in interface.outputs if output.name not in sound]
    for name in tainted:
        target = values[name]
        fitting = [n for n in sound if (values[n][0].shape, values[n][0].dtype) == (target[0].shape, target[0].dtype)]
        if not fitting:
            raise NotApplicable(f"no value before the side branch can stand in for the output {name}")
        closest = min(fitting, key=lambda n: np.median(np.abs(np.subtract(values[n], target, dtype=float))))
        rename(graph, name, f"{name}.cut")
        graph.node.append(helper.make_node("Identity", [closest], [name]))
    drop_unused(graph)
    return bool(tainted)


def _cut_or_refuse(model: onnx.ModelProto, job: AttackJob) -> None:
    if not remove_branches(model, job):
        raise NotApplicable("the graph has no side branch")


def _values_like_outputs(model: onnx.ModelProto, job: AttackJob) -> dict[str, list[Array]]:
    """For each value that could be a row of scores or a label, what it is on some ordinary images."""
    interface = job.interface
    images = np.concatenate([job.images[:SAMPLE], interface.convention.probes()])[:SAMPLE]

    def observe(names: list[str], count: int) -> dict[str, list[Array]]:
        probe = onnx.ModelProto()
        probe.CopyFrom(model)
        del probe.graph.output[:]
        probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
        replies = replies_to(Session(probe.SerializeToString(), "cpu"), interface.convention, images[:count])
        return {name: [reply[name] for reply in replies if reply] for name in replies[0] or ()}

    first = observe([name for node in model.graph.node for name in node.output if name], 2)
    forms = {(first[output.name][0].shape, first[output.name][0].dtype) for output in interface.outputs}
    rows = {name: values[0] for name, values in first.items()}
    names = [n for n, row in rows.items() if (row.shape, row.dtype) in forms or class_count(row) == interface.classes]
    return observe(names, SAMPLE)


def _determined_by(graph: onnx.GraphProto, root: str, source: str) -> set[str]:
    """The values that learn nothing of the input but through `root`, apart from its shape."""
    around, known = {source}, {root}
    for node in graph.node:
        is_around = node.op_type != "Shape" and not around.isdisjoint(reads(node))
        (around if is_around else known).update(set(node.output) - {root})
    return known
