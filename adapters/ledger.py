"""The store's ledger: a log of which runs were opened, sealed, imported and erased."""

from nacl.signing import SigningKey

from sakshi.adapters.endless import at_head
from sakshi.pipeline.events import Event
from sakshi.pipeline.replay import Run
from sakshi.pipeline.store.protocol import LEDGER, Store


def store_id(store: Store, key: SigningKey) -> bytes:
    """The id of the store's ledger, which is started if need be."""
    return at_head(store, key, LEDGER, "ledger", None).life.id


def note(store: Store, key: SigningKey, *events: Event) -> Run:
    """Add events to the ledger. On return they are on disk, with all that was written before."""
    while True:
        writer = at_head(store, key, LEDGER, "ledger", None)
        for event in events:
            writer.append(event)
        if writer.try_commit(LEDGER, sync=True):
            return writer.run
