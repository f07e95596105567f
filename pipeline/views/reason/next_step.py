"""Choosing the one step that a reply names, and putting it into words."""

import re
from collections.abc import Iterator, Mapping
from itertools import islice

from sakshi.pipeline.events import reason as events
from sakshi.pipeline.events.base import Event
from sakshi.pipeline.stages.reason.graph import BELIEFS
from sakshi.pipeline.store.codec import readable
from sakshi.pipeline.views.packaged_data import Data
from sakshi.pipeline.views.reason.agenda import Agenda
from sakshi.pipeline.views.reason.conflict import LIKELY, conflict
from sakshi.pipeline.views.reason.cues import Cues, Spotter
from sakshi.pipeline.views.reason.gaps import Gap
from sakshi.pipeline.views.reason.gate_status import wanted
from sakshi.pipeline.views.reason.session import SessionView, ToolOutput, clipped, filled
from sakshi.pipeline.views.reason.statements import parse
from sakshi.pipeline.views.reason.words import stems

_QUOTED, _READ = 160, 4000  # characters
_BELIEFS_COMPARED, _LISTED = 8, 3
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n")
# A hint is about the caller's own words. This is the event that shows that it was taken up.
_HINTS: dict[str, type[Event]] = {
    "guess": events.Assumed,
    "choice": events.Offered,
    "reason": events.Claimed,
    "question": events.Framed,
    "untested_conclusion": events.Expected,
}


class Step(Data, frozen=True):
    why: str
    question: str
    lens: str
    tool: str
    arguments: dict[str, str | list[str]]
    supply: tuple[str, ...] = ()
    cues: Cues = Cues()


class Adviser:
    """For one caller in one session. It names each gap once, and again only at a conclusion."""

    def __init__(self, steps: Mapping[str, Step], cues: Spotter) -> None:
        self._steps, self._cues, self.agenda = steps, cues, Agenda(steps)
        self._ranks = {kind: rank for rank, kind in enumerate(steps)}
        self._hinted: dict[str, int] = {}  # by kind: how many of its events there were then
        self._last: Gap | None = None
        self._just_named: Gap | None = None  # by the very last reply
        self._reminded: set[Gap] = set()
        self.was_prompted = False  # with the general prompt, which helps only once

    def choose(self, view: SessionView, first: int, time: int) -> Gap | None:
        """After a call that added the events from `first` on."""
        self.agenda.follow(view, time)
        added = range(first, len(view.graph.events))
        thoughts = [e for at in added if isinstance(e := view.graph.events[at], events.Thought)]
        found = [gap for gap in islice(self.agenda.untold, 1) if thoughts or not self._echoes(gap)]
        found += (gap for at in added for gap in self._noticed(view, at))
        concludes = any(not thought.more for thought in thoughts)
        if concludes:
            fresh = (gap for gap in islice(self.agenda.open, 1) if gap != self._just_named)
            found += (gap for gap in fresh if gap not in self._reminded)
        if not found:
            self._just_named = None
            return None
        gap = self._last = self._just_named = min(found, key=lambda each: self._ranks[each.kind])
        if concludes:
            self._reminded.add(gap)
        if gap.kind in _HINTS:
            self._hinted[gap.kind] = len(view.graph.where(_HINTS[gap.kind]))
        elif gap == self.agenda.untold.by_item.get(gap.item):
            self.agenda.untold.put(gap.item, None)
        return gap

    def still_open(self, besides: Gap | None) -> list[int]:
        return list(islice((gap.item for gap in self.agenda.open if gap != besides), _LISTED))

    def _echoes(self, gap: Gap) -> bool:
        """Someone who is listing claims need not hear after each that it has no evidence."""
        last = self._last
        return bool(
            last and last.kind == gap.kind and self.agenda.open.by_item.get(last.item) == last
        )

    def _noticed(self, view: SessionView, position: int) -> Iterator[Gap]:
        """Guesses from a new item's wording. They are offered at once or never."""
        graph = view.graph
        if graph.kind(position) in BELIEFS:
            yield from _conflicts(view, position)
        elif isinstance(thought := graph.events[position], events.Thought):
            for hint in self._hints(view, position, thought):
                if self._hinted.get(hint.kind, -1) < len(graph.where(_HINTS[hint.kind])):
                    yield hint

    def _hints(self, view: SessionView, position: int, thought: events.Thought) -> Iterator[Gap]:
        graph = view.graph
        for sentence in _SENTENCE_END.split(view.text(position)[:_READ]):
            if sentence.endswith("?") and not graph.where(events.Framed):
                yield Gap("question", position, quote=sentence)
            for kind, *_ in self._cues.spot(stems(sentence)):
                if kind != "choice" or not graph.where(events.Offered):
                    yield Gap(kind, position, quote=sentence)
        tested = graph.where(events.Expected) or graph.where(events.Evidenced)
        if thought.conclusion and not (tested or thought.failure_modes):
            yield Gap("untested_conclusion", position, quote=readable(thought.conclusion))


def _conflicts(view: SessionView, belief: int) -> Iterator[Gap]:
    """With the latest beliefs only. `propose_contradictions` compares them all."""
    graph, new = view.graph, parse(view.text(belief), view.lexicon)
    latest = [
        at
        for shape in (events.Claimed, events.Assumed)
        for at, _ in graph.last(shape, _BELIEFS_COMPARED)
    ]
    for at in sorted(latest, reverse=True):
        stands = at != belief and not graph.fallen(at) and graph.status(at) != "resolved"
        if stands and conflict(parse(view.text(at), view.lexicon), new).score >= LIKELY:
            yield Gap("conflicting", belief, at)


def worded(view: SessionView, gap: Gap, step: Step) -> tuple[ToolOutput, str]:
    """The step as a reply gives it, and as a question."""
    words = {"item": view.id(gap.item), "text": _quoted(gap.quote or wanted(view, gap.item))}
    if gap.other is not None:
        words |= {"other": view.id(gap.other), "other_text": _quoted(wanted(view, gap.other))}
        if isinstance(outcome := view.graph.events[gap.other], events.Observed):
            words["expected"] = _quoted(view.text(outcome.expectation))
    test = getattr(view.graph.events[gap.item], "test", None)
    words["test"] = f" Your test for it: {_quoted(readable(test))}" if test else ""
    arguments = {
        name: value.format(**words)
        if isinstance(value, str)
        else [v.format(**words) for v in value]
        for name, value in step.arguments.items()
    }
    reply = {"about": words["item"], "why": step.why.format(**words), "tool": step.tool}
    reply = filled(reply | {"arguments": arguments, "supply": list(step.supply)})
    return reply, step.question.format(**words)


def _quoted(text: str) -> str:
    return f"\u201c{clipped(' '.join(text[:_READ].split()).rstrip('.'), _QUOTED)}\u201d"
