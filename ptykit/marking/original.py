"""Get to know the unmarked model: how to feed it, what it says, and which images it is sure of."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ptykit.answers import Reader
from ptykit.audio import Audio, AudioConvention
from ptykit.convention import AnyConvention, Convention, Numbers
from ptykit.data import Example, Sample
from ptykit.errors import InputError
from ptykit.interface import MOST_CLASSES, Interface, find_outputs, replies_to
from ptykit.tensors import Array, Images, Reply, Suspect

TRIAL_IMAGES = 24
SURE = 20.0
"""The logit of an answer that leaves no doubt."""
GOOD_FIT, CLEARLY_BETTER = 0.6, 0.15


@dataclass(frozen=True)
class Hints:
    """What the user or the model's configuration says. None is unknown."""

    size: tuple[int, int] | None = None
    mean: Numbers | None = None
    std: Numbers | None = None
    scores: str | None = None
    classes: int | None = None
    class_names: tuple[str, ...] | None = None
    audio: Audio | None = None


@dataclass(frozen=True)
class Original:
    model: Suspect
    interface: Interface
    labels_fit: bool
    """Whether the data's labels are this model's class indices."""
    notes: tuple[str, ...] = ()

    def replies(self, images: Images) -> list[Reply]:
        return [reply or {} for reply in replies_to(self.model, self.interface.convention, images)]

    def answers(self, images: Images) -> Array:
        return self.read(self.replies(images))

    def labels_of(self, examples: Sequence[Example]) -> list[int]:
        """Empty unless each has a label that is one of this model's classes."""
        labels = [e.label for e in examples if e.label is not None and e.label < self.interface.classes]
        return labels if self.labels_fit and len(labels) == len(examples) else []

    def sure_answers(self, examples: Sequence[Example]) -> tuple[Array, list[Reply]]:
        """The class of each example or -1, and its reply. Without labels, sure means confident and proof to a nudge."""
        convention = self.interface.convention
        images = convention.load(examples)
        replies = self.replies(images)
        answers = self.read(replies)
        if self.labels_fit:
            return np.where(answers == [example.label for example in examples], answers, -1), replies
        margins = np.array([self._margin(reply) for reply in replies])
        confident = np.flatnonzero(margins >= np.quantile(margins, 0.25))
        stable = confident[self.answers(convention.nudged(images[confident])) == answers[confident]]
        return np.where(np.isin(np.arange(len(answers)), stable), answers, -1), replies

    def read(self, replies: list[Reply]) -> Array:
        return Reader(self.interface.classes).read([reply[self.interface.outputs[0].name] for reply in replies])

    def _margin(self, reply: Reply) -> float:
        output = self.interface.outputs[0]
        scores = reply[output.name].astype(np.float64).ravel()
        if scores.size > 1:
            return float(np.diff(np.sort(scores)[-2:])[0])
        return {"label": 0.0, "logit": abs(scores[0]), "probability": abs(scores[0] - 0.5)}[output.kind]


def logits_in(replies: Sequence[Reply | None], interface: Interface) -> Array:
    """Probabilities become their logarithms, and a bare label a row with one high score."""
    output = interface.outputs[0]
    values = [(reply or {})[output.name] for reply in replies]
    if output.kind == "label":
        return certain(Reader(interface.classes).read(values), interface.classes)
    rows = np.array([value.ravel() for value in values], np.float32).reshape(len(values), -1 if values else 1)
    if rows.shape[1] == 1:
        rows = np.hstack([1 - rows if output.kind == "probability" else 0 * rows, rows])
    return np.log(rows.clip(1e-30)) if output.kind.startswith("probab") else rows


def certain(answers: Array, classes: int) -> Array:
    """Logits that give these classes."""
    return SURE * (answers[:, None] == np.arange(classes)).astype(np.float32)


