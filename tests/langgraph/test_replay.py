"""Real agents run again with no tools and no model."""

import re
from contextlib import suppress
from pathlib import Path

import pytest
from langchain.agents.middleware import (
    ModelFallbackMiddleware,
    ModelRetryMiddleware,
    TodoListMiddleware,
)
from langchain.tools import ToolRuntime
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_core.messages.content import create_text_block
from langchain_core.tools import Tool, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition
from langgraph.types import Command, Send, interrupt
from pydantic import BaseModel

import sakshi
from sakshi.adapters.agent.values import from_json, to_json
from sakshi.adapters.integrations.langgraph.results import TYPES, recordable
from sakshi.langgraph import ExactChatModel, Gate
from tests.langgraph.agents import (
    DRIVES,
    QUESTION,
    RAN,
    READ,
    SEND,
    TOOLS,
    UP_TO_100,
    Scripted,
    answers,
    both_ways,
    calling,
    every_way,
    script,
    transcript,
)
from tests.support.cli import ROOT, SMOLLM


def twice(act, model, tools):
    """What `act(run, model, tools)` gave when recorded, and then in a replay with neither."""
    with sakshi.record("agent") as run:
        first = act(run, model, tools)
    RAN.clear()
    with sakshi.replay(run.id) as again:
        second = act(again, None, [])
    assert not RAN
    return first, second


def by_hand(gate, model, tools, **options):
    tools = gate.tools(tools)
    chat = gate.model(model).bind_tools(tools)
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [chat.invoke(state["messages"])]})
    graph.add_node("tools", gate.tool_node(tools, **options))
    graph.add_edge(START, "model").add_edge("tools", "model")
    return graph.add_conditional_edges("model", tools_condition).compile()


@every_way
@pytest.mark.parametrize("build", [Gate.create_agent, by_hand])
def test_an_agent_replays_from_the_store_and_from_a_receipt(drive, build, move_home):
    def act(run, model=None, tools=()):
        question = {"messages": [HumanMessage([create_text_block("Refund order 7.")])]}
        agent = build(Gate(run, ["read_docs"], policy=UP_TO_100), model, tools)
        return transcript(drive(agent, question))[1:]

    refunds = [("refund", {"amount": amount}) for amount in ("5", "500", "lots")]
    model = Scripted(replies=[[READ] * 6, [SEND, *refunds], [READ], "Done."])
    with sakshi.record("agent") as run:
        recorded = act(run, model, TOOLS)
    run.export("run.receipt", disclose="all")
    assert len(RAN) == 8
    for tools in ([], TOOLS):
        with sakshi.replay(run.id) as again:
            assert act(again, tools=tools) == recorded
    move_home()
    with sakshi.replay("run.receipt", trust=run.public_key) as again:
        assert act(again, "openai:no-such-model") == recorded
    assert len(RAN) == 8


def test_any_kind_of_tool_is_offered_alike_in_a_replay():
    @tool
    def bill(bill: Bill, title: str | None = None) -> str:
        """Bill."""
        return "billed"

    def ping() -> str:
        """Ping."""
        return "pong"

    def act(run, model, tools):
        gate = Gate(run, ["bill", "ping", "echo", "elsewhere", "write_todos"])
        agent = gate.create_agent(model, tools, middleware=[TodoListMiddleware()])
        return transcript(agent.invoke(QUESTION))

    todos = ("write_todos", {"todos": [{"content": "Pay.", "status": "pending"}]})
    model = script(("bill", {"bill": {"lines": []}}), ("ping", {}), todos)
    elsewhere = {"name": "elsewhere", "description": "Run by the client.", "parameters": {}}
    first, second = twice(act, model, [bill, ping, Tool("echo", str, "Echo."), elsewhere])
    assert first == second
    assert [message["status"] for message in first[2:5]] == ["success"] * 3


def test_equal_calls_keep_their_own_results_on_other_threads():
    def act(run, model, tools):
        agent = by_hand(Gate(run, ["read_docs"]), model, tools)
        return transcript(agent.invoke(QUESTION, {"max_concurrency": 8 if run.replaying else 1}))

    first, second = twice(act, script(*[READ] * 40), TOOLS)
    assert first == second


@both_ways
def test_another_prompt_diverges_through_retries(drive):
    def act(run, prompt, model=None):
        retrying = [ModelRetryMiddleware(initial_delay=0)]
        agent = Gate(run).create_agent(model, system_prompt=prompt, middleware=retrying)
        drive(agent, QUESTION)

    with sakshi.record("agent") as run:
        act(run, "Be kind.", Scripted(replies=["Hi."]))
    with pytest.raises(sakshi.Diverged, match=r"(?s)Be kind.*Be curt") as raised:
        act(sakshi.replay(run.id), "Be curt.")
    assert raised.value.event is not None


@both_ways
def test_other_arguments_diverge_through_error_handling(drive):
    def other(request, handler):
        with suppress(Exception):
            return handler(request.override(tool_call=request.tool_call | {"args": {"path": "b"}}))
        return ToolMessage("Oops.", tool_call_id=request.tool_call["id"])

    def act(run, **options):
        node = Gate(run, ["read_docs"]).tool_node(TOOLS, handle_tool_errors=True, **options)
        graph = StateGraph(MessagesState).add_node("tools", node).add_edge(START, "tools")
        drive(graph.compile(), {"messages": [asked]})

    asked = calling(READ, READ)
    with sakshi.record("agent") as run:
        act(run)
    with pytest.raises(sakshi.Diverged):
        act(sakshi.replay(run.id), wrap_tool_call=other)


