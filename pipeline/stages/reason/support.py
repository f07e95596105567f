"""What rests on what, and what is shaken when something falls. The links may form cycles."""

from collections.abc import Collection, Container, Iterable

from msgspec.structs import replace
from pyrsistent import pset

from sakshi.pipeline.events.reason import Standing
from sakshi.pipeline.stages.reason.graph import FALLEN, Graph


def marked(graph: Graph, item: int, status: Standing) -> Graph:
    had_fallen = graph.fallen(item)
    graph = replace(graph, statuses=graph.statuses.set(item, status))
    if had_fallen == (status in FALLEN):
        return graph
    return (_reconsidered if had_fallen else _shaken)(graph, graph.carries.get(item, ()))


def linked(graph: Graph, item: int, ground: int) -> Graph:
    graph = replace(
        graph,
        rests_on=graph.rests_on.set(item, graph.rests_on.get(item, pset()).add(ground)),
        carries=graph.carries.set(ground, graph.carries.get(ground, pset()).add(item)),
    )
    return graph if graph.sound(ground) else _shaken(graph, [item])


def unlinked(graph: Graph, item: int, ground: int) -> Graph:
    graph = replace(
        graph,
        rests_on=graph.rests_on.set(item, graph.rests_on[item].remove(ground)),
        carries=graph.carries.set(ground, graph.carries[ground].remove(item)),
    )
    return _reconsidered(graph, [item]) if item in graph.shaken else graph


def resting_on(graph: Graph, items: Iterable[int], known: Container[int] = ()) -> set[int]:
    """These items and all that rests on them, short of what is `known`."""
    found: set[int] = set()
    waiting = list(items)
    while waiting:
        if (item := waiting.pop()) not in found and item not in known:
            found.add(item)
            waiting.extend(graph.carries.get(item, ()))
    return found


def _shaken(graph: Graph, items: Collection[int]) -> Graph:
    found = resting_on(graph, items, graph.shaken)
    graph = graph.after_work(len(items) + _links(graph, found))
    return replace(graph, shaken=graph.shaken.update(found))


def _reconsidered(graph: Graph, items: Iterable[int]) -> Graph:
    """Clear them all, then shake again those that still have a reason to be."""
    doubted = resting_on(graph, items)
    graph = graph.after_work(_links(graph, doubted))
    graph = replace(graph, shaken=graph.shaken.difference(doubted))
    return _shaken(graph, [at for at in doubted if not all(map(graph.sound, graph.grounds(at)))])


def _links(graph: Graph, items: Iterable[int]) -> int:
    return sum(len(graph.carries.get(at, ())) + len(graph.rests_on.get(at, ())) for at in items)
