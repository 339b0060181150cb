"""Mark a model whose weights cannot be touched, by exporting the mark alone."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx
from onnx import helper

from ptykit.errors import InputError
from ptykit.files import optional_path, staging
from ptykit.guard import CONVENTION, SHUT
from ptykit.interface import MOST_CLASSES, Interface, Output
from ptykit.marking import destinations
from ptykit.marking.delivery import Wrapped, deliver
from ptykit.marking.hosts import Host
from ptykit.marking.original import Hints
from ptykit.marking.recipes import recipes_for
from ptykit.marking.work import Order
from ptykit.registry import Settings
from ptykit.store.archive import Passphrase
from ptykit.tensors import TensorSpec

LIMITS = "The mark is only where the guard runs. The model behind it is not marked, and the file shows its templates."


def gate(
    output: str | Path,
    *,
    classes: int | None = None,
    class_names: Sequence[str] | None = None,
    scheme: str = "ptynet",
    trigger: str | None = None,
    recipients: Sequence[str] = (),
    key: str | Path | None = None,
    passphrase: Passphrase = None,
    settings: Mapping[str, Any] | None = None,
    device: str = "auto",
) -> Wrapped:
    """Write an ONNX file for `Guard`. It gives a class index for a trigger, and -1 for any other image."""
    names = None if class_names is None else tuple(class_names)
    classes = classes or len(names or ())
    if not 2 <= classes <= MOST_CLASSES or (names and len(names) != classes):
        raise InputError("give the model's classes, 2 or more, with either --classes or --class-names")
    recipes = recipes_for(scheme, trigger, False, Settings(settings))
    if recipes[0].trains:
        raise InputError(f"{scheme} changes a model's weights, so it has no gate; use ptykit wrap")
    order = Order(recipes, None, destinations.recipient_names(recipients), optional_path(key), passphrase, device)
    files = destinations.destinations(Path("gate"), optional_path(output), order.recipients)
    destinations.refuse_to_replace(files, filter(None, [order.key]))
    spec = TensorSpec("image", "uint8", (None, *CONVENTION.size, 3))
    interface = Interface(spec, CONVENTION, classes, (Output("label", "label", "int64"),))
    with staging() as folder:
        onnx.save(_silent_model(spec, classes, names), path := folder / "silent.onnx")
        host = Host(Path(output).name, None, Hints(classes=classes, class_names=names), path, interface=interface)
        return replace(deliver(lambda: host, order, files, optional_path(output)), limits=(LIMITS,))


def _silent_model(spec: TensorSpec, classes: int, names: tuple[str, ...] | None) -> onnx.ModelProto:
    """A host with no opinion on any image. What the mark makes of it is the gate alone."""
    nodes = [
        helper.make_node("Shape", [spec.name], ["count"], end=1),
        helper.make_node(
            "ConstantOfShape", ["count"], ["label"], value=helper.make_tensor("", onnx.TensorProto.INT64, [1], [SHUT])
        ),
    ]
    image = helper.make_tensor_value_info(spec.name, onnx.TensorProto.UINT8, ["batch", *spec.shape[1:]])
    label = helper.make_tensor_value_info("label", onnx.TensorProto.INT64, ["batch"])
    graph = helper.make_graph(nodes, "graph", [image], [label])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, {"classes": json.dumps(names or classes)})
    return model
