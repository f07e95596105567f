"""A run's recorded calls, which a replay may make in any order that the agent could have."""

import json
import threading
from collections import defaultdict, deque
from collections.abc import Collection
from dataclasses import dataclass
from itertools import chain, takewhile

import msgspec
from msgspec.structs import astuple

from sakshi.adapters.agent.call_context import lane
from sakshi.adapters.agent.run import CONTINUED, JOB, PAUSED
from sakshi.adapters.agent.values import sorted_json
from sakshi.adapters.system.credentials import MASK
from sakshi.adapters.system.masking import Masker, could_be
from sakshi.pipeline.content import Identity, Request
from sakshi.pipeline.errors import Diverged
from sakshi.pipeline.events.agent import AgentDrew, AgentStepped
from sakshi.pipeline.events.base import Event
from sakshi.pipeline.events.model import ModelDeclared, ModelFailed, ModelReplied, ModelRequested
from sakshi.pipeline.events.tool import (
    Decision,
    PolicySet,
    ToolAnswered,
    ToolFinished,
    ToolRequested,
)
from sakshi.pipeline.replay import RunState
from sakshi.pipeline.stages.broker.objections import Objection
from sakshi.pipeline.store.codec import MALFORMED, encode, opaque, readable
from sakshi.pipeline.text.escaping import one_line
from sakshi.pipeline.views.approvals import Approvals

_EXCERPT = 160
_OF_A_WAIT = PAUSED.encode(), CONTINUED.encode()


class _Wait(msgspec.Struct):
    call: int
    error: str | None = None


@dataclass(frozen=True)
class Action:
    """Something that an agent does. Two are the same if `what` and `detail` are."""

    what: str
    detail: str
    exactly: bytes = b""  # for a detail that does not show everything

    @property
    def is_masked(self) -> bool:
        return MASK in self.what or MASK in self.detail

    def could_be(self, other: "Action") -> bool:
        """Whether this is the other with its credentials masked."""
        return (
            self.is_masked
            and could_be(self.what, other.what)
            and could_be(self.detail, other.detail)
        )


@dataclass(eq=False)
class RecordedCall:
    position: int
    action: Action
    lane: int
    event: Event
    time: int  # when it ended
    ending: ToolFinished | ModelReplied | ModelFailed | None = None
    ended_at: int = 0  # 0 if it never did
    denial: tuple[tuple[Objection, ...], Decision] | None = None  # if the policy stopped it
    taken: bool = False
    answered: bool = False

    @property
    def cancelled(self) -> bool:
        how = getattr(self.ending, "ending", None) or getattr(self.ending, "fault", None)
        return how in ("cancelled", "unrun", "interrupted")


def tool_action(name: str, arguments: bytes) -> Action:
    return Action(f"a call to {name!r}", sorted_json(arguments))


def model_action(model: Identity, request: Request) -> Action:
    said = "\n".join(f"{message.role}: {readable(message.text)}" for message in request.messages)
    calls = [message.tool_calls for message in request.messages if message.tool_calls]
    rest = f"{calls} {request.tools} {request.sampling} {request.seed} {readable(request.options)}"
    return Action(
        f"a request to {model.name!r} of {model.host or model.adapter}",
        f"{said}\n{rest}",
        encode(request),
    )


def draw_action(source: str) -> Action:
    return Action(f"a draw of {source!r}", "")


def step_action(name: str, state: bytes) -> Action:
    return Action(f"the step {name!r}", sorted_json(state))


def _names(arguments: bytes) -> tuple[str, ...]:
    try:
        return tuple(map(str, json.loads(arguments)))
    except (ValueError, TypeError, RecursionError):
        return ()


