"""One training on several ranks.

Followers keep nothing from step to step: each gets rank 0's tensors, draws a batch from a seed of that step, and sends
back gradients. So the optimiser, the decision to stop and the checkpoints are rank 0's alone.
"""

import atexit
import hashlib
import io
import os
import pickle
import secrets
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Protocol

import cloudpickle
import torch
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from filelock import FileLock
from torch import Tensor, distributed

from ptykit.errors import InputError, first_line
from ptykit.files import atomic_write, home

TIME_TO_JOIN = timedelta(minutes=5)
TIME_BETWEEN_TRAININGS = timedelta(days=7)
SECRET_FILE = "ranks.secret"
NONCE_BYTES, TAG_BYTES = 12, 16
FINISHED = -1

_joined = False
"""A process group that the caller made for a training of its own is not ours to use."""
_occupied = threading.Lock()
"""A training that starts within another one runs alone."""


class Work(Protocol):
    tensors: list[Tensor]
    state: list[Tensor]

    def contribute(self, device: str, rank: int, step: int, scale: float) -> None:
        """Leave in `tensors` the gradients of a batch that depends on the rank and the step alone."""


class RankLost(ConnectionError):
    pass


def size() -> int:
    return distributed.get_world_size() if _joined else 1


def join() -> int:
    """Returns this process's rank."""
    global _joined
    if os.environ.get("LOCAL_WORLD_SIZE") == os.environ["WORLD_SIZE"]:
        for backend in "GLOO", "NCCL":
            os.environ.setdefault(f"{backend}_SOCKET_IFNAME", socket.if_indextoname(1))  # the loopback interface
    try:
        store, rank, count = next(distributed.rendezvous("env://", timeout=TIME_TO_JOIN))
        store = distributed.PrefixStore(f"ptykit/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)
        store.set(str(rank), "joined")
        store.wait([str(other) for other in range(count)], TIME_TO_JOIN)
        backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() and distributed.is_nccl_available() else "gloo"
        distributed.init_process_group(
            backend, store=store, rank=rank, world_size=count, timeout=TIME_BETWEEN_TRAININGS
        )
    except (RuntimeError, ValueError) as error:
        raise InputError(f"cannot join the other ranks: {first_line(error)}; unset WORLD_SIZE to run alone") from error
    _joined = True
    atexit.register(leave)
    return rank


def leave() -> None:
    global _joined
    if _joined:
        _joined = False
        distributed.destroy_process_group()


@contextmanager
def leading(work: Work, device: str) -> Iterator["Leader | None"]:
    """None if this process has to do the work alone."""
    if size() == 1 or not _occupied.acquire(blocking=False):
        yield None
        return
    try:
        leader = Leader(work, device) if _hand_out(work, device) else None
        yield leader
        if leader:
            _broadcast([FINISHED, 0])
    except BaseException:
        # The followers are somewhere within a step, and could not tell the next training's messages from this one's.
        leave()
        raise
    finally:
        _occupied.release()


class Leader:
    def __init__(self, work: Work, device: str) -> None:
        self._work, self._device = work, device

    def start(self, step: int, scale: float) -> None:
        _broadcast([step, scale])
        _exchange(distributed.broadcast, _flat(self._work.tensors + self._work.state, self._device), 0)

    def average(self) -> None:
        """A tensor that got a gradient on no rank is left without one."""
        tensors = self._work.tensors
        *sums, counts = _summed_gradients(tensors, self._device).split([*map(torch.numel, tensors), len(tensors)])
        for tensor, total, count in zip(tensors, sums, counts.tolist(), strict=True):
            tensor.grad = torch.empty_like(tensor).copy_(total.view(tensor.shape) / size()) if count else None


def follow() -> None:
    """However rank 0 ends, its connections close."""
    with _occupied, suppress(RankLost):
        while True:
            _serve()


def _serve() -> None:
    length, gpu = map(int, _broadcast([0, 0]))
    sealed = _exchange(distributed.broadcast, torch.empty(length, dtype=torch.uint8), 0).numpy().tobytes()
    device, work = "cpu", None
    try:
        if gpu >= 0:
            device = f"cuda:{(gpu + int(os.environ['LOCAL_RANK'])) % torch.cuda.device_count()}"
            torch.cuda.set_device(device)
        work = torch.load(_unseal(sealed), {f"cuda:{gpu}": device}, weights_only=False)
    except Exception as error:  # Loading runs a plugin's imports, which may fail in any way on another machine.
        _warn(f"rank {distributed.get_rank()} cannot load the training: {first_line(error)}")
    if not _all_ready(work is not None) or work is None:
        return
    shared = work.tensors + work.state
    while (order := _broadcast([0, 0]))[0] != FINISHED:
        values = _exchange(distributed.broadcast, _flat(shared, device), 0)
        with torch.no_grad():
            for tensor, value in zip(shared, values.split([*map(torch.numel, shared)]), strict=True):
                tensor.copy_(value.view(tensor.shape))
        work.contribute(device, distributed.get_rank(), int(order[0]), order[1])
        _summed_gradients(work.tensors, device)


def _hand_out(work: Work, device: str) -> bool:
    try:
        torch.save(work, body := io.BytesIO(), pickle_module=cloudpickle, pickle_protocol=4)
    except (pickle.PicklingError, TypeError, ValueError, RuntimeError) as error:
        _warn(f"rank 0 trains alone, as the loss cannot be sent to the others: {first_line(error)}")
        return False
    sealed = torch.frombuffer(_seal(body.getvalue()), dtype=torch.uint8)
    _broadcast([len(sealed), -1 if device == "cpu" else torch.device(device).index])
    _exchange(distributed.broadcast, sealed, 0)
    if not (ready := _all_ready(True)):
        _warn("rank 0 trains alone, as another rank cannot load the training")
    return ready


def _seal(body: bytes) -> bytearray:
    """The work holds triggers and code, and anyone who reaches the launcher's port can pose as a rank."""
    nonce = secrets.token_bytes(NONCE_BYTES)
    encryptor = Cipher(algorithms.AES(_secret()), modes.GCM(nonce)).encryptor()
    return bytearray().join([nonce, encryptor.update(body), encryptor.finalize(), encryptor.tag])


def _unseal(sealed: bytes) -> io.BytesIO:
    decryptor = Cipher(algorithms.AES(_secret()), modes.GCM(sealed[:NONCE_BYTES], sealed[-TAG_BYTES:])).decryptor()
    try:
        return io.BytesIO(decryptor.update(sealed[NONCE_BYTES:-TAG_BYTES]) + decryptor.finalize())
    except InvalidTag:
        raise InputError(f"{home() / SECRET_FILE} is not rank 0's; copy that file from rank 0's machine") from None


def _secret() -> bytes:
    path = home() / SECRET_FILE
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            with atomic_write(path, private=True) as stream:
                stream.write(secrets.token_hex(32).encode())
    return hashlib.sha256(path.read_bytes().strip()).digest()


def _summed_gradients(tensors: list[Tensor], device: str) -> Tensor:
    """On rank 0, each tensor's sum, and then how many ranks had a gradient for each."""
    gradients = [torch.zeros_like(tensor) if tensor.grad is None else tensor.grad for tensor in tensors]
    had_one = torch.tensor([float(tensor.grad is not None) for tensor in tensors])
    return _exchange(distributed.reduce, _flat([*gradients, had_one], device), 0)


def _flat(tensors: list[Tensor], device: str) -> Tensor:
    return torch.cat([tensor.detach().flatten().to(device) for tensor in tensors])


def _all_ready(ready: bool) -> bool:
    return _exchange(distributed.all_reduce, torch.tensor([int(ready)])).item() == size()


def _broadcast(numbers: list[float]) -> list[float]:
    return _exchange(distributed.broadcast, torch.tensor(numbers, dtype=torch.float64), 0).tolist()


def _exchange(collective: Callable[..., object], tensor: Tensor, *root: int) -> Tensor:
    try:
        collective(tensor, *root)
    except RuntimeError as error:
        raise RankLost(f"another rank stopped answering: {first_line(error)}") from error
    return tensor


def _warn(message: str) -> None:
    print(f"Warning: {message}", file=sys.stderr)
