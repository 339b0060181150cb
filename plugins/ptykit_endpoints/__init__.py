"""The serving protocols that ptykit speaks out of the box."""

from ptykit.hookspecs import hookimpl
from ptykit_endpoints.components import HuggingFace, MLflow, OpenInference, TFServing, TorchServe


@hookimpl
def ptykit_endpoints() -> list[type]:
    return [OpenInference, TFServing, MLflow, TorchServe, HuggingFace]
