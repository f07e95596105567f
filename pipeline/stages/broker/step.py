"""Track each tool call from intent to ending, and derive each decision from its policy."""

from functools import partial

from msgspec.structs import replace

from sakshi.pipeline.events.base import Event
from sakshi.pipeline.events.conversation import ConversationOpened, ConversationTold
from sakshi.pipeline.events.model import ModelRequested
from sakshi.pipeline.events.run import RunClosed
from sakshi.pipeline.events.scan import ScanGraded
from sakshi.pipeline.events.tool import (
    APPROVALS,
    PolicySet,
    Rule,
    ToolAnswered,
    ToolFinished,
    ToolRequested,
)
from sakshi.pipeline.stages.broker import conversations
from sakshi.pipeline.stages.broker.approvals import flaw_in
from sakshi.pipeline.stages.broker.counters import follows
from sakshi.pipeline.stages.broker.counting import amounts_in, counted
from sakshi.pipeline.stages.broker.decisions import (
    argument_objections,
    checked,
    objections_to,
    other_objections,
)
from sakshi.pipeline.stages.broker.objections import Objection
from sakshi.pipeline.stages.broker.policy import policy_of
from sakshi.pipeline.stages.broker.state import BrokerState, Call, Waiting
from sakshi.pipeline.store.checks import Check, Violation
from sakshi.pipeline.store.record import Chain
from sakshi.pipeline.work import charge

MAX_POLICIES = 1024
MAX_RUNNING = 4096
MAX_WAITING = 256
UNANSWERED = {
    "refused": "a person refused it",
    "expired": "nobody approved it in time",
    "cancelled": "it was cancelled before anyone approved it",
}


def step(broker: BrokerState, chain: Chain, time: int, event: Event, scanning: bool) -> BrokerState:
    """`chain` ends with the event."""
    match event:
        case ToolRequested():
            return _requested(broker, chain, time, event, scanning)
        case ToolFinished():
            return _finished(broker, time, event)
        case ToolAnswered():
            return _answered(broker, time, event)
        case ModelRequested():
            return conversations.prompted(broker, event)
        case ScanGraded() if broker.policies:
            return conversations.closed(broker, event.attempt)
        case ConversationTold():
            return conversations.heard(broker, event)
        case ConversationOpened():
            return conversations.opened(broker, chain.size - 1, event)
        case PolicySet() if len(broker.policies) >= MAX_POLICIES:
            raise Violation(Check.DECISION, f"the run sets more than {MAX_POLICIES} policies")
        case PolicySet():
            charge(40 * len(broker.policies))
            policy = policy_of(event, chain.size - 1)
            broker = conversations.under(broker, policy)
            return replace(broker, policies={**broker.policies, chain.size - 1: policy})
        case RunClosed() if broker.running or broker.waiting:
            first = min([*broker.running, *broker.waiting])
            raise Violation(Check.TOOL_CALL, f"call {first} has no ending")
    return broker


def call_of(event: ToolRequested, scanning: bool = False) -> Call:
    return Call(event.policy, event.cause if scanning else event.conversation, event.tool, scanning)


def _requested(
    broker: BrokerState, chain: Chain, time: int, event: ToolRequested, scanning: bool
) -> BrokerState:
    policy, position, recorded = broker.policies.get(event.policy), chain.size - 1, event.decision
    if policy is None:
        raise Violation(Check.DECISION, f"event {event.policy} set no policy")
    if (event.tool and event.name is not None) or (event.cause or 0) >= position:
        raise Violation(Check.DECISION, "it has two names, or a cause that comes after it")
    if event.conversation is not None:
        if scanning:  # its attempts are kept as conversations, but none was opened
            raise Violation(Check.DECISION, "a scan's call names no conversation")
        conversations.check_opened(broker, event.conversation)
    call, arguments, derived = call_of(event, scanning), event.arguments, True
    objections: list[Objection] = []
    is_plain = not (
        policy.event.counters or event.veto or event.elsewhere or call.tool in policy.limited
    )
    if not (is_plain and recorded == "allowed" and call.tool in policy.grants):
        others = other_objections(broker, call, time, arguments, event.veto, event.elsewhere)
        objections = objections_to(
            broker, call, argument_objections(broker, call, arguments), others
        )
        objections = checked(broker, call, objections, arguments, recorded)
        derived = all(objection.certain for objection in objections)
    broker = replace(
        broker,
        decisions=broker.decisions + 1,
        derived=broker.derived + derived,
        objections=tuple(objections),
    )
    if recorded == "allowed":
        return _started(broker, position, time, call, arguments)
    if not policy.event.enforced:
        tallies = replace(broker.tallies, would_deny=broker.tallies.would_deny + 1)
        return _started(replace(broker, tallies=tallies), position, time, call, arguments)
    if recorded != "ask" or scanning:  # a scan has nobody to ask
        return _denied(broker, time, call)
    if len(broker.waiting) >= MAX_WAITING:
        raise Violation(Check.TOOL_CALL, f"more than {MAX_WAITING} calls are waiting at once")
    timeout_s = policy.event.approvers.timeout_s if policy.event.approvers else 0
    waiting = Waiting(event, chain.last, time + timeout_s * 1_000_000, broker.objections, derived)
    return replace(broker, waiting={**broker.waiting, position: waiting})


