"""Following a run from event to event, in memory that does not grow with it.

The tallies cover every event. Of a long run's steps, the first, the last and those that went wrong
are kept.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from sakshi.pipeline.content import NO_USAGE
from sakshi.pipeline.events.base import Event
from sakshi.pipeline.events.conversation import ConversationOpened
from sakshi.pipeline.events.model import ModelFailed, ModelReplied, ModelRequested
from sakshi.pipeline.events.registry import LAYOUTS
from sakshi.pipeline.events.tool import ToolAnswered, ToolFinished, ToolRequested
from sakshi.pipeline.replay import RunState
from sakshi.pipeline.store.record import Record
from sakshi.pipeline.views.reports.timeline_lanes import Lanes
from sakshi.pipeline.views.reports.timeline_steps import Narrator, Step
from sakshi.pipeline.views.reports.value_sources import MAX_VALUES, Traced, lacking_origin
from sakshi.pipeline.views.reports.wording import MAX_CHARACTERS
from sakshi.pipeline.views.tokens import added, usage_of

FIRST_EVENTS, LAST_EVENTS, MAX_TROUBLES = 10_000, 2_000, 2_000
MAX_GROUPS, EXAMPLES, MAX_ASKED = 100, 3, 200
_ROOM = 4_000_000  # characters, shared among the events that are listed


@dataclass
class Refusals:
    """The calls to one tool that a policy refused for one reason."""

    calls: int = 0
    examples: list[Step] = field(default_factory=list)


class TimelineSummary:
    """A watcher of a run that is to have `size` events. Call `finish` after the last."""

    def __init__(self, size: int, *, in_receipt: bool) -> None:
        # A receipt does not say why it lacks a text. A store lacks one only if it was dropped.
        self.absence = "withheld" if in_receipt else "erased or not kept"
        self.steps: list[Step] = []
        self.total = 0
        self.lanes = Lanes(size)
        self.tools: dict[str, Counter[str]] = defaultdict(Counter)  # by clear name
        self.models: Counter[str] = Counter()
        self.usage, self.uncounted = NO_USAGE, 0  # and the replies that lack a token count
        self.refusals: dict[tuple[str, str, bool], Refusals] = {}  # by tool, why, and if it ran
        self.refused = self.ungrouped = 0
        self.asked: list[Step] = []  # the first calls that waited for a person
        self.waited = self.conversations = 0
        self.traced: list[Traced] = []
        self._waiting: dict[int, tuple[Step, ToolRequested]] = {}
        self.committed: Counter[tuple[str, str]] = Counter()  # by kind of event and field
        self.disclosed: Counter[tuple[str, str]] = Counter()
        self._narrator = Narrator(min(MAX_CHARACTERS, max(300, _ROOM // size)))
        self._tail, self._troubles = size - LAST_EVENTS, 0
        self._open: dict[int, tuple[Step, Counter[str]]] = {}

    def finish(self) -> None:
        for step, tally in self._open.values():
            tally["unknown"] += 1
            self._keep(step)
        for step, _ in self._waiting.values():
            self._keep(step)
        self._open.clear()
        self._waiting.clear()
        self.steps.sort(key=lambda step: step.position)

    def watch(self, run: RunState) -> None:
        event, position = run.event, run.chain.size - 1
        assert event is not None
        absent = self._absent(event, run.record)
        if isinstance(event, ModelReplied):
            usage = usage_of(event)
            self.usage = added(self.usage, usage)
            self.uncounted += None in (usage.input, usage.output)
        if isinstance(event, ToolFinished | ModelReplied | ModelFailed):
            step, tally = self._open.pop(event.call)
            self._narrator.end(step, event, absent)
            step.end, step.took = position, run.time - step.time
            tally[event.ending if isinstance(event, ToolFinished) else _unversioned(event)] += 1
            return self._keep(step)
        if isinstance(event, ToolAnswered):
            return self._answered(run, event)
        step = self._narrator.begin(run, event, absent)
        step.position, step.time, step.number = position, run.time, self.total
        self.total += 1
        self.conversations += isinstance(event, ConversationOpened)
        if step.cause is not None:
            step.depth = self._open[step.cause][0].depth + 1 if step.cause in self._open else 1
            step.link = "from" if step.cause and step.cause not in self._open else "inside"
        if isinstance(event, ToolRequested):
            tally, runs = self.tools[event.tool], position in run.broker.running
            tally["tried"] += 1
            if event.decision in ("origin", "ask"):
                values = lacking_origin(run.broker.objections)
                step.values = [Traced(value, position, event.conversation) for value in values]
                self.traced += step.values[: MAX_VALUES - len(self.traced)]
            if position in run.broker.waiting:
                self.waited += 1
                self.asked += [step] * (self.waited <= MAX_ASKED)
                self._waiting[position] = step, event
                return None
            if step.why:
                tally["refused"] += 1
                self._refuse(step, runs)
            if runs:
                self._open[position] = step, tally
        elif position in run.calls.open:
            self.models["tried"] += 1
            self._open[position] = step, self.models
        return None if position in self._open else self._keep(step)

    def _answered(self, run: RunState, event: ToolAnswered) -> None:
        step, asked = self._waiting.pop(event.call)
        self._narrator.answered(step, run, event, asked)
        if step.why:
            self.tools[asked.tool]["refused"] += 1
            self._refuse(step, False)
            self._keep(step)
        else:
            self._open[event.call] = step, self.tools[asked.tool]

    def _absent(self, event: Event, record: Record) -> dict[str, str]:
        """Only the record tells a field that is withheld from one that never had a value."""
        absent = {}
        kind = "model.requested" if isinstance(event, ModelRequested) else _unversioned(event)
        for name, commitment in zip(LAYOUTS[event.KIND].content, record.commitments, strict=True):
            if commitment is not None:
                self.committed[kind, name] += 1
                if getattr(event, name) is None:
                    absent[name] = self.absence
                else:
                    self.disclosed[kind, name] += 1
        return absent

    def _refuse(self, step: Step, ran: bool) -> None:
        self.refused += 1
        key = step.title, step.why, ran
        if key in self.refusals or len(self.refusals) < MAX_GROUPS:
            group = self.refusals.setdefault(key, Refusals())
            group.calls += 1
            group.examples += [step] * (group.calls <= EXAMPLES)
        else:
            self.ungrouped += 1

    def _keep(self, step: Step) -> None:
        self.lanes.mark(step)
        troubled = step.tone in ("fail", "inconclusive") or bool(step.asked)
        if not FIRST_EVENTS <= step.position < self._tail:
            self.steps.append(step)
        elif troubled and self._troubles < MAX_TROUBLES:
            self._troubles += 1
            self.steps.append(step)


def _unversioned(event: Event) -> str:
    return event.KIND.partition("/")[0]
