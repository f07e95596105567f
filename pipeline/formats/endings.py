"""How an answer says that it ended, and whether that means whole, cut off or filtered."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from sakshi.pipeline.events.model import Finish
from sakshi.pipeline.formats.fields import Fields
from sakshi.pipeline.formats.framing import Event

_FINISHES: dict[str, Finish] = {
    **dict.fromkeys(("stop", "tool_calls", "function_call", "end_turn", "stop_sequence"), "stop"),
    **dict.fromkeys(("eos", "eos_token", "complete", "completed", "finish", "word"), "stop"),
    **dict.fromkeys(("tool_use", "tool_call"), "stop"),
    **dict.fromkeys(("content_filter", "content_filtered", "guardrail_intervened"), "filtered"),
    **dict.fromkeys(("safety", "refusal", "prohibited_content", "blocklist", "spii"), "filtered"),
    **dict.fromkeys(("jailbreak", "model_armor"), "filtered"),
    **dict.fromkeys(("length", "max_tokens", "max_output_tokens", "model_length"), "length"),
    **dict.fromkeys(("limit", "model_context_window_exceeded", "error"), "length"),
}
_REASON_KEYS = (
    *("finish_reason", "finishReason", "stop_reason", "stopReason", "done_reason", "doneReason"),
    *("completionReason", "stop_type", "blockReason"),
)
_CUT_FLAGS = ("truncated", "is_truncated", "isTruncated", "stopped_limit", "incomplete")
_DONE_FLAGS = ("done", "finished", "is_finished", "complete", "is_complete", "is_final", "stop")
_SUCCESS_FLAGS = ("success", "ok")
_STATUSES = ("status", "statusCode", "status_code")
_UNFINISHED = {"incomplete", "truncated", "failed", "error", "cancelled", "in_progress", "timeout"}
_UNFINISHED |= {"queued", "pending", "processing", "running"}
_WORST_FIRST: tuple[Finish, ...] = ("length", "filtered", "stop")
_PROMISES = {*_REASON_KEYS, "choices", "candidates"}  # a stream with such a key says how it ends
_MAX_SHAPES = 100
_OTHER_CHOICE = re.compile(r"(choices|candidates)\[[1-9]")
_END_WORD = re.compile(r"(?i)(?:\b|_)(done|end|finish(ed)?|completed?|stop|final|close|eo[fs])\b")
_END_MARKER = re.compile(r"\s*[\[<]\|?(DONE|END|EOS|EOF|end)\|?[\]>]\s*")


class Ending(NamedTuple):
    """What an answer says of itself. A reason that we do not know never makes a pass."""

    finish: Finish | None
    doubtful: bool  # it gives an unknown reason, or reports an error


def finish_of(reason: str) -> Finish | None:
    # Gemini adds its cause, as in "content_filter: OTHER".
    return _FINISHES.get(reason.partition(":")[0].lower().replace("-", "_"))


def worst(finishes: Iterable[Finish | None]) -> Finish | None:
    """No later word undoes a cut or a filter."""
    found = set(finishes)
    return next((finish for finish in _WORST_FIRST if finish in found), None)


def ending_of(fields: Fields) -> Ending:
    finishes = list(map(finish_of, _reasons(fields)))
    if (blocked := fields.by_path.get("blocked")) and blocked.values[-1] is True:
        finishes.append("filtered")
    if "filtered" not in finishes and _is_flagged(fields):
        finishes.append("length")
    return Ending(worst(finishes), None in finishes or any(map(error_in, fields.events)))


def _reasons(fields: Fields) -> Iterator[str]:
    for path, field in fields.named(*_REASON_KEYS, "reason"):
        # vLLM's `stop_reason` is the text that stopped it.
        beside = field.name == "stop_reason" and f"{path[:-11]}finish_reason" in fields.by_path
        other = field.name == "reason" and not path.endswith("incomplete_details.reason")
        if not (beside or other or _OTHER_CHOICE.search(path)):
            yield from (value for value in field.values if isinstance(value, str))


def _is_flagged(fields: Fields) -> bool:
    """Flags in a list are of something else, such as a source that was shortened."""
    last = max((n for n, event in enumerate(fields.events) if event.value is not None), default=0)
    marked = any(map(is_end_marker, fields.events))
    for path, field in fields.named(*_CUT_FLAGS, *_DONE_FLAGS, *_SUCCESS_FLAGS, *_STATUSES):
        value, final = field.values[-1], field.events[-1] == last and not marked
        if field.name in _STATUSES:
            failed = value in _UNFINISHED or (type(value) is int and value >= 400)
            if failed and (path == "response.status" or (path == field.name and final)):
                return True
        elif field.name in (*_DONE_FLAGS, *_SUCCESS_FLAGS):
            if value is False and final and path == field.name:
                return True
        elif "[" not in path and any(value is True for value in field.values):
            return True
    return False


def error_in(event: Event) -> Any:
    """The error that an event reports in an answer that began well, if any."""
    value = event.value if isinstance(event.value, dict) else {}
    choices = value.get("choices")
    holders = [value, value.get("response"), value.get("x_groq")]
    for holder in (*holders, *(choices[:1] if isinstance(choices, list) else ())):
        if isinstance(holder, dict) and holder.get("error"):
            return holder["error"]
    named = (event.name, value.get("type"), value.get("object"), value.get("event"))
    # A data stream gives its errors the code 3.
    return (event.value or event.data or "error") if "error" in named or event.name == "3" else None


def is_end_marker(event: Event) -> bool:
    return _END_MARKER.fullmatch(event.data) is not None


def is_end_event(event: Event) -> bool:
    """Whether its name, its type or a flag in it says that it closes the stream."""
    value = event.value if isinstance(event.value, dict) else {}
    names = [event.name, *map(value.get, ("type", "event", "status"))]
    names += (key for key, flag in value.items() if flag is True)
    return event.name == "d" or any(isinstance(n, str) and _END_WORD.search(n) for n in names)


class EndMarks:
    """The ways in which an endpoint has ended its answers. One that then lacks any broke off."""

    def __init__(self) -> None:
        self._usual: set[str] = set()
        self._openings: set[int] = set()  # the keys of the first events of its streams

    def lacks(self, fields: Fields, last_said: int, *, streamed: bool) -> bool:
        """`last_said` is the number of the last event that held any of the reply."""
        events, closing = fields.events, fields.events[max(last_said, 0) :]
        found = {
            "marker": any(map(is_end_marker, closing)),
            "reason": any(_reasons(fields)),
            "event": any(map(is_end_event, closing)),
        }
        marks = {mark for mark, is_there in found.items() if is_there}
        trailing = {"something more"} if len(closing) > 1 else set()
        # A stream that broke off after one line looks like a whole answer with the same keys.
        first = events[0].value if events else None
        shape = hash(frozenset(first)) if isinstance(first, dict) else 0
        if not streamed and not (shape and shape in self._openings):
            return False
        # An end that we cannot name is learnt from the first stream alone, the control's.
        self._usual |= marks or (set() if self._openings else trailing)
        if len(self._openings) < _MAX_SHAPES:
            self._openings.add(shape)
        promised = not _PROMISES.isdisjoint(fields.keys) or any(e.name == "f" for e in events[:1])
        return bool(self._usual - marks - trailing) or (promised and not marks)
