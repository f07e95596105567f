"""What a recorded agent did, as cues that a replay may take in any order that the agent could."""

import json
import threading
from collections import defaultdict, deque
from collections.abc import Collection
from dataclasses import dataclass
from itertools import chain, takewhile

from sakshi.adapters.agent.lanes import lane
from sakshi.adapters.credentials import MASK, Masker, could_be
from sakshi.adapters.inert import one_line
from sakshi.pipeline.content import Identity, Request
from sakshi.pipeline.errors import Diverged
from sakshi.pipeline.events.agent import AgentDrew, AgentStepped
from sakshi.pipeline.events.base import Event
from sakshi.pipeline.events.model import ModelDeclared, ModelFailed, ModelReplied, ModelRequested
from sakshi.pipeline.events.tool import PolicySet, ToolFinished, ToolRequested
from sakshi.pipeline.replay import Run
from sakshi.pipeline.store.codec import encode, opaque, readable

_EXCERPT = 160


@dataclass(frozen=True)
class Act:
    """Something that an agent does. Two are the same if `what` and `detail` are."""

    what: str
    detail: str
    exactly: bytes = b""  # for a detail that does not show everything

    @property
    def is_masked(self) -> bool:
        return MASK in self.what or MASK in self.detail

    def could_be(self, other: "Act") -> bool:
        """Whether this is the other with its credentials masked."""
        return (
            self.is_masked
            and could_be(self.what, other.what)
            and could_be(self.detail, other.detail)
        )


@dataclass(eq=False)
class Cue:
    position: int
    act: Act
    lane: int
    event: Event
    time: int  # when it ended
    ending: ToolFinished | ModelReplied | ModelFailed | None = None
    ended_at: int = 0  # 0 if it never did
    taken: bool = False
    answered: bool = False

    @property
    def cancelled(self) -> bool:
        how = getattr(self.ending, "ending", None) or getattr(self.ending, "fault", None)
        return how in ("cancelled", "unrun", "interrupted")


def tool_act(name: str, arguments: bytes) -> Act:
    return Act(f"a call to {name!r}", _sorted(arguments))


def model_act(model: Identity, request: Request) -> Act:
    said = "\n".join(f"{message.role}: {readable(message.text)}" for message in request.messages)
    calls = [message.tool_calls for message in request.messages if message.tool_calls]
    rest = f"{calls} {request.tools} {request.sampling} {request.seed} {readable(request.options)}"
    return Act(
        f"a request to {model.name!r} of {model.host or model.adapter}",
        f"{said}\n{rest}",
        encode(request),
    )


def draw_act(source: str) -> Act:
    return Act(f"a draw of {source!r}", "")


def step_act(name: str, state: bytes) -> Act:
    return Act(f"the step {name!r}", _sorted(state))


def _names(arguments: bytes) -> tuple[str, ...]:
    try:
        return tuple(map(str, json.loads(arguments)))
    except (ValueError, TypeError, RecursionError):
        return ()


def _sorted(data: bytes) -> str:
    try:
        return json.dumps(json.loads(data), sort_keys=True, ensure_ascii=False)
    except (ValueError, RecursionError):
        return readable(data)


