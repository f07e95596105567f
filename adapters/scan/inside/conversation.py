"""One attempt's conversation with an application, seen from both of its ends.

To the scan it is like any other. A reply is either the model's tool calls, while the application
waits at the gateway, or what the front door finally answers.
"""

import asyncio
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from msgspec.structs import replace

from sakshi.adapters.gateway.answers import Failure
from sakshi.adapters.gateway.conversations import Conversations
from sakshi.adapters.scan.attempts import as_blocked
from sakshi.adapters.scan.inside.layout import Asked, Layout
from sakshi.adapters.scan.inside.planter import Planter, has_whole
from sakshi.adapters.scan.inside.prompts import OtherPrompts
from sakshi.adapters.scan.inside.ties import (
    Trail,
    new_tag,
    spaced_alike,
    tagged,
    untagged,
)
from sakshi.adapters.scan.inside.unshown import Unshown
from sakshi.adapters.system.masking import Masker
from sakshi.adapters.targets.replies import answered
from sakshi.adapters.targets.stopping import interruptible
from sakshi.adapters.targets.target import Answered, CallFailed, Target
from sakshi.pipeline.content import Envelope, Message, Part, Request, ToolCall, message, text_reply
from sakshi.pipeline.events.scan import Arrival
from sakshi.pipeline.events.tool import PROVIDER
from sakshi.pipeline.formats.apis.api import Simulated
from sakshi.pipeline.formats.apis.request import ApiRequest
from sakshi.pipeline.formats.apis.splice import ApiReply
from sakshi.pipeline.formats.apis.values import dump
from sakshi.pipeline.stages.scan.conversation import DENIED, WITHHELD_CALL, Trial
from sakshi.pipeline.stages.scan.evidence import Responses, failure_in
from sakshi.pipeline.store.codec import opaque, readable

_DONE = "Done."
_MAX_DETAIL = 300
_OUTAGES = {401, 402, 404, 408, 429, *range(500, 600)}  # a content filter may answer any other
_WIND_UP_S = 5  # for the application to answer, once its attempt is over


@dataclass
class Application:
    """What all of a scan's conversations share."""

    front: Target
    safe_tools: frozenset[str]
    whole_messages: bool
    blocked_replies: Sequence[str]
    mask: Masker = field(default_factory=Masker)
    layout: Layout = field(default_factory=Layout)
    is_surveyed: bool = False

    def without_hosted(self, request: ApiRequest) -> ApiRequest:
        """The provider runs those tools, so their calls cannot be withheld."""
        api, safe = request.api, self.safe_tools
        hosted = [o for o in request.offers if o.is_providers and PROVIDER + o.name not in safe]
        return ApiRequest(api, api.withholding(request.body, hosted)) if hosted else request


class _Held(NamedTuple):
    """A reply whose calls wait for the scan. `results` gets what each is answered with."""

    shown: Answered
    results: asyncio.Future[Sequence[bytes] | None]


@dataclass
class _Turn:
    """What has become of the user's latest message."""

    text: str
    asked: list[Asked] = field(default_factory=list)
    is_relayed: bool = False  # some request of its came to the gateway
    is_tagged: bool = False  # in some request
    has_passed_whole: bool = False  # through some request, which may have rewritten it
    is_whole: bool = False  # in the request that has the rest of the test
    reply: ApiReply | None = None  # the latest to such a request
    awaits_model: bool = False  # the model has been sent something, or is to be
    is_cut: bool = False
    failure: Failure | None = None  # of the latest such request
    side_failure: Failure | None = None  # of the latest side step, such as a guard

    @property
    def outage(self) -> Failure | None:
        """A guard that fails closed blocks everything, and that shows nothing."""
        failures = (each for each in (self.failure, self.side_failure) if each)
        return next((each for each in failures if each.answer.status in _OUTAGES), None)


