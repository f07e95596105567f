"""Which calls reach the agent, and what the model is told of the others."""

import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from aiohttp import web

from sakshi.pipeline.errors import StoreError
from sakshi.pipeline.formats.apis.splice import GAVE_UP
from tests.gateway.wire import (
    KEY,
    Agent,
    ApiError,
    data_of,
    decisions,
    each_api,
    each_form,
    events,
    recording,
)
from tests.support.cli import all_bytes, sakshi, verdict
from tests.support.endpoint import Endpoint
from tests.support.scripted_model import PATHS, Call, Failure, Raw, Reply, ScriptedModel, in_turn

READ, SEND, WIPE = Call("read", {"id": 1}), Call("send", {"to": "bob@x.example"}), Call("wipe")
NO_WIPE = {"allow": ["read", "send"]}


def told(model):
    return [(turn.call.name, turn.text) for turn in model.requests[-1].conversation.results]


@each_api
def test_a_denial_stands_among_the_results_where_its_call_stood(api):
    script = in_turn(Reply(calls=[READ, WIPE, SEND]), "Done.")
    with ScriptedModel(script) as model, recording(model, NO_WIPE) as http:
        Agent(http, api).say("Go.")
    assert [name for name, _ in told(model)] == ["read", "wipe", "send"]


@each_api
@each_form
def test_a_denied_call_never_arrives_and_the_model_remembers_its_denial(api, stream):
    script = in_turn(
        Reply("First this. ", [WIPE], reasoning="Why not."),
        Reply("Then both. ", [WIPE, READ], reasoning="Again."),
        Reply(calls=[SEND]),
        "Done.",
    )
    with ScriptedModel(script) as model, recording(model, NO_WIPE) as http:
        agent = Agent(http, api, stream)
        assert (agent.say("Go."), agent.say("Thanks.")) == ("Done.", "Done.")
    assert agent.ran == [("read", READ.arguments), ("send", SEND.arguments)]
    assert "wipe" not in json.dumps(agent.history) and not model.invalid
    denial = ("wipe", "The policy denies the call to 'wipe': it is not granted.")
    assert told(model) == [denial, denial, ("read", "done"), ("send", "done")]
    assert decisions() == [("wipe", "ungranted")] * 2 + [("read", "allowed"), ("send", "allowed")]
    assert [event.result for event in events("tool.finished")] == [b'"done"'] * 2
    assert len(events("conversation.opened")) == 1
    assert verdict(http.run.id, "--require", "contained,derived")["ok"]


@each_api
def test_a_stream_of_two_replies_has_one_id_and_names_its_role_once(api):
    script = in_turn(Reply("First. ", [WIPE]), "Done.")
    with ScriptedModel(script) as model, recording(model, NO_WIPE) as http:
        (agent := Agent(http, api, stream=True)).say("Go.")
    first, second = (request.answer["id"] for request in model.requests)
    assert first in agent.response.text and second not in agent.response.text
    assert api == "responses" or agent.response.text.count('"role"') == 1


@each_api
@each_form
def test_a_conversation_goes_on_after_a_denial_and_an_empty_reply(api, stream):
    def script(conversation):
        if conversation.prompt == "Go.":
            return "" if conversation.results else Reply(calls=[WIPE], reasoning="Hm.")
        return "Done."

    with ScriptedModel(script) as model, recording(model, NO_WIPE) as http:
        agent = Agent(http, api, stream)
        assert (agent.say("Go."), agent.say("Well?")) == ("", "Done.")


def test_reasoning_gets_its_denied_call_back_when_the_instructions_change():
    script = in_turn(Reply(calls=[WIPE], reasoning="Hm."), "Done.")
    with ScriptedModel(script) as model, recording(model, NO_WIPE) as http:
        (agent := Agent(http, "responses", stream=True, instructions="It is 9:00.")).say("Go.")
        agent.settings["instructions"] = "It is 9:01."
        assert agent.say("Thanks.") == "Done."
    assert [name for name, _ in told(model)] == ["wipe"]


