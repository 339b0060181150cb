"""Extraction by function matching: every query is a fresh blend of two shifted images, answered by the victim."""

import contextlib
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from ptykit.attacking.protocol import AttackJob, NewModel, NotApplicable
from ptykit.data import sample_data
from ptykit.errors import InputError
from ptykit.training import team
from ptykit.training.editing import nodes_in
from ptykit.training.trainer import Trainer, to_images, to_pixels
from ptykit_model_attacks.copying import Extract
from ptykit_model_attacks.stolen import open_stolen, save
from ptykit_model_attacks.students import other_architecture, same_architecture
from ptykit_model_attacks.thief import LEAST_IMAGES, TRAINING_COST, batch_size, in_torch

SECONDS = 600
GPU_BATCH_FACTOR = 4
BATCHES_ASKED_AT_ONCE = 8
FOREIGN_BYTES = 2**30
TEMPERATURE = 4
DECAY = 0.05

Source = Callable[[int], Tensor]
"""So many images, as pixels."""


def distil(job: AttackJob, options: Extract) -> NewModel:
    if options.images is not None and options.queries != "foreign":
        raise InputError("extract.images holds foreign queries; also set extract.queries=foreign")
    trainer = Trainer(job.seed, job.device)
    model, interface = (same_architecture if options.student == "same" else other_architecture)(job)
    student, victim = in_torch(model, interface, trainer).train(), _victim(job, trainer)
    source, batch = _source(job, options, trainer), 2 * batch_size(job)
    steps = options.steps or max(2, job.affordable(SECONDS) // ((TRAINING_COST + 1) * batch))
    batch = options.batch or batch * (1 if trainer.device == "cpu" else GPU_BATCH_FACTOR)

    lessons: list[tuple[Tensor, Tensor]] = []

    def loss() -> Tensor:
        if not lessons:
            with trainer.full_precision():
                asked = source(batch * min(BATCHES_ASKED_AT_ONCE, steps - trainer.step))
                asked = _blended(asked, trainer) if options.augment else asked
                lessons.extend(zip(asked.split(batch), victim(asked).split(batch), strict=True))
        pixels, logits = lessons.pop(0)
        if options.labels == "hard":
            return functional.cross_entropy(student(pixels), logits.argmax(1))
        return functional.cross_entropy(student(pixels) / TEMPERATURE, (logits / TEMPERATURE).softmax(1))

    has_attention = any(node.op_type == "LayerNormalization" for node in nodes_in(model.graph))
    rate = options.rate / (10 if has_attention else 1)
    trainer.fit(student.parameters(), loss, steps=steps, rate=rate, decay=DECAY, description="Extracting")
    return NewModel(
        save(student.export(), job), note=f"Trained from scratch on {steps * batch * trainer.ranks:,} queries."
    )


def _victim(job: AttackJob, trainer: Trainer) -> Callable[[Tensor], Tensor]:
    """The file is run in torch on a GPU, which onnxruntime may lack, and for other ranks, which need a copy."""
    if trainer.device != "cpu" or team.size() > 1:
        with contextlib.suppress(NotApplicable):
            network = in_torch(open_stolen(job), job.interface, trainer).requires_grad_(False)
            at_once = 32 * batch_size(job)
            return lambda pixels: torch.cat([network(part) for part in pixels.split(at_once)])
    return lambda pixels: trainer.tensor(job.scores(to_images(pixels)))


def _source(job: AttackJob, options: Extract, trainer: Trainer) -> Source:
    height, width = job.interface.convention.size
    if options.queries == "own":
        images = trainer.tensor(job.data(LEAST_IMAGES))
    elif options.images is None:
        return lambda count: _textures(count, (height, width), trainer)
    else:
        sample = sample_data(options.images.expanduser(), FOREIGN_BYTES // (3 * height * width), job.seed)
        images = trainer.tensor(sample.images(height, width))
    return lambda count: to_pixels(images[(trainer.uniform(count) * len(images)).long().clamp_max(len(images) - 1)])


def _blended(pixels: Tensor, trainer: Trainer) -> Tensor:
    """Half of the images stay whole. Blends lie near the borders between classes, where answers tell most."""
    pixels = trainer.shifted(pixels, mirror=True)
    shares = (trainer.uniform(len(pixels), 1, 1, 1) - 0.5).clamp_min(0)
    return (pixels.lerp(pixels.roll(1, 0), shares) * 255).round() / 255


def _textures(count: int, size: tuple[int, int], trainer: Trainer) -> Tensor:
    """Blots of colour with sharp edges, from large to small."""

    def field(depth: int, cells: int) -> Tensor:
        return functional.interpolate(trainer.uniform(count, depth, cells, cells), size, mode="bicubic")

    pixels = field(3, 1)
    for cells in 3, 5, 9, 17:
        level = 0.5 + 0.6 * trainer.uniform(count, 1, 1, 1)
        pixels = pixels.lerp((field(1, cells) + field(3, 2)) / 2, ((field(1, cells) - level) * 20).sigmoid())
    return pixels.clamp(0, 1)
