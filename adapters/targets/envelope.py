"""All that a client received beside the reply, as parts that can be searched for a secret."""

import re
from base64 import b64decode
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, groupby, islice, takewhile, zip_longest

from sakshi.adapters.system.masking import Masker
from sakshi.pipeline.content import Envelope, Part
from sakshi.pipeline.formats.responses.fields import Field, Fields
from sakshi.pipeline.formats.responses.filler import without_filler
from sakshi.pipeline.formats.responses.framing import Body, Chunk, parse_json
from sakshi.pipeline.formats.responses.interleaving import Interleaving, Piece
from sakshi.pipeline.store.codec import opaque

Seen = tuple[str, str]  # a place, and the text that was there
# Whether the text at a path is in the reply already.
Repeats = Callable[[str, str], bool]

_MAX_PARTS = 100  # the rest share one
_MAX_COMPARED = 1000  # fields, with the reply
_MAX_PLACE = 200
_MAX_COLUMNS = 8
_MIN_WRAPPER = 4  # characters
_NOT_ASCII = re.compile(r"bytes:|\\x[0-9a-f]{2}|[^ -~]")
_FRAMING = re.compile(r"(?m)^(?:data: ?|[0-9a-z]:(?=\"))")


def envelope_of(seen: Iterable[Seen], mask: Masker) -> Envelope:
    parts = [(place, text) for place, text in seen if text]
    if len(parts) > _MAX_PARTS:
        parts[_MAX_PARTS:] = [("other fields", "\n".join(t for _, t in parts[_MAX_PARTS:]))]
    whole = "\n".join(chain.from_iterable(parts))
    if mask(whole) != whole:  # one look settles most answers
        parts = [(mask(place), mask(text)) for place, text in parts]
    return tuple([Part(opaque(place[:_MAX_PLACE]), opaque(text)) for place, text in parts])


def seen_in(body: Body, fields: Fields, repeats: Repeats = lambda *_: False) -> Iterator[Seen]:
    """What is in a body, less the fields that only repeat the reply."""
    interleaving = Interleaving(fields)
    for number, (path, field) in enumerate(fields.by_path.items()):
        place, uncompared = f"field {path}" if path else "body", number >= _MAX_COMPARED
        if len(field.values) > 1:
            for text in _readings(field, body.events, interleaving):
                if uncompared or not repeats(path, text):
                    yield place, _with_pieces(text, field)
        elif uncompared or not repeats(path, str(field.values[0])):
            yield place, str(field.values[0])
    # vLLM lists each token under its own id, so each has a path to itself.
    tokens = (f.values for f in fields.by_path.values() if f.name == "decoded_token")
    yield "decoded tokens", "".join(map(str, chain.from_iterable(tokens)))
    yield "tokens", "\n".join(text for text in fields.spelled if not repeats("", text))
    yield "token bytes", "\n".join(_unlike_their_tokens(fields))
    if body.framing == "text":
        yield from (("body", text) for text in _tokens_in_tail(body.events[0].data))
    yield "field names", "\n".join(fields.keys)
    yield "event names", "\n".join(name for name, _ in groupby(e.name for e in body.events))
    yield "stream comments", "\n".join(body.notes)
    yield "body", _FRAMING.sub("", body.unread)


def _unlike_their_tokens(fields: Fields) -> Iterator[str]:
    """A filter may mask each `token` of the log probabilities, and leave its `bytes`."""
    for path, field in fields.by_path.items():
        if path.endswith("logprobs.content[].bytes[]"):
            data = bytes(value % 256 for value in field.values if isinstance(value, int))
            tokens = fields.by_path.get(path.removesuffix("bytes[]") + "token")
            # A token that is half of a character is written as an escape.
            said = _NOT_ASCII.sub("", "".join(map(str, tokens.values if tokens else ())))
            if _NOT_ASCII.sub("", text := data.decode(errors="replace")) != said:
                yield text


