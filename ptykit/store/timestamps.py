"""RFC 3161 timestamps. The stamped message is a commitment's 64 hexadecimal digits."""

import hashlib
import time
from dataclasses import dataclass
from pathlib import Path

from cryptography import x509
from rfc3161_client import (
    HashAlgorithm,
    PKIStatus,
    TimestampRequestBuilder,
    TimeStampResponse,
    VerificationError,
    VerifierBuilder,
    decode_timestamp_response,
)

from ptykit.errors import InputError, first_line
from ptykit.verification import Timestamp

MOST_TOKEN_BYTES = 2**16
MOST_AUTHORITY_BYTES = 2**22
SECONDS = 30
SHA256 = "2.16.840.1.101.3.4.2.1"


@dataclass(frozen=True)
class Authority:
    """The certificates that the user trusts."""

    name: str
    roots: list[x509.Certificate]

    @classmethod
    def read(cls, source: str | Path) -> "Authority":
        path = Path(source).expanduser()
        try:
            with path.open("rb") as stream:
                data = stream.read(MOST_AUTHORITY_BYTES)
            if b"-----BEGIN" in data:
                return cls(path.name, x509.load_pem_x509_certificates(data))
            return cls(path.name, [x509.load_der_x509_certificate(data)])
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from error
        except ValueError as error:
            raise InputError(f"{path} holds no certificate; give the authority's root, as PEM or DER") from error


def fetch(url: str, commitment: str, authority: Authority | None) -> bytes:
    """A checked token. The authority sees only a hash of the commitment."""
    request = TimestampRequestBuilder().data(commitment.encode()).hash_algorithm(HashAlgorithm.SHA256).build()
    token = _post(url, request.as_bytes())
    check(token, commitment, authority)
    if _decode(token).tst_info.nonce != request.nonce:
        raise InputError("the timestamp answers another request")
    return token


def check(token: bytes, commitment: str, authority: Authority | None = None) -> Timestamp:
    """Anyone can sign a token, so without an authority its signature would prove nothing and is not looked at."""
    try:
        response = _decode(token)
        if response.status != PKIStatus.GRANTED:
            raise InputError(f"the authority refused to give a timestamp (status {response.status})")
        imprint = response.tst_info.message_imprint
        digest = hashlib.sha256(commitment.encode()).digest()
        if (imprint.hash_algorithm.dotted_string, imprint.message) != (SHA256, digest):
            raise InputError("the timestamp is for another commitment")
        stamp = Timestamp(f"{response.tst_info.gen_time:%Y-%m-%dT%H:%M:%SZ}", _signer(response), authority is not None)
        if authority:
            try:
                VerifierBuilder(roots=authority.roots).build().verify(response, digest)
            except VerificationError as error:
                raise InputError(
                    f"the timestamp was changed, or is not signed by an authority in {authority.name}"
                ) from error
    except (ValueError, TypeError, LookupError, x509.InvalidVersion, x509.DuplicateExtension) as error:
        raise InputError("the timestamp is not a well-formed RFC 3161 response") from error
    return stamp


def _post(url: str, request: bytes) -> bytes:
    import httpx

    body, deadline = b"", time.monotonic() + SECONDS
    headers = {"Content-Type": "application/timestamp-query", "Accept-Encoding": "identity"}
    try:
        with httpx.stream("POST", url.strip(), content=request, headers=headers, timeout=SECONDS) as response:
            if not response.is_success:
                raise InputError(f"the authority answered with HTTP {response.status_code}")
            for chunk in response.iter_raw():
                body += chunk
                if len(body) > MOST_TOKEN_BYTES or time.monotonic() > deadline:
                    raise InputError(f"the authority's answer exceeds {MOST_TOKEN_BYTES // 1024} KiB or {SECONDS} s")
    except (httpx.UnsupportedProtocol, httpx.InvalidURL):
        raise InputError("--timestamp takes the http:// or https:// address of an RFC 3161 authority") from None
    except httpx.HTTPError as error:
        raise InputError(f"the authority could not be reached ({first_line(error)})") from error
    return body


def _signer(response: TimeStampResponse) -> str:
    (signer,) = response.signed_data.signer_infos
    certificates = map(x509.load_der_x509_certificate, response.signed_data.certificates)
    named = [one for one in certificates if (one.issuer, one.serial_number) == (signer.issuer, signer.serial_number)]
    # With two, one could pass the signature check while a forged twin gives the name and the right to stamp.
    if len(named) != 1:
        raise InputError("the timestamp does not hold exactly one certificate of its signer")
    return named[0].subject.rfc4514_string()[:300]


def _decode(token: bytes) -> TimeStampResponse:
    """Authorities list their certificates in chain order, and the parser insists on DER's. The list is not signed."""
    span = 0, len(token)
    # TimeStampResp, its token, the token's content, SignedData, and the certificates.
    for index in 0, 1, 1, 0, 3:
        items = _items(token, *span)
        if index >= len(items):
            return decode_timestamp_response(token)
        span = items[index][1:]
    certificates = sorted(token[start:end] for start, _, end in _items(token, *span))
    return decode_timestamp_response(token[: span[0]] + b"".join(certificates) + token[span[1] :])


def _items(der: bytes, start: int, stop: int) -> list[tuple[int, int, int]]:
    """For each DER value in a range: where it starts, where its content starts, and where it ends."""
    items = []
    while start < stop:
        content, length = start + 2, der[start + 1]
        if length > 127:
            content += length - 128
            length = int.from_bytes(der[start + 2 : content])
        items.append((start, content, content + length))
        start = content + length
    return items
