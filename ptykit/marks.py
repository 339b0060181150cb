"""A mark: a fixed challenge, and the labels that follow from its digest. docs/formats.md specifies both."""

import functools
import hashlib
import hmac
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from ptykit.convention import AnyConvention
from ptykit.errors import InputError
from ptykit.interface import MOST_CLASSES
from ptykit.tensors import Array

MOST_QUERIES = 4096
MOST_PIXEL_BYTES = 2**30
Hash = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class Record(BaseModel):
    """JSON that is stored in a key or an evidence file."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Layer(Record):
    scheme: str
    trigger: str
    embedder: str
    symbols: int


class Chosen(Record):
    """Labels that a scheme chose, or that it made its triggers for. They give no exact p."""

    labels: tuple[int, ...]
    forgery_rate: Annotated[float, Field(ge=0, le=1)]
    """The highest share of the triggers that an unmarked model was seen to answer."""


class Challenge(Record):
    """Everything that is fixed before any keyed label exists."""

    rules: Literal[1, 2] = 1
    """Names the stopping rule, the reading of answers and the input conventions that a verifier may try."""
    nonce: Hash
    created: str
    model: str
    model_sha256: Hash | None
    layers: tuple[Layer, ...]
    verifier: str
    classes: Annotated[int, Field(ge=2, le=MOST_CLASSES)]
    class_names: tuple[str, ...] | None
    convention: AnyConvention
    output: str
    roles: Annotated[str, Field(pattern="^[std]*s[std]*$", max_length=MOST_QUERIES)]
    """One letter for each query, in the order of asking: s for a symbol's trigger, t for a test, d for a decoy."""
    expected: tuple[int, ...]
    """The right answers to the tests and decoys, in that same order."""
    test_threshold: Annotated[int, Field(ge=-1, le=MOST_QUERIES)]
    decoy_threshold: Annotated[int, Field(ge=-1, le=MOST_QUERIES)]
    queries_sha256: Hash
    common: tuple[int, ...] = ()
    """The places, among the triggers, of those whose labels are the same in every copy."""
    chosen: Chosen | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if bool(self.common) + bool(self.chosen) != self.rules - 1:
            raise ValueError("rules 2 has either common or chosen labels, and rules 1 has neither")
        if list(self.common) != sorted(set(self.common) & set(range(self.symbols))) or len(self.common) == self.symbols:
            raise ValueError("the common triggers are not some of the triggers, in order")
        labels = self.chosen.labels if self.chosen else (0,) * self.symbols
        if len(labels) != self.symbols or not all(0 <= label < self.classes for label in labels):
            raise ValueError("the chosen labels do not fit the triggers")
        if len(self.expected) != len(self.roles) - self.symbols or not all(
            0 <= e < self.classes for e in self.expected
        ):
            raise ValueError("the expected answers do not fit the tests and decoys")
        if self.class_names is not None and len(self.class_names) != self.classes:
            raise ValueError("the class names do not fit the classes")
        if max(self.query_bytes, len(self.roles) * self.convention.values) > MOST_PIXEL_BYTES:
            raise ValueError("the queries take more than 2^30 bytes or values")
        return self

    @property
    def symbols(self) -> int:
        return self.roles.count("s")

    @property
    def schemes(self) -> tuple[str, ...]:
        return tuple(layer.scheme for layer in self.layers)

    @property
    def is_common(self) -> Array:
        return np.isin(np.arange(self.symbols), self.common)

    @property
    def text(self) -> bytes:
        """Without the fields that rules 1 lacks, unless they are used."""
        return self.model_dump_json(exclude={name for name in ("common", "chosen") if not getattr(self, name)}).encode()

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.roles), *filter(None, self.convention.query.shape)

    @property
    def query_bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.convention.query.dtype).itemsize


@dataclass(frozen=True)
class Copy:
    """One recipient's share of a mark. The owner's own copy has an empty name."""

    recipient: str
    label_key: bytes
    common_key: bytes = b""
    """For the labels that all copies share, if the mark has any."""

    def __repr__(self) -> str:
        return f"Copy({self.recipient!r})"


@dataclass(frozen=True)
class Mark:
    text: bytes
    """The challenge as stored. The digest covers these very bytes."""
    copies: tuple[Copy, ...]
    read_pixels: Callable[[], bytes]

    @functools.cached_property
    def challenge(self) -> Challenge:
        return Challenge.model_validate_json(self.text)

    @functools.cached_property
    def digest(self) -> bytes:
        return digest_of(self.text)

    @property
    def id(self) -> str:
        return self.digest.hex()[:12]

    @property
    def is_traced(self) -> bool:
        return any(copy.recipient for copy in self.copies)

    def queries(self) -> Array:
        """`Images` or, for an audio model, 16-bit clips."""
        pixels, challenge = self.read_pixels(), self.challenge
        if len(pixels) != challenge.query_bytes or hashlib.sha256(pixels).hexdigest() != challenge.queries_sha256:
            raise InputError(f"the queries of mark {self.id} are not those that it was made with; use an intact copy")
        return np.frombuffer(pixels, challenge.convention.query.dtype).reshape(challenge.shape)

    def labels(self, copy: Copy) -> Array:
        """One for each trigger, in the order of asking."""
        challenge = self.challenge
        if challenge.chosen:
            return np.array(challenge.chosen.labels)
        own = self._drawn(copy.label_key, b"ptykit labels\0" + self.digest + copy.recipient.encode())
        if not challenge.common:
            return own
        return np.where(challenge.is_common, self._drawn(copy.common_key, b"ptykit common\0" + self.digest), own)

    def _drawn(self, key: bytes, message: bytes) -> Array:
        """128 bits a label leave a bias below 2^-108."""
        stream = hashlib.shake_256(hmac.digest(key, message, "sha256")).digest(16 * self.challenge.symbols)
        return np.array(
            [int.from_bytes(stream[i : i + 16]) % self.challenge.classes for i in range(0, len(stream), 16)]
        )


def digest_of(text: bytes) -> bytes:
    return hashlib.sha256(b"ptykit mark\0" + text).digest()


def derive(secret: bytes, purpose: str, detail: str) -> bytes:
    return hmac.digest(secret, f"ptykit {purpose}\0{detail}".encode(), "sha256")


def copies_of(secret: bytes, challenge: Challenge, recipients: list[str]) -> tuple[Copy, ...]:
    """A label key opens one copy. It tells nothing of the others, the mark's subkey or the master secret."""
    subkey = derive(secret, "subkey", challenge.nonce)
    common_key = derive(subkey, "common", "") if challenge.common else b""
    return tuple(Copy(name, derive(subkey, "recipient", name), common_key) for name in recipients)
