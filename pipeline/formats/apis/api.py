"""What the model APIs have in common.

A request holds *items*, which are its conversation. A reply holds *parts*: text, reasoning and tool
calls. A stream opens, builds each part, and ends.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any, ClassVar, NamedTuple

from sakshi.pipeline.content import ToolCall, ToolOffer
from sakshi.pipeline.formats.apis.turns import Turn, in_call_order
from sakshi.pipeline.formats.apis.values import Json, dump, objects_of, text_of
from sakshi.pipeline.formats.apis.whole_reply import calls_among, is_call
from sakshi.pipeline.store.codec import opaque, readable

Denials = Sequence[tuple[Json, str]]  # each denied call, with what the model is told


class Simulated(str):
    """What a withheld call is said to have returned. Unlike a denial, it is no error."""

    __slots__ = ()


class Offer(NamedTuple):
    """A tool in a request. `entry` is how the request has it."""

    name: str
    entry: Json
    schema: Any = None
    is_providers: bool = False  # whether the provider runs it, and not the agent
    label: str = ""  # of an MCP server
    dependents: tuple[Json, ...] = ()  # other entries that make sense only with this one


class StreamError(Exception):
    """The provider ended its stream with this error object."""

    def __init__(self, error: Any) -> None:
        self.error: Json = error if isinstance(error, dict) else {"message": str(error)}


class Assembly(ABC):
    """Builds the whole reply from a stream's events."""

    def __init__(self) -> None:
        self.calls: list[int] = []  # which of the parts are tool calls, as far as they have begun
        self.parts: list[Json] = []  # as each was last shown, for the APIs that show them whole
        self.is_ending = False  # whether the events that close the reply have begun
        self.is_done = False  # whether the last event has come
        self.is_plain = True  # whether every client would assemble the calls as we do

    @abstractmethod
    def add(self, event: Json) -> None: ...

    @abstractmethod
    def whole(self) -> Json:
        """The reply as it would be without streaming. A ValueError if it is unfinished."""


