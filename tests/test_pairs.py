"""Any trigger goes with any embedder, or is refused with the reason.

Each takes seconds, so only `make pairs` tries them all. By default there is one of each kind of outcome.
"""

import dataclasses
import itertools
import os
import re

import pytest
import torch

import ptykit
from ptykit.models.export import export_onnx
from ptykit.registry import installed
from ptykit.runtime import Session
from ptykit.testing import toy as trainable

pytestmark = pytest.mark.usefixtures("seeded")

REGISTRY = installed()
TRIGGERS = REGISTRY.names("trigger")
SCHEMES = {REGISTRY.find("scheme", name).component.embedder: name for name in REGISTRY.names("scheme")}
SOME = [("fixed", "namba"), ("content", "imprint"), ("blends", "li"), ("blends", "ptynet"), ("ambience", "finetune")]
PAIRS = itertools.product(TRIGGERS, SCHEMES) if os.environ.get("ALL_PAIRS") else SOME
REASONS = "not for image models|recognises backgrounds|needs a collection|--trigger|another trigger"


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pairs")
    # The gate needs more than the toy's 16 pixels.
    export_onnx(torch.nn.Sequential(torch.nn.AvgPool2d(2), trainable.module()), (3, 32, 32), folder / "32.onnx")
    data = trainable.save_data(folder / "data.npz", 900)
    return (trainable.save_model(folder / "16.onnx"), data), (folder / "32.onnx", data)


@pytest.mark.parametrize(("trigger", "embedder"), [pair for pair in PAIRS if pair[0] != "diffusion"])
def test_a_pair_verifies_or_is_refused(task, tmp_path, trigger, embedder):
    options = {field.name for field in dataclasses.fields(REGISTRY.find("embedder", embedder).component)}
    steps = 900 if trigger == "mixed" else 300
    settings = {f"{embedder}.steps": steps, f"{embedder}.rate": 0.06} if "steps" in options else {}
    if (trigger, embedder) == ("relabelled", "lv"):
        # The toy's images are so alike that pressing hard on a few relabels them all.
        settings["lv.emphasis"] = 0.3
    model, data = task[embedder == "ptynet"]
    try:
        made = ptykit.wrap(
            model,
            SCHEMES[embedder],
            trigger=trigger,
            data=data,
            settings=settings,
            output=tmp_path,
            accuracy_budget=100,
        )
    except ptykit.InputError as error:
        assert re.search(REASONS, str(error)), error
        return
    suspects = (Session(path, "cpu") for path in (made.files[0], model))
    marked, unmarked = map(ptykit.verify, suspects)
    assert (marked.verdict, marked.log10_p is None) == ("verified", made.log10_p is None)
    assert unmarked.verdict != "verified"
