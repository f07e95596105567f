"""The verdict on a whole store or bundle: its ledger, the checkpoints, and then each run.

A checkpoint that the auditor kept fixes a prefix of the ledger, and the ledger fixes a prefix of
every run. So even the holder of the key cannot take back what a checkpoint has seen.
"""

from collections.abc import Callable, Sequence

from msgspec.structs import replace
from returns.result import Failure

from sakshi.pipeline.replay import Problem, RunState
from sakshi.pipeline.stages.ledger.index import LedgerIndex
from sakshi.pipeline.store.checkpoint import Checkpoint
from sakshi.pipeline.store.checks import Check, Violation
from sakshi.pipeline.store.names import title_of
from sakshi.pipeline.store.saved_audit import Prefix
from sakshi.pipeline.store.seal import Seal
from sakshi.pipeline.verify.challenge import only_answer
from sakshi.pipeline.verify.endorsements import CheckedEndorsements
from sakshi.pipeline.verify.facts import AuditFacts, State
from sakshi.pipeline.verify.log import Intact, Source, verify_log
from sakshi.pipeline.verify.run import (
    all_hold,
    apply_policy,
    facts_of,
    refusal,
    rejection,
    with_answers,
)
from sakshi.pipeline.verify.run_audit import AuditedRun, LedgerTimestamp, applies
from sakshi.pipeline.verify.verdict import CheckAnswer, Verdict, VerificationPolicy

Checkpoints = Sequence[tuple[Checkpoint, Seal]]
# Given the intact ledger and what it says, judges each run that it lists or that is there.
RunsAuditor = Callable[
    [Intact, LedgerIndex, VerificationPolicy, Sequence[LedgerTimestamp]], Sequence[AuditedRun]
]

DAMAGED: tuple[State, ...] = ("missing", "altered", "rolled_back", "emptied", "unlisted")
_HOLDS: dict[State, bool | None] = {
    **dict.fromkeys((*DAMAGED, "failed"), False),
    **dict.fromkeys(("unfinished", "unproved"), None),
    **dict.fromkeys(("sound", "interrupted", "left_out", "unread"), True),
}
_MOST_REASONS = 100
_OF_EVERY_RUN = ("integrity_ok", "decisions_ok", "containment_enforced", "complete")
_SUMMED = (
    "decisions",
    "decisions_derived",
    "tool_calls",
    "tool_calls_denied",
    "tool_calls_would_deny",
    "tool_calls_approved",
    "tool_calls_approved_unsigned",
    "tool_calls_unknown",
    "hosted_replies",
    "exact_replies",
    "replies_recomputed",
    "replies_unfinished",
)


def audit(
    source: Source,
    checkpoints: Checkpoints,
    verify_policy: VerificationPolicy,
    audit_runs: RunsAuditor,
    recompute: bool,
    since: Prefix | None = None,
) -> Verdict:
    """`since` is the ledger as the audit saw it that this one continues."""
    kept = [("a checkpoint", Prefix(seal.run, seal.size, seal.root)) for _, seal in checkpoints]
    kept += [("the earlier audit", since)] if since else []
    index = LedgerIndex([prefix.size for _, prefix in kept])
    unreadable: list[Violation] = []

    def watch(ledger: RunState) -> None:
        try:
            index.watch(ledger)
        except Violation as violation:  # it counts only once the ledger is known to be intact
            unreadable[:] = unreadable or [violation]

    checked = verify_log(source, watch)
    if isinstance(checked, Failure):
        verdict = rejection(checked.failure(), verify_policy)
        return replace(verdict, reasons=(f"The ledger does not verify. {verdict.reasons[0]}",))
    ledger = checked.unwrap()
    if ledger.lifecycle.opened.kind != "ledger":
        return refusal(
            Violation(Check.LEDGER, "another run is in the ledger's place"), verify_policy
        )
    if unreadable:
        return refusal(unreadable[0], verify_policy)

    inconsistencies = [found for each in kept if (found := _inconsistency(*each, ledger, index))]
    stamped = [(ledger.run.chain.size, verify_policy.endorsed(ledger.signed, ledger.endorsements))]
    for checkpoint, seal in () if inconsistencies else checkpoints:
        stamped.append(
            (seal.size, verify_policy.endorsed(checkpoint.signed, checkpoint.endorsements))
        )
    dated = [LedgerTimestamp(size, found.existed_by) for size, found in stamped if found.existed_by]
    own = _of_ledger(ledger, index, verify_policy, dated, [found for _, found in stamped])
    try:
        runs = audit_runs(ledger, index, verify_policy, dated)
    except Violation as violation:
        return refusal(violation, verify_policy)

    asked: list[CheckAnswer] = [(own.ok or (False if own.exit_code == 1 else None), "")]
    reasons = [f"The ledger: {reason}" for reason in own.reasons]
    asked += [(False, str(problem)) for problem in inconsistencies]
    for standing, *_ in runs:
        title = title_of(bytes.fromhex(standing.run))
        asked.append((_HOLDS[standing.state], f"{title}: {' '.join(standing.reasons)}"))
    asked += _unanswered(runs, verify_policy, recompute)
    if challenge := verify_policy.challenge:
        answered, why = only_answer([(r.standing, r.verdict) for r in runs], index, challenge)
        asked.append((answered, why))
        own = replace(
            own,
            challenge_ok=answered,
            challenge_fixed_plan=bool(answered and challenge.terms),
            check=own.check or (Check.CHALLENGE.number if answered is False else None),
        )
    verdict = with_answers(_totals(own, runs, verify_policy.asks_who), asked)
    reasons += filter(None, verdict.reasons)
    damaged = any(standing.state in DAMAGED for standing, *_ in runs)
    integrity = False if inconsistencies or damaged else verdict.integrity_ok
    check = (
        Check.CHECKPOINT.number
        if inconsistencies
        else Check.LEDGER.number
        if damaged
        else own.check
    )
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


