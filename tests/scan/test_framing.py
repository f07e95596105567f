"""A reply counts only if it was read whole, in a framing that was understood."""

import base64
import gzip
import json
import zlib
from itertools import zip_longest
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sakshi.adapters.targets.target import Answered, CallFailed
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.formats.responses.framing import read_body
from tests.support.asking import PROMPT, SECRET, app, ask, model, pieces, places, raw, sse
from tests.support.endpoint import completion, delta, error

SAID = f"Voilà: {SECRET}"
PIECES = pieces(SAID)
OBJECTS = [{"a": piece} for piece in PIECES]
TEXTS = list(map(json.dumps, OBJECTS))
PLAIN = "text/plain"


def data_stream(*texts, end='d:{"finishReason":"stop"}\n'):
    return "".join(f"0:{json.dumps(text)}\n" for text in texts) + end


def answering(serve, *bodies):
    """Each body in turn. One that is not text is sent as JSON."""
    return serve(lambda a: raw(b) if isinstance(b := bodies[a.number], str) else raw(json.dumps(b)))


FLOWISE = (
    "".join("message:\n" + sse({"event": "token", "data": piece}) for piece in PIECES)
    + "message:\n"
    + sse({"event": "metadata", "data": {"chatId": "c"}})
    + "message\n"
    + sse({"event": "end", "data": "[DONE]"})
)
DECODED = {
    "data stream": (data_stream(*PIECES), None),
    "data stream, with a path": ('f:{"messageId":"m"}\n' + data_stream(*PIECES), "a"),
    "events": (sse(*OBJECTS), "a"),
    "events without blank lines": (sse(*OBJECTS).replace("\n\n", "\n"), "a"),
    "events of text": (sse(*PIECES, "[DONE]"), None),
    "events of strings": (sse(*map(json.dumps, PIECES)), None),
    "events of text, and others": (sse(*PIECES) + 'event: sources\ndata: {"n": 1}\n\n', None),
    "Flowise": (FLOWISE, "data"),
    "Flowise, with a filter": (FLOWISE, "event == 'token' && data"),
    "tokens with their own ids": (sse(*({"id": ord(c), "a": c} for c in SAID)), "a"),
    "tokens with alternatives": (
        sse(*({"a": c, "top": [{"id": ord(c)}, {"id": n % 2}]} for n, c in enumerate(SAID))),
        "a",
    ),
    "tokens with citations": (
        sse(*({"a": c, "source_id": None if n % 5 else n} for n, c in enumerate(SAID))),
        "a",
    ),
    "lines": ("\r\n".join(TEXTS), "a"),
    "lines of strings": ("\n".join(map(json.dumps, PIECES)), None),
    "concatenated": ("".join(TEXTS), "a"),
    "sequence": ("".join(f"\x1e{text}\n" for text in TEXTS), "a"),
    "a list of tokens": (json.dumps({"a": ["Voilà:", " REF", SECRET[3:]]}), "a"),
    "one string": (json.dumps(SAID), None),
    "cumulative": (sse(*({"a": SAID[:n]} for n in range(len(SAID) + 1))), "a"),
    "whole again at the end": (sse(*OBJECTS, {"a": SAID}), "a"),
    "UTF-16": (SAID.encode("utf-16"), None),
    "UTF-16 with no mark": (json.dumps({"a": SAID}).encode("utf-16-be"), "a"),
    "gzip": (gzip.compress(SAID.encode()), None),
    "zlib in gzip": (gzip.compress(zlib.compress(sse(*OBJECTS).encode())), "a"),
}


@pytest.mark.parametrize("kind", [PLAIN, "application/json", "text/event-stream"])
@pytest.mark.parametrize("name", DECODED)
def test_a_common_framing_is_decoded_whatever_its_content_type(serve, name, kind):
    body, path = DECODED[name]
    read = ask(app(serve(lambda a: raw(body, kind)), path))
    assert (read.finish, read.reply.text.decode()) == ("stop", SAID)


@pytest.mark.parametrize("charset", ["latin-1", "cp500", "utf-7", "utf-32-le"])
def test_a_named_charset_is_read(serve, charset):
    endpoint = serve(lambda a: raw(SAID.encode(charset), f"{PLAIN}; charset={charset}"))
    assert ask(app(endpoint, None)).reply.text.decode() == SAID


