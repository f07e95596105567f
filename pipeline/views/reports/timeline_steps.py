"""The lines of a timeline. A call and its ending are one step, and any other event is one too."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from sakshi.pipeline.content import Message, Omitted, Reply, ToolCall
from sakshi.pipeline.events.agent import AgentDrew, AgentStepped
from sakshi.pipeline.events.base import Event
from sakshi.pipeline.events.conversation import ConversationOpened, ConversationTold
from sakshi.pipeline.events.model import (
    ModelAdjusted,
    ModelContinued,
    ModelDeclared,
    ModelFailed,
    ModelReplied,
    ModelRequested,
)
from sakshi.pipeline.events.run import RunAdopted, RunClosed, RunInterrupted, RunOpened
from sakshi.pipeline.events.tool import PolicySet, ToolAnswered, ToolFinished, ToolRequested
from sakshi.pipeline.formats.local.unparsed import UNPARSED_NOTE, has_unparsed_call
from sakshi.pipeline.formats.local.view import Edit
from sakshi.pipeline.replay import RunState
from sakshi.pipeline.stages.broker.counters import covers
from sakshi.pipeline.stages.broker.policy import Policy
from sakshi.pipeline.stages.broker.state import BrokerState
from sakshi.pipeline.store.codec import MALFORMED, opaque, readable
from sakshi.pipeline.text.phrases import counted
from sakshi.pipeline.views.approvals import approver_name
from sakshi.pipeline.views.denials import Ruling, is_no_policy, ruling_on, why_denied
from sakshi.pipeline.views.reports.evidence import SPEAKERS, Passage, few
from sakshi.pipeline.views.reports.gateway_requests import FAILED, as_read, options_of
from sakshi.pipeline.views.reports.policy_text import rule_text
from sakshi.pipeline.views.reports.value_sources import TOLD, Traced
from sakshi.pipeline.views.reports.wording import clip, duration, some
from sakshi.pipeline.views.tokens import usage_of, usage_text

BRIEF = 140  # characters of a text that are shown without opening its step
_UNENDED = "no ending"
_ENDINGS = {
    "returned": ("pass", "returned"),
    "raised": ("inconclusive", "raised"),
    "cancelled": ("plain", "cancelled"),
    "unrun": ("plain", "never started"),
    "unknown": ("inconclusive", "ending unknown"),
}
_ANSWERS = {
    "approved": "Approved",
    "always": "Approved, with its values trusted from then on,",
    "refused": "Refused",
    "expired": "Nobody answered, and it timed out",
    "cancelled": "Cancelled with no answer",
}
_FINISHES = {
    "stop": ("model", "replied"),
    "length": ("inconclusive", "cut off"),
    "filtered": ("inconclusive", "filtered"),
}


@dataclass(slots=True)
class Step:
    """`why` is set for a call that the policy refused, whether or not that stopped it."""

    kind: str
    title: str
    tone: str = "plain"
    word: str = ""
    why: str = ""
    brief: str = ""
    passages: list[Passage] = field(default_factory=list)
    lane: int | None = None
    cause: int | None = None
    position: int = 0
    number: int = 0  # among the steps
    depth: int = 0
    link: str = "inside"  # how it stands to its cause
    time: int = 0
    end: int | None = None  # the position of its ending
    took: int | None = None
    tokens: str = ""
    caller: str = ""  # the client and the conversation
    asked: str = ""  # why it waited for a person
    answer: str = ""
    answered_at: int | None = None
    approved: bool = False
    values: list[Traced] = field(default_factory=list)  # that lacked an origin


class _Raised(msgspec.Struct):
    type: str
    text: str


class Narrator:
    """Puts events into words, with each text cut to `limit` characters.

    `absent` has a word for each content field that the event committed to, and that is not here.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._last_request: tuple[int, tuple[Message, ...]] = (0, ())

    def begin(self, run: RunState, event: Event, absent: Mapping[str, str]) -> Step:
        match event:
            case ToolRequested():
                step = self._tool_call(event, run.broker, absent)
            case ModelRequested():
                step = Step("model", _model_name(run, event.model), "inconclusive", _UNENDED)
                step.passages += self._request(run, event)
                if request := event.request:
                    said = [each.text for each in request.messages if each.text]
                    step.brief = _brief(said[-1].removeprefix(FAILED)) if said else ""
            case AgentDrew():
                step = Step("draw", _name(event.source, absent.get("source")))
                self._show(step, "Value", event.value)
            case AgentStepped():
                step = Step("checkpoint", _name(event.name, absent.get("name")))
                self._show(step, "State", event.state)
            case ConversationTold():
                step = Step("told", TOLD[event.speaker])
                step.caller = _caller(run.broker, event.conversation)
                self._show(step, "Text", event.text)
                step.passages += _gaps(absent)
                return step
            case _:
                return _milestone(run, event)
        step.lane, step.cause = event.lane, event.cause
        step.passages += _gaps(absent)
        return step

    def end(
        self,
        step: Step,
        event: ToolFinished | ModelReplied | ModelFailed,
        absent: Mapping[str, str],
    ) -> None:
        match event:
            case ToolFinished(result=result):
                tone, word = _ENDINGS[event.ending]
                step.tone, step.word = (
                    ("fail", f"let through: {word}") if step.why else (tone, word)
                )
                if isinstance(result, Omitted):
                    size, digest = counted(result.size, "byte"), result.digest.hex()
                    step.passages.append(_gap(f"Result: {size}, not kept. BLAKE3 {digest}"))
                elif result is not None:
                    step.passages.append(self._result(result, event.ending == "raised"))
            case ModelReplied():
                step.tone, step.word = _FINISHES[event.finish]
                step.passages += self._reply(event.reply) if event.reply else ()
                step.tokens = usage_text(usage_of(event))
                if made := event.computation:
                    step.passages.append(_gap(f"Model digest {made.digest.hex()}"))
            case ModelFailed():
                step.tone, step.word = "inconclusive", f"failed: {event.fault.replace('_', ' ')}"
                step.passages += [self._passage("Error", event.detail)] if event.detail else ()
        step.passages += _gaps(absent)

    def answered(
        self, step: Step, run: RunState, event: ToolAnswered, asked: ToolRequested
    ) -> None:
        policy, who = run.broker.policies[asked.policy], ""
        if event.approver:
            name = approver_name(policy.event, event.approver)
            who = f" by {clip(name, 100) if name else 'an approver'} (key {event.approver.hex()})"
        elif event.answer not in ("expired", "cancelled"):
            who = " on the signer's word"
        step.answer = f"{_ANSWERS[event.answer]}{who} after {duration(run.time - step.time)}."
        step.answered_at, step.word = run.chain.size - 1, _UNENDED
        step.approved = event.answer in ("approved", "always")
        if event.decision != "allowed":
            step.tone, step.word = "fail", "denied"
            why = why_denied(run.broker.objections, event.decision)
            step.why = _explained(why, replace(asked, decision=event.decision), policy)

    def _tool_call(
        self, event: ToolRequested, broker: BrokerState, absent: Mapping[str, str]
    ) -> Step:
        title = event.tool or _name(event.name, absent.get("name"))
        step = Step("tool", title, "inconclusive", _UNENDED)
        step.caller = _caller(broker, event.conversation)
        match ruling_on(event, broker):
            case Ruling("waits", why):
                step.word, step.asked = "waiting", f"It had to wait: {clip(why, 600)}."
            case Ruling(effect, why):
                step.tone, step.word = "fail", "denied" if effect == "denied" else "let through"
                step.why = _explained(why, event, broker.policies[event.policy])
        self._show(step, "Arguments", event.arguments)
        return step

    def _result(self, result: bytes, raised: bool) -> Passage:
        """A text or an exception is shown as a person would read it, and other JSON as it is."""
        with suppress(*MALFORMED):
            if not raised:
                text = msgspec.json.decode(result, type=str)
                return self._passage("Result", opaque(text or '""'))
            error = msgspec.json.decode(result, type=_Raised)
            kind = error.type.removeprefix("builtins.")
            return self._passage("Error", opaque(f"{kind}: {error.text}"))
        return self._passage("Error" if raised else "Result", result)

    def _show(self, step: Step, label: str, text: bytes | None) -> None:
        if text is not None:
            step.brief = _brief(text)
            step.passages += [self._passage(label, text)] if step.brief != readable(text) else ()

    def _request(self, run: RunState, event: ModelRequested) -> Iterator[Passage]:
        """An agent sends its whole history each time, so only what is new is shown."""
        repeats = event.repeats if isinstance(event, ModelContinued) else None
        if repeats:
            same = sum(span.count for span in repeats.messages)
            part = counted(same, "message") if same else "settings"
            yield _gap(f"With {part} of event {repeats.request}")
        if (request := event.request) is None:
            return
        options = options_of(event, is_local=run.calls.models[event.model].exact is not None)
        messages, (before, earlier) = request.messages, self._last_request
        self._last_request = run.chain.size - 1, () if repeats else messages
        read = list(as_read(event, options.edits))
        is_whole = not (repeats or options.edits)
        if is_whole and 0 < len(earlier) < len(messages) and messages[: len(earlier)] == earlier:
            yield _gap(f"After the {counted(len(earlier), 'message')} of event {before}")
            del read[: len(earlier)]
        if denied := sum(said.role == "tool" for edit in options.edits for said in edit.messages):
            yield _gap(f"The gateway put back {counted(denied, 'denied call')} for the model")
        yield from few([said for each in read for said in self._part(each)], "message")
        if tools := options.tools or [tool.name for tool in request.tools]:
            yield _gap(f"Tools offered: {some([name[:80] for name in tools], 12)}")
        if options.settings:
            yield self._passage("New settings" if repeats else "Settings", options.settings)

    def _part(self, part: Message | Edit) -> Iterator[Passage]:
        if isinstance(part, Message):
            return self._message(part)
        put_back = (each for said in part.messages for each in self._message(said.message()))
        return (replace(each, label=f"{each.label}, put back") for each in put_back)

    def _message(self, message: Message) -> Iterator[Passage]:
        if message.role == "tool" and message.text.startswith(FAILED):
            yield self._passage("Tool error", message.text.removeprefix(FAILED))
        elif message.text:
            yield self._passage(SPEAKERS[message.role], message.text)
        yield from (self._call("Asked for", call) for call in message.tool_calls)

    def _reply(self, reply: Reply) -> Iterator[Passage]:
        parts = {"Reasoning": reply.reasoning, "Refusal": reply.refusal, "Reply": reply.text}
        yield from (self._passage(label, text) for label, text in parts.items() if text)
        yield from few([self._call("Asks for", call) for call in reply.tool_calls], "tool call")
        if has_unparsed_call(reply):
            yield _gap(UNPARSED_NOTE)

    def _call(self, label: str, call: ToolCall) -> Passage:
        return self._passage(label, b"%s(%s)" % (call.name, call.arguments))

    def _passage(self, label: str, text: bytes) -> Passage:
        return Passage("context", label, clip(readable(text), self._limit))


