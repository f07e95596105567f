"""A conversation for each LangGraph thread, and telling the gate what its model was given."""

import asyncio
import json
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from langchain_core.messages import BaseMessage, ToolCall, ToolMessage

from sakshi.adapters.agent.questions import Approve
from sakshi.adapters.agent.run import Arguments, Run, ToolGate
from sakshi.adapters.agent.values import arguments_to_json, to_json
from sakshi.adapters.config.policy import LoadedPolicy
from sakshi.adapters.integrations.langgraph.binding import RunBinding
from sakshi.adapters.integrations.langgraph.checkpoints import Checkpoints
from sakshi.adapters.integrations.langgraph.faults import escalate_faults
from sakshi.adapters.integrations.langgraph.history import calls_made, is_denial
from sakshi.adapters.integrations.langgraph.interrupts import AskByInterrupt
from sakshi.adapters.integrations.langgraph.invocations import (
    Invocation,
    continued_with,
    current_invocation,
)
from sakshi.adapters.integrations.langgraph.messages import role_of
from sakshi.adapters.integrations.langgraph.speakers import Said, is_summary, messages_in
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.stages.broker.texts import texts_in

_PART = 1 << 20  # characters in one event
_WORDS, _CALLS = "words", "calls"
# Arguments that are not JSON could have held anything, so no later result is a source.
_HIDDEN_CALLS = Said("model", "A summary hides earlier calls.")


@dataclass
class _Thread:
    """What one run has seen of one thread."""

    seen: set[int] = field(default_factory=set)
    asked: set[str | None] = field(default_factory=set)  # the ids of its calls in this run
    earlier: frozenset[str] = frozenset()  # the tools that it called before this run
    restored: set[int] = field(default_factory=set)  # the checkpointers whose notes were read
    ran: list[tuple[str, str, str]] = field(default_factory=list)  # each tool, and `_as_sent`
    noted: dict[int, int] = field(default_factory=dict)  # how many of those each checkpointer has
    has_called: bool = False
    lock: threading.Lock = field(default_factory=threading.Lock)

    def is_new(self, role: str, text: str) -> bool:
        known = (key := hash((role, text))) in self.seen
        self.seen.add(key)
        return not known


class Conversations:
    def __init__(self, binding: RunBinding, policy: LoadedPolicy, approve: Approve | None) -> None:
        self.instructions: list[str] = []  # the operator's, in every conversation
        self._binding, self._policy, self._approve = binding, policy, approve
        self._threads: WeakKeyDictionary[Run, dict[str | None, _Thread]] = WeakKeyDictionary()
        approvers = policy.event.approvers
        by_client = approvers and approvers.client and policy.asks and policy.event.enforced
        self._timeout_s = approvers.timeout_s if approvers else 0
        self.interrupts = bool(by_client) and approve is None
        self._has_keys = bool(approvers and approvers.keys)
        self._needs_words = policy.needs_words
        self._needs_echoes = any(json.loads(policy.event.sources or b"{}").values())
        self._needs_history = (
            self._needs_words
            or self._needs_echoes
            or any(rule.kind == "order" and rule.limit for rule in policy.event.counters)
            or any(limit.after for limit in policy.every_limit)
        )

    def set_policy(self, run: Run) -> None:
        """Whether there is a checkpointer to interrupt with is known only once a graph runs."""
        run.gate(self._policy, approve=_never if self.interrupts else self._approve)

    def gate(self, call: ToolCall, arguments: Arguments) -> ToolGate:
        run, name, approve = self._binding.current(), current_invocation().thread, self._approve
        if self.interrupts and (checkpoints := Checkpoints()):
            approve = AskByInterrupt(checkpoints, call, arguments, self._timeout_s)
        elif self.interrupts and not run.replaying and not self._has_keys:
            raise UsageError(
                "The policy asks a person through LangGraph's interrupt, which needs a "
                "checkpointer, so nobody could answer. Give the graph one, as in "
                "checkpointer=InMemorySaver(), or give the gate a callback: Gate(approve=...)."
            )
        earlier = self._thread(run, name).earlier
        return run.gate(self._policy, conversation=name, approve=approve, earlier=earlier)

    def hear(self, messages: Sequence[BaseMessage], prompt: str = "") -> None:
        """Tell the gate of what is new in `messages`. `prompt` is the agent's own system prompt."""
        with escalate_faults():
            self._hear(messages, prompt, Checkpoints())

    async def ahear(self, messages: Sequence[BaseMessage], prompt: str = "") -> None:
        with escalate_faults():
            if self._listens():  # it may read the checkpointer
                await asyncio.to_thread(self._hear, messages, prompt, Checkpoints())

    def replied(self, messages: Sequence[BaseMessage]) -> None:
        """A result of one of these calls is not from an earlier run, whoever makes it."""
        if self._listens():
            thread = self._thread(self._binding.current(), current_invocation().thread)
            for call in (c for m in messages for c in getattr(m, "tool_calls", ())):
                thread.asked.add(call["id"])
                thread.is_new(*_as_sent(call))

    def running(self, tool: str, call: ToolCall) -> None:
        if self._listens():
            thread = self._thread(self._binding.current(), current_invocation().thread)
            name, arguments = _as_sent(call)
            thread.ran.append((tool, name, arguments if self._needs_echoes else ""))

    def returned(self, result: object) -> None:
        """A call's result is on the record already."""
        if self._listens():
            thread = self._thread(self._binding.current(), current_invocation().thread)
            thread.has_called = True
            messages = [result] if isinstance(result, ToolMessage) else messages_in(result)
            for message in (each for each in messages if isinstance(each, ToolMessage)):
                thread.is_new(_role(message), str(message.text))

    def _listens(self) -> bool:
        return self._needs_history and not self._binding.replaying

    def _thread(self, run: Run, name: str | None) -> _Thread:
        return self._threads.setdefault(run, {}).setdefault(name, _Thread())

    def _hear(self, messages: Sequence[BaseMessage], prompt: str, saved: Checkpoints) -> None:
        if not self._listens():
            return
        run, invocation = self._binding.current(), current_invocation()
        thread = self._thread(run, invocation.thread)
        with thread.lock:  # a parallel call must not be decided before all of this is told
            own = [Said("system", text) for text in (*self.instructions, prompt)]
            if self._needs_words and invocation.by_application and saved.are_of(invocation.thread):
                own += _earlier_words(thread, invocation, saved)
            told = [said for said in (*own, *invocation.said) if thread.is_new(*said)]
            if saved.are_of(invocation.thread):
                told += _earlier_calls(thread, saved)
            if self._needs_echoes:
                told += _earlier_arguments(thread, messages)
            for message in messages:
                role, text = _role(message), str(message.text)
                if role != "assistant" and thread.is_new(role, text):
                    told.append(Said("other", "\n".join(texts_in(to_json(text)))))
                    thread.earlier |= {*self._called_before(thread, message)}
            if told := [said for said in told if self._needs_words or said.speaker == "model"]:
                gate = run.gate(self._policy, conversation=invocation.thread, approve=_never)
                for speaker, text in told:
                    size = len(text) if speaker == "model" else _PART  # JSON cannot be cut
                    for start in range(0, len(text), size):
                        gate.tell(speaker, text[start : start + size])

    def _called_before(self, thread: _Thread, message: BaseMessage) -> Iterator[str]:
        """The tools that a message from before this run shows to have run, or may hide."""
        if isinstance(message, ToolMessage):
            if not is_denial(message) and message.tool_call_id not in thread.asked:
                yield from [message.name] if message.name else self._policy.event.grants
        elif is_summary(message) and not thread.has_called:  # by then the whole state was seen
            yield from self._policy.event.grants