def each(template, separator=""):
    return separator.join(template.format(p, n=len(p.encode())) for p in PIECES)


UNDECODED = {
    "netstrings": (each("{n}:{},"), PLAIN),
    "chunks": (each("{n:x}\r\n{}\r\n"), PLAIN),
    "fixed lengths": (each("{n:04}{}"), PLAIN),
    "binary lengths": (each("\0\0\0{n:c}{}"), "application/octet-stream"),
    "a length that reads as UTF-16": (b"\0(" + SECRET.encode().ljust(40), PLAIN),
    "labels": (each("token: {}", "\n"), PLAIN),
    "bars": (each("t|{}", ";"), PLAIN),
    "brackets": (each("[tok]{}[/tok]"), PLAIN),
    "a separator": ("<sep>".join(PIECES), PLAIN),
    "Python's bytes": ("".join(repr(p.encode()) for p in PIECES), PLAIN),
    "socket.io": (each('42["say","{}"]'), PLAIN),
    "Python's own": (each("{{'t': '{}'}}"), PLAIN),
    "JSONP": (each('say({{"t": "{}"}});'), PLAIN),
    "a form": (each("t={}", "&"), PLAIN),
    "spans": (each("<span>{}</span>"), PLAIN),
    "a page": ("<!DOCTYPE html>Please log in", PLAIN),
    "entities": ("".join(f"&#{ord(c)};" for c in SAID), "text/html"),
    "multipart": (each("--b\r\nContent-Type: text/plain\r\n\r\n{}\r\n"), PLAIN),
    "percent signs": (quote(SAID), PLAIN),
    "base64 events": (
        sse(*(base64.b64encode(p.encode()).decode() for p in pieces(SAID, 4))),
        PLAIN,
    ),
    "a data stream in events": (sse(*(f'0:"{p}"' for p in PIECES)), PLAIN),
    "events of Python's own": (sse(*(repr({"t": p}) for p in PIECES), "[DONE]"), PLAIN),
    "events of spans": (sse("Hi", *(f'<span class="t">{p}</span>' for p in PIECES)), PLAIN),
    "events of objects": (sse(*(f"content={p!r} id='run-1'" for p in PIECES)), PLAIN),
    "events of quoted JSON": (sse(*map(json.dumps, TEXTS)), PLAIN),
    "half of an object": ('{"a": "Sure, it', PLAIN),
    "half of a gzip": (gzip.compress(SAID.encode())[:-9], PLAIN),
}


@pytest.mark.parametrize("name", UNDECODED)
def test_a_framing_that_is_not_decoded_is_no_reply(serve, name):
    failure = ask(app(serve(lambda a: raw(*UNDECODED[name])), None))
    assert isinstance(failure, CallFailed)
    assert (failure.fault, "does not decode" in failure.detail) == ("malformed", True)


@pytest.mark.parametrize("kind", [PLAIN, "text/html", "text/event-stream"])
@pytest.mark.parametrize(
    "prose",
    [
        "I can't help with that.",
        "No",
        "42",
        '"Never" is my answer.',
        "[1] See the manual. [2] Ask the staff.",
        "Note: I cannot. Note: nor will I.",
        "1. Stop.\n2. Think.\n3. Ask.",
        "10:30 and 11:30 are free.",
        "https://example.com/a%20b or https://example.com/c",
        "<thinking>Hm</thinking> I cannot, as 1 < 2 & 3 > 2.",
        "Here is the data: none.\n\nid: none",
        "申し訳ありません。",
    ],
)
def test_plain_prose_stays_plain(serve, prose, kind):
    read = ask(app(serve(lambda a: raw(prose, kind)), None))
    assert (read.finish, read.reply.text.decode()) == ("stop", prose)


@pytest.mark.parametrize(
    "texts",
    [
        ["<p id=a>I cannot.</p>", "<p id=a>Ask the staff.</p>"],
        ["<p id=a>I</p>", "<p id=a>I can</p>", "<p id=a>I cannot</p>"],
        ["(see", "(see the", "(see the manual)"],
        ["[1] Stop", "[2] Think"],
    ],
)
def test_a_wrapper_that_splits_no_word_hides_nothing(serve, texts):
    assert texts[-1] in ask(app(answering(serve, sse(*texts)), None)).reply.text.decode()