class Script:
    """A watcher for `examine`, and then the replay's source of answers."""

    def __init__(self, mask: Masker) -> None:
        self._mask = mask
        self.argument_names: dict[str, dict[tuple[str, ...], None]] = defaultdict(dict)  # by tool
        self.policies: dict[int, PolicySet] = {}
        self.start = 0
        self.withheld: int | None = None  # the first event whose content a replay would need
        self.divergence: Diverged | None = None
        self._cues: dict[int, Cue] = {}
        self._by_act: dict[Act, dict[int, deque[Cue]]] = defaultdict(dict)
        self._with_masks: list[Act] = []
        self._by_lane: dict[int, deque[Cue]] = defaultdict(deque)
        self._latest: dict[int, Cue] = {}  # by the replay's lane
        self._followed: set[int] = set()  # the recorded lanes that some lane is following
        self._first_lane: int | None = None  # None once the replay has used a second
        self._lock = threading.Lock()

    @property
    def cues(self) -> Collection[Cue]:
        return self._cues.values()

    def watch(self, run: Run) -> None:
        position, event, self.start = run.chain.size - 1, run.event, self.start or run.time
        match event:
            case PolicySet():
                self.policies[position] = event
            case ToolFinished() | ModelReplied() | ModelFailed() if event.call in self._cues:
                cue = self._cues[event.call]
                cue.ending, cue.ended_at, cue.time = event, position, run.time
            case ToolRequested() | ModelRequested() | AgentDrew() | AgentStepped():
                if event.cause is not None:
                    return
                if (act := _act_of(event, run)) is None:
                    self.withheld = self.withheld or position
                    return
                act = self._masked(act)
                if act.is_masked and act not in self._by_act:
                    self._with_masks.append(act)
                if (
                    isinstance(event, ToolRequested)
                    and event.tool in self.policies[event.policy].limited
                ):
                    self.argument_names[event.tool][_names(event.arguments or b"")] = None
                cue = self._cues[position] = Cue(position, act, event.lane, event, run.time)
                cue.ended_at = position * (
                    position not in run.gates.running and position not in run.calls.open
                )
                self._by_act[act].setdefault(event.lane, deque()).append(cue)
                self._by_lane[event.lane].append(cue)

    def take(self, act: Act) -> Cue:
        """The cue for what the agent now does. After one divergence, everything diverges."""
        with self._lock:
            if self.divergence is None:
                found = self._match(self._as_recorded(act), lane())
                if isinstance(found, Cue):
                    return found
                self.divergence = found
            raise self.divergence

    def expects(self, act: Act) -> bool:
        with self._lock:
            return bool(self._by_act.get(self._as_recorded(act)))

    def diverge(self, message: str, event: int | None) -> Diverged:
        self.divergence = self.divergence or Diverged(message, event)
        return self.divergence

    def first_untaken(self) -> Cue | None:
        return next((cue for cue in self._cues.values() if not cue.taken), None)

    def _masked(self, act: Act) -> Act:
        what, detail = (_text(self._mask.data(opaque(text))) for text in (act.what, act.detail))
        return masked if (masked := Act(what, detail)).is_masked else act

    def _as_recorded(self, act: Act) -> Act:
        """The machine that recorded and this one may each know credentials that the other lacks."""
        if self._by_act.get(act := self._masked(act)):
            return act
        # A mask fits many acts, so those that are due come first, and this lane's before others'.
        latest = self._latest.get(lane())
        lanes = [latest.lane, *self._by_lane] if latest else self._by_lane
        due = (cue.act for cue in map(self._next_in, lanes) if cue)
        later = filter(self._by_act.get, self._by_act if act.is_masked else self._with_masks)
        pending = chain(due, later) if act.is_masked or self._with_masks else ()
        return next((other for other in pending if act.could_be(other) or other.could_be(act)), act)

    def _match(self, act: Act, here: int) -> Cue | Diverged:
        """Lanes need not pair up as they did, but one that follows another must keep its order."""
        self._first_lane = here if not self._latest or here == self._first_lane else None
        latest, queues = self._latest.get(here), self._by_act.get(act, {})
        heads = [queue[0] for queue in queues.values()]
        own = None
        if latest and (mine := queues.get(latest.lane)):
            # An equal act that came earlier may be another job's, which another thread now has.
            own = next((cue for cue in mine if cue.position > latest.position), mine[0])
        # Of equal acts, a lane gets the next of the lane that it follows, or else a fresh lane's.
        cue = own or min(heads, key=lambda c: (c.lane in self._followed, c.position), default=None)
        if cue is None:
            return self._divergence(act, latest)
        # A pool hands its jobs to other threads each time, so only a lone lane may not skip.
        alone = len(self._by_lane) == 1 and here == self._first_lane
        if alone and self._next_in(cue.lane) is not cue:
            return self._divergence(act, latest)
        if latest and own and cue.position < latest.position:
            return difference(cue, latest.act)
        queues[cue.lane].remove(cue)
        if not queues[cue.lane]:
            del queues[cue.lane]
        cue.taken, self._latest[here] = True, cue
        self._followed.add(cue.lane)
        return cue

    def _next_in(self, recorded_lane: int) -> Cue | None:
        queue = self._by_lane[recorded_lane]
        while queue and queue[0].taken:
            queue.popleft()
        return queue[0] if queue else None

    def _divergence(self, act: Act, latest: Cue | None) -> Diverged:
        heads = [cue for cue in map(self._next_in, self._by_lane) if cue]
        if not heads:
            return Diverged(f"The recorded run had ended, but the agent made {_shown(act, 0)}.")

        def likeness(cue: Cue) -> tuple[bool, bool, int]:
            return not (latest and cue.lane == latest.lane), cue.act.what != act.what, cue.position

        return difference(min(heads, key=likeness), act)


def _act_of(
    event: ToolRequested | ModelRequested | AgentDrew | AgentStepped, run: Run
) -> Act | None:
    match event:
        case ToolRequested(arguments=bytes(arguments)) if event.tool or event.name is not None:
            return tool_act(event.tool or _text(event.name or b""), arguments)
        case ModelRequested(request=Request() as request):
            declared: ModelDeclared = run.calls.models[event.model]
            return model_act(declared.identity, request) if declared.identity else None
        case AgentDrew(source=bytes(source)):
            return draw_act(_text(source))
        case AgentStepped(name=bytes(name), state=bytes(state)):
            return step_act(_text(name), state)
    return None


def _text(data: bytes) -> str:
    try:
        return data.decode("utf-8", "surrogatepass")
    except UnicodeDecodeError:
        return readable(data)


def difference(expected: Cue, act: Act) -> Diverged:
    pairs = (
        zip(expected.act.detail, act.detail, strict=False) if expected.act.what == act.what else ()
    )
    same = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
    start = max(0, same - _EXCERPT // 2)
    return Diverged(
        f"The replay diverges at event {expected.position}.\n"
        f"  recorded: {_shown(expected.act, start)}\n"
        f"  replayed: {_shown(act, start)}",
        expected.position,
    )


def untaken(cue: Cue) -> str:
    return f"The agent stopped early: event {cue.position} was {_shown(cue.act, 0)}."


def _shown(act: Act, start: int) -> str:
    excerpt = "..." * bool(start) + act.detail[start : start + _EXCERPT]
    return one_line(f"{act.what} {excerpt}{'...' * (len(act.detail) > start + _EXCERPT)}".strip())
