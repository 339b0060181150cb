"""TensorFlow Serving's predict API, in its row format."""

import base64
import json
from functools import partial
from typing import Annotated

from pydantic import AliasPath, BaseModel, Field

from ptykit.suspects.endpoint import Encoding, Fetch, Request, ServedModel
from ptykit.tensors import Array, TensorSpec
from ptykit_endpoints.components import TFServing
from ptykit_endpoints.inputs import DTYPES, declared_shape, settle_input
from ptykit_endpoints.replies import FirstFault, parse, read_predictions
from ptykit_endpoints.upload import as_file

NUMPY_NAMES = {f"DT_{name.upper()}": name for name in DTYPES} | {
    "DT_FLOAT": "float32",
    "DT_HALF": "float16",
    "DT_DOUBLE": "float64",
}


class Axis(BaseModel):
    size: int


class TensorInfo(BaseModel):
    dtype: str
    axes: Annotated[list[Axis], FirstFault] = Field(default=[], validation_alias=AliasPath("tensor_shape", "dim"))


class Signature(BaseModel):
    inputs: Annotated[dict[str, TensorInfo], FirstFault] = {}


class Metadata(BaseModel):
    signatures: Annotated[dict[str, Signature], FirstFault] = Field(
        validation_alias=AliasPath("metadata", "signature_def", "signature_def")
    )


def describe(options: TFServing, model_path: str, fetch: Fetch) -> ServedModel:
    declared = _declared_inputs(fetch(f"{model_path}/metadata"), options.signature or "serving_default")
    # A classifier whose input is a string decodes image or sound files itself.
    takes_images = [spec.dtype for spec in declared] == ["DT_STRING"]

    def encode(batch: Array) -> Request:
        rows = [_as_base64(row) for row in batch] if takes_images else batch.tolist()
        body = {"instances": [{options.input: row} for row in rows] if options.input else rows}
        signature = {"signature_name": options.signature} if options.signature else {}
        return Request(f"{model_path}:predict", json.dumps(signature | body, separators=(",", ":")).encode())

    encoding = Encoding(encode, partial(read_predictions, wanted=options.output))
    spec = None if takes_images else settle_input(options, declared)
    return ServedModel([encoding], options.batch, spec, takes_images)


def _as_base64(query: Array) -> dict[str, str]:
    return {"b64": base64.b64encode(as_file(query)[1]).decode()}


def _declared_inputs(metadata: bytes | None, signature: str) -> list[TensorSpec]:
    try:
        inputs = parse(Metadata, metadata or b"").signatures[signature].inputs
    except (ValueError, KeyError):
        return []
    return [
        TensorSpec(name, NUMPY_NAMES.get(info.dtype, info.dtype), declared_shape([axis.size for axis in info.axes]))
        for name, info in inputs.items()
    ]
