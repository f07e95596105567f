"""A summary of each stored run, from its head, its first record and one at its end."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TypeVar, cast

from msgspec import Struct
from msgspec.structs import replace

from sakshi.adapters.log.checked_heads import CheckedHeads
from sakshi.adapters.log.liveness import liveness
from sakshi.pipeline.errors import StoreError
from sakshi.pipeline.events.base import Event
from sakshi.pipeline.events.registry import from_record
from sakshi.pipeline.events.run import RunInterrupted
from sakshi.pipeline.events.scan import ScanGraded, ScanPlanned
from sakshi.pipeline.replay import RunState, step
from sakshi.pipeline.store.checks import Violation
from sakshi.pipeline.store.codec import readable
from sakshi.pipeline.store.protocol import Store
from sakshi.pipeline.store.record import Entry, open_entry
from sakshi.pipeline.store.seal import Head, Seal, Signed, open_signed, size_of
from sakshi.pipeline.text.times import iso
from sakshi.pipeline.views.outcomes import listed_outcome

UNFINISHED = ("open", "running", "stopped")
MANY_RUNS = 256  # fewer do not pay for reading every head
_START = RunState()
_PLAN_WITHIN = 4  # a scan opens, declares its model and any policy, and plans
_E = TypeVar("_E", bound=Event)


class Summary(Struct, frozen=True):
    """`state` is `interrupted`, `damaged`, one of UNFINISHED, or from `listed_outcome`."""

    id: str
    kind: str = "unknown"
    name: str = ""
    started: str = ""
    events: int = 0
    state: str = "damaged"


def summarise(store: Store, run: bytes) -> Summary:
    try:
        return _summary(store, run, store.head(run), {}, open_signed) or Summary(run.hex())
    except Violation:
        return Summary(run.hex())


def summarise_all(store: Store, runs: Sequence[bytes]) -> list[Summary]:
    """What `summarise` says of each run. Many runs are read in a few queries."""
    found: dict[bytes, Summary | None] = {}
    if len(runs) >= MANY_RUNS:
        checked = CheckedHeads()
        with suppress(StoreError):  # a damaged page fails a whole query
            heads = {name: (head, size) for name, head, size in store.heads()}
            ends = {run: max(heads[run][1] - 2, 0) for run in runs if run in heads}
            entries = store.entries_at([(run, at) for run, end in ends.items() for at in (0, end)])
            for (run, end), first, last in zip(ends.items(), entries, entries, strict=True):
                with suppress(Violation):
                    read = {0: first, end: last}
                    found[run] = _summary(store, run, heads[run], read, checked.open)
        checked.save()
    return [found.get(run) or summarise(store, run) for run in runs]


def _summary(
    store: Store,
    run: bytes,
    stored: tuple[Signed, int] | None,
    already_read: Mapping[int, Entry],
    open_head: Callable[[Signed], Head | Seal],
) -> Summary | None:
    """For a damaged run, this gives None or raises a Violation."""

    def entry_at(position: int) -> Entry | None:
        return already_read.get(position) or next(store.entries(run, position, position + 1), None)

    lifecycle = step(_START, first).lifecycle if (first := entry_at(0)) else None
    if stored is None or lifecycle is None or lifecycle.id != run:
        return None
    statement, size = open_head(stored[0]), stored[1]
    if (statement.run, size_of(statement)) != (run, size):
        return None
    outcome = None if isinstance(statement, Seal) and not statement.closed else statement.outcome
    # Sealing puts `run.interrupted` last, or just before the close.
    last = entry_at(size - (2 if outcome else 1))
    is_interrupted = last and open_entry(last).kind == RunInterrupted.KIND
    outcome = outcome and listed_outcome(outcome, size)
    state = "interrupted" if is_interrupted else outcome or liveness(run)
    name = readable(lifecycle.opened.name or b"")
    return Summary(run.hex(), lifecycle.opened.kind, name, iso(lifecycle.time), size, state)


def with_acceptance(store: Store, summary: Summary) -> Summary:
    """A pass with an accepted finding becomes `accepted`. Most scans are read only to the plan."""
    if (summary.kind, summary.state) != ("scan", "pass"):
        return summary
    run = bytes.fromhex(summary.id)
    try:
        plans = _clear_events(store, run, min(summary.events, _PLAN_WITHIN), ScanPlanned)
        accepted = any(plan.accepted for plan in plans) and any(
            graded.rest for graded in _clear_events(store, run, summary.events, ScanGraded)
        )
    except Violation:
        return replace(summary, state="damaged")
    return replace(summary, state="accepted") if accepted else summary


def _clear_events(store: Store, run: bytes, stop: int, shape: type[_E]) -> Iterator[_E]:
    for entry in store.entries(run, 0, stop):
        if (record := open_entry(Entry(entry.record, ()))).kind == shape.KIND:
            yield cast(_E, from_record(record, ()))
