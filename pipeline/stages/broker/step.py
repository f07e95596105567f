"""Track each tool call from intent to ending, and derive each decision from its policy."""

from collections.abc import Callable, Mapping, Sequence
from operator import add

from msgspec.structs import replace

from sakshi.pipeline.events.base import Event
from sakshi.pipeline.events.run import RunClosed
from sakshi.pipeline.events.scan import ScanGraded
from sakshi.pipeline.events.tool import PolicySet, Rule, ToolFinished, ToolRequested
from sakshi.pipeline.stages.broker.counters import Counter, charged, count, covers, follows, noticed
from sakshi.pipeline.stages.broker.policy import Policy, decide, policy_of, recorded_breach
from sakshi.pipeline.store.checks import Check, Violation
from sakshi.pipeline.store.codec import Value
from sakshi.pipeline.work import charge

MAX_POLICIES = 1024
MAX_RUNNING = 4096
# The first policy of a pool, and in a scan the attempt: each trial is an agent of its own.
Scope = tuple[int, int | None]


class Gates(Value):
    policies: Mapping[int, Policy]  # by position
    pools: Mapping[int, int]  # for each policy, the first one that it counts together with
    counters: Mapping[Scope, tuple[Counter, ...]]
    running: frozenset[int]
    followed: Mapping[int, tuple[Scope, str]]  # the running calls that a rule follows
    decisions: int
    derived: int
    denied: int
    would_deny: int  # calls that ran only because their policy was watching
    unknown: int

    @property
    def enforced(self) -> bool | None:
        """Whether every call was gated. None if there was no policy at all."""
        return all(p.event.enforced for p in self.policies.values()) if self.policies else None

    @property
    def grants(self) -> tuple[str, ...]:
        return tuple(sorted({tool for policy in self.policies.values() for tool in policy.grants}))


NO_GATES = Gates({}, {}, {}, frozenset(), {}, 0, 0, 0, 0, 0)


def step(gates: Gates, position: int, time: int, event: Event, scanning: bool) -> Gates:
    match event:
        case ToolRequested():
            return _requested(gates, position, time, event, event.cause if scanning else None)
        case ToolFinished():
            return _finished(gates, time, event)
        case PolicySet() if len(gates.policies) >= MAX_POLICIES:
            raise Violation(Check.DECISION, f"the run sets more than {MAX_POLICIES} policies")
        case PolicySet():
            return _policy_set(gates, position, policy_of(event))
        case ScanGraded(attempt=attempt) if gates.counters:
            charge(100 * len(gates.counters))
            kept = {scope: held for scope, held in gates.counters.items() if scope[1] != attempt}
            return replace(gates, counters=kept)
        case RunClosed() if gates.running:
            raise Violation(Check.TOOL_CALL, f"call {min(gates.running)} has no ending")
    return gates


def counts_in(gates: Gates, scope: Scope, time: int, elsewhere: Sequence[int] | None) -> list[int]:
    """What each counter stands at: this run's own count, or a shared one where that is higher."""
    policy = gates.policies[scope[0]]
    rules = policy.event.counters
    if elsewhere is not None and len(elsewhere) != len(rules):
        raise Violation(Check.DECISION, "its shared counts do not fit the policy's rules")
    counters: Sequence[Counter] = gates.counters.get(scope) or [()] * len(rules)
    charge(policy.work + 100 * (sum(map(len, counters)) + len(gates.followed)))
    if policy.rules.expires_future_calls:
        counters = [noticed(rule, c, time) for rule, c in zip(rules, counters, strict=True)]
    own = [count(rule, counter, time) for rule, counter in zip(rules, counters, strict=True)]
    if tools := {tool for within, tool in gates.followed.values() if within == scope}:
        charge(policy.work * len(tools))
        held = (any(follows(rule, tool) for tool in tools) for rule in rules)
        own = list(map(add, own, held))
    return own if elsewhere is None else list(map(max, own, elsewhere))


def _policy_set(gates: Gates, position: int, policy: Policy) -> Gates:
    def counts_with(other: Policy) -> bool:
        same = other.rules is policy.rules and other.event.counters == policy.event.counters
        return policy.rules.pools_counters and same

    charge((300 + policy.work // 4) * len(gates.policies))
    first = next((at for at, other in gates.policies.items() if counts_with(other)), position)
    policies, pools = {**gates.policies, position: policy}, {**gates.pools, position: first}
    return replace(gates, policies=policies, pools=pools)


def _requested(
    gates: Gates, position: int, time: int, event: ToolRequested, attempt: int | None
) -> Gates:
    policy, tool, recorded = gates.policies.get(event.policy), event.tool, event.decision
    if policy is None:
        raise Violation(Check.DECISION, f"event {event.policy} set no policy")
    if (tool and event.name is not None) or (event.cause or 0) >= position:
        raise Violation(Check.DECISION, "it has two names, or a cause that comes after it")
    found = recorded_breach(policy, event)
    breached = recorded == "arguments" if found is None else found
    rules, counters, running = policy.event.counters, gates.counters, gates.running
    followed = gates.followed
    counts: Sequence[int] = ()
    if rules or event.elsewhere:
        scope = gates.pools[event.policy], attempt
        counts = counts_in(gates, scope, time, event.elsewhere)
    if (derived := decide(policy, tool, event.veto, breached, counts)) != recorded:
        raise Violation(
            Check.DECISION,
            f"the call to {tool!r} is recorded as '{recorded}', but the policy says '{derived}'",
        )
    runs = recorded == "allowed" or not policy.event.enforced
    if runs:
        if len(running) >= MAX_RUNNING:
            raise Violation(Check.TOOL_CALL, f"more than {MAX_RUNNING} calls are running at once")
        if running:
            charge(40 * len(running))  # for this copy, and for the one at its ending
        running = running | {position}
    if rules:
        counters = _charged(gates, scope, time, lambda rule: runs and covers(rule.counts, tool))
        if runs and any(follows(rule, tool) for rule in rules):
            followed = {**followed, position: (scope, tool)}
    return Gates(
        gates.policies,
        gates.pools,
        counters,
        running,
        followed,
        gates.decisions + 1,
        gates.derived + (found is not None),
        gates.denied + (not runs),
        gates.would_deny + (runs and recorded != "allowed"),
        gates.unknown,
    )


def _charged(
    gates: Gates, scope: Scope, time: int, due: Callable[[Rule], bool]
) -> dict[Scope, tuple[Counter, ...]]:
    policy = gates.policies[scope[0]]
    rules, after = policy.event.counters, []
    counters = gates.counters.get(scope) or [()] * len(rules)
    charge(policy.work + 100 * sum(map(len, counters)) + 20 * len(gates.counters))
    for rule, counter in zip(rules, counters, strict=True):
        if policy.rules.expires_future_calls:
            counter = noticed(rule, counter, time)
        after.append(charged(rule, counter, time) if due(rule) else counter)
    return {**gates.counters, scope: tuple(after)}


def _finished(gates: Gates, time: int, event: ToolFinished) -> Gates:
    if event.call not in gates.running:
        raise Violation(Check.TOOL_CALL, f"event {event.call} is not a call that was let through")
    counters, followed = gates.counters, gates.followed
    if event.call in followed:
        scope, tool = followed[event.call]
        counters = _charged(gates, scope, time, lambda rule: follows(rule, tool))
        followed = {call: held for call, held in followed.items() if call != event.call}
    return Gates(
        gates.policies,
        gates.pools,
        counters,
        gates.running - {event.call},
        followed,
        gates.decisions,
        gates.derived,
        gates.denied,
        gates.would_deny,
        gates.unknown + (event.ending == "unknown"),
    )
