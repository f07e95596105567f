"""Salted commitments: a record holds the commitment, and the vault holds its opening."""

from blake3 import blake3

SALT_SIZE = 16
_tagged = blake3(b"\x02").copy  # quicker than a new hasher, and it copies no content


def commit(opening: bytes) -> bytes:
    """The commitment to an opening, which is a fresh salt followed by the encoded content."""
    return _tagged().update(opening).digest()
