"""Erasing content. Every step can be repeated, so a second try finishes what was cut short."""

from collections.abc import Sequence

from nacl.signing import SigningKey

from sakshi.adapters import ledger
from sakshi.adapters.upkeep.bulletin import announce
from sakshi.adapters.upkeep.copies import Copy, copies_of
from sakshi.adapters.upkeep.notes import Erasures, by_run
from sakshi.pipeline.errors import SakshiError, StoreError
from sakshi.pipeline.events.ledger import LedgerErased
from sakshi.pipeline.store.protocol import Store


def forget(store: Store, key: SigningKey, events: Sequence[LedgerErased]) -> list[Copy]:
    """Note the erasures and carry them out. Returns the files that were changed or deleted."""
    ledger.note(store, key, *events)
    return carry_out(store, key, by_run(events))


def carry_out(store: Store, key: SigningKey, erasures: Erasures) -> list[Copy]:
    """One step's failure stops no other, so that as little as possible is left."""
    if not erasures:
        return []
    failures: list[str] = []
    try:
        try:
            empty_vault(store, erasures)
        finally:
            announce(store, key, erasures)
    except SakshiError as error:
        failures.append(str(error))
    copies = copies_of(store, erasures)
    for copy in copies:
        try:
            copy.erase()
        except SakshiError as error:
            failures.append(str(error))
        except OSError as error:
            failures.append(f"Cannot erase from {copy.path}: {error.strerror}.")
    if failures:
        raise StoreError(f"The erasure is not finished. {' '.join(failures)}")
    return copies


def empty_vault(store: Store, erasures: Erasures) -> None:
    events = [event for events in erasures.values() for event in events]
    for left, event in zip(reversed(range(len(events))), events, strict=True):
        store.erase(event.run, event.start, event.stop, more=left > 0)
