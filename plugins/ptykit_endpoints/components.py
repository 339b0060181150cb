"""Each protocol's options and URLs. The code that speaks it needs NumPy, so it is imported on use."""

import re
from dataclasses import dataclass, field
from typing import ClassVar

from ptykit.errors import InputError
from ptykit.suspects.endpoint import Fetch, ServedModel


@dataclass(frozen=True)
class TensorOptions:
    name: ClassVar[str]

    input: str = field(default="", metadata={"help": "The input's name, if the server needs one and declares none."})
    shape: str = field(
        default="", metadata={"help": "The input's shape with its batch axis and -1 for a free size: -1,3,224,224."}
    )
    dtype: str = field(default="", metadata={"help": "The input's type, such as uint8. Goes with shape."})
    output: str = field(default="", metadata={"help": "The one output to read. By default all are read."})
    batch: int = field(default=16, metadata={"help": "The most queries in one request."})

    def __post_init__(self) -> None:
        if self.batch < 1:
            raise InputError(f"{self.name}.batch must be at least 1")


@dataclass(frozen=True)
class OpenInference(TensorOptions):
    """The Open Inference Protocol v2, as KServe and Triton serve it: /v2/models/NAME/infer."""

    name: ClassVar[str] = "open-inference"

    def recognises(self, host: str, path: str) -> bool:
        return bool(re.search(r"/v2/models/[^/]+(/versions/[^/]+)?(/infer)?/?$", path))

    def open(self, path: str, fetch: Fetch) -> ServedModel:
        from ptykit_endpoints import open_inference

        return open_inference.describe(self, path.rstrip("/").removesuffix("/infer"), fetch)


@dataclass(frozen=True)
class TFServing(TensorOptions):
    """TensorFlow Serving's REST API, which is also KServe's v1: /v1/models/NAME:predict."""

    name: ClassVar[str] = "tf-serving"

    signature: str = field(default="", metadata={"help": "The signature to call, if not the default one."})

    def recognises(self, host: str, path: str) -> bool:
        return bool(re.search(r"(:predict|/v1/models/[^/:]+(/(versions|labels)/[^/:]+)?)/?$", path))

    def open(self, path: str, fetch: Fetch) -> ServedModel:
        from ptykit_endpoints import tf_serving

        return tf_serving.describe(self, path.rstrip("/").removesuffix(":predict"), fetch)


@dataclass(frozen=True)
class MLflow(TensorOptions):
    """MLflow's scoring server: /invocations."""

    name: ClassVar[str] = "mlflow"

    def recognises(self, host: str, path: str) -> bool:
        return path.rstrip("/").endswith("/invocations")

    def open(self, path: str, fetch: Fetch) -> ServedModel:
        from ptykit_endpoints import mlflow

        return mlflow.describe(self, path.rstrip("/") or "/invocations")


@dataclass(frozen=True)
class ImageUpload:
    def open(self, path: str, fetch: Fetch) -> ServedModel:
        from ptykit_endpoints import upload

        return upload.describe(path)


@dataclass(frozen=True)
class TorchServe(ImageUpload):
    """TorchServe's image classifier, which takes one image and names the top classes: /predictions/NAME."""

    name: ClassVar[str] = "torchserve"

    def recognises(self, host: str, path: str) -> bool:
        return bool(re.search(r"/predictions/[^/]+(/[^/]+)?/?$", path))


@dataclass(frozen=True)
class HuggingFace(ImageUpload):
    """Hugging Face's image classification task, which takes one image and names the top classes."""

    name: ClassVar[str] = "huggingface"

    def recognises(self, host: str, path: str) -> bool:
        hosted = host in ("router.huggingface.co", "api-inference.huggingface.co")
        return hosted or host.endswith(".endpoints.huggingface.cloud")
