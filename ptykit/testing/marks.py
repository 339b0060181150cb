"""The contracts of schemes, triggers and embedders."""

import functools
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from ptykit import keys
from ptykit.data import sample_data
from ptykit.errors import InputError
from ptykit.marking.delivery import Wrapped
from ptykit.marking.hosts import load_host
from ptykit.marking.original import Hints
from ptykit.marking.recipes import recipes_for
from ptykit.marking.task import MOST_IMAGES
from ptykit.marking.work import Order, Work, working
from ptykit.protocols import TriggerJob, Verdict
from ptykit.registry import Settings
from ptykit.runtime import Session
from ptykit.store.key import Key, KeyWorkshop
from ptykit.tensors import Array
from ptykit.testing import bench
from ptykit.testing.trials import Trial, require
from ptykit.workflows.verify import verify

REHEARSED_STEPS = 12
RANDOMNESS = "draw all randomness from job.workshop.rng"


@functools.cache
def check(trial: Trial) -> None:
    wrapped = bench.marked(trial)
    _check_export(trial, wrapped)
    _check_round_trip(wrapped)
    check_innocents(wrapped.key)
    try:
        _check_determinism(trial, REHEARSED_STEPS)
    except InputError:
        # An embedder that picks its triggers by how training went may refuse so few steps.
        _check_determinism(trial, None)


def check_innocents(key: Path, **options: Any) -> None:
    for name, suspect in bench.innocents().items():
        require(verify(suspect, key=key, **options).verdict is not Verdict.VERIFIED, f"it accuses {name}")


def check_sounds(name: str, settings: Mapping[str, Any], seed: int) -> None:
    """The toy has no ears, so a trigger for audio is only asked for its queries."""

    def queries(seed: int) -> Array:
        job = TriggerJob(KeyWorkshop(Key(bench.new_key(seed)), name, "cpu"), 64, (1, 8000), [], rate=8000)
        symbols = Settings(settings).make("trigger", name).prepare(job)
        return np.stack([symbols.compose(s, None) for s in range(64)]) if symbols.queries is None else symbols.queries

    first = queries(seed)
    require((first.dtype, first.shape[1:]) == (np.int16, (8000,)), "a query must be int16, and as long as the job says")
    _check_queries(first, queries(seed), queries(seed + 1))


def _check_export(trial: Trial, wrapped: Wrapped) -> None:
    """`wrap` has already loaded the file, and compared its inputs, outputs and answers with the original's."""
    content = wrapped.files[0].read_bytes()
    marked, original = onnx.load_model_from_string(content), onnx.load(bench.model(trial.zoom))
    try:
        onnx.checker.check_model(marked, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        require(False, f"the marked file is not valid ONNX: {error}")
    require({opset.domain for opset in marked.opset_import} <= {"", "ai.onnx"}, "the file needs custom operators")
    require(b"ptykit" not in content.lower(), "the file gives itself away by naming ptykit")
    if trial.trains:
        require(marked.graph.node == original.graph.node, "an embedder that trains must leave the nodes as they are")


def _check_round_trip(wrapped: Wrapped) -> None:
    folder, suspect = bench.new_folder(), Session(wrapped.files[0], "cpu")
    key = shutil.copy(wrapped.key, folder)
    found = verify(suspect, key=key)
    require(found.verdict is Verdict.VERIFIED, f"a copy of the key does not verify the marked model: {found.reason}")
    if wrapped.log10_p is not None:
        keys.export(evidence := folder / "claim.evidence", key=key)
        found = verify(suspect, evidence=evidence)
        require(found.verdict is Verdict.VERIFIED, f"its evidence does not convince a judge: {found.reason}")


def _check_determinism(trial: Trial, steps: int | None) -> None:
    """Each run has an empty key, so that nothing which one kept can hide a difference."""
    queries, results = [], []
    for _ in range(2):
        with _rehearsal(trial, trial.seed, steps) as work:
            queries.append(work.issue.made.triggers[0])
            model = work.embed(0, onnx.load(bench.model(trial.zoom))).model
            results.append((work.issue.mark.text, model.SerializeToString(deterministic=True)))
    with _rehearsal(trial, trial.seed + 1, steps) as work:
        _check_queries(queries[0], queries[1], work.issue.made.triggers[0])
    require(results[0] == results[1], f"the same key and attempt give other labels or weights; {RANDOMNESS}")


def _check_queries(first: Array, again: Array, of_another_key: Array) -> None:
    require(np.array_equal(first, again), f"the same key gives other queries; {RANDOMNESS}")
    require(not np.array_equal(first, of_another_key), f"another key gives the same queries; {RANDOMNESS}")


@contextmanager
def _rehearsal(trial: Trial, seed: int, steps: int | None) -> Iterator[Work]:
    """A wrap that is neither checked nor written, so that it may be too short to succeed."""
    model, sample = bench.model(trial.zoom), sample_data(bench.data(trial.zoom), MOST_IMAGES, seed=0)
    with trial.registered(), bench.repeatable(seed):
        recipes = recipes_for(trial.scheme, None, False, Settings(trial.options(steps)))
        order = Order(recipes, sample, [""], bench.new_key(seed), None, "cpu")
        host = load_host(model, Hints(), sample, None, False)
        with working(host, Session(model, "cpu"), order, lambda: onnx.load(model)) as work:
            yield work
