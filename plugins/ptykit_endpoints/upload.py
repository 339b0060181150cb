"""Endpoints that take one image file and name the top classes."""

from typing import Annotated

import numpy as np
from pydantic import BaseModel, Field, RootModel

from ptykit.convention import Convention
from ptykit.suspects.endpoint import Encoding, Request, Response, ServedModel
from ptykit.tensors import Array
from ptykit_endpoints.replies import FirstFault, parse, to_array

Score = Annotated[float, Field(strict=True)]


class Scored(BaseModel):
    label: str
    score: Score


class Best(BaseModel):
    """The form in TorchServe's manual."""

    name: str | Annotated[int, Field(strict=True)] = Field(alias="class")
    probability: Score


class TopClasses(RootModel):
    """One class, the top few from TorchServe's stock handler, or those from Hugging Face."""

    root: Best | Annotated[dict[str, Score], FirstFault] | Annotated[list[Scored], FirstFault] = Field(
        union_mode="left_to_right"
    )


def describe(path: str) -> ServedModel:
    def encode(batch: Array) -> Request:
        kind, body = as_file(batch[0])
        return Request(path, body, {"content-type": kind, "accept": "application/json"})

    return ServedModel([Encoding(encode, decode)], batch=1, takes_images=True)


def as_file(query: Array) -> tuple[str, bytes]:
    """A media type and the contents. A sound comes as the bytes of a WAV file."""
    if query.ndim == 1:
        return "audio/wav", query.tobytes()
    return "image/png", Convention(*query.shape[:2]).file(query)[1]


def decode(response: Response) -> dict[str, Array]:
    top = parse(TopClasses, response.body).root
    if isinstance(top, Best):
        top = {str(top.name): top.probability}
    scored = list(top.items()) if isinstance(top, dict) else [(entry.label, entry.score) for entry in top]
    if not scored or not all(score < np.inf for _, score in scored):
        raise ValueError("its scores are missing or NaN")
    name, _ = max(scored, key=lambda pair: pair[1])
    return {"label": to_array([name])}
