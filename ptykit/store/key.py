"""A key: one master secret, what was made from it, and every mark that it has put on a model."""

import functools
import io
import json
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, TypeAdapter

from ptykit.errors import InputError
from ptykit.marks import Challenge, Hash, Mark, Record, copies_of, derive
from ptykit.store import origins
from ptykit.store.archive import Archive, Passphrase, check_directory
from ptykit.tensors import Array

VERSION = 2
RECIPIENTS = TypeAdapter(Annotated[list[str], Field(min_length=1)])


class _Header(Record):
    format: Literal["ptykit-key"]
    version: int
    created: str
    secret: Hash


@dataclass(frozen=True)
class Export:
    created: str
    mark: str
    """Its digest."""
    recipient: str


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Key:
    def __init__(self, path: Path, passphrase: Passphrase = None) -> None:
        self.archive = Archive(path, passphrase)
        self.path = self.archive.path
        with self.archive.open() as entries:
            text = entries.read("key.json")
            match json.loads(text):
                case {"version": int(version)} if version > VERSION:
                    raise InputError(f"{self.path} has key format {version}; upgrade ptykit to read it")
            header = _Header.model_validate_json(text)
            check_directory(entries)
        self.created = header.created
        self._secret = bytes.fromhex(header.secret)

    @staticmethod
    def create(path: Path, passphrase: str | None = None) -> bool:
        """Write a new key, unless the file exists. It is locked if a passphrase is given."""
        header = _Header(format="ptykit-key", version=VERSION, created=now(), secret=secrets.token_hex(32))
        return Archive(path).create({"key.json": header.model_dump_json().encode()}, passphrase)

    @property
    def id(self) -> str:
        return derive(self._secret, "id", "").hex()[:12]

    @property
    def exposed(self) -> bool:
        """Whether evidence was exported from it, which shows its backgrounds to others."""
        return bool(self.exports())

    def exports(self) -> list[Export]:
        with self.archive.open() as entries:
            names = (name for name in entries.namelist() if name.startswith("exports/"))
            return [TypeAdapter(Export).validate_json(entries.read(name)) for name in names]

    def rng(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng(int.from_bytes(derive(self._secret, "generator", purpose)))

    def marks(self) -> list[Mark]:
        """Oldest first."""
        with self.archive.open() as entries:
            folders = [name.removesuffix("challenge.json") for name in entries.namelist() if _is_challenge(name)]
            return [
                self.mark(
                    entries.read(folder + "challenge.json"),
                    RECIPIENTS.validate_json(entries.read(folder + "recipients.json")),
                )
                for folder in folders
            ]

    def mark(self, text: bytes, recipients: list[str], pixels: bytes | None = None) -> Mark:
        """The mark that this key makes of a challenge. Its pixels are read from the key unless they are given."""
        match json.loads(text):
            case {"rules": int(rules)} if rules > VERSION:
                raise InputError(f"{self.path} has a mark of format {rules}; upgrade ptykit to read it")
        challenge = Challenge.model_validate_json(text)
        read = (
            functools.partial(self._read, f"queries/{challenge.queries_sha256}") if pixels is None else lambda: pixels
        )
        return Mark(text, copies_of(self._secret, challenge, recipients), read)

    def add_mark(self, mark: Mark) -> None:
        folder = f"marks/{mark.digest.hex()}"
        self.archive.add(
            {
                f"{folder}/challenge.json": mark.text,
                f"{folder}/recipients.json": RECIPIENTS.dump_json([copy.recipient for copy in mark.copies]),
                f"queries/{mark.challenge.queries_sha256}": mark.read_pixels(),
                **origins.entries_for(mark),
            }
        )

    def keep(self, name: str, make: Callable[[], Mapping[str, Array]]) -> Mapping[str, Array]:
        if (arrays := self.kept(name)) is not None:
            return arrays
        packed = io.BytesIO()
        np.savez(packed, allow_pickle=False, **make())
        self.archive.add({f"kept/{name}.npz": packed.getvalue()})
        # Always read back: of two processes that make it at once, both must use the one that was stored.
        return self.kept(name) or {}

    def kept(self, name: str) -> Mapping[str, Array] | None:
        with self.archive.open() as entries:
            if (entry := f"kept/{name}.npz") not in entries.namelist():
                return None
            return dict(np.load(io.BytesIO(entries.read(entry)), allow_pickle=False))

    def _read(self, name: str) -> bytes:
        with self.archive.open() as entries:
            return entries.read(name)


class KeyWorkshop:
    """The `Workshop` of one scheme. Layered schemes get separate secrets, so finding one tells nothing of another."""

    def __init__(self, key: Key, scheme: str, device: str) -> None:
        self._key, self._scheme, self.device = key, scheme, device

    def rng(self, purpose: str) -> np.random.Generator:
        return self._key.rng(f"{self._scheme}/{purpose}")

    def keep(self, name: str, make: Callable[[], Mapping[str, Array]]) -> Mapping[str, Array]:
        return self._key.keep(f"{self._scheme}/{name}", make)

    def __getstate__(self) -> dict[str, str]:
        """A training may send its whole job to other machines. The key stays here."""
        return {"device": self.device}


def _is_challenge(name: str) -> bool:
    return name.startswith("marks/") and name.endswith("/challenge.json")
