"""Encrypting content in PostgreSQL, so that destroying a small key erases it wherever it lies.

This keeps nothing from the database's readers: the keys are in the same database.
"""

import os
import zlib
from typing import NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

SECRET_SIZE, _NONCE = 32, 12
_PLAIN, _DEFLATED = b"\0", b"\1"
_WORTH_DEFLATING = 2000  # bytes, from which PostgreSQL would have compressed it
_LARGEST = 1 << 30  # as for any value in PostgreSQL


class Key(NamedTuple):
    id: int
    secret: bytes

    @classmethod
    def new(cls) -> "Key":
        return cls(int.from_bytes(os.urandom(8), signed=True) | 1, os.urandom(SECRET_SIZE))


NO_KEY = Key(0, b"")  # of the ledger and registers, which are never erased


class Cipher:
    def __init__(self, secret: bytes) -> None:
        self._aes = AESGCM(secret)

    def encrypt(self, data: bytes) -> bytes:
        form, nonce = _PLAIN, os.urandom(_NONCE)
        if len(data) >= _WORTH_DEFLATING and len(packed := zlib.compress(data, 1)) < len(data):
            form, data = _DEFLATED, packed
        return nonce + self._aes.encrypt(nonce, form + data, None)

    def decrypt(self, stored: bytes) -> bytes | None:
        """None if it is damaged, or under another key."""
        try:
            data = self._aes.decrypt(stored[:_NONCE], stored[_NONCE:], None)
            if data.startswith(_DEFLATED):
                return zlib.decompressobj().decompress(data[1:], _LARGEST)
        except (InvalidTag, ValueError, zlib.error):
            return None
        return data[1:]
