"""Writing a local model's reply, whole or as it grows, in any of the APIs."""

from collections.abc import Callable

import msgspec

from sakshi.pipeline.content import Reply, ToolCall, Usage
from sakshi.pipeline.events.model import Finish
from sakshi.pipeline.formats.apis.served.base import Ending, Header, ServedApi
from sakshi.pipeline.formats.apis.values import Json, dump, object_of, text_of
from sakshi.pipeline.formats.apis.whole_reply import read_whole_reply
from sakshi.pipeline.formats.local.unparsed import UNPARSED_CALL
from sakshi.pipeline.store.codec import readable
from sakshi.pipeline.strict_json import strictly

_REASONING, _TEXT = range(2)


class _Notes(msgspec.Struct, omit_defaults=True):
    """The members that we add to a reply, where they are not empty."""

    unparsed_call: bool = False
    grammar_library: str = ""


class ReplyWriter:
    """A reply's parts are its reasoning, its text and then its calls. An empty one is left out."""

    def __init__(self, served: ServedApi, header: Header) -> None:
        self._served, self._api, self._header = served, served.api, header
        self._empty = served.whole(served.empty_reply(header, "stop", None, 0), [])
        self._writers: list[Callable[[str, Json], Json]] = [
            served.reasoning_part,
            self._api.text_part,
        ]
        self._open: int | None = None  # the kind of the part that is being streamed
        self._pieces: list[list[str]] = [[], []]  # of each kind, as streamed
        self._closed: list[Json] = []

    def whole(self, reply: Reply, ending: Ending, stop: str | None, tokens: int) -> Json:
        empty = self._served.empty_reply(self._header, ending, stop, tokens)
        texts = zip(self._writers, (reply.reasoning, reply.text), strict=True)
        parts = [write(readable(text), empty) for write, text in texts if text]
        notes = _Notes(reply.extra == UNPARSED_CALL, readable(reply.served_by))
        ours = msgspec.to_builtins(notes)
        return self._served.whole(empty | ours, [*parts, *self._call_parts(reply)])

    def opening(self) -> list[Json]:
        return [*self._api.opening(self._empty)]

    def add(self, reasoning: str, text: str) -> list[Json]:
        """The events for new pieces. Reasoning that follows text is only in the whole reply."""
        early = reasoning if not self._pieces[_TEXT] else ""
        return [*self._piece(_REASONING, early), *self._piece(_TEXT, text)]

    def ending(self, reply: Reply, whole: Json) -> list[Json]:
        """The rest of the stream. What was added so far is the start of this reply."""
        reasoning, text = (sum(map(len, pieces)) for pieces in self._pieces)
        events = self.add(readable(reply.reasoning)[reasoning:], readable(reply.text)[text:])
        events += self._close()
        for part in self._call_parts(reply):
            events += self._events_of(part)
            self._closed.append(part)
        return events + self._served.ending(whole, self._header.request)

    def _piece(self, kind: int, text: str) -> list[Json]:
        if not text:
            return []
        is_first = self._open != kind
        closing = self._close() if is_first else []
        self._open = kind
        self._pieces[kind].append(text)
        before, piece, _ = self._around(kind, text)
        return [*closing, *before, piece] if is_first else [piece]

    def _close(self) -> list[Json]:
        if (kind := self._open) is None:
            return []
        text, self._open = "".join(self._pieces[kind]), None
        after = self._around(kind, text)[2]
        self._closed.append(self._writers[kind](text, self._empty))
        return after

    def _around(self, kind: int, text: str) -> tuple[list[Json], Json, list[Json]]:
        """The events that open a part, the one that carries this text, and those that close it."""
        events = self._events_of(self._writers[kind](text, self._empty))
        at = next(at for at, event in enumerate(events) if self._served.is_piece(event))
        return events[:at], events[at], events[at + 1 :]

    def _events_of(self, part: Json) -> list[Json]:
        return [*self._api.part_events(part, self._api.place_after(self._closed), self._empty)]

    def _call_parts(self, reply: Reply) -> list[Json]:
        return [
            self._served.call_part(readable(call.id), readable(call.name), readable(call.arguments))
            for call in reply.tool_calls
        ]


def engine_reply(recorded: Reply, finish: Finish, usage: Usage | None) -> tuple[str, Reply]:
    """Undoes `whole`: the reply's id, and the reply as the engine gave it."""
    body = object_of(strictly(recorded.extra.decode()), "its JSON")
    read = read_whole_reply(body)
    same = msgspec.structs.replace(read.reply, extra=recorded.extra)
    if (same, read.finish, read.usage, read.provider_tools) != (recorded, finish, usage, ()):
        raise ValueError("the JSON that the agent got is not the recorded reply")
    notes = msgspec.convert(body, _Notes)
    calls = (ToolCall(c.id, c.name, dump(strictly(c.arguments.decode()))) for c in same.tool_calls)
    return text_of(body.get("id")), msgspec.structs.replace(
        same,
        tool_calls=tuple(calls),
        served_by=notes.grammar_library.encode(errors="replace"),
        extra=UNPARSED_CALL if notes.unparsed_call else b"",
    )