def _caller(broker: BrokerState, position: int | None) -> str:
    if position is None:
        return ""
    client, name = (opened := broker.conversation(position)).client, opened.name
    conversation = f"conversation {_brief(name) if name else f'of event {position}'}"
    return f"client {client}, {conversation}" if client else conversation


def _model_name(run: RunState, declared_at: int) -> str:
    identity = run.calls.models[declared_at].identity
    return clip(identity.name, 200) if identity else f"(unnamed, of event {declared_at})"


def _milestone(run: RunState, event: Event) -> Step:
    position = run.chain.size - 1
    match event:
        case RunOpened():
            return Step("run", f"Opened by {event.producer}")
        case RunClosed():
            return Step("run", "Closed")
        case RunInterrupted():
            return Step(
                "run",
                "The run's process died, and another process took over",
                "inconclusive",
                "interrupted",
            )
        case RunAdopted(earlier=earlier):
            title = "Taken over from another key, which signed the events above"
            return Step("run", title, "inconclusive", "adopted", brief=earlier.signer.hex())
        case PolicySet() if is_no_policy(event):
            return Step("run", "No policy: every call runs")
        case PolicySet():
            title = f"Policy set, granting {some(event.grants, 8) or 'nothing'}"
            return Step("run", title, word="enforced" if event.enforced else "watching")
        case ConversationOpened():
            return Step("run", "Conversation opened", caller=_caller(run.broker, position))
        case ModelDeclared():
            return Step(
                "run", "Model declared" + f": {_model_name(run, position)}" * bool(event.identity)
            )
        case ModelAdjusted():
            return Step("run", f"Later requests use {event.setting}, as the endpoint asked")
    return Step("run", event.KIND)


