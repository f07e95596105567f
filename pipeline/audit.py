"""The verdict on a whole store or bundle: its ledger, the checkpoints, and then each run.

A checkpoint that the auditor kept fixes a prefix of the ledger, and the ledger fixes a prefix of
every run. So even the holder of the key cannot take back what a checkpoint has seen.
"""

from collections.abc import Callable, Sequence

from msgspec.structs import replace
from returns.result import Failure

from sakshi.pipeline.answers import (
    Answer,
    all_hold,
    answered,
    facts_of,
    held_to,
    refusal,
    rejection,
)
from sakshi.pipeline.book import Book
from sakshi.pipeline.endorsed import Endorsed
from sakshi.pipeline.examine import Intact, Source, examine
from sakshi.pipeline.facts import AuditFacts, State
from sakshi.pipeline.replay import Problem, Run
from sakshi.pipeline.standing import Dated, Judged, applies
from sakshi.pipeline.store.checkpoint import Checkpoint
from sakshi.pipeline.store.checks import Check, Violation
from sakshi.pipeline.store.seal import Seal
from sakshi.pipeline.verdict import Demands, Verdict

Checkpoints = Sequence[tuple[Checkpoint, Seal]]
# Given the intact ledger and what it says, judges each run that it lists or that is there.
RunsJudge = Callable[[Intact, Book, Demands, Sequence[Dated]], Sequence[Judged]]

DAMAGED: tuple[State, ...] = ("missing", "altered", "rolled_back", "emptied", "unlisted")
_HOLDS: dict[State, bool | None] = {
    **dict.fromkeys((*DAMAGED, "failed"), False),
    **dict.fromkeys(("unfinished", "unproved"), None),
    **dict.fromkeys(("sound", "interrupted", "left_out"), True),
}
_MOST_REASONS = 100
_SUMMED = (
    "decisions",
    "decisions_derived",
    "tool_calls",
    "tool_calls_denied",
    "tool_calls_would_deny",
    "tool_calls_unknown",
    "hosted_replies",
    "exact_replies",
    "replies_recomputed",
)


def audit(
    source: Source,
    checkpoints: Checkpoints,
    demands: Demands,
    judge_runs: RunsJudge,
    recompute: bool,
) -> Verdict:
    book = Book([seal.size for _, seal in checkpoints])
    unreadable: list[Violation] = []

    def watch(ledger: Run) -> None:
        try:
            book.watch(ledger)
        except Violation as violation:  # it counts only once the ledger is known to be intact
            unreadable[:] = unreadable or [violation]

    examined = examine(source, watch)
    if isinstance(examined, Failure):
        verdict = rejection(examined.failure(), demands)
        return replace(verdict, reasons=(f"The ledger does not verify. {verdict.reasons[0]}",))
    ledger = examined.unwrap()
    if ledger.life.opened.kind != "ledger":
        return refusal(Violation(Check.LEDGER, "another run is in the ledger's place"), demands)
    if unreadable:
        return refusal(unreadable[0], demands)

    breaks = [found for _, seal in checkpoints if (found := _break(seal, ledger, book))]
    stamped = [(ledger.run.chain.size, demands.endorsed(ledger.signed, ledger.endorsements))]
    for checkpoint, seal in () if breaks else checkpoints:
        stamped.append((seal.size, demands.endorsed(checkpoint.signed, checkpoint.endorsements)))
    dated = [Dated(size, found.existed_by) for size, found in stamped if found.existed_by]
    own = _of_ledger(ledger, book, demands, dated, [found for _, found in stamped])
    try:
        runs = judge_runs(ledger, book, demands, dated)
    except Violation as violation:
        return refusal(violation, demands)

    asked: list[Answer] = [(own.ok or (False if own.exit_code == 1 else None), "")]
    reasons = [f"The ledger: {reason}" for reason in own.reasons]
    asked += [(False, str(problem)) for problem in breaks]
    asked += [(_HOLDS[s.state], f"Run {s.run[:12]}: {' '.join(s.reasons)}") for s, *_ in runs]
    asked += _unanswered(runs, demands, recompute)
    verdict = answered(_totals(own, runs), asked)
    reasons += filter(None, verdict.reasons)
    damaged = any(standing.state in DAMAGED for standing, *_ in runs)
    integrity = False if breaks or damaged else verdict.integrity_ok
    check = Check.CHECKPOINT.number if breaks else Check.LEDGER.number if damaged else own.check
    return replace(
        verdict,
        integrity_ok=integrity,
        reasons=tuple(reasons[:_MOST_REASONS]),
        check=check,
        audit=AuditFacts(
            only_grew=integrity if checkpoints else None,
            checkpoints=len(checkpoints),
            events_checkpointed=max((seal.size for _, seal in checkpoints), default=0),
            runs=tuple(standing for standing, *_ in runs),
        ),
    )


