"""The messages of a request, in one shape for every API."""

import json
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import count, groupby
from typing import Any, NamedTuple, TypeVar

from blake3 import blake3
from msgspec.structs import replace

from sakshi.pipeline.content import Message, Role, ToolCall, message
from sakshi.pipeline.formats.apis.values import Json, dump, objects_of, text_of, without
from sakshi.pipeline.formats.apis.whole_reply import provider_tool_of
from sakshi.pipeline.store.codec import opaque, readable

T = TypeVar("T")
MAX_PART = 1 << 20  # of an image or a file that is recorded whole
_TEXTS = ("text", "input_text", "output_text")
_ROLES: dict[Any, Role] = {"user": "user", "assistant": "assistant", "tool": "tool"}
_ROLES |= {"system": "system", "developer": "system", "function": "tool"}
# How OpenAI's Agents SDK begins a tool's error, and how Pydantic AI and LangGraph end one.
_ERROR_START = "An error occurred while running the tool."
_ERROR_ENDS = (
    "\n\nFix the errors and try again.",
    "\n Please fix your mistakes.",
    "\n Please fix the error and try again.",
)


class Turn(NamedTuple):
    """`message` is what is recorded. Where there is more than text, its text is JSON."""

    message: Message
    words: str = ""  # its text parts alone
    attached: str = ""  # the text within its other parts, such as a document
    is_marked_failed: bool = False  # a tool's result that its API marks as an error
    refers_to: str = ""  # the id of an item that the provider holds, and that it stands for
    is_reference: bool = False  # whether it has nothing but that id
    provider_tools: tuple[str, ...] = ()  # those that it shows the provider to have run
    other_parts: tuple[str, ...] = ()  # the type of each part that is not text

    @property
    def is_compacted(self) -> bool:
        """Whether it stands for a history that is no longer shown."""
        return "compaction" in self.other_parts

    @property
    def failed(self) -> bool:
        """Whether a tool's result is an error. Frameworks mostly say so only in its text."""
        words = self.words
        if self.is_marked_failed or words.startswith(_ERROR_START) or words.endswith(_ERROR_ENDS):
            return True
        if words.startswith('{"error"'):
            with suppress(ValueError, RecursionError):
                return len(members := json.loads(words)) == 1 and bool(members["error"])
        return False


def role_of(item: Json) -> Role:
    if (role := _ROLES.get(text_of(item.get("role")))) is None:
        raise ValueError(f"a message has the unknown role {item.get('role')!r:.80}")
    return role


def turn(role: Role, content: Any, calls: tuple[ToolCall, ...] = (), answers: Any = None) -> Turn:
    id_ = opaque(text_of(answers))
    if isinstance(content, str | None):
        return Turn(Message(role, _as_text(role, content or ""), calls, id_), content or "")
    parts = objects_of([content] if isinstance(content, dict) else content, "`content`")
    others = [part for part in parts if part.get("type") not in _TEXTS]
    words = "\n".join(text_of(part.get("text")) for part in parts if part.get("type") in _TEXTS)
    if not others:
        return Turn(Message(role, _as_text(role, words), calls, id_), words)
    text = b"[%b]" % b",".join(map(_recorded, parts))
    return Turn(
        Message(role, text, calls, id_),
        words,
        "\n".join(_texts_in(others)),
        provider_tools=tuple(filter(None, map(provider_tool_of, others))),
        other_parts=tuple(str(part.get("type") or "") for part in others),
    )


def has_parts(said: Message) -> bool:
    return said.role == "assistant" and said.text.startswith(b"[{")


def _as_text(role: Role, text: str) -> bytes:
    """An assistant's text that could be taken for parts is written as one."""
    is_unclear = role == "assistant" and text.startswith("[{")
    return dump([{"text": text, "type": "text"}]) if is_unclear else opaque(text)


def result_turn(content: Any, call: Any, failed: object) -> Turn:
    read = turn("tool", content, (), call)
    return marked(read, is_error=True)._replace(is_marked_failed=True) if failed else read


def marked(read: Turn, **marks: object) -> Turn:
    """With a line before its text, for what the model sees and a `Message` has no field for."""
    text = b"%b\n%b" % (dump(marks), read.message.text)
    if has_parts(read.message):
        line = dump({"text": readable(dump(marks)), "type": "text"})
        text = b"[%b,%b" % (line, read.message.text[1:])
    return read._replace(message=replace(read.message, text=text))


def _recorded(part: Json) -> bytes:
    """Clients move their cache marks from one request to the next, and write nulls at will."""
    kept = {k: v for k, v in without(part, "cache_control").items() if v is not None}
    if len(whole := dump(kept, sort=True)) <= MAX_PART:
        return whole
    return dump({"type": part.get("type"), "size": len(whole), "blake3": blake3(whole).hexdigest()})


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        names = ("text", "content", "stdout", "stderr", "data" * (value.get("type") == "text"))
        yield from (text for text in map(value.get, names) if isinstance(text, str))
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from _texts_in(item)


def in_call_order(things: Iterable[T], said: Callable[[T], Message | None]) -> list[T]:
    """Neighbouring results in the order of their calls, since many templates show no ids."""
    ordered, places, numbers = list[T](), dict[bytes, int](), count()
    paired = ((said(thing) or message("user", b""), thing) for thing in things)
    for is_result, alike in groupby(paired, lambda pair: pair[0].role == "tool"):
        run = [*alike]
        if is_result:
            run.sort(key=lambda pair: places.get(pair[0].answers, math.inf))
        places |= {call.id: next(numbers) for each, _ in run for call in each.tool_calls}
        ordered += [thing for _, thing in run]
    return ordered
