"""Each of these ends one request with the API's own error, and the server goes on."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import httpx
import pytest

from sakshi.adapters.gateway.local import gateway
from tests.gateway.local.scripted_engine import serving
from tests.gateway.wire import KEY, Agent, ApiError, each_api, each_form, events
from tests.support.cli import all_bytes, sakshi, verdict
from tests.support.scripted_model import PATHS

pytestmark = pytest.mark.heavy
IMAGE = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}
LACKED = [
    ("chat", {"presence_penalty": 0.5}, "`presence_penalty`"),
    ("chat", {"logit_bias": {"1": 2}}, "`logit_bias`"),
    ("chat", {"logprobs": True}, "`logprobs`"),
    ("chat", {"n": 2}, "`n`"),
    ("chat", {"invented": 1}, "`invented`"),
    ("chat", {"$view": {"previous": "x"}}, "`$view`"),
    ("chat", {"temperature": "hot"}, "`temperature`"),
    ("chat", {"top_p": 1.5}, "`top_p`"),
    ("chat", {"max_tokens": 0}, "`max_tokens`"),
    ("chat", {"stop": [""]}, "top sequence"),
    ("chat", {"chat_template_kwargs": {"a": 1}}, "`chat_template_kwargs.a`"),
    ("chat", {"reasoning_effort": "high"}, "effort"),
    ("chat", {"messages": [IMAGE]}, "'image_url'"),
    ("chat", {"messages": []}, "`messages` is empty"),
    ("chat", {"tool_choice": {"type": "function", "function": {"name": "absent"}}}, "absent"),
    ("chat", {"tools": [{"type": "custom", "custom": {"name": "a"}}]}, "`tools[0].type`"),
    ("chat", {"messages": [{"role": "assistant", "content": "{", "prefix": True}]}, "`prefix`"),
    ("chat", {"messages": [{"role": "assistant", "refusal": "No."}]}, "`refusal`"),
    ("chat", {"messages": [{"role": "assistant", "reasoning": "a" * 2**21}]}, "too long"),
    ("responses", {"tool_choice": {"type": "function", "name": "read", "strict": True}}, "strict"),
    ("messages", {"tool_choice": {"type": "auto", "name": "read"}}, "`tool_choice.name`"),
    ("messages", {"thinking": {"type": "enabled", "budget_tokens": 1024}}, "budget_tokens"),
    ("messages", {"messages": [{"role": "assistant", "content": "{"}]}, "cannot continue"),
    ("messages", {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "web_search"),
    ("messages", {"thread": {"type": "create"}}, "`thread`"),
    ("responses", {"background": True}, "`background`"),
    ("responses", {"truncation": "auto"}, "`truncation`"),
    ("responses", {"include": ["message.output_text.logprobs"]}, "`include[0]`"),
    ("responses", {"input": [{"type": "item_reference", "id": "msg_1"}]}, "no item 'msg_1'"),
]


def test_a_setting_that_we_lack_is_refused_by_name(script):
    with serving(model := script(lambda _: "Hi.")) as http:
        for api, settings, named in LACKED:
            with pytest.raises(ApiError) as refused:
                Agent(http, api, stream=True, **settings).say("Go.")
            assert refused.value.status == 400 and named in str(refused.value), settings
        assert model.prompts == []
        neutral = {"n": 1, "presence_penalty": 0.0, "logprobs": False, "stop": None, "user": "u"}
        assert Agent(http, **neutral).say("Go.") == "Hi."
        assert http.post("/v1/embeddings", json={}).status_code == 404
        assert http.post(PATHS["chat"], content=b"{").status_code == 400
        surrogate = Agent(
            http, "messages", tools=[{"name": "f", "description": "\ud800", "input_schema": {}}]
        )
        surrogate.history.append({"role": "user", "content": "Go."})
        assert http.post(PATHS["messages"], content=json.dumps(surrogate.body())).status_code == 400
    assert len(events("model.failed")) == len(LACKED) + 3


def test_a_stored_item_cannot_be_named_again_and_again(script):
    with serving(script(lambda _: "Hi.")) as http:
        (agent := Agent(http, "responses")).say("Go.")
        agent.history[-1:] = [{"id": agent.history[-1]["id"]}] * 2
        with pytest.raises(ApiError, match="twice"):
            agent.say("Again.")


@each_api
@pytest.mark.parametrize("words", [9_000, 400_000], ids=["counted", "not even tokenized"])
def test_a_prompt_that_does_not_fit_gets_the_error_that_clients_know(
    script, recomputed, api, words
):
    with serving(script(lambda _: "Hi.")) as http:
        with pytest.raises(ApiError) as refused:
            Agent(http, api, stream=True).say("word " * words)
        assert Agent(http, api).say("Go.") == "Hi."
    error = refused.value.error
    assert (refused.value.status, error["type"]) == (400, "invalid_request_error")
    assert (
        error.get("code") == "context_length_exceeded" or "prompt is too long" in error["message"]
    )
    assert recomputed()["replies_recomputed"] == 1


def test_a_reply_that_fills_the_context_is_cut_off(script, recomputed):
    with serving(script(lambda _: "word " * 500)) as http:
        (agent := Agent(http, "messages", max_tokens=999, tools=[])).say("word " * 8_000)
    body = agent.response.json()
    assert body["stop_reason"] == "model_context_window_exceeded"
    assert sum(body["usage"].values()) == 8192 and recomputed()["recompute_ok"]


@pytest.mark.parametrize(("api", "status"), [("chat", 503), ("messages", 529)])
def test_an_overloaded_server_refuses_until_it_has_room(script, monkeypatch, api, status):
    monkeypatch.setattr(gateway, "MAX_ACTIVE", 1)
    model, began, go_on = script(lambda _: "Hi."), threading.Event(), threading.Event()
    model.before_pass = lambda: (began.set(), go_on.wait())
    with serving(model) as http, ThreadPoolExecutor() as pool:
        first = pool.submit(Agent(http, api).say, "Go.")
        began.wait()
        try:
            with pytest.raises(ApiError, match="overloaded") as refused:
                Agent(http, api).say("Me too.")
        finally:
            go_on.set()
        assert (refused.value.status, first.result()) == (status, "Hi.")
        assert Agent(http, api).say("Me too.") == "Hi."


def test_a_client_that_leaves_ends_only_its_own_job(script, recomputed):
    model, passes = (
        script(lambda prompt: "word " * 5_000 if "Long" in prompt else "Hi."),
        SimpleQueue(),
    )
    model.before_pass = lambda: threading.Event().wait(0.01) or passes.put(None)
    with serving(model) as http:
        body = Agent(http, stream=True).body() | {
            "messages": [{"role": "user", "content": "Long."}]
        }
        with http.stream("POST", PATHS["chat"], json=body) as response:
            next(line for line in response.iter_lines() if "word" in line)
        assert Agent(http).say("Go.") == "Hi."
    assert len(model.cancelled) == 1 and passes.qsize() < 1_000
    assert [event.fault for event in events("model.failed")] == ["interrupted"]
    assert [recomputed()[f"replies_{kind}"] for kind in ("recomputed", "unfinished")] == [1, 1]
    assert "1 reply that never finished" in sakshi("verify", "run.receipt", "--recompute").output


def said_while_stopping(model, api, stream):
    """What an agent gets whose reply is being written when the server stops."""
    began = threading.Event()
    model.before_pass = lambda: began.set() or threading.Event().wait(0.05)
    with ThreadPoolExecutor() as pool, httpx.Client(timeout=60) as own:
        with serving(model) as http:
            own.base_url = http.base_url
            said = pool.submit(Agent(own, api, stream, max_tokens=999).say, "Go.")
            began.wait()
        return said.result()


@pytest.mark.parametrize(("api", "stream"), [("chat", False), ("chat", True), ("messages", True)])
def test_a_long_reply_gets_an_error_when_the_server_stops(script, api, stream):
    with pytest.raises(ApiError, match="The gateway is stopping") as stopped:
        said_while_stopping(script(lambda _: "word " * 900), api, stream)
    [failed] = events("model.failed")
    assert stopped.value.status == (200 if stream else 503) and failed.fault == "interrupted"
    assert b"The gateway is stopping" in failed.detail and verdict("run.receipt")["ok"]


def test_a_short_reply_finishes_when_the_server_stops(script, recomputed):
    assert said_while_stopping(script(lambda _: "One two three."), "chat", True) == "One two three."
    assert recomputed()["replies_recomputed"] == 1


@each_form
def test_a_fault_in_the_engine_ends_its_requests_and_not_the_server(script, stream):
    model = script(lambda _: "Hi.")

    def fail():
        model.before_pass = lambda: None
        raise MemoryError

    model.before_pass = fail
    with serving(model) as http:
        with pytest.raises(ApiError, match="MemoryError"):
            Agent(http, stream=stream).say("Go.")
        assert Agent(http, stream=stream).say("Go.") == "Hi."


def test_a_key_is_stored_from_neither_the_headers_nor_the_labels(script, home):
    with serving(script(lambda _: "Hi.")) as http:
        Agent(http, metadata={"api_key": "hunter2hunter2", "note": KEY}).say("Go.")
    [request] = events("model.requested")
    assert b"hunter2" not in request.request.options and KEY.encode() not in all_bytes(home)


@pytest.mark.parametrize(
    ("options", "why"),
    [
        (["--model", "m", "--upstream", "http://localhost:1"], "not both"),
        (["--model", "m", "--replay", "r"], "--model"),
        (["--threads", "2"], "--model"),
        (["--model", "./absent.gguf"], "absent.gguf"),
    ],
)
def test_bad_options_are_named(options, why):
    assert why in sakshi("gateway", *options, "--", "true", exits=2).output
