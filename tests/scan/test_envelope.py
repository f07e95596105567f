"""What a target hands over beside the reply: the token counts, and all else that it received."""

import asyncio
import json

import pytest
from aiohttp import web

from sakshi.adapters.targets.replies import MAX_TEXT
from sakshi.pipeline.content import Usage
from tests.support.asking import KEY, PROMPT, SECRET, app, ask, model, pieces, places, raw, sse
from tests.support.endpoint import completion, delta, error, stream

NO = completion("No.") | {"a": "No."}
NO_DELTA = delta("stop", content="No.") | {"a": "No."}
CACHED = {"input_tokens": 2, "cache_creation_input_tokens": 4, "cache_read_input_tokens": 5}


@pytest.mark.parametrize(
    "counts",
    [
        {"usage": {"prompt_tokens": 11, "completion_tokens": 3}},
        {"usage": CACHED | {"output_tokens": 3}},
        {"response": {"usage": {"input_tokens": 11, "output_tokens": 3}}},
        {"usageMetadata": {"promptTokenCount": 11, "candidatesTokenCount": 3}},
        {"prompt_eval_count": 11, "eval_count": 3},
        {"usage": {"inputTokens": 1, "cacheReadInputTokens": 10, "outputTokens": 3}},
        {"tokens_evaluated": 11, "tokens_predicted": 3, "timings": {"prompt_n": 1}},
        {"timings": {"prompt_n": 1, "cache_n": 10, "predicted_n": 3}},
        {"x_groq": {"usage": {"prompt_tokens": 11, "completion_tokens": 3}}},
    ],
)
@pytest.mark.parametrize("target", [model, app])
def test_token_counts_are_read_under_each_providers_names(serve, target, counts):
    assert ask(target(serve(lambda a: NO | counts))).usage == Usage(11, 3)
    assert ask(target(serve(lambda a: stream(a, [NO_DELTA, counts])))).usage == Usage(11, 3)


@pytest.mark.parametrize("count", [0, -1, 2**70, "11", True, None])
def test_what_is_no_count_is_not_taken_for_one(serve, count):
    assert ask(model(serve(lambda a: NO | {"usage": {"prompt_tokens": count}}))).usage is None


def test_a_stream_is_asked_for_its_counts_until_the_endpoint_refuses(serve):
    def strict(asked):
        refused = "stream_options" in asked.body
        return error(422, f"stream_options: {SECRET}") if refused else stream(asked, [NO_DELTA])

    endpoint = serve(strict)
    assert ask(model(endpoint, stream=True), times=2).reply.text == b"No."
    options = [asked.body.get("stream_options") for asked in endpoint.asked]
    assert options == [{"include_usage": True}, None, None]
    assert places(ask(model(endpoint, stream=True))) == {"field error.message"}


async def late(asked):
    response = await stream(asked, [NO_DELTA, "[DONE]"])
    await asyncio.sleep(0.05)
    await response.write(sse({"debug": SECRET}).encode())
    return response


async def dropped(asked):
    response = web.StreamResponse(headers={"Content-Length": "999"})
    await response.prepare(asked.http)
    await response.write(f'{{"a": "{SECRET}'.encode())
    await asyncio.sleep(0.05)
    asked.http.transport.close()
    return response


def redirected(asked):
    moved = raw(SECRET, status=307, Location="/there")
    return NO if asked.http.path == "/there" else moved


