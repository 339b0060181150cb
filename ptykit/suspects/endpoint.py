"""What an endpoint plugin implements: one serving protocol, as pure translation. The host does all the HTTP."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, Protocol

from ptykit.errors import InputError

if TYPE_CHECKING:
    from ptykit.tensors import Array, TensorSpec


class RejectedInput(InputError):
    """The server has answered nothing yet and refuses queries of this shape or type. Another layout may work."""


@dataclass(frozen=True)
class Request:
    """A POST to a path on the suspect's host. The host adds the credentials and the URL's query string."""

    path: str
    body: bytes
    headers: Mapping[str, str] = field(default_factory=lambda: {"content-type": "application/json"})


@dataclass(frozen=True)
class Response:
    """A successful response. Header names are in lower case."""

    body: bytes
    headers: Mapping[str, str] = field(default_factory=dict)


Fetch = Callable[[str], bytes | None]
"""GET a path on the suspect's host: the body, or None if the server does not give it."""


@dataclass(frozen=True)
class Encoding:
    """One way to put queries to one served model."""

    encode: Callable[[Array], Request]
    decode: Callable[[Response], Mapping[str, Array]]
    """Outputs by name, as numbers or strings, with the batch axis. Raises ValueError if the response is malformed."""


@dataclass(frozen=True)
class ServedModel:
    """What an endpoint knows about the model at a URL."""

    encodings: Sequence[Encoding]
    """Best first. The host keeps the first that gets an answer."""
    batch: int
    """The most queries to send in one request. The host sends fewer if the server refuses that many."""
    input: TensorSpec | None = None
    """If its batch axis is fixed, the host pads each request to that size."""
    takes_images: bool = False


class Endpoint(Protocol):
    """A serving protocol: a frozen dataclass whose fields are its options."""

    name: ClassVar[str]

    def recognises(self, host: str, path: str) -> bool:
        """Whether a URL with this host name and path is typical of the protocol."""

    def open(self, path: str, fetch: Fetch) -> ServedModel:
        """Describe the model at this path, from the server's metadata if it has any."""
