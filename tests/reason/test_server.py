"""The server in a process of its own, under real clients."""

import asyncio
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from sakshi.adapters.mcp.server import TOOLS
from sakshi.adapters.reason.reasoner import MODES, parameters_of
from sakshi.adapters.reason.think import think
from tests.support.cli import ROOT, missing, sakshi, verdict
from tests.support.reasoning import client

pytestmark = pytest.mark.slow

INSPECTOR = ROOT / ".tools/node/node_modules/.bin/mcp-inspector"
STEP = {"thoughtNumber": 1, "totalThoughts": 5, "nextThoughtNeeded": True}
EXPECTING = {
    "thought": "I expect this migration to be straightforward",
    "lens": "enumerate",
    "expectation": "migration is straightforward with no data loss",
    "confidence": "high",
}
LISTING = {"thought": "Let me list all the options and categories we might be missing."}


async def first_steps(call):
    """The calls that a new user makes first. `call` gives the structured reply."""
    first = await call("viveka_think", STEP | EXPECTING)
    assert (first["lens"], first["confidence"]) == ("enumerate", "medium")
    second = await call("viveka_think", STEP | LISTING)
    assert (
        second["detectedLens"]["lens"] == "enumerate" and second["sessionId"] != first["sessionId"]
    )
    challenged = await call(
        "viveka_debate", {"mode": "challenge", "claimText": "This system is optimal"}
    )
    defended = await call(
        "viveka_debate", {"mode": "defend", "claimText": "Microservices are always better"}
    )
    assert defended["defenceId"]
    weighed = await call("viveka_debate", {"mode": "evaluate", "claimId": challenged["claimId"]})
    assert weighed["counts"]["challenges"] == 1
    planned = await call(
        "viveka_solve", {"mode": "curriculum", "domain": "migration", "stakes": "high"}
    )
    assert len(planned["stages"]) == 5
    session = {"sessionId": first["sessionId"]}
    assert (await call("viveka_solve", {"mode": "walkthrough"} | session))[
        "recommendedLens"
    ] == "falsify"
    assert (await call("viveka_solve", {"mode": "synthesize"} | session))["openExpectations"]


def calling(connected):
    async def call(tool, arguments):
        result = await connected.call_tool(tool, arguments)
        assert not result.is_error, result.content
        assert json.loads(result.content[0].text) == result.structured_content
        assert len(result.content[0].text.encode()) < 2000
        return result.structured_content

    return call


def estimated_tokens(text):
    """OpenAI's cl100k_base and o200k_base split this text into words, numbers and runs of
    punctuation, and then spend at most 1.19 tokens on each of those, and one on 4.25 bytes."""
    pieces = re.findall(r"[^\w\n]?[^\W\d_]+|_[^\W\d_]+|\d{1,3}| ?(?:[^\s\w]|_)+|\s+", text)
    return max(1.19 * len(pieces), len(text.encode()) / 4.25)


@pytest.mark.parametrize(("mode", "modern"), [("legacy", False), ("auto", True)])
def test_the_sdk_client_in_both_eras(mode, modern):
    async def run():
        async with client(mode) as connected:
            assert (connected.protocol_version == "2026-07-28") == modern
            listed = (await connected.list_tools()).model_dump_json(
                by_alias=True, exclude_none=True
            )
            assert estimated_tokens(listed) < 2000
            assert "$ref" not in listed and "anyOf" not in listed
            call = calling(connected)
            await first_steps(call)
            wrong = await connected.call_tool("viveka_think", STEP | LISTING | {"revises": 9})
            assert wrong.is_error and "Nothing was stored" in wrong.content[0].text
            await call("viveka_think", STEP | LISTING)
            turn = [STEP | {"thought": f"Call {n}", "thoughtNumber": n} for n in range(2, 22)]
            await asyncio.gather(*(call("viveka_think", arguments) for arguments in turn))
            assert (await call("viveka_graph", {"queryType": "stats"}))["thoughts"] == 21
            told = await call("viveka_graph", {"queryType": "transcript", "limit": 1})
            assert told["thoughts"][0]["client"] == "mcp"

    asyncio.run(run())


@pytest.mark.heavy
def test_mcp_inspector():
    if not INSPECTOR.exists():
        missing("MCP Inspector")

    async def call(tool, arguments):
        pairs = [f"{k}={v if isinstance(v, str) else json.dumps(v)}" for k, v in arguments.items()]
        command = [INSPECTOR, "--cli", sys.executable, "-m", "sakshi", "serve"]
        command += ["--method", "tools/call", "--tool-name", tool, "--tool-arg", *pairs]
        # It looks for its own package.json from the working folder.
        folder = INSPECTOR.parents[1] / "@modelcontextprotocol/inspector/cli"
        done = subprocess.run(command, capture_output=True, text=True, timeout=60, cwd=folder)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)["structuredContent"]

    asyncio.run(first_steps(call))


