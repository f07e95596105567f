"""What one item of a session lacks. Each answer looks only at that item and its links."""

from collections.abc import Container, Iterator
from typing import NamedTuple

from sakshi.pipeline.events import reason as events
from sakshi.pipeline.stages.reason.graph import BELIEFS, Graph
from sakshi.pipeline.views.reason.session import SessionView
from sakshi.pipeline.views.reason.support_checks import is_doubtful, is_unsupported


class Gap(NamedTuple):
    kind: str  # names a step in next_steps.yaml
    item: int
    other: int | None = None
    quote: str | None = None  # the part of the item that matters, if not all of it


def gap_of(view: SessionView, item: int, answered: Container[int], time: int) -> Gap | None:
    """Its most pressing one. `answered` has the revised thoughts and the addressed challenges."""
    graph = view.graph
    if graph.fallen(item) or graph.status(item) == "resolved":
        return None
    return next(_gaps(view, item, answered, time), None)


def _gaps(view: SessionView, item: int, answered: Container[int], time: int) -> Iterator[Gap]:
    graph = view.graph
    if (sources := graph.against.get(item)) and graph.status(item) != "weakened":
        if graph.kind(source := max(sources)) != "outcome":
            yield Gap("contested", item, source)
        elif item not in answered:
            yield Gap("surprised", item, source)
    if item in graph.shaken and _can_be_unlinked(graph, item):
        yield from (Gap("undermined", item, at) for at in graph.grounds(item) if graph.fallen(at))
    match graph.events[item]:
        case events.Claimed(confidence=confidence) if is_unsupported(graph, item):
            yield Gap("confident_claim" if confidence == "high" else "unsupported_claim", item)
        case events.Assumed(blast_radius=radius) if is_doubtful(graph, item):
            if graph.status(item) == "untested" and (radius != "low" or graph.carries.get(item)):
                yield Gap("risky_assumption" if radius == "high" else "untested_assumption", item)
        case events.Expected(thought=thought) if item not in graph.outcomes:
            if not graph.fallen(thought):
                yield Gap("no_outcome", item)
        case events.Argued(stance="challenge", target=target, text=text) if text:
            if item not in answered and not graph.fallen(target):
                yield Gap("challenged", item, target)
        case events.Gated() if item not in graph.open:
            yield from _gate_gaps(view, item, time)


def _can_be_unlinked(graph: Graph, item: int) -> bool:
    if isinstance(event := graph.events[item], events.Required):
        return event.demand is None and not graph.fallen(event.gate)
    return graph.kind(item) in (*BELIEFS, "option", "thought", "gate")


def _gate_gaps(view: SessionView, gate: int, time: int) -> Iterator[Gap]:
    """What blocks it through a claim, or by doubt, is a gap of that other item."""
    graph, blocked = view.graph, view.blockers(gate, time)
    if not blocked:
        yield Gap("gate_ready", gate)
    for at, lack in blocked:
        if isinstance(required := graph.events[at], events.Required) and lack != "contested":
            if required.demand:
                yield Gap("gate_needs_run", gate, at)
            elif not any(graph.kind(ground) == "claim" for ground in graph.grounds(at)):
                yield Gap("gate_needs_evidence", gate, at)