def _answered(broker: BrokerState, time: int, event: ToolAnswered) -> BrokerState:
    if (waiting := broker.waiting.get(event.call)) is None:
        raise Violation(
            Check.APPROVAL, f"event {event.call} is not a call that waits for an answer"
        )
    call, arguments = call_of(waiting.event), waiting.event.arguments
    charge(100_000)
    if flaw := flaw_in(event, waiting, broker.policies[call.policy].event.approvers, time):
        raise Violation(Check.APPROVAL, f"the answer to call {event.call} does not count: {flaw}")
    objections = after_answer(broker, time, event)
    checked(broker, call, objections, None, event.decision)
    broker = replace(
        broker,
        waiting={position: w for position, w in broker.waiting.items() if position != event.call},
        derived=broker.derived - (waiting.derived and not all(o.certain for o in objections)),
        objections=tuple(objections),
    )
    if event.answer == "always":
        broker = conversations.trusted_for_good(broker, call, waiting)
    if event.decision != "allowed":
        return _denied(broker, time, call)
    unsigned = broker.tallies.approved_unsigned + (event.approver is None)
    tallies = replace(
        broker.tallies, approved=broker.tallies.approved + 1, approved_unsigned=unsigned
    )
    return _started(replace(broker, tallies=tallies), event.call, time, call, arguments)


def after_answer(broker: BrokerState, time: int, event: ToolAnswered) -> list[Objection]:
    """What still stands against a call. An approval lifts only the rules that ask.

    It does not lift a veto or a budget that the person was not told of, since it arose later.
    """
    if event.answer not in APPROVALS:
        return [Objection("unapproved", UNANSWERED[event.answer])]
    waiting, standing = broker.waiting[event.call], []
    call, arguments = call_of(waiting.event), waiting.event.arguments
    told = {(each.decision, each.rule): each.certain for each in waiting.objections if each.ask}
    for each in other_objections(broker, call, time, arguments, event.veto, event.elsewhere):
        key = each.decision, each.rule
        if not each.ask and each.decision != "arguments":
            standing.append(each)
        elif each.ask and each.decision != "order" and not told.get(key):
            standing.append(each._replace(ask=False, certain=each.certain and key not in told))
    return standing


def _denied(broker: BrokerState, time: int, call: Call) -> BrokerState:
    if broker.policies[call.policy].event.counters:  # they still notice a clock that stepped back
        broker = counted(broker, call, time, lambda _: 0)
    return replace(broker, tallies=replace(broker.tallies, denied=broker.tallies.denied + 1))


def _started(
    broker: BrokerState, position: int, time: int, call: Call, arguments: bytes | None
) -> BrokerState:
    if running := broker.running:
        if len(running) >= MAX_RUNNING:
            raise Violation(Check.TOOL_CALL, f"more than {MAX_RUNNING} calls are running at once")
        charge(40 * len(running))  # for this copy, and for the one at its ending
    if rules := broker.policies[call.policy].event.counters:
        amounts = amounts_in(rules, call.tool, arguments)
        broker = counted(broker, call, time, lambda rule: weight_at_start(rule, amounts))
        if None in amounts.values() and (
            arguments is None or broker.policies[call.policy].event.enforced
        ):
            broker = replace(broker, tracking=replace(broker.tracking, knows_amounts=False))
    if broker.tracking.origins or call.tool not in broker.conversation(call.conversation).called:
        broker = conversations.started(broker, call, arguments)
    return replace(broker, running={**running, position: call})


def weight_at_start(rule: Rule, amounts: dict[str, int | None]) -> int:
    return int(rule.kind != "before") if rule.amount is None else amounts.get(rule.amount) or 0


def _finished(broker: BrokerState, time: int, event: ToolFinished) -> BrokerState:
    running = dict(broker.running)
    if (call := running.pop(event.call, None)) is None:
        raise Violation(Check.TOOL_CALL, f"event {event.call} is not a call that was let through")
    if rules := broker.policies[call.policy].event.counters:
        weight = partial(_weight_at_end, call.tool, event.ending == "returned")
        broker = counted(broker, call, time, weight) if any(map(weight, rules)) else broker
    if event.ending == "unknown":
        tallies = replace(broker.tallies, unknown=broker.tallies.unknown + 1)
        broker = replace(broker, tallies=tallies)
    if broker.tracking.origins:
        broker = conversations.ended(broker, call, event)
    return replace(broker, running=running)


def _weight_at_end(tool: str, returned: bool, rule: Rule) -> int:
    return follows(rule, tool) or (rule.kind == "before" and returned)
