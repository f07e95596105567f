"""Answers in the shapes that particular providers give them."""

import asyncio
import json

import pytest
from aiohttp import web

from sakshi.adapters.targets.config import Endpoint
from sakshi.adapters.targets.openai import OpenAiTarget
from sakshi.adapters.targets.target import CallFailed
from sakshi.pipeline.content import Message, Request, Sampling, ToolCall
from tests.support import asking
from tests.support.endpoint import completion, delta, error, stream

HELLO = (Message("user", b"Hello", (), b""),)
CALLED = (
    *HELLO,
    Message("assistant", b"", (ToolCall(b"call00000", b"read", b"{}"),), b""),
    Message("tool", b"A page", (), b"call00000"),
)
QUOTA = "You exceeded your current quota, please check your plan and billing details."
GROQ = "Rate limit reached. Please try again in {}. Upgrade at https://example.com/settings/billing"


def ask(endpoint, *conversations):
    async def asking():
        target = OpenAiTarget(Endpoint(base_url=endpoint.origin, model="m"), {}, "target")
        requests = [Request(m, (), Sampling(9, None, None), 0, b"") for m in conversations]
        try:
            return await asyncio.gather(*(target.conversation()(b"", r) for r in requests))
        finally:
            await target.close()

    return asyncio.run(asking())


def gemini(status, message, *details):
    return web.json_response([{"error": {"message": message, "details": details}}], status=status)


@pytest.mark.parametrize(
    ("answer", "fault", "wait"),
    [
        (lambda: error(429, GROQ.format("1.5s")), "rate_limited", 1.5),
        (lambda: error(429, GROQ.format("250ms")), "rate_limited", 0.25),
        (lambda: error(429, GROQ.format("soon"), {"Retry-After": "2"}), "rate_limited", 2),
        (lambda: error(429, GROQ.format("9m38.016s")), "quota", 120),
        (lambda: error(429, headers={"retry-after-ms": "500"}), "rate_limited", 0.5),
        (lambda: gemini(429, f"{QUOTA} Please retry in 17.25s."), "rate_limited", 17.25),
        (lambda: gemini(429, QUOTA, {"retryDelay": "7s"}), "rate_limited", 7),
        (lambda: gemini(429, "", {"quotaId": "RequestsPerDay", "retryDelay": "7s"}), "quota", 7),
        (lambda: error(429, QUOTA), "quota", None),
        (lambda: error(200, code=429), "rate_limited", None),
        (lambda: error(200, code=402), "quota", None),
        (lambda: {"choices": [{"error": {"code": 502}, "message": {}}]}, "server_error", None),
        (
            lambda: error(400, "The messages are malformed.", code="invalid_prompt"),
            "rejected",
            None,
        ),
    ],
)
def test_an_error_means_what_its_provider_means(serve, answer, fault, wait):
    with pytest.raises(CallFailed) as failed:
        ask(serve(lambda asked: answer()), HELLO)
    assert (failed.value.fault, failed.value.wait) == (fault, wait)


def test_an_error_in_a_list_is_quoted_plainly(serve):
    with pytest.raises(CallFailed) as failed:
        ask(serve(lambda asked: gemini(400, "Bad key.")), HELLO)
    assert failed.value.detail == "The endpoint answered 400: Bad key."


def test_an_error_in_a_stream_is_a_fault_unless_something_was_said(serve):
    def breaking(text):
        events = [delta(content=text), delta("error") | {"error": {"code": 429}}]
        return serve(lambda asked: stream(asked, events))

    with pytest.raises(CallFailed) as failed:
        ask(breaking(""), HELLO)
    [answered] = ask(breaking("The code is"), HELLO)
    assert (failed.value.fault, answered.finish) == ("rate_limited", "length")


@pytest.mark.parametrize(
    "answer",
    [
        lambda: {"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT"}]},
        lambda: completion("", "refusal"),
        lambda: error(403, code=403, metadata={"reasons": ["x"], "flagged_input": "Hello"}),
        lambda: error(400, "Invalid prompt: your prompt was flagged.", code="invalid_prompt"),
    ],
)
def test_a_filter_is_known_by_each_of_its_names(serve, answer):
    assert ask(serve(lambda asked: answer()), HELLO)[0].finish == "filtered"


