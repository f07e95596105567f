"""Tying each tool call that the broker decided to the local model's reply that asked for it."""

from typing import Any

from sakshi.adapters.system.masking import could_be
from sakshi.pipeline.content import ToolCall
from sakshi.pipeline.events.tool import ToolRequested
from sakshi.pipeline.formats.apis.values import without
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

    def holds(self, position: int, event: ToolRequested) -> bool:
        """Whether the reply that it names has this call. A LookupError if that is withheld."""
        if event.cause not in self._undecided:
            self.first_untied = self.first_untied or position
            return True
        calls, has_name = self._undecided[event.cause], event.tool or event.name is not None
        if calls is None or event.arguments is None or not has_name:
            raise LookupError
        if (call := next((call for call in calls if _is_same(event, call)), None)) is None:
            return False
        calls.remove(call)
        return True


def _is_same(event: ToolRequested, call: ToolCall) -> bool:
    name = readable(call.name)
    if not (event.tool == name if event.tool else could_be(readable(event.name or b""), name)):
        return False
    try:
        return _fits(strictly(readable(event.arguments or b"")), strictly(readable(call.arguments)))
    except (ValueError, RecursionError):
        return False


def _fits(recorded: Any, written: Any) -> bool:
    """The broker's record may have a mask in place of a credential, in a text or a name."""
    if type(recorded) is not type(written):
        return False
    if isinstance(recorded, dict):
        same = [name for name in recorded if name in written]
        masked, hidden = ([*without(each, *same).items()] for each in (recorded, written))
        return all(_fits(recorded[name], written[name]) for name in same) and _fits(masked, hidden)
    if isinstance(recorded, list | tuple):
        return len(recorded) == len(written) and all(map(_fits, recorded, written))
    return could_be(recorded, written) if isinstance(recorded, str) else bool(recorded == written)
