"""Open whatever the user suspects."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, cast

from ptykit.files import sha256_of
from ptykit.registry import Settings, installed
from ptykit.tensors import Suspect

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class Access:
    device: str
    seconds: float
    memory_bytes: int | None
    protocol: str | None
    arch: str | None
    trust_code: bool


@dataclass(frozen=True)
class Opened:
    suspect: Suspect
    description: str
    """Safe to print: a URL has lost its credentials."""
    file: Path | None = None

    @property
    def sha256(self) -> str | None:
        return sha256_of(self.file) if self.file and self.file.is_file() else None


@contextmanager
def open_suspect(source: str | Path | nn.Module | Suspect, access: Access, settings: Settings) -> Iterator[Opened]:
    if isinstance(source, str) and re.match(r"\s*[a-zA-Z][a-zA-Z0-9+]+://", source):
        from ptykit.suspects.remote import connect

        endpoints = [settings.make("endpoint", name) for name in installed().names("endpoint")]
        with connect(source, endpoints, protocol=access.protocol, seconds=access.seconds) as remote:
            yield Opened(remote, remote.description)
    elif isinstance(source, str | Path):
        path = Path(source).expanduser()
        if path.suffix.lower() in (".csv", ".tsv"):
            from ptykit.suspects.sheets import AnswerSheet

            yield Opened(AnswerSheet(path), path.name, path)
            return
        from ptykit.suspects.sandbox import sandboxed

        with sandboxed(
            path,
            device=access.device,
            seconds=access.seconds,
            memory_bytes=access.memory_bytes,
            arch=access.arch,
            trust_code=access.trust_code,
        ) as child:
            yield Opened(child, path.name, path)
    elif hasattr(source, "ask"):
        yield Opened(cast(Suspect, source), type(source).__name__)
    else:
        from ptykit.suspects.torch_suspect import TorchSuspect, private_copy

        name = type(source).__name__
        yield Opened(TorchSuspect(private_copy(cast("nn.Module", source)), name, access.device), name)
