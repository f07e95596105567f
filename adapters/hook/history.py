"""What a session's server must know of its run beyond the fold's state. It is read from the run."""

import json
import re
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from blake3 import blake3

from sakshi.adapters.agent.values import sorted_json
from sakshi.pipeline.content import Omitted
from sakshi.pipeline.events.conversation import ConversationTold, Speaker
from sakshi.pipeline.events.tool import PolicySet, ToolAnswered, ToolFinished, ToolRequested
from sakshi.pipeline.replay import RunState
from sakshi.pipeline.store.codec import opaque, readable

_PROMPT_ARGUMENTS = "prompt", "message"  # of the tools that schedule a turn or talk to an agent
_KEPT_PROMPTS = 1024
_SHORTEST_PROMPT = 8
_ERASED = "An earlier call was erased."  # this is not JSON, so no result is trusted after it
Fingerprints = frozenset[tuple[str, bytes]]  # each argument's name, with a hash of its value


@dataclass
class OpenCall:
    tool: str
    fingerprints: Fingerprints
    runs: bool  # or else it waits
    # Only the server that decided the call knows these.
    call_id: str = ""
    folder: str = ""


def fingerprints(arguments: bytes) -> Fingerprints:
    try:
        given: dict[str, Any] = {**json.loads(sorted_json(arguments))}
    except (ValueError, TypeError, RecursionError):
        given = {"": readable(arguments)}
    return frozenset((name, blake3(opaque(json.dumps(v))).digest()) for name, v in given.items())


class History:
    def __init__(self, policy_name: str) -> None:
        self.open_calls: dict[int, OpenCall] = {}  # those that run or wait, oldest first
        self.policy: PolicySet | None = None  # the one that last decided a call
        self.has_named_policy = False
        self.last_prompt = 0  # its position
        self.asked: set[str] = set()  # the tools whose calls a host may have put to its user
        self.denied_ids: set[str] = set()  # only the server that denied a call knows its id
        self._denied: set[tuple[str, Fingerprints]] = set()
        name = re.escape(json.dumps(policy_name, ensure_ascii=False)[1:-1].lower())
        # The whole name, which may follow a line break in JSON, or a flag such as `-o`.
        self._policy_name = re.compile(rf"(?:(?<![\w.-])(?:-\w{{1,9}})?|\\[nrt]){name}(?![\w-])")
        self._prompts = deque[str](maxlen=_KEPT_PROMPTS)

    def watch(self, run: RunState) -> None:
        event, position, broker = run.event, run.chain.size - 1, run.broker
        if isinstance(event, ToolRequested) and broker.policies[event.policy].event.enforced:
            self.policy = broker.policies[event.policy].event
        match event:
            case ToolRequested():
                arguments, tool = event.arguments or b"", event.tool or readable(event.name or b"")
                call = OpenCall(tool, fingerprints(arguments), position in broker.running)
                if not (call.runs or position in broker.waiting):
                    self._denied.add((tool, call.fingerprints))
                    return
                self.open_calls[position] = call
                approvers = broker.policies[event.policy].event.approvers
                if not call.runs and approvers and approvers.client:
                    self.asked.add(tool)
                self.has_named_policy |= bool(self._policy_name.search(readable(arguments).lower()))
                self._keep_prompts(arguments)
            case ToolFinished() | ToolAnswered() if event.call not in broker.running:
                if (ended := self.open_calls.pop(event.call, None)) and not ended.runs:
                    self._denied.add((ended.tool, ended.fingerprints))
            case ToolAnswered():
                self.open_calls[event.call].runs = True
            case ConversationTold(speaker="model"):
                self._keep_prompts(event.text or b"")
            case ConversationTold(speaker="user"):
                self.last_prompt = position

    def start_afresh(self) -> None:
        """For a run that continues the one that was watched."""
        self.policy, self.has_named_policy, self.asked = None, False, set()
        self.last_prompt = 0

    def is_models(self, prompt: str) -> bool:
        """Whether the model wrote this prompt, and the host has handed it back as the user's."""
        return any(each in prompt for each in self._prompts)

    def find(
        self, tool: str, arguments: bytes, call_id: str, is_free: Callable[[str], bool]
    ) -> tuple[int | None, bool]:
        """The open call that a result is for, or else whether it may be an allowed one, rewritten.

        A host may add an argument, as Claude Code adds the answers to a question. It is then the
        same call if that argument `is_free` of rules.
        """
        own = fingerprints(arguments)
        was_denied, fits, may_be_rewritten = (tool, own) in self._denied, [], False
        for position, each in self.open_calls.items():
            has_id = bool(call_id and each.call_id == call_id)
            is_another = (call_id and each.call_id) or call_id in self.denied_ids
            if each.tool != tool or (is_another and not has_id):
                continue
            if (is_equal := each.fingerprints == own) or has_id or (each.runs and not was_denied):
                added = own - each.fingerprints
                if each.fingerprints <= own and all(is_free(name) for name, _ in added):
                    fits.append((has_id, is_equal, each.runs, position))
                may_be_rewritten |= each.runs
        return (max(fits)[-1], False) if fits else (None, may_be_rewritten)

    def _keep_prompts(self, arguments: bytes) -> None:
        with suppress(ValueError, AttributeError):
            given: dict[str, Any] = json.loads(arguments)
            for text in map(given.get, _PROMPT_ARGUMENTS):
                if isinstance(text, str) and len(text := text.strip()) >= _SHORTEST_PROMPT:
                    self._prompts.append(text)


def told_again(run: RunState, passages: bool) -> tuple[Speaker, str] | None:
    """What this event of a closed run put in the model's context, which a resumed session keeps."""
    event, position = run.event, run.chain.size - 1
    match event:
        case ConversationTold(speaker="model", text=None):
            return "model", _ERASED
        case ConversationTold(text=bytes(text)) if passages or event.speaker != "other":
            return event.speaker, readable(text)
        case ToolRequested() if position in run.broker.running or position in run.broker.waiting:
            return "model", _ERASED if event.arguments is None else readable(event.arguments)
        case ToolFinished(result=result) if passages and result and not isinstance(result, Omitted):
            return "other", readable(result)
    return None
