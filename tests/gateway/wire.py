"""A gateway in this process, and a bare agent that speaks each API to it."""

import asyncio
import json
import threading
from contextlib import closing, contextmanager
from functools import partial

import httpx
import pytest

from sakshi.adapters.config.policy import make_policy
from sakshi.adapters.gateway.hosted import HostedGateway
from sakshi.adapters.gateway.replay import ReplayGateway
from sakshi.adapters.gateway.server import MAX_REQUEST, handle
from sakshi.adapters.gateway.upstream import Upstream
from sakshi.adapters.log.sources import read_own
from sakshi.adapters.serving.listener import Listener
from sakshi.adapters.serving.orphans import served_run
from sakshi.adapters.storage.location import open_store
from sakshi.pipeline.formats.apis.api import StreamError
from sakshi.pipeline.formats.apis.known import assembled
from tests.support.scripted_model import PATHS

KEY = "an-odd-key-of-no-known-shape"
TOOLS = ("read", "send", "wipe")
each_api = pytest.mark.parametrize("api", PATHS)
each_form = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@contextmanager
def served(gateway, tokens=None, closes=None):
    """Gives an HTTP client for it."""
    listener, started = Listener.at("0", (), tokens or {}), threading.Event()
    state = {}

    async def serve():
        state["loop"], state["stop"] = asyncio.get_running_loop(), asyncio.Event()
        handler = partial(handle, listener, gateway)
        async with listener.serving("/{path:.*}", handler, MAX_REQUEST) as state["url"]:
            started.set()
            await state["stop"].wait()
        if closes:
            await closes.close()

    thread = threading.Thread(target=asyncio.run, args=[serve()])
    thread.start()
    started.wait()
    headers = {"Authorization": f"Bearer {KEY}"}
    try:
        with httpx.Client(base_url=str(state["url"]), headers=headers, verify=False) as http:
            yield http
    finally:
        state["loop"].call_soon_threadsafe(state["stop"].set)
        thread.join()


@contextmanager
def recording(model, policy=None, *, watch=False, tokens=None):
    upstream = Upstream(getattr(model, "origin", model), {})
    rules = make_policy(policy, enforced=policy is not None and not watch)
    with (
        served_run("gateway: test") as run,
        served(HostedGateway(run, rules, upstream), tokens, upstream) as http,
    ):
        http.run = run
        yield http


@contextmanager
def replaying(run, *, run_tools=True, **options):
    with served(gateway := ReplayGateway(run, (), run_tools=run_tools, **options)) as http:
        http.gateway = gateway
        yield http


def events(kind=""):
    seen = []
    with closing(open_store()) as store:
        read_own(store, store.runs()[0], lambda state: seen.append(state.event))
    return [event for event in seen if event.KIND.startswith(kind)]


def decisions():
    return [(event.tool, event.veto or event.decision) for event in events("tool.requested")]


def data_of(response):
    lines = response.text.splitlines()
    return [json.loads(line[6:]) for line in lines if line.startswith("data: {")]


class ApiError(Exception):
    def __init__(self, status, error):
        super().__init__(error["message"])
        self.status, self.error = status, error


class Agent:
    """`ran` has each call that reached it. `results` says what a tool returns."""

    def __init__(self, http, api="chat", stream=False, results=None, chained=False, **settings):
        self.http, self.api, self.stream, self.chained = http, api, stream, chained
        self.results, self.settings = results or {}, settings
        self.history, self.ran, self.headers = [], [], {}

    def say(self, text):
        self.history.append({"role": "user", "content": text})
        while calls := self.step():
            self.run(calls)
        return self.text

    def run(self, calls):
        self.ran += [(name, json.loads(arguments)) for _, name, arguments in calls]
        results = [(id_, self.results.get(name, "done")) for id_, name, _ in calls]
        if self.api == "messages":
            blocks = [{"type": "tool_result", "tool_use_id": i, "content": r} for i, r in results]
            self.history.append({"role": "user", "content": blocks})
        elif self.api == "chat":
            self.history += [{"role": "tool", "tool_call_id": i, "content": r} for i, r in results]
        else:
            kind = "function_call_output"
            self.history += [{"type": kind, "call_id": i, "output": r} for i, r in results]

    def body(self):
        schema = {"type": "object"}
        offer = {
            "chat": lambda name: {"type": "function", "function": {"name": name}},
            "responses": lambda name: {"type": "function", "name": name, "parameters": schema},
            "messages": lambda name: {"name": name, "input_schema": schema},
        }[self.api]
        items = {"input" if self.api == "responses" else "messages": self.history}
        usual = {"model": "m", "stream": self.stream, "tools": list(map(offer, TOOLS))}
        return (
            usual | items | ({"max_tokens": 99} if self.api == "messages" else {}) | self.settings
        )

    def step(self):
        """Ask once, and give the id, name and arguments of each call."""
        self.response = self.http.post(PATHS[self.api], json=self.body(), headers=self.headers)
        if self.response.status_code != 200:
            raise ApiError(self.response.status_code, self.response.json()["error"])
        try:
            reply = assembled(data_of(self.response)) if self.stream else self.response.json()
        except StreamError as error:
            raise ApiError(200, error.error) from None
        if self.api == "chat":
            self.history.append(message := reply["choices"][0]["message"])
            self.text = message["content"] or ""
            made = [(call["id"], call["function"]) for call in message.get("tool_calls") or ()]
            return [(id_, call["name"], call["arguments"]) for id_, call in made]
        if self.api == "messages":
            self.history.append({"role": "assistant", "content": (blocks := reply["content"])})
            self.text = "".join(block.get("text", "") for block in blocks)
            uses = [block for block in blocks if block["type"] == "tool_use"]
            return [(use["id"], use["name"], json.dumps(use["input"])) for use in uses]
        self.history += (output := reply["output"])
        if self.chained:
            self.history, self.settings["previous_response_id"] = [], reply["id"]
        messages = [item for item in output if item["type"] == "message"]
        self.text = "".join(part["text"] for item in messages for part in item["content"])
        made = [item for item in output if item["type"] == "function_call"]
        return [(call["call_id"], call["name"], call["arguments"]) for call in made]
