"""Reading a chain a batch at a time, so that the stages can take a whole batch afterwards."""

from collections.abc import Callable, Iterable, Iterator

from sakshi.pipeline.store.checks import Check, Violation
from sakshi.pipeline.store.record import Chain, Entry, Link, link

BATCH_SIZE = 16 << 10  # bytes, and so few that a batch stays in the processor's cache
_OVERHEAD = 64  # so that even empty entries fill a batch

# A batch's links up to its first failure, and that failure.
Linked = tuple[list[Link], Violation | None]
Linker = Callable[[Chain, list[Entry], int], Linked]  # `link_batch`, or what answers as it would


def batches(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    """If reading fails, what was read comes first, since that may hold an earlier failure."""
    batch: list[Entry] = []
    room = BATCH_SIZE
    try:
        for entry in entries:
            batch.append(entry)
            room -= len(entry.record) + _OVERHEAD
            if entry.openings:
                room -= sum(map(len, filter(None, entry.openings)))
            if room < 0:
                yield batch
                batch, room = [], BATCH_SIZE
    except Exception:
        if batch:
            yield batch
        raise
    if batch:
        yield batch


def link_batch(chain: Chain, batch: list[Entry], signed: int) -> Linked:
    """Add entries to the chain of a run of which `signed` events were signed."""
    links: list[Link] = []
    try:
        for entry in batch:
            if chain.size == signed:
                raise Violation(Check.SIGNED_PREFIX, f"only {signed} events were signed")
            chain, record = link(chain, entry)
            links.append((chain, record, entry))
    except Violation as violation:
        return links, violation
    return links, None
