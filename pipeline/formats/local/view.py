"""What the gateway adds to a local model's request (specs/local-server.md, section 2)."""

from typing import Any, Literal

import msgspec

from sakshi.pipeline.content import Message, ToolCall
from sakshi.pipeline.store.codec import Count, opaque, readable

VIEW = "$view"  # among the recorded options


class Said(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    """A message that is put back. It is never the user's or the operator's."""

    role: Literal["assistant", "tool"]
    text: str
    calls: list[tuple[str, str, str]] = []
    answers: str = ""

    @staticmethod
    def of(said: Message) -> "Said":
        calls = [(readable(c.id), readable(c.name), readable(c.arguments)) for c in said.tool_calls]
        role: Any = said.role
        return Said(role, readable(said.text), calls, readable(said.answers))

    def message(self) -> Message:
        calls = tuple(ToolCall(*map(opaque, call)) for call in self.calls)
        return Message(self.role, opaque(self.text), calls, opaque(self.answers))


class Edit(msgspec.Struct, forbid_unknown_fields=True):
    """The model reads `messages` in place of the `count` replies from place `at`."""

    at: Count
    count: Count
    messages: list[Said]


class View(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    """What the server knew of a request, beyond its messages and settings."""

    instructions: bool = False  # whether the first message is `instructions`, which is not stored
    previous: str = ""  # the stored response that it continues
    edits: list[Edit] = []