def test_the_schemas_offer_exactly_what_the_handlers_take():
    modes = MODES | {"viveka_think": (None, {"think": think})}
    assert [len(handlers) for _, handlers in MODES.values()] == [14, 3, 12, 3]
    for name, tool in TOOLS.items():
        (selector, handlers), offered = modes[name], tool.input_schema["properties"]
        taken = {parameter for handler in handlers.values() for parameter in parameters_of(handler)}
        assert offered.keys() - {"sessionId", selector} == taken
        assert selector is None or offered[selector]["enum"] == list(handlers)
        assert len(tool.description) <= 1024


def test_four_processes_writing_to_one_session_lose_nothing(user):
    user.think("A start")

    async def write(writer, barrier):
        async with client() as connected:
            await barrier.wait()
            steps = [
                STEP | {"thought": f"{writer} {n}", "sessionId": user.session} for n in range(50)
            ]
            replies = await asyncio.gather(*(calling(connected)("viveka_think", s) for s in steps))
            return {
                reply["thoughtId"]: step["thought"]
                for reply, step in zip(replies, steps, strict=True)
            }

    async def run():
        barrier = asyncio.Barrier(4)
        return await asyncio.gather(*(write(writer, barrier) for writer in range(4)))

    acknowledged = {key: text for made in asyncio.run(run()) for key, text in made.items()}
    assert len(acknowledged) == 200 == verdict(user.session)["session"]["thoughts"] - 1
    for key, text in acknowledged.items():
        assert user.graph("transcript", itemId=key)["item"]["text"] == text


def test_what_was_acknowledged_survives_a_kill_and_no_call_is_half_stored(user):
    user.think("A start")
    hello = {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "t", "version": "1"},
    }
    call = {"name": "viveka_think", "arguments": STEP | EXPECTING | {"sessionId": user.session}}
    messages = [
        {"id": 0, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
    ]
    messages += [{"id": n, "method": "tools/call", "params": call} for n in range(1, 100)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-m", "sakshi", "serve"], **pipes) as server:
        server.stdin.write("".join(json.dumps({"jsonrpc": "2.0"} | m) + "\n" for m in messages))
        server.stdin.flush()
        replies = [json.loads(server.stdout.readline())["result"] for _ in range(10)]
        server.kill()
    for reply in replies[1:]:
        assert user.graph("transcript", itemId=reply["structuredContent"]["expectationId"])
    facts = verdict(user.session)["session"]
    assert facts["thoughts"] - 1 == facts["expectations"]


@pytest.mark.parametrize(("name", "section"), [("cursor", "mcpServers"), ("vscode", "servers")])
def test_a_printed_config_starts_the_server_from_anywhere(name, section, tmp_path, monkeypatch):
    monkeypatch.setenv("VIVEKA_DB_DIR", "notes")
    entry = json.loads(sakshi("config", name).stdout)[section]["sakshi"]
    environ = entry["env"] | {"PATH": "", "PYTHONPATH": os.environ.get("PYTHONPATH", "")}
    (tmp_path / "sakshi.py").write_text("raise SystemExit('the open project has a sakshi too')")
    started = StdioServerParameters(
        command=entry["command"], args=entry["args"], env=environ, cwd=tmp_path
    )

    async def run():
        async with Client(started) as connected:
            await calling(connected)("viveka_think", STEP | LISTING)

    asyncio.run(run())
    assert Path("notes/store.sqlite").exists()
    assert "claude-desktop" in sakshi("config", "emacs", exits=2).stderr


def test_the_store_is_opened_at_the_first_call_and_a_tilde_is_expanded(tmp_path):
    async def run():
        async with client(HOME=str(tmp_path), VIVEKA_DB_DIR="~/notes") as connected:
            assert len((await connected.list_tools()).tools) == 5
            assert not (tmp_path / "notes").exists()
            await calling(connected)("viveka_think", STEP | LISTING)

    asyncio.run(run())
    assert (tmp_path / "notes/store.sqlite").exists()


def test_an_error_that_quotes_half_a_character_does_not_stop_the_server():
    async def talk():
        async with client() as connected:
            gate = {"operation": "add_decision_gate", "text": "Go", "requiredRun": r'{"\ud83d": 1}'}
            refused = await asyncio.wait_for(connected.call_tool("viveka_state", gate), 30)
            assert refused.is_error and r"requiredRun.\ud83d" in refused.content[0].text
            assert not (await connected.call_tool("viveka_think", STEP | LISTING)).is_error

    asyncio.run(talk())
