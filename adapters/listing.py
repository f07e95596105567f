"""A line on each stored run, from its head and first record alone."""

from msgspec import Struct

from sakshi.adapters.clock import iso
from sakshi.pipeline.replay import Run, step
from sakshi.pipeline.store.checks import Violation
from sakshi.pipeline.store.codec import readable
from sakshi.pipeline.store.protocol import Store
from sakshi.pipeline.store.seal import Seal, open_signed


class Summary(Struct, frozen=True):
    """`state` is the run's own verdict once it has closed, and otherwise `open` or `damaged`."""

    id: str
    kind: str = "unknown"
    name: str = ""
    started: str = ""
    events: int = 0
    state: str = "damaged"


def summarise(store: Store, run: bytes) -> Summary:
    try:
        stored, first = store.head(run), list(store.entries(run, 0, 1))
        life = step(Run(), first[0]).life if first else None
        if stored is None or life is None or life.id != run:
            return Summary(run.hex())
        statement = open_signed(stored[0])
    except Violation:
        return Summary(run.hex())
    unfinished = isinstance(statement, Seal) and not statement.closed
    state = "open" if unfinished else statement.outcome or "open"
    name = readable(life.opened.name or b"")
    return Summary(run.hex(), life.opened.kind, name, iso(life.time), stored[1], state)