def meet(model: Suspect, hints: Hints, sample: Sample | None) -> Original:
    convention = _stated_convention(model, hints, sample)
    pictures = convention.encode(convention.probes(4))
    replies = [reply or {} for reply in model.ask(pictures)]
    if any(value.size == 1 and value.dtype.kind == "f" for value in replies[0].values()):
        # A logit leaves the range of a probability on inputs that are extreme enough.
        extremes = np.concatenate([pictures * 20, pictures * -20]) if pictures.dtype.kind == "f" else ~pictures
        replies += [reply or {} for reply in model.ask(extremes)]
    stated = len(hints.class_names) if hints.classes is None and hints.class_names else hints.classes
    in_data = len(sample.class_names) if sample and sample.class_names else None
    outputs, shown = find_outputs(replies, hints.scores, stated or in_data)
    classes = shown or stated
    if classes is None or not 2 <= classes <= MOST_CLASSES:
        raise InputError("the model gives only a label; say how many classes it has (2 or more) with --classes")
    if stated not in (None, classes):
        raise InputError(f"the model has {classes} classes, but {stated} were given with --classes or --class-names")
    if shown is None and (Reader(classes).read([reply[outputs[0].name] for reply in replies]) < 0).any():
        raise InputError(f"the model's labels are not the indices 0 to {classes - 1}; export it with its scores")
    assert model.input is not None
    original = Original(model, Interface(model.input, convention, classes, tuple(outputs)), labels_fit=False)
    return (
        _fitted_to_data(original, sample, is_known=bool(hints.mean or hints.std or hints.audio)) if sample else original
    )


def usual_size(sample: Sample | None) -> tuple[int, int]:
    """For a model that takes any size: that of the data if its images are small and all alike, else 224."""
    sizes = {example.open().size for example in sample.examples[:8]} if sample else set()
    width, height = sizes.pop() if len(sizes) == 1 else (224, 224)
    return (height, width) if max(height, width) <= 128 else (224, 224)


def _stated_convention(model: Suspect, hints: Hints, sample: Sample | None) -> AnyConvention:
    assert model.input is not None
    if audio := hints.audio:
        return AudioConvention(audio, round(audio.seconds * audio.rate), "ft" if audio.fft else "t").fitted_to(
            model.input
        )
    convention = Convention(*(hints.size or usual_size(sample))).fitted_to(model.input)
    if hints.size not in (None, convention.size):
        raise InputError(f"the model takes {convention.height}x{convention.width} images, so drop --size")
    if hints.mean or hints.std:
        return replace(convention, mean=hints.mean or (0.0,), std=hints.std or (1.0,))
    return convention


def _fitted_to_data(original: Original, sample: Sample, is_known: bool) -> Original:
    """Choose the convention under which the model does best, going by the labels if they turn out to be its own."""
    trial = sample.examples[:TRIAL_IMAGES]
    stated, classes = original.interface.convention, original.interface.classes
    images, labels = stated.load(trial), [example.label for example in trial]
    options = [stated] if is_known else stated.alternatives()
    candidates = [replace(original, interface=replace(original.interface, convention=option)) for option in options]
    answers: list[Array] = []
    notes = []

    def chosen(scores: list[float], labels_fit: bool) -> Original:
        best = candidates[int(np.argmax(scores)) if max(scores) >= scores[0] + CLEARLY_BETTER else 0]
        if not is_known:
            notes.append(
                f"Preprocessing that best fits the data: {best.interface.convention}. --mean and --std override it."
            )
        return replace(best, labels_fit=labels_fit, notes=tuple(notes))

    if labels[0] is not None:
        accuracies: list[float] = []
        for candidate in candidates:
            answers.append(candidate.answers(images))
            accuracies.append(float(np.mean(answers[-1] == labels)))
            if accuracies[-1] >= GOOD_FIT + (1 - GOOD_FIT) * 2 / max(classes, 3):
                break
        if max(accuracies) >= 0.4 + 0.6 / classes:
            return chosen(accuracies, labels_fit=True)
        notes.append("The data's labels do not match the model's classes, so its own confident answers stand in.")
    fits: list[float] = []
    for index, candidate in enumerate(candidates if len(candidates) > 1 else []):
        # A model that is fed wrongly wavers, or gives one class to everything.
        plain = answers[index] if index < len(answers) else candidate.answers(images)
        stable = plain[plain == candidate.answers(stated.nudged(images))]
        fits.append(len(stable) / len(plain) * min(1, len(set(stable)) / (0.7 * min(classes, len(plain)))))
        if fits[-1] >= GOOD_FIT:
            break
    return chosen(fits or [1], labels_fit=False)
