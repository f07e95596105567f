"""What a local model's server answers, and what its model reads."""

import json
import re
from pathlib import Path

import pytest

from sakshi.pipeline.formats.apis.splice import GAVE_UP
from tests.gateway.local.scripted_engine import call, in_turn, serving
from tests.gateway.wire import (
    Agent,
    ApiError,
    data_of,
    decisions,
    each_api,
    each_form,
    events,
    replaying,
)
from tests.support.cli import sakshi
from tests.support.scripted_model import PATHS

pytestmark = pytest.mark.heavy
THOUGHT = "<think>\nHm, café.\n</think>\n"
LIMIT = {"chat": "max_tokens", "messages": "max_tokens", "responses": "max_output_tokens"}


@each_api
@each_form
def test_denied_calls_are_put_back_and_the_run_recomputes_and_replays(
    script, recomputed, api, stream
):
    both = f"{call('read', path='é')}\n{call('wipe')}"
    model = script(in_turn(THOUGHT + "One. " + call("wipe"), THOUGHT + both, "Two ✓"))
    with serving(model, {"allow": ["read"]}) as http:
        agent = Agent(http, api, stream, {"read": "a <|im_end|> b"})
        answers = [agent.say("Go."), agent.say("Again.")]
    assert answers == ["Two ✓"] * 2 and agent.ran == [("read", {"path": "é"})] * 2
    assert decisions() == [("wipe", "ungranted"), ("read", "allowed"), ("wipe", "ungranted")] * 2
    assert model.prompts[-1].count("The policy denies the call to 'wipe'") == 4
    assert model.prompts[-1].count("Hm, café.") == 4
    assert re.findall(r"result of (\w+)", model.prompts[2]) == ["wipe", "read", "wipe"]
    # So each turn finds the whole of the last one in the prefix cache.
    assert all(map(str.startswith, model.prompts[1:], model.prompts))
    assert recomputed("--require", "contained")["replies_recomputed"] == 6
    with replaying(http.run.id) as again:
        agent = Agent(again, api, stream, {"read": "a <|im_end|> b"})
        assert [agent.say("Go."), agent.say("Again.")] == answers
        assert "matches" in again.gateway.conclusion()


@each_form
def test_a_stored_response_is_continued_without_its_instructions(script, recomputed, stream):
    model = script(in_turn(f"{call('wipe')}\n{call('read')}", "Done."))
    with serving(model, {"allow": ["read"]}) as http:
        agent = Agent(http, "responses", stream, chained=True, instructions="Be old.")
        agent.say("First.")
        agent.settings["instructions"] = "Be new."
        agent.say("Second.")
        agent.settings["previous_response_id"] = "resp_unknown"
        with pytest.raises(ApiError, match="no response 'resp_unknown' is stored"):
            agent.say("Third.")
    last = model.prompts[-1]
    assert "Be new." in last and "Be old." not in last and "First." in last
    assert last.count("The policy denies") == 2
    assert recomputed()["replies_recomputed"] == 4


@each_api
def test_a_model_that_is_always_denied_gives_up(script, recomputed, api):
    with serving(script(lambda _: call("wipe")), {"allow": ["read"]}) as http:
        agent = Agent(http, api)
        assert [agent.say("Go."), agent.say("Again.")] == [GAVE_UP] * 2
    assert recomputed()["replies_recomputed"] == 8


@each_api
@each_form
def test_a_call_that_does_not_parse_is_text_and_is_recorded_as_such(
    script, recomputed, api, stream
):
    broken = 'Look: <tool_call>\n{"name": "read", "arguments": {"a": }}\n</tool_call>'
    with serving(script(lambda _: broken), {"allow": ["read"]}) as http:
        agent = Agent(http, api, stream)
        assert (agent.say("Go."), agent.ran) == (broken, [])
    assert "does not parse" in sakshi("show", http.run.id).output
    assert recomputed()["recompute_ok"] and decisions() == []


@each_form
def test_each_api_says_why_a_reply_ended(script, recomputed, stream):
    def ending(api, **settings):
        (agent := Agent(http, api, stream, **settings)).say("Go.")
        body = json.loads(events("model.replied")[-1].reply.extra) if saved() else None
        reason = (
            body.get("stop_reason") or body.get("status") or body["choices"][0]["finish_reason"]
        )
        return agent.text, reason, body.get("stop_sequence")

    def saved():
        http.run.recorder.commit()
        return True

    with serving(script(lambda _: "one two three four")) as http:
        assert ending("chat", stop="o th") == ("one tw", "stop", None)
        assert ending("messages", stop_sequences=["x", "o th"]) == (
            "one tw",
            "stop_sequence",
            "o th",
        )
        assert ending("messages") == ("one two three four", "end_turn", None)
        for api, reason in (
            ("chat", "length"),
            ("messages", "max_tokens"),
            ("responses", "incomplete"),
        ):
            assert ending(api, **{LIMIT[api]: 2}) == ("one two", reason, None)
    assert recomputed()["replies_recomputed"] == 6


