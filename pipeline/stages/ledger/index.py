"""What a ledger says of each run, gathered as the ledger is folded."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from sakshi.pipeline.events.base import Event
from sakshi.pipeline.events.ledger import LedgerErased, LedgerImported, LedgerOpened, LedgerSealed
from sakshi.pipeline.events.run import RunAdopted
from sakshi.pipeline.stages.ledger.erased import Erasures, Range, by_run
from sakshi.pipeline.store.record import Chain
from sakshi.pipeline.store.seal import Head, Seal, Signed, size_of, unverified_statement


class LedgerState(Protocol):
    """The fold's state after one more event."""

    @property
    def chain(self) -> Chain: ...
    @property
    def event(self) -> Event | None: ...
    @property
    def time(self) -> int: ...


class NotedSeal(NamedTuple):
    position: int  # in the ledger
    signed: Signed
    statement: Head | Seal


class Import(NamedTuple):
    start: int
    stop: int
    redacted: tuple[str, ...] | None
    time: int


@dataclass
class LedgerEntry:
    kind: str | None = None  # None unless the run was opened in this store
    redacted: tuple[str, ...] = ()
    imports: list[Import] = field(default_factory=list)
    noted: dict[int, list[NotedSeal]] = field(default_factory=dict)  # by the size that each covers
    erased: list[Range] = field(default_factory=list)
    last_mention: int = 0  # the position in the ledger

    def redacted_at(self, position: int) -> tuple[str, ...] | None:
        """The content fields that this event may lack. None if nothing says."""
        for start, stop, redacted, _ in reversed(self.imports):
            if start <= position < stop:
                return redacted
        if self.kind is None or any(each.start <= position for each in self.imports):
            return None
        return self.redacted if position else ()

    @property
    def size(self) -> int:
        """The most events that the run is known to have had."""
        return max(self.noted, default=0)

    @property
    def latest(self) -> list[NotedSeal]:
        return self.noted.get(self.size, [])


class LedgerIndex:
    """A watcher. It also keeps the ledger's root at each size in `marks`.

    A writer reads it without `with_seals`, so that a seal which cannot be read stops no erasure.
    """

    def __init__(self, marks: Collection[int] = (), *, with_seals: bool = True) -> None:
        self.runs: dict[bytes, LedgerEntry] = {}
        self.roots: dict[int, bytes | None] = dict.fromkeys(marks)
        self.erased: dict[int, LedgerErased] = {}  # by position in the ledger
        self.earlier_signers: list[tuple[bytes, int]] = []  # each with the size that it signed
        self.last_signer = b""  # no event names it, so whoever reads the ledger's head sets it
        self._with_seals = with_seals

    def watch(self, ledger: LedgerState) -> None:
        if (size := ledger.chain.size) in self.roots:
            self.roots[size] = ledger.chain.root
        position = size - 1
        match event := ledger.event:
            case LedgerOpened(run=run) if (entry := self._entry_for(run, position)).kind is None:
                entry.kind, entry.redacted = event.kind, event.unkept
            case LedgerSealed() if self._with_seals:
                self._note_seal(position, event.seal)
            case LedgerImported():
                statement = self._note_seal(position, event.seal)
                imported = Import(event.start, size_of(statement), event.unkept, ledger.time)
                self.runs[statement.run].imports.append(imported)
            case LedgerErased():
                self.erased[position] = event
                self._entry_for(event.run, position).erased.append((event.start, event.stop))
            case RunAdopted():
                self.earlier_signers.append((event.earlier.signer, position))

    def was_opened(self, run: bytes) -> bool:
        return run in self.runs and self.runs[run].kind is not None

    def last_import(self, run: bytes) -> Import:
        """For a run that was never imported, an import of no events at time 0."""
        imports = self.runs[run].imports if run in self.runs else []
        return imports[-1] if imports else Import(0, 0, None, 0)

    def erasures(self) -> Erasures:
        return by_run(self.erased.values())

    def signer_of(self, position: int) -> bytes:
        """The key that first signed this record of an undamaged ledger."""
        earlier = (signer for signer, size in self.earlier_signers if position < size)
        return next(earlier, self.last_signer)

    def _note_seal(self, position: int, signed: Signed) -> Head | Seal:
        statement = unverified_statement(signed)
        noted = self._entry_for(statement.run, position).noted
        noted.setdefault(size_of(statement), []).append(NotedSeal(position, signed, statement))
        return statement

    def _entry_for(self, run: bytes, position: int) -> LedgerEntry:
        entry = self.runs.get(run) or self.runs.setdefault(run, LedgerEntry())
        entry.last_mention = position
        return entry