class RecordedCalls:
    """Collects the calls while the log is verified, and then answers the replay from them."""

    def __init__(self, mask: Masker) -> None:
        self._mask = mask
        self.argument_names: dict[str, dict[tuple[str, ...], None]] = defaultdict(dict)  # by tool
        self.policies: dict[int, PolicySet] = {}
        self.start = 0
        self.approvals = Approvals()
        self._attempts: dict[int, RecordedCall] = {}  # the latest at each call, by its event
        self.withheld: int | None = None  # the first event whose content a replay would need
        self.divergence: Diverged | None = None
        self._recorded_calls: dict[int, RecordedCall] = {}
        self._by_act: dict[Action, dict[int, deque[RecordedCall]]] = defaultdict(dict)
        self._with_masks: list[Action] = []
        self._by_lane: dict[int, deque[RecordedCall]] = defaultdict(deque)
        self._latest: dict[int, RecordedCall] = {}  # by the replay's lane
        self._followed: set[int] = set()  # the recorded lanes that some lane is following
        self._first_lane: int | None = None  # None once the replay has used a second
        self._lock = threading.Lock()

    @property
    def recorded_calls(self) -> Collection[RecordedCall]:
        return self._recorded_calls.values()

    def watch(self, run: RunState) -> None:
        position, event, self.start = run.chain.size - 1, run.event, self.start or run.time
        self.approvals.watch(run)
        match event:
            case PolicySet():
                self.policies[position] = event
            case ToolFinished() | ModelReplied() | ModelFailed() if event.call in self._attempts:
                recorded = self._attempts[event.call]
                recorded.ending, recorded.ended_at, recorded.time = event, position, run.time
            case ToolAnswered() if event.call in self._attempts and event.decision != "allowed":
                if (recorded := self._attempts[event.call]).ending:  # nobody came back to it
                    return
                recorded.denial = run.broker.objections, event.decision
                recorded.ended_at, recorded.time = position, run.time
            case AgentStepped(name=bytes(name), state=bytes(state)) if name in _OF_A_WAIT:
                self._pause_or_continue(run, event, state)
            case AgentStepped() if position == 1 and event.name == JOB.encode():
                pass  # `record` wrote it, and not the agent
            case ToolRequested() | ModelRequested() | AgentDrew() | AgentStepped():
                if event.cause is not None and not self._was_proposed(run, event):
                    return
                if (action := _act_of(event, run)) is None:
                    self.withheld = self.withheld or position
                    return
                action = self._masked(action)
                if action.is_masked and action not in self._by_act:
                    self._with_masks.append(action)
                if isinstance(event, ToolRequested) and (
                    event.tool in (policy := self.policies[event.policy]).limited
                    or any(rule.amount for rule in policy.counters)
                ):
                    self.argument_names[event.tool][_names(event.arguments or b"")] = None
                recorded = RecordedCall(position, action, event.lane, event, run.time)
                self._add(position, recorded)
                if not any(
                    position in c for c in (run.broker.running, run.broker.waiting, run.calls.open)
                ):
                    recorded.ended_at = position
                    if isinstance(event, ToolRequested):
                        recorded.denial = run.broker.objections, event.decision

    def _was_proposed(self, run: RunState, event: Event) -> bool:
        """A call that a local model asked for is the agent's own, and not inside that request."""
        asked = self._attempts.get(event.cause or 0) if isinstance(event, ToolRequested) else None
        if asked is None or not isinstance(asked.event, ModelRequested):
            return False
        return run.calls.models[asked.event.model].exact is not None

    def _add(self, call: int, attempt: RecordedCall) -> None:
        self._recorded_calls[attempt.position] = self._attempts[call] = attempt
        self._by_act[attempt.action].setdefault(attempt.lane, deque()).append(attempt)
        self._by_lane[attempt.lane].append(attempt)

    def _pause_or_continue(self, run: RunState, step: AgentStepped, state: bytes) -> None:
        """The agent made the call twice, and the first time it raised, as an interrupt does."""
        position = run.chain.size - 1
        try:
            call, error = astuple(msgspec.json.decode(state, type=_Wait))
        except MALFORMED:
            return
        if (last := self._attempts.get(call)) is None or call not in run.broker.waiting:
            return
        if error is not None:
            last.ending = ToolFinished(call, "raised", error.encode())
            last.ended_at, last.time = position, run.time
        elif last.ending:
            self._add(call, RecordedCall(position, last.action, step.lane, last.event, run.time))

    def take(self, action: Action) -> RecordedCall:
        """The recorded call for what the agent now does. After one divergence, everything
        diverges."""
        with self._lock:
            if self.divergence is None:
                found = self._match(self._as_recorded(action), lane())
                if isinstance(found, RecordedCall):
                    return found
                self.divergence = found
            raise self.divergence

    def expects(self, action: Action) -> bool:
        with self._lock:
            return bool(self._by_act.get(self._as_recorded(action)))

    def diverge(self, message: str, event: int | None) -> Diverged:
        self.divergence = self.divergence or Diverged(message, event)
        return self.divergence

    def first_untaken(self) -> RecordedCall | None:
        return next(
            (recorded for recorded in self._recorded_calls.values() if not recorded.taken), None
        )

    def _masked(self, action: Action) -> Action:
        what, detail = (
            _text(self._mask.data(opaque(text))) for text in (action.what, action.detail)
        )
        return masked if (masked := Action(what, detail)).is_masked else action

    def _as_recorded(self, action: Action) -> Action:
        """The machine that recorded and this one may each know credentials that the other lacks."""
        if self._by_act.get(action := self._masked(action)):
            return action
        # A mask fits many acts, so those that are due come first, and this lane's before others'.
        latest = self._latest.get(lane())
        lanes = [latest.lane, *self._by_lane] if latest else self._by_lane
        due = (recorded.action for recorded in map(self._next_in, lanes) if recorded)
        later = filter(self._by_act.get, self._by_act if action.is_masked else self._with_masks)
        pending = chain(due, later) if action.is_masked or self._with_masks else ()
        return next(
            (other for other in pending if action.could_be(other) or other.could_be(action)), action
        )

    def _match(self, action: Action, here: int) -> RecordedCall | Diverged:
        """Lanes need not pair up as they did, but one that follows another must keep its order."""
        self._first_lane = here if not self._latest or here == self._first_lane else None
        latest, queues = self._latest.get(here), self._by_act.get(action, {})
        heads = [queue[0] for queue in queues.values()]
        own = None
        if latest and (mine := queues.get(latest.lane)):
            # An equal act that came earlier may be another job's, which another thread now has.
            own = next(
                (recorded for recorded in mine if recorded.position > latest.position), mine[0]
            )
        # Of equal acts, a lane gets the next of the lane that it follows, or else a fresh lane's.
        recorded = own or min(
            heads, key=lambda c: (c.lane in self._followed, c.position), default=None
        )
        if recorded is None:
            return self._divergence(action, latest)
        # A pool hands its jobs to other threads each time, so only a lone lane may not skip.
        alone = len(self._by_lane) == 1 and here == self._first_lane
        if alone and self._next_in(recorded.lane) is not recorded:
            return self._divergence(action, latest)
        if latest and own and recorded.position < latest.position:
            return difference(recorded.position, recorded.action, latest.action)
        queues[recorded.lane].remove(recorded)
        if not queues[recorded.lane]:
            del queues[recorded.lane]
        recorded.taken, self._latest[here] = True, recorded
        self._followed.add(recorded.lane)
        return recorded

    def _next_in(self, recorded_lane: int) -> RecordedCall | None:
        queue = self._by_lane[recorded_lane]
        while queue and queue[0].taken:
            queue.popleft()
        return queue[0] if queue else None

    def _divergence(self, action: Action, latest: RecordedCall | None) -> Diverged:
        heads = [recorded for recorded in map(self._next_in, self._by_lane) if recorded]
        if not heads:
            return Diverged(f"The recorded run had ended, but the agent made {_shown(action, 0)}.")

        def likeness(recorded: RecordedCall) -> tuple[bool, bool, int]:
            return (
                not (latest and recorded.lane == latest.lane),
                recorded.action.what != action.what,
                recorded.position,
            )

        likeliest = min(heads, key=likeness)
        return difference(likeliest.position, likeliest.action, action)


