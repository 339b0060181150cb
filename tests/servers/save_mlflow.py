"""Save an ONNX file as an MLflow model. Runs in MLflow's environment."""

import sys

import mlflow.onnx
import onnx
from mlflow.models import ModelSignature
from mlflow.types import Schema, TensorSpec

if __name__ == "__main__":
    source, target = sys.argv[1:]
    model = onnx.load(source)
    weights = {tensor.name for tensor in model.graph.initializer}
    tensor = next(value for value in model.graph.input if value.name not in weights).type.tensor_type
    shape = [axis.dim_value or -1 for axis in tensor.shape.dim]
    signature = ModelSignature(Schema([TensorSpec(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type), shape)]))
    mlflow.onnx.save_model(
        model,
        target,
        signature=signature,
        pip_requirements=[],
        onnx_execution_providers=["CPUExecutionProvider"],
        save_as_external_data=False,
    )
