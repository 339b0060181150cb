"""The Open Inference Protocol v2 over HTTP, with its binary tensor extension."""

import json
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
from pydantic import AliasPath, BaseModel, Field

from ptykit.suspects.endpoint import Encoding, Fetch, Request, Response, ServedModel
from ptykit.tensors import Array, TensorSpec
from ptykit_endpoints.components import OpenInference
from ptykit_endpoints.inputs import DTYPES, declared_shape, settle_input
from ptykit_endpoints.replies import MOST_AXES, MOST_LETTERS, FirstFault, parse, select, to_array

HEADER_LENGTH = "inference-header-content-length"
DATATYPES = {name: name.upper().replace("FLOAT", "FP") for name in (*DTYPES, "bool")}
NUMPY_NAMES = {datatype: name for name, datatype in DATATYPES.items()}

Size = Annotated[int, Field(ge=0, lt=2**31)]


class DeclaredInput(BaseModel):
    name: str
    datatype: str
    shape: Annotated[list[int], FirstFault]


class Metadata(BaseModel):
    inputs: Annotated[list[DeclaredInput], FirstFault]


class Output(BaseModel):
    name: str
    datatype: str
    shape: Annotated[list[Size], Field(max_length=MOST_AXES), FirstFault]
    data: list[Any] | None = None
    binary_size: Size | None = Field(default=None, validation_alias=AliasPath("parameters", "binary_data_size"))


class Inference(BaseModel):
    outputs: Annotated[list[Output], FirstFault]


def describe(options: OpenInference, model_path: str, fetch: Fetch) -> ServedModel:
    declared = _declared_inputs(fetch(model_path))
    spec = settle_input(options, declared)
    name = options.input or (declared[0].name if declared else "input")
    unbatched = spec is not None and _is_one_colour_image(spec.shape)
    if spec and unbatched:
        spec = replace(spec, shape=(1, *spec.shape))
    route = Route(f"{model_path}/infer", name, options.output, unbatched)
    # KServe takes binary tensors without advertising them, so the only test is to try.
    return ServedModel([Encoding(route.binary, route.decode), Encoding(route.plain, route.decode)], options.batch, spec)


@dataclass(frozen=True)
class Route:
    path: str
    input: str
    output: str
    unbatched: bool

    def plain(self, batch: Array) -> Request:
        body = {"inputs": [self._tensor(batch) | {"data": batch.ravel().tolist()}]} | self._requested(binary=False)
        return Request(self.path, json.dumps(body, separators=(",", ":")).encode())

    def binary(self, batch: Array) -> Request:
        data = batch.astype(batch.dtype.newbyteorder("<")).tobytes()
        tensor = self._tensor(batch) | {"parameters": {"binary_data_size": len(data)}}
        # Binary outputs too, because JSON cannot carry FP16.
        body = {"inputs": [tensor], "parameters": {"binary_data_output": True}} | self._requested(binary=True)
        header = json.dumps(body).encode()
        headers = {"content-type": "application/octet-stream", HEADER_LENGTH: str(len(header))}
        return Request(self.path, header + data, headers)

    def decode(self, response: Response) -> dict[str, Array]:
        end = int(response.headers.get(HEADER_LENGTH, len(response.body)))
        if end < 0:
            raise ValueError("its header has a negative length")
        outputs = {}
        for output in parse(Inference, response.body[:end]).outputs:
            if output.name in outputs:
                raise ValueError(f"it has two outputs named {output.name}")
            start, end = end, end + (output.binary_size or 0)
            outputs[output.name] = output, response.body[start:end]
        if end != len(response.body):
            raise ValueError("its length differs from what its header declares")
        arrays = {name: _read(*found) for name, found in select(outputs, self.output).items()}
        return {name: array[None] for name, array in arrays.items()} if self.unbatched else arrays

    def _requested(self, binary: bool) -> dict[str, Any]:
        """Naming the one output keeps the others, which may be huge, out of the reply."""
        parameters = {"parameters": {"binary_data": True}} if binary else {}
        return {"outputs": [{"name": self.output} | parameters]} if self.output else {}

    def _tensor(self, batch: Array) -> dict[str, Any]:
        shape = batch.shape[1:] if self.unbatched else batch.shape
        return {"name": self.input, "shape": shape, "datatype": DATATYPES[batch.dtype.name]}


def _is_one_colour_image(shape: tuple[int | None, ...]) -> bool:
    """Triton declares no batch axis for a model whose max_batch_size is 0."""
    return len(shape) == 3 and (shape[0] == 3 or (shape[2] == 3 and (shape[0] or 0) > 3))


def _declared_inputs(metadata: bytes | None) -> list[TensorSpec]:
    try:
        inputs = parse(Metadata, metadata or b"").inputs
    except ValueError:
        return []
    return [
        TensorSpec(found.name, NUMPY_NAMES.get(found.datatype, found.datatype), declared_shape(found.shape))
        for found in inputs
    ]


def _read(output: Output, binary: bytes) -> Array:
    if output.binary_size is None:
        values = to_array(output.data or [])
    elif output.datatype == "BYTES":
        values = to_array(_strings(binary))
    elif output.datatype == "BF16":
        values = (np.frombuffer(binary, "<u2").astype(np.uint32) << 16).view(np.float32)
    elif output.datatype in NUMPY_NAMES:
        values = np.frombuffer(binary, np.dtype(NUMPY_NAMES[output.datatype]).newbyteorder("<"))
    else:
        raise ValueError(f"output {output.name} has the unknown type {output.datatype}")
    if output.datatype.startswith(("FP", "BF")) and values.dtype.kind != "f":
        # JavaScript and Go write 1.0 as 1, and scores must not pass for labels.
        values = values.astype(np.float64)
    return values.reshape(output.shape)


def _strings(binary: bytes) -> list[str]:
    """Each string follows its length, which takes four bytes."""
    strings: list[str] = []
    end = 0
    while end < len(binary):
        if len(strings) == MOST_LETTERS:
            raise ValueError("an output holds too much text")
        start = end + 4
        end = start + int.from_bytes(binary[end:start], "little")
        strings.append(binary[start:end].decode())
    if end != len(binary):
        raise ValueError("a string is cut short")
    return strings
