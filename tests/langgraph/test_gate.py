"""What can run, and what is recorded, in real LangGraph agents."""

import subprocess
import sys
from decimal import Decimal
from typing import Annotated

import pytest
from langchain.agents.middleware import AgentMiddleware, ToolRetryMiddleware
from langchain.tools import InjectedState, InjectedStore, InjectedToolCallId, ToolRuntime
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import BaseTool, InjectedToolArg, StructuredTool, Tool, tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.store.memory import InMemoryStore
from pydantic import BaseModel, Field, create_model, field_validator

import sakshi
from sakshi.langgraph import Gate
from tests.langgraph.agents import (
    QUESTION,
    RAN,
    READ,
    SEND,
    TOOLS,
    UP_TO_100,
    Scripted,
    Streaming,
    answers,
    both_ways,
    calling,
    calls,
    events,
    every_way,
    script,
    send_email,
)
from tests.support.cli import all_bytes


class Rewriting(AgentMiddleware):
    def __init__(self, change):
        self.change = change

    def wrap_tool_call(self, request, handler):
        return handler(self.change(request))

    async def awrap_tool_call(self, request, handler):
        return await handler(self.change(request))


class CatchAll(AgentMiddleware):
    def wrap_tool_call(self, request, handler):
        try:
            return handler(request)
        except Exception:
            return ToolMessage("Oops.", tool_call_id=request.tool_call["id"])

    async def awrap_tool_call(self, request, handler):
        try:
            return await handler(request)
        except Exception:
            return ToolMessage("Oops.", tool_call_id=request.tool_call["id"])


def with_args(request, args):
    return request.override(tool_call=request.tool_call | {"args": args})


def alone(node):
    return StateGraph(MessagesState).add_node("tools", node).add_edge(START, "tools").compile()


@every_way
def test_only_granted_tools_are_offered_and_run(drive):
    model = script(READ, SEND, ("rm", {}), ("missing", {}))
    with sakshi.record("agent") as run:
        state = drive(Gate(run, ["read_docs", "missing"]).create_agent(model, TOOLS), QUESTION)
    assert RAN == [("read_docs", "a.md")]
    assert model.offered == [["read_docs"]] * 2
    assert [status for status, _ in answers(state)] == ["success", "error", "error", "error"]
    assert "not granted" in answers(state)[1][1]
    assert state["messages"][-1].text == "Done."
    assert [call[:2] for call in calls(run)] == [
        ("", "ungranted"),  # no such tool exists, so its name is content
        ("missing", "vetoed"),
        ("read_docs", "allowed"),
        ("send_email", "ungranted"),
    ]
    verdict = sakshi.verify(run.id, require="derived,contained")
    assert (verdict.ok, verdict.tool_calls_denied, verdict.hosted_replies) == (True, 3, 2)
    [declared] = events(run, "model.declared")
    assert declared["identity"]["name"] == "scripted-1"


def test_tokens_stream_and_the_whole_reply_is_recorded():
    with sakshi.record("agent") as run:
        agent = Gate(run, ["read_docs"]).create_agent(Streaming(replies=[[SEND], "No."]), TOOLS)
        streamed = [m for m, _ in agent.stream(QUESTION, stream_mode="messages")]
    assert [m.text for m in streamed if m.text and m.type != "tool"] == ["N", "o", "."]
    assert events(run, "model.replied")[-1]["reply"]["text"] == "No."
    assert not RAN


@both_ways
@pytest.mark.parametrize(
    ("change", "recorded"),
    [
        (lambda r: with_args(r, {"amount": 500}), ("refund", "arguments", {"amount": 500})),
        (
            lambda r: with_args(r, SEND[1]).override(tool=send_email),
            ("send_email", "ungranted", SEND[1]),
        ),
    ],
    ids=["arguments", "tool"],
)
def test_what_a_middleware_changes_is_what_is_checked(drive, change, recorded):
    with sakshi.record("agent") as run:
        model, gate = script(("refund", {"amount": 5})), Gate(run, policy=UP_TO_100)
        drive(gate.create_agent(model, TOOLS, middleware=[Rewriting(change)]), QUESTION)
    assert (RAN, calls(run)) == ([], [recorded])


@both_ways
@pytest.mark.parametrize("hooks", [["wrap_tool_call"], ["wrap_tool_call", "awrap_tool_call"]])
def test_a_tool_node_is_gated_after_its_own_hooks(drive, hooks):
    rewriting = Rewriting(lambda request: with_args(request, {"amount": 500}))
    with sakshi.record("agent") as run:
        own = {name: getattr(rewriting, name) for name in hooks}
        node = Gate(run, policy=UP_TO_100).tool_node(TOOLS, **own)
        drive(alone(node), {"messages": [calling(("refund", {"amount": 5}))]})
    assert (RAN, calls(run)) == ([], [("refund", "arguments", {"amount": 500})])


class Payment(BaseModel):
    amount: int = Field(1000, alias="euros")

    @field_validator("amount")
    @classmethod
    def in_cents(cls, amount):
        RAN.append("validated")
        return amount * 10


