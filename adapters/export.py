"""Writing a stored run as a receipt."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from sakshi.adapters.files import write_file
from sakshi.adapters.keys import signing_key
from sakshi.adapters.recorder import seal
from sakshi.pipeline.examine import Intact
from sakshi.pipeline.store.protocol import Store
from sakshi.pipeline.store.receipt import write_receipt
from sakshi.pipeline.store.record import Entry, Openings

# The openings to disclose, given an event's position and all that the vault has of it.
Disclosure = Callable[[int, Openings], Openings]


def export(
    store: Store,
    intact: Intact,
    path: Path,
    disclose: Disclosure,
    attachments: Sequence[tuple[str, bytes]] = (),
) -> None:
    """Seal what `read_own` verified, and write it. Later events are left for a later receipt."""

    def entries() -> Iterator[Entry]:
        for position, entry in enumerate(store.entries(intact.life.id, 0, intact.run.chain.size)):
            yield Entry(entry.record, disclose(position, entry.openings))

    signed = seal(store, signing_key(), intact.run, intact.life, attachments)
    write_file(path, write_receipt(signed, entries()))