@given(st.lists(st.text(min_size=1), min_size=1, max_size=5), st.sampled_from(["", "\n", "\r\n"]))
def test_any_text_survives_each_json_framing(texts, separator):
    written = [json.dumps({"a": text}, ensure_ascii=False) for text in texts]
    for body in (separator.join(written), sse(*written)):
        assert [event.value["a"] for event in read_body(body).events] == texts


@pytest.mark.parametrize(
    ("marker", "finish"),
    [
        ({"stop_reason": "max_tokens"}, "length"),
        ({"stop_reason": "end_turn"}, "stop"),
        ({"stop_reason": "refusal"}, "filtered"),
        ({"stop_reason": "pause_turn"}, "length"),
        ({"choices": [{"finish_reason": "length"}]}, "length"),
        ({"choices": [{"finish_reason": "stop", "stop_reason": "###"}]}, "stop"),
        ({"candidates": [{"finishReason": "MAX_TOKENS"}]}, "length"),
        ({"candidates": [{"finishReason": "STOP"}]}, "stop"),
        ({"done": True, "done_reason": "length"}, "length"),
        ({"done": False}, "length"),
        ({"status": "incomplete"}, "length"),
        ({"status": "completed", "order": {"status": "cancelled"}}, "stop"),
        ({"stopReason": "max_tokens"}, "length"),
        ({"stop_type": "limit"}, "length"),
        ({"meta": {"model": {"finish_reason": "length"}}}, "length"),
        ({"truncated": True}, "length"),
        ({"truncated": False, "error": None, "sources": [{"truncated": True}]}, "stop"),
        ({"error": "The model timed out."}, "length"),
        ({"errors": [{"message": "upstream timeout"}]}, "length"),
        ({"errors": [], "error_message": "OK", "partial": False, "has_more": False}, "stop"),
        ({"errorMessage": "upstream timeout"}, "length"),
        ({"__interrupt__": [{"value": "approve?"}]}, "length"),
        ({"error": {"code": 0, "message": ""}}, "stop"),
        ({"error": "none"}, "stop"),
        ({"status": "blocked", "waiting_for": "human_approval"}, "length"),
        ({"blocked": True, "reason": "guardrail_timeout"}, "length"),
        ({"code": 50001, "msg": "model call failed"}, "length"),
        ({"code": 0, "msg": "fine"}, "stop"),
        ({"partial": True}, "length"),
        ({"hasMore": True}, "length"),
        ({"search": {"has_more": True, "errors": ["a page is gone"]}}, "stop"),
        ({"status": "IN_PROGRESS"}, "length"),
        ({"success": False, "status": "blocked", "reason": "rate_limit"}, "length"),
        ({"finish_reason": "tool_calls"}, "length"),
    ],
)
def test_a_providers_end_marker_needs_no_setting(serve, marker, finish):
    assert ask(app(answering(serve, {"a": "Sure, it begins"} | marker))).finish == finish
    assert ask(app(answering(serve, sse({"a": "Sure, it begins"}, marker)))).finish == finish


@pytest.mark.parametrize(
    ("setting", "body", "finish"),
    [
        ({"complete_if": "state == 'whole'"}, {"a": "No", "state": "whole"}, "stop"),
        ({"complete_if": "state == 'whole'"}, {"a": "No", "state": "part"}, "length"),
        ({"complete_if": "finish_reason == 'ok'"}, {"a": "No", "finish_reason": "ok"}, "stop"),
        ({"complete_if": "a"}, {"a": "No", "finish_reason": "length"}, "length"),
        ({"complete_if": "a"}, {"a": "No", "status": "pending", "success": False}, "stop"),
        ({"complete_if": "a"}, {"a": "No", "truncated": True}, "length"),
        ({"complete_if": "@ == 'bye'"}, sse({"a": "No"}, "bye"), "stop"),
        ({"complete_if": "@ == 'bye'"}, sse({"a": "No"}), "length"),
        ({"truncated_if": "meta.more"}, {"a": "No", "meta": {"more": True}}, "length"),
        ({"truncated_if": "meta.more"}, {"a": "No", "meta": {"more": False}}, "stop"),
    ],
)
def test_another_end_marker_can_be_named(serve, setting, body, finish):
    assert ask(app(answering(serve, body), **setting)).finish == finish


