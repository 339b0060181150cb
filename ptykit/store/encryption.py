"""Passphrase locking: Argon2id and AES-256-GCM around a whole key file."""

import secrets
import unicodedata

FAMILY = b"ptykit-locked-"
MAGIC = FAMILY + b"1\n"
SALT_BYTES, NONCE_BYTES = 16, 12
HEADER_BYTES = len(MAGIC) + SALT_BYTES + NONCE_BYTES


def lock(plain: bytes, passphrase: str) -> bytes:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    header = MAGIC + secrets.token_bytes(SALT_BYTES + NONCE_BYTES)
    return header + AESGCM(_stretch(passphrase, header)).encrypt(header[-NONCE_BYTES:], plain, header)


def unlock(locked: bytes, passphrase: str) -> bytes | None:
    """None if the passphrase is wrong or the file was changed."""
    from cryptography.exceptions import InvalidTag
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    header, body = locked[:HEADER_BYTES], locked[HEADER_BYTES:]
    if not body:
        return None
    try:
        return AESGCM(_stretch(passphrase, header)).decrypt(header[-NONCE_BYTES:], body, header)
    except InvalidTag:
        return None


def _stretch(passphrase: str, header: bytes) -> bytes:
    from cryptography.hazmat.primitives.kdf.argon2 import Argon2id

    salt = header[len(MAGIC) : -NONCE_BYTES]
    kdf = Argon2id(salt=salt, length=32, iterations=3, lanes=4, memory_cost=64 * 1024)
    return kdf.derive(unicodedata.normalize("NFC", passphrase).encode(errors="surrogateescape"))
