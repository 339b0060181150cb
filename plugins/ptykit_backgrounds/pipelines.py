"""Sample from a diffusers pipeline: unconditional, class-conditional or text-to-image."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from ptykit.errors import InputError, first_line
from ptykit.progress import track
from ptykit.tensors import Images
from ptykit_backgrounds import leaves

PLACES = ("a forest", "a rocky coast", "an old street", "a garden", "a mountain valley", "a harbour", "a library")
"""Prompts for when there is no class to go by."""
LIBRARIES = ("diffusers", "transformers")


@dataclass(frozen=True)
class Request:
    seed: int
    subject: str | None
    label: int | None


class Sampler:
    def __init__(self, model: str, steps: int, guidance: float | None, device: str) -> None:
        self._model, self._pipeline = model, _load(model, device)
        self._accepted = inspect.signature(self._pipeline.__call__).parameters
        self.conditional = bool({"prompt", "class_labels"} & self._accepted.keys())
        self._options: dict[str, Any] = {"num_inference_steps": steps, "output_type": "pil"}
        if guidance is not None and "guidance_scale" in self._accepted:
            self._options["guidance_scale"] = guidance

    def sample(self, requests: Sequence[Request], title: str) -> Images:
        # Only the small unconditional models gain from batches, and the others would need gigabytes for them.
        count = 1 if self.conditional else 4
        batches = [requests[start : start + count] for start in range(0, len(requests), count)]
        images = (image for batch in track(batches, title) for image in self._run(batch))
        size = leaves.SIDE, leaves.SIDE
        fitted = (ImageOps.fit(image.convert("RGB"), size, Image.Resampling.LANCZOS) for image in images)
        return np.stack([np.asarray(image) for image in fitted])

    def _run(self, batch: Sequence[Request]) -> list[Image.Image]:
        import torch

        # Noise is drawn on the CPU, so that a seed means the same on every device.
        options = {**self._options, "generator": [torch.Generator().manual_seed(request.seed) for request in batch]}
        try:
            if "prompt" in self._accepted:
                options["prompt"] = [prompt(request) for request in batch]
            elif "class_labels" in self._accepted:
                options["class_labels"] = [self._class_of(request) for request in batch]
            if "batch_size" in self._accepted:
                options["batch_size"] = len(batch)
            return self._pipeline(**options).images
        except Exception as error:  # A pipeline for another task fails in its own way.
            raise InputError(
                f"cannot sample from {self._model} ({first_line(error)}); "
                "use an unconditional, class-conditional or text-to-image pipeline"
            ) from error

    def _class_of(self, request: Request) -> int:
        """The pipeline's class of that name. Failing that, the two are taken to number their classes alike."""
        names = {name.casefold(): index for name, index in getattr(self._pipeline, "labels", {}).items()}
        if request.subject and (name := _spoken(request.subject).casefold()) in names:
            return names[name]
        config = (getattr(self._pipeline, "transformer", None) or self._pipeline.unet).config
        count = config.get("num_embeds_ada_norm") or config.get("num_class_embeds") or 1
        return (request.seed if request.label is None else request.label) % count


def prompt(request: Request) -> str:
    place = PLACES[request.seed % len(PLACES)]
    if request.subject:
        place = f"the natural surroundings of a {_spoken(request.subject)}"
    return f"a wide photograph of {place}, detailed, in sharp focus"


def _spoken(subject: str) -> str:
    return subject.replace("_", " ").partition(",")[0].strip()


def _load(model: str, device: str) -> Any:
    try:
        import diffusers
    except ImportError as error:
        raise InputError('the diffusion trigger needs diffusers: pip install ".[diffusion]"') from error
    from ptykit.models.devices import torch_device

    device = torch_device(device)
    try:
        # diffusers imports whichever module a pipeline's index names.
        for name, part in diffusers.DiffusionPipeline.load_config(model).items():
            library = part[0] if isinstance(part, list) else None
            if library and library not in LIBRARIES and not hasattr(diffusers.pipelines, library):
                raise ValueError(f"its {name} needs code from {library}, which ptykit does not run")
        pipeline = diffusers.DiffusionPipeline.from_pretrained(model, use_safetensors=True, trust_remote_code=False)
        # Flow-matching and consistency models work only with their own schedulers, which are fast already.
        if diffusers.DDIMScheduler in pipeline.scheduler.compatibles:
            config = pipeline.scheduler.config
            # DDIM clips to the range of pixels by default, which would ruin the latents of a scheduler that never does.
            settings = {"timestep_spacing": "trailing", "clip_sample": config.get("clip_sample", False)}
            pipeline.scheduler = diffusers.DDIMScheduler.from_config(config, **settings)
        pipeline.set_progress_bar_config(disable=True)
        return pipeline.to(device)
    except Exception as error:  # The hub client, diffusers and transformers each have their own types.
        raise InputError(
            f"cannot load {model} ({first_line(error)}); "
            "--set diffusion.model takes the hub name or the folder of a diffusers pipeline with safetensors weights"
        ) from error