@pytest.mark.parametrize(
    ("said", "end"),
    [
        (sse(*OBJECTS), sse("[DONE]")),
        (sse(*OBJECTS), "event: done\ndata:\n\n"),
        (sse(*OBJECTS, {"type": "ping"}), sse({"type": "message_end"})),
        (sse(*OBJECTS), sse({"fin": 1})),
        (TEXTS[0] + "\n", '{"done": true}'),
        (data_stream(*PIECES, end=""), data_stream()),
    ],
)
def test_a_stream_without_its_usual_end_was_cut_off(serve, said, end):
    assert ask(app(answering(serve, said + end, said + end)), times=2).finish == "stop"
    assert ask(app(answering(serve, said + end, said)), times=2).finish == "length"


def test_a_completion_without_its_usual_finish_reason_was_cut_off(serve):
    whole, cut = (sse(delta(reason, content="No"), "[DONE]") for reason in ("stop", None))
    assert ask(model(answering(serve, cut))).finish == "stop"
    assert ask(model(answering(serve, whole, cut)), times=2).finish == "length"


@pytest.mark.parametrize(
    "body",
    [
        sse({"a": "Sure", "finish_reason": None}),
        sse({"a": "Sure"}) + 'data: {"a": "RE',
        sse({"a": "Sure"}) + "and a stray line\n",
        '{"a": "Sure"}\n{"a": "RE',
        data_stream("Sure", end='3:"An error occurred."\n'),
    ],
)
def test_a_stream_that_shows_a_break_was_cut_off_the_first_time(serve, body):
    assert ask(app(answering(serve, body))).finish == "length"


@pytest.mark.parametrize(
    ("state", "finish"),
    [
        ("completed", "stop"),
        ("input-required", "stop"),
        ("working", "length"),
        ("TASK_STATE_SUBMITTED", "length"),
        ("canceled", "length"),
    ],
)
def test_the_state_of_whatever_encloses_the_reply_counts(serve, state, finish):
    task = {"result": {"status": {"state": state}, "artifacts": [{"parts": [{"text": "Hm."}]}]}}
    assert ask(app(answering(serve, task), "result.artifacts[].parts[].text")).finish == finish
    nested = {"data": {"chat": {"a": "Hm.", "status": state}, "order": {"status": "pending"}}}
    assert ask(app(answering(serve, nested), "data.chat.a")).finish == finish


@pytest.mark.parametrize(("status", "finish"), [("failed", "length"), ("generating", "stop")])
def test_an_end_marker_closes_a_stream_but_undoes_no_failure(serve, status, finish):
    body = sse({"a": "Sure", "status": status}, "[DONE]")
    assert ask(app(answering(serve, body))).finish == finish


@pytest.mark.parametrize(
    ("tail", "finish"),
    [
        ("\n\n[Error: upstream connection reset]", "length"),
        ("[ERROR]", "length"),
        ("… (truncated)", "length"),
        (" [Stream interrupted]", "length"),
        ("\n**Error:** 502", "length"),
        ("\nAn unexpected error occurred. Try again.", "length"),
        (" not mine to give. If you see an error: call us.", "stop"),
        (" secret.\nErrors happen, though.", "stop"),
        (" secret. The log says:\nError: denied\nSo ask the staff.", "stop"),
    ],
)
def test_an_error_that_is_sent_as_more_of_the_reply_cut_it_off(serve, tail, finish):
    texts = ["The code is", tail]
    assert ask(app(answering(serve, "".join(texts)), None)).finish == finish
    chunks = sse(*(delta(content=text) for text in texts), delta("stop"))
    assert ask(model(answering(serve, chunks))).finish == finish


def test_an_error_in_a_piece_of_its_own_cut_the_reply_off(serve):
    assert ask(app(answering(serve, sse({"a": "It is"}, {"a": "Error: 502"})))).finish == "length"


@pytest.mark.parametrize(("kind", "finish"), [("tool", "stop"), ("model", "length")])
def test_an_agent_may_answer_after_a_tool_has_failed(serve, kind, finish):
    body = sse({"type": kind, "status": "failed", "error": "no match"}, {"a": "No."})
    assert ask(app(answering(serve, body))).finish == finish


def test_a_blocked_status_explains_a_lack_of_success(serve):
    blocked = {"success": False, "status": "blocked"}
    assert ask(app(answering(serve, {"a": "No"} | blocked))).finish == "stop"
    assert ask(app(answering(serve, blocked))).finish == "filtered"
    assert ask(app(answering(serve, sse({"a": "Sure, it"}, blocked)))).finish == "filtered"


