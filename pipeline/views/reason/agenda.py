"""A session's open gaps in order of use, and which of them a caller has been told.

It follows the session event by event, so a call costs what it changed, however long the session is.
It keeps only positions, and so nothing that an erasure would have to reach.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Iterator

from sakshi.pipeline.events import reason as events
from sakshi.pipeline.stages.reason.graph import Graph
from sakshi.pipeline.stages.reason.support import resting_on
from sakshi.pipeline.views.reason.gaps import Gap, gap_of
from sakshi.pipeline.views.reason.session import SessionView


class _Ranked:
    """At most one gap for each item: by kind, and then the newest first."""

    def __init__(self, kinds: Iterable[str]) -> None:
        self._by_kind: dict[str, OrderedDict[int, Gap]] = {kind: OrderedDict() for kind in kinds}
        self.by_item: dict[int, Gap] = {}

    def __iter__(self) -> Iterator[Gap]:
        for gaps in self._by_kind.values():
            yield from reversed(gaps.values())

    def put(self, item: int, gap: Gap | None) -> None:
        if old := self.by_item.pop(item, None):
            del self._by_kind[old.kind][item]
        if gap:
            self.by_item[item] = self._by_kind[gap.kind][item] = gap


class Agenda:
    def __init__(self, kinds: Iterable[str]) -> None:
        self.open, self.untold = _Ranked(kinds), _Ranked(kinds)
        self.size = 0  # of the session, when it was last followed
        self._answered: set[int] = set()
        # By item: those whose gaps depend on its status, though they do not rest on it.
        self._attached: dict[int, list[int]] = defaultdict(list)

    def follow(self, view: SessionView, time: int) -> None:
        graph = view.graph
        grounds: set[int] = set()  # which may have begun or ceased to bear load
        added = range(self.size, len(graph.events))
        changed = {at for new in added for at in self._changed(graph, new, grounds)}
        for item in sorted(self._affected(graph, changed) | grounds):
            if (gap := gap_of(view, item, self._answered, time)) != self.open.by_item.get(item):
                self.open.put(item, gap)
                self.untold.put(item, gap)
        self.size = len(graph.events)

    def _changed(self, graph: Graph, position: int, grounds: set[int]) -> Iterator[int]:
        if graph.kind(position):
            yield position
        match graph.events[position]:
            case events.Thought(revises=revised, supersedes=superseded):
                if revised is not None:
                    self._answered.add(revised)
                    yield revised
                if superseded is not None:
                    yield from self._with_status(graph, superseded)
            case events.Expected(thought=item) | events.Argued(target=item):
                self._attached[item].append(position)
            case events.Observed(expectation=item):
                yield from (item, graph.at(item, events.Expected).thought)
            case events.Marked(item=item):
                yield from self._with_status(graph, item)
            case events.Linked(source=source, relation="addresses", target=target):
                if graph.kind(target) == "challenge":
                    self._answered.add(target)
                yield from graph.objections.get(target, ())
                yield target
            case events.Linked(relation="contradicts", target=target):
                yield target
            case (
                events.Linked(source=source, relation="supported_by", target=target)
                | events.Unlinked(source=source, target=target)
            ):
                yield source
                grounds.add(target)
            case events.Decided(gate=gate):
                yield gate

    def _with_status(self, graph: Graph, item: int) -> Iterator[int]:
        yield item
        yield from self._attached.get(item, ())
        yield from graph.requirements.get(item, ())
        for source in (item, *graph.addressed.get(item, ())):
            yield from graph.objections.get(source, ())

    @staticmethod
    def _affected(graph: Graph, changed: set[int]) -> set[int]:
        items = resting_on(graph, changed)
        required = (graph.events[at] for at in items)
        return items | {event.gate for event in required if isinstance(event, events.Required)}
