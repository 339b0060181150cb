"""Real model servers on 127.0.0.1, each run from its own environment."""

import os
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil

from servers.install import HERE, environment

NO_TELEMETRY = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true", "ORT_DISABLE_TELEMETRY": "1"}
STARTUP_SECONDS = 300


@contextmanager
def kserve(models: dict[str, Path], *, metadata=True):
    """Yields each ONNX file's Open Inference URL, by name. The same server has /v1/models/NAME:predict."""
    port = _free_port()
    files = [f"{name}={path.resolve()}" for name, path in models.items()]
    command = [environment("kserve"), HERE / "run_kserve.py", str(port), *files, *(["--metadata"] if metadata else [])]
    with _running(command, f"http://127.0.0.1:{port}/v2/health/ready"):
        yield {name: f"http://127.0.0.1:{port}/v2/models/{name}/infer" for name in models}


@contextmanager
def mlflow(model: Path):
    """Yields the URL at which `mlflow models serve` answers for the ONNX file."""
    python = environment("mlflow")
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder) / "model"
        save = [python, HERE / "save_mlflow.py", model.resolve(), saved]
        subprocess.run(save, env=_variables(python), cwd=folder, check=True)
        port = _free_port()
        options = ["--env-manager", "local", "--host", "127.0.0.1", "--port", str(port), "--model-uri", saved]
        with _running([python, "-m", "mlflow", "models", "serve", *options], f"http://127.0.0.1:{port}/ping"):
            yield f"http://127.0.0.1:{port}/invocations"


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _variables(python):
    # MLflow looks for uvicorn on the PATH.
    return os.environ | NO_TELEMETRY | {"PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}", "PYTHONPATH": ""}


@contextmanager
def _running(command, health_url):
    with tempfile.TemporaryDirectory() as folder, (Path(folder) / "log").open("w+") as log:
        process = psutil.Popen(command, env=_variables(command[0]), cwd=folder, stdout=log, stderr=subprocess.STDOUT)
        try:
            deadline = time.monotonic() + STARTUP_SECONDS
            while not _is_healthy(health_url):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"the server did not start:\n{Path(log.name).read_text()}")
                time.sleep(0.25)
            yield
        finally:
            _stop(process)


def _is_healthy(url):
    try:
        return httpx.get(url, trust_env=False).is_success
    except httpx.TransportError:
        return False


def _stop(process):
    with suppress(psutil.NoSuchProcess):
        for member in [*process.children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait()
