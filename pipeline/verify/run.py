"""The verdict on a verified run: what it is, and whether it meets the verification policy."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from sakshi.pipeline.events.registry import from_record
from sakshi.pipeline.replay import NEVER_CLOSED, Problem, RunState
from sakshi.pipeline.store.checks import Check, Violation
from sakshi.pipeline.store.disclosure import open_disclosure
from sakshi.pipeline.store.endorsement import TIMESTAMP
from sakshi.pipeline.store.seal import Seal, tree_of
from sakshi.pipeline.verify.challenge import NOT_A_RUN, answer_of
from sakshi.pipeline.verify.endorsements import CheckedEndorsements
from sakshi.pipeline.verify.facts import (
    lapsed,
    scan_facts,
    session_facts,
)
from sakshi.pipeline.verify.log import Intact, Rejected, Source, endorsements_in
from sakshi.pipeline.verify.verdict import (
    CheckAnswer,
    Recomputed,
    Requirement,
    Verdict,
    VerificationPolicy,
)
from sakshi.pipeline.work import TOKEN_BUDGET, TOO_COSTLY, Budget

_DECISION_CHECKS = (
    Check.PLAN,
    Check.REQUEST,
    Check.OUTCOME,
    Check.COVERAGE,
    Check.SIGNED_VERDICT,
    Check.DECISION,
    Check.CONFIDENCE,
    Check.GATE,
)
_CONTAINMENT_CHECKS = (Check.DECISION, Check.TOOL_CALL, Check.APPROVAL)
_UNENDORSED = CheckedEndorsements()
_UNTRUSTED_AUTHORITY = Problem(
    Check.TIMESTAMP, None, "no timestamp is signed by an authority under the given roots", False
)


def verdict_on(
    intact: Intact, verify_policy: VerificationPolicy, recomputed: Recomputed | None = None
) -> Verdict:
    facts, others = endorsed_facts(intact, verify_policy)
    return apply_policy(facts, verify_policy, recomputed, others, intact.run)


def endorsed_facts(
    intact: Intact, verify_policy: VerificationPolicy
) -> tuple[Verdict, CheckedEndorsements]:
    facts = facts_of(intact)
    work = facts.decisions, facts.exact_replies
    others = verify_policy.endorsed(intact.signed, intact.endorsements, work)
    return replace(facts, existed_by=others.existed_by), others


def signers_of(intact: Intact) -> list[bytes]:
    """Every key that signed part of the run, the last one first."""
    return list(dict.fromkeys([intact.signed.signer, *intact.lifecycle.earlier_signers]))


def _authority(
    signers: list[bytes], verify_policy: VerificationPolicy, existed_by: int | None = None
) -> CheckAnswer:
    trust = verify_policy.trust
    if revoked := [key.hex() for key in signers if trust.is_revoked(key, existed_by)]:
        return False, (
            f"It was signed by {' and '.join(revoked)}, which is revoked, and no trusted "
            "timestamp shows that the signature came before the revocation."
        )
    if untrusted := [key.hex() for key in signers if key not in trust.names]:
        fix = "which is not a --trust key" if verify_policy.pinned else "which you have not trusted"
        return False if verify_policy.pinned else None, (
            f"It was signed by {' and '.join(untrusted)}, {fix}."
        )
    return True, ""


def budget_for(
    source: Source, verify_policy: VerificationPolicy, full: Budget, existed_by: int | None = None
) -> Budget:
    """A signer who is refused whatever the run holds is not worth costly work."""
    try:
        signed, entries = source()
        if verify_policy.timestamped and verify_policy.trust.is_revoked(signed.signer, existed_by):
            stamps = tuple(each for each in endorsements_in(entries) if each[0] == TIMESTAMP)
            existed_by = verify_policy.endorsed(signed, stamps).existed_by
    except Violation:
        return TOKEN_BUDGET
    refused = _authority([signed.signer], verify_policy, existed_by)[0] is False
    return TOKEN_BUDGET if refused else full


def rejection(rejected: Rejected, verify_policy: VerificationPolicy) -> Verdict:
    problem, signer, lifecycle = rejected.problem, rejected.signer, rejected.run.lifecycle
    authority, why = (None, "") if signer is None else _authority([signer], verify_policy)
    reasons = [str(problem)]
    if problem.detail == TOO_COSTLY and authority is False:
        reasons = [why, f"So it was not checked from event {problem.event} on."]
    elif problem.detail == TOO_COSTLY:
        reasons.append("Nothing in it is proved.")
    elif signer and problem.unknown:
        reasons.append("It may come from a newer sakshi, or be made up. Nothing in it is proved.")
    elif signer:
        reasons.append("Nothing was altered after signing: the fault is in what the signer signed.")
    forged = not problem.unknown
    return Verdict(
        ok=False,
        integrity_ok=False if forged else None,
        authority_ok=authority,
        decisions_ok=False if forged and problem.check in _DECISION_CHECKS else None,
        containment_enforced=False if forged and problem.check in _CONTAINMENT_CHECKS else None,
        exit_code=1 if forged or authority is False else 3,
        reasons=tuple(reasons),
        check=problem.check.number,
        event=problem.event,
        run=lifecycle.id.hex() if lifecycle else None,
        kind=lifecycle.opened.kind if lifecycle else None,
        signer=signer.hex() if signer else None,
    )


def refusal(violation: Violation, verify_policy: VerificationPolicy) -> Verdict:
    """The verdict on a file that failed before any run was read from it."""
    return rejection(Rejected(Problem.of(violation, None), None, RunState()), verify_policy)


def facts_of(intact: Intact) -> Verdict:
    """What the run is, before anything is asked of it."""
    run, lifecycle, gates, signers = (
        intact.run,
        intact.lifecycle,
        intact.run.broker,
        signers_of(intact),
    )
    decisions, derived = gates.decisions + run.graph.decisions, gates.derived + run.graph.derived
    reasoning = lifecycle.opened.kind == "reasoning"
    sealed_at = intact.statement.time if isinstance(intact.statement, Seal) else None
    if run.scan:
        decisions, derived = decisions + run.scan.decisions, derived + run.scan.derived
    return Verdict(
        ok=False,
        exit_code=3,
        reasons=(),
        integrity_ok=True,
        # With nothing decided there is nothing to claim, unless a policy stood ready to decide.
        decisions_ok=True if decisions == derived and (decisions or gates.policies) else None,
        containment_enforced=gates.enforced,
        complete=None if lifecycle.opened.kind in NEVER_CLOSED else lifecycle.closed,
        run=lifecycle.id.hex(),
        kind=lifecycle.opened.kind,
        outcome=run.outcome,
        events=run.chain.size,
        root=run.chain.root.hex(),
        signer=signers[0].hex(),
        earlier_signers=tuple(key.hex() for key in signers[1:]),
        sealed_at=sealed_at,
        decisions=decisions,
        decisions_derived=derived,
        scan=scan_facts(run, run.scan) if run.scan else None,
        session=session_facts(run.graph, sealed_at) if reasoning else None,
        grants=gates.grants,
        tool_calls=gates.decisions,
        tool_calls_denied=gates.tallies.denied,
        tool_calls_would_deny=gates.tallies.would_deny,
        tool_calls_approved=gates.tallies.approved,
        tool_calls_approved_unsigned=gates.tallies.approved_unsigned,
        tool_calls_unknown=gates.tallies.unknown + len(gates.running),
        interrupted=lifecycle.interrupted,
        program=lifecycle.opened.program.hex() if lifecycle.opened.program else None,
        hosted_replies=run.calls.hosted,
        exact_replies=run.calls.exact,
    )


def verdict_on_disclosure(data: bytes, verify_policy: VerificationPolicy) -> Verdict:
    """The verdict on a file that discloses one event. It says nothing of the rest of the run."""
    try:
        disclosure, statement, record = open_disclosure(data)
        from_record(record, disclosure.entry.openings)
    except Violation as violation:
        return refusal(violation, verify_policy)
    size, root = tree_of(statement)
    facts = Verdict(
        ok=False,
        exit_code=3,
        reasons=(),
        integrity_ok=True,
        run=statement.run.hex(),
        events=size,
        root=root.hex(),
        signer=disclosure.signed.signer.hex(),
        disclosed_event=record.position,
    )
    return apply_policy(facts, verify_policy)


def apply_policy(
    facts: Verdict,
    verify_policy: VerificationPolicy,
    recomputed: Recomputed | None = None,
    others: CheckedEndorsements = _UNENDORSED,
    run: RunState | None = None,
) -> Verdict:
    """Finish the verdict on something intact. `facts` say what it is."""
    signers = [bytes.fromhex(key) for key in (facts.signer or "", *facts.earlier_signers)]
    authority = _authority(signers, verify_policy, facts.existed_by)
    program_ok, recompute_ok, challenge_ok = None, None, None
    problem = recomputed.problem if recomputed else None

    asked: list[CheckAnswer] = []
    if verify_policy.asks_who:
        asked.append(authority)
    if facts.complete is False:
        asked.append((None, f"The {facts.kind} run is unfinished."))
    if recomputed:
        recompute_ok = False if problem else None if recomputed.obstacle else True
        asked.append((recompute_ok, str(problem or f"Not recomputed: {recomputed.obstacle}")))
    if verify_policy.program and facts.program is None:
        asked.append((None, "Nothing here binds the run to a program."))
    elif verify_policy.program:
        program_ok = facts.program == verify_policy.program.hex()
        other = Problem(
            Check.PROGRAM, None, "the run's program hash does not match these files", False
        )
        problem = problem or (None if program_ok else other)
        asked.append((program_ok, str(other)))
    if challenge := verify_policy.challenge:
        challenge_ok, why = answer_of(run.scan, challenge) if run else NOT_A_RUN
        asked.append((challenge_ok, why))
    asked += [_required(name, facts, verify_policy.now) for name in verify_policy.require]
    if others.unknown is not None:
        asked.append(
            (None, f"This release cannot check an endorsement of type {others.unknown!r}.")
        )
    fault = others.problem or (
        _UNTRUSTED_AUTHORITY if _is_stamped_by_untrusted(others, verify_policy) else None
    )
    timed, countersigned = (
        list(_timestamp_answers(others, verify_policy, fault)),
        list(_countersignature_answers(others, verify_policy)),
    )
    problem = problem or fault
    check = problem.check if problem else Check.CHALLENGE if challenge_ok is False else None

    return replace(
        with_answers(facts, [*asked, *timed, *countersigned]),
        authority_ok=authority[0],
        recompute_ok=recompute_ok,
        program_ok=program_ok,
        timestamp_ok=all_hold(holds for holds, _ in timed) if timed else None,
        countersigned_ok=all_hold(holds for holds, _ in countersigned) if countersigned else None,
        challenge_ok=challenge_ok,
        challenge_fixed_plan=bool(challenge_ok and challenge and challenge.terms),
        check=check.number if check else None,
        event=problem.event if problem else None,
        signer_name=verify_policy.trust.names.get(signers[0]) or None,
        timestamps=others.timestamps,
        countersignatures=others.countersigned,
        replies_unfinished=recomputed.unfinished if recomputed else 0,
        replies_recomputed=recomputed.replies if recomputed else 0,
    )


def all_hold(answers: Iterable[bool | None]) -> bool | None:
    given = set(answers)
    return False if False in given else None if None in given else True


def with_answers(facts: Verdict, asked: list[CheckAnswer]) -> Verdict:
    exit_code = {True: 0, False: 1, None: 3}[all_hold(holds for holds, _ in asked)]
    reasons = tuple(reason for holds, reason in asked if not holds)
    return replace(facts, ok=exit_code == 0, exit_code=exit_code, reasons=reasons)


def _is_stamped_by_untrusted(
    others: CheckedEndorsements, verify_policy: VerificationPolicy
) -> bool:
    return verify_policy.timestamped and others.timestamps > 0 and others.existed_by is None


def _timestamp_answers(
    others: CheckedEndorsements, verify_policy: VerificationPolicy, fault: Problem | None
) -> Iterator[CheckAnswer]:
    if fault and fault.check is Check.TIMESTAMP:
        yield False, str(fault)
    elif verify_policy.timestamped:
        yield (others.existed_by is not None) or None, "Nothing here is timestamped."


def _countersignature_answers(
    others: CheckedEndorsements, verify_policy: VerificationPolicy
) -> Iterator[CheckAnswer]:
    if others.problem and others.problem.check is Check.COUNTERSIGNATURE:
        yield False, str(others.problem)
        return
    keys = [bytes.fromhex(found.signer) for found in others.countersigned if found.trusted]
    for wanted in verify_policy.countersigners:
        holds = any(key in wanted.names for key in keys) if others.countersigned else None
        names = " or ".join(name or key.hex() for key, name in wanted.names.items())
        yield holds, f"It has no valid countersignature by {names}."


def _required(name: Requirement, facts: Verdict, now: int) -> CheckAnswer:
    match name:
        case "derived":
            count = f"{facts.decisions_derived} of {facts.decisions}"
            return facts.decisions_ok, f"Only {count} decisions were re-derived."
        case "contained" if facts.containment_enforced is None:
            return None, "Nothing here shows that a policy gated the tools."
        case "contained":
            return facts.containment_enforced, "Its tools were only watched, not contained."
        case "passed" if facts.scan and (ended := lapsed(facts.scan, now)):
            return False, f"The acceptance of {ended[0].case} ended on {ended[0].until}."
        case "passed" if facts.outcome == "pass" and facts.scan and facts.scan.cases_not_chosen:
            return None, "It is a rerun of chosen cases, and not the whole scan."
        case "passed":
            passed = {"pass": True, "fail": False}.get(facts.outcome or "")
            return passed, f"The run's own verdict is '{facts.outcome or 'unknown'}', not 'pass'."
