"""Remembering which heads' signatures were valid, since checking them is most of a long listing.

A head is known by a digest of all of it, so one that changes by a byte is checked again. The
digests are kept in the home, where whoever could add one could also read the signing key.
"""

from contextlib import suppress

from blake3 import blake3

from sakshi.adapters.system.files import write_file
from sakshi.adapters.system.home import home_folder
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.store.codec import encode
from sakshi.pipeline.store.seal import Head, Seal, Signed, open_signed, unverified_statement

FILE_NAME = "checked-heads"
WORTH_SAVING = 256  # signatures
_SIZE = 32


class CheckedHeads:
    """Only for listing. Nothing that gives a verdict relies on it."""

    def __init__(self) -> None:
        self._path, saved = home_folder() / FILE_NAME, b""
        with suppress(OSError):
            saved = self._path.read_bytes()
        self._earlier = {saved[at : at + _SIZE] for at in range(0, len(saved), _SIZE)}
        self._valid: set[bytes] = set()

    def open(self, head: Signed) -> Head | Seal:
        """As `open_signed`."""
        digest = blake3(encode(head)).digest()
        statement = unverified_statement(head) if digest in self._earlier else open_signed(head)
        self._valid.add(digest)
        return statement

    def save(self) -> None:
        """Heads that were not seen again are dropped. A listing makes no home, and needs none."""
        if len(self._valid - self._earlier) >= WORTH_SAVING and self._path.parent.is_dir():
            with suppress(UsageError):
                write_file(self._path, self._valid)