def _break(seal: Seal, ledger: Intact, book: Book) -> Problem | None:
    size = ledger.run.chain.size
    if seal.run != ledger.life.id:
        detail = f"one is of the store {seal.run.hex()[:12]}: this is another, or was replaced"
    elif seal.size > size:
        detail = f"one saw {seal.size:,} events, and the ledger has been rolled back to {size:,}"
    elif book.roots[seal.size] != seal.root:
        detail = f"the first {seal.size:,} events were rewritten after one saw them"
    else:
        return None
    return Problem(Check.CHECKPOINT, None, detail, False)


def _of_ledger(
    ledger: Intact,
    book: Book,
    demands: Demands,
    dated: Sequence[Dated],
    stamped: Sequence[Endorsed],
) -> Verdict:
    def date_of(events: int) -> int | None:
        return min((time for size, time in dated if size >= events), default=None)

    # A ledger outlives its signers, so each is held only to the date of the part that it signed.
    signed, trust = book.handed_on | {ledger.signed.signer: ledger.run.chain.size}, demands.trust
    revoked = {k: trust.revoked[k] for k in signed if trust.is_revoked(k, date_of(signed[k]))}
    demands = replace(demands, trust=replace(trust, revoked=revoked))
    facts = replace(facts_of(ledger), existed_by=date_of(ledger.run.chain.size), outcome=None)
    together = Endorsed(
        sum(found.timestamps for found in stamped),
        min((time for _, time in dated), default=None),
        problem=next((found.problem for found in stamped if found.problem), None),
        unknown=next((found.unknown for found in stamped if found.unknown is not None), None),
    )
    return held_to(
        facts, replace(demands, require=(), program=None, countersigners=()), None, together
    )


def _unanswered(runs: Sequence[Judged], demands: Demands, recompute: bool) -> list[Answer]:
    """What was asked must have been asked of some run, and of all that it may be about."""
    read = [run.verdict for run in runs if run.verdict is not None]
    asked: list[Answer] = [
        (None, f"No run here can show '{name}'.")
        for name in demands.require
        if not any(applies(name, verdict) for verdict in read)
    ]
    if demands.require and any(standing.state == "left_out" for standing, *_ in runs):
        asked.append((None, "The runs that were left out may not meet what you require."))
    if recompute and not any(verdict.exact_replies for verdict in read):
        asked.append((None, "Not recomputed: no run here has an exact reply."))
    if not read:
        asked.append((None, "There is no run here to check."))
    return asked


def _totals(own: Verdict, runs: Sequence[Judged]) -> Verdict:
    read = [run.verdict for run in runs if run.verdict is not None]

    def of_all(answers: list[bool | None]) -> bool | None:
        return all_hold(answers) if answers else None

    return replace(
        own,
        integrity_ok=all_hold(verdict.integrity_ok for verdict in read),
        authority_ok=all_hold(v.authority_ok for v in (own, *read) if v.integrity_ok),
        decisions_ok=of_all([v.decisions_ok for v in read if v.decisions or not v.integrity_ok]),
        containment_enforced=of_all([v.containment_enforced for v in read if v.kind == "agent"]),
        complete=of_all([v.complete is True for v in read if v.kind != "reasoning"]),
        recompute_ok=of_all([v.recompute_ok for v in read if v.exact_replies]),
        program_ok=of_all([v.program_ok for v in read]),
        countersigned_ok=of_all([v.countersigned_ok for v in read]),
        **{name: sum(getattr(verdict, name) for verdict in read) for name in _SUMMED},
    )
