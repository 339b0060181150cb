"""onnxruntime sessions: no telemetry, CUDA where it really works, and any batch length."""

import contextlib
import ctypes
import functools
import io
import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from ptykit.batching import Batcher, Outputs
from ptykit.errors import InputError
from ptykit.onnx_files import explain_load_failure, placeholder_fault, runtime_reason, stored_bytes
from ptykit.tensors import Array, Reply, TensorSpec

CUDA = "CUDAExecutionProvider"
CPU = "CPUExecutionProvider"
LARGE_MODEL_BYTES = 1 << 30
NUMPY_TYPES = {
    "tensor(float)": "float32",
    "tensor(double)": "float64",
    "tensor(float16)": "float16",
    "tensor(bool)": "bool",
    "tensor(string)": "str",
    **{f"tensor({sign}int{bits})": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}


def import_onnxruntime() -> Any:
    """The only way that ptykit imports onnxruntime: its telemetry can be turned off reliably only beforehand."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    # Its errors arrive as exceptions too.
    onnxruntime.set_default_logger_severity(4)
    return onnxruntime


def gpu_index(device: str) -> int | None:
    """The GPU that a device name asks for or, for "auto", would try."""
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,4})?", device):
        raise InputError(f"unknown device {device!r}; use auto, cpu, cuda or cuda:N")
    return None if device == "cpu" else int(device.partition(":")[2] or 0)


class Session:
    """Runs a trusted ONNX model in this process. It is a `Suspect`.

    `outputs` lists the outputs that are tensors. Replies hold those of them that have an entry for each row.
    """

    takes_images = False
    remote = False

    def __init__(self, model: Path | bytes, device: str = "auto") -> None:
        gpu = gpu_index(device)
        if isinstance(model, Path) and (fault := placeholder_fault(model)):
            raise InputError(fault)
        if not model:
            raise InputError("the model is empty")
        self._model = model
        self._name = str(model) if isinstance(model, Path) else "the model"
        self._may_leave_gpu = device == "auto"
        self._session, self.device = self._open(gpu)
        try:
            self.input, self.outputs = self._signature()
            self.metadata: dict[str, str] = dict(self._session.get_modelmeta().custom_metadata_map)
        except UnicodeDecodeError as error:
            raise InputError(f"{self._name} is damaged: it holds names that are not text") from error
        self._batcher = Batcher(functools.partial(self._run, self._session), self.input, self._name)

    def ask(self, batch: Array) -> list[Reply | None]:
        try:
            return self._batcher.ask(batch)
        except InputError:
            if self.device == "cpu" or not self._may_leave_gpu:
                raise
        # A missing cuDNN or a full GPU shows only in a run. If the CPU fails too, the GPU was not at fault.
        session, device = self._open(None)
        batcher = Batcher(functools.partial(self._run, session), self.input, self._name)
        replies = batcher.ask(batch)
        self._session, self.device, self._batcher = session, device, batcher
        return replies

    def _open(self, gpu: int | None) -> tuple[Any, str]:
        obstacle = None if gpu is None else _cuda_obstacle(gpu)
        if gpu is not None and not obstacle:
            # TF32 keeps 10 bits of mantissa, enough to change a close answer. Other searches time every algorithm.
            settings = {"device_id": gpu, "use_tf32": 0, "cudnn_conv_algo_search": "HEURISTIC"}
            try:
                session = _create(self._model, [(CUDA, settings), CPU])
                if CUDA in session.get_providers():
                    return session, f"cuda:{gpu}"
                obstacle = "onnxruntime cannot load the CUDA and cuDNN libraries that it was built for"
            except Exception as error:
                obstacle = runtime_reason(error)
                self._open(None)  # Raises if the fault is the model's.
        if obstacle and not self._may_leave_gpu:
            raise InputError(f"cannot use cuda:{gpu}: {obstacle}; use --device cpu")
        try:
            return _create(self._model, [CPU]), "cpu"
        except Exception as error:  # onnxruntime's errors share no base class.
            raise InputError(explain_load_failure(self._model, error)) from error

    def _signature(self) -> tuple[TensorSpec, list[TensorSpec]]:
        inputs = [value for value in self._session.get_inputs() if not value.type.startswith("optional")]
        if len(inputs) != 1:
            names = ", ".join(repr(value.name[:40]) for value in inputs[:5]) or "none"
            raise InputError(f"{self._name} needs {len(inputs)} inputs ({names}); ptykit feeds models with exactly one")
        if inputs[0].type not in NUMPY_TYPES:
            raise InputError(
                f"{self._name} takes a {inputs[0].type}; export it with a float or integer tensor as input"
            )
        outputs = [_spec(value) for value in self._session.get_outputs() if value.type in NUMPY_TYPES]
        if not outputs:
            raise InputError(f"{self._name} has no output that is a plain tensor; export it with scores or a label")
        return _spec(inputs[0]), outputs

    def _run(self, session: Any, batch: Array) -> Outputs:
        names = [output.name for output in self.outputs]
        try:
            values = session.run(names, {self.input.name: np.ascontiguousarray(batch)})
        except Exception as error:
            raise InputError(
                f"{self._name} fails on {batch.dtype} input of shape {batch.shape}: {runtime_reason(error)}"
            ) from error
        return {name: v.astype(str) if v.dtype == object else v for name, v in zip(names, values, strict=True)}


def _create(model: Path | bytes, providers: list[Any]) -> Any:
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    if (threads := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        options.intra_op_num_threads = int(threads)
    if isinstance(model, Path) and stored_bytes(model) >= LARGE_MODEL_BYTES:
        # Prepacking and the last level's change of layout would copy weights that are otherwise mapped from the file.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.add_session_config_entry("session.disable_prepacking", "1")
    # The fallback prints to stdout, and a model's own configuration could name files to write.
    return onnxruntime.InferenceSession(model, options, providers, enable_fallback=False, read_config_from_model=False)


@functools.cache
def _cuda_obstacle(gpu: int) -> str | None:
    """Why that GPU is of no use, if the driver can tell. Otherwise CUDA's libraries are loaded."""
    count = _gpu_count()
    if gpu >= count:
        return f"the last GPU is cuda:{count - 1}" if count else "there is no NVIDIA GPU with a working driver"
    onnxruntime = import_onnxruntime()
    if CUDA not in onnxruntime.get_available_providers():
        return "this build of onnxruntime has no CUDA, which comes with onnxruntime-gpu"
    with contextlib.redirect_stdout(io.StringIO()):
        onnxruntime.preload_dlls()
    return None


def _gpu_count() -> int:
    try:
        driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int()
    return 0 if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)) else count.value


def _spec(value: Any) -> TensorSpec:
    shape = tuple(size if isinstance(size, int) and size > 0 else None for size in value.shape)
    return TensorSpec(value.name, NUMPY_TYPES[value.type], shape)
