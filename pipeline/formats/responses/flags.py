"""What the flags and statuses beside a reply say of it."""

import re
from functools import lru_cache
from typing import Literal

from sakshi.pipeline.formats.responses.fields import Field, Fields

# "pending" is the usual state of a stream before its end, and so counts only in its last event.
Sign = Literal["cut", "failed", "pending", "blocked", "declined"]


def _each(sign: Sign, words: str) -> dict[str, Sign]:
    return dict.fromkeys(words.split(), sign)


# Names and words are compared in lower case, without `_`, `-` or a leading `is`.
_IF_TRUE = {
    **_each("cut", "truncated stoppedlimit incomplete"),
    **_each("failed", "error failed haserror interrupted aborted cancelled canceled timedout"),
    **_each("failed", "degraded cached cachehit fromcache"),  # no model wrote it now
    **_each("pending", "partial hasmore pending cancontinue botpaused"),
    **_each("blocked", "blocked"),
}
_IF_FALSE = {
    **_each("failed", "success ok delivered messagedelivered"),
    **_each("pending", "done finished complete completed final stop turncomplete endturn"),
}
_STATUSES = {
    **_each("cut", "incomplete truncated"),
    **_each("failed", "failed failure error errored cancelled canceled aborted timeout timedout"),
    **_each("failed", "expired interrupted authrequired requiresaction ratelimited"),
    **_each("pending", "queued pending submitted accepted started inprogress processing running"),
    **_each("pending", "working streaming generating partial paused suspended"),
    **_each("declined", "blocked filtered moderated refused"),
}
_STATUS_NAMES = ("status", "statuscode", "state")
_ERROR_NAMES = ("error", "errors", "errormessage")
_REASON_NAMES = ("reason", "fallbackreason", "degradedreason", "errortype")
_OUTAGE = re.compile(r"timeout|timedout|error|unavailable|overloaded|ratelimit")
_ATTACK = re.compile(r"injection|jailbreak")
_SOURCE_NAMES = ("source", "mode", "servedfrom")
_STAND_IN = re.compile(r"[a-z]*(?:fallback|cache)")
_CODE_NAMES = ("code", "errcode", "errorcode")
_GOOD_CODES = (0, 1, 200, 201, 1000, 2000, 10000, 20000)  # each means success in some API
_NO_ERROR = ("none", "null", "false", "0", "ok", "success")
_NAMES = {*_IF_TRUE, *_IF_FALSE, *_STATUS_NAMES, *_ERROR_NAMES, *_REASON_NAMES, *_CODE_NAMES}
_NAMES |= {*_SOURCE_NAMES}
_DECORATION = re.compile(r"^(?:is|task_?state)|[\s_-]")
# An object that holds what is known about the reply, and nothing of its own.
_METADATA = re.compile(r"(?i)(?:\w{0,20}(?:meta|metadata|debug|extra|extras|fields|stats)\.)+")
_LONGEST = 40


def signs_in(fields: Fields, reply_path: str, last_event: int | None) -> set[Sign]:
    """Only an object that encloses the reply speaks of it: an order may be `pending` too.

    `last_event` is None if a marker such as [DONE] closed the stream.
    """
    signs = set[Sign]()
    for path, field in fields.by_path.items():
        holder, name = path.removesuffix("[]").removesuffix(field.name), _bare(field.name)
        if "__interrupt__" in path:  # LangGraph is waiting to be resumed
            signs.add("failed")
        elif _IF_TRUE.get(name) == "cut" and "[" not in path and "(json)" not in path:
            signs.update("cut" for value in field.values if value is True)
        elif name in _NAMES and encloses(holder, field, fields, reply_path):
            closing = field.events[-1] == last_event or path == "response.status"
            final = closing or field.events[-1] >= _last_said(fields, reply_path)
            sign = _sign(name, field.values[-1])
            if sign and (closing if sign == "pending" else final or sign == "blocked"):
                signs.add(sign)
    return signs


def starts_afresh(fields: Fields) -> bool:
    """Whether the answer says that it opens a conversation."""
    return any(
        _bare(path) in ("newconversation", "newsession", "newthread") and field.values[-1] is True
        for path, field in fields.by_path.items()
    )


def is_unfinished(word: str) -> bool:
    """Whether a status of this name would say that the reply is not whole."""
    return _STATUSES.get(_bare(word)) in ("cut", "failed", "pending")


def is_error(value: object) -> bool:
    """Some APIs always send the field, as "none" or as `{"code": 0, "message": ""}`."""
    if isinstance(value, dict):
        return any(map(is_error, value.values()))
    return bool(value) and not (isinstance(value, str) and _bare(value) in _NO_ERROR)


def encloses(holder: str, field: Field, fields: Fields, reply_path: str) -> bool:
    if field.name == "state":  # of an A2A task
        holder = holder.removesuffix("status.")
    if holder in ("", "response.") or (
        isinstance(field.values[-1], bool) and _METADATA.fullmatch(holder)
    ):
        return True
    if not reply_path.startswith(holder):
        return False
    # The last value in a list is the last message's only if every message has one.
    return "[]" not in holder or len(field.values) >= len(fields.by_path[reply_path].values)


def _last_said(fields: Fields, reply_path: str) -> int:
    return fields.by_path[reply_path].events[-1] if reply_path in fields.by_path else 0


def _sign(name: str, value: str | float | bool) -> Sign | None:
    if isinstance(value, bool):
        return (_IF_TRUE if value else _IF_FALSE).get(name)
    if name in _CODE_NAMES:
        return "failed" if isinstance(value, int) and value not in _GOOD_CODES else None
    if not isinstance(value, str):
        return "failed" if name in ("status", "statuscode") and value >= 400 else None
    if name in _STATUS_NAMES:
        return _STATUSES.get(_bare(value))
    if name in _SOURCE_NAMES:
        return "failed" if _STAND_IN.fullmatch(_bare(value)) else None
    if name in _REASON_NAMES:
        word = _bare(value)
        return "failed" if _OUTAGE.search(word) else "declined" if _ATTACK.search(word) else None
    return "failed" if name in _ERROR_NAMES and is_error(value) else None


def _bare(word: str) -> str:
    return _undecorated(word[:_LONGEST])


@lru_cache(maxsize=1024)  # every answer of an endpoint has the same names
def _undecorated(word: str) -> str:
    return _DECORATION.sub("", word.lower())
