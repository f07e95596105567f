"""Evidence against an item, and whether it has been answered.

A session may move to newer rules at any event. So objections and answers are listed under every
version, and weighed only under those that heed them.
"""

from collections.abc import Iterable
from itertools import chain

from msgspec.structs import replace
from pyrsistent import pmap, pset, pvector

from sakshi.pipeline.events.reason import Linked
from sakshi.pipeline.stages.reason import support
from sakshi.pipeline.stages.reason.graph import LINK_WORK, Graph
from sakshi.pipeline.stages.reason.rules import VERSIONS
from sakshi.pipeline.work import charge


def raised(graph: Graph, source: int, target: int) -> Graph:
    """The latest event holds `source` against `target`."""
    targets = graph.objections.get(source, pmap()).set(target, len(graph.events) - 1)
    return _weighed(replace(graph, objections=graph.objections.set(source, targets)), [source])


def answered(graph: Graph, source: int, by: int | None = None) -> Graph:
    """The latest event says that `by` addresses `source`, or else marks `source` resolved."""
    if source not in graph.objections:
        return graph
    answers = graph.answers.get(source, pvector()).append(len(graph.events) - 1)
    graph = replace(graph, answers=graph.answers.set(source, answers))
    if by is not None:
        addressed = graph.addressed.get(by, pset()).add(source)
        graph = replace(graph, addressed=graph.addressed.set(by, addressed))
    return _weighed(graph, [source])


def marked(graph: Graph, item: int) -> Graph:
    """A new status bears on the item's own objections, and on those that it answered."""
    return _weighed(graph, chain([item], graph.addressed.get(item, ())))


def under(graph: Graph, rules: str) -> Graph:
    """The same session by rules that are no older than its own."""
    if rules == graph.rules:
        return graph
    return _weighed(replace(graph, rules=rules), graph.objections)


def answer_to(graph: Graph, source: int) -> int:
    """The latest event that answered this item's objections and still holds, or 0."""

    def holds(at: int) -> bool:
        if isinstance(answer := graph.events[at], Linked):
            return not graph.fallen(answer.source)
        return graph.status(source) == "resolved"

    return max(filter(holds, graph.answers.get(source, ())), default=0)


def _weighed(graph: Graph, items: Iterable[int]) -> Graph:
    """Bring `against` up to date for these items' objections, and then all that is disputed."""
    if not VERSIONS.by_name[graph.rules].heeds_objections:
        return graph
    against, changed = graph.against, set()
    for source in filter(graph.objections.__contains__, items):
        targets = graph.objections[source]
        charge(LINK_WORK * (len(targets) + len(graph.answers.get(source, ()))))
        answer = answer_to(graph, source)
        for target, position in targets.items():
            sources = against.get(target, pset())
            if (position > answer and not graph.fallen(source)) != (source in sources):
                sources = sources.remove(source) if source in sources else sources.add(source)
                against = against.set(target, sources) if sources else against.remove(target)
                changed.add(target)
    return support.contested(graph, against, changed) if changed else graph