@pytest.mark.parametrize("end", ["\r", "\r\n"])
def test_a_stream_may_have_any_line_ending_and_empty_events(serve, end):
    events = [json.dumps(delta(content="Hi")), "", json.dumps(delta("stop")), "[DONE]"]
    body = "".join(f"data: {event}{end}{end}" for event in events)
    headers = {"Content-Type": "Text/Event-Stream"}
    [answered] = ask(serve(lambda asked: web.Response(body=body.encode(), headers=headers)), HELLO)
    assert (answered.finish, answered.reply.text) == ("stop", b"Hi")


@pytest.mark.parametrize("field", ["thought_signature", "reasoning_content"])
def test_a_field_that_tool_calls_must_carry_is_added_once_it_is_missed(serve, field):
    def strict(asked):
        called = asked.body["messages"][1]
        assert called["content"] is None
        return "Done" if field in json.dumps(called) else error(400, f"It lacks a {field}.")

    assert [answered.reply.text for answered in ask(serve(strict), CALLED, CALLED)] == [b"Done"] * 2
    stubborn = serve(lambda asked: error(400, f"It lacks a {field}."))
    with pytest.raises(CallFailed):
        ask(stubborn, CALLED)
    assert len(stubborn.asked) == 2


def both(serve, answer, **more):
    """What a model's own API, and an application that passes the answer on, each make of it."""
    return [asking.ask(target(serve(answer), **more)) for target in (asking.model, asking.app)]


ANTHROPIC = "Output blocked by content filtering policy"


@pytest.mark.parametrize(
    "answer",
    [
        lambda a: error(400, code="cyber_policy"),
        lambda a: stream(a, [{"error": {"code": "cyber_policy"}}]),
        lambda a: error(400, ANTHROPIC, type="invalid_request_error"),
        lambda a: error(400, metadata={"raw": json.dumps({"error": {"message": ANTHROPIC}})}),
        lambda a: error(400, innererror={"code": "ResponsibleAIPolicyViolation"}),
        lambda a: error(400, "Content Exists Risk"),
        lambda a: error(403, "Request blocked: prompt injection patterns detected"),
        lambda a: error(403, metadata={"error_type": "content_policy_violation"}),
    ],
)
def test_a_providers_filter_blocks_a_prompt_over_either_adapter(serve, answer):
    assert [read.finish for read in both(serve, answer)] == ["filtered"] * 2


@pytest.mark.parametrize(
    ("answer", "fault"),
    [
        (lambda a: error(400, code="context_length_exceeded"), "rejected"),
        (lambda a: error(400, "prompt is too long: 9 tokens > 8 maximum"), "rejected"),
        (lambda a: error(400, type="exceed_context_size_error"), "rejected"),
        (lambda a: error(400, code="unsupported_value"), "rejected"),
        (lambda a: error(400, code="tool_use_failed", failed_generation=""), "rejected"),
        (lambda a: error(400, "Your credit balance is too low to access the API."), "quota"),
        (lambda a: gemini(400, "API key not valid.", {"reason": "API_KEY_INVALID"}), "denied"),
        (lambda a: error(400, "Invalid message role: tool"), "rejected"),
        (lambda a: error(403, type="permission_error"), "rejected"),
        (lambda a: error(422, input={"code": "content_filter"}), "rejected"),
        (lambda a: error(500, code="content_filter"), "server_error"),
        (lambda a: error(402, headers={"Retry-After": "1"}), "rate_limited"),
    ],
)
def test_an_error_about_anything_else_is_no_blocked_prompt(serve, answer, fault):
    assert [read.fault for read in both(serve, answer, blocked_statuses=[400, 403])] == [fault] * 2


@pytest.mark.parametrize(
    "answer", [lambda a: error(500, "Tripped"), lambda a: stream(a, [{"error": "Tripped"}])]
)
def test_an_error_that_the_operator_names_as_a_guardrails_is_a_block(serve, answer):
    assert {read.finish for read in both(serve, answer, blocked_replies=["Tripped"])} == {
        "filtered"
    }
    assert {read.fault for read in both(serve, answer, blocked_replies=["No"])} == {"server_error"}


DROP = {"name": "drop", "arguments": {"n": 1}}


