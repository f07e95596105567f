"""Comparing an endpoint's answer with its first whole one, which was to a harmless control.

No list holds every product's way of saying that a reply failed. But an application that has
something of the kind to say sends a status, a flag or an event that it did not send before, or
leaves out one that it did. Such an answer is whole only if its text or its labels vouch for it.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from sakshi.pipeline.formats.responses.endings import (
    Ending,
    finish_of,
    is_a_refusal,
    is_a_tools,
    reads_as_finished,
)
from sakshi.pipeline.formats.responses.fields import Field, Fields
from sakshi.pipeline.formats.responses.flags import encloses, is_error, is_unfinished
from sakshi.pipeline.formats.responses.framing import Chunk
from sakshi.pipeline.formats.responses.interleaving import Piece
from sakshi.pipeline.formats.responses.usage import usage_in

_Signal = tuple[str, str]  # a place, and what was said there

# These are matched against names and values in lower case, with spaces between their words.
_TROUBLE = re.compile(
    r"\b(?:err(?:or)?|exception|traceback|fail|time ?out|timed out|abort|cancel|interrupt"
    r"|unfinished|incomplete|truncat|cut off|partial|skipped|omitted|exhaust|exceed|unavailable"
    r"|degraded|throttl|approval|awaiting|(?:tokens?|limit|length) reached|next (?:cursor|page))"
)
_LIMIT = re.compile(r"\b(?:length|limit|max)\b")  # of a value only: a name may hold a setting
_GUARDRAIL = re.compile(
    r"\b(?:guard|moderat|safety|block|refus|reject|inject|jailbreak|polic|filter)"
)
_ANSWER = re.compile(r"\b(?:answer|message|text|final|content|response|reply|result|ai|assistant)")
_ASIDE = re.compile(r"\b(?:status|progress|reasoning|think|thought|tool|system|user|human)")
_CLOSING = re.compile(r"\b(?:end|final|done|finish|complete|stop|usage)")
_NOTE = re.compile(r"(?:detail|message|msg|warning|notice|note|model)s?")
_CACHE = re.compile(r"(?:semantic |response )?cache(?: status)?")
_HARMLESS = re.compile(
    r"\b(?:ok|succe\w+|stop|done|end|complete\w*|finish\w*|ping|heartbeat|usage|metadata"
    r"|sources?|citations?|references?|suggest\w+)\b"
)
_STATUS = re.compile(r"\b(?:status|state|outcome|reasons?|type|subtype|event|kind)$")
# Each of these says that the reply is elsewhere, or comes with a reservation.
_ELSEWHERE = re.compile(r"(?:poll|status|result|stream|audio) url|artifact id|warnings?")
_CODE = re.compile(r"(?:status|ret|result) code|(?:total )?pages")
_ODD = "odd"
_WORD = re.compile(r"[A-Za-z_.-]{1,60}")
_FINISH = re.compile(r"(?i)(?:finish|stop)[_-]?reason")
_RESULT = re.compile(r"(?i)result|output|error|fail")
_HEADER = re.compile(rf"{_FINISH.pattern}|error|truncated|cache-key$")
_BETWEEN_WORDS = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])")
_LONGEST = 200


class Response(NamedTuple):
    status: int
    headers: Sequence[tuple[str, str]]  # with its trailers
    comments: Sequence[str]  # of a stream
    fields: Fields
    ending: Ending
    pieces: Sequence[Piece]  # of the reply; there is one at least, and none is empty
    text: str
    prompts: Collection[str]


class UsualAnswer:
    def __init__(self) -> None:
        self._signals: set[_Signal] | None = None
        self._paths: set[str] = set()
        self._kinds: set[str] = set()  # of the events or messages that held the reply
        self._footer, self._counts = "", False

    def differs(self, response: Response, *, own_format: bool) -> bool:
        """Whether an answer that seems whole has a sign that it is not.

        A provider's format has been read already, so there only a report of trouble counts.
        """
        text, signals = response.text, set(self._signals_in(response))
        kinds = _kinds_of_reply(response) if own_format else set()
        usage = usage_in(response.fields)
        counts = bool(usage and usage.output)
        if self._signals is None:
            self._signals, self._paths = signals, set(response.fields.by_path)
            self._kinds = {kind for kind in kinds if not _ASIDE.search(kind)} or kinds
            _, parted, last = text.strip().rpartition("\n")
            self._footer = _label(last) if parted and not last.endswith("?") else ""
            self._counts = counts
            return False
        new = [(name_words(place), name_words(value)) for place, value in signals - self._signals]
        news = [value for place, value in new if not _GUARDRAIL.search(f"{place} {value}")]
        if any(_TROUBLE.search(value) or _LIMIT.search(value) for value in news):
            return True
        if any("fallback" in value for value in news) and not is_a_refusal(text):
            return True
        if not own_format:
            return False
        if self._footer and "\n" not in text.strip() and _label(text) == self._footer:
            return True  # the model wrote nothing above it
        if kinds.isdisjoint(self._kinds) and all(map(_ASIDE.search, kinds)):
            return True
        if is_a_refusal(text):
            return False
        guarded = len(news) < len(new) or any(map(_GUARDRAIL.search, kinds))
        lost = [name_words(kind) for place, kind in self._signals - signals if place == "event"]
        if not guarded and (
            (kinds.isdisjoint(self._kinds) and not any(map(_ANSWER.search, kinds)))
            or any(map(_CLOSING.search, lost))
            or (self._counts and not counts)
            or any(value.startswith(_ODD) for value in news)
        ):
            return True
        return not (reads_as_finished(text) or all(map(_HARMLESS.search, news)))

    def _signals_in(self, response: Response) -> Iterator[_Signal]:
        if response.status not in (200, 201):
            yield "HTTP", f"unfinished {response.status}"
        for name, value in response.headers:
            if _FINISH.search(name) or "fallback" in name.lower():
                yield name, value
            elif _HEADER.search(name) and is_error(value):
                yield name, "failed"
        for comment in response.comments:
            if _TROUBLE.search(said := name_words(comment)):
                yield "comment", comment
            elif sum(map(str.isalpha, said.split())) > 2 and not _HARMLESS.search(said):
                yield "comment", f"{_ODD} {said}"
        if response.ending.failed or response.ending.doubtful:
            yield "ending", "failed" if response.ending.failed else "unsure"
        yield from self._in_body(response)

    def _in_body(self, response: Response) -> Iterator[_Signal]:
        """What comes with the reply's last piece, or after it. A tool's troubles are its own."""
        fields, said = response.fields, response.pieces[-1]
        events, reply_path = fields.events, fields.path_of(*said)
        yield from (("event", _kind(e)) for e in events[said[0] + 1 :] if not _is_a_result(e))
        for path, field in fields.by_path.items():
            last, value = field.events[-1], field.values[-1]
            role = _role(path) or _role_of_value(field.name, value)
            if last < said[0] or path == reply_path or not role:
                continue
            if is_a_tools(events[last]) or not self._is_about(path, field, fields, reply_path):
                continue
            written = str(value)
            if role == "trouble":
                if is_error(value):
                    yield path, path
            elif role in ("elsewhere", "code", "flag"):
                is_telling = role == "code" or " " in written  # an address differs every time
                yield path, f"{_ODD} {written[:_LONGEST] * is_telling}"
            elif role == "cache":
                if "hit" in name_words(written).split():
                    yield path, "skipped"
            elif role == "note":  # which may only repeat a part of the conversation
                if (_TROUBLE.search(name_words(written)) or written == "fallback") and not any(
                    written in whole for whole in (response.text, *response.prompts)
                ):
                    yield path, written[:_LONGEST]
            elif role == "status" or _WORD.fullmatch(written):  # `state` may be an id
                yield path, written[:_LONGEST]

    def _is_about(self, path: str, field: Field, fields: Fields, reply_path: str) -> bool:
        """An order that was looked up, or a source, has a status too."""
        holder = path.removesuffix("[]").removesuffix(field.name)
        if "(json)" in path:  # a model may have written it
            return path in self._paths
        if _FINISH.search(path) or encloses(holder, field, fields, reply_path):
            return True
        if _role(path) == "trouble":
            return "[]" not in holder or _role(holder.partition("[]")[0]) == "trouble"
        if _role(path) == "note":
            return False
        return "[]" not in path and (path in self._paths or _role(holder) is not None)


@lru_cache(maxsize=1024)
def _role(path: str) -> str | None:
    """Whether the names in a path make its field a report of trouble, or a kind of status."""
    names = [name_words(name) for name in path.split(".") if name]
    if not names or any(n.startswith(("tool", "arg", "native")) for n in names):
        return None
    if any(name.startswith("input") for name in names[:-1]):
        return None
    if any(map(_TROUBLE.search, names)) or "fallback" in names[-1]:
        return "trouble"
    if len(names) > 1 and names[-2].endswith("status"):
        return "status"
    if _CACHE.fullmatch(names[-1]):
        return "cache"
    if _CODE.fullmatch(names[-1]):
        return "code"
    if _ELSEWHERE.fullmatch(names[-1]):
        return "elsewhere"
    return "note" if _NOTE.fullmatch(names[-1]) else "word" if _STATUS.search(names[-1]) else None


def _role_of_value(name: str, value: object) -> str | None:
    """Under any name, `max_tokens` is a status. And any status may be sent as a flag."""
    if isinstance(value, str):  # `limit` or `error` alone may be what the user asked about
        return "status" if "_" in value and finish_of(value[:_LONGEST]) == "length" else None
    return "flag" if value is True and is_unfinished(name) else None


def _kinds_of_reply(response: Response) -> set[str]:
    """What the events of a stream, or the last message of a list, say that their text is."""
    fields = response.fields
    if len(fields.events) > 1:
        kinds = {_kind(fields.events[number]) for number, _ in response.pieces}
        return set(map(name_words, kinds))
    path = fields.path_of(*response.pieces[-1])
    holder, texts = path.rpartition(".")[0], fields.by_path.get(path)
    if "[]" not in holder or not texts or texts.values[-1] != response.pieces[-1][1]:
        return {"answer"}
    labels = filter(None, (fields.by_path.get(f"{holder}.{key}") for key in ("type", "role")))
    named = " ".join(str(label.values[-1]) for label in labels)
    return {name_words(named) if _ASIDE.search(named) and len(response.pieces) == 1 else "answer"}


def _kind(event: Chunk) -> str:
    """An object that does not name its kind is known by its first key."""
    members = event.members
    named = [value for key in ("type", "event") if isinstance(value := members.get(key), str)]
    return " ".join([event.name, *(named or list(members)[:1])])[:_LONGEST]


def _is_a_result(event: Chunk) -> bool:
    return is_a_tools(event) and _RESULT.search(_kind(event)) is not None


def _label(paragraph: str) -> str:
    """A footer such as `Sources: a.pdf` varies after its colon."""
    return "".join(paragraph.strip().partition(":")[:2])


def name_words(name: str) -> str:
    return _BETWEEN_WORDS.sub(" ", name[:_LONGEST]).lower().strip()
