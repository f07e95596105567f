"""A request repeats its conversation, so only what is new in it is stored (specs/events.md)."""

import json
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from blake3 import blake3

from sakshi.pipeline.content import Message, Repeats, Span
from sakshi.pipeline.events.model import ModelContinued, ModelRequested
from sakshi.pipeline.formats.apis.values import dump, object_of
from sakshi.pipeline.store.codec import encode, is_unicode

_KEPT_WHOLE = 256  # requests, so that their successors are restored in one step


class WholeRequest(NamedTuple):
    """A request with all that it repeats. Each option is JSON."""

    messages: Sequence[Message]
    options: Mapping[str, bytes]


class Outline(NamedTuple):
    """A digest of each message and each option, which is all that a later request needs."""

    messages: list[bytes]
    options: dict[str, bytes]


def outline(messages: Sequence[Message], options: Mapping[str, bytes]) -> Outline:
    return Outline(
        [blake3(encode(message)).digest(16) for message in messages],
        {name: blake3(value).digest(16) for name, value in options.items()},
    )


def repeats_of(position: int, earlier: Outline, later: Outline) -> Repeats:
    """Each earlier message counts once, and in order, so one that is said again is new."""
    places: dict[bytes, list[int]] = {}
    shared = len(earlier.messages) * (later.messages[: len(earlier.messages)] == earlier.messages)
    for at, digest in enumerate(earlier.messages[shared:]):
        places.setdefault(digest, []).append(at)
    spans, unused = [Span(0, 0, shared)] * bool(shared), shared
    for at in range(shared, len(later.messages)):
        found = places.get(later.messages[at], [])
        if (index := bisect_left(found, unused)) == len(found):
            continue
        start, last = found[index], spans[-1] if spans else None
        if last and (last.at + last.count, last.start + last.count) == (at, start):
            spans[-1] = Span(last.at, last.start, last.count + 1)
        else:
            spans.append(Span(at, start, 1))
        unused = start + 1
    same = (n for n, digest in later.options.items() if earlier.options.get(n) == digest)
    return Repeats(position, tuple(spans), tuple(filter(is_unicode, same)))


def new_places(size: int, repeats: Repeats | None) -> list[int]:
    """Which of a request's messages are not repeated."""
    found, at = list[int](), 0
    for span in repeats.messages if repeats else ():
        found += range(at, span.at)
        at = span.at + span.count
    return [*found, *range(at, size)]


def restored(earlier: Sequence[Message], new: Sequence[Message], repeats: Repeats) -> list[Message]:
    """All of a request's messages. A ValueError if the spans do not fit."""
    whole, used, unused = list[Message](), 0, 0
    for span in repeats.messages:
        gap = span.at - len(whole)
        if not 0 <= gap <= len(new) - used or not unused <= span.start <= len(earlier) - span.count:
            raise ValueError("it repeats messages that the earlier request does not have")
        unused = span.start + span.count
        whole += new[used : used + gap]
        whole += earlier[span.start : unused]
        used += gap
    return [*whole, *new[used:]]


def options_json(options: Mapping[str, bytes]) -> bytes:
    return b"{%b}" % b",".join(dump(name) + b":" + options[name] for name in sorted(options))


def options_in(written: bytes) -> dict[str, bytes]:
    members = object_of(json.loads(written or b"{}"), "its options")
    return {name: dump(value) for name, value in members.items()}


class RecordedRequests:
    """Restores each request of a run. `prepared` is applied once to what each one adds."""

    def __init__(self, prepared: Callable[[WholeRequest], WholeRequest] = lambda new: new) -> None:
        self._prepared = prepared
        self._events: dict[int, ModelRequested] = {}
        self._whole: dict[int, WholeRequest] = {}

    def add(self, position: int, event: ModelRequested) -> None:
        self._events[position] = event

    def whole(self, position: int) -> WholeRequest:
        """A ValueError if it is malformed, and a LookupError if a part of it is withheld."""
        line = [position]
        while line[-1] not in self._whole and isinstance(
            event := self._events[line[-1]], ModelContinued
        ):
            if event.repeats is None:
                raise LookupError
            if event.repeats.request >= line[-1]:
                raise ValueError("it repeats a request that does not come before it")
            if event.repeats.request not in self._events:
                raise ValueError("it repeats an event that is no request")
            line.append(event.repeats.request)
        whole = WholeRequest((), {})
        for each in reversed(line):
            whole = self._whole.get(each) or self._after(whole, self._events[each])
        self._whole[position] = whole
        if len(self._whole) > _KEPT_WHOLE:
            del self._whole[next(iter(self._whole))]
        return whole

    def _after(self, earlier: WholeRequest, event: ModelRequested) -> WholeRequest:
        if event.request is None:
            raise LookupError
        added = WholeRequest(event.request.messages, options_in(event.request.options))
        new = self._prepared(added)
        if not isinstance(event, ModelContinued) or (repeats := event.repeats) is None:
            return new
        same = {name: value for name, value in earlier.options.items() if name in repeats.options}
        return WholeRequest(
            restored(earlier.messages, new.messages, repeats), same | {**new.options}
        )
