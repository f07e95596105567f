"""Copying a receipt's run into a store, where it stays under the receipt's seal."""

from collections.abc import Iterator
from itertools import islice

from nacl.signing import SigningKey

from sakshi.adapters import ledger
from sakshi.adapters.sources import in_store, read_intact
from sakshi.adapters.upkeep.notes import read_notes, without
from sakshi.adapters.upkeep.transfer import commits
from sakshi.pipeline.errors import EvidenceError, StoreError, UsageError
from sakshi.pipeline.events.ledger import LedgerImported
from sakshi.pipeline.examine import Intact, Source
from sakshi.pipeline.store.protocol import Store
from sakshi.pipeline.store.record import Entry


def import_run(store: Store, key: SigningKey, source: Source, intact: Intact) -> int:
    """Add what the store lacks of a verified receipt, and return the number of events added."""
    run, size, name = intact.life.id, intact.run.chain.size, f"run {intact.life.id.hex()[:12]}"
    if intact.life.opened.kind in ("ledger", "register"):
        raise UsageError(f"A {intact.life.opened.kind} belongs to its own store, and is no run.")
    held = 0
    if store.head(run):
        stored = read_intact(in_store(store, run), f"The stored {name}")
        held = stored.run.chain.size
        # Each record names the one before it, so the last that both have stands for them all.
        last = min(held, size) - 1
        theirs = next(islice(source()[1], last, None))
        if next(store.entries(run, last, last + 1)).record != theirs.record:
            raise EvidenceError(
                f"The store and the receipt both have {name}, but continue it differently."
            )
        if held >= size and stored.signed.purpose == "head":
            return 0
    entries = _verified_entries(source, intact)
    notes = read_notes(store)
    ledger.store_id(store, key)
    for commit in commits(without(notes.erasures().get(run, ()), entries), held, intact.signed):
        if not store.append(run, commit, sync=False):
            raise StoreError(f"Another process is writing to {name}.")
    # An earlier import may have been killed between the two writes.
    if size > held or (run not in notes.opened and size > notes.imported.get(run, (0, 0))[0]):
        ledger.note(store, key, LedgerImported(intact.signed))
    return max(size - held, 0)


def _verified_entries(source: Source, intact: Intact) -> list[Entry]:
    """The very bytes to be stored are verified, since a file can change between two readings."""
    entries: list[Entry] = []

    def kept() -> Iterator[Entry]:
        for entry in source()[1]:
            entries.append(entry)
            yield entry

    read_intact(lambda: (intact.signed, kept()), "The receipt")
    return entries
