"""Salted commitments: a record holds the commitment, and the vault holds its opening."""

from blake3 import blake3

SALT_SIZE = 16
_TAG = b"\x02"


def commit(opening: bytes) -> bytes:
    """The commitment to an opening, which is a fresh salt followed by the encoded content."""
    return blake3(_TAG + opening).digest()