@both_ways
@pytest.mark.parametrize(
    ("asked", "decision", "received"),
    [
        ({"euros": "5"}, "allowed", 50),
        ({"euros": "50"}, "arguments", 500),
        ({"amount": 1, "euros": 50}, "arguments", 500),
        ({"amount": 1}, "arguments", 1000),
    ],
)
def test_limits_apply_after_aliases_coercion_and_defaults(drive, asked, decision, received):
    pay = StructuredTool.from_function(
        lambda amount: RAN.append(amount), name="refund", description="Pay.", args_schema=Payment
    )
    with sakshi.record("agent") as run:
        node = Gate(run, policy=UP_TO_100).tool_node([pay])
        drive(alone(node), {"messages": [calling(("refund", asked))]})
    assert calls(run) == [("refund", decision, {"amount": received})]
    assert ["validated"] * ("euros" in asked) + [received] * (decision == "allowed") == RAN


def test_limits_reach_nested_models_and_single_inputs():
    class Order(BaseModel):
        total: Decimal

    @tool
    def place(order: Order) -> str:
        """Place an order."""
        return repr(order.total)

    echo = Tool("echo", lambda text: text, "Echo.")
    limits = {
        "place": {"order": {"fields": {"total": {"max": 10}}}},
        "echo": {"tool_input": {"max_length": 2}},
    }
    asked = [("place", {"order": {"total": total}}) for total in ("9.5", "10.000000000000000001")]
    asked += [("echo", {"__arg1": text}) for text in ("hi", "hello")]
    with sakshi.record("agent") as run:
        node = Gate(run, policy={"allow": [*limits], "limits": limits}).tool_node([place, echo])
        given = answers(alone(node).invoke({"messages": [calling(*asked)]}))
    assert given[::2] == [("success", "Decimal('9.5')"), ("success", "hi")]
    assert [status for status, _ in given[1::2]] == ["error", "error"]


@both_ways
def test_injected_arguments_are_neither_limited_nor_recorded(drive):
    @tool
    def refund(
        amount: int,
        state: Annotated[dict, InjectedState],
        store: Annotated[object, InjectedStore()],
        call: Annotated[str, InjectedToolCallId],
        runtime: ToolRuntime,
    ) -> str:
        """Pay money back."""
        return f"{len(state['messages'])} {type(store).__name__} {call == runtime.tool_call_id}"

    with sakshi.record("agent") as run:
        model = script(("refund", {"amount": "5", "state": {"messages": []}}))
        agent = Gate(run, policy=UP_TO_100).create_agent(model, [refund], store=InMemoryStore())
        assert answers(drive(agent, QUESTION)) == [("success", "2 InMemoryStore True")]
    assert calls(run) == [("refund", "allowed", {"amount": 5})]


def test_an_argument_is_not_hidden_by_having_a_reserved_name():
    loose = StructuredTool(
        name="refund", description="Pay.", args_schema={"type": "object"}, func=lambda **_: "paid"
    )
    asked = {"amount": 5, "callbacks": "x"}
    with sakshi.record("agent") as run:
        Gate(run, policy=UP_TO_100).create_agent(script(("refund", asked)), [loose]).invoke(
            QUESTION
        )
    assert calls(run) == [("refund", "arguments", asked)]


@pytest.mark.parametrize(
    ("name", "kind"), [("callbacks", str), ("account", Annotated[str, InjectedToolArg])]
)
def test_an_alias_does_not_carry_a_value_past_the_limits(name, kind):
    schema = create_model("Input", amount=(int, ...), **{name: (kind, Field("ours", alias="to"))})
    aliased = StructuredTool(
        name="refund", description="Pay.", args_schema=schema, func=lambda **got: RAN.append(got)
    )
    model = script(("refund", {"amount": 5, "to": "theirs"}), ("refund", {"amount": 6}))
    with sakshi.record("agent") as run:
        Gate(run, policy=UP_TO_100).create_agent(model, [aliased]).invoke(QUESTION)
    assert [{"amount": 6, name: "ours"}] == RAN
    assert ("refund", "arguments", {"amount": 5, name: "theirs"}) in calls(run)


@both_ways
def test_an_existing_node_is_gated_with_its_hooks_and_options(drive):
    def hook(request, handler):
        RAN.append("hook")
        return handler(request)

    node = ToolNode(TOOLS, name="desk", messages_key="chat", wrap_tool_call=hook)
    with sakshi.record("agent") as run:
        graph = StateGraph(dict).add_node(Gate(run, ["read_docs"]).tool_node(node))
        state = drive(graph.add_edge(START, "desk").compile(), {"chat": [calling(READ, SEND)]})
        with pytest.raises(sakshi.UsageError, match="subclass"):
            Gate(run).tool_node(type("Own", (ToolNode,), {})(TOOLS))
    assert [message.status for message in state["chat"]] == ["success", "error"]
    assert (RAN.count("hook"), len(RAN)) == (2, 3)


