"""Any trigger goes with any embedder, or is refused with the reason.

Each takes seconds, so by default every trigger and every embedder is in one pair. `make pairs` tries them all.
"""

import dataclasses
import itertools
import os
import re

import pytest

import ptykit
import trainable
from ptykit.registry import installed
from ptykit.runtime import Session

REGISTRY = installed()
TRIGGERS = REGISTRY.names("trigger")
SCHEMES = {REGISTRY.find("scheme", name).component.embedder: name for name in REGISTRY.names("scheme")}
PAIRS = itertools.product(TRIGGERS, SCHEMES) if os.environ.get("ALL_PAIRS") else zip(TRIGGERS, itertools.cycle(SCHEMES))
REASONS = "not for image models|recognises backgrounds|needs a collection|--trigger|another trigger"


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pairs")
    return trainable.save_model(folder / "model.onnx"), trainable.save_data(folder / "data.npz", 900)


@pytest.mark.parametrize(("trigger", "embedder"), [pair for pair in PAIRS if pair[0] != "diffusion"])
def test_a_pair_verifies_or_is_refused(task, tmp_path, trigger, embedder):
    options = {field.name for field in dataclasses.fields(REGISTRY.find("embedder", embedder).component)}
    settings = {f"{embedder}.steps": 400, f"{embedder}.rate": 0.06} if "steps" in options else {}
    model, data = task
    try:
        made = ptykit.wrap(model, SCHEMES[embedder], trigger=trigger, data=data, settings=settings, output=tmp_path)
    except ptykit.InputError as error:
        assert re.search(REASONS, str(error)), error
        return
    suspects = (Session(path, "cpu") for path in (made.files[0], model))
    marked, unmarked = map(ptykit.verify, suspects)
    assert (marked.verdict, marked.log10_p is None) == ("verified", made.log10_p is None)
    assert unmarked.verdict != "verified"
