"""Writing a stored run as a receipt."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from sakshi.adapters.files import write_file
from sakshi.adapters.keys import signing_key
from sakshi.adapters.recorder import seal
from sakshi.pipeline.replay import Run, life_of
from sakshi.pipeline.store.protocol import Store
from sakshi.pipeline.store.receipt import write_receipt
from sakshi.pipeline.store.record import Entry, Openings

# The openings to disclose, given an event's position and all that the vault has of it.
Disclosure = Callable[[int, Openings], Openings]


def export(
    store: Store,
    run: Run,
    path: Path,
    disclose: Disclosure,
    attachments: Sequence[tuple[str, bytes]] = (),
) -> None:
    """Seal a state that this process wrote or `read_own` verified, and write its events.

    The seal is of that state, so a store that has changed since gives a receipt that fails.
    """

    def entries() -> Iterator[Entry]:
        for position, entry in enumerate(store.entries(life_of(run).id, 0, run.chain.size)):
            yield Entry(entry.record, disclose(position, entry.openings))

    signed = seal(store, signing_key(), run, attachments)
    write_file(path, write_receipt(signed, entries()))
