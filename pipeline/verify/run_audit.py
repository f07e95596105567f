"""Comparing one run with its entry in the ledger."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace
from returns.result import Failure

from sakshi.pipeline.events.registry import LAYOUTS
from sakshi.pipeline.events.run import RunInterrupted
from sakshi.pipeline.replay import RunState
from sakshi.pipeline.stages.ledger.erased import ErasedRanges
from sakshi.pipeline.stages.ledger.index import LedgerEntry
from sakshi.pipeline.store.checks import Violation
from sakshi.pipeline.store.record import EMPTY_CHAIN, link
from sakshi.pipeline.store.seal import check_covers
from sakshi.pipeline.verify.facts import Standing, State
from sakshi.pipeline.verify.log import Intact, Source, verify_log
from sakshi.pipeline.verify.run import apply_policy, budget_for, endorsed_facts, rejection
from sakshi.pipeline.verify.verdict import Recomputed, Requirement, Verdict, VerificationPolicy
from sakshi.pipeline.work import FULL_BUDGET, TOKEN_BUDGET, Budget

Recompute = Callable[[Source, Intact], Recomputed]

UNFINISHED_ERASURE = (
    "An erasure of its content was recorded, but did not finish. The next write to the store "
    "finishes "
    "it, and so does `sakshi forget`."
)
_BY_EXIT_CODE: dict[int, State] = {0: "sound", 1: "failed", 3: "unproved"}


class LedgerTimestamp(NamedTuple):
    """A trusted timestamp shows that the ledger had this many events by this time."""

    size: int
    time: int


class AuditedRun(NamedTuple):
    standing: Standing
    verdict: Verdict | None = None  # None if there was nothing to read
    work: int = 0  # what it took from its budget, beyond what its own bytes added


class AuditOptions(NamedTuple):
    verify_policy: VerificationPolicy
    dated: Sequence[LedgerTimestamp]
    has_vault: bool  # a store must have the content, which a bundle may withhold
    recompute: Recompute | None = None
    erasing: Collection[bytes] = ()  # the runs with an erasure that is not known to have finished


def applies(name: Requirement, facts: Verdict) -> bool:
    """Among runs of several kinds, each requirement is asked of those that it is about."""
    kinds = {"passed": facts.kind == "scan", "contained": facts.kind == "agent"}
    return kinds.get(name, facts.decisions > 0)


def absent_run(run: bytes, ledger_entry: LedgerEntry, state: State, reason: str) -> AuditedRun:
    outcome = next((noted.statement.outcome for noted in ledger_entry.latest), None)
    known = Standing(run=run.hex(), kind=ledger_entry.kind, state=state, outcome=outcome)
    return AuditedRun(replace(known, events=ledger_entry.size, reasons=(reason,)))


def audit_run(
    run: bytes,
    ledger_entry: LedgerEntry | None,
    source: Source,
    options: AuditOptions,
    budget: Budget,
) -> AuditedRun:
    watch = _LedgerComparison(run, ledger_entry or LedgerEntry())
    noted = min((note.position for note in watch.ledger_entry.latest), default=None)
    dates = (time for size, time in options.dated if noted is not None and noted < size)
    if (
        budget_for(source, options.verify_policy, FULL_BUDGET, min(dates, default=None))
        == TOKEN_BUDGET
    ):
        budget = Budget(min(budget.left, TOKEN_BUDGET.left), 0)
    watcher = watch.for_forks_and_content if options.has_vault and ledger_entry else watch.for_forks
    checked = verify_log(source, watcher, RunState(budget=budget))
    if isinstance(checked, Failure):
        verdict = rejection(checked.failure(), options.verify_policy)
        state: State = "altered"
        reason = verdict.reasons[0]
        if verdict.integrity_ok is None and _begins_as_noted(source, watch):
            state = "failed" if verdict.exit_code == 1 else "unproved"
        elif verdict.integrity_ok is None:
            reason = "Its records do not match the ledger."
        work = budget.left  # a halted fold does not say how much it had used
        return AuditedRun(
            absent_run(run, watch.ledger_entry, state, reason).standing, verdict, work
        )
    intact = checked.unwrap()
    verdict = _verdict_on(intact, source, watch.ledger_entry, options)
    state, reasons = _BY_EXIT_CODE[verdict.exit_code], verdict.reasons
    if fault := _fault(intact, ledger_entry, watch):
        state, reasons = fault[0], (fault[1], *reasons)
    elif (watch.left_over or run in options.erasing) and verdict.exit_code != 1:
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
        events_erased=watch.erased.count_below(intact.run.chain.size) - watch.left_over,
        existed_by=verdict.existed_by,
        challenge=verdict.scan.challenge if verdict.scan else None,
        reasons=reasons,
    )
    return AuditedRun(standing, verdict, max(budget.left - intact.run.budget.left, 0))


def _begins_as_noted(source: Source, watch: "_LedgerComparison") -> bool:
    """Claiming to need a newer release must not excuse a run from the ledger."""
    chain, first = EMPTY_CHAIN, None
    with suppress(Violation):
        for entry in source()[1]:
            chain, _ = link(chain, entry)
            first = first or chain.last
            watch.for_forks(RunState(chain))
    return first == watch.run and watch.fork is None and chain.size >= watch.ledger_entry.size


def _verdict_on(
    intact: Intact, source: Source, ledger_entry: LedgerEntry, options: AuditOptions
) -> Verdict:
    verify_policy = options.verify_policy
    facts, others = endorsed_facts(intact, verify_policy)
    noted = [note.position for note in ledger_entry.noted.get(intact.run.chain.size, [])]
    times = [time for size, time in options.dated if noted and noted[0] < size]
    facts = replace(facts, existed_by=min(filter(None, [*times, others.existed_by]), default=None))
    if isinstance(intact.run.event, RunInterrupted):  # a scan that was given up on the record
        facts = replace(facts, complete=None)
    recomputed = None
    if (
        options.recompute
        and facts.exact_replies
        and apply_policy(facts, verify_policy).authority_ok is not False
    ):
        recomputed = options.recompute(source, intact)
    required = tuple(name for name in verify_policy.require if applies(name, facts))
    asked, scan = replace(verify_policy, require=required, timestamped=False), intact.run.scan
    if not (scan and asked.challenge and scan.challenge == asked.challenge.id):
        asked = replace(asked, challenge=None)  # it is asked only of the scans that name it
    return apply_policy(facts, asked, recomputed, others, intact.run)


def _fault(
    intact: Intact, ledger_entry: LedgerEntry | None, watch: "_LedgerComparison"
) -> tuple[State, str] | None:
    size = intact.run.chain.size
    if intact.lifecycle.id != watch.run:
        return "altered", "Another run is in its place."
    if ledger_entry is None or not (ledger_entry.kind or ledger_entry.imports):
        return (
            "unlisted",
            "The ledger does not say that it was opened here, or imported.",
        )
    if ledger_entry.kind not in (None, intact.lifecycle.opened.kind):
        return "altered", f"The ledger lists it as a run of kind {ledger_entry.kind!r}."
    if watch.fork is not None:
        return "altered", f"Its first {watch.fork:,} events do not match the ledger."
    if size < ledger_entry.size:
        return "rolled_back", f"It has {size:,} events, but the ledger lists {ledger_entry.size:,}."
    if watch.gap is not None:
        return (
            "emptied",
            f"Content is missing, first at event {watch.gap}, and the ledger records no erasure.",
        )
    return None


class _LedgerComparison:
    """Finds the first noted prefix that the run lacks, and content that is lost or left over."""

    def __init__(self, run: bytes, ledger_entry: LedgerEntry) -> None:
        self.run, self.ledger_entry = run, ledger_entry
        self.fork: int | None = None
        self.gap: int | None = None
        self.left_over = 0  # erased events that still have content
        self.erased = ErasedRanges(ledger_entry.erased)

    def for_forks(self, run: RunState) -> None:
        if run.chain.size in self.ledger_entry.noted and self.fork is None:
            try:
                for noted in self.ledger_entry.noted[run.chain.size]:
                    check_covers(noted.statement, self.run, run.chain)
            except Violation:
                self.fork = run.chain.size

    def for_forks_and_content(self, run: RunState) -> None:
        self.for_forks(run)
        position = run.record.position
        if self.erased.covers(position):
            self.left_over += any(run.entry.openings)
        elif self.gap is None and (absent := absent_fields(run)):
            redacted = self.ledger_entry.redacted_at(position)
            if redacted is not None and not set(absent) <= set(redacted):
                self.gap = position


def absent_fields(run: RunState) -> list[str]:
    """The content that the latest record commits to, and that its entry lacks."""
    if (openings := run.entry.openings) and all(openings):
        return []
    commitments = run.record.commitments
    if len(commitments) - commitments.count(None) == len(openings) - openings.count(None):
        return []
    fields = enumerate(zip(LAYOUTS[run.record.kind].content, commitments, strict=True))
    return [name for at, (name, made) in fields if made and not (openings and openings[at])]
