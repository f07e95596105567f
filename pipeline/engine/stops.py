"""Finding stop sequences in a reply's bytes (specs/arithmetic.md, 7.3)."""

from collections.abc import Sequence
from typing import Protocol


class Spelling(Protocol):
    def piece(self, token: int, first: bool = False) -> bytes:
        """The bytes that a token adds to a reply. The `first` to add any may lose a space."""


class StopFinder:
    """Takes a reply's tokens in order. It keeps only the bytes in which a match could start."""

    def __init__(self, spelling: Spelling, stops: Sequence[str]) -> None:
        self._spelling, self._stops = spelling, [stop.encode() for stop in stops]
        self._reach = max(map(len, self._stops), default=0)
        self._tail, self._first = b"", True

    def add(self, token: int) -> str | None:
        """The sequence that this token completes: the one that ends first, and the longest such."""
        if not self._stops:
            return None
        known = len(self._tail)
        window = self._tail + self._spelling.piece(token, self._first)
        self._first = self._first and not self._spelling.piece(token)
        self._tail = window[-self._reach :]
        found = [
            (start + len(stop), start, stop)
            for stop in self._stops
            if (start := window.find(stop, max(0, known - len(stop) + 1))) >= 0
        ]
        return min(found)[2].decode() if found else None
