"""What a ledger says of each run, gathered as the ledger is folded."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from sakshi.pipeline.events.ledger import LedgerErased, LedgerImported, LedgerOpened, LedgerSealed
from sakshi.pipeline.events.run import RunAdopted
from sakshi.pipeline.replay import Run
from sakshi.pipeline.store.seal import Head, Seal, Signed, claim_of, size_of


class Noted(NamedTuple):
    position: int  # in the ledger
    signed: Signed
    statement: Head | Seal


class Import(NamedTuple):
    start: int
    stop: int
    unkept: tuple[str, ...] | None


@dataclass
class Listing:
    kind: str | None = None  # None unless the run was opened in this store
    unkept: tuple[str, ...] = ()
    imports: list[Import] = field(default_factory=list)
    noted: dict[int, list[Noted]] = field(default_factory=dict)  # by the size that each covers
    erased: list[tuple[int, int]] = field(default_factory=list)

    def unkept_at(self, position: int) -> tuple[str, ...] | None:
        """The content fields that this event may lack. None if nothing says."""
        for start, stop, unkept in reversed(self.imports):
            if start <= position < stop:
                return unkept
        if self.kind is None or any(each.start <= position for each in self.imports):
            return None
        return self.unkept if position else ()

    @property
    def size(self) -> int:
        """The most events that the run is known to have had."""
        return max(self.noted, default=0)

    @property
    def latest(self) -> list[Noted]:
        return self.noted.get(self.size, [])


class Book:
    """A watcher. It also keeps the ledger's root at each size in `marks`."""

    def __init__(self, marks: Collection[int] = ()) -> None:
        self.runs: dict[bytes, Listing] = {}
        self.roots: dict[int, bytes | None] = dict.fromkeys(marks)
        self.handed_on: dict[bytes, int] = {}  # the most events that each earlier signer signed

    def watch(self, ledger: Run) -> None:
        if ledger.chain.size in self.roots:
            self.roots[ledger.chain.size] = ledger.chain.root
        match event := ledger.event:
            case LedgerOpened(run=run) if self._listing(run).kind is None:
                self.runs[run].kind, self.runs[run].unkept = event.kind, event.unkept
            case LedgerSealed(seal=signed) | LedgerImported(seal=signed):
                statement = claim_of(signed)
                listing = self._listing(statement.run)
                noted = Noted(ledger.chain.size - 1, signed, statement)
                listing.noted.setdefault(size_of(statement), []).append(noted)
                if isinstance(event, LedgerImported):
                    listing.imports.append(Import(event.start, size_of(statement), event.unkept))
            case LedgerErased(run=run):
                self._listing(run).erased.append((event.start, event.stop))
            case RunAdopted(earlier=earlier):
                self.handed_on[earlier.signer] = ledger.chain.size - 1

    def _listing(self, run: bytes) -> Listing:
        return self.runs.get(run) or self.runs.setdefault(run, Listing())