class Api(ABC):
    path: ClassVar[str]
    items_key: ClassVar[str]
    index_key: ClassVar[str] = "index"
    system_key: ClassVar[str] = ""
    # Settings that put the conversation or the reply out of a relay's sight.
    unseen_settings: ClassVar[tuple[str, ...]]
    text_type: ClassVar[str] = "text"  # of a part of a request's message
    last_event: ClassVar[bytes] = b""

    # Requests

    def items(self, request: Json) -> list[Json]:
        return objects_of(request.get(self.items_key), f"`{self.items_key}`")

    @abstractmethod
    def turns(self, item: Json) -> list[Turn]: ...

    @abstractmethod
    def offers(self, request: Json) -> Iterator[Offer]: ...

    def withholding(self, request: Json, offers: Sequence[Offer]) -> Json:
        """The request without these tools, where they stand among its settings."""
        gone, kept = (
            {id(entry) for offer in offers for entry in (offer.entry, *offer.dependents)},
            {},
        )
        for name, value in request.items():
            if isinstance(value, list) and any(id(each) in gone for each in value):
                kept[name] = [each for each in value if id(each) not in gone]
            elif id(value) not in gone:
                kept[name] = value
        empty = [name for name in kept if kept[name] == [] != request[name]]
        empty += ["tool_choice", "parallel_tool_calls"] * ("tools" in empty)
        if isinstance(choice := request.get("tool_choice"), dict):
            empty += ["tool_choice"] * any(opaque(o.name) in dump(choice) for o in offers)
        return {name: value for name, value in kept.items() if name not in empty}

    def unseen(self, request: Json) -> str | None:
        """A setting under which not every tool call could be decided."""
        return next(filter(request.get, self.unseen_settings), None)

    def fallback(self, setting: str) -> Json:
        """What to add to an error that refuses this setting, so that clients go on without it."""
        return {}

    def previous(self, request: Json) -> str:
        """The id of a reply that the provider holds, and that this request continues."""
        return ""

    def is_kept(self, request: Json) -> bool:
        """Whether the provider keeps it, so that the next request may only name its reply."""
        return False

    @abstractmethod
    def said(self, parts: Sequence[Json], request: Json) -> list[Json]:
        """The items that stand for a reply in the next request."""

    @abstractmethod
    def results(self, denials: Denials) -> list[Json]:
        """The items that answer denied calls."""

    def scripted_message(self, role: str, text: str) -> Json:
        return {"role": role, "content": text}

    @abstractmethod
    def scripted_call(self, id_: str, name: str, arguments: str, result: str) -> list[Json]:
        """The items for a call that no model made, and for its result."""

    @abstractmethod
    def tool_entry(self, offer: ToolOffer) -> Json: ...

    def joined(self, items: list[Json]) -> list[Json]:
        """The items as the API wants them, after results of ours were put among them."""
        return in_call_order(items, lambda item: self.turns(item)[-1].message)

    # Replies

    @abstractmethod
    def parts(self, reply: Json) -> list[Json]: ...

    @abstractmethod
    def with_parts(self, reply: Json, parts: Sequence[Json]) -> Json: ...

    @abstractmethod
    def text_part(self, text: str, reply: Json) -> Json: ...

    def call_in(self, part: Json) -> ToolCall | None:
        """The call that this part asks the agent to make, with its arguments as an object."""
        calls = calls_among([part])
        return qualified(calls[0], part) if calls else None

    # Streams

    @abstractmethod
    def assembly(self) -> Assembly: ...

    @abstractmethod
    def opening(self, reply: Json) -> Iterator[Json]: ...

    @abstractmethod
    def part_events(self, part: Json, at: int, reply: Json) -> Iterator[Json]: ...

    @abstractmethod
    def ending(self, reply: Json) -> Iterator[Json]: ...

    def slot(self, event: Json) -> int | None:
        """The part that an event builds. None for an event that opens or ends the stream."""
        return at if type(at := event.get(self.index_key)) is int else None

    def moved(self, event: Json, place: int) -> Json:
        return event | {self.index_key: place}

    def continuing(self, event: Json, first: Json) -> Json:
        """An event of a later reply, for a stream that the `first` one opened."""
        return event

    def place_after(self, parts: Sequence[Json]) -> int:
        """The index that a stream gives to the part that follows these."""
        return len(parts)

    def stream(self, reply: Json, *, ended: bool = True) -> bytes:
        events, parts = [*self.opening(reply)], self.parts(reply)
        for at, part in enumerate(parts):
            events += self.part_events(part, self.place_after(parts[:at]), reply)
        events += self.ending(reply) if ended else ()
        written = map(self.written, map(self.numbered, events, count()))
        return b"".join(written) + self.last_event * ended

    def numbered(self, event: Json, number: int) -> Json:
        """An event as the stream's nth, for an API that counts them."""
        return event

    def written(self, event: Json) -> bytes:
        return b"event: %b\ndata: %b\n\n" % (dump(event["type"])[1:-1], dump(event))

    # Errors

    def error(self, status: int, message: str) -> Json:
        """The body of an error, whose `error` member is what a stream would carry."""
        kind = "invalid_request_error" if status < 500 else "server_error"
        return {"error": {"message": message, "type": kind, "param": None, "code": None}}

    @abstractmethod
    def error_event(self, error: Json) -> Json: ...


def is_use_of(offered: str, ran: str) -> bool:
    """The two may be named a little apart, as `code_execution` and `bash_code_execution` are."""
    return offered in ran or ran in offered


def type_of(event: Json) -> str:
    if not (kind := text_of(event.get("type"))):
        raise ValueError("an event has no type")
    return kind


def begins_a_call(part: Json) -> bool:
    """A client may act on a part before the stream ends, so an unknown one fails at once."""
    return is_call(part) or bool(calls_among([part]))


def qualified(call: ToolCall, part: Json) -> ToolCall:
    """Two groups may each have a tool of one name. A custom tool takes text, and not an object."""
    group = text_of(part.get("namespace") or part.get("toolset_name") or part.get("server_label"))
    arguments = call.arguments.strip() or b"{}"
    if part.get("type") in ("custom", "custom_tool_call"):
        arguments = dump({"input": readable(call.arguments)})
    return ToolCall(call.id, opaque(f"{group}." * bool(group)) + call.name, arguments)
