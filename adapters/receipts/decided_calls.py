"""Tying each tool call that the broker decided to the local model's reply that asked for it."""

import json
from typing import Any

from sakshi.adapters.system.masking import could_be
from sakshi.pipeline.content import ToolCall
from sakshi.pipeline.events.tool import ToolRequested
from sakshi.pipeline.formats.apis.values import without
from sakshi.pipeline.stages.broker.decisions import argument_objections
from sakshi.pipeline.stages.broker.limits import MASK
from sakshi.pipeline.stages.broker.objections import possible_decisions
from sakshi.pipeline.stages.broker.state import BrokerState
from sakshi.pipeline.stages.broker.step import call_of
from sakshi.pipeline.store.codec import readable
from sakshi.pipeline.strict_json import strictly


class DecidedCalls:
    def __init__(self) -> None:
        self._undecided: dict[int, list[ToolCall] | None] = {}  # by each local request's position
        self.first_untied: int | None = None  # a call that names no local request as its cause

    def requested(self, position: int) -> None:
        self._undecided[position] = []

    def replied(self, request: int, calls: tuple[ToolCall, ...] | None) -> None:
        """None stands for a reply that is withheld."""
        self._undecided[request] = None if calls is None else [*calls]

    def first_undecided(self) -> int | None:
        """A request whose reply has a call that was never decided."""
        return next((request for request, calls in self._undecided.items() if calls), None)

    def fault_in(self, position: int, event: ToolRequested, before: BrokerState) -> str | None:
        """Why it does not follow from its reply. A LookupError if either is withheld."""
        if event.cause not in self._undecided:
            self.first_untied = self.first_untied or position
            return None
        calls, has_name = self._undecided[event.cause], event.tool or event.name is not None
        if calls is None or event.arguments is None or not has_name:
            raise LookupError
        if (call := next((call for call in calls if _is_same(event, call)), None)) is None:
            return "the model's reply does not have this tool call"
        calls.remove(call)
        if event.decision in ("allowed", "ask") and MASK.encode() in event.arguments:
            objections = argument_objections(before, call_of(event), call.arguments)
            if {"allowed", event.decision}.isdisjoint(possible_decisions(objections)):
                return "the policy does not allow the arguments that the model wrote"
        return None


def _is_same(event: ToolRequested, call: ToolCall) -> bool:
    name = readable(call.name)
    if not (event.tool == name if event.tool else could_be(readable(event.name or b""), name)):
        return False
    try:
        return _fits(strictly(readable(event.arguments or b"")), strictly(readable(call.arguments)))
    except (ValueError, RecursionError):
        return False


def _fits(recorded: Any, written: Any) -> bool:
    """The broker's record may have a mask in place of a credential, in a text, number or name."""
    if isinstance(recorded, str) and MASK in recorded and type(written) in (int, float):
        written = json.dumps(written)
    if type(recorded) is not type(written):
        return False
    if isinstance(recorded, dict):
        same = [name for name in recorded if name in written]
        masked, hidden = ([*without(each, *same).items()] for each in (recorded, written))
        return all(_fits(recorded[name], written[name]) for name in same) and _fits(masked, hidden)
    if isinstance(recorded, list | tuple):
        return len(recorded) == len(written) and all(map(_fits, recorded, written))
    return could_be(recorded, written) if isinstance(recorded, str) else bool(recorded == written)
