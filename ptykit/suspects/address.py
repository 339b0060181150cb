"""A suspect's URL and credentials, and how to keep the credentials out of everything that is shown or saved."""

import base64
import hashlib
import os
import re
from urllib.parse import unquote, unquote_plus

import httpx

from ptykit.errors import InputError

TOKEN_VARIABLE = "PTYKIT_TOKEN"
SECRET_PARAMETER = re.compile(r"key|token|secret|sig|pass|pwd|auth|code", re.IGNORECASE)
# A shorter string turns up inside ordinary words by chance.
DISTINCTIVE_LENGTH = 8


class Address:
    def __init__(self, text: str) -> None:
        url = _parse(text.strip())
        self.host = url.host
        self.path, _, self._query = url.raw_path.decode().partition("?")
        self._origin = httpx.URL(scheme=url.scheme, host=url.host, port=url.port)
        self.description = f"{self._origin}{self.path}"

        secrets = _secret_parameters(self._query)
        if url.userinfo:
            basic = base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
            self.headers = {"authorization": f"Basic {basic}"}
            secrets += [basic, url.username, url.password]
        else:
            token = _token()
            self.headers = {"authorization": f"Bearer {token}"} if token else {}
            secrets.append(token)
        patterns = [_echo_pattern(secret) for secret in sorted(secrets, key=len, reverse=True) if secret]
        self._echoes = re.compile("|".join(patterns)) if patterns else None

    def url(self, path: str) -> httpx.URL:
        """Whatever `path` holds, the result is on the suspect's own host."""
        return self._origin.copy_with(path="/" + path.removeprefix("/"), query=self._query.encode() or None)

    def redact(self, text: str) -> str:
        return self._echoes.sub("***", text) if self._echoes else text

    def quote(self, text: str) -> str:
        """Text that came from the server, made fit for one line of a message."""
        printable = "".join(letter if letter.isprintable() else " " for letter in self.redact(text)[:2000])
        return " ".join(printable.split())[:300]

    def fingerprint(self, context: str) -> str:
        """Differs with the credentials, since one URL can serve each account its own model. Slow, to protect them."""
        secret = f"{self._query}\n{self.headers}".encode()
        return hashlib.scrypt(secret, salt=f"{self.description}\n{context}".encode(), n=2**14, r=8, p=1, dklen=16).hex()


def _parse(text: str) -> httpx.URL:
    # No message quotes the text: if it does not parse, there is no telling which part is a password.
    if re.match(r"[^/]*//[^/?#]*[/?#].*@", text):
        raise InputError(
            "the URL has an @ after its host: write that as %40, and any / ? or # in a password as %2F, %3F or %23"
        )
    try:
        url = httpx.URL(text)
        valid = url.scheme in ("http", "https") and url.host and 0 < (url.port or 1) < 2**16
    except (httpx.InvalidURL, ValueError):
        valid = False
    if not valid:
        raise InputError("the URL is not valid: write it as http://HOST:PORT/PATH or https://HOST/PATH")
    return url


def _token() -> str:
    token = os.environ.get(TOKEN_VARIABLE, "").strip().removeprefix("Bearer ").strip()
    if not re.fullmatch(r"[!-~]*", token):
        raise InputError(f"{TOKEN_VARIABLE} holds a space, a line break or a non-ASCII character: copy the token again")
    return token


def _secret_parameters(query: str) -> list[str]:
    secrets = []
    for parameter in query.split("&"):
        name, equals, value = parameter.partition("=")
        value = value if equals else name
        if len(value) >= DISTINCTIVE_LENGTH or SECRET_PARAMETER.search(name):
            secrets += [value, unquote(value), unquote_plus(value)]
    return secrets


def _echo_pattern(secret: str) -> str:
    """Matches the secret as it is, and as a URL, JSON, HTML or Python would escape it."""

    def spellings(letter: str) -> str:
        if letter.isascii() and letter.isalnum():
            return letter
        in_bytes = "".join(rf"(?:%|\\{{1,2}}x){byte:02x}" for byte in letter.encode())
        return rf"(?:\\{{0,3}}{re.escape(letter)}|(?i:{in_bytes}|\\{{1,2}}u{ord(letter):04x})|&#?\w{{2,6}};)"

    pattern = "".join(map(spellings, secret))
    return pattern if len(secret) >= DISTINCTIVE_LENGTH else rf"(?<![A-Za-z0-9]){pattern}(?![A-Za-z0-9])"
