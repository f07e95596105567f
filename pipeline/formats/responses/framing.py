"""Splitting an answer's body into events. The body itself tells its framing: headers often lie."""

import json
import re
from itertools import islice
from typing import Any, Literal, NamedTuple

from sakshi.pipeline.formats import sse
from sakshi.pipeline.strict_json import shallow

MAX_DEPTH = 200
MAX_LINES = 200_000  # of a stream; the rest is left unread
DONE = "[DONE]"

Framing = Literal["text", "json", "json lines", "sse", "data stream"]
_STREAM_TYPES = re.compile(r"event-stream|ndjson|jsonl|json-seq|stream\+json", re.IGNORECASE)
_SSE_NOTES = ("", "id", "retry", "event")
_BARE_LINES = ("message:", "message")  # Flowise opens each event with one, and clients skip it
_DATA_STREAM_LINE = re.compile(r'([0-9a-z]):(["\[{].*)', re.DOTALL)  # of the Vercel AI SDK
_SEQUENCE = re.compile(
    r"(?i)seq(?:uence)?_?(?:id|no|num|number)?|(?:chunk_?|token_?)?(?:index|idx)"
)
_BETWEEN_VALUES = re.compile(r"[\s\x1e\0]*")


class Chunk(NamedTuple):
    name: str  # a server-sent event's name, or the code of a data stream's line
    data: str
    value: Any  # the data as JSON, or None

    @property
    def members(self) -> dict[str, Any]:
        """Empty unless the data is a JSON object."""
        return self.value if isinstance(self.value, dict) else {}


class Body(NamedTuple):
    framing: Framing
    events: list[Chunk]
    streamed: bool = False
    notes: tuple[str, ...] = ()  # a stream's comments and ids, which are for no reader
    unread: str = ""  # whatever did not fit the framing


def _keeping_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """The last value of a repeated key wins, as in most clients. The others were still sent."""
    if len(members := dict(pairs)) < len(pairs):
        members[" ".join(["repeated", *members])] = [v for k, v in pairs if members[k] is not v]
    return members


_JSON = json.JSONDecoder(strict=False, object_pairs_hook=_keeping_repeats)


def parse_json(text: str) -> Any:
    """The value, or None. Unlike faster parsers, this one lets lone surrogates through."""
    try:
        return _within_depth(_JSON.decode(text), text)
    except (ValueError, RecursionError):
        return None


def _within_depth(value: Any, text: str) -> Any:
    return value if text.count("{") + text.count("[") <= MAX_DEPTH else shallow(value, MAX_DEPTH)


def read_body(text: str, content_type: str = "") -> Body:
    declared = _STREAM_TYPES.search(content_type) is not None
    if body := _json_values(text, declared):
        return _in_order(body)
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n", MAX_LINES)
    rest = lines.pop() if len(lines) > MAX_LINES else ""
    if body := _data_stream(lines) or _server_sent(lines, declared):
        return _in_order(body._replace(unread=body.unread + rest))
    return Body("text", [Chunk("", text, None)])


def _in_order(body: Body) -> Body:
    """Events that each have a number of their own are put in its order, as a client does."""
    events = body.events
    keys = {key: None for event in events for key in event.members} if body.streamed else {}
    for key in islice(filter(_SEQUENCE.fullmatch, keys), 4):
        places = [n for n, event in enumerate(events) if type(event.members.get(key)) is int]
        # A closing event has other fields than the tokens, and may have any number.
        places = [n for n in places if events[n].members.keys() == events[places[0]].members.keys()]
        numbered = {events[n].value[key]: events[n] for n in places}
        if len(numbered) == len(places):
            for place, number in zip(places, sorted(numbered), strict=True):
                events[place] = numbered[number]
            break
    return body


def _json_values(text: str, declared: bool) -> Body | None:
    """One JSON value, or several in a row, with or without line breaks between them."""
    events, at = list[Chunk](), _after_gap(text, 0)
    while text.startswith(("{", "[", '"'), at) and len(events) < MAX_LINES:
        try:
            value, end = (
                (None, at + len(DONE)) if text.startswith(DONE, at) else _value_at(text, at)
            )
        except (ValueError, RecursionError):
            break
        events.append(Chunk("", text[at:end], value))
        at = _after_gap(text, end)
    rest = text[at:]
    # Prose may open with a quotation, or with a reference such as [1].
    if not events or (rest and not any(isinstance(event.value, dict) for event in events)):
        return None
    several = declared or len(events) > 1
    return Body("json lines" if several else "json", events, several, unread=rest)


def _value_at(text: str, start: int) -> tuple[Any, int]:
    value, end = _JSON.raw_decode(text, start)
    return _within_depth(value, text[start:end]), end


def _after_gap(text: str, start: int) -> int:
    gap = _BETWEEN_VALUES.match(text, start)
    return gap.end() if gap else start


def _data_stream(lines: list[str]) -> Body | None:
    events, unread = list[Chunk](), []
    for line in filter(str.strip, lines):
        found = _DATA_STREAM_LINE.fullmatch(line)
        if found and (value := parse_json(found[2])) is not None:
            events.append(Chunk(found[1], found[2], value))
        elif events:
            unread.append(line)
        else:
            return None
    return Body("data stream", events, True, unread="\n".join(unread)) if events else None


def _server_sent(lines: list[str], declared: bool) -> Body | None:
    events, notes, unread = list[Chunk](), list[str](), list[str]()
    parser = sse.Parser(sse.TEXT)
    for item in parser.read((*_padded(lines), "")):
        if isinstance(item, sse.ServerEvent):
            if item.name or item.data is not None:
                events += _dispatched(item.name, item.data or "")
        elif item.name in _SSE_NOTES:
            notes.append(item.value)
        elif item.line not in _BARE_LINES:
            if not (declared or events or parser.in_event):
                return None
            unread.append(item.line)
    if not events and (unread or not notes or not declared):
        return None
    return Body("sse", events, True, tuple(notes), "\n".join(filter(str.strip, unread)))


def _padded(lines: list[str]) -> list[str]:
    """Spring writes no space after `data:`, so one that is there belongs to the token.

    The standard would strip it, and run the words together. The last line may differ.
    """
    data = [line for line in lines if line.startswith("data:")]
    if all(line[5:6] in " {[<" for line in data[:-1]):
        return lines
    return [f"data: {line[5:]}" if line.startswith("data:") else line for line in lines]


def _dispatched(name: str, data: str) -> list[Chunk]:
    whole = Chunk(name, data, parse_json(data))
    if whole.value is not None or "\n" not in data:
        return [whole]
    # Some servers leave out the blank line between events.
    each = [Chunk(name, line, parse_json(line)) for line in data.split("\n")]
    return each if isinstance(each[0].value, dict | str) else [whole]
