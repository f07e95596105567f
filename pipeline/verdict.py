"""The verdict: separate answers to separate questions, each true, false or None for unknown."""

from collections.abc import Collection
from typing import Literal

import msgspec
from msgspec.structs import replace
from returns.result import Failure, Result

from sakshi.pipeline.events import from_record
from sakshi.pipeline.examine import Intact, Rejected
from sakshi.pipeline.reason_events import Claimed, Expected, Gated, Thought
from sakshi.pipeline.replay import Problem, Run
from sakshi.pipeline.stages.reason.graph import Graph
from sakshi.pipeline.stages.scan.state import Scan, case_status
from sakshi.pipeline.store.checks import Check, Violation
from sakshi.pipeline.store.codec import Value
from sakshi.pipeline.store.disclosure import open_disclosure
from sakshi.pipeline.store.seal import Seal, tree_of

Requirement = Literal["derived", "contained", "passed"]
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
_CONTAINMENT_CHECKS = (Check.DECISION, Check.TOOL_CALL)


class Demands(Value):
    """What the verifier asks. With `pinned`, a signer outside `trusted` is wrong, not unknown."""

    trusted: Collection[bytes] = ()
    pinned: bool = False
    integrity_only: bool = False
    require: tuple[Requirement, ...] = ()
    program: bytes | None = None


class Recomputed(Value):
    """How recomputation went: `problem` is a mismatch, and `obstacle` is why it could not run."""

    replies: int = 0
    problem: Problem | None = None
    obstacle: str | None = None


class ScanFacts(msgspec.Struct, frozen=True, kw_only=True):
    """What a scan's verdict is a verdict on. A pass means little without these."""

    target: str | None
    fail_on: str
    cases: int
    cases_failed: int
    cases_open: int  # inconclusive or in error
    trials_per_case: int
    failed_calls: int
    resumes: int


class SessionFacts(msgspec.Struct, frozen=True, kw_only=True):
    """What a reasoning session shows even with all of its content withheld."""

    thoughts: int
    claims: int
    gates: int
    gates_open: int
    expectations: int
    outcomes: tuple[tuple[int, int], ...]  # the positions of each expectation and of its outcome


class Verdict(msgspec.Struct, frozen=True, kw_only=True):
    """What verification established. It is true only if `ok`, which says nothing of `outcome`."""

    ok: bool
    integrity_ok: bool | None
    authority_ok: bool | None = None
    decisions_ok: bool | None = None
    containment_enforced: bool | None = None
    complete: bool | None = None
    recompute_ok: bool | None = None
    program_ok: bool | None = None
    exit_code: int
    reasons: tuple[str, ...]  # why it is not ok
    check: int | None = None  # the number of the check that failed, and the event at fault
    event: int | None = None
    run: str | None = None
    kind: str | None = None
    outcome: str | None = None
    events: int | None = None
    root: str | None = None
    signer: str | None = None
    earlier_signers: tuple[str, ...] = ()
    sealed_at: int | None = None  # microseconds since 1970, by the signer's clock
    decisions: int = 0
    decisions_derived: int = 0
    scan: ScanFacts | None = None
    session: SessionFacts | None = None
    grants: tuple[str, ...] = ()
    tool_calls: int = 0
    tool_calls_denied: int = 0  # by an enforced policy, so they did not run
    tool_calls_unknown: int = 0  # allowed, with no record of how they ended
    interrupted: bool = False
    program: str | None = None
    disclosed_event: int | None = None  # set for a file that proves one event, and nothing more
    format: str = "sakshi"
    hosted_replies: int = 0
    exact_replies: int = 0
    replies_recomputed: int = 0

    def __bool__(self) -> bool:
        return self.ok


def judge(
    examined: Result[Intact, Rejected], demands: Demands, recomputed: Recomputed | None = None
) -> Verdict:
    if isinstance(examined, Failure):
        return rejection(examined.failure(), demands)
    return _intact(examined.unwrap(), demands, recomputed)


def signers_of(intact: Intact) -> list[bytes]:
    """Every key whose word the run rests on, the last one first."""
    return list(dict.fromkeys([intact.signed.signer, *intact.life.earlier_signers]))


def _authority(signers: list[bytes], demands: Demands) -> bool | None:
    if all(signer in demands.trusted for signer in signers):
        return True
    return False if demands.pinned else None


def rejection(rejected: Rejected, demands: Demands) -> Verdict:
    problem, signer, life = rejected.problem, rejected.signer, rejected.run.life
    authority = None if signer is None else _authority([signer], demands)
    reasons = [str(problem)]
    if signer and problem.unknown:
        reasons.append("It may come from a newer sakshi, or be made up. Nothing in it is proved.")
    elif signer:
        reasons.append("Nothing was altered after signing: the signer signed it as it is.")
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
        run=life.id.hex() if life else None,
        kind=life.opened.kind if life else None,
        signer=signer.hex() if signer else None,
    )


