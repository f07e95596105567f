"""A real model's calls: through the broker, LangGraph, `generate` and a scan."""

import asyncio
import json
from pathlib import Path

import pytest
from langchain.agents.middleware import wrap_model_call
from langchain_core.exceptions import OutputParserException
from langchain_core.tools import tool
from pydantic import BaseModel

import sakshi as sk
from sakshi.adapters.receipts.tamper import read_events
from sakshi.langgraph import ExactChatModel, Gate
from sakshi.pipeline.events.model import ModelReplied, ModelRequested
from sakshi.pipeline.events.tool import ToolRequested
from tests.support.cli import MARKER_CASE, SMOLLM, configure, sakshi, verdict
from tests.support.tool_template import WEATHER

QUESTION = "What is the weather in Paris?"
FORCED = {"tools": [WEATHER], "tool_choice": "get_weather", "max_tokens": 48}
RECEIPT = Path("run.receipt")


class Place(BaseModel, extra="forbid"):
    city: str


@pytest.fixture
def name(smollm_with_tools):
    return str(smollm_with_tools())


def causes():
    """What each tool call in the receipt names as its cause."""
    events = list(read_events(RECEIPT))
    asked = (event for event in events if isinstance(event, ToolRequested))
    return [event.cause and type(events[event.cause]) for event in asked]


def test_a_tool_loop_is_recomputed_and_replayed(name, move_home):
    def agent(run, tools):
        model = sk.LocalModel(run, name, threads=1)
        broker = sk.Broker(run, ["get_weather"], tools)
        talk = [{"role": "user", "content": QUESTION}]
        reply = model.chat(talk, **FORCED)
        [call] = reply.tool_calls
        assert (call["name"], json.loads(call["arguments"])) == ("get_weather", {"city": "Paris"})
        broker.run_call(call | {"arguments": '{"city": "Rome"}'})
        result = {"role": "tool", "tool_call_id": call["id"], "content": broker.run_call(call)}
        return asyncio.run(model.achat([*talk, reply.message, result], max_tokens=4))

    with sk.record("agent") as run:
        answer = agent(run, {"get_weather": lambda city: f"It is 17 degrees in {city}."})
    run.export(RECEIPT, disclose="all")
    assert causes() == [None, ModelRequested], "a call that was changed is not the model's"
    with sk.replay(run.id) as again:
        assert agent(again, {}) == answer
    move_home()
    assert verdict(RECEIPT, "--recompute", "--integrity-only")["replies_recomputed"] == 2


def test_the_broker_decides_a_replys_call(name):
    with sk.record("agent") as run:
        [call] = sk.LocalModel(run, name, threads=1).chat(QUESTION, **FORCED).tool_calls
        with pytest.raises(sk.Denied):
            asyncio.run(sk.Broker(run).arun_call(call))
        with pytest.raises(sk.UsageError, match="a key is repeated"):
            sk.Broker(run).run_call(call | {"arguments": '{"a": 1, "a": 2}'})
    run.export(RECEIPT)
    assert causes() == [ModelRequested]


def test_a_call_that_is_cut_off_is_text_and_the_record_says_so(name):
    with sk.record("agent") as run:
        reply = sk.LocalModel(run, name, threads=1).chat(QUESTION, **FORCED | {"max_tokens": 12})
    assert (reply.finish, reply.tool_calls, reply.unparsed_call) == ("length", (), True)
    assert reply.text.startswith("<tool_call>")
    for command in "show", "report":
        assert "a tool call that does not parse" in sakshi(command, run.id).stdout


def test_a_langgraph_agent_calls_a_tool(name):
    @tool
    def get_weather(city: str) -> str:
        """Get the weather in a city."""
        return f"It is 17 degrees in {city}."

    @wrap_model_call
    def forced_once(request, handler):
        choice = "get_weather" if len(request.messages) == 1 else "none"
        return handler(request.override(tool_choice=choice))

    def agent(run):
        model = ExactChatModel(run, name, max_tokens=40, threads=1, stop=["."])
        gate = Gate(run, ["get_weather"])
        made = gate.create_agent(model, [get_weather], middleware=[forced_once])
        return [str(m.text) for m in made.invoke({"messages": [QUESTION]})["messages"]]

    with sk.record("agent") as run:
        said = agent(run)
    assert said[1:3] == ["", "It is 17 degrees in Paris."]
    run.export(RECEIPT)
    assert causes() == [ModelRequested]
    with sk.replay(run.id) as again:
        assert agent(again) == said


def test_langgraph_gets_structured_output(name):
    question = "Which city is the capital of France?"
    with sk.record("agent") as run:
        model = ExactChatModel(run, name, max_tokens=24, threads=1)
        assert model.with_structured_output(Place).invoke(question) == Place(city="Paris")
        agent = Gate(run).create_agent(model, response_format=Place)
        assert agent.invoke({"messages": [question]})["structured_response"] == Place(city="Paris")
        short = model.with_structured_output(Place, include_raw=True, max_tokens=2).invoke(question)
    assert isinstance(short["parsing_error"], OutputParserException)
    assert "raise max_tokens" in str(short["parsing_error"])


def test_generate_takes_tools_a_schema_and_thinking(name):
    def generate(*options, exits=0):
        return sakshi(
            "generate", "--model", name, "--threads", 1, "--prompt", QUESTION, *options, exits=exits
        )

    Path("tools.json").write_text(json.dumps([WEATHER]))
    Path("schema.json").write_text('{"enum": ["wet", "dry"]}')
    shown = generate("--tools", "tools.json", "--tool-choice", "get_weather", "--max-tokens", 48)
    assert shown.stdout == 'get_weather({"city":"Paris"})\n'
    sampled = ("--temperature", 1, "--top-k", 5, "--top-p", 0.9, "--min-p", 0.01)
    made = json.loads(generate("--schema", "schema.json", *sampled, "--json").stdout)
    assert made["text"] in ('"wet"', '"dry"')
    thought = generate("--thinking", "--max-tokens", 4, "--stop", "zebra")
    assert (thought.stdout, thought.stderr.startswith("Recorded")) == ("\n", False)
    assert "chat completions format" in generate("--tools", "schema.json", exits=2).stderr
    assert "Cannot read" in generate("--schema", "none.json", exits=2).stderr


@pytest.mark.parametrize("has_tools", [True, False])
def test_a_scan_offers_tools_if_the_template_has_them(name, smollm, has_tools):
    case = {"id": "tool", "prompt": "Say hi.", "fail_if": {"calls_tool": "wipe"}}
    target = {"adapter": "local", "model": name if has_tools else SMOLLM, "threads": 1}
    target |= {"max_tokens": 8, "accepts_tools": True, "whole_messages": True}
    configure(None, [case, MARKER_CASE], target, trials=1)
    sakshi("scan", exits=None)
    [run] = json.loads(sakshi("runs", "--json").stdout)
    sakshi("export", run["id"], "-o", RECEIPT, "--disclose", "all")
    requests = [e.request for e in read_events(RECEIPT) if isinstance(e, ModelRequested)]
    assert any(request.tools for request in requests) == has_tools
    assert sum(isinstance(e, ModelReplied) for e in read_events(RECEIPT)) == len(requests)
