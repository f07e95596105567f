"""A gateway's run as a replay needs it: each request of the agent's, and what answered it."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from blake3 import blake3

from sakshi.adapters.gateway.model_log import ADAPTER
from sakshi.pipeline.content import Identity
from sakshi.pipeline.events.model import (
    Exact,
    ModelContinued,
    ModelDeclared,
    ModelFailed,
    ModelReplied,
    ModelRequested,
)
from sakshi.pipeline.events.tool import ToolAnswered, ToolFinished, ToolRequested
from sakshi.pipeline.formats.apis.repeats import RecordedRequests, WholeRequest, options_json
from sakshi.pipeline.formats.apis.values import without
from sakshi.pipeline.formats.local.view import VIEW
from sakshi.pipeline.replay import RunState
from sakshi.pipeline.store.codec import encode

# These do not bear on the reply, and many clients give them new values each time.
_INCIDENTAL = (
    *("stream", "stream_options", "metadata", "client_metadata", "user", "safety_identifier"),
    "prompt_cache_key",
)


def settings_of(request: WholeRequest) -> bytes:
    return options_json(without(dict(request.options), *_INCIDENTAL, VIEW))


def _digest(request: WholeRequest) -> bytes:
    return blake3(encode((request.messages, settings_of(request)))).digest()


@dataclass(eq=False)
class Attempt:
    """One request to the model. An exchange is the agent's own, and those that followed denials."""

    position: int
    event: ModelRequested
    is_streamed: bool = False
    ending: ModelReplied | ModelFailed | None = None
    calls: dict[int, bool | None] = field(default_factory=dict)  # allowed; None: it never came
    asked_again: "Attempt | None" = None

    def with_the_rest(self) -> Iterator["Attempt"]:
        attempt: Attempt | None = self
        while attempt:
            yield attempt
            attempt = attempt.asked_again


class RecordedExchanges:
    """Collects them while the run is verified."""

    def __init__(self, masked: Callable[[WholeRequest], WholeRequest]) -> None:
        self.requests = RecordedRequests(masked)
        self.withheld: int | None = None  # the first event whose content a replay would need
        self.flaw = self.local_model = ""
        self.untaken: dict[int, Attempt] = {}
        self._by_digest: dict[bytes, deque[Attempt]] = {}
        self._attempts: dict[int, Attempt] = {}
        self._of_call: dict[int, Attempt] = {}

    def watch(self, run: RunState) -> None:
        position, event = run.chain.size - 1, run.event
        match event:
            case ModelDeclared(exact=Exact(), identity=Identity(name=name)):
                self.local_model = name
            case ModelRequested():
                identity = run.calls.models[event.model].identity
                is_cut = isinstance(event, ModelContinued) and event.repeats is None
                if identity is None or event.request is None or is_cut:
                    self.withheld = self.withheld or position
                elif identity.adapter != ADAPTER:
                    self.flaw = "no gateway recorded it. Use sakshi.replay in Python"
                elif not (self.withheld or self.flaw):
                    self._requested(Attempt(position, event))
            case ModelReplied(reply=None):
                self.withheld = self.withheld or position
            case ModelReplied() | ModelFailed() if event.call in self._attempts:
                self._attempts[event.call].ending = event
            case ToolRequested(cause=int(cause)) if cause in self._attempts:
                self._of_call[position] = self._attempts[cause]
                waits = position in run.broker.waiting
                self._decided(position, None if waits else position in run.broker.running)
            case ToolAnswered():
                was_dropped = event.answer == "cancelled"
                self._decided(event.call, None if was_dropped else event.decision == "allowed")
            case ToolFinished(ending="unrun"):
                self._decided(event.call, None)

    def _decided(self, call: int, allowed: bool | None) -> None:
        if call in self._of_call:
            self._of_call[call].calls[call] = allowed

    def _requested(self, attempt: Attempt) -> None:
        self._attempts[attempt.position] = attempt
        self.requests.add(attempt.position, attempt.event)
        try:
            whole = self.requests.whole(attempt.position)
        except (ValueError, RecursionError) as error:
            self.flaw = f"event {attempt.position} is malformed: {error}"
            return
        attempt.is_streamed = whole.options.get("stream") == b"true"
        if (cause := attempt.event.cause) is None:
            self.untaken[attempt.position] = attempt
            self._by_digest.setdefault(_digest(whole), deque()).append(attempt)
        elif cause < attempt.position and cause in self._attempts:
            self._attempts[cause].asked_again = attempt

    def take(self, request: WholeRequest) -> Attempt | None:
        """The earliest recorded request that is the same, and is not taken yet."""
        same = self._by_digest.get(_digest(request), deque())
        while same and same[0].position not in self.untaken:
            same.popleft()
        return self.untaken.pop(same[0].position) if same else None
