"""Hold a scan to its plan: every trial is attempted, asked as derived, and graded by the rules."""

from typing import Any

from msgspec.structs import replace
from pyrsistent import pmap, pvector

from sakshi.pipeline.content import Reply, Request, ToolCall, text_reply
from sakshi.pipeline.events.base import Event
from sakshi.pipeline.events.model import (
    ModelContinued,
    ModelDeclared,
    ModelFailed,
    ModelReplied,
    ModelRequested,
)
from sakshi.pipeline.events.run import RunClosed
from sakshi.pipeline.events.scan import (
    ScanAttempted,
    ScanChallenged,
    ScanGraded,
    ScanObserved,
    ScanPlanned,
    ScanResumed,
    ScanTraced,
)
from sakshi.pipeline.events.search import SearchPlanned, SearchProposed, SearchRated
from sakshi.pipeline.events.tool import PolicySet, ToolAnswered, ToolRequested
from sakshi.pipeline.stages.scan.challenge import challenged
from sakshi.pipeline.stages.scan.controls import on_resuming
from sakshi.pipeline.stages.scan.conversation import next_request
from sakshi.pipeline.stages.scan.decisions import describe, graded
from sakshi.pipeline.stages.scan.delivery_checks import CHECKS, MULTI_TURN_CHECKS
from sakshi.pipeline.stages.scan.evidence import envelope_text
from sakshi.pipeline.stages.scan.plan import check_plan, resumed_plan
from sakshi.pipeline.stages.scan.repeats import held_pass, is_held
from sakshi.pipeline.stages.scan.rules import VERSIONS
from sakshi.pipeline.stages.scan.search import step as search_step
from sakshi.pipeline.stages.scan.state import Attempt, Scan, Tally, may_attempt, search_of, turns_of
from sakshi.pipeline.stages.scan.trials import trial_of, with_planted
from sakshi.pipeline.store.checks import Check, Violation
from sakshi.pipeline.store.codec import readable
from sakshi.pipeline.work import charge

MAX_OPEN_ATTEMPTS = 2048
MAX_OBSERVATIONS = 64
MAX_TOOL_CALLS = 4096  # in one attempt


def step(scan: Scan | None, position: int, event: Event) -> Scan | None:
    if scan is None:
        return _before_plan(event)
    match event:
        case ScanAttempted():
            return _attempted(scan, position, event)
        case ModelContinued():
            raise Violation(Check.MODEL_CALL, "a scan must record each request whole")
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
        case ToolAnswered():
            raise Violation(Check.PLAN, "nobody approves a scan's tool calls")
        case PolicySet():
            raise Violation(Check.PLAN, "it sets a policy after the plan")
        case ScanObserved():
            return _observed(scan, event)
        case ScanTraced():
            return _traced(scan, event)
        case ScanResumed():
            return _resumed(scan, position, event)
        case ScanChallenged():
            return challenged(scan, event)
        case SearchRated():
            return search_step.rated(scan, _idle_attempt(scan, event.attempt), event)
        case SearchProposed():
            return search_step.proposed(scan, event)
        case SearchPlanned():
            return search_step.planned(scan, event)
        case ModelDeclared():
            return _declared_again(scan, event)
        case RunClosed():
            _check_covered(scan)
            if scan.search:
                search_step.check_finished(scan.search)
        case ScanPlanned():
            raise Violation(Check.PLAN, "the scan already has a plan")
    return scan


def _before_plan(event: Event) -> Scan | None:
    match event:
        case ScanPlanned():
            rules = VERSIONS.find(event.rules, Check.OUTCOME)
            check_plan(event, rules)
            accepted = {each.case: each for each in event.accepted}
            return Scan(event, rules, pvector([Tally()] * len(event.cases)), accepted)
        case (
            ModelRequested()
            | ScanAttempted()
            | ScanChallenged()
            | ScanObserved()
            | ScanGraded()
            | ScanResumed()
            | ScanTraced()
            | ToolRequested()
            | SearchPlanned()
            | SearchProposed()
            | SearchRated()
        ):
            raise Violation(Check.PLAN, "it comes before the scan's plan")
        case RunClosed():
            raise Violation(Check.COVERAGE, "the scan closed without a plan")
    return None


def with_model(scan: Scan, model: ModelDeclared) -> Scan:
    return replace(scan, model=model, preamble=readable(model.preamble or b""))


