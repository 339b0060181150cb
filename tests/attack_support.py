"""Run one attack on a file, as the host would."""

import tempfile
from pathlib import Path

import numpy as np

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
