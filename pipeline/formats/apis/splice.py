"""The one reply that an agent gets, spliced from the model's replies without their denied calls."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import count
from typing import NamedTuple

from sakshi.pipeline.content import ToolCall
from sakshi.pipeline.formats.apis.api import Api
from sakshi.pipeline.formats.apis.values import Json, object_of, only, without
from sakshi.pipeline.formats.apis.whole_reply import WholeReply, read_whole_reply
from sakshi.pipeline.formats.sse import ServerEvent
from sakshi.pipeline.strict_json import strictly

# Recorded runs are replayed with these words, so a change would make them diverge.
GAVE_UP = "The policy denied every tool call that the model asked for."
ECHOED = ("instructions", "tools")  # a response repeats these from its request


class ApiReply(NamedTuple):
    body: Json
    read: WholeReply
    parts: list[Json]
    calls: dict[int, ToolCall]  # by their places among the parts


def read_reply(api: Api, body: Json) -> ApiReply:
    own = without(body, *ECHOED) if "output" in body else body
    read, parts = read_whole_reply(own), api.parts(body)
    calls = {at: call for at, part in enumerate(parts) if (call := api.call_in(part))}
    shapes = body.keys() & {"choices", "output", "content", "tool_calls", "function_call"}
    if len(calls) != len(read.reply.tool_calls) or len([*filter(body.get, shapes)]) > 1:
        raise ValueError("it has a tool call, or a second reply, where this API has none")
    for item in api.said(parts, {}):
        api.turns(item)  # it must be fit to come back in the next request
    return ApiReply(body, read, parts, calls)


class Decided(NamedTuple):
    reply: ApiReply
    denied: Collection[int]

    @property
    def is_dead_end(self) -> bool:
        """Whether the agent would be left with nothing to run, so that the model is asked again."""
        return bool(self.denied) and len(self.denied) == len(self.reply.calls)

    @property
    def kept(self) -> list[Json]:
        return [part for at, part in enumerate(self.reply.parts) if at not in self.denied]


def spliced(api: Api, replies: Sequence[Decided], *, streamed: bool) -> Json:
    """A stream has already shown the first reply's id and the earlier text, so there they stay."""
    last = replies[-1]
    if len(replies) == 1 and not last.denied:
        return last.reply.body
    parts = [part for each in (replies if streamed else [last]) for part in each.kept]
    parts += [api.text_part(GAVE_UP, last.reply.body)] * last.is_dead_end
    opened = only(replies[0].reply.body, "id") if streamed else {}
    return api.with_parts(last.reply.body | opened, parts)


class StreamSplice:
    """Passes each event on until a tool call begins, and holds the rest until it is decided.

    Unless it is `enforced`, it holds only the end, and passes on what it cannot read.
    """

    def __init__(self, api: Api, *, enforced: bool) -> None:
        self._api, self._enforced = api, enforced
        self._shown: list[Json] = []  # the parts of earlier replies
        self._numbers, self._has_opened = count(), False
        self._first: Json | None = None  # the reply that opened the stream, once it has ended
        self._begin()

    def _begin(self) -> None:
        self._assembly = self._api.assembly()
        self._held: list[tuple[bytes, Json | None, list[int]]] = []  # with the calls that it began
        self._fault: ValueError | None = None

    @property
    def is_done(self) -> bool:
        return self._assembly.is_done

    @property
    def parts_so_far(self) -> list[Json]:
        return self._assembly.parts

    def add(self, event: ServerEvent[bytes]) -> bytes:
        """What the agent may have now."""
        if event.data is None or self.is_done:
            return b""
        assembly, data, known = self._assembly, None, len(self._assembly.calls)
        try:
            data = self._read(event.name, event.data)
        except ValueError as error:
            if self._enforced:
                raise
            self._fault = self._fault or error
        written = b"event: %b\n" % event.name if event.name else b""
        written += b"data: %b\n\n" % event.data.replace(b"\n", b"\ndata: ")
        if self._held or assembly.is_ending or (self._enforced and assembly.calls):
            self._held.append((written, data, assembly.calls[known:]))
            return b""
        if self._first is None:
            next(self._numbers)
            self._has_opened = True
            return written
        slot = self._api.slot(data) if data else None
        if data is None or slot is None:
            return b""
        return self._written([self._api.moved(data, self._api.place_after(self._shown) + slot)])

    def _read(self, name: bytes, data: bytes) -> Json | None:
        if data.strip() == b"[DONE]":
            self._assembly.is_ending = self._assembly.is_done = True
            return None
        event = object_of(strictly(data.decode()), "an event")
        if name and "type" not in event and "choices" not in event:
            event = {"type": name.decode()} | event  # as Anthropic's clients do
        if self._fault is None:
            self._assembly.add(event)
        return event

    def whole(self) -> Json:
        if self._fault:
            raise self._fault
        return self._assembly.whole()

    def as_it_came(self) -> bytes:
        return b"".join(written for written, _, _ in self._held)

    def release(self, decided: Decided, final: Json | None) -> bytes:
        """The held events, less the denied calls. With no `final` reply, another one follows.

        Unless nothing has changed, each call is written anew from what was decided.
        """
        is_plain = self._assembly.is_plain or not self._enforced
        if self._first is None and is_plain and not decided.denied:
            return self.as_it_came()
        written = b""
        if self._first is None and not self._has_opened:  # its first event had a call
            written = self._written(self._api.opening(decided.reply.body))
            self._first = decided.reply.body
        written += self._written(self._rest(decided, final))
        self._first = self._first or decided.reply.body
        self._begin()
        return written if final is None else written + self._api.last_event

    def _rest(self, decided: Decided, final: Json | None) -> Iterator[Json]:
        api, reply, places = self._api, decided.reply, dict[int, int]()
        for slot, part in enumerate(reply.parts):
            if slot not in decided.denied:
                places[slot] = api.place_after(self._shown)
                self._shown.append(part)
        calls = {slot: places.pop(slot) for slot in reply.calls if slot in places}
        began = set(self._assembly.calls)
        for _, data, slots in [*self._held, (b"", None, [*calls])]:
            own = api.slot(data) if data else None
            if data and own is not None and own in places and own not in began:
                yield api.moved(data, places[own])
            for slot in filter(calls.__contains__, slots):
                yield from api.part_events(reply.parts[slot], calls.pop(slot), reply.body)
        if final is not None:
            if decided.is_dead_end:
                words = api.text_part(GAVE_UP, reply.body)
                yield from api.part_events(words, api.place_after(self._shown), final)
            yield from api.ending(final)

    def _written(self, events: Iterable[Json]) -> bytes:
        if (first := self._first) is not None:
            events = (self._api.continuing(event, first) for event in events)
        return b"".join(map(self._api.written, map(self._api.numbered, events, self._numbers)))