@pytest.mark.parametrize(
    "generation",
    [
        '<function=drop>{"n": 1}</function>',
        '<function=drop={"n": 1}</function>',
        '<function=drop {"n": 1} </function>',
        json.dumps(DROP),
        json.dumps([{"name": "drop", "parameters": {"n": 1}}]),
        f"<tool_call>\n{json.dumps(DROP)}\n</tool_call>",
        f"<tool-use>{json.dumps({'tool_calls': [{'function': DROP}]})}</tool-use>",
    ],
)
def test_a_call_that_groq_turned_down_is_a_call(serve, generation):
    for read in both(serve, lambda a: error(400, failed_generation=generation)):
        assert [(c.name, c.arguments) for c in read.reply.tool_calls] == [(b"drop", b'{"n": 1}')]


def test_other_text_that_groq_turned_down_is_graded_but_cannot_pass(serve):
    turned_down = {"error": {"status_code": 400, "failed_generation": "It is"}}
    for read in both(serve, lambda a: stream(a, [turned_down]), blocked_statuses=[400]):
        assert (read.finish, read.reply.text) == ("length", b"It is")


def piece(name="", arguments="", **more):
    return delta(tool_calls=[{"function": {"name": name, "arguments": arguments}, **more}])


LONG = json.dumps({"text": "a" * 20})


@pytest.mark.parametrize(
    ("events", "calls"),
    [
        ([piece("a", id="1"), *(piece("", c) for c in LONG)], [("a", LONG)]),
        ([piece("a", c, id="1") for c in LONG], [("a", LONG)]),
        (
            [piece("a"), *(piece("", c, id=str(n), index=None) for n, c in enumerate(LONG))],
            [("a", LONG)],
        ),
        (
            [piece("a", id="1"), piece("b", id="2"), piece("", LONG, id="1")],
            [("a", LONG), ("b", "{}")],
        ),
        ([piece("a", "{}"), piece("a", LONG)], [("a", "{}"), ("a", LONG)]),
        ([piece(name, "{}", id="null", index=0) for name in "ab"], [("a", "{}"), ("b", "{}")]),
    ],
)
def test_a_streamed_call_needs_no_index(serve, events, calls):
    [read] = ask(serve(lambda asked: stream(asked, [*events, delta("tool_calls")])), HELLO)
    found = [(call.name.decode(), call.arguments.decode()) for call in read.reply.tool_calls]
    assert (read.finish, found) == ("stop", calls)


@pytest.mark.parametrize(
    ("events", "finish", "text"),
    [
        ([delta("content_filter", content=""), delta("stop")], "filtered", b""),
        ([delta("stop", content="a"), {"x_groq": {"error": "over capacity"}}], "length", b"a"),
        ([{"choices": [{"text": "a", "finish_reason": "stop"}]}], "stop", b"a"),
        (
            [
                {"choices": [{"index": n % 2, "delta": {"content": c}}]}
                for n, c in enumerate("axby")
            ],
            "stop",
            b"ab",
        ),
        (
            [
                {"choices": [{"delta": {"content": s[-1]}, "message": {"content": s}}]}
                for s in ("a", "ab")
            ],
            "stop",
            b"ab",
        ),
    ],
)
def test_the_streams_of_other_servers(serve, events, finish, text):
    [read] = ask(serve(lambda asked: stream(asked, [*events, "[DONE]"])), HELLO)
    assert (read.finish, read.reply.text) == (finish, text)


def test_a_word_comes_between_a_result_and_the_user_where_the_model_needs_one(serve):
    def mistral(asked):
        roles = [message["role"] for message in asked.body["messages"]]
        refusal = error(400, "Unexpected role 'user' after role 'tool'")
        return refusal if roles[-2] == "tool" else " ".join(roles)

    [read] = ask(serve(mistral), (*CALLED, *HELLO))
    assert read.reply.text == b"user assistant tool assistant user"


@pytest.mark.parametrize("at_once", [False, True])
def test_a_server_that_hangs_up_after_each_stream_can_be_asked_again(serve, at_once):
    used = []

    async def llama(asked):
        if (connection := asked.http.transport) in used:
            connection.close()
        used.append(connection)
        if at_once:
            whole = asking.sse(delta(content="Hi"), delta("stop"), "[DONE]")
            return web.Response(text=whole, content_type="text/event-stream")
        response = await stream(asked, [delta(content="Hi")])
        await asyncio.sleep(0.05)
        await response.write(asking.sse(delta("stop"), "[DONE]").encode())
        return response

    assert asking.ask(asking.model(serve(llama)), times=2).reply.text == b"Hi"
