"""Holding one run to what the ledger noted of it."""

from bisect import bisect_right
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

from msgspec.structs import replace
from returns.result import Failure

from sakshi.pipeline.answers import budget_for, endorsed_facts, held_to, rejection
from sakshi.pipeline.book import Listing
from sakshi.pipeline.events.registry import LAYOUTS
from sakshi.pipeline.events.run import RunInterrupted
from sakshi.pipeline.examine import Intact, Source, examine, tapped
from sakshi.pipeline.facts import Standing, State
from sakshi.pipeline.replay import Run
from sakshi.pipeline.store.checks import Violation
from sakshi.pipeline.store.record import EMPTY_CHAIN, Entry, link, open_entry
from sakshi.pipeline.store.seal import check_covers
from sakshi.pipeline.verdict import Demands, Recomputed, Requirement, Verdict
from sakshi.pipeline.work import FULL_BUDGET, TOKEN_BUDGET, Budget

Recompute = Callable[[Source, Intact], Recomputed]

UNFINISHED_ERASURE = (
    "An erasure of its content was noted, but did not finish. The next write to the store finishes "
    "it, and so does `sakshi forget`."
)
_BY_EXIT_CODE: dict[int, State] = {0: "sound", 1: "failed", 3: "unproved"}


class Dated(NamedTuple):
    """A trusted timestamp shows that the ledger had this many events by this time."""

    size: int
    time: int


class Judged(NamedTuple):
    standing: Standing
    verdict: Verdict | None = None  # None if there was nothing to read
    work: int = 0  # what it took from its budget, beyond what its own bytes added


class Terms(NamedTuple):
    demands: Demands
    dated: Sequence[Dated]
    has_vault: bool  # a store must have the content, which a bundle may withhold
    recompute: Recompute | None = None
    erasing: Collection[bytes] = ()  # the runs with an erasure that is not known to have finished


def applies(name: Requirement, facts: Verdict) -> bool:
    """Among runs of several kinds, each requirement is asked of those that it is about."""
    kinds = {"passed": facts.kind == "scan", "contained": facts.kind == "agent"}
    return kinds.get(name, facts.decisions > 0)


def absent(run: bytes, listing: Listing, state: State, reason: str) -> Judged:
    outcome = next((noted.statement.outcome for noted in listing.latest), None)
    known = Standing(run=run.hex(), kind=listing.kind, state=state, outcome=outcome)
    return Judged(replace(known, events=listing.size, reasons=(reason,)))


def stand(
    run: bytes, listing: Listing | None, source: Source, terms: Terms, budget: Budget
) -> Judged:
    watch = _Watch(run, listing or Listing())
    noted = min((note.position for note in watch.listing.latest), default=None)
    dates = (time for size, time in terms.dated if noted is not None and noted < size)
    if budget_for(source, terms.demands, FULL_BUDGET, min(dates, default=None)) == TOKEN_BUDGET:
        budget = Budget(min(budget.left, TOKEN_BUDGET.left), 0)
    watched = watch.for_content(source) if terms.has_vault and listing else source
    examined = examine(watched, watch.for_forks, Run(budget=budget))
    if isinstance(examined, Failure):
        verdict = rejection(examined.failure(), terms.demands)
        state: State = "altered"
        reason = verdict.reasons[0]
        if verdict.integrity_ok is None and _begins_as_noted(source, watch):
            state = "failed" if verdict.exit_code == 1 else "unproved"
        elif verdict.integrity_ok is None:
            reason = "Its records are not those that the ledger noted."
        work = budget.left  # a halted fold does not say how much it had used
        return Judged(absent(run, watch.listing, state, reason).standing, verdict, work)
    intact = examined.unwrap()
    verdict = _asked(intact, source, watch.listing, terms)
    state, reasons = _BY_EXIT_CODE[verdict.exit_code], verdict.reasons
    if fault := _fault(intact, listing, watch):
        state, reasons = fault[0], (fault[1], *reasons)
    elif (watch.left_over or run in terms.erasing) and verdict.exit_code != 1:
        state, reasons = "unfinished", (UNFINISHED_ERASURE, *reasons)
    elif verdict.complete is False and verdict.exit_code != 1:
        state = "unfinished"
    elif verdict.interrupted and verdict.ok:
        state = "interrupted"
    standing = Standing(
        run=run.hex(),
        kind=verdict.kind,
        state=state,
        outcome=verdict.outcome,
        events=intact.run.chain.size,
        events_erased=watch.erased_below(intact.run.chain.size) - watch.left_over,
        existed_by=verdict.existed_by,
        reasons=reasons,
    )
    return Judged(standing, verdict, max(budget.left - intact.run.budget.left, 0))


