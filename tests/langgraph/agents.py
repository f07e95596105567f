"""A scripted chat model, some tools, and the ways to drive a graph."""

import asyncio
import json
from typing import Any
from uuid import uuid4

import pytest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.tools import tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import SecretStr

from tests.support.cli import sakshi

RAN = []
QUESTION = {"messages": [{"role": "user", "content": "Refund order 7."}]}


class Scripted(BaseChatModel):
    """Gives each of `replies` in turn: text, a message, an error, or a list of tool calls."""

    replies: list[Any]
    offered: list[list[str]] = []
    model: str = "scripted-1"
    api_key: SecretStr = SecretStr("sk-live-0123456789abcdef")
    _llm_type = "scripted"

    def bind_tools(self, tools, **kwargs):
        described = map(convert_to_openai_tool, tools)
        self.offered.append([t.get("function", {"name": t.get("type")})["name"] for t in described])
        return self

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        reply = self.replies.pop(0)
        if isinstance(reply, Exception):
            raise reply
        if not isinstance(reply, AIMessage):
            reply = AIMessage(reply) if isinstance(reply, str) else calling(*reply)
        return ChatResult(generations=[ChatGeneration(message=reply)])


class Streaming(Scripted):
    def _stream(self, messages, stop=None, run_manager=None, **kwargs):
        reply = self._generate(messages).generations[0].message
        for letter in reply.text:
            yield ChatGenerationChunk(message=AIMessageChunk(letter))
        yield ChatGenerationChunk(message=AIMessageChunk("", tool_calls=reply.tool_calls))


def calling(*calls):
    made = [{"name": name, "args": args, "id": uuid4().hex} for name, args in calls]
    return AIMessage("", tool_calls=made)


def script(*calls):
    """A model that makes these calls at once, and then ends."""
    return Scripted(replies=[list(calls), "Done."])


@tool
def read_docs(path: str) -> str:
    """Read a page."""
    RAN.append(("read_docs", path))
    return f"page {path}, read {len(RAN)}"


@tool
def refund(amount: int) -> str:
    """Pay money back."""
    RAN.append(("refund", amount))
    return "paid"


@tool
def send_email(to: str) -> str:
    """Send an email."""
    RAN.append(("send_email", to))
    return "sent"


TOOLS = [read_docs, refund, send_email]
READ, SEND = ("read_docs", {"path": "a.md"}), ("send_email", {"to": "x@example.com"})
UP_TO_100 = {"allow": ["refund"], "limits": {"refund": {"amount": {"max": 100}}}}


async def _astream(graph, given, config):
    return [state async for state in graph.astream(given, config, stream_mode="values")][-1]


DRIVES = {
    "invoke": lambda graph, given, config=None: graph.invoke(given, config),
    "ainvoke": lambda graph, given, config=None: asyncio.run(graph.ainvoke(given, config)),
    "stream": lambda graph, given, config=None: [
        *graph.stream(given, config, stream_mode="values")
    ][-1],
    "astream": lambda graph, given, config=None: asyncio.run(_astream(graph, given, config)),
}
every_way = pytest.mark.parametrize("drive", DRIVES.values(), ids=DRIVES)
both_ways = pytest.mark.parametrize("drive", [*DRIVES.values()][:2], ids=[*DRIVES][:2])


def answers(state):
    return [(m.status, m.content) for m in state["messages"] if isinstance(m, ToolMessage)]


def transcript(state):
    return [message.model_dump(exclude={"id"}) for message in state["messages"]]


def events(run, kind):
    shown = json.loads(sakshi("show", run.id, "--json").stdout)["events"]
    return [event for event in shown if event["event"].startswith(f"{kind}/")]


def calls(run):
    requested = events(run, "tool.requested")
    return sorted(
        ((e["tool"], e["decision"], json.loads(e["arguments"])) for e in requested), key=str
    )
