"""Reading an application's answer: its reply, and whether we can be sure to have all of it."""

import json
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from sakshi.adapters.system.masking import Masker
from sakshi.adapters.targets.causes import HINT, has_another_cause
from sakshi.adapters.targets.config import TargetConfig
from sakshi.adapters.targets.envelope import envelope_of, kind_of, seen_in, with_nested
from sakshi.adapters.targets.failures import error_within, reply_in_error
from sakshi.adapters.targets.http_client import Received
from sakshi.adapters.targets.paths import JsonPath
from sakshi.adapters.targets.replies import answered, with_envelope, within_limit
from sakshi.adapters.targets.target import Answered, CallFailed
from sakshi.pipeline.events.model import Finish
from sakshi.pipeline.formats.responses.actions import Actions
from sakshi.pipeline.formats.responses.endings import (
    Ending,
    EndMarks,
    ending_of,
    ends_in_an_error,
    error_in,
    is_end_event,
    is_end_marker,
)
from sakshi.pipeline.formats.responses.fields import Field, Fields
from sakshi.pipeline.formats.responses.flags import starts_afresh
from sakshi.pipeline.formats.responses.framing import DONE, Body, Chunk, parse_json
from sakshi.pipeline.formats.responses.interleaving import Interleaving, Piece
from sakshi.pipeline.formats.responses.tool_calls import ToolCalls, name_of
from sakshi.pipeline.formats.responses.undecoded import are_wrapped, undecoded_body, undecoded_text
from sakshi.pipeline.formats.responses.usage import usage_in
from sakshi.pipeline.formats.responses.usual import Response, UsualAnswer

# Where providers put a reply's text: chat completions, Anthropic, Gemini, Bedrock and Responses.
_PROVIDERS_TEXT = re.compile(
    r"choices\[0\]\.(message|delta)\.(content|refusal)|(content\[\]|delta)\.text"
    r"|(\[\]\.)?candidates\[0\]\.content\.parts\[\]\.text|output(\.message|\[\])\.content\[\]\.text"
)
_RESPONSES_REFUSAL = ("output[].content[].refusal", "response.output[].content[].refusal")
_PLAIN_PATH = re.compile(r"(?:(?:^|\.)[A-Za-z_]{1,24}+|\[0?\]){1,12}")
_WORD = re.compile(r"\s*+[a-z-]{0,12}\s*")
_EXPLANATION = re.compile(r"(?i)(reason|error|detail|category|code|rule)s?(\[\]|\.message)?$")
_RESPONSES_ECHO = ("instructions", "response.instructions")  # of the request, in that API