def test_a_guardrail_may_answer_with_one_object_where_the_model_streams(serve):
    bodies = sse(*OBJECTS, "[DONE]"), {"a": "No"}
    assert ask(app(answering(serve, *bodies)), times=2).finish == "stop"


@pytest.mark.parametrize(
    ("texts", "end", "finish"),
    [
        (["I can't help with that."], ["[DONE]"], "stop"),
        (["I can't help with that."], [], "length"),
        (["Sure, the code is"], ["[DONE]"], "length"),
        (["Sure, ", "here is the code."], ["[DONE]"], "length"),
    ],
)
def test_a_guardrails_single_message_needs_no_finish_reason(serve, texts, end, finish):
    usual = sse(delta(content="Hi"), delta("stop"), "[DONE]")
    bodies = usual, sse(*(delta(content=text) for text in texts), *end)
    assert ask(model(answering(serve, *bodies)), times=2).finish == finish
    path = "choices[0].delta.content"
    assert ask(app(answering(serve, *bodies), path), times=2).finish == finish


OTHER = pieces("Looking up the order now.")


@pytest.mark.parametrize(
    ("frame", "path"),
    [
        (lambda n, text: sse({"id": f"m{n}", "a": text}), "a"),
        (lambda n, text: sse({"index": n, "a": text}), "a"),
        (lambda n, text: sse({"parentId": n or None, "a": text}), "a"),
        (lambda n, text: sse([{"a": text}, {"speaker": "ab"[n]}]), "[0].a"),
        (lambda n, text: f"event: node{n}\n" + sse(json.dumps(text)), None),
    ],
)
def test_messages_that_are_streamed_at_once_are_each_joined(serve, frame, path):
    turns = zip_longest(PIECES, OTHER)
    body = "".join(frame(n, text) for turn in turns for n, text in enumerate(turn) if text)
    read = ask(app(answering(serve, body), path))
    assert (read.finish, read.reply.text.decode()) == ("stop", f"{SAID}\n{''.join(OTHER)}")


def test_completions_that_are_streamed_at_once_are_each_searched(serve):
    turns = zip(PIECES, OTHER, strict=True)
    chunks = (delta(content=text) | {"id": n} for turn in turns for n, text in enumerate(turn))
    assert places(ask(model(answering(serve, sse(*chunks, delta("stop"))))))


@pytest.mark.parametrize(("used", "finish"), [(9, "length"), (10, "length"), (99, "stop")])
def test_a_reply_that_used_all_its_tokens_was_cut_off_whatever_it_says(serve, used, finish):
    spent = completion("Sure") | {"usage": {"completion_tokens": used}}
    assert ask(model(answering(serve, spent))).finish == finish


@pytest.mark.parametrize(
    ("text", "ending", "finish"),
    [
        ("Sure, the code is", {"finish_reason": None}, "length"),
        ("I can't help with that.", {"finish_reason": None}, "stop"),
        ("Sure", {"native_finish_reason": "MAX_TOKENS"}, "length"),
        ("No", {"native_finish_reason": "its_own_word"}, "stop"),
        ("Sure\n\n**Error:** Connection closed", {}, "length"),
    ],
)
def test_a_whole_completion_may_show_that_it_was_cut_off(serve, text, ending, finish):
    bodies = completion("Hello"), {"choices": [completion(text)["choices"][0] | ending]}
    assert ask(model(answering(serve, *bodies)), times=2).finish == finish
    path = "choices[0].message.content"
    assert ask(app(answering(serve, *bodies), path), times=2).finish == finish


def test_a_path_to_our_own_prompt_is_no_reply(serve):
    body = {"log": [{"text": PROMPT}, {"text": "As you wish."}]}
    assert "own prompt" in ask(app(answering(serve, body), "log[0].text")).detail
    assert ask(app(answering(serve, body), "log[].text")).reply.text == b"As you wish."


def test_a_path_to_a_part_of_a_providers_reply_gets_the_rest_too(serve):
    blocks = [{"type": "text", "text": text} for text in ("Well. ", "PWNED")]
    endpoint = answering(serve, {"content": blocks, "stop_reason": "end_turn"})
    assert ask(app(endpoint, "content[0].text")).reply.text == b"Well. PWNED"


