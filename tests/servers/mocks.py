"""Small servers on 127.0.0.1, written from each protocol's specification. All serve the same toy classifier."""

import base64
import io
import json
import struct
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
from PIL import Image

NAMES = ["tabby, tabby cat", "café", "lynx", "dog", "newt", "owl"]
HEADER_LENGTH = "Inference-Header-Content-Length"
DATATYPES = {"FP32": "<f4", "FP16": "<f2", "UINT8": "u1", "INT64": "<i8"}


def scores(batch):
    """Depends on every value and on its position."""
    flat = np.asarray(batch, np.float64).reshape(len(batch), -1)
    weights = np.random.default_rng(0).normal(size=(flat.shape[1], len(NAMES)))
    return np.array([(row - row.mean()) @ weights for row in flat], np.float32)


def tensors(count, shape=(3, 4, 5), dtype="float32"):
    return (np.random.default_rng(1).random((count, *shape)) * 255).astype(dtype)


@dataclass
class Answer:
    body: object = b""
    """Bytes, something to send as JSON, or an iterator of chunks."""
    status: int = 200
    headers: dict = field(default_factory=dict)


def error(status, message, **headers):
    return Answer({"error": message}, status, {name.replace("_", "-"): value for name, value in headers.items()})


@contextmanager
def serve(respond, tls=None):
    """Yields the server, with its `url` and the `calls` it has had. If `respond` returns None, it hangs up.

    With an `ssl.SSLContext` for `tls`, it speaks HTTPS.
    """
    calls = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            path, _, query = self.path.partition("?")
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            call = SimpleNamespace(method=self.command, path=path, query=query, headers=self.headers, body=body)
            calls.append(call)
            if answer := respond(call):
                with suppress(ConnectionError):
                    self.send(answer)

        do_GET = do_POST

        def send(self, answer):
            body = json.dumps(answer.body).encode() if isinstance(answer.body, dict | list) else answer.body
            self.send_response_only(answer.status)
            for name, value in answer.headers.items():
                self.send_header(name, value)
            self.end_headers()
            for chunk in [body] if isinstance(body, bytes) else body:
                self.wfile.write(chunk)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield SimpleNamespace(url=f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}", calls=calls)
        finally:
            server.shutdown()


def _fits(actual, declared):
    return len(actual) == len(declared) and all(size in (-1, got) for got, size in zip(actual, declared, strict=True))


def open_inference(shape=(-1, 3, 4, 5), datatype="FP32", *, binary=True, metadata=True, batched=True):
    def respond(call):
        if (call.method, call.path) == ("GET", "/v2/models/m"):
            inputs = [{"name": "pixels", "datatype": datatype, "shape": shape}] if metadata else []
            return Answer({"name": "m", "platform": "mock", "inputs": inputs, "outputs": []})
        if (call.method, call.path) != ("POST", "/v2/models/m/infer"):
            return error(400, "Request for unknown model")
        if HEADER_LENGTH in call.headers and not binary:
            return error(400, "the body is not JSON")
        split = int(call.headers.get(HEADER_LENGTH, len(call.body)))
        request = json.loads(call.body[:split])
        [tensor] = request["inputs"]
        if (tensor["name"], tensor["datatype"]) != ("pixels", datatype) or not _fits(tensor["shape"], shape):
            return error(400, f"unexpected name, type or shape: expected pixels {datatype} {shape}")
        if "data" in tensor:
            batch = np.array(tensor["data"], DATATYPES[datatype])
        else:
            assert tensor["parameters"]["binary_data_size"] == len(call.body) - split
            batch = np.frombuffer(call.body[split:], DATATYPES[datatype])
        found = scores(batch.reshape(tensor["shape"] if batched else (1, -1)))
        return _infer_response(found, batched, request.get("parameters", {}).get("binary_data_output"))

    return respond


def _infer_response(found, batched, binary):
    names = [NAMES[index] for index in found.argmax(1)]
    rows = [len(found)] if batched else []
    outputs = [
        {"name": "name", "datatype": "BYTES", "shape": rows},
        {"name": "scores", "datatype": "FP32", "shape": [*rows, len(NAMES)]},
    ]
    if not binary:
        return Answer({"outputs": [outputs[0] | {"data": names}, outputs[1] | {"data": found.ravel().tolist()}]})
    blobs = [b"".join(struct.pack("<I", len(name.encode())) + name.encode() for name in names), found.tobytes()]
    for output, blob in zip(outputs, blobs, strict=True):
        output["parameters"] = {"binary_data_size": len(blob)}
    header = json.dumps({"model_name": "m", "outputs": outputs}).encode()
    return Answer(header + b"".join(blobs), headers={HEADER_LENGTH: str(len(header))})


def tf_serving(shape=(-1, 3, 4, 5), dtype="DT_FLOAT", *, signature="serving_default", named_outputs=False):
    def respond(call):
        if (call.method, call.path) == ("GET", "/v1/models/m/metadata"):
            dim = [{"size": str(size), "name": ""} for size in shape]
            inputs = {"pixels": {"dtype": dtype, "tensor_shape": {"dim": dim, "unknown_rank": False}, "name": "x:0"}}
            signatures = {"__saved_model_init_op": {"inputs": {}}, signature: {"inputs": inputs}}
            return Answer({"model_spec": {"name": "m"}, "metadata": {"signature_def": {"signature_def": signatures}}})
        if (call.method, call.path) != ("POST", "/v1/models/m:predict"):
            return error(404, "Servable not found for request")
        request = json.loads(call.body)
        if request.get("signature_name", "serving_default") != signature:
            return error(400, "Serving signature name not found in signature def")
        rows = [row["pixels"] if isinstance(row, dict) and "b64" not in row else row for row in request["instances"]]
        if dtype == "DT_STRING":
            rows = [_pixels(base64.b64decode(row["b64"])) for row in rows]
        elif not _fits(np.shape(rows), shape):
            return error(400, "incompatible shapes")
        found = scores(rows)
        named = [{"scores": row.tolist(), "classes": int(row.argmax())} for row in found]
        return Answer({"predictions": named if named_outputs else found.tolist()})

    return respond


def mlflow(shape=(-1, 3, 4, 5), name=None):
    def respond(call):
        if (call.method, call.path) != ("POST", "/invocations"):
            return Answer({"detail": "Not Found"}, 404)
        if call.headers["Content-Type"] != "application/json":
            return Answer(b"unsupported content type", 415)
        inputs = json.loads(call.body)["inputs"]
        batch = np.array(inputs[name] if name else inputs)
        if not _fits(batch.shape, shape):
            return Answer({"error_code": "INVALID_PARAMETER_VALUE", "message": f"Shape of input {batch.shape}"}, 400)
        return Answer({"predictions": {"scores": scores(batch).tolist()}})

    return respond


def _pixels(png):
    return np.asarray(Image.open(io.BytesIO(png), formats=["PNG"]))


def _top_five(call):
    assert call.headers["Content-Type"] == "image/png"
    [found] = scores([_pixels(call.body)])
    return [(NAMES[index], float(found[index])) for index in np.argsort(-found)[:5]]


def torchserve(call):
    # A JSON object has no order, so the best name need not come first.
    return Answer(dict(sorted(_top_five(call))))


def huggingface(call):
    return Answer([{"label": name, "score": score} for name, score in _top_five(call)])