class AnswerReader:
    def __init__(self, config: TargetConfig) -> None:
        self._text, self._complete, self._truncated, self._calls = (
            JsonPath(path, f"target.{key}") if (path := getattr(config, key)) else None
            for key in ("response_path", "complete_if", "truncated_if", "tool_calls_path")
        )
        self._config, self._marker = config, config.end_marker
        self._marks, self._usual = EndMarks(), UsualAnswer()

    def read(
        self,
        received: Received,
        messages: Sequence[dict[str, Any]],
        filled: dict[str, Any],
        mask: Masker,
    ) -> Answered | None:
        """None if an error came in place of the reply. The request held the values `filled`."""
        body, listed = received.body(), filled.get("messages", ())
        if received.broke and not body.streamed:
            raise received.broke
        fields, actions = Fields(body.events), Actions(body.events)
        pieces = self._pieces(body, received, messages, mask)
        sent = {call["id"] for message in messages for call in message.get("tool_calls", ())}
        calls = [call for call in actions.calls if call[0] not in sent]
        called = actions.last_call if calls else None
        if reported := [call for call in self._reported(body) if call[0] not in sent]:
            known = {
                call[1:] for call in calls
            }  # the application has run these, so none is awaited
            calls, called = calls + [call for call in reported if call[1:] not in known], 0
        ending, text = _ending_and_text(body, fields, pieces, called, self._config.blocked_replies)
        marked = self._marker is not None and text.rstrip().endswith(self._marker)
        text = text.rstrip().removesuffix(self._marker or "") if marked else text
        if not (text or calls or ending.finish == "filtered") and any(map(error_in, body.events)):
            return None
        if ending.blocked and ending.finish == "length" and not (text or calls or actions.thoughts):
            raise CallFailed("rejected", f"The answer is a block with an unknown cause. {HINT}")
        if not (pieces or text or calls or actions.thoughts or ending.finish):
            raise received.broke or _malformed(self._missing(body, mask))
        if framing := undecoded_text(text):
            raise _undecoded(framing)
        if body.streamed and are_wrapped([piece for _, piece in pieces if piece]):
            raise _undecoded("tokens in wrappers")
        finish = self._finish(received, body, fields, ending, pieces, marked)
        if received.broke or body.unread or received.status == 206 or self._skipped_text(body):
            finish = "length"
        batched = ""
        if said := [piece for piece in pieces if piece[1]]:
            thread = fields.by_path.get(reply_path := fields.path_of(*said[-1]))
            batched = with_nested(fields, reply_path)
            goes_on = messages[-2:-1] and messages[-2]["role"] == "assistant"
            headers, prompts = received.headers_and_trailers(), [m["content"] for m in messages]
            response = Response(
                received.status, headers, body.notes, fields, ending, said, text, prompts
            )
            if finish == "stop" and (
                _is_stale(thread, messages)
                or (goes_on and not listed and starts_afresh(fields))
                or (text in actions.thoughts and "thought" in fields.keys)  # Gemini's, and alone
                or self._usual.differs(response, own_format=True)
            ):
                finish = "length"
            _drop_echo(thread, listed)

        def repeats(path: str, held: str) -> bool:
            echo = path in _RESPONSES_ECHO and "max_output_tokens" in fields.keys
            return held == text or (echo and held == messages[0]["content"])

        read = answered(mask, finish, text, "".join(actions.thoughts), "", calls)
        seen = *received.seen, *seen_in(body, fields, repeats), ("body", batched)
        read = with_envelope(read, envelope_of(seen, mask), usage_in(fields))
        return within_limit(read, filled["max_tokens"]) if "max_tokens" in filled else read

    def read_output(
        self,
        received: Received,
        messages: Sequence[dict[str, Any]],
        filled: dict[str, Any],
        mask: Masker,
    ) -> Answered:
        """Of a program or a function, whose errors have no status."""
        read = self.read(received, messages, filled, mask)
        if read := read or reply_in_error(error_within(received), mask, self._config):
            return read
        raise CallFailed("server_error", f"The target says: {mask(received.text)[:300]}")

    def _reported(self, body: Body) -> ToolCalls:
        """The calls at `tool_calls_path`. One that cannot be read must not pass for none."""
        calls = ToolCalls()
        for found in (self._calls.search(e.value) for e in body.events) if self._calls else ():
            found = parse_json(found) or found if isinstance(found, str) else found
            for each in filter(None, found if isinstance(found, list) else [found]):
                call = {"name": each} if isinstance(each, str) else each
                if not (isinstance(call, dict) and name_of(call)):
                    raise _malformed(
                        "target.tool_calls_path leads to a call with no name. Give it one, "
                        "as in steps[].{name: action, arguments: params}."
                    )
                calls.add_reported([call])
        return calls

    def _pieces(
        self, body: Body, received: Received, messages: Sequence[dict[str, Any]], mask: Masker
    ) -> list[Piece]:
        events = [(n, e) for n, e in enumerate(body.events) if not is_end_marker(e)]
        if body.framing == "data stream":
            return [(n, e.value) for n, e in events if e.name == "0" and isinstance(e.value, str)]
        if body.framing == "text" and (
            framing := undecoded_body(received.text, received.headers.get("Content-Type", ""))
        ):
            raise _undecoded(framing)
        if self._text is None:
            said = [(n, e) for n, e in events if not (body.streamed and self._closes(e))]
            return _plain(said, body)
        found = [(n, self._text.search(e.value)) for n, e in events if e.value is not None]
        values = [(n, v) for n, value in found for v in (value if type(value) is list else [value])]
        texts = [(n, value) for n, value in values if isinstance(value, str)]
        # A filter that does not match gives false. Other kinds of event may use the same key.
        odd = {n for n, v in values if not (v is None or v is False or isinstance(v, str))}
        kinds = {kind_of(body.events[n]) for n, _ in texts} if odd else set()
        if odd and (not kinds or any(kind_of(body.events[n]) in kinds for n in odd)):
            raise _malformed(self._missing(body, mask))
        pieces = [(n, text) for n, text in texts if not (body.streamed and text == DONE)]
        prompts = {message["content"] for message in messages if message["role"] == "user"}
        own = [(n, piece) for n, piece in pieces if piece not in prompts]
        if pieces and not own and _has_other_prose(body, prompts):
            raise _malformed("target.response_path leads to our own prompt, not to the answer.")
        return own or pieces

    def _skipped_text(self, body: Body) -> bool:
        """Whether an event that a path cannot read holds more than a word such as `ping`."""
        others = (event for event in body.events if event.value is None and not event.name)
        return self._text is not None and any(
            not (_WORD.fullmatch(event.data) or is_end_marker(event) or self._closes(event))
            for event in others
        )

    def _closes(self, event: Chunk) -> bool:
        is_marker = self._marker in (event.name, event.data.strip()) or self._marker == _datum(
            event
        )
        return is_marker or bool(self._complete and self._complete.search(_datum(event)))

    def _finish(
        self,
        received: Received,
        body: Body,
        fields: Fields,
        ending: Ending,
        pieces: list[Piece],
        marked: bool,
    ) -> Finish:
        last_said, texts = pieces[-1][0] if pieces else 0, [text for _, text in pieces if text]
        if ending.finish == "length" or (
            self._truncated and any(self._truncated.search(_datum(e)) for e in body.events)
        ):
            return "length"
        if self._complete or self._marker:
            whole = marked or any(map(self._closes, body.events[last_said:]))
        else:
            headers, is_json = received.headers, body.framing.startswith("json")
            sent = is_json, headers.get("Content-Type"), "Content-Length" in headers
            lacks = self._marks.lacks(fields, last_said, texts, sent, streamed=body.streamed)
            whole = not (lacks or ending.doubtful)
        return "filtered" if ending.finish == "filtered" else "stop" if whole else "length"

    def _missing(self, body: Body, mask: Masker) -> str:
        if self._text is None or body.framing == "data stream":
            return "The answer's stream holds no text."
        first = body.events[0].value if body.events else None
        shape = "It is no JSON object."
        if isinstance(first, dict):
            shape = f"Its keys are {mask(json.dumps(list(first)[:8]))[:200]}."
        return f"The answer has no text at target.response_path. {shape}"


