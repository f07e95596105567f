"""The one step function.

A run is a chain of records. `step` takes the state after some prefix and the next stored entry,
and gives the state after it. A writer appends an entry only if `step` accepts it; opening,
resuming, reporting on and verifying a run all fold the same `step` over the stored bytes. There is
no second verifier to drift from the first.

Each step has two layers. The *chain* checks position, predecessor and commitments, and raises when
they fail: the bytes are not the ones that were written. The *stages* check what the event means.
They take observations as given and derive every decision again. When a stage objects, the run is
halted, but the chain goes on. If it then reaches a valid signature, we know that nobody altered the
run afterwards: the signer signed something false.

The chain needs nothing from the stages, so a reader takes a batch of entries through one layer
and then the other, which is faster.
"""

from collections.abc import Sequence

from msgspec.structs import replace
from pyrsistent import PMap, pmap

from sakshi.pipeline.events.base import Event
from sakshi.pipeline.events.registry import LAYOUTS, from_record
from sakshi.pipeline.events.run import RunAdopted, RunClosed, RunInterrupted, RunOpened
from sakshi.pipeline.stages.broker import step as broker_stage
from sakshi.pipeline.stages.broker.state import NEW_BROKER, BrokerState
from sakshi.pipeline.stages.model import calls as model_stage
from sakshi.pipeline.stages.model.calls import NO_CALLS, Calls
from sakshi.pipeline.stages.reason import step as reason_stage
from sakshi.pipeline.stages.reason.graph import EMPTY_GRAPH, Graph
from sakshi.pipeline.stages.scan import state as scan_state
from sakshi.pipeline.stages.scan import step as scan_stage
from sakshi.pipeline.stages.scan.state import Scan
from sakshi.pipeline.store.checks import Check, Unknown, Violation
from sakshi.pipeline.store.codec import Value
from sakshi.pipeline.store.record import (
    EMPTY_CHAIN,
    NO_ENTRY,
    NO_RECORD,
    Chain,
    Entry,
    Link,
    Record,
    link,
)
from sakshi.pipeline.store.seal import check_covers, open_signed
from sakshi.pipeline.work import FULL_BUDGET, Budget, close_meter, open_meter


class Route(Value):
    """The stages that see an event, in this order. Each is named for its part of `RunState`."""

    lifecycle: bool = False
    graph: bool = False
    calls: bool = False
    broker: bool = False
    scan: bool = False


# For each kind of run, the families of events that it may hold, and where each family goes.
ROUTES = {
    "ledger": {"run": Route(lifecycle=True), "ledger": Route()},
    "register": {"run": Route(lifecycle=True), "register": Route()},
    "reasoning": {"run": Route(lifecycle=True, graph=True), "reason": Route(graph=True)},
    "generate": {"run": Route(lifecycle=True, calls=True), "model": Route(calls=True)},
    "agent": {
        "run": Route(lifecycle=True, calls=True, broker=True),
        "model": Route(calls=True),
        "policy": Route(broker=True),
        "tool": Route(broker=True),
        "conversation": Route(broker=True),
        "agent": Route(),
    },
    "scan": {
        "run": Route(lifecycle=True, calls=True, broker=True, scan=True),
        "model": Route(calls=True, broker=True, scan=True),
        "policy": Route(broker=True, scan=True),
        "tool": Route(broker=True, scan=True),
        "scan": Route(broker=True, scan=True),
    },
}
NEVER_CLOSED = ("ledger", "register", "reasoning")
_BY_KIND = {
    run: {kind: routes[family] for kind in LAYOUTS if (family := kind.partition(".")[0]) in routes}
    for run, routes in ROUTES.items()
}
_NOBODY: PMap[bytes, int] = pmap()


class Problem(Value):
    check: Check
    event: int | None
    detail: str
    unknown: bool

    @staticmethod
    def of(violation: Violation, event: int | None) -> "Problem":
        return Problem(violation.check, event, violation.detail, isinstance(violation, Unknown))

    def __str__(self) -> str:
        where = "" if self.event is None else f" at event {self.event}"
        if self.unknown:
            return f"This release cannot check the run{where}: {self.detail}."
        return f"Check {self.check.number} ({self.check.claim}) failed{where}: {self.detail}."


class Lifecycle(Value):
    """How the run opened, whose hands it passed through, and whether it has closed."""

    id: bytes
    opened: RunOpened
    time: int
    adopted: PMap[bytes, int] = _NOBODY  # each earlier signer, and the event that first adopted it
    interrupted: bool = False
    closed: bool = False

    @property
    def earlier_signers(self) -> list[bytes]:
        return sorted(self.adopted, key=self.adopted.__getitem__)


