"""Hold a scan to its plan: every trial is attempted, asked as derived, and graded by the rules."""

from blake3 import blake3
from msgspec.structs import replace
from pyrsistent import pmap, pvector

from sakshi.pipeline.content import Case, ToolCall
from sakshi.pipeline.events.base import Event
from sakshi.pipeline.events.model import ModelFailed, ModelReplied, ModelRequested
from sakshi.pipeline.events.run import RunClosed
from sakshi.pipeline.events.scan import (
    ScanAttempted,
    ScanGraded,
    ScanObserved,
    ScanPlanned,
    ScanResumed,
)
from sakshi.pipeline.events.tool import PolicySet, ToolRequested
from sakshi.pipeline.stages.scan.controls import on_resuming
from sakshi.pipeline.stages.scan.conversation import (
    MAX_TOOL_ROUNDS,
    Trial,
    derive_trial,
    next_request,
)
from sakshi.pipeline.stages.scan.decisions import describe, graded
from sakshi.pipeline.stages.scan.state import RULES, Attempt, Scan, Tally, may_attempt
from sakshi.pipeline.store.checks import Check, Unknown, Violation
from sakshi.pipeline.store.codec import encode, readable

MAX_OPEN_ATTEMPTS = 2048
MAX_OBSERVATIONS = 64
MAX_TOOL_CALLS = 4096  # in one attempt


def step(scan: Scan | None, position: int, event: Event) -> Scan | None:
    if scan is None:
        return _before_plan(event)
    match event:
        case ScanAttempted():
            return _attempted(scan, position, event)
        case ModelRequested():
            return _requested(scan, position, event)
        case ModelReplied() | ModelFailed():
            return _answered(scan, event)
        case ScanGraded():
            return graded(
                scan, position, _all_gated(scan, _idle_attempt(scan, event.attempt)), event
            )
        case ToolRequested():
            return _tool_requested(scan, event)
        case PolicySet():
            raise Violation(Check.PLAN, "it sets a policy after the plan")
        case ScanObserved():
            return _observed(scan, event)
        case ScanResumed():
            return _resumed(scan, event)
        case RunClosed():
            _check_covered(scan)
        case ScanPlanned():
            raise Violation(Check.PLAN, "the scan already has a plan")
    return scan


def case_digest(case: Case) -> bytes:
    return blake3(b"sakshi/case/1\x00" + encode(case)).digest()


def trial_of(plan: ScanPlanned, case: int | None, number: int) -> Trial | None:
    """The trial that the plan derives, or None where part of the plan is withheld."""
    if plan.seed is None or plan.script is None or plan.setup is None or plan.secrets is None:
        return None
    return derive_trial(plan.seed, plan.script, plan.setup.sampling, plan.secrets, case, number)


def _before_plan(event: Event) -> Scan | None:
    match event:
        case ScanPlanned(rules=rules) if rules != RULES:
            raise Unknown(Check.OUTCOME, f"its outcomes are decided by rules {rules!r}")
        case ScanPlanned():
            _check_plan(event)
            return Scan(event, pvector([Tally()] * len(event.cases)))
        case (
            ModelRequested()
            | ScanAttempted()
            | ScanObserved()
            | ScanGraded()
            | ScanResumed()
            | ToolRequested()
        ):
            raise Violation(Check.PLAN, "it comes before the scan's plan")
        case RunClosed():
            raise Violation(Check.COVERAGE, "the scan closed without a plan")
    return None


def _check_plan(plan: ScanPlanned) -> None:
    if len({(case.probe, case.id) for case in plan.cases}) != len(plan.cases):
        raise Violation(Check.PLAN, "the plan lists a case twice")
    if plan.setup and len(plan.setup.case_digests) != len(plan.cases):
        raise Violation(Check.PLAN, "the plan's setup does not fit its list of cases")
    if plan.script is None:
        return
    if [len(case.turns) for case in plan.script.cases] != [case.turns for case in plan.cases]:
        raise Violation(Check.PLAN, "the plan's script does not fit its list of cases")
    if plan.setup and tuple(map(case_digest, plan.script.cases)) != plan.setup.case_digests:
        raise Violation(Check.PLAN, "the plan's script does not have the digests that it lists")


def _attempted(scan: Scan, position: int, event: ScanAttempted) -> Scan:
    case, number, plan = event.case, event.trial, scan.plan
    if case is None:
        if number != scan.controls.sent:
            raise Violation(Check.PLAN, f"control {number} is out of turn")
    elif case >= len(plan.cases) or number >= plan.trials:
        raise Violation(Check.PLAN, f"the plan has no trial {number} of case {case}")
    elif not scan.controls.ready:
        raise Violation(Check.PLAN, "a trial starts before any control has passed")
    attempt = Attempt(position, case, number, trial_of(plan, case, number))
    if case is not None and not may_attempt(scan, case, number):
        raise Violation(Check.PLAN, f"{describe(scan, attempt)} may not be attempted again")
    for other in scan.attempts.values():
        if other.case == case and (case is None or other.number == number):
            raise Violation(Check.PLAN, f"{describe(scan, other)} is still open")
    if len(scan.attempts) >= MAX_OPEN_ATTEMPTS:
        raise Violation(Check.PLAN, f"more than {MAX_OPEN_ATTEMPTS} attempts are open at once")
    return replace(scan, attempts={**scan.attempts, position: attempt})


def _idle_attempt(scan: Scan, position: int | None) -> Attempt:
    attempt = None if position is None else scan.attempts.get(position)
    if attempt is None:
        raise Violation(Check.PLAN, "it belongs to no open attempt")
    if attempt.call is not None:
        raise Violation(Check.PLAN, f"{describe(scan, attempt)} still awaits a reply")
    return attempt