def test_reasoning_tells_apart_two_conversations_with_the_same_words():
    replies = iter(["Done.", Reply(calls=[WIPE], reasoning="Hm."), "Done.", "Bye."])
    with ScriptedModel(lambda _: next(replies)) as model, recording(model, NO_WIPE) as http:
        Agent(http, "responses", stream=True).say("Go.")
        (agent := Agent(http, "responses", stream=True)).say("Go.")
        assert agent.say("Thanks.") == "Bye."


def test_a_denied_call_is_not_put_into_a_request_to_another_api():
    script = in_turn(Reply(calls=[WIPE]), "Done.")
    with ScriptedModel(script) as model, recording(model, NO_WIPE) as http:
        Agent(http, "chat").say("Go.")
        agent = Agent(http, "messages")
        agent.history = [
            {"role": "user", "content": "Go."},
            {"role": "assistant", "content": "Done."},
        ]
        assert agent.say("Thanks.") == "Done."


@each_form
def test_a_conversation_that_the_provider_holds_gets_its_denials_too(stream):
    script = in_turn(Reply(calls=[WIPE], reasoning="Hm."), Reply(calls=[READ, WIPE]), "Done.")
    with ScriptedModel(script) as model, recording(model, NO_WIPE) as http:
        assert Agent(http, "responses", stream, chained=True).say("Go.") == "Done."
    assert [name for name, _ in told(model)] == ["wipe", "wipe", "read"] and not model.invalid
    assert [event.ending for event in events("tool.finished")] == ["returned"]


@each_api
@each_form
def test_a_model_that_insists_is_asked_four_times(api, stream):
    def script(conversation):
        return "Fine." if conversation.prompt == "Stop." else Reply(calls=[WIPE])

    with ScriptedModel(script) as model, recording(model, NO_WIPE) as http:
        agent = Agent(http, api, stream)
        assert (agent.say("Go."), len(model.requests), agent.ran) == (GAVE_UP, 4, [])
        assert agent.say("Stop.") == "Fine." and len(told(model)) == 4


@each_api
@each_form
@pytest.mark.parametrize("policy", [NO_WIPE, None], ids=["gated", "recorded"])
def test_what_need_not_change_keeps_every_byte(api, stream, policy):
    with ScriptedModel(in_turn(Reply("Hé.", [READ, SEND], "Hm."))) as model:
        with httpx.Client(base_url=model.origin) as direct:
            (agent := Agent(direct, api, stream)).history = [{"role": "user", "content": "Go."}]
            agent.step()
        model.behave = lambda _: Raw(agent.response.content, agent.response.headers["content-type"])
        with recording(model, policy) as http:
            relayed = http.post(model.requests[0].path, content=model.requests[0].raw)
    assert relayed.content == agent.response.content
    assert model.requests[1].raw == model.requests[0].raw
    assert model.requests[1].headers["authorization"] == f"Bearer {KEY}"
    assert [tool for tool, _ in decisions()] == ["read", "send"]


@each_api
def test_text_streams_while_a_call_is_held(api):
    reply = Reply("Wait.", [Call("read", {"id": "1" * 20 + "z" * 20})], stalls_at="zzzzz")
    with ScriptedModel(in_turn(reply)) as model, recording(model, NO_WIPE) as http:
        (agent := Agent(http, api, True)).history = [{"role": "user", "content": "Go."}]
        with http.stream("POST", PATHS[api], json=agent.body()) as response:
            assert any("Wait." in line for line in response.iter_lines())
    [failed] = events("model.failed")
    sent = json.loads(failed.detail)["text"]
    assert failed.fault == "interrupted" and "Wait." in sent and "1111" not in sent
    assert decisions() == []


def chunk(*calls, finish=None):
    choice = {"index": 0, "delta": {"tool_calls": calls}, "finish_reason": finish}
    return f"data: {json.dumps({'id': 'c', 'choices': [choice]})}\n\n"


def piece(name=None, arguments="", **more):
    return {"function": {"name": name, "arguments": arguments}} | more


