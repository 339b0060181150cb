"""The sandbox's child process: loads one suspect and answers queries until its input closes."""

import contextlib
import ctypes
import faulthandler
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import astuple
from pathlib import Path
from typing import IO, Any

from ptykit.errors import InputError, first_line
from ptykit.onnx_files import is_onnx, placeholder_fault
from ptykit.runtime import Session
from ptykit.suspects import wire
from ptykit.tensors import Reply

PR_SET_PDEATHSIG = 1
GRACE_SECONDS = 5


def main() -> None:
    # Whatever a library or a model prints or reads must not touch the messages.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    nowhere = os.open(os.devnull, os.O_RDWR)
    os.dup2(nowhere, 0)
    os.dup2(nowhere, 1)
    order, _ = wire.receive(requests, 0)
    _be_expendable(order["parent"])

    suspect = None
    with _task(order, replies):
        suspect = _load(order)
        outputs = [astuple(output) for output in suspect.outputs]
        signature = {"input": astuple(suspect.input), "outputs": outputs, "metadata": suspect.metadata}
        wire.send(replies, {**signature, "device": suspect.device})
    while suspect:
        _, (batch,) = wire.receive(requests, math.inf)
        with _task(order, replies):
            rows = [_within_bounds(reply, order["path"]) for reply in suspect.ask(batch)]
            fields = {"rows": [list(row) for row in rows], "device": suspect.device}
            wire.send(replies, fields, [value for row in rows for value in row.values()])


def _load(order: dict[str, Any]) -> Any:
    path = Path(order["path"])
    if is_onnx(path):
        return Session(path, order["device"])
    if path.exists() and not path.is_dir() and (fault := placeholder_fault(path)):
        raise InputError(fault)
    from ptykit.models.load import load_torch
    from ptykit.suspects.torch_suspect import TorchSuspect

    model = load_torch(str(path), arch=order["arch"], trust_code=order["trust_code"])
    return TorchSuspect(model, str(path), order["device"], order["size"])


@contextlib.contextmanager
def _task(order: dict[str, Any], replies: IO[bytes]) -> Iterator[None]:
    """Report a failure as one line, and carry on: the next query may be one that the suspect can answer."""
    # The parent keeps the time. This ends an orphan that is stuck in native code, where no Python thread runs.
    faulthandler.dump_traceback_later(min(order["seconds"] + GRACE_SECONDS, 1e6), exit=True)
    try:
        yield
    except InputError as error:
        wire.send(replies, {"error": str(error)})
    except Exception as error:
        wire.send(replies, {"error": f"cannot run {order['path']}: {type(error).__name__}: {first_line(error)}"})
    finally:
        faulthandler.cancel_dump_traceback_later()


def _within_bounds(reply: Reply, name: str) -> Reply:
    """Leave out the largest outputs, such as feature maps, until the rest fit in a message."""
    room, fitting = wire.ROW_BYTES, set()
    for output in sorted(reply, key=lambda output: reply[output].nbytes):
        room -= reply[output].nbytes
        if room >= 0:
            fitting.add(output)
    if not fitting:
        raise InputError(f"{name} gives over {wire.ROW_BYTES >> 20} MiB for each input, so it is not a classifier")
    return {output: value for output, value in reply.items() if output in fitting}


def _be_expendable(parent: int) -> None:
    """Die with the parent, on Ctrl-C and first when memory runs out, and leave no core file."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        with contextlib.suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")
    threading.Thread(target=exit_after, args=(parent,), daemon=True).start()


def exit_after(parent: int) -> None:
    if sys.platform == "win32":
        import psutil

        with contextlib.suppress(psutil.NoSuchProcess):
            psutil.Process(parent).wait()
    else:
        while os.getppid() == parent:
            time.sleep(0.2)
    os._exit(1)
