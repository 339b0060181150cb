"""Endpoints that take one image file and name the top classes."""

import io
from typing import Annotated

import numpy as np
from PIL import Image
from pydantic import BaseModel, Field, RootModel

from ptykit.suspects.endpoint import Encoding, Request, Response, ServedModel
from ptykit.tensors import Array
from ptykit_endpoints.replies import parse, to_array

Score = Annotated[float, Field(strict=True)]


class Scored(BaseModel):
    label: str
    score: Score


class TopClasses(RootModel[dict[str, Score] | list[Scored]]):
    """TorchServe's form, or Hugging Face's."""


def describe(path: str) -> ServedModel:
    def encode(batch: Array) -> Request:
        # A sound comes as the bytes of a WAV file.
        kind, body = ("audio/wav", batch[0].tobytes()) if batch.ndim == 2 else ("image/png", to_png(batch[0]))
        return Request(path, body, {"content-type": kind, "accept": "application/json"})

    return ServedModel([Encoding(encode, decode)], batch=1, takes_images=True)


def to_png(image: Array) -> bytes:
    stream = io.BytesIO()
    Image.fromarray(image).save(stream, "PNG")
    return stream.getvalue()


def decode(response: Response) -> dict[str, Array]:
    top = parse(TopClasses, response.body).root
    scored = list(top.items()) if isinstance(top, dict) else [(entry.label, entry.score) for entry in top]
    if not scored or not all(score < np.inf for _, score in scored):
        raise ValueError("its scores are missing or NaN")
    name, _ = max(scored, key=lambda pair: pair[1])
    return {"label": to_array([name])}