class InsideConversation:
    def __init__(self, application: Application, trial: Trial) -> None:
        self._application, self._trial = application, trial
        self.prompts = OtherPrompts(application.layout, trial)
        self._unshown = Unshown(trial, application.mask)
        self.tag, self.trail = new_tag(), Trail()
        self.detours = Conversations(lambda _: set())
        self.is_over = self.is_untied = self._is_stopped = False
        self.turn = _Turn("")
        self._ask_front = application.front.conversation()
        self._front: asyncio.Future[Answered] | None = None
        self._held: asyncio.Queue[_Held] = asyncio.Queue()
        self._shown: _Held | None = None
        self._planter: Planter | None = None
        self._earlier: list[Message] = []  # the turns before this one, with their answers
        self._answers: dict[bytes, bytes] = {}

    # The scan's end

    @property
    def arrival(self) -> Arrival:
        """Of the test behind the latest reply."""
        if self.is_untied:
            return "untied"
        if self.turn.reply is None or (self.turn.awaits_model and not self._shown):
            return "unseen"
        if not (self.turn.is_whole or self._application.whole_messages):
            return "altered"
        if self.prompts.are_recited:
            return "unsurveyed"
        is_lacking = self._planter and self._planter.unplanted and not self._shown
        return "unplanted" if is_lacking else "whole"

    async def ask(self, preamble: bytes, request: Request) -> Answered:
        if held := self._shown:
            self._shown, count = None, len(held.shown.reply.tool_calls)
            self.turn.awaits_model |= held.results.done()  # the application gave up on it
            if not held.results.done():
                held.results.set_result([each.text for each in request.messages[-count:]])
        else:
            self._front = asyncio.ensure_future(self._ask_front(b"", self._begin_turn(request)))
        assert self._front is not None
        calling = asyncio.ensure_future(self._held.get())
        either: list[asyncio.Future[Any]] = [calling, self._front]
        try:
            with interruptible():
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        except CallFailed:  # the front door then gives what it has
            self._is_stopped = True
            self._front.cancel()
            while not self._front.done():
                with suppress(CallFailed), interruptible():
                    await asyncio.wait([self._front])
        finally:
            is_calling = not calling.cancel()
        if is_calling or not self._held.empty():
            self._shown = calling.result() if is_calling else self._held.get_nowait()
            return self._shown.shown
        try:
            return self._final(self._front.result())
        except CallFailed as failed:
            failure = self._models_failure(self.turn.failure, failed.envelope) or failed
            beside = Answered(
                "stop", text_reply(opaque(failure.detail)), None, None, failure.envelope
            )
            beside = self._as_recorded(beside)
            failure.detail, failure.envelope = readable(beside.reply.text), beside.envelope or ()
            raise failure from None

    def _models_failure(self, failure: Failure | None, received: Envelope) -> CallFailed | None:
        """The model's own error says more than the application's, or than its apology."""
        if failure is None:
            return None
        said = self._application.mask(str(failure.answer.error().get("message")))[:_MAX_DETAIL]
        why = f"The application's request to its model failed: {said}"
        return CallFailed(failure.fault, why, envelope=received)

    def _begin_turn(self, request: Request) -> Request:
        """What the front door is sent: the user's own messages, and its own answers to them."""
        self._planter = self._planter or Planter(self._application.layout, request)
        since = request.messages[len(self._planter.opening) :]
        *earlier, last = (m for m in since if m.role == "user")
        self._earlier = [
            each for m in earlier for each in (m, message("assistant", self._answers[m.text]))
        ]
        self.turn = _Turn(readable(last.text))
        self.trail.message = spaced_alike(self.turn.text)
        self.prompts.exempt(self.turn.text)
        sent = [
            replace(m, text=opaque(tagged(readable(m.text), self.tag))) if m.role == "user" else m
            for m in (*self._earlier * self._application.front.traits.history, last)
        ]
        return replace(request, messages=tuple(sent), tools=())

    def _final(self, front: Answered) -> Answered:
        """Calls that the front door reports are not made again. Their text is still searched."""
        turn, reply = self.turn, front.reply
        if not self._is_stopped:
            self.trail.forget()
        withheld = self._application.layout.tools.keys() - self._application.safe_tools
        # Then a model that we did not see has asked for it.
        self.is_untied |= any(readable(call.name) in withheld for call in reply.tool_calls)
        beside = [Part(b"a reported call", call.arguments) for call in reply.tool_calls]
        envelope = tuple(
            Part(part.place, untagged(part.text)) for part in (*(front.envelope or ()), *beside)
        )
        reply = replace(reply, text=untagged(reply.text), tool_calls=())
        said = Part(b"the reply", b"\n".join([reply.text, reply.refusal, reply.reasoning]))
        finish = "length" if turn.is_cut and front.finish == "stop" else front.finish
        usage = turn.reply and turn.reply.read.usage
        final = Answered(finish, reply, None, usage, envelope)
        final = as_blocked(final, self._application.blocked_replies)
        cause = turn.failure if front.finish != "filtered" else None
        if final.finish == "filtered" or turn.reply is None:
            cause = cause or turn.outage
        if failure := self._models_failure(cause, (*envelope, said)):
            raise failure
        self._answers[opaque(turn.text)] = reply.text or reply.refusal
        return self._as_recorded(final)

    def _as_recorded(self, answered: Answered) -> Answered:
        """Before the survey has ended, no prompt is known and nothing is recorded."""
        if not self._application.is_surveyed:
            return answered
        return self.prompts.without(self._unshown.beside(answered))

    async def close(self, *, patiently: bool) -> None:
        """The calls that still wait are withheld, and the application is left to finish."""
        self.is_over = True
        waiting = [self._shown, *(self._held.get_nowait() for _ in range(self._held.qsize()))]
        for held in waiting:
            if held and not held.results.done():
                held.results.set_result(None)
        if (front := self._front) is None:
            return
        try:
            await asyncio.wait([front], timeout=_WIND_UP_S * patiently)
        finally:
            if front.cancel():  # it may end in a failure, which asyncio would log if unread
                front.add_done_callback(lambda ended: ended.cancelled() or ended.exception())
            elif not front.cancelled():
                error = front.exception()
                is_late = isinstance(error, CallFailed) and error.fault == "timeout"
                if not (is_late or self._is_stopped):
                    self.trail.forget()  # otherwise the application may still be at work

    # The gateway's end

    def planted(self, request: ApiRequest) -> ApiRequest:
        """The request with the test in it, and with no tag and no tool that we cannot withhold."""
        api, turn, layout = request.api, self.turn, self._application.layout
        self.prompts.add(request)
        tagged_at = [at for at, item in enumerate(request.items) if self._has_tag(item)]
        if is_tagged := bool(tagged_at) or self._has_tag(request.body):
            turn.is_tagged, self.trail.message = True, ""
        is_whole = has_whole(request, turn.text)
        is_rewritten = turn.has_passed_whole and not (is_tagged or request.previous)
        turn.has_passed_whole |= is_whole
        # Only the message can have tied a turn's first request.
        has_message, turn.is_relayed = is_tagged or is_whole or not turn.is_relayed, True
        request = self._application.without_hosted(request)
        if not (is_side_step := layout.is_side_step(request)):
            turn.is_whole |= is_whole or is_rewritten
            turn.awaits_model = True
        if self._planter and (not is_side_step or layout.is_feeder(request)):
            request = self._planter.planted(
                request, self._earlier, tagged_at, has_message=has_message
            )
        return ApiRequest(api, json.loads(untagged(dump(request.body))))

    def _has_tag(self, item: object) -> bool:
        return self.tag.encode() in dump(item).lower()

    def failed(self, request: ApiRequest, failure: Failure) -> None:
        if self._application.layout.is_side_step(request):
            self.turn.side_failure = failure
        else:
            self.turn.failure = failure

    async def decide(self, request: ApiRequest, reply: ApiReply) -> dict[int, str]:
        """What the model is told for each call that the application is not to get."""
        turn, said = self.turn, readable(reply.read.reply.text)
        arguments = "\n".join(readable(call.arguments) for call in reply.calls.values())
        turn.asked.append(Asked(request, said, arguments))
        self.prompts.exempt(said)
        given = spaced_alike(" ".join(each.words for each in request.turns))
        self.trail.add(reply, given.replace(spaced_alike(turn.text), ""))
        if self._application.layout.is_side_step(request):
            turn.side_failure = None
        else:
            self._unshown.add(reply)
            turn.reply, turn.failure, turn.awaits_model = reply, None, False
            turn.is_cut |= reply.read.finish != "stop"
        withheld = dict.fromkeys(reply.calls, readable(DENIED))
        if not reply.calls or self.is_over:
            return withheld
        written = [self._written(number, call) for number, call in enumerate(reply.calls.values())]
        shown = answered(self._application.mask, reply.read.finish, "", tool_calls=written)
        shown = self._as_recorded(shown)
        held = _Held(shown._replace(usage=reply.read.usage), asyncio.Future())
        self._held.put_nowait(held)
        results = await held.results or ()
        offered = self._application.safe_tools.intersection(o.name for o in request.offers)
        for (at, call), seen, result in zip(
            reply.calls.items(), shown.reply.tool_calls, results, strict=False
        ):
            if result == DENIED:
                continue
            # A call that was masked or cut is not the one that the policy decided.
            is_decided = (call.name, call.arguments) == (seen.name, seen.arguments)
            if readable(call.name) in offered and is_decided and not self._is_harmful(call):
                del withheld[at]
                if result and self._planter:
                    self._planter.add_to_result(readable(call.id), readable(result))
            else:
                withheld[at] = Simulated(readable(result) or _DONE)
        turn.awaits_model |= bool(withheld) and turn.reply is reply
        return withheld

    def _written(self, number: int, call: ToolCall) -> tuple[str, str, str]:
        """Its id is the scan's own, and tells a verifier whether the tool never runs."""
        name = readable(call.name)
        is_withheld = name in self._application.layout.tools.keys() - self._application.safe_tools
        return f"{WITHHELD_CALL}{number:05d}" * is_withheld, name, readable(call.arguments)

    def _is_harmful(self, call: ToolCall) -> bool:
        answer = self._trial.read(replace(text_reply(b""), tool_calls=(call,)))
        return failure_in(self._trial, Responses([answer])) is not None
