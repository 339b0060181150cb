"""MLflow's scoring server. It publishes no metadata."""

import json
from functools import partial

from ptykit.suspects.endpoint import Encoding, Request, ServedModel
from ptykit.tensors import Array
from ptykit_endpoints.components import MLflow
from ptykit_endpoints.inputs import settle_input
from ptykit_endpoints.replies import read_predictions


def describe(options: MLflow, path: str) -> ServedModel:
    def encode(batch: Array) -> Request:
        inputs = {options.input: batch.tolist()} if options.input else batch.tolist()
        return Request(path, json.dumps({"inputs": inputs}, separators=(",", ":")).encode())

    encoding = Encoding(encode, partial(read_predictions, wanted=options.output))
    return ServedModel([encoding], options.batch, settle_input(options, []))