def _earlier_words(thread: _Thread, invocation: Invocation, saved: Checkpoints) -> list[Said]:
    """Notes this turn's words, and gives those of earlier runs.

    A thread's saved inputs will not do, since any graph with its id and checkpointer adds to them.
    """
    notes = [] if saved.identity in thread.restored else saved.notes(_WORDS)
    if invocation.said and saved.identity not in invocation.saved_in:
        saved.save_note(_WORDS, list(map(list, invocation.said)))
    thread.restored.add(saved.identity)
    invocation.saved_in.add(saved.identity)
    return [Said(*said) for note in notes for said in note or ()]


def _earlier_calls(thread: _Thread, saved: Checkpoints) -> Iterator[Said]:
    """Notes this run's new calls, and takes up those of earlier runs.

    The messages lack the calls that were deleted from them, and those of sub-agents.
    """
    for note in () if saved.identity in thread.noted else saved.notes(_CALLS):
        for tool, name, arguments in note or ():
            thread.earlier |= {tool}
            if arguments and thread.is_new(name, arguments):
                yield Said("model", arguments)
    done = thread.noted.setdefault(saved.identity, 0)
    if new := thread.ran[done:]:
        saved.save_note(_CALLS, list(map(list, new)))
        thread.noted[saved.identity] += len(new)


def _earlier_arguments(thread: _Thread, messages: Sequence[BaseMessage]) -> Iterator[Said]:
    """What the model gave to tools before this run is no source when one hands it back."""
    for call in calls_made(messages, is_resumed=continued_with() is not None):
        name, arguments = _as_sent(call)
        if thread.is_new(name, arguments):
            yield Said("model", arguments)
    if not thread.has_called and any(map(is_summary, messages)) and thread.is_new(*_HIDDEN_CALLS):
        yield _HIDDEN_CALLS


def _as_sent(call: ToolCall) -> tuple[str, str]:
    return f"call {call['id']} {call['name']}", arguments_to_json(call["args"]).decode()


def _role(message: BaseMessage) -> str:
    return f"tool {message.tool_call_id}" if isinstance(message, ToolMessage) else role_of(message)


def _never(_: object) -> None:
    """Stands for a prompt where no call is made."""