class RunState(Value):
    chain: Chain = EMPTY_CHAIN
    lifecycle: Lifecycle | None = None
    calls: Calls = NO_CALLS
    broker: BrokerState = NEW_BROKER
    scan: Scan | None = None
    halted: Problem | None = None
    # The latest event, its record and the stored entry that held both, for watchers to read.
    event: Event | None = None
    record: Record = NO_RECORD
    entry: Entry = NO_ENTRY
    graph: Graph = EMPTY_GRAPH
    budget: Budget = FULL_BUDGET

    @property
    def time(self) -> int:
        """The time of the latest event."""
        return self.record.time

    @property
    def closed(self) -> bool:
        return self.lifecycle is not None and self.lifecycle.closed

    @property
    def outcome(self) -> str:
        """The run's own verdict, which is a different matter from whether it verifies."""
        if self.scan is not None:
            return scan_state.outcome(self.scan, self.closed, self.time)
        if self.lifecycle and self.lifecycle.opened.kind == "scan":
            return "inconclusive"
        return {True: "contained", False: "observed", None: "recorded"}[self.broker.enforced]


def lifecycle_of(run: RunState) -> Lifecycle:
    assert run.lifecycle is not None, "the first event opens the run"
    return run.lifecycle


def step(run: RunState, entry: Entry) -> RunState:
    chain, record = link(run.chain, entry)
    return run_stages(run, ((chain, record, entry),))


def run_stages(run: RunState, links: Sequence[Link]) -> RunState:
    """The second layer of a step, for each of one or more entries that have passed the first.

    Of a halted run, only the chain and the lifecycle are kept up to date.
    """
    if run.halted:
        return replace(run, chain=links[-1][0])
    before, lifecycle = run.chain, run.lifecycle
    graph, calls, broker, scan = run.graph, run.calls, run.broker, run.scan
    routes = {} if lifecycle is None or lifecycle.closed else _BY_KIND[lifecycle.opened.kind]
    meter, token = open_meter(run.budget)
    try:
        for chain, record, entry in links:
            meter.earn(entry)
            event = from_record(record, entry.openings)
            route = routes.get(record.kind)
            if route is None or route.lifecycle:  # which refuses what has no route
                lifecycle = _lifecycle(lifecycle, before, event, chain, record.time)
                route = _BY_KIND[lifecycle.opened.kind][record.kind]
                routes = {} if lifecycle.closed else _BY_KIND[lifecycle.opened.kind]
            if route.graph:
                graph = reason_stage.step(graph, record.time, event)
            if route.calls:
                calls = model_stage.step(calls, record.position, event)
            if route.broker:
                broker = broker_stage.step(broker, chain, record.time, event, route.scan)
            if route.scan:
                planned, scan = scan, scan_stage.step(scan, record.position, event)
                if scan and planned is None:
                    scan = _with_model_and_policy(scan, calls, broker)
            before = chain
    except Violation as violation:
        halted = Problem.of(violation, record.position)
        return replace(run, chain=links[-1][0], lifecycle=lifecycle, halted=halted)
    finally:
        budget = close_meter(token)
    return RunState(
        chain, lifecycle, calls, broker, scan, None, event, record, entry, graph, budget
    )


def _with_model_and_policy(scan: Scan, calls: Calls, broker: BrokerState) -> Scan:
    """A plan points at a model and a policy, which other stages hold."""
    plan = scan.plan
    if plan.model not in calls.models:
        raise Violation(Check.PLAN, f"event {plan.model} declared no model")
    if list(broker.policies) != ([] if plan.policy is None else [plan.policy]):
        raise Violation(Check.PLAN, "the plan does not name the one policy that the run has set")
    policy = None if plan.policy is None else broker.policies[plan.policy].event
    return replace(scan_stage.with_model(scan, calls.models[plan.model]), policy=policy)


def _lifecycle(
    lifecycle: Lifecycle | None, before: Chain, event: Event, chain: Chain, time: int
) -> Lifecycle:
    if lifecycle is None:
        if not isinstance(event, RunOpened):
            raise Violation(Check.LIFECYCLE, "the run does not start by opening")
        if event.kind not in ROUTES:
            raise Unknown(Check.LIFECYCLE, f"it is a run of kind {event.kind!r}")
        return Lifecycle(chain.last, event, time)
    if lifecycle.closed:
        raise Violation(Check.LIFECYCLE, "it comes after the run closed")
    match event:
        case RunInterrupted() if lifecycle.opened.kind not in NEVER_CLOSED:
            return replace(lifecycle, interrupted=True)
        case RunClosed() if lifecycle.opened.kind not in NEVER_CLOSED:
            return replace(lifecycle, closed=True)
        case RunAdopted(earlier=earlier):
            check_covers(open_signed(earlier), lifecycle.id, before)
            first = lifecycle.adopted.get(earlier.signer, before.size)
            return replace(lifecycle, adopted=lifecycle.adopted.set(earlier.signer, first))
    raise Violation(
        Check.LIFECYCLE, f"{event.KIND} has no place in this {lifecycle.opened.kind} run"
    )
