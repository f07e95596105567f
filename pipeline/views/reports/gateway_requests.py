"""What a gateway's request holds among its options: settings, tools and the denials put back."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from typing import NamedTuple

import msgspec

from sakshi.pipeline.content import Message, Repeats
from sakshi.pipeline.events.model import ModelContinued, ModelRequested
from sakshi.pipeline.formats.local.view import VIEW, Edit, View
from sakshi.pipeline.store.codec import MALFORMED, opaque

FAILED = b'{"is_error":true}\n'  # how a gateway marks a result as an error
_NO_SETTINGS = ("model", "stream", "stream_options", "tools")


class _Function(msgspec.Struct):
    name: str = ""


class _Tool(msgspec.Struct):
    name: str = ""
    type: str = ""
    function: _Function | None = None


class Options(NamedTuple):
    """Of a request that continues another, these are only the ones that changed."""

    settings: bytes  # as `name: value`, with each value in JSON
    tools: list[str]
    edits: list[Edit]


def options_of(event: ModelRequested, *, is_local: bool) -> Options:
    """An agent may send a `$view` of its own to a hosted model, so only a local one's counts."""
    members: dict[str, msgspec.Raw] = {}
    tools, edits = list[str](), list[Edit]()
    with suppress(*MALFORMED):
        if event.request and event.request.options:
            members = msgspec.json.decode(event.request.options, type=dict[str, msgspec.Raw])
    if "$path" not in members and not isinstance(event, ModelContinued):  # not a gateway's
        return Options(b"", tools, edits)
    with suppress(KeyError, *MALFORMED):
        offered = msgspec.json.decode(members["tools"], type=list[_Tool])
        tools = [(each.function or each).name or each.type for each in offered]
    with suppress(KeyError, *MALFORMED):
        edits = msgspec.json.decode(members[VIEW], type=View).edits if is_local else []
    settings = b", ".join(
        b"%b: %b" % (opaque(name), bytes(value))
        for name, value in members.items()
        if name not in _NO_SETTINGS and not name.startswith("$")
    )
    return Options(settings, tools, edits)


def as_read(event: ModelRequested, edits: list[Edit]) -> Iterator[Message | Edit]:
    """The request's new messages in order, with each edit in place of those that it replaces."""
    repeats = event.repeats if isinstance(event, ModelContinued) else None
    waiting, replaced_to = edits[::-1], 0
    messages = event.request.messages if event.request else ()
    for message, place in zip(messages, _new_places(repeats), strict=False):
        while waiting and waiting[-1].at <= place:
            yield (edit := waiting.pop())
            replaced_to = edit.at + edit.count
        if place >= replaced_to or message.role != "assistant":
            yield message
    yield from reversed(waiting)


def _new_places(repeats: Repeats | None) -> Iterator[int]:
    """Lazy, since nothing has checked that the spans fit."""
    at = 0
    for span in repeats.messages if repeats else ():
        yield from range(at, span.at)
        at = span.at + span.count
    yield from count(at)
