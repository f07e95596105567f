"""Making a checkpoint, and reading those that were kept."""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from nacl.signing import SigningKey

from sakshi.adapters import ledger
from sakshi.adapters.clock import now
from sakshi.adapters.endless import REPAIR
from sakshi.adapters.files import read_text
from sakshi.adapters.sources import in_store, read_intact, stored_head
from sakshi.adapters.timestamps import fetch
from sakshi.pipeline.audit import Checkpoints
from sakshi.pipeline.book import Book
from sakshi.pipeline.errors import EvidenceError, UsageError
from sakshi.pipeline.events.ledger import LedgerSealed
from sakshi.pipeline.examine import Attachments, head_of, seal_of
from sakshi.pipeline.replay import Run
from sakshi.pipeline.store.checkpoint import FAMILY, Checkpoint, open_checkpoints
from sakshi.pipeline.store.checks import Violation
from sakshi.pipeline.store.endorsement import TIMESTAMP, subject
from sakshi.pipeline.store.protocol import LEDGER, Store
from sakshi.pipeline.store.seal import sign

_LEDGER = "The store's ledger"


def has_ledger(store: Store) -> bool:
    try:
        return store.head(LEDGER) is not None
    except Violation:
        return True  # a damaged one


def read_ledger(store: Store) -> tuple[Book, Run]:
    if not has_ledger(store):
        raise UsageError("The store has no ledger: no run was made in it. Check SAKSHI_STORE.")
    book = Book()
    try:
        return book, read_intact(in_store(store, LEDGER), _LEDGER, book.watch).run
    except EvidenceError as error:
        raise EvidenceError(f"{error} {REPAIR}") from None


def caught_up(
    store: Store, key: SigningKey, book: Book, before: Run, skipped: Collection[bytes] = ()
) -> Run:
    """Note where each run stands that has grown, so that a seal of the ledger fixes it too."""
    after = ledger.note(store, key, *_grown(store, book, skipped))
    signed, sizes = sign(head_of(after), key), (before.chain.size, after.chain.size)
    tail = store.entries(LEDGER, *sizes)
    return read_intact(lambda: (signed, tail), _LEDGER, book.watch, before).run


def checkpoint_of(
    state: Run, key: SigningKey, authority: str | None, attachments: Attachments = ()
) -> Checkpoint:
    signed = sign(seal_of(state, attachments, now(), os.urandom(16)), key)
    stamps = ((TIMESTAMP, fetch(authority, subject(signed))),) if authority is not None else ()
    return Checkpoint(signed, stamps)


def read_checkpoints(given: Iterable[str]) -> Checkpoints:
    """Each is a file of checkpoints, or one itself."""
    found = []
    for each in given:
        is_text = each.strip().startswith(FAMILY) and ":" in each
        try:
            found += open_checkpoints(each if is_text else read_text(Path(each), "checkpoint file"))
        except Violation as violation:
            where = "that you gave" if is_text else f"in {each}"
            raise UsageError(f"Cannot use the checkpoint {where}: {violation.detail}.") from None
    return found


def _grown(store: Store, book: Book, skipped: Collection[bytes]) -> Iterator[LedgerSealed]:
    for run, size in store.sizes().items():
        if run in book.runs and size > book.runs[run].size and run not in skipped:
            with suppress(Violation):  # the audit names a damaged head
                yield LedgerSealed(stored_head(store, run)[0])
