"""The messages that a local model reads for a request (specs/local-server.md, section 2).

They are the agent's own, and what the agent does not send: the calls that it was denied, and the
earlier responses that it only names.
"""

import json
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from sakshi.pipeline.content import Message, Reply, ToolCall, message
from sakshi.pipeline.formats.apis.turns import has_parts
from sakshi.pipeline.formats.apis.values import Json, dump, objects_of
from sakshi.pipeline.formats.local.view import Edit, View
from sakshi.pipeline.store.codec import opaque, readable

MAX_STORED = 1024  # responses that a later request can name


class StoredResponses:
    """The server and the verifier each fill one, in the order of the log."""

    def __init__(self) -> None:
        self._conversations: dict[str, tuple[list[Message], list[str]]] = {}  # with its items' ids
        self._items: dict[str, tuple[str, Message]] = {}  # with the response's id

    def conversation(self, messages: Sequence[Message], view: View) -> list[Message]:
        """All but the instructions. A ValueError names what is not stored."""
        if view.instructions and [each.role for each in messages[:1]] != ["system"]:
            raise ValueError("its instructions are not a system message")
        edited = _edited(messages, view.edits)[view.instructions :]
        own = [*self._resolved(edited)]
        if not view.previous:
            return own
        if view.previous not in self._conversations:
            raise ValueError(f"no response {view.previous[:80]!r} is stored")
        return [*self._conversations[view.previous][0], *own]

    def add(self, id_: str, conversation: Sequence[Message], reply: Reply) -> None:
        stem, items = id_.removeprefix("resp_"), dict[str, Message]()
        if reply.reasoning:
            items[f"rs_{stem}"] = _assistant(readable(reply.reasoning), "", ())
        if reply.text:
            items[f"msg_{stem}"] = _assistant("", readable(reply.text), ())
        items |= {f"fc_{readable(c.id)}": _assistant("", "", (c,)) for c in reply.tool_calls}
        self._conversations[id_] = [*conversation, *items.values()], [*items]
        self._items |= {name: (id_, item) for name, item in items.items()}
        if len(self._conversations) > MAX_STORED:
            for name in self._conversations.pop(oldest := next(iter(self._conversations)))[1]:
                if self._items.get(name, ("",))[0] == oldest:
                    del self._items[name]

    def _resolved(self, messages: Sequence[Message]) -> Iterator[Message]:
        """An item may be named once, or a short request could stand for a huge one."""
        named = set[str]()
        for said in messages:
            if (id_ := _reference_in(said)) is None:
                yield said
            elif id_ in named:
                raise ValueError(f"it names the item {id_[:80]!r} twice")
            elif id_ not in self._items:
                raise ValueError(f"no item {id_[:80]!r} is stored")
            else:
                named.add(id_)
                yield self._items[id_][1]


def _edited(messages: Sequence[Message], edits: Sequence[Edit]) -> list[Message]:
    edited, copied = list[Message](), 0
    for edit in edits:
        replaced = messages[edit.at : edit.at + edit.count]
        fits = copied <= edit.at <= len(messages) - edit.count
        if not fits or any(each.role != "assistant" for each in replaced):
            raise ValueError("what is put back takes the place of something other than a reply")
        edited += [*messages[copied : edit.at], *(each.message() for each in edit.messages)]
        copied = edit.at + edit.count
    return [*edited, *messages[copied:]]


def for_a_template(messages: Sequence[Message], *, itemised: bool) -> Iterator[Message]:
    """Templates want one system message. Where the API is `itemised`, a reply came in pieces."""
    for role, alike in groupby(messages, lambda each: each.role):
        if role == "system":
            yield message(role, b"\n\n".join(each.text for each in alike))
        elif role != "assistant":
            yield from alike
        elif itemised:
            yield _one_reply([*alike])
        else:
            yield from (_one_reply([each]) for each in alike)


def _one_reply(pieces: Sequence[Message]) -> Message:
    reasoning, text = list[str](), list[str]()
    for piece in pieces:
        for part in _parts(piece) or [{"type": "text", "text": readable(piece.text)}]:
            match part:
                case {"type": "text" | "output_text" | "input_text", "text": str(said)}:
                    text.append(said)
                case {"type": "thinking", "thinking": str(thought)}:
                    reasoning.append(thought)
                case {"type": "reasoning"} if "blake3" not in part:
                    reasoning += _texts(part.get("content")) or _texts(part.get("summary"))
                case _:
                    raise ValueError("a part of an assistant's message is no text, or is too long")
    calls = tuple(call for piece in pieces for call in piece.tool_calls)
    return _assistant("\n\n".join(reasoning), "\n".join(filter(None, text)), calls)


def _texts(parts: Any) -> list[str]:
    found = (
        (part.get("text") for part in parts if isinstance(part, dict))
        if type(parts) is list
        else ()
    )
    return [text for text in found if isinstance(text, str)]


def _parts(said: Message) -> list[Json]:
    return objects_of(json.loads(said.text), "a message") if has_parts(said) else []


def _reference_in(said: Message) -> str | None:
    match _parts(said):
        case [{"id": str(id_), **rest}] if rest in ({}, {"type": "item_reference"}):
            return id_
    return None


def _assistant(reasoning: str, text: str, calls: tuple[ToolCall, ...]) -> Message:
    parts = [{"thinking": reasoning, "type": "thinking"}, {"text": text, "type": "text"}]
    is_plain = not reasoning and not text.startswith("[{")
    return Message("assistant", opaque(text) if is_plain else dump(parts), calls, b"")