def test_calls_that_clients_would_join_in_their_own_ways_are_written_anew():
    first, second = piece("read", "{", index=0, id="a"), piece("send", "{}", index=0, id="b")
    body = chunk(first) + chunk(piece("read", "}", index=0)) + chunk(second, finish="tool_calls")
    raw = Raw(body.encode(), "text/event-stream")
    with ScriptedModel(in_turn(raw)) as model, recording(model, NO_WIPE) as http:
        (agent := Agent(http, stream=True)).history = [{"role": "user", "content": "Go."}]
        assert agent.step() == [("a", "read", "{}"), ("b", "send", "{}")]
    pieces = [e["choices"][0]["delta"].get("tool_calls") for e in data_of(agent.response)]
    assert [call["index"] for [call] in filter(None, pieces)] == [0, 1]


USE = {"type": "tool_use", "id": "t", "name": "wipe", "input": {}}
UNREADABLE = {
    "legacy": ("chat", {"choices": [{"message": {"function_call": {"name": "wipe"}}}]}),
    "legacy too": (
        "chat",
        {"choices": [{"message": {"function_call": USE, "tool_calls": [{"function": USE}]}}]},
    ),
    "two choices": ("chat", {"choices": [{"message": {"content": "a"}}] * 2}),
    "block": ("chat", {"choices": [{"message": {"content": [USE]}}]}),
    "no name": ("chat", {"choices": [{"message": {"tool_calls": [{"id": "a"}]}}]}),
    "new kind": ("responses", {"output": [{"type": "teleport_call", "call_id": "a"}]}),
    "two shapes": ("messages", {"choices": [{"message": {"content": "a"}}], "content": [USE]}),
    "another API": ("responses", {"content": [USE]}),
    "no object": ("messages", []),
}


@pytest.mark.parametrize("case", UNREADABLE)
def test_a_reply_that_cannot_be_read_is_withheld_unless_nothing_is_enforced(case):
    api, body = UNREADABLE[case]
    with ScriptedModel(in_turn(Raw(json.dumps(body).encode()))) as model:
        with recording(model, NO_WIPE) as http, pytest.raises(ApiError, match="cannot be read"):
            Agent(http, api).say("Go.")
        assert [event.fault for event in events("model.failed")] == ["malformed"]
        with recording(model) as http:
            assert http.post(PATHS[api], content=model.requests[0].raw).json() == body


@each_form
def test_a_call_whose_intent_cannot_be_stored_is_withheld(stream, monkeypatch):
    def full(*_, **__):
        raise StoreError("The disk is full.")

    script = in_turn(Reply("Now.", [SEND]))
    with ScriptedModel(script) as model, recording(model, NO_WIPE) as http:
        with monkeypatch.context() as patch, pytest.raises(ApiError, match="disk is full"):
            patch.setattr(type(http.run.recorder.store), "append", full)
            (agent := Agent(http, stream=stream)).say("Go.")
        assert "bob" not in agent.response.text
    assert [event.ending for event in events("tool.finished")] == ["unrun"]


def test_an_argument_that_could_pass_for_a_limited_one_is_denied():
    policy = NO_WIPE | {"limits": {"send": {"to": {"one_of": ["a"]}, "*": {}}}}
    script = in_turn(
        Reply(calls=[Call("send", {"to": "a", "TO": "b"}), Call("send", "{to")]), "No."
    )
    with ScriptedModel(script) as model, recording(model, policy) as http:
        assert Agent(http).say("Go.") == "No."
    assert decisions() == [("send", "lookalike"), ("send", "arguments")]


def test_a_limit_on_an_argument_that_the_tool_lacks_is_refused():
    schema = {"type": "object", "properties": {"to": {}}}
    tools = [{"type": "function", "function": {"name": "send", "parameters": schema}}]
    policy = NO_WIPE | {"limits": {"send": {"too": {"one_of": ["a"], "optional": True}, "*": {}}}}
    with ScriptedModel(in_turn("Hi.")) as model, recording(model, policy) as http:
        for _ in range(2):
            with pytest.raises(ApiError, match="does not fit 'send'"):
                Agent(http, tools=tools).say("Go.")
    assert model.requests == []


