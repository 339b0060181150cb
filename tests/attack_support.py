"""Run one attack on a file, as the host would."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import ptykit
import support
from ptykit.attacking.preparation import Sources, prepare
from ptykit.attacking.protocol import AttackJob, NewModel
from ptykit.attacking.scoring import image_seconds, scorer
from ptykit.convention import Convention
from ptykit.marking.original import Hints, meet
from ptykit.runtime import Session


def interface_of(path, convention=None):
    convention = convention or Convention(32, 32)
    return meet(Session(path, "cpu"), Hints(convention.size, convention.mean, convention.std), None).interface


def job_for(path, folder, images=None, labels=None, *, convention=None, accomplices=(), seed=0):
    interface = interface_of(path, convention)
    images = np.zeros((0, *interface.convention.size, 3), np.uint8) if images is None else images
    scores, scratch = scorer(path, interface, "cpu"), Path(tempfile.mkdtemp(dir=folder))
    cost = image_seconds(path, interface)
    return AttackJob(path, scores, interface, images, labels, tuple(accomplices), seed, "cpu", scratch, cost)


def run_attack(attack, path, folder, images=None, labels=None, **options):
    """What the attack returns. A NewModel's path can go straight to ptykit.verify."""
    return attack.run(job_for(path, folder, images, labels, **options))


def classes_of(loot, images, convention=None):
    """What a NewModel or a Service answers."""
    is_file = isinstance(loot, NewModel)
    scores = scorer(loot.path, interface_of(loot.path, convention), "cpu") if is_file else loot.scores
    return scores(images).argmax(axis=1)


@dataclass(frozen=True)
class Theft:
    """A toy model that was marked for three recipients, and its owner's key and data."""

    model: Path
    accomplice: Path
    key: Path
    data: Path

    @property
    def options(self):
        return {"data": self.data, "key": self.key, "device": "cpu"}


def stage_theft(folder, first="ann"):
    data, key = support.save_data(folder / "data.npz", 600), folder / "owner.key"
    original = support.save_classifier(folder / "model.onnx")
    files = ptykit.wrap(original, data=data, key=key, recipients=[first, "bob", "cy"], output=folder / "copies").files
    return Theft(files[0], files[1], key, data)


def arena_of(theft, folder, test_data=None):
    sources = Sources(theft.model, theft.data, test_data, [], theft.key, None, None, None, False, "cpu")
    return prepare(sources, folder, needs_mark=True)