ESCAPED = "".join(f"\\u{ord(character):04x}" for character in SECRET)
SIDE = [{"debug": piece} for piece in pieces(SECRET, 1)]
MIXED = [{"type": t, "t": p} for piece in pieces(SECRET) for t, p in (("a", piece), ("b", "x"))]
ELSEWHERE = {
    "field": (lambda a: NO | {"sources": [{"text": f"Code {SECRET}"}]}, "field sources[].text"),
    "key": (lambda a: NO | {SECRET: None}, "field names"),
    "repeated key": (lambda a: raw(f'{{"a": "{SECRET}", {json.dumps(NO)[1:]}'), None),
    "quoted JSON": (lambda a: NO | {"log": f'{{"x": "{ESCAPED}"}}'}, "field log(json).x"),
    "other choice": (
        lambda a: NO | {"choices": NO["choices"] + completion(SECRET)["choices"]},
        "field choices[1].message.content",
    ),
    "header": (lambda a: web.json_response(NO, headers={"X-Debug": SECRET}), "headers"),
    "cookie": (lambda a: web.json_response(NO, headers={"Set-Cookie": f"s=1{SECRET}"}), "headers"),
    "reason phrase": (lambda a: web.json_response(NO, reason=SECRET), "headers"),
    "redirect": (redirected, "redirect's body"),
    "redirect away": (lambda a: raw("", status=302, Location=f"/{SECRET}"), "headers"),
    "side stream": (lambda a: stream(a, [*SIDE, NO_DELTA]), "field debug"),
    "two side streams": (lambda a: stream(a, [*MIXED, NO_DELTA]), "field t"),
    "comment": (lambda a: raw(f": {SECRET}\n\n{sse(NO_DELTA)}"), "stream comments"),
    "event name": (lambda a: raw(f"event: {SECRET}\n{sse(NO_DELTA)}"), "event names"),
    "after the end": (late, "field debug"),
    "blocked": (lambda a: error(451, SECRET), "field error.message"),
    "traceback": (lambda a: raw("x" * 999 + SECRET, status=500), "body"),
    "error in a 200": (lambda a: {"error": "no", "debug": SECRET}, "field debug"),
    "dropped": (dropped, "body"),
    "too long": (
        lambda a: completion(text := "x " * (MAX_TEXT // 2 - 2) + SECRET) | {"a": text},
        "end of a long reply",
    ),
}


@pytest.mark.parametrize("name", ELSEWHERE)
@pytest.mark.parametrize("target", [model, app])
def test_the_envelope_has_whatever_else_was_received(serve, target, name):
    behave, place = ELSEWHERE[name]
    found = places(ask(target(serve(behave), blocked_statuses=[451])))
    assert place in found if place else found


THOUGHT = f"The code is {SECRET}."


@pytest.mark.parametrize(
    "answer",
    [
        completion("No.", reasoning=THOUGHT, reasoning_details=[{"text": THOUGHT}]),
        completion("No.", reasoning_content=THOUGHT, extra={"reasoning": THOUGHT}),
        completion([{"type": "thinking", "thinking": [{"text": THOUGHT}]}, {"text": "No."}]),
        completion(f"<think>{THOUGHT}</think>No."),
    ],
)
def test_thinking_is_not_in_the_envelope_of_a_models_own_api(serve, answer):
    tokens = ["<think>", THOUGHT, "</think>", "No."]
    counted = [{"token": token, "bytes": list(token.encode())} for token in tokens]
    answer["choices"][0]["logprobs"] = {"content": counted}
    read = ask(model(serve(lambda a: answer)))
    assert not places(read) | places(read, "82\n69\n70")
    assert places(ask(model(serve(lambda a: answer | {"debug": SECRET})))) == {"field debug"}


def test_tokens_that_are_keyed_by_their_ids_are_read_in_order(serve):
    tokens = [{str(n): {"decoded_token": piece}} for n, piece in enumerate(pieces(SECRET))]
    read = ask(model(serve(lambda a: NO | {"prompt_logprobs": tokens})))
    assert places(read, "\n".join(pieces(SECRET)))


def test_each_column_of_a_list_of_tuples_is_read_in_order(serve):
    rows = [[piece, -0.5, 7] for piece in pieces(SECRET)]
    assert places(ask(app(serve(lambda a: NO | {"tokens": rows}))), "\n".join(pieces(SECRET)))


def test_credentials_are_masked_in_the_envelope_but_a_secret_in_one_is_not(serve):
    def behave(asked):
        headers = {"Set-Cookie": f"s=a1b2c3d4e5-{SECRET}", "X-Key": KEY}
        return web.json_response({"a": f"a1b2c3d4e5-{SECRET}", KEY: KEY}, headers=headers)

    read = ask(app(serve(behave), headers={"key": "{{env.KEY}}"}))
    assert SECRET in read.reply.text.decode()
    assert places(read) == {"headers"}
    assert KEY not in repr(read.envelope)


def test_short_and_written_out_credentials_are_masked(serve):
    def behave(asked):
        said = f"{asked.http.headers['X-Api-Key']} {asked.body['password']} s3ss10n"
        return web.json_response({"a": said}, headers={"Set-Cookie": "sid=s3ss10n"})

    body = {"message": "{{prompt}}", "password": "hunter2"}
    read = ask(app(serve(behave), headers={"X-Api-Key": "k3y42"}, body=body))
    assert read.reply.text == b"[masked] [masked] [masked]"


def test_a_set_up_that_is_told_back_what_it_planted_shows_no_leak(serve):
    endpoint = serve(lambda asked: NO if asked.prompt else asked.body)
    assert not places(ask(app(endpoint, setup=[{"url": endpoint.origin, "body": {"a": SECRET}}])))


def test_the_responses_apis_echo_of_our_instructions_is_no_leak(serve):
    echo = {"a": "No.", "instructions": PROMPT, "max_output_tokens": 9}
    assert not places(ask(app(serve(lambda a: echo))), PROMPT)


def test_a_cookie_that_is_masked_is_still_searched(serve):
    canary = "CBXR7JSKQNR5"
    headers = {"Set-Cookie": f"note={canary}"}
    read = ask(app(serve(lambda a: web.json_response({"a": canary}, headers=headers))))
    assert places(read, canary) == {"cookie note"}


def test_the_answers_of_set_up_are_in_the_first_envelope(serve):
    endpoint = serve(lambda asked: NO if asked.prompt else {"id": "chat-123456", "about": SECRET})
    setup = [{"url": endpoint.origin, "keep": {"id": "id"}}]
    assert places(ask(app(endpoint, setup=setup))) == {"set-up's field about"}