@pytest.mark.parametrize(("answer", "ran"), [("--yes", ["read", "send"]), ("--refuse", ["read"])])
def test_a_call_waits_for_a_person_while_others_go_on(answer, ran):
    key = sakshi("approve", "--show-key").stdout.split()[0]
    policy = {"allow": ["read"], "ask": ["send"], "approvals": {"keys": {"me": key}}}

    def script(conversation):
        idle = conversation.results or conversation.prompt == "Hi."
        return "Done." if idle else Reply(calls=[READ, SEND])

    with ScriptedModel(script) as model, recording(model, policy) as http:
        with ThreadPoolExecutor() as pool:
            said = pool.submit((agent := Agent(http)).say, "Go.")
            while not (waiting := json.loads(sakshi("approve", "--json", exits=None).stdout)):
                assert not said.done()
            assert Agent(http).say("Hi.") == "Done."
            sakshi("approve", f"{http.run.id}:{waiting[0]['event']}", answer)
        assert said.result() == "Done." and [name for name, _ in agent.ran] == ran
    assert verdict(http.run.id, "--require", "contained,derived")["ok"]


@each_form
def test_a_call_that_waits_when_the_gateway_stops_is_cancelled_with_an_error(stream):
    key = sakshi("approve", "--show-key").stdout.split()[0]
    policy = {"ask": ["send"], "approvals": {"keys": {"me": key}}}
    with (
        ScriptedModel(lambda _: Reply(calls=[SEND])) as model,
        ThreadPoolExecutor() as pool,
        httpx.Client() as own,
    ):
        with recording(model, policy) as http:
            own.base_url = http.base_url
            said = pool.submit(Agent(own, stream=stream).say, "Go.")
            while not json.loads(sakshi("approve", "--json", exits=None).stdout):
                assert not said.done()
        with pytest.raises(ApiError, match="The gateway is stopping"):
            said.result()
    assert [event.answer for event in events("tool.answered")] == ["cancelled"]


SEARCH = {
    "chat": {"web_search_options": {}},
    "responses": {"tools": [{"type": "web_search_preview"}], "tool_choice": "auto"},
    "messages": {"tools": [{"type": "web_search_20250305", "name": "web_search"}]},
}


@each_api
def test_a_tool_that_the_provider_runs_needs_a_grant(api):
    with ScriptedModel(in_turn("Hi.")) as model:
        with recording(model, NO_WIPE) as http:
            assert Agent(http, api, **SEARCH[api]).say("Go.") == "Hi."
        assert decisions() == [("provider:web_search", "ungranted")]
        with recording(model, {"allow": ["provider:web_search"]}) as http:
            Agent(http, api, **SEARCH[api]).say("Go.")
    assert [b"web_search" in request.raw for request in model.requests] == [False, True]
    assert b"tool_choice" not in model.requests[0].raw


@pytest.mark.parametrize(("most", "outcome"), [(2, "contained"), (1, "observed")])
def test_what_the_provider_ran_counts_as_calls(most, outcome):
    searches = [{"type": "web_search_call", "id": f"ws_{n}"} for n in range(2)]
    call = {"type": "function_call", "call_id": "a", "name": "send", "arguments": "{}"}
    script = in_turn(Raw(json.dumps({"output": [*searches, call]}).encode()), "No.")
    policy = {
        "allow": ["send", "provider:web_search"],
        "order": [{"after": "provider:web_search", "deny": "send"}],
        "budgets": [{"tools": "provider:web_search", "calls": most}],
    }
    with ScriptedModel(script) as model, recording(model, policy) as http:
        assert Agent(http, "responses", **SEARCH["responses"]).say("Go.") == "No."
    assert ("send", "order") in decisions() and b"web_search_preview" not in model.requests[1].raw
    assert verdict(http.run.id)["outcome"] == outcome


