"""Track each tool call from intent to ending, and derive each decision from its policy."""

from collections.abc import Callable, Mapping, Sequence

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
# A policy, and in a scan the attempt: each trial is an agent of its own.
Scope = tuple[int, int | None]
# The scopes that have one counter for each rule. None stands for all policies that pool theirs.
Pool = tuple[int | None, int | None]
Counters = Mapping[Pool, Mapping[Rule, Counter]]


class Gates(Value):
    policies: Mapping[int, Policy]  # by position
    counters: Counters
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


NO_GATES = Gates({}, {}, frozenset(), {}, 0, 0, 0, 0, 0)


def step(gates: Gates, position: int, time: int, event: Event, scanning: bool) -> Gates:
    match event:
        case ToolRequested():
            return _requested(gates, position, time, event, event.cause if scanning else None)
        case ToolFinished():
            return _finished(gates, time, event)
        case PolicySet() if len(gates.policies) >= MAX_POLICIES:
            raise Violation(Check.DECISION, f"the run sets more than {MAX_POLICIES} policies")
        case PolicySet():
            charge(40 * len(gates.policies))
            return replace(gates, policies={**gates.policies, position: policy_of(event)})
        case ScanGraded(attempt=attempt) if gates.counters:
            charge(100 * len(gates.counters))
            kept = {pool: held for pool, held in gates.counters.items() if pool[1] != attempt}
            return replace(gates, counters=kept)
        case RunClosed() if gates.running:
            raise Violation(Check.TOOL_CALL, f"call {min(gates.running)} has no ending")
    return gates


def counts_in(gates: Gates, scope: Scope, time: int, elsewhere: Sequence[int] | None) -> list[int]:
    """What each counter stands at: this run's own count, or a shared one where that is higher."""
    rules = gates.policies[scope[0]].event.counters
    if elsewhere is not None and len(elsewhere) != len(rules):
        raise Violation(Check.DECISION, "its shared counts do not fit the policy's rules")
    pairs = zip(rules, _counters(gates, scope, time), strict=True)
    own = [count(rule, counter, time) for rule, counter in pairs]
    if gates.followed:
        following = _following(gates, _pool(gates, scope))
        own = [calls + (rule in following) for rule, calls in zip(rules, own, strict=True)]
    return own if elsewhere is None else list(map(max, own, elsewhere))


def _following(gates: Gates, pool: Pool) -> set[Rule]:
    """The rules that follow some running call."""
    charge(100 * len(gates.followed))
    found: set[Rule] = set()
    for scope, tool in set(gates.followed.values()):
        if _pool(gates, scope) == pool:
            policy = gates.policies[scope[0]]
            charge(policy.work)
            found.update(rule for rule in policy.event.counters if follows(rule, tool))
    return found


def _pool(gates: Gates, scope: Scope) -> Pool:
    return (None, scope[1]) if gates.policies[scope[0]].rules.pools_counters else scope


def _counters(gates: Gates, scope: Scope, time: int) -> list[Counter]:
    """The counter of each of the policy's rules, as it is found at this time."""
    policy, held = gates.policies[scope[0]], gates.counters.get(_pool(gates, scope), {})
    rules = policy.event.counters
    counters = [held.get(rule, ()) for rule in rules]
    charge(policy.work + 100 * sum(map(len, counters)))
    if policy.rules.expires_future_calls:
        return [noticed(rule, c, time) for rule, c in zip(rules, counters, strict=True)]
    return counters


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
    followed, scope = gates.followed, (event.policy, attempt)
    counts = counts_in(gates, scope, time, event.elsewhere) if rules or event.elsewhere else ()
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
        counters,
        running,
        followed,
        gates.decisions + 1,
        gates.derived + (found is not None),
        gates.denied + (not runs),
        gates.would_deny + (runs and recorded != "allowed"),
        gates.unknown,
    )


def _charged(gates: Gates, scope: Scope, time: int, due: Callable[[Rule], bool]) -> Counters:
    pool, rules = _pool(gates, scope), gates.policies[scope[0]].event.counters
    held = dict(gates.counters.get(pool, {}))
    charge(20 * (len(gates.counters) + len(held)))
    for rule, counter in zip(rules, _counters(gates, scope, time), strict=True):
        held[rule] = charged(rule, counter, time) if due(rule) else counter
    return {**gates.counters, pool: held}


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
        counters,
        gates.running - {event.call},
        followed,
        gates.decisions,
        gates.derived,
        gates.denied,
        gates.would_deny,
        gates.unknown + (event.ending == "unknown"),
    )