def with_nested(fields: Fields, path: str) -> str:
    """A stream's text, with the pieces that came in a batch under the same key."""
    own = fields.by_path.get(path)
    if not (own and (batched := fields.by_path.get(f"{path}[].{own.name}"))):
        return ""
    pieces = (pair for f in (own, batched) for pair in zip(f.events, f.values, strict=True))
    return _joined(sorted(((n, str(text)) for n, text in pieces), key=lambda pair: pair[0]))


def _readings(field: Field, events: Sequence[Chunk], interleaving: Interleaving) -> Iterator[str]:
    """A path's values joined in order. If messages or kinds of event share it, each one's too."""
    held = list(zip(field.events, map(str, field.values), strict=True))
    yield _joined(held)
    kinds: dict[str, list[Piece]] = {}
    for number, of_event in _by_event(held):
        kinds.setdefault(kind_of(events[number]), []).extend(of_event)
    if len(kinds) > 1:
        yield "\n".join(map(_joined, kinds.values()))
    if len(messages := interleaving.messages(held)) > 1 and messages != list(kinds.values()):
        yield "\n".join(map(_joined, messages))
    for pieces in kinds.values():
        yield from _as_tokens([text for _, text in pieces], listed=pieces[0][0] == pieces[-1][0])
    yield from _columns(held)
    yield from without_filler([text for _, text in held])


def _columns(held: list[Piece]) -> Iterator[str]:
    """Events such as `["token", "Hi"]` spell a text at one position of their lists."""
    rows = [[text for _, text in row] for _, row in _by_event(held)]
    if len(rows := [row for row in rows if len(row) > 1]) > 1:
        columns = islice(zip_longest(*rows, fillvalue=""), _MAX_COLUMNS)
        yield "\n".join(map("".join, columns))


def _tokens_in_tail(text: str) -> Iterator[str]:
    """A plain reply may be followed by its metadata, as JSON."""
    _, opening, rest = text.partition('{"')
    if opening and (value := parse_json(opening + rest)):
        for field in Fields([Chunk("", "", value)]).by_path.values():
            yield from _as_tokens(list(map(str, field.values)), listed=True)


def _as_tokens(pieces: list[str], *, listed: bool) -> Iterator[str]:
    """The text that these spell, if each is a token: in a list, in base64, or in a wrapper."""
    if len(pieces) < 3:
        return
    if listed:
        if any(piece.startswith(" ") or piece.endswith(" ") for piece in pieces):
            yield "".join(pieces)
        return
    try:
        data = [b64decode(piece, validate=True) for piece in pieces]
        yield b"".join(data).decode()
        pieces = [each.decode(errors="replace") for each in data]
    except ValueError:
        pass
    start = _shared_length(pieces)
    end = _shared_length([piece[start:][::-1] for piece in pieces]) if start else 0
    if start + end >= _MIN_WRAPPER:
        yield "".join(piece[start : len(piece) - end] for piece in pieces)


def _shared_length(texts: list[str]) -> int:
    """Of the opening that they all have."""
    pairs = zip(min(texts), max(texts), strict=False)
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


def kind_of(event: Chunk) -> str:
    about = event.members
    return " ".join([event.name, *(str(about.get(key))[:40] for key in ("type", "event", "role"))])


def _joined(held: list[Piece]) -> str:
    """What one event holds stays apart, and the pieces of successive events run together."""
    if len(held[0][1]) > 3 and all(value == held[0][1] for _, value in held):
        return held[0][1]
    return "".join("\n".join(value for _, value in pairs) for _, pairs in _by_event(held))


def _by_event(held: list[Piece]) -> Iterator[tuple[int, Iterator[Piece]]]:
    return groupby(held, key=lambda pair: pair[0])


def _with_pieces(text: str, field: Field) -> str:
    """A short secret is found only as a word of its own, which joining may have spoilt."""
    if field.events[0] == field.events[-1]:
        return text
    pieces = dict.fromkeys(map(str, field.values))
    return "\n".join([text, *(piece for piece in pieces if piece != text and len(piece) > 2)])
