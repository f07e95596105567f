"""The retention period: content that is older is erased by whichever process writes next.

One look at a clock is not trusted with that. The store keeps a reading of it from each day of use,
and counts age in the gaps between readings, less the longest. So a jump forward, however far, adds
nothing. A jump back pulls the later readings back with it.
"""

import logging
from collections.abc import Callable, Iterator
from itertools import pairwise
from weakref import WeakKeyDictionary

from msgspec.structs import replace
from nacl.signing import SigningKey

from sakshi.adapters import ledger
from sakshi.adapters.clock import now
from sakshi.adapters.keys import home_trust
from sakshi.adapters.register import Register, RegisterReader
from sakshi.adapters.upkeep.notes import Notes, by_run, first_kept, read_notes
from sakshi.pipeline.errors import EvidenceError, SakshiError
from sakshi.pipeline.events.ledger import LedgerErased
from sakshi.pipeline.store.checks import Check, Violation
from sakshi.pipeline.store.codec import Value, decoder, encode
from sakshi.pipeline.store.protocol import Store
from sakshi.pipeline.store.record import Entry, open_entry

HOUR = 3600 * 1_000_000
DAY = 24 * HOUR
_READ_EVERY = 20 * HOUR  # so that a daily job which starts a little early still counts
_NAME = "retention"
_looked: WeakKeyDictionary[Store, int] = WeakKeyDictionary()


class Retention(Value):
    days: int
    readings: tuple[int, ...]  # rising
    finished: int = 0  # the sweeps noted before this position in the ledger were carried out

    @property
    def cutoff(self) -> int | None:
        """The latest reading that is a whole period old, even without the longest gap since."""
        longest = 0
        for later, earlier in pairwise(reversed(self.readings)):
            longest = max(longest, later - earlier)
            if self.readings[-1] - earlier - longest >= self.days * DAY:
                return earlier
        return None

    def seeing(self, time: int) -> "Retention":
        if self.readings[-1] - HOUR < time < self.readings[-1] + _READ_EVERY:
            return self
        oldest = self.cutoff or self.readings[0]
        return replace(self, readings=(*(r for r in self.readings if oldest <= r < time), time))


_decode: Callable[[bytes], Retention] = decoder(Retention, Check.CONTENT, "the retention period")


def retention_of(store: Store) -> Retention | None:
    value = RegisterReader(store, _NAME).last()
    return _decode(value) if value else None


def set_retention(store: Store, key: SigningKey, days: int | None, time: int) -> None:
    """Whoever sets it vouches for the clock, so the period before `time` counts as watched."""
    value = b""
    if days is not None:
        readings = tuple(reversed(range(time, max(time - days * DAY, 0) - 1, -DAY)))
        before = retention_of(store)
        value = encode(Retention(days, readings, before.finished if before else 0))
    Register(store, key, _NAME).update(lambda _: value, sync=True)


def tend(store: Store, key: SigningKey) -> None:
    """For every writer to call often. It looks once an hour, and never fails the write."""
    time = now()
    if store in _looked and abs(time - _looked[store]) < HOUR:
        return
    if (database := getattr(store, "database", None)) and database.in_transaction:
        return  # a worker's, inside which PostgreSQL cannot rewrite the vault
    _looked[store] = time
    try:
        sweep_if_due(store, key)
    except (SakshiError, Violation) as error:
        logging.getLogger("sakshi").warning(
            "sakshi: content past the retention period was not all erased. %s", error
        )


def sweep_if_due(store: Store, key: SigningKey) -> None:
    """The process that takes the day's reading does the day's erasing."""
    time = now()
    if (seen := retention_of(store)) is None or (after := seen.seeing(time)) == seen:
        return
    if _swap(store, key, seen, after) and (cutoff := after.cutoff) is not None:
        notes = read_notes(store)
        sweep(store, key, notes, list(expired(store, notes, cutoff)))


def expired(store: Store, notes: Notes, cutoff: int) -> Iterator[LedgerErased]:
    """Each run's events up to its first that is not older than `cutoff`.

    An imported run is as old as its import, since another clock stamped its events.
    """
    erasures = notes.erasures()
    for run, size in store.sizes().items():
        start = first_kept(erasures.get(run, ()))
        if start < size and notes.imported.get(run, (0, 0))[1] < cutoff:
            stop = start + _count_older(store.entries(run, start, size), cutoff)
            if stop > start:
                yield LedgerErased(run, start, stop, "retention")


def sweep(store: Store, key: SigningKey, notes: Notes, due: list[LedgerErased]) -> None:
    """Erase what is due, and finish what an earlier sweep left."""
    from sakshi.adapters.upkeep.forget import carry_out

    if (retention := retention_of(store)) is None:
        return
    if due:
        ledger.note(store, key, *due)
        notes = read_notes(store)
    recent = (event for at, event in notes.erased.items() if at >= retention.finished)
    carry_out(store, key, by_run(event for event in recent if event.cause == "retention"))
    _swap(store, key, retention, replace(retention, finished=notes.size))


def _swap(store: Store, key: SigningKey, old: Retention, new: Retention) -> bool:
    """False if another process changed it first.

    The ledger excuses what this key erases, so it must not erase on a stranger's word.
    """
    register, won = Register(store, key, _NAME), False

    def change(value: bytes) -> bytes:
        nonlocal won
        if (stranger := register.stranger) and not home_trust().accepts(stranger):
            raise EvidenceError(
                f"The period was last written with the key {stranger.hex()}, which this home does "
                "not trust. Trust that key, or run `sakshi retention` with --days or --off."
            )
        won = value == encode(old)
        return encode(new) if won else value

    register.update(change, sync=True)
    return won


def _count_older(entries: Iterator[Entry], cutoff: int) -> int:
    count = 0
    try:
        while (entry := next(entries, None)) and open_entry(entry).time < cutoff:
            count += 1
    except Violation:  # the age of a damaged event is unknown
        pass
    return count