def _begins_as_noted(source: Source, watch: "_Watch") -> bool:
    """Claiming to need a newer release must not excuse a run from the ledger."""
    chain, first = EMPTY_CHAIN, None
    with suppress(Violation):
        for entry in source()[1]:
            chain, _ = link(chain, entry)
            first = first or chain.last
            watch.for_forks(Run(chain))
    return first == watch.run and watch.fork is None and chain.size >= watch.listing.size


def _asked(intact: Intact, source: Source, listing: Listing, terms: Terms) -> Verdict:
    demands = terms.demands
    facts, others = endorsed_facts(intact, demands)
    noted = [note.position for note in listing.noted.get(intact.run.chain.size, [])]
    times = [time for size, time in terms.dated if noted and noted[0] < size]
    facts = replace(facts, existed_by=min(filter(None, [*times, others.existed_by]), default=None))
    if isinstance(intact.run.event, RunInterrupted):  # a scan that was given up on the record
        facts = replace(facts, complete=None)
    recomputed = None
    if (
        terms.recompute
        and facts.exact_replies
        and held_to(facts, demands).authority_ok is not False
    ):
        recomputed = terms.recompute(source, intact)
    required = tuple(name for name in demands.require if applies(name, facts))
    return held_to(facts, replace(demands, require=required, timestamped=False), recomputed, others)


def _fault(intact: Intact, listing: Listing | None, watch: "_Watch") -> tuple[State, str] | None:
    size = intact.run.chain.size
    if intact.life.id != watch.run:
        return "altered", "Another run is in its place."
    if listing is None or not (listing.kind or listing.imports):
        return (
            "unlisted",
            "The ledger does not say that it was opened here, or imported.",
        )
    if listing.kind not in (None, intact.life.opened.kind):
        return "altered", f"The ledger lists it as a run of kind {listing.kind!r}."
    if watch.fork is not None:
        return "altered", f"Its first {watch.fork:,} events are not those that the ledger noted."
    if size < listing.size:
        return "rolled_back", f"It has {size:,} events, and the ledger noted {listing.size:,}."
    if watch.gap is not None:
        return "emptied", f"Content is gone, first at event {watch.gap}, with no erasure noted."
    return None


class _Watch:
    """Finds the first noted prefix that the run lacks, and content that is lost or left over."""

    def __init__(self, run: bytes, listing: Listing) -> None:
        self.run, self.listing = run, listing
        self.fork: int | None = None
        self.gap: int | None = None
        self.left_over = 0  # erased events that still have content
        self._edges: list[int] = []  # where erased stretches start and stop, in turn
        for start, stop in sorted(listing.erased):
            if self._edges and start <= self._edges[-1]:
                self._edges[-1] = max(self._edges[-1], stop)
            elif start < stop:
                self._edges += start, stop

    def erased_below(self, size: int) -> int:
        return sum(min(b, size) - min(a, size) for a, b in list(pairwise(self._edges))[::2])

    def for_forks(self, run: Run) -> None:
        if run.chain.size in self.listing.noted and self.fork is None:
            try:
                for noted in self.listing.noted[run.chain.size]:
                    check_covers(noted.statement, self.run, run.chain)
            except Violation:
                self.fork = run.chain.size

    def for_content(self, source: Source) -> Source:
        def look(position: int, entry: Entry) -> None:
            if self._edges and bisect_right(self._edges, position) % 2:
                self.left_over += any(entry.openings)
            elif self.gap is None and (absent := absent_fields(entry)):
                unkept = self.listing.unkept_at(position)
                if unkept is not None and not set(absent) <= set(unkept):
                    self.gap = position

        return tapped(source, look)


def absent_fields(entry: Entry) -> list[str]:
    """The content that a well-formed record commits to, and that its entry lacks."""
    if (openings := entry.openings) and all(openings):
        return []
    record = open_entry(Entry(entry.record, ()))
    commitments = record.commitments
    if len(commitments) - commitments.count(None) == len(openings) - openings.count(None):
        return []
    names = LAYOUTS[record.kind].content if record.kind in LAYOUTS else ()
    fields = enumerate(zip(names, commitments, strict=False))
    return [name for at, (name, made) in fields if made and not (openings and openings[at])]
