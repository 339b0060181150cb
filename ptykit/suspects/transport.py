"""HTTP to a server that is not trusted: bounded in time and size, retried, and never redirected."""

import logging
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC
from email.utils import parsedate_to_datetime

import anyio
import httpx
from anyio.from_thread import BlockingPortal, start_blocking_portal
from tenacity import RetryCallState, Retrying, retry_if_exception_type

from ptykit.errors import InputError
from ptykit.suspects.address import TOKEN_VARIABLE, Address
from ptykit.suspects.endpoint import Request, Response

ATTEMPTS = 5
FIRST_WAIT = 0.5
LONGEST_WAIT = 120.0
METADATA_BYTES = 2**20

BUSY = (408, 429, 502, 503, 504)
ABOUT_THE_INPUT = (400, 413, 415, 422, 500)
# Triton, TorchServe and some gateways use 400 for these too.
NOT_ABOUT_THE_INPUT = re.compile(r"unknown model|api.key|unauthori[sz]ed|authori[sz]ation", re.IGNORECASE)
LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
LOGGERS = ("httpx", "httpcore.connection", "httpcore.http11", "httpcore.proxy", "httpcore.socks")


class Failure(Exception):
    """A request brought no answer. The message is safe to show and reads on from the suspect's description."""

    def __init__(self, message: str, *, attempts: int = 1, wait: float = 0) -> None:
        super().__init__(message)
        self.attempts = attempts
        self.wait = wait


class Refused(Failure):
    """The server objects to what the request holds."""


class Unreadable(Failure):
    """The server claims success, but its reply is of no use."""


class Unavailable(Failure):
    """The server is busy, slow or gone."""


class Transport:
    def __init__(self, address: Address, seconds: float, client: httpx.AsyncClient, portal: BlockingPortal) -> None:
        self._address = address
        self._seconds = seconds
        self._client = client
        self._portal = portal
        self._reached = False

    def fetch(self, path: str) -> bytes | None:
        try:
            return self._retry(self._client.build_request("GET", self._address.url(path)), METADATA_BYTES).body
        except Unavailable as failure:
            raise InputError(f"{self._address.description} {failure}") from None
        except Failure:
            # Gateways often expose the prediction route alone, so even a 401 here says nothing about the token.
            return None

    def post(self, request: Request, most_bytes: int) -> Response:
        url = self._address.url(request.path)
        built = self._client.build_request("POST", url, content=request.body, headers=request.headers)
        return self._retry(built, most_bytes)

    def _retry(self, request: httpx.Request, most_bytes: int) -> Response:
        retrying = Retrying(
            retry=retry_if_exception_type(Failure),
            stop=_is_spent,
            wait=lambda state: max(_failure(state).wait, FIRST_WAIT * 2 ** (state.attempt_number - 1)),
            reraise=True,
        )
        return retrying(self._portal.call, self._attempt, request, most_bytes)

    async def _attempt(self, request: httpx.Request, most_bytes: int) -> Response:
        # httpx's own time-outs restart with every byte, so a server could drip for ever. Hence the async client.
        try:
            with anyio.fail_after(self._seconds):
                response = await self._client.send(request, stream=True)
                self._reached = True
                body = await _read(response, most_bytes)
        except TimeoutError:
            raise Unavailable(
                f"did not answer within {self._seconds:g} s: run the command again later", attempts=2
            ) from None
        except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
            cause = self._address.quote(str(error) or type(error).__name__)
            mistyped = isinstance(error, httpx.ConnectError) and not self._reached
            remedy = (
                "check the host's name, or set SSL_CERT_FILE to its authority's certificate"
                if "CERTIFICATE_VERIFY_FAILED" in cause
                else "check the URL and that the server is running"
            )
            raise Unavailable(f"cannot be reached ({cause}): {remedy}", attempts=1 if mistyped else ATTEMPTS) from None
        if not response.is_success:
            raise self._explain(response, body)
        if len(body) > most_bytes:
            raise Unreadable(f"sent a reply of more than {most_bytes // 2**20} MiB: check the URL and --protocol")
        return Response(body, dict(response.headers))

    def _explain(self, response: httpx.Response, body: bytes) -> Failure:
        status = response.status_code
        if status in (401, 403):
            remedy = "check the token or password" if self._address.headers else f"set {TOKEN_VARIABLE} to a token"
            return Failure(f"denied access (HTTP {status}): {remedy}")
        if 300 <= status < 400:
            target = re.sub(r"(?<=//)[^/]*@|[?#].*", "", self._address.quote(response.headers.get("location", "")))
            return Failure(f"redirects to '{target}', and redirects are not followed: give the final URL")
        words = self._address.quote(body.decode(errors="replace"))
        said = f"HTTP {status}: {words}" if words else f"HTTP {status}"
        if status in BUSY:
            wait = _retry_after(response.headers)
            state = f"asks for a pause of {wait:.0f} s" if wait else "is not available"
            return Unavailable(f"{state} ({said}): run the command again later", attempts=ATTEMPTS, wait=wait)
        if status in ABOUT_THE_INPUT and not NOT_ABOUT_THE_INPUT.search(words):
            # KServe reports a wrong shape as 500, and so does many a passing fault.
            return Refused(f"rejected the input ({said})", attempts=2 if status == 500 else 1)
        return Failure(f"refused the request ({said}): check the URL, the model's name and the token")


@contextmanager
def open_transport(address: Address, seconds: float) -> Iterator[Transport]:
    def redact(record: logging.LogRecord) -> bool:
        record.msg, record.args = address.redact(record.getMessage()), ()
        return True

    try:
        client = httpx.AsyncClient(
            # A compressed reply could expand past any bound on the bytes received.
            headers={**address.headers, "accept-encoding": "identity"},
            timeout=None,
            follow_redirects=False,
            mounts={f"all://{host}": None for host in LOOPBACK},
        )
    except (ImportError, OSError, ValueError, httpx.InvalidURL):
        raise InputError("cannot set up HTTP: check HTTPS_PROXY, HTTP_PROXY, ALL_PROXY and SSL_CERT_FILE") from None
    with ExitStack() as stack:
        for logger in map(logging.getLogger, LOGGERS):
            logger.addFilter(redact)
            stack.callback(logger.removeFilter, redact)
        portal = stack.enter_context(start_blocking_portal())
        stack.callback(portal.call, client.aclose)
        yield Transport(address, seconds, client, portal)


async def _read(response: httpx.Response, most_bytes: int) -> bytes:
    """The body, cut off soon after `most_bytes`."""
    body = bytearray()
    try:
        async for chunk in response.aiter_raw():
            body += chunk
            if len(body) > most_bytes:
                break
    finally:
        await response.aclose()
    return bytes(body)


def _failure(state: RetryCallState) -> Failure:
    failure = state.outcome.exception() if state.outcome else None
    assert isinstance(failure, Failure)
    return failure


def _is_spent(state: RetryCallState) -> bool:
    return state.attempt_number >= _failure(state).attempts or state.idle_for + state.upcoming_sleep > LONGEST_WAIT


def _retry_after(headers: httpx.Headers) -> float:
    """The seconds that Retry-After asks for, as a number or as a date; 0 if it is missing or unreadable."""
    value = headers.get("retry-after", "")
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", value):
        return min(float(value), 1e9)
    then = _timestamp(value)
    # The server's clock may differ from ours.
    return max(0, then - (_timestamp(headers.get("date", "")) or time.time())) if then else 0


def _timestamp(date: str) -> float | None:
    try:
        moment = parsedate_to_datetime(date)
    except (ValueError, OverflowError):
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
