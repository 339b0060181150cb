"""A suspect behind an API."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from ptykit.errors import InputError
from ptykit.suspects.address import Address
from ptykit.suspects.endpoint import Encoding, Endpoint, RejectedInput, ServedModel
from ptykit.suspects.journal import Journal
from ptykit.suspects.transport import Failure, Refused, Transport, Unavailable, Unreadable, open_transport
from ptykit.tensors import Array, Reply

BATCH_BYTES = 4 * 2**20
REPLY_BYTES_PER_QUERY = 2 * 2**20
REPLY_BYTES = 16 * 2**20
# The API is given up after 30 failed requests in a row. One that was waited for and retried counts as ten.
PATIENCE = 30
OUTAGE = 10


@contextmanager
def connect(
    url: str, endpoints: Sequence[Endpoint], *, protocol: str | None = None, seconds: float = 60
) -> Iterator["RemoteSuspect"]:
    """The model at `url`. Each request may take `seconds`. Answers are kept for a rerun unless all of them came."""
    address = Address(url)
    endpoint = _choose(address, endpoints, protocol)
    journal = Journal(address.fingerprint(repr(endpoint)))
    with open_transport(address, seconds) as transport:
        try:
            model = endpoint.open(address.path, transport.fetch)
        except InputError as error:
            raise InputError(address.quote(str(error))) from None
        suspect = RemoteSuspect(address, endpoint.name, model, transport, journal)
        yield suspect
    if not suspect.missing:
        journal.drop()


def _choose(address: Address, endpoints: Sequence[Endpoint], protocol: str | None) -> Endpoint:
    if protocol is None:
        matches = [endpoint for endpoint in endpoints if endpoint.recognises(address.host, address.path)]
        problem = f"cannot tell which protocol {address.description} speaks"
    else:
        matches = [endpoint for endpoint in endpoints if endpoint.name == protocol]
        problem = f"there is no protocol {protocol!r}"
    if len(matches) != 1:
        choices = ", ".join(sorted(endpoint.name for endpoint in matches or endpoints))
        raise InputError(f"{problem}: pass --protocol with one of {choices}")
    return matches[0]


class RemoteSuspect:
    remote = True

    def __init__(
        self, address: Address, protocol: str, model: ServedModel, transport: Transport, journal: Journal
    ) -> None:
        self.description = address.description
        self.protocol = protocol
        self.input = model.input and replace(model.input, name=address.quote(model.input.name))
        self.takes_images = model.takes_images
        self.resumed = 0
        """How many answers came from an earlier run's journal."""
        self.missing = 0
        """How many queries got no answer."""
        self.problem: str | None = None
        """Why the latest of those got none, as one line that is safe for reports."""

        self._address = address
        self._transport = transport
        self._journal = journal
        self._encodings = model.encodings
        self._fixed_batch = model.input.shape[0] if model.input and model.input.shape else None
        self._limit = self._fixed_batch or model.batch
        self._patience = PATIENCE
        self._accepted_forms: set[tuple[object, ...]] = set()

    def ask(self, batch: Array) -> list[Reply | None]:
        replies = [self._journal.recall(query) for query in batch]
        waiting = [row for row, reply in enumerate(replies) if reply is None]
        self.resumed += len(batch) - len(waiting)
        if len(waiting) < len(batch):
            self._accepted_forms.add(_form(batch))
        if waiting and _form(batch) not in self._accepted_forms and self._patience > 0:
            # One query goes ahead alone, so that a wrong URL or layout shows at once and gives little away.
            first = waiting.pop(0)
            try:
                [replies[first]] = self._exchange(batch[[first]])
            except Failure as failure:
                if not self._accepted_forms:
                    kind = RejectedInput if isinstance(failure, Refused) else InputError
                    raise kind(f"{self.description} {failure}") from None
                if isinstance(failure, Refused):
                    self.problem = f"{self.description} {failure}"
                    return replies
                self._note(failure)
        if waiting:
            size = max(1, BATCH_BYTES // max(1, batch[0].nbytes))
            for row, reply in zip(waiting, self._ask_in_parts(batch[waiting], self._fixed_batch or size), strict=True):
                replies[row] = reply
        self.missing += sum(reply is None for reply in replies)
        return replies

    def _ask_in_parts(self, batch: Array, size: int) -> list[Reply | None]:
        replies: list[Reply | None] = []
        while len(replies) < len(batch):
            replies += self._ask_together(batch[len(replies) :][: min(size, self._limit)])
        return replies

    def _ask_together(self, batch: Array) -> list[Reply | None]:
        if self._patience <= 0:
            return [None] * len(batch)
        try:
            return self._exchange(batch)
        except Failure as failure:
            self._note(failure)
            # Halving after an outage could use up all patience on a server that only chokes on batches.
            size = 1 if isinstance(failure, Unavailable) else (len(batch) + 1) // 2
        if len(batch) == 1:
            return [None]
        replies = self._ask_in_parts(batch, size)
        if all(replies):
            # No query was at fault, so the size was.
            self._limit = min(self._limit, size)
        return replies

    def _note(self, failure: Failure) -> None:
        self.problem = f"{self.description} {failure}"
        self._patience -= OUTAGE if isinstance(failure, Unavailable) else 1
        if failure.wait:
            # It asks for more time than we wait, so asking at once for something else would be rude and futile.
            self._patience = 0

    def _exchange(self, batch: Array) -> list[Reply | None]:
        for encoding in self._encodings:
            try:
                replies = self._exchange_as(encoding, batch)
                break
            except (Refused, Unreadable):
                if encoding is self._encodings[-1]:
                    raise
        self._encodings = [encoding]
        self._accepted_forms.add(_form(batch))
        self._patience = PATIENCE
        for query, reply in zip(batch, replies, strict=True):
            if reply is not None:
                self._journal.record(query, reply)
        return replies

    def _exchange_as(self, encoding: Encoding, batch: Array) -> list[Reply | None]:
        sent = batch[np.arange(self._fixed_batch) % len(batch)] if self._fixed_batch else batch
        response = self._transport.post(encoding.encode(sent), min(REPLY_BYTES, REPLY_BYTES_PER_QUERY * len(sent)))
        try:
            outputs = encoding.decode(response)
            _check(outputs, len(sent))
        except ValueError as error:
            cause = self._address.quote(str(error))
            raise Unreadable(
                f"sent a reply that {self.protocol} cannot read ({cause}): check the URL and --protocol"
            ) from None
        return [self._reply(outputs, row) for row in range(len(batch))]

    def _reply(self, outputs: Mapping[str, Array], row: int) -> Reply | None:
        reply = {self._address.quote(name): np.array(output[row]) for name, output in outputs.items()}
        for value in reply.values():
            if value.dtype.kind == "U":
                if any(self._address.redact(text) != text for text in value.flat):
                    self.problem = f"{self.description} answered with text that holds a credential"
                    return None
            # Minus infinity is a legitimate log-probability; NaN and plus infinity rank nothing.
            elif not (value < np.inf).all():
                self.problem = f"{self.description} answered with NaN or infinity"
                return None
        return reply


def _form(batch: Array) -> tuple[object, ...]:
    return batch.dtype, *batch.shape[1:]


def _check(outputs: Mapping[str, Array], count: int) -> None:
    if not outputs:
        raise ValueError("it has no outputs")
    for name, output in outputs.items():
        if output.shape[:1] != (count,) or not output.size:
            raise ValueError(f"output {name} has shape {output.shape} for a batch of {count}")
        if output.dtype.kind not in "biufU":
            raise ValueError(f"output {name} holds neither numbers nor names")
    if sum(max(output.nbytes, 8 * output.size) for output in outputs.values()) > REPLY_BYTES_PER_QUERY * count:
        raise ValueError("its outputs are too large to be a classifier's")