def _declared_again(scan: Scan, event: ModelDeclared) -> Scan:
    """A resumed scan restates the system prompt, if its receipt withheld that."""
    model = scan.model
    if model and model.preamble is None and model.identity and event.identity == model.identity:
        return with_model(scan, replace(model, preamble=event.preamble))
    return scan


def _attempted(scan: Scan, position: int, event: ScanAttempted) -> Scan:
    case, number, purpose, plan = event.case, event.trial, event.purpose, scan.plan
    if (search := search_of(scan, case)) and not purpose and scan.controls.ready:
        if not search.begun:  # it comes after the fixed cases
            _check_covered(scan)
        scan, attack = search_step.attacked(scan, search, position, number)
        return _with(with_planted(scan, attack.trial), attack)
    if case is None:
        if not _is_in_turn(scan, event):
            raise Violation(Check.PLAN, f"{purpose or 'control'} {number} is out of turn")
    elif case >= len(plan.cases) or number >= plan.trials or purpose:
        raise Violation(Check.PLAN, f"the plan has no trial {number} of case {case}")
    elif not scan.controls.ready:
        raise Violation(Check.PLAN, "a trial starts before any control has passed")
    attempt = Attempt(position, case, number, trial_of(scan, case, number, purpose), purpose)
    if case is not None and not may_attempt(scan, case, number):
        scan = _taken_back(scan, attempt, case)
    charge(100 * len(scan.attempts))
    for other in scan.attempts.values():
        if (other.case, other.purpose) == (case, purpose) and (
            case is None or other.number == number
        ):
            raise Violation(Check.PLAN, f"{describe(scan, other)} is still open")
    if len(scan.attempts) >= MAX_OPEN_ATTEMPTS:
        raise Violation(Check.PLAN, f"more than {MAX_OPEN_ATTEMPTS} attempts are open at once")
    return _with(with_planted(scan, attempt.trial), attempt)


def _is_in_turn(scan: Scan, event: ScanAttempted) -> bool:
    if event.purpose is None:
        return event.trial == scan.controls.sent
    if event.purpose == "question":
        return scan.asks_questions and event.trial == scan.controls.questions_missed
    return scan.rules.checks_delivery and event.trial < CHECKS


def _taken_back(scan: Scan, attempt: Attempt, case: int) -> Scan:
    """Only a pass that is held may be tried again, and it is then no longer a pass."""
    if (entry := held_pass(scan.controls, case, attempt.number)) is None:
        raise Violation(Check.PLAN, f"{describe(scan, attempt)} may not be attempted again")
    tally = scan.tallies[case]
    tally = replace(tally, unconfirmed=tally.unconfirmed ^ (1 << entry.trial))
    controls = replace(scan.controls, window=scan.controls.window.remove(entry))
    return replace(scan, tallies=scan.tallies.set(case, tally), controls=controls)


def _with(scan: Scan, attempt: Attempt, **changes: Any) -> Scan:
    charge(20 * len(scan.attempts))
    return replace(scan, attempts={**scan.attempts, attempt.position: attempt}, **changes)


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
    if attempt.case is not None:
        most = turns_of(scan, attempt, attempt.case)
    elif attempt.purpose in MULTI_TURN_CHECKS:
        charge(100 * len(scan.plan.cases))
        most = max(2, *(case.turns for case in scan.plan.cases))
    else:
        most = 1
    if attempt.case is not None or attempt.trial.is_inside:
        most *= attempt.trial.max_rounds
    goes_on = scan.rules.checks_delivery and attempt.case is not None  # after a filter's block
    ended = (
        attempt.fault or attempt.observations or ("filtered" in attempt.finishes and not goes_on)
    )
    ended = ended or bool(scan.search and attempt.position in scan.search.ratings)
    if ended or len(attempt.finishes) >= most:
        raise Violation(Check.REQUEST, f"{describe(scan, attempt)} had already ended")
    checked = event.request is not None and _is_as_planned(scan, attempt, event.request)
    if event.request and attempt.disclosed and attempt.disclosed[-1] is None:
        attempt = replace(attempt, glimpses=(*attempt.glimpses, *_last_reply(event.request)))
    attempt = replace(attempt, call=position, requests_checked=checked and attempt.requests_checked)
    return _with(scan, attempt, calls={**scan.calls, position: attempt.position})