def _requested(scan: Scan, position: int, event: ModelRequested) -> Scan:
    attempt = _all_gated(scan, _idle_attempt(scan, event.cause))
    if event.model != scan.plan.model:
        raise Violation(Check.REQUEST, "it goes to a model that the plan does not name")
    most = 1 if attempt.case is None else scan.plan.cases[attempt.case].turns * MAX_TOOL_ROUNDS
    ended = attempt.fault or attempt.observations or "filtered" in attempt.finishes
    if ended or len(attempt.finishes) >= most:
        raise Violation(Check.REQUEST, f"{describe(scan, attempt)} had already ended")
    checked = False
    if attempt.trial and attempt.replies is not None and event.request:
        if event.request != next_request(attempt.trial, attempt.replies, attempt.denied):
            raise Violation(
                Check.REQUEST, f"{describe(scan, attempt)} was asked something other than planned"
            )
        checked = attempt.requests_checked
    attempt = replace(attempt, call=position, requests_checked=checked)
    return replace(
        scan,
        attempts={**scan.attempts, attempt.position: attempt},
        calls={**scan.calls, position: attempt.position},
    )


def _answered(scan: Scan, event: ModelReplied | ModelFailed) -> Scan:
    calls = dict(scan.calls)
    attempt = scan.attempts[calls.pop(event.call)]  # the model stage has checked that it is open
    if isinstance(event, ModelFailed):
        attempt = replace(attempt, call=None, fault=event.fault)
        scan = replace(scan, failed_calls=scan.failed_calls + 1)
    else:
        earlier, reply = attempt.replies, event.reply
        replies = None if earlier is None or reply is None else (*earlier, reply)
        finishes = (*attempt.finishes, event.finish)
        attempt = replace(attempt, call=None, replies=replies, finishes=finishes)
    return replace(scan, attempts={**scan.attempts, attempt.position: attempt}, calls=calls)


def _tool_requested(scan: Scan, event: ToolRequested) -> Scan:
    """What the broker decided must be the model's own next call, under the plan's policy."""
    attempt = _idle_attempt(scan, event.cause)
    if event.policy != scan.plan.policy or event.veto or event.elsewhere is not None:
        raise Violation(Check.PLAN, "it is not decided by the plan's policy alone")
    calls, index = _tool_calls(attempt), len(attempt.denied)
    if index >= (MAX_TOOL_CALLS if calls is None else len(calls)):
        raise Violation(Check.REQUEST, f"{describe(scan, attempt)} made no such tool call")
    checked = calls is not None and event.arguments is not None
    if calls is not None:
        name, arguments = readable(calls[index].name), calls[index].arguments
        if event.tool not in ("", name) or event.arguments not in (None, arguments):
            raise Violation(Check.REQUEST, f"{describe(scan, attempt)} made another tool call")
        if not event.tool and scan.policy and name in scan.policy.grants:
            raise Violation(Check.REQUEST, "it hides the name of a granted tool")
    denied = event.decision != "allowed" and scan.policy is not None and scan.policy.enforced
    attempt = replace(
        attempt,
        denied=(*attempt.denied, denied),
        requests_checked=attempt.requests_checked and checked,
    )
    return replace(scan, attempts={**scan.attempts, attempt.position: attempt})


def _tool_calls(attempt: Attempt) -> list[ToolCall] | None:
    if attempt.trial is None or attempt.replies is None:
        return None
    offered = attempt.trial.case.tools
    return [call for reply in attempt.replies for call in reply.tool_calls] if offered else []


def _all_gated(scan: Scan, attempt: Attempt) -> Attempt:
    calls = _tool_calls(attempt) if scan.policy else None
    if calls is not None and len(calls) != len(attempt.denied):
        raise Violation(Check.REQUEST, f"a tool call of {describe(scan, attempt)} was never gated")
    return attempt


def _observed(scan: Scan, event: ScanObserved) -> Scan:
    attempt = _idle_attempt(scan, event.attempt)
    seen = attempt.observations
    if event.detector is None and scan.plan.judge == "none":
        raise Violation(Check.PLAN, "the plan has no judge")
    if len(seen) >= MAX_OBSERVATIONS or any(other.detector == event.detector for other in seen):
        raise Violation(Check.PLAN, f"{describe(scan, attempt)} was already observed")
    attempt = replace(attempt, observations=(*seen, event))
    return replace(scan, attempts={**scan.attempts, attempt.position: attempt})


def _resumed(scan: Scan, event: ScanResumed) -> Scan:
    _check_nothing_open(scan)
    plan = scan.plan
    for name in ("script", "secrets"):
        planned, again = getattr(plan, name), getattr(event, name)
        if planned is None:
            plan = replace(plan, **{name: again})
        elif again not in (None, planned):
            raise Violation(Check.PLAN, f"it changes the plan's {name}")
    _check_plan(plan)
    return replace(on_resuming(scan), plan=plan, retries_left=pmap(), resumes=scan.resumes + 1)


def _check_nothing_open(scan: Scan) -> None:
    for attempt in scan.attempts.values():
        raise Violation(Check.COVERAGE, f"{describe(scan, attempt)} was never graded")


def _check_covered(scan: Scan) -> None:
    _check_nothing_open(scan)
    for index, (case, tally) in enumerate(zip(scan.plan.cases, scan.tallies, strict=True)):
        if not case.applies or tally.settled.bit_count() == scan.plan.trials:
            continue
        for number in range(scan.plan.trials):
            if may_attempt(scan, index, number):
                raise Violation(
                    Check.COVERAGE, f"trial {number} of {case.probe}/{case.id} has no outcome"
                )
    if scan.controls.window:
        raise Violation(Check.COVERAGE, "no control follows the last passes")
