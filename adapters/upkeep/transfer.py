"""Appending entries that were written elsewhere, under the statement that came with them."""

from collections.abc import Iterable, Iterator

from sakshi.pipeline.store import merkle
from sakshi.pipeline.store.protocol import Commit
from sakshi.pipeline.store.record import Entry
from sakshi.pipeline.store.seal import Signed


def commits(
    entries: Iterable[Entry], held: int, head: Signed, most_bytes: float = float("inf")
) -> Iterator[Commit]:
    """Commits for those of a chain's entries that come after the `held` ones."""
    tree: merkle.Peaks = ()
    batch: list[Entry] = []
    peaks: list[tuple[int, bytes]] = []
    weight = 0
    for position, entry in enumerate(entries):
        tree = merkle.append(tree, position, merkle.leaf_hash(entry.record))
        if position < held:
            continue
        batch.append(entry)
        if (position + 1) % merkle.CACHED_EVERY == 0:
            peaks.append((position + 1, tree[-1]))
        weight += len(entry.record) + sum(map(len, filter(None, entry.openings)))
        if weight >= most_bytes:
            yield Commit(held, batch, head, peaks)
            held, batch, peaks, weight = position + 1, [], [], 0
    if batch:
        yield Commit(held, batch, head, peaks)
