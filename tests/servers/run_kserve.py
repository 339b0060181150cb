"""Serve ONNX files with KServe. Runs in KServe's environment."""

import argparse

import numpy as np
import onnxruntime
import uvicorn
from kserve import InferRequest, Model, ModelServer
from kserve.model_server import app
from kserve.protocol.infer_type import InferOutput, InferResponse
from kserve.protocol.rest.server import RESTServer
from kserve.utils.numpy_codec import from_np_dtype


class OnnxModel(Model):
    def __init__(self, name, path, metadata):
        super().__init__(name)
        self.session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        self.input = self.session.get_inputs()[0]
        kind = self.input.type.removeprefix("tensor(").removesuffix(")")
        self.dtype = np.dtype("float32" if kind == "float" else kind)
        self.metadata = metadata
        self.ready = True

    def get_input_types(self):
        shape = [size if isinstance(size, int) else -1 for size in self.input.shape]
        declared = {"name": self.input.name, "datatype": from_np_dtype(self.dtype), "shape": shape}
        return [declared] if self.metadata else []

    def run(self, batch):
        names = [output.name for output in self.session.get_outputs()]
        return dict(zip(names, self.session.run(None, {self.input.name: batch}), strict=True))

    def predict(self, payload, headers=None):
        if not isinstance(payload, InferRequest):
            outputs = self.run(np.array(payload["instances"], self.dtype))
            rows = range(len(payload["instances"]))
            return {"predictions": [{name: value[row].tolist() for name, value in outputs.items()} for row in rows]}
        outputs = []
        for name, value in self.run(payload.inputs[0].as_numpy()).items():
            outputs.append(InferOutput(name, list(value.shape), from_np_dtype(value.dtype)))
            outputs[-1].set_data_from_numpy(value, binary_data=payload.use_binary_outputs)
        return InferResponse(payload.id or "0", self.name, outputs, use_binary_outputs=payload.use_binary_outputs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("port", type=int)
    parser.add_argument("models", nargs="+", metavar="NAME=FILE")
    parser.add_argument("--metadata", action="store_true")
    arguments = parser.parse_args()

    server = ModelServer(enable_grpc=False)
    for model in arguments.models:
        server.register_model(OnnxModel(*model.split("=", 1), arguments.metadata))
    # ModelServer.start listens on every interface, so its application runs under uvicorn here.
    RESTServer(app, server.dataplane, server.model_repository_extension, arguments.port).create_application()
    uvicorn.run(app, host="127.0.0.1", port=arguments.port)