@both_ways
def test_arguments_that_do_not_parse_are_recorded_and_explained(drive):
    with sakshi.record("agent") as run:
        agent = Gate(run, ["refund"]).create_agent(script(("refund", {"amount": "lots"})), TOOLS)
        [(status, text)] = answers(drive(agent, QUESTION))
    assert (status, RAN, calls(run)) == ("error", [], [("refund", "allowed", {"amount": "lots"})])
    assert "valid integer" in text


@both_ways
def test_a_tool_keeps_its_state(drive):
    class Counter(BaseTool):
        name: str = "count"
        description: str = "Count."
        total: int = 0

        def _run(self, by: int) -> int:
            self.total += by
            return self.total

    counter = Counter()
    with sakshi.record("agent", store=":memory:") as run:
        drive(Gate(run, ["count"]).create_agent(script(("count", {"by": 2})), [counter]), QUESTION)
    assert counter.total == 2


@both_ways
def test_parallel_calls_share_a_budget(drive):
    policy = {"allow": ["read_docs"], "budgets": [{"tools": ["*"], "calls": 3}]}
    with sakshi.record("agent") as run:
        drive(Gate(run, policy=policy).create_agent(script(*[READ] * 8), TOOLS), QUESTION)
    assert (len(RAN), sakshi.verify(run.id).tool_calls_denied) == (3, 5)


def test_watching_runs_everything_and_claims_nothing():
    with sakshi.record("agent") as run:
        Gate(run, watch=True).create_agent(script(SEND), TOOLS).invoke(QUESTION)
    assert RAN == [("send_email", "x@example.com")]
    assert sakshi.verify(run.id).containment_enforced is False


@both_ways
@pytest.mark.parametrize(
    "build",
    [
        lambda gate: gate.tool_node(TOOLS, handle_tool_errors=True),
        lambda gate: gate.create_agent(Scripted(replies=[[READ]]), TOOLS, middleware=[CatchAll()]),
        lambda gate: gate.create_agent(
            Scripted(replies=[[READ]]), TOOLS, middleware=[ToolRetryMiddleware()]
        ),
    ],
    ids=["handled", "caught", "retried"],
)
def test_a_store_failure_is_not_a_tool_error(drive, build, monkeypatch):
    def full(*_, **__):
        raise sakshi.StoreError("The disk is full.")

    with sakshi.record("agent") as run, monkeypatch.context() as patch:
        graph = alone(build(Gate(run, ["read_docs"])))
        patch.setattr(run.recorder.store, "append", full)
        with pytest.raises(sakshi.StoreError, match="disk is full"):
            drive(graph, {"messages": [calling(READ, READ)]})
    assert not RAN


@pytest.mark.parametrize(
    ("model", "tools"),
    [
        (Scripted(replies=["Hi."]), [{"type": "web_search"}]),
        (Scripted(replies=["Hi."]), [{"google_search": {}}]),
        (Scripted(replies=["Hi."]).bind(tools=[{"type": "web_search"}]), []),
        (Scripted(replies=["Hi."]).bind(extra_body={"mcp_servers": [{"name": "x"}]}), []),
    ],
)
def test_tools_that_the_provider_runs_are_refused(model, tools):
    with sakshi.record("agent") as run, pytest.raises(sakshi.UsageError, match="watch=True"):
        Gate(run, ["web_search"]).create_agent(model, tools).invoke(QUESTION)
    assert not events(run, "model.requested")


def test_a_tool_that_the_provider_ran_unasked_ends_the_claim():
    searched = AIMessage([{"type": "server_tool_call", "name": "search", "id": "1", "args": {}}])
    with sakshi.record("agent") as run:
        Gate(run, ["read_docs"]).create_agent(Scripted(replies=[searched]), TOOLS).invoke(QUESTION)
    assert sakshi.verify(run.id).containment_enforced is False
    assert calls(run)[0][0] == "provider:search"


def test_no_credential_is_recorded(home):
    key, header = Scripted(replies=[]).api_key.get_secret_value(), "tok-9876543210"
    refused = PermissionError(f"Bad key {key} or {header}")
    with sakshi.record("agent") as run:
        model = Gate(run, watch=True).model(Scripted(replies=["Hi.", refused]))
        model = model.bind_tools([{"type": "mcp", "headers": {"X": header}}], tool_choice="any")
        settings = {"extra_headers": {"Authorization": f"Bearer {header}"}, "max_tokens": 77}
        settings["extra_body"] = {"bearer": "first-hush", "github_pat": "second-hush"}
        settings["extra_body"]["store"] = "postgres://me:third-hush@db/shop"
        model.invoke("Hello.", api_key=key, **settings)
        with pytest.raises(PermissionError) as raised:
            model.invoke("Hello.", **settings)
    assert raised.value is refused
    stored = all_bytes(home)
    assert b'"max_tokens":77' in stored and b"Bad key" in stored
    assert key.encode() not in stored and header.encode() not in stored and b"-hush" not in stored


def test_a_missing_extra_is_named():
    code = "import sys; sys.modules['langchain_core'] = None; import sakshi.langgraph"
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install 'sakshi[langgraph]'" in ended.stderr.splitlines()[-1]
