"""What sakshi needs of a store. It keeps bytes, and is trusted with nothing else."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from sakshi.pipeline.store.record import Entry
from sakshi.pipeline.store.seal import Signed

# The ledger is kept like a run, under this name in place of an id.
LEDGER = b"ledger"


class Store(Protocol):
    def append(
        self, run: bytes, position: int, entries: Sequence[Entry], head: Signed, *, sync: bool
    ) -> bool:
        """Add all of `entries` and replace the head, only if the run has `position` records.

        With `sync`, this and every earlier append have reached the disk on return.
        """

    def head(self, run: bytes) -> tuple[Signed, int] | None:
        """The run's head and its number of records, or None if there is no such run."""

    def entries(self, run: bytes, start: int, stop: int) -> Iterator[Entry]: ...

    def runs(self, prefix: str = "") -> list[bytes]:
        """The ids whose hex starts with `prefix`, newest first, without the ledger."""

    def close(self) -> None: ...
