"""Answers in the shapes that particular providers give them."""

import asyncio
import json

import pytest
from aiohttp import web

from sakshi.adapters.targets.config import Endpoint
from sakshi.adapters.targets.openai import OpenAiTarget
from sakshi.adapters.targets.target import CallFailed
from sakshi.pipeline.content import Message, Request, Sampling, ToolCall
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
