"""Finished trials on disk, so that an audit can resume."""

import functools
import hashlib
import json
import os
from dataclasses import asdict
from importlib import metadata
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from ptykit.attacking.arena import Arena
from ptykit.attacking.results import Measurement
from ptykit.auditing.trials import Run, Trial
from ptykit.files import atomic_write, sha256_of
from ptykit.onnx_files import sidecars
from ptykit.registry import installed
from ptykit.runtime import Session

MEASUREMENT = TypeAdapter(Measurement)


class Journal:
    """A result's name covers all that it depends on. Trials that failed or were skipped are tried again."""

    def __init__(self, folder: Path, arena: Arena, on_cluster: bool = False) -> None:
        assert arena.docket and arena.benchmark
        self._folder = folder
        # Each path is listed once, before any trial has read it.
        self._listing = functools.cache(_listing)
        files = [file for model in (arena.model, *arena.accomplices) for file in (model, *sidecars(model))]
        facts = [*map(sha256_of, files), arena.docket.mark.digest, arena.docket.terms, arena.interface]
        facts.append(_devices(arena, on_cluster))
        self._arena = hashlib.sha256(repr([*facts, arena.benchmark.least, len(arena.images)]).encode())
        for array in arena.images, arena.labels, arena.benchmark.images, arena.benchmark.truths:
            self._arena.update(b"none" if array is None else array.data)

    def recall(self, trial: Trial) -> Run | None:
        try:
            return Run(trial.seed, MEASUREMENT.validate_json(self._path(trial).read_bytes()))
        except (FileNotFoundError, ValidationError):
            return None

    def record(self, trial: Trial, run: Run) -> None:
        if run.measurement:
            with atomic_write(self._path(trial)) as stream:
                stream.write(MEASUREMENT.dump_json(run.measurement))

    def _path(self, trial: Trial) -> Path:
        packages = {"ptykit", installed().find("attack", trial.attack.name).package}
        versions = sorted(found.version for package in packages for found in metadata.distributions(name=package))
        digest = self._arena.copy()
        digest.update(json.dumps([trial.options, trial.seed, trial.depth, versions], default=repr).encode())
        for value in asdict(trial.attack).values():  # type: ignore[call-overload]
            if isinstance(value, Path):
                digest.update(self._listing(value))
        return self._folder / f"{trial.attack.name}-{digest.hexdigest()[:32]}.json"


def _devices(arena: Arena, on_cluster: bool) -> tuple[str, str]:
    """Where onnxruntime and torch run. One may find a GPU that the other does not, and a cluster finds its own."""
    if arena.device != "auto":
        return arena.device, arena.device
    if on_cluster:
        return "cluster", "cluster"
    from ptykit.models.devices import torch_device

    return Session(arena.model, "auto").device, torch_device("auto")


def _listing(path: Path) -> bytes:
    """A digest of the names, sizes and modification times of a file, or of the files in a folder."""
    path = path.expanduser().absolute()
    files = [Path(folder, name) for folder, _, names in os.walk(path, followlinks=True) for name in names] or [path]
    facts = [(str(file), (stat := file.stat()).st_size, stat.st_mtime_ns) for file in sorted(files) if file.is_file()]
    return hashlib.sha256(repr(facts).encode()).digest()
