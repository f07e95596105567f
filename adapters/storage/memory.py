"""A store that keeps nothing beyond the process."""

import threading
from collections.abc import Iterator, Sequence

from sakshi.pipeline.store.protocol import LEDGER
from sakshi.pipeline.store.record import Entry
from sakshi.pipeline.store.seal import Signed


class MemoryStore:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: dict[bytes, list[Entry]] = {}
        self._heads: dict[bytes, tuple[Signed, int]] = {}

    def append(
        self, run: bytes, position: int, entries: Sequence[Entry], head: Signed, *, sync: bool
    ) -> bool:
        with self._lock:
            if len(self._entries.get(run, ())) != position:
                return False
            self._entries.setdefault(run, []).extend(entries)
            self._heads[run] = head, position + len(entries)
            return True

    def head(self, run: bytes) -> tuple[Signed, int] | None:
        return self._heads.get(run)

    def entries(self, run: bytes, start: int, stop: int) -> Iterator[Entry]:
        return iter(self._entries.get(run, [])[start:stop])

    def runs(self, prefix: str = "") -> list[bytes]:
        with self._lock:
            return [r for r in reversed(self._heads) if r != LEDGER and r.hex().startswith(prefix)]

    def close(self) -> None:
        pass