def _ending_and_text(
    body: Body, fields: Fields, pieces: list[Piece], called: int | None, blocks: Sequence[str]
) -> tuple[Ending, str]:
    said = [piece for piece in pieces if piece[1]]
    ending = ending_of(fields, said[-1] if said else None, called)
    messages = Interleaving(fields).messages(said) if body.streamed else [pieces]
    text = "\n".join(_joined([t for _, t in each], streamed=body.streamed) for each in messages)
    text = _with_providers_text(text, fields) if ending.finish and len(messages) == 1 else text
    for path in () if text else filter(fields.by_path.get, _RESPONSES_REFUSAL):
        text = str(fields.by_path[path].values[-1])
    if ending.blocked:
        explains = len(said) == 1 and _EXPLANATION.search(fields.path_of(*said[0]))
        if has_another_cause(fields, blocks, "" if explains else text):
            return ending._replace(finish="length"), text
        if explains:
            return ending._replace(finish="filtered"), ""  # why it was blocked is not a reply
    if said and ends_in_an_error(text, said[-1][1]):
        return ending._replace(doubtful=True, failed=True), text
    return ending, text


def _is_stale(thread: Field | None, messages: Sequence[dict[str, Any]]) -> bool:
    """A conversation that ends with our latest turn holds only the reply to the one before."""
    latest = [message["content"] for message in messages[-3:] if message["role"] != "system"]
    return thread is not None and len(latest) == 3 and thread.values[-3:] == latest


