"""Make each mark and each measurement once, and keep them in a folder."""

import functools
import json
import math
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

import audio
import backgrounds
import common
from ptykit.attacking.arena import Arena
from ptykit.attacking.chain import run_chain
from ptykit.attacking.scoring import image_seconds
from ptykit.convention import AnyConvention
from ptykit.data import Example, sample_data
from ptykit.files import atomic_write
from ptykit.interface import Interface
from ptykit.marking.original import Hints, meet
from ptykit.registry import Settings
from ptykit.runtime import Session
from ptykit.store.key import Key
from ptykit.tensors import Array
from ptynet_repeat.scales import Host, Scale
from ptynet_repeat.watching import Watched, watched_wrap

DEFAULT, RECIPE, ZHANG, FAN = "Default", "Paper's recipe", "Zhang (content)", "Fan (passports)"
BASELINES = {ZHANG: ("zhang-content", "finetune"), FAN: ("fan", "fan")}
"""Each one's scheme and embedder."""
TRIGGERS = "fixed", "search", "diffusion"
TRAINING_ATTACKS = "ftal", "rtll", "transfer"
DIFFUSION = {"diffusion.model": "google/ddpm-cifar10-32", "diffusion.steps": 8}

Attack = tuple[str, float] | str | None
"""An attack's name and strength, the name of one that trains or keeps its default, or none."""


class Paused(Exception):
    pass


@dataclass(frozen=True)
class Marking:
    host: Host
    method: str
    trigger: str = "fixed"
    alpha: float = 1.0

    def __str__(self) -> str:
        details = [] if self.method in BASELINES or self.host.task == "speakers" else [self.trigger]
        return ", ".join([self.method, self.host.name, *details, *[f"alpha {self.alpha}"] * (self.alpha != 1)])


@dataclass(frozen=True)
class Score:
    accuracy: float | None
    effectiveness: float


