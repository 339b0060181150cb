"""An evidence file opens one copy of one mark. It comes from a stranger, so nothing in it is taken on trust."""

import hashlib
import io
import json
import re
import shutil
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from ptykit.errors import InputError
from ptykit.marks import MOST_PIXEL_BYTES, Challenge, Copy, Hash, Mark, Record
from ptykit.store.commitments import LEAF_BYTES, MOST_LEAVES, Commitment, leaf
from ptykit.store.timestamps import MOST_TOKEN_BYTES

VERSION = 2
SEAL_BYTES = 64
LIMITS = {
    "evidence.json": 2**12,
    "challenge.json": 2**22,
    "leaves": MOST_LEAVES * LEAF_BYTES,
    "timestamp.tsr": MOST_TOKEN_BYTES,
    "queries": MOST_PIXEL_BYTES,
}
MOST_FILE_BYTES = 2**30 + 2**26
MOST_COMMAS = 200_000
"""Bounds the number of values in a challenge, and so the work of refusing them one by one."""
LONGEST_TEXT, MOST_LAYERS = 1000, 64


class _Header(Record):
    format: Literal["ptykit-evidence"]
    version: Literal[1, 2]
    recipient: Annotated[str, Field(max_length=200)]
    label_key: Hash
    common_key: Hash | None = None


@dataclass(frozen=True)
class Evidence:
    mark: Mark
    """With the one copy that is opened."""
    commitment: Commitment
    """With one token at most."""


def pack(evidence: Evidence) -> bytes:
    mark, commitment = evidence.mark, evidence.commitment
    (copy,) = mark.copies
    header = _Header(
        format="ptykit-evidence",
        version=2 if copy.common_key else 1,
        recipient=copy.recipient,
        label_key=copy.label_key.hex(),
        common_key=copy.common_key.hex() or None,
    )
    entries = {
        "evidence.json": header.model_dump_json(exclude_none=True).encode(),
        "challenge.json": mark.text,
        "leaves": commitment.leaves,
        **({"timestamp.tsr": commitment.tokens[0]} if commitment.tokens else {}),
        "queries": mark.read_pixels(),
    }
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.comment = bytes(SEAL_BYTES)
        for name, content in entries.items():
            archive.writestr(name, content)
    return sealed(stream.getvalue())


def sealed(data: bytes) -> bytes:
    return data[:-SEAL_BYTES] + _seal(data)


def read(path: Path) -> tuple[Evidence, str]:
    """The evidence, and the SHA-256 of the very bytes that it was read from."""
    try:
        if not path.is_file():
            raise InputError(f"there is no evidence file at {path}")
        if path.stat().st_size > MOST_FILE_BYTES:
            raise InputError(f"{path} is larger than evidence can be ({MOST_FILE_BYTES // 2**20:,} MiB)")
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    return unpack(data, str(path)), hashlib.sha256(data).hexdigest()


def unpack(data: bytes, name: str) -> Evidence:
    """The seal only catches damage, since anyone can redo it. What binds a claimant is the leaf."""
    if data[-SEAL_BYTES:] != _seal(data):
        raise InputError(f"{name} is not a ptykit evidence file, or was changed; get it again from whoever exported it")
    try:
        return _parse(data)
    except InputError as error:
        raise InputError(f"{name} is not valid evidence: {error}") from error
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, EOFError, RuntimeError, OverflowError) as error:
        raise InputError(f"{name} is not valid evidence: its contents do not follow the format") from error


def _seal(data: bytes) -> bytes:
    """It is the archive's comment, so the file stays an ordinary ZIP."""
    return hashlib.sha256(memoryview(data)[:-SEAL_BYTES]).hexdigest().encode()


def _parse(data: bytes) -> Evidence:
    # zipfile would first list a directory of any length. Each of its records starts with these bytes.
    if data.count(b"PK\x01\x02") > 1000:
        raise InputError("it has too many entries")
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        text = _entry(archive, "evidence.json")
        match json.loads(text):
            case {"version": int(version)} if VERSION < version < 10**6:
                raise InputError(f"it has format {version}; upgrade ptykit to read it")
        header, names = _Header.model_validate_json(text), archive.namelist()
        if len(set(names)) < len(names) or not LIMITS.keys() >= set(names):
            raise InputError("it has a repeated or unknown entry")
        copy = Copy(header.recipient, bytes.fromhex(header.label_key), bytes.fromhex(header.common_key or ""))
        mark = Mark(_entry(archive, "challenge.json"), (copy,), lambda: queries)
        _check_challenge(mark)
        if header.version != mark.challenge.rules or bool(copy.common_key) != bool(mark.challenge.common):
            raise InputError("its version or its keys do not fit its challenge")
        tokens = (_entry(archive, "timestamp.tsr"),) if "timestamp.tsr" in names else ()
        commitment = Commitment(_entry(archive, "leaves"), tokens)
        leaves = commitment.split()
        if len(commitment.leaves) % LEAF_BYTES or Commitment.to(leaves).leaves != commitment.leaves:
            raise InputError("its leaves are not a sorted list of distinct hashes")
        if leaf(mark, copy) not in leaves:
            raise InputError("its challenge, recipient and label key are not among those that were committed to")
        if archive.getinfo("queries").file_size != mark.challenge.query_bytes:
            raise InputError("its queries have another size than its challenge says")
        queries = _entry(archive, "queries")
    mark.queries()
    return Evidence(mark, commitment)


def _entry(archive: zipfile.ZipFile, name: str) -> bytes:
    info = archive.getinfo(name)
    if info.file_size > LIMITS[name]:
        raise InputError(f"its {name} is over the limit of {LIMITS[name]:,} bytes")
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise InputError(f"its {name} is compressed with another method than deflate")
    with archive.open(info) as stream:
        # In pieces, since one read would hold it twice. zipfile stops at the declared size, whatever the stream holds.
        shutil.copyfileobj(stream, content := io.BytesIO())
    return content.getvalue()


def _check_challenge(mark: Mark) -> None:
    if mark.text.count(b",") > MOST_COMMAS:
        raise InputError(f"its challenge has more than {MOST_COMMAS:,} values")
    try:
        challenge: Challenge = mark.challenge
    except InputError as error:
        raise InputError("its challenge asks for an input that ptykit cannot feed") from error
    if challenge.chosen:
        raise InputError("its labels were chosen, and anyone can choose labels that another's model gives")
    if not re.fullmatch("[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}Z", challenge.created):
        raise InputError("its challenge's date is not a time in UTC")
    texts = [challenge.model, *(layer.scheme for layer in challenge.layers)]
    if len(challenge.layers) > MOST_LAYERS or max(map(len, texts)) > LONGEST_TEXT:
        raise InputError(f"its challenge has over {MOST_LAYERS} layers, or a name of over {LONGEST_TEXT} characters")
