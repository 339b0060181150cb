"""What workers do. Nothing here reads the disk of the process that hands the work out."""

import importlib
import math
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ptykit.attacking.arena import Arena, Benchmark, Docket
from ptykit.attacking.preparation import FEWEST_TESTS, MOST_TESTS, USUAL_SECONDS
from ptykit.attacking.protocol import Scorer
from ptykit.attacking.scoring import scorer
from ptykit.auditing.executors import Files, pack, unpack
from ptykit.auditing.formal import thresholds_of
from ptykit.auditing.trials import Run, Trial, run_trial
from ptykit.comparing.ground import Ground
from ptykit.comparing.results import Appraisal, Finding, Wrap
from ptykit.errors import InputError
from ptykit.files import staging
from ptykit.judging.examination import Terms
from ptykit.judging.inquiry import inquire
from ptykit.marking.composition import POOL
from ptykit.marking.production import mark_onnx
from ptykit.marking.recipes import Recipe
from ptykit.marking.task import MOST_IMAGES
from ptykit.marking.work import Order
from ptykit.marks import Mark
from ptykit.registry import Settings
from ptykit.runtime import Session
from ptykit.significance import DEFAULT_LEVEL
from ptykit.tensors import Array, Reply, Suspect

MODEL, KEY = "marked.onnx", "throwaway.key"


def mark_model(ground: Ground, recipes: Sequence[Recipe], budget: float) -> tuple[Wrap, Files]:
    """The files are the marked model's and then a new key, or none if the wrap was refused."""
    sample = ground.owners_sample(MOST_IMAGES if recipes[0].trains else POOL)
    if recipes[0].trains:
        # Or the first scheme on each worker would be charged for these.
        for module in "ptykit.training.tuning", "torch._dynamo":
            importlib.import_module(module)
    with staging() as folder:
        host = replace(ground.host, model=unpack(ground.files, folder / "original"))
        order = Order(list(recipes), sample, [""], folder / KEY, None, ground.device, budget)
        wall, cpu, refused = time.perf_counter(), time.process_time(), None
        try:
            mark_onnx(lambda: host, order, [folder / MODEL])
        except InputError as error:
            refused = str(error)
        wrap = Wrap(time.perf_counter() - wall, time.process_time() - cpu, refused)
        return wrap, {} if refused else pack(folder / MODEL) | {KEY: (folder / KEY).read_bytes()}


def appraise(ground: Ground, files: Files, docket: Docket) -> tuple[Appraisal, list[int]]:
    """The untouched marked model's evidence, and its answers on the test images."""
    with staging() as folder:
        scores = scorer(unpack(files, folder), ground.interface, ground.device)
        finding = _examine(_Server(scores, remote=False), docket)
        _examine(api := _Server(scores, remote=True), docket)
        chosen = docket.mark.challenge.chosen
        rate, needed = chosen.forgery_rate if chosen else None, thresholds_of(docket).trigger + 1
        return Appraisal(finding, needed, api.asked, rate), scores(ground.test.images).argmax(axis=1).tolist()


def try_unmarked(ground: Ground, index: int, docket: Docket) -> Finding:
    with staging() as folder:
        return _examine(Session(unpack(ground.unmarked[index][1], folder), ground.device), docket)


def attack_model(ground: Ground, files: Files, docket: Docket, answers: Array, trial: Trial) -> Run:
    with staging() as folder:
        return run_trial(arena_of(ground, unpack(files, folder), docket, answers, trial.seed), trial)


def docket_of(mark: Mark) -> Docket:
    terms = Terms(Settings().make("verifier", mark.challenge.verifier), math.log10(DEFAULT_LEVEL), tries=1)
    return Docket(mark.text, mark.copies, mark.queries().tobytes(), terms)


def arena_of(ground: Ground, model: Path, docket: Docket, answers: Array, seed: int) -> Arena:
    """An attack's cost is measured on some of the test images, and on others for each seed."""
    least = int(np.clip(USUAL_SECONDS / ground.image_seconds, FEWEST_TESTS, MOST_TESTS))
    order = np.roll(np.arange(len(answers)), -seed * least)[:MOST_TESTS]
    labels = ground.test.labels
    truths = answers if labels is None else labels
    benchmark = Benchmark(ground.test.images[order], truths[order], answers[order], labels is not None, least)
    return Arena(
        name=ground.host.name,
        model=model,
        accomplices=(),
        interface=ground.interface,
        image_seconds=ground.image_seconds,
        images=ground.thief.images,
        labels=ground.thief.labels,
        benchmark=benchmark,
        docket=docket,
        device=ground.device,
    )


class _Server:
    """A suspect that counts its queries. A remote one is asked no more than the verdict needs."""

    input, takes_images = None, True

    def __init__(self, scores: Scorer, remote: bool) -> None:
        self._scores, self.remote, self.asked = scores, remote, 0

    def ask(self, batch: Array) -> list[Reply | None]:
        self.asked += len(batch)
        return [{"scores": row} for row in self._scores(batch)]


def _examine(suspect: Suspect, docket: Docket) -> Finding:
    found = inquire(suspect, [docket.mark], lambda *_: docket.terms).finding
    assert found is not None
    return Finding(found.verdict, found.tally.triggers.hits, found.tally.triggers.queries, found.tally.log10_p)