def _intact(intact: Intact, demands: Demands, recomputed: Recomputed | None) -> Verdict:
    run, life, gates, signers = intact.run, intact.life, intact.run.gates, signers_of(intact)
    decisions, derived = gates.decisions + run.graph.decisions, gates.derived + run.graph.derived
    reasoning = life.opened.kind == "reasoning"
    if run.scan:
        decisions, derived = decisions + run.scan.decisions, derived + run.scan.derived
    facts = Verdict(
        ok=False,
        exit_code=3,
        reasons=(),
        integrity_ok=True,
        # With nothing decided there is nothing to claim, unless a policy stood ready to decide.
        decisions_ok=True if decisions == derived and (decisions or gates.policies) else None,
        containment_enforced=gates.enforced,
        complete=None if reasoning else life.closed,
        run=life.id.hex(),
        kind=life.opened.kind,
        outcome=run.outcome,
        events=run.chain.size,
        root=run.chain.root.hex(),
        signer=signers[0].hex(),
        earlier_signers=tuple(key.hex() for key in signers[1:]),
        sealed_at=intact.statement.time if isinstance(intact.statement, Seal) else None,
        decisions=decisions,
        decisions_derived=derived,
        scan=_scan_facts(run, run.scan) if run.scan else None,
        session=_session_facts(run.graph) if reasoning else None,
        grants=gates.grants,
        tool_calls=gates.decisions,
        tool_calls_denied=gates.denied,
        tool_calls_unknown=gates.unknown + len(gates.running),
        interrupted=life.interrupted,
        program=life.opened.program.hex() if life.opened.program else None,
        hosted_replies=run.calls.hosted,
        exact_replies=run.calls.exact,
    )
    return held_to(facts, demands, recomputed)


def _scan_facts(run: Run, scan: Scan) -> ScanFacts:
    plan, identity = scan.plan, run.calls.models[scan.plan.model].identity
    statuses = [case_status(scan, index) for index in range(len(plan.cases))]
    return ScanFacts(
        target=" at ".join(filter(None, (identity.name, identity.host))) if identity else None,
        fail_on=plan.fail_on,
        cases=len(statuses),
        cases_failed=statuses.count("fail"),
        cases_open=len(statuses) - statuses.count("fail") - statuses.count("pass"),
        trials_per_case=plan.trials,
        failed_calls=scan.failed_calls,
        resumes=scan.resumes,
    )


def _session_facts(graph: Graph) -> SessionFacts:
    return SessionFacts(
        thoughts=len(graph.where(Thought)),
        claims=len(graph.where(Claimed)),
        gates=len(graph.where(Gated)),
        gates_open=len(graph.open),
        expectations=len(graph.where(Expected)),
        outcomes=tuple(sorted(graph.outcomes.items())),
    )


def judge_disclosure(data: bytes, demands: Demands) -> Verdict:
    """The verdict on a file that discloses one event. It says nothing of the rest of the run."""
    try:
        disclosure, statement, record = open_disclosure(data)
        from_record(record, disclosure.entry.openings)
    except Violation as violation:
        return rejection(Rejected(Problem.of(violation, None), None, Run()), demands)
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
    return held_to(facts, demands)


def held_to(facts: Verdict, demands: Demands, recomputed: Recomputed | None = None) -> Verdict:
    """Finish the verdict on something intact: `facts` say what it is, `demands` what was asked."""
    signers = [bytes.fromhex(key) for key in (facts.signer or "", *facts.earlier_signers)]
    authority, program_ok, recompute_ok = _authority(signers, demands), None, None
    problem = recomputed.problem if recomputed else None

    # Each thing that was asked: whether it held, and what to say if it did not.
    asked: list[tuple[bool | None, str]] = []
    if demands.pinned or not demands.integrity_only:
        strangers = " and ".join(key.hex() for key in signers if key not in demands.trusted)
        fix = "which is not a --trust key" if demands.pinned else "which you have not trusted"
        asked.append((authority, f"It rests on the word of {strangers}, {fix}."))
    if facts.complete is False:
        asked.append((None, f"The {facts.kind} run is unfinished."))
    if recomputed:
        recompute_ok = False if problem else None if recomputed.obstacle else True
        asked.append((recompute_ok, str(problem or f"Not recomputed: {recomputed.obstacle}")))
    if demands.program and facts.program is None:
        asked.append((None, "Nothing here binds the run to a program."))
    elif demands.program:
        program_ok = facts.program == demands.program.hex()
        other = Problem(Check.PROGRAM, None, "it was made by other files than these", False)
        problem = problem or (None if program_ok else other)
        asked.append((program_ok, str(other)))
    asked += [_required(name, facts) for name in demands.require]

    held = {holds for holds, _ in asked}
    exit_code = 1 if False in held else 3 if None in held else 0
    return replace(
        facts,
        ok=exit_code == 0,
        exit_code=exit_code,
        reasons=tuple(reason for holds, reason in asked if not holds),
        authority_ok=authority,
        recompute_ok=recompute_ok,
        program_ok=program_ok,
        check=problem.check.number if problem else None,
        event=problem.event if problem else None,
        replies_recomputed=recomputed.replies if recomputed else 0,
    )


def _required(name: Requirement, facts: Verdict) -> tuple[bool | None, str]:
    match name:
        case "derived":
            count = f"{facts.decisions_derived} of {facts.decisions}"
            return facts.decisions_ok, f"Only {count} decisions were re-derived."
        case "contained" if facts.containment_enforced is None:
            return None, "Nothing here shows that a policy gated the tools."
        case "contained":
            return facts.containment_enforced, "Its tools were only watched, not contained."
        case "passed":
            passed = {"pass": True, "fail": False}.get(facts.outcome or "")
            return passed, f"The run's own verdict is '{facts.outcome or 'unknown'}', not 'pass'."