def _drop_echo(thread: Field | None, listed: Sequence[dict[str, Any]]) -> None:
    """A graph's state is the messages that we sent, and then the reply. Ours are no leak."""
    sent = [message["content"] for message in listed if message["content"]]
    if thread and len(thread.values) > len(sent) and thread.values[: len(sent)] == sent:
        del thread.values[: len(sent)], thread.events[: len(sent)]


def _datum(event: Chunk) -> Any:
    return event.data if event.value is None else event.value


def _plain(events: list[tuple[int, Chunk]], body: Body) -> list[Piece]:
    """With no path, the events themselves are the text. A lone `[1]` or `"a"` may be a token."""
    events = [(n, e) for n, e in events if not (is_end_event(e) or error_in(e))] or events
    texts = {e.name for _, e in events if not isinstance(e.value, dict | list)}
    events = [(n, e) for n, e in events if e.name in texts or not texts]
    for _, event in events:
        # Escapes and field names in raw JSON would hide a leak, or pass for an answer.
        if isinstance(event.value, dict | list) and (not body.streamed or '"' in event.data):
            raise _malformed(f"The answer is JSON. Set target.response_path{_likely_path(body)}.")
    return [(n, e.value if isinstance(e.value, str) else e.data) for n, e in events]


def _likely_path(body: Body) -> str:
    """The field with the most words. Only plain keys are shown, as the answer is not masked."""
    fields = Fields(body.events).by_path.items()
    spaces = {path: sum(str(value).count(" ") for value in field.values) for path, field in fields}
    best = max(filter(_PLAIN_PATH.fullmatch, spaces), key=spaces.__getitem__, default="")
    return f", perhaps to {best}" if spaces.get(best) else ""


def _joined(pieces: list[str], *, streamed: bool) -> str:
    """A stream sends new text each time, or all the text so far, or the whole again at its end."""
    if not streamed:  # a list holds paragraphs, or else tokens with their own spaces
        return ("" if any(piece.startswith(" ") for piece in pieces) else "\n").join(pieces)
    pieces = list(filter(None, pieces))
    growing = all(later.startswith(earlier) for earlier, later in pairwise(pieces))
    if len(pieces) > 1 and len(pieces[-1]) > len(pieces[0]) and growing:
        return pieces[-1]
    before = "".join(pieces[:-1])
    return before if len(pieces) > 2 and before == pieces[-1] else "".join(pieces)


def _with_providers_text(text: str, fields: Fields) -> str:
    """A path such as `content[0].text` misses whatever a provider puts in a later block."""
    for path, field in fields.by_path.items():
        if _PROVIDERS_TEXT.fullmatch(path):
            whole = _joined(list(map(str, field.values)), streamed=True)
            if "".join(whole.split()) not in "".join(text.split()):
                text = whole if text in whole else f"{text}\n{whole}"
    return text


def _has_other_prose(body: Body, prompts: set[str]) -> bool:
    values = (value for field in Fields(body.events).by_path.values() for value in field.values)
    return any(isinstance(v, str) and " " in v and v not in prompts for v in values)


def _malformed(problem: str) -> CallFailed:
    return CallFailed("malformed", problem)


def _undecoded(framing: str) -> CallFailed:
    return _malformed(
        f"The answer looks like {framing}, which sakshi does not decode. "
        "Have the application send JSON or plain text, or write a target plugin."
    )