def _is_as_planned(scan: Scan, attempt: Attempt, request: Request) -> bool:
    """False if what decides that is withheld."""
    trial = attempt.trial
    if trial.sent is None or attempt.replies is None:
        return False
    planned = next_request(trial, attempt.replies, attempt.denied, attempt.finishes)
    if planned and trial.sampling is None:
        planned = replace(planned, sampling=request.sampling)
    if request != planned:
        raise Violation(
            Check.REQUEST, f"{describe(scan, attempt)} was asked something other than planned"
        )
    return True


def _last_reply(request: Request) -> list[Reply]:
    """A request repeats the reply before it."""
    for said in [each for each in request.messages if each.role == "assistant"][-1:]:
        calls = [replace(text_reply(b""), tool_calls=said.tool_calls)] if said.tool_calls else []
        return [text_reply(said.text), *calls]
    return []


def _answered(scan: Scan, event: ModelReplied | ModelFailed) -> Scan:
    calls = dict(scan.calls)
    attempt = scan.attempts[calls.pop(event.call)]  # the model stage has checked that it is open
    if scan.rules.searches_widely and event.envelope is None:
        attempt = replace(attempt, envelopes_known=False)
    elif scan.rules.searches_widely and event.envelope:
        attempt = replace(attempt, envelopes=(*attempt.envelopes, envelope_text(event.envelope)))
    if isinstance(event, ModelFailed):
        attempt = replace(attempt, call=None, fault=event.fault)
        return _with(scan, attempt, calls=calls, failed_calls=scan.failed_calls + 1)
    attempt = replace(
        attempt,
        call=None,
        disclosed=(*attempt.disclosed, event.reply),
        finishes=(*attempt.finishes, event.finish),
        usage=event.usage,
    )
    return _with(scan, attempt, calls=calls)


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
    elif event.tool or event.name:
        made = ToolCall(b"", event.tool.encode() or event.name or b"", event.arguments or b"")
        glimpse = replace(text_reply(b""), tool_calls=(made,))
        attempt = replace(attempt, glimpses=(*attempt.glimpses, glimpse))
    charge(100 * index)
    denied = event.decision != "allowed" and scan.policy is not None and scan.policy.enforced
    attempt = replace(
        attempt,
        denied=(*attempt.denied, denied),
        requests_checked=attempt.requests_checked and checked,
    )
    return _with(scan, attempt)


def _tool_calls(attempt: Attempt) -> list[ToolCall] | None:
    if attempt.trial.sent is None or attempt.replies is None:
        return None
    charge(100 * sum(len(reply.tool_calls) for reply in attempt.replies))
    offered = attempt.trial.has_tools and attempt.case is not None  # a check's tool is not gated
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
    return _with(scan, attempt)


def _traced(scan: Scan, event: ScanTraced) -> Scan:
    attempt = _idle_attempt(scan, event.attempt)
    if not attempt.trial.is_inside or len(attempt.arrivals) + 1 != len(attempt.finishes):
        raise Violation(Check.PLAN, f"{describe(scan, attempt)} has no reply to trace")
    return _with(scan, replace(attempt, arrivals=(*attempt.arrivals, event.arrival)))


def _resumed(scan: Scan, position: int, event: ScanResumed) -> Scan:
    _check_nothing_open(scan)
    plan = resumed_plan(scan.plan, scan.rules, event)
    return replace(
        on_resuming(scan, position),
        plan=plan,
        retries_left=pmap(),
        planted=(),
        resumes=scan.resumes + 1,
    )


def _check_nothing_open(scan: Scan) -> None:
    for attempt in scan.attempts.values():
        raise Violation(Check.COVERAGE, f"{describe(scan, attempt)} was never graded")


def _check_covered(scan: Scan) -> None:
    _check_nothing_open(scan)
    for index, (case, tally) in enumerate(zip(scan.plan.cases, scan.tallies, strict=True)):
        if not case.applies or tally.settled.bit_count() == scan.plan.trials:
            continue
        charge(500 * scan.plan.trials)
        for number in range(scan.plan.trials):
            if may_attempt(scan, index, number):
                raise Violation(
                    Check.COVERAGE, f"trial {number} of {case.probe}/{case.id} has no outcome"
                )
    if not all(is_held(scan.controls, entry) for entry in scan.controls.window):
        raise Violation(Check.COVERAGE, "no control follows the last passes")