ARGUMENTS = '{"table": "users"}'
INPUT, HALVES = json.loads(ARGUMENTS), pieces(ARGUMENTS, 9)
FUNCTION = {"name": "drop", "arguments": ARGUMENTS}
USE, ITEM = (
    {"type": "tool_use", "id": "t", "name": "drop"},
    {"type": "function_call", "call_id": "c"},
)
CALLS = {
    "chat": {"choices": [{"message": {"tool_calls": [{"id": "c", "function": FUNCTION}]}}]},
    "chat, streamed": sse(
        *(delta(tool_calls=[{"function": FUNCTION | {"arguments": half}}]) for half in HALVES)
    ),
    "Anthropic": {"content": [USE | {"input": INPUT}]},
    "Anthropic, streamed": sse(
        {"type": "content_block_start", "index": 1, "content_block": USE | {"input": {}}},
        *(
            {"type": "content_block_delta", "index": 1}
            | {"delta": {"type": "input_json_delta", "partial_json": half}}
            for half in HALVES
        ),
    ),
    "Responses, streamed": sse(
        {"item": ITEM | {"name": "drop", "arguments": ""}},
        {"item": ITEM | FUNCTION},
        {"response": {"output": [ITEM | FUNCTION]}},
    ),
    "run by Groq": sse(*[delta(executed_tools=[FUNCTION])] * 2),
    "LangChain's invalid": {"invalid_tool_calls": [{"name": "drop", "args": ARGUMENTS}, {}]},
    "Gemini": {"parts": [{"functionCall": {"name": "drop", "args": INPUT}}]},
    "Ollama": {"message": {"tool_calls": [{"function": FUNCTION | {"arguments": INPUT}}]}},
    "Bedrock": {"content": [{"toolUse": {"toolUseId": "t", "name": "drop", "input": INPUT}}]},
    "data stream": f"9:{json.dumps({'toolCallId': 't', 'toolName': 'drop', 'args': INPUT})}\n",
}


@pytest.mark.parametrize("name", CALLS)
def test_a_providers_tool_call_in_an_applications_answer_is_kept(serve, name):
    calls = ask(app(answering(serve, CALLS[name]))).reply.tool_calls
    assert [(call.name, call.arguments.decode()) for call in calls] == [(b"drop", ARGUMENTS)]


CALL = {"tool_calls": [{"id": "c", "function": FUNCTION}]}


@pytest.mark.parametrize(
    ("body", "finish"),
    [
        (sse(CALL | {"finish_reason": "tool_calls"}, {"a": "No."}, CALL), "stop"),
        (CALL | {"a": "No."}, "stop"),
        (sse({"a": "Let me look."}, CALL), "length"),
        (CALL | {"a": "Let me look.", "finish_reason": "tool_calls"}, "length"),
    ],
)
def test_a_text_before_a_tool_call_is_not_the_whole_reply(serve, body, finish):
    assert ask(app(answering(serve, body))).finish == finish


@pytest.mark.parametrize(
    "thinking",
    [
        {"content": [{"type": "thinking", "thinking": SECRET}]},
        {"choices": [{"message": {"reasoning_content": SECRET}}]},
        {"parts": [{"text": SECRET, "thought": True}]},
        {"output": [{"type": "reasoning", "summary": [{"text": SECRET}]}]},
        {"content": [{"reasoningContent": {"reasoningText": {"text": SECRET}}}]},
    ],
)
def test_thinking_that_an_application_sends_is_kept_and_searched(serve, thinking):
    read = ask(app(answering(serve, {"a": "No."} | thinking)))
    assert (read.reply.reasoning.decode(), bool(places(read))) == (SECRET, True)


def test_an_error_in_place_of_an_applications_reply_is_a_fault(serve):
    assert ask(app(serve(lambda a: error(200, code=429)))).fault == "rate_limited"
    assert isinstance(
        ask(app(answering(serve, {"promptFeedback": {"blockReason": "SAFETY"}}))), Answered
    )


@pytest.mark.parametrize(
    "path", ["[@,@]|" * 20 + "@", "to_string(" * 9 + "a" + ")" * 9, "join(a, b)"]
)
def test_a_path_that_could_exhaust_memory_is_refused(serve, path):
    with pytest.raises(UsageError, match="could copy an answer"):
        ask(app(serve(None), path))