def _inconsistency(name: str, kept: Prefix, ledger: Intact, index: LedgerIndex) -> Problem | None:
    size = ledger.run.chain.size
    if kept.run != ledger.lifecycle.id:
        detail = (
            f"{name} is from store {kept.run.hex()[:12]}, so this store is a different one "
            "or was replaced"
        )
    elif kept.size > size:
        detail = (
            f"{name} covers {kept.size:,} events, but the ledger has been rolled back to {size:,}"
        )
    elif index.roots[kept.size] != kept.root:
        detail = f"the first {kept.size:,} events were rewritten after {name} covered them"
    else:
        return None
    return Problem(Check.CHECKPOINT, None, detail, False)


def _of_ledger(
    ledger: Intact,
    index: LedgerIndex,
    verify_policy: VerificationPolicy,
    dated: Sequence[LedgerTimestamp],
    stamped: Sequence[CheckedEndorsements],
) -> Verdict:
    def date_of(events: int) -> int | None:
        return min((time for size, time in dated if size >= events), default=None)

    # A ledger outlives its signers, so each is held only to the date of the part that it signed.
    signed, trust = (
        dict(index.earlier_signers) | {ledger.signed.signer: ledger.run.chain.size},
        verify_policy.trust,
    )
    revoked = {k: trust.revoked[k] for k in signed if trust.is_revoked(k, date_of(signed[k]))}
    verify_policy = replace(verify_policy, trust=replace(trust, revoked=revoked))
    facts = replace(facts_of(ledger), existed_by=date_of(ledger.run.chain.size), outcome=None)
    together = CheckedEndorsements(
        sum(found.timestamps for found in stamped),
        min((time for _, time in dated), default=None),
        problem=next((found.problem for found in stamped if found.problem), None),
        unknown=next((found.unknown for found in stamped if found.unknown is not None), None),
    )
    asked = replace(verify_policy, require=(), program=None, countersigners=(), challenge=None)
    return apply_policy(facts, asked, None, together)


def _unanswered(
    runs: Sequence[AuditedRun], verify_policy: VerificationPolicy, recompute: bool
) -> list[CheckAnswer]:
    """What was asked must have been asked of some run, and of all that it may be about."""
    read = [run.verdict for run in runs if run.verdict is not None]
    asked: list[CheckAnswer] = [
        (None, f"No run here can show that the requirement '{name}' is met.")
        for name in verify_policy.require
        if not any(applies(name, verdict) for verdict in read)
    ]
    if verify_policy.require and any(standing.state == "left_out" for standing, *_ in runs):
        asked.append((None, "The runs that were left out may not meet what you require."))
    if recompute and not any(verdict.exact_replies for verdict in read):
        asked.append((None, "Not recomputed: no run here has an exact reply."))
    if not (read or _any_unread(runs)):
        asked.append((None, "There is no run here to check."))
    return asked


def _any_unread(runs: Sequence[AuditedRun]) -> bool:
    return any(standing.state == "unread" for standing, *_ in runs)


def _totals(own: Verdict, runs: Sequence[AuditedRun], asks_who: bool) -> Verdict:
    read = [run.verdict for run in runs if run.verdict is not None]

    def of_all(answers: list[bool | None]) -> bool | None:
        return all_hold(answers) if answers else None

    totals = replace(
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
    # An answer about every run cannot be true of those that were not read. If it matters who
    # signed, a run goes unread only while its signers are trusted.
    answers = (*_OF_EVERY_RUN, *["authority_ok"] * (not asks_who))
    unknown = (name for name in answers if _any_unread(runs) and getattr(totals, name))
    return replace(totals, **dict.fromkeys(unknown))