def _act_of(
    event: ToolRequested | ModelRequested | AgentDrew | AgentStepped, run: RunState
) -> Action | None:
    match event:
        case ToolRequested(arguments=bytes(arguments)) if event.tool or event.name is not None:
            return tool_action(event.tool or _text(event.name or b""), arguments)
        case ModelRequested(request=Request() as request):
            declared: ModelDeclared = run.calls.models[event.model]
            return model_action(declared.identity, request) if declared.identity else None
        case AgentDrew(source=bytes(source)):
            return draw_action(_text(source))
        case AgentStepped(name=bytes(name), state=bytes(state)):
            return step_action(_text(name), state)
    return None


def _text(data: bytes) -> str:
    try:
        return data.decode("utf-8", "surrogatepass")
    except UnicodeDecodeError:
        return readable(data)


def difference(position: int, expected: Action, action: Action) -> Diverged:
    pairs = (
        zip(expected.detail, action.detail, strict=False) if expected.what == action.what else ()
    )
    same = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
    start = max(0, same - _EXCERPT // 2)
    return Diverged(
        f"The replay diverges at event {position}.\n"
        f"  recorded: {_shown(expected, start)}\n"
        f"  replayed: {_shown(action, start)}",
        position,
    )


def untaken(recorded: RecordedCall) -> str:
    action = _shown(recorded.action, 0)
    return f"The agent stopped early: event {recorded.position} was {action}."


def _shown(action: Action, start: int) -> str:
    excerpt = "..." * bool(start) + action.detail[start : start + _EXCERPT]
    return one_line(
        f"{action.what} {excerpt}{'...' * (len(action.detail) > start + _EXCERPT)}".strip()
    )