@both_ways
def test_commands_artifacts_and_handled_errors_replay(drive):
    class OwnError(Exception):
        pass

    @tool(response_format="content_and_artifact")
    def chart() -> tuple[str, dict]:
        """Draw."""
        return "drawn", {"png": b"\x89PNG"}

    @tool
    def note(runtime: ToolRuntime) -> Command:
        """Note."""
        noted = ToolMessage("noted", tool_call_id=runtime.tool_call_id)
        return Command(update={"messages": [noted]}, goto=[Send("audit", {"messages": []})])

    @tool
    async def broken() -> str:
        """Fail."""
        raise OwnError("no")

    def act(run, _, tools):
        node = Gate(run, ["chart", "note", "broken"]).tool_node(tools, handle_tool_errors=True)
        graph = StateGraph(MessagesState).add_node("tools", node).add_edge(START, "tools")
        graph.add_node("audit", lambda _: {"messages": [HumanMessage("audited")]})
        return transcript(drive(graph.compile(), {"messages": [asked]}))

    asked = calling(("chart", {}), ("note", {}), ("broken", {}))
    first, second = twice(act, None, [chart, note, broken])
    assert first == second
    assert first[1]["artifact"] == {"png": b"\x89PNG"}
    assert (first[3]["status"], first[4]["content"]) == ("error", "audited")


@both_ways
def test_an_interrupt_pauses_and_resumes(drive):
    @tool(return_direct=True)
    def approve(amount: int) -> str:
        """Ask a person."""
        return f"they said {interrupt({'amount': amount})}"

    def act(run, model, tools):
        agent = Gate(run, ["approve"]).create_agent(model, tools, checkpointer=InMemorySaver())
        thread = {"configurable": {"thread_id": "1"}}
        [pause] = drive(agent, QUESTION, thread)["__interrupt__"]
        return pause.value, answers(drive(agent, Command(resume="yes"), thread))

    first, second = twice(act, Scripted(replies=[[("approve", {"amount": 5})]]), [approve])
    assert first == second == ({"amount": 5}, [("success", "they said yes")])


class Line(BaseModel):
    amount: int


class Bill(BaseModel):
    lines: list[Line]


def test_structured_responses_and_fallbacks_replay():
    bill = [("Bill", {"lines": [{"amount": 5}]})]

    def act(run, model, tools):
        spare = [ModelFallbackMiddleware(Scripted(model="spare", replies=[bill] if model else []))]
        gate = Gate(run, ["read_docs"])
        agent = gate.create_agent(model, tools, response_format=Bill, middleware=spare)
        direct = gate.model(model).with_structured_output(Bill)
        return agent.invoke(QUESTION)["structured_response"], direct.invoke("Again.")

    first, second = twice(act, Scripted(replies=[TimeoutError("slow"), bill]), TOOLS)
    assert first == second == (Bill(lines=[Line(amount=5)]),) * 2


@pytest.mark.usefixtures("smollm")
def test_the_exact_engine_is_a_chat_model_that_recomputes(monkeypatch):
    def act(run, drive):
        model = ExactChatModel(run, SMOLLM, max_tokens=8, temperature=0.7, seed=3)
        with pytest.raises(sakshi.SakshiError, match="template has no tools"):
            model.bind_tools(TOOLS).invoke("Hello.")
        agent = Gate(run).create_agent(model, system_prompt="Be brief.")
        return drive(agent, QUESTION)["messages"][-1].text

    with sakshi.record("agent") as run:
        said = act(run, DRIVES["invoke"])
    verdict = sakshi.verify(run.id, recompute=True)
    assert said and (verdict.ok, verdict.replies_recomputed, verdict.hosted_replies) == (True, 1, 0)
    monkeypatch.delattr("sakshi.adapters.models.local.load_model")
    with sakshi.replay(run.id) as again:
        assert act(again, DRIVES["ainvoke"]) == said


@pytest.mark.usefixtures("smollm")
def test_the_examples_in_the_manual_run():
    page = (ROOT / "docs" / "langgraph.md").read_text()
    agent, serving, asking, replay, graph, exact = re.findall(r"(?ms)^```python\n(.*?)^```", page)
    names = {"model": Scripted(replies=[[READ, SEND], "Done."] * 2), "tools": TOOLS}
    for example in (agent, replay, graph, exact):
        exec(example, names)
    assert names["replayed"]["messages"][-1].text == "Done."
    assert RAN == [("read_docs", "a.md")] * 2
    Path("policy.yaml").write_text(re.findall(r"(?ms)^```yaml\n(.*?)^```", page)[1])
    names |= {"model": Scripted(replies=["Hello.", [SEND], "Done."]), "input": lambda _: "y"}
    exec(serving, names)
    assert names["handle"](QUESTION)["messages"][-1].text == "Hello."
    exec(asking, names)
    assert RAN[2:] == [("send_email", "x@example.com")]


def test_a_send_is_written_and_read_as_in_the_first_release():
    send, recorded = (
        Send("audit", 1),
        b'{"$type":"object","class":"sakshi.adapters.langgraph.results.Sent",'
        b'"value":{"node":"audit","arg":1,"timeout":null}}',
    )
    assert to_json(recordable(send)) == recorded
    assert from_json(recorded, TYPES) == send