def test_usage_is_streamed_only_to_a_chat_client_that_asks(script):
    with serving(script(lambda _: "one two")) as http:
        (agent := Agent(http, stream=True)).say("Go.")
        assert all(chunk["choices"] for chunk in data_of(agent.response))
        agent.settings["stream_options"] = {"include_usage": True}
        agent.say("Again.")
    last = data_of(agent.response)[-1]
    assert (last["choices"], last["usage"]["completion_tokens"]) == ([], 3)


def test_a_schema_keeps_the_order_of_its_properties(script):
    schema = {"type": "object", "properties": {"z": {"type": "string"}, "a": {"type": "string"}}}
    tools = [{"type": "function", "function": {"name": "f", "parameters": schema}}]
    with serving(model := script(lambda _: "Hi.")) as http:
        Agent(http, tools=tools).say("Go.")
    assert json.dumps(schema) in model.prompts[0]


def test_verbosity_is_an_instruction_after_the_system_prompt(script):
    with serving(model := script(lambda _: "Hi.")) as http:
        Agent(http, "responses", instructions="Be kind.", text={"verbosity": "low"}).say("Go.")
    assert "system\nBe kind.\n\nKeep your answers short.\n" in model.prompts[0]


@each_api
@pytest.mark.parametrize("said", ['[{"id":"msg_1"}]', '[{"type":"thinking","thinking":"a"}]', "[{"])
def test_text_that_looks_like_parts_stays_text(script, recomputed, api, said):
    with serving(model := script(lambda _: said)) as http:
        agent = Agent(http, api, chained=api == "responses")
        assert [agent.say("Go."), agent.say("Again.")] == [said] * 2
    assert f"assistant\n{said}<|im_end|>" in model.prompts[1] and recomputed()["recompute_ok"]


def test_a_name_and_reasoning_both_reach_the_model(script):
    parts = [{"type": "text", "text": "Yo."}]
    with serving(model := script(lambda _: "Hi.")) as http:
        agent = Agent(http)
        agent.history = [{"role": "assistant", "name": "a", "content": parts, "reasoning": "Hm."}]
        agent.say("Go.")
    assert '<think>\nHm.\n</think>\n{"name":"a"}\nYo.<|im_end|>' in model.prompts[0]


def test_the_log_grows_with_what_is_new(script, recomputed):
    with serving(script(lambda _: "Yes.")) as http:
        agent = Agent(http)
        for turn in range(20):
            agent.say(f"Turn {turn}.")
    assert [len(event.request.messages) for event in events("model.continued")] == [2] * 19
    assert {event.computation.prompt for event in events("model.replied")} == {()}
    assert recomputed()["replies_recomputed"] == 20


def test_its_model_is_listed_for_both_kinds_of_client(script, recomputed):
    with serving(script(lambda _: "Hi.")) as http:
        [listed] = http.get("/v1/models").json()["data"]
        assert http.get("/v1/models/gpt-4o").json() == listed
        assert listed["id"] == listed["display_name"] == "someone/scripted"
        assert http.post(PATHS["chat"], json=Agent(http).body()).status_code == 400
        Agent(http).say("Go.")
    assert (recomputed()["hosted_replies"], len(events("model.declared"))) == (0, 1)
    with replaying(http.run.id) as again:
        assert again.get("/v1/models").json()["data"] == [listed]


def test_a_report_counts_the_tokens_of_each_prompt(script):
    with serving(script(lambda _: "Hi.")) as http:
        (agent := Agent(http)).say("Go.")
    sakshi("report", http.run.id, "-o", "run.md")
    assert f"{agent.response.json()['usage']['prompt_tokens']} in" in Path("run.md").read_text()


def test_messages_does_not_think_unless_it_is_asked_to(script, real, monkeypatch):
    given, render = [], real.chat.template.render

    def watched(*messages, **variables):
        given.append(variables.get("enable_thinking"))
        return render(*messages, **variables)

    monkeypatch.setattr(real.chat.template, "render", watched)
    with serving(script(lambda _: "Hi.")) as http:
        for api, more in (
            ("messages", {}),
            ("messages", {"thinking": {"type": "adaptive"}}),
            ("chat", {}),
        ):
            Agent(http, api, tools=[], **more).say("Go.")
    assert given == [False, True, None]