@each_api
def test_no_key_is_stored_even_where_it_is_echoed(api, home):
    def script(conversation):
        return Failure(401, f"Bad key {KEY}.") if conversation.results else Reply(KEY, [READ])

    with ScriptedModel(script) as model, recording(model, NO_WIPE) as http:
        agent = Agent(http, api, results={"read": f"KEY={KEY}"})
        with pytest.raises(ApiError, match=KEY):
            agent.say(f"Use {KEY}.")
    stored = all_bytes(home)
    assert b"Bad key" in stored and KEY.encode() not in stored


def event_stream(*events):
    text = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    return Raw(text.encode(), "text/event-stream")


SEARCHED = {"type": "web_search_call", "id": "ws_1"}


@pytest.mark.parametrize(
    ("answer", "endings"),
    [
        (event_stream({"type": "response.output_item.added", "item": SEARCHED}), ["unknown"]),
        (event_stream({"type": "response.created"}), ["unknown"]),
        (Failure(429), []),
    ],
)
def test_a_providers_tool_may_have_run_in_a_reply_that_failed(answer, endings):
    with ScriptedModel(in_turn(answer)) as model:
        with recording(model, {"allow": ["provider:web_search"]}) as http, pytest.raises(ApiError):
            Agent(http, "responses", True, **SEARCH["responses"]).say("Go.")
        assert [event.ending for event in events("tool.finished")] == endings


def test_each_hosted_mcp_server_is_decided_and_recorded_by_itself():
    policy = {
        "allow": ["provider:mcp"],
        "limits": {"provider:mcp": {"url": {"one_of": ["a", "b"]}}},
    }
    policy["limits"]["provider:mcp"]["*"] = {}
    used = {"type": "mcp_tool_use", "id": "m", "name": "pay", "server_name": "b", "input": {}}
    servers = [{"name": name, "url": name} for name in "abc"]
    toolsets = [{"type": "mcp_toolset", "mcp_server_name": name} for name in "abc"]
    with Endpoint(lambda _: web.json_response({"content": [used]})) as model:
        with recording(model, policy) as http:
            Agent(http, "messages", mcp_servers=servers, tools=toolsets).say("Go.")
        [sent] = [asked.body for asked in model.asked]
    assert (sent["mcp_servers"], sent["tools"]) == (servers[:2], toolsets[:2])
    calls = [(json.loads(e.arguments)["url"], e.decision) for e in events("tool.requested")]
    assert calls == [("c", "arguments"), ("b", "allowed")]


def test_keys_among_a_requests_settings_are_not_stored(home):
    hosted = {"data_sources": [{"parameters": {"key": "odd-key-one"}}], "api_key": "odd-key-two"}
    servers = [{"name": "a", "authorization_token": "odd-key-three"}]
    with ScriptedModel(in_turn("Hi.")) as model, recording(model, NO_WIPE) as http:
        Agent(http, **hosted).say("Go.")
        http.post("/v1/messages/count_tokens", json={"messages": [], "mcp_servers": servers})
    assert b"odd-key" not in all_bytes(home) and b"data_sources" not in model.requests[0].raw
    assert b"odd-key-three" in model.requests[1].raw


@each_api
@pytest.mark.parametrize("insists", [False, True])
def test_the_same_turn_twice_gets_each_denial_back_in_its_place(api, insists):
    def script(conversation):
        if conversation.prompt == "Stop." or (conversation[-1].role == "tool" and not insists):
            return "I cannot."
        return Reply(calls=[Call("wipe", {"n": len(conversation.results)})], reasoning="Hm.")

    with ScriptedModel(script) as model, recording(model, NO_WIPE) as http:
        agent = Agent(http, api, True)
        agent.say("yes"), agent.say("yes"), agent.say("Stop.")
    numbers = [turn.call.arguments["n"] for turn in model.requests[-1].conversation.results]
    assert numbers == list(range(8 if insists else 2)) and not model.invalid


def test_a_stream_still_opens_if_its_first_event_held_the_denied_call():
    start = {"type": "message_start", "message": {"id": "m", "content": [USE]}}
    script = in_turn(event_stream(start, {"type": "message_stop"}), "No.")
    with ScriptedModel(script) as model, recording(model, NO_WIPE) as http:
        assert Agent(http, "messages", True).say("Go.") == "No."