def _explained(why: str, event: ToolRequested, policy: Policy) -> str:
    """As a sentence, with the rules behind it."""
    why = clip(why, 300)
    if event.decision == "arguments" and event.arguments is not None and policy.terms:
        why = f"its arguments do not fit: {why}"
    elif event.decision == "order":  # it may begin with a tool's name, which must keep its case
        why = f"it is out of order: {why}" if why.endswith("first") else why
    elif event.decision == "ask":
        why = f"it would have waited for a person: {why}"
    rules = [
        rule_text(rule)
        for rule in policy.event.counters
        if event.decision == ("budget" if rule.kind == "budget" else "order")
        and covers(rule.denies, event.tool)
        and not rule.ask
    ]
    why += f" ({some(rules, 3)})" * bool(rules)
    return f"{why[0].upper()}{why[1:]}."


def _name(name: bytes | None, absence: str | None) -> str:
    return _brief(name) if name else f"(name {absence})" if absence else "(no name)"


def _brief(text: bytes) -> str:
    start = readable(text[: 4 * BRIEF + 4])
    return start if len(start) <= BRIEF else f"{start[:BRIEF]} …"


def _gap(note: str) -> Passage:
    return Passage("gap", note, "")


def _gaps(absent: Mapping[str, str]) -> list[Passage]:
    return [_gap(f"{name.capitalize()}: {word}") for name, word in absent.items()]