class Lab:
    def __init__(self, scale: Scale, folder: Path, options: Namespace) -> None:
        self.scale, self.options, self._folder = scale, options, folder
        self._deadline = time.monotonic() + (options.pause_after or math.inf)
        folder.mkdir(parents=True, exist_ok=True)
        self._ledger = folder / "measured.json"
        self._known = json.loads(self._ledger.read_text()) if self._ledger.exists() else {}
        self.used: dict[Marking, Watched] = {}
        self._held_out = functools.cache(self._read_held_out)
        self._loaded = functools.cache(self._load)
        self._interface = functools.cache(self._meet)

    def markings(
        self, hosts: Iterable[Host], triggers: Iterable[str] = ("fixed",), methods: Iterable[str] = (RECIPE, DEFAULT)
    ) -> list[Marking]:
        """Those that the scale can afford."""
        every = (Marking(host, method, trigger) for host in hosts for method in methods for trigger in triggers)
        return [each for each in every if each.method == DEFAULT or self.scale.trains_on(each.host)]

    def made(self, marking: Marking) -> Watched:
        self.used[marking] = Watched(**self._once(f"wrap: {marking}", lambda: asdict(self._wrap(marking))))
        return self.used[marking]

    def original(self, marking: Marking) -> Score:
        """The unmarked host, on the mark's triggers."""
        self.made(marking)
        host = marking.host
        accuracy, effectiveness = (
            self._once(name, lambda part=part: self._shares(marking, self._host(host), None, [part])[0])
            for name, part in ((f"accuracy: {host.name}", "tests"), (f"unmarked: {marking}", "triggers"))
        )
        return Score(accuracy, effectiveness)

    def score(self, marking: Marking, attack: Attack = None) -> Score:
        """Accuracy after an attack is measured only where training is affordable too."""
        self.made(marking)
        parts = ["triggers", "tests"] if attack is None or self.scale.trains_on(marking.host) else ["triggers"]
        effectiveness, *accuracy = self._once(
            f"{attack or 'marked'}: {marking}", lambda: self._shares(marking, self._file(marking), attack, parts)
        )
        return Score(accuracy[0] if accuracy else None, effectiveness)

    def effectiveness(self, marking: Marking, attack: Attack) -> float:
        self.made(marking)
        name = f"{attack}, triggers only: {marking}"
        return self._once(name, lambda: self._shares(marking, self._file(marking), attack, ["triggers"])[0])

    def _once(self, name: str, measure: Callable[[], Any]) -> Any:
        if name not in self._known:
            if time.monotonic() > self._deadline:
                raise Paused
            self._known[name] = measure()
            print(name, file=sys.stderr)
            with atomic_write(self._ledger) as stream:
                stream.write(json.dumps(self._known, indent=1).encode())
        return self._known[name]

    def _file(self, marking: Marking, suffix: str = "onnx") -> Path:
        return self._folder / f"{marking}.{suffix}"

    def _host(self, host: Host) -> Path:
        path = self._folder / f"{host.name}.onnx"
        self._once(f"export: {host.name}", lambda: host.export(self.options.data, path))
        return path

    def _setup(self, trigger: str) -> backgrounds.Setup:
        settings = {"search": {"search.images": self.options.data / "backgrounds"}, "diffusion": DIFFUSION}
        return backgrounds.Setup(trigger, trigger, settings.get(trigger, {}))

    def _key(self, marking: Marking) -> Path:
        """One for each kind of background, so that the paper's branch is trained once for all hosts of a size."""
        setup, folder = self._setup(marking.trigger), self._folder
        return folder / self._once(
            f"key: {marking.trigger}",
            lambda: str(setup.key(folder, 0, self.options).resolve().relative_to(folder.resolve())),
        )

    def _wrap(self, marking: Marking) -> Watched:
        host, scale, scheme = marking.host, self.scale, "ptynet"
        settings = dict(self._setup(marking.trigger).settings)
        if marking.method in BASELINES:
            scheme, embedder = BASELINES[marking.method]
            settings = {f"{embedder}.steps": scale.baseline_steps} if scale.baseline_steps else {}
        elif marking.method == RECIPE:
            recipe = {"recipe": "paper", "alpha": marking.alpha, "epochs": scale.epochs, "samples": scale.samples}
            settings |= {f"ptynet.{name}": value for name, value in recipe.items()}
        watched, job = watched_wrap(
            self._host(host),
            scheme,
            scale.symbols if marking.method == RECIPE else None,
            trigger=None if marking.trigger == "fixed" else marking.trigger,
            settings=settings,
            data=None if marking.method == DEFAULT else self._owners_data(marking),
            key=self._key(marking),
            output=self._file(marking),
            device=self.options.device,
            **host.wrap_options,
        )
        queries, labels = job.queries, job.labels
        if marking.method not in BASELINES:
            assert job.symbols.compose
            carriers, numbers = self._examples(host, "tests"), np.arange(scale.sizes_for(host)[1])
            slots = numbers % len(labels)
            pairs = zip(slots.tolist(), numbers % len(carriers), strict=True)
            queries, labels = np.stack([job.symbols.compose(slot, carriers[at]) for slot, at in pairs]), labels[slots]
        np.savez(self._file(marking, "npz"), queries=queries, labels=labels)
        return watched

    def _owners_data(self, marking: Marking) -> Path:
        if marking.host.task == "ImageNet":
            return backgrounds.owners_data(self.options.data, self._folder)
        whole = self.options.data / "cifar10" / "train.npz"
        if marking.method == RECIPE:
            return whole
        sample = sample_data(whole, self.scale.baseline_images, seed=0)
        labels = [example.label for example in sample.examples]
        np.savez(path := self._folder / "cifar.npz", images=sample.images(32, 32), labels=labels)
        return path

    def _read_held_out(self, task: str) -> list[Example]:
        data = self.options.data
        if task == "speakers":
            return audio.speakers.split(data / "speakers")[1]
        if task == "CIFAR-10":
            return common.all_examples(data / "cifar10" / "test.npz")
        photos = common.held_out_photos(data)
        return [photos[index] for index in np.random.default_rng(0).permutation(len(photos))]

    def _examples(self, host: Host, part: str) -> list[Example]:
        """Of what no mark has seen, the last third is the thief's."""
        held = self._held_out(host.task)
        border = len(held) if host.task == "speakers" else len(held) * 2 // 3
        return held[border:] if part == "thief" else held[:border][: self.scale.sizes_for(host)[0]]

    def _load(self, host: Host, convention: AnyConvention, part: str) -> tuple[Array, Array]:
        examples = self._examples(host, part)
        return convention.load(examples), np.array([example.label for example in examples])

    def _meet(self, marking: Marking, model: Path) -> Interface:
        wanted = self.made(marking).mark
        (challenge,) = (mark.challenge for mark in Key(self._key(marking)).marks() if mark.id == wanted)
        hints = Hints(
            challenge.convention.size, classes=challenge.classes, audio=marking.host.wrap_options.get("audio")
        )
        return replace(
            meet(Session(model, self.options.device), hints, None).interface, convention=challenge.convention
        )

    def _shares(self, marking: Marking, model: Path, attack: Attack, parts: list[str]) -> list[float]:
        """For the tests or the triggers, how often the model gives their labels after the attack."""
        host, interface = marking.host, self._interface(marking, model)
        with np.load(self._file(marking, "npz")) as stored:
            triggers = stored["queries"], stored["labels"]
        images, labels = triggers[0][:0], None
        if attack in TRAINING_ATTACKS:
            images, labels = self._loaded(host, interface.convention, "thief")
        seconds = image_seconds(model, interface) if attack in TRAINING_ATTACKS else 1
        arena = Arena(host.name, model, (), interface, seconds, images, labels, None, None, self.options.device)
        with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
            haul = run_chain(arena, self._chain(attack), 0, Path(scratch))
            sets = (
                triggers if part == "triggers" else self._loaded(host, interface.convention, part) for part in parts
            )
            return [float(np.mean(haul.scores(inputs).argmax(1) == haul.class_map[right])) for inputs, right in sets]

    def _chain(self, attack: Attack) -> list[Any]:
        if attack is None:
            return []
        if isinstance(attack, str):
            effort = {f"{attack}.effort": self.scale.effort} if attack in TRAINING_ATTACKS else {}
            return [Settings(effort).make("attack", attack)]
        name, strength = attack
        option = Settings().make("attack", name).profile.strength
        return [Settings({f"{name}.{option}": strength}).make("attack", name)]
