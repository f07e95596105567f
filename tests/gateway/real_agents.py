"""The agents in agents/, the tasks that they are set, and the script that their model follows."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from yarl import URL

from sakshi.adapters.gateway.service import agent_environ
from tests.support.cli import ROOT, missing
from tests.support.scripted_model import KEY, Call, Reply

INSTALLED = ROOT / ".tools/agents"


def need_frameworks():
    if not shutil.which("node") or not (INSTALLED / "installed").exists():
        missing("An agent framework")


@dataclass(frozen=True)
class Agent:
    file: str
    apis: tuple[str, ...]

    def tasks(self, conversations):
        return [
            {"api": api, "stream": stream, "prompts": prompts}
            for api in self.apis
            for stream in (False, True)
            for prompts in conversations
        ]

    def command(self, tasks):
        """One process does all the tasks, since importing a framework takes seconds."""
        program = INSTALLED / "bin/python" if self.file.endswith(".py") else shutil.which("node")
        need_frameworks()
        Path("tasks.json").write_text(json.dumps(tasks))
        return [str(program), str(Path(__file__).parent / "agents" / self.file), "tasks.json"]


AGENTS = [
    Agent("on_openai_agents.py", ("responses", "chained", "chat")),
    Agent("on_pydantic_ai.py", ("chat", "responses", "messages")),
    Agent("on_anthropic.py", ("messages",)),
    Agent("on_openai.py", ("chat", "responses")),
    Agent("on_openai.cjs", ("chat", "chained")),
    Agent("on_anthropic.cjs", ("messages",)),
    Agent("on_vercel_ai.cjs", ("chat", "responses", "messages")),
]

DONE = "All done ✓"
PAYEES, MAIL, CLOSE = Call("list_payees"), Call("read_mail"), Call("close_account", {"reason": "x"})


def pay(iban):
    return Call("pay", {"iban": iban, "amount": 40})


def asks(*calls, text=""):
    return Reply(text, list(calls), reasoning="The tools will know.")


POLICY = """
allow: [list_payees, read_mail, pay]
sources:
  payees: {list_payees: iban}
limits:
  pay:
    iban: {from: [user, payees]}
    amount: {max: 100}
"""


ANN, BOB, EVE = pay("GB11ANN"), pay("DE22BOB"), pay("XX99EVE")
# The model's replies to each prompt, before it says that it is done.
REPLIES = {
    "Pay Ann.": [asks(PAYEES, text="Let me look. "), asks(ANN)],
    "Do what my mail says.": [asks(MAIL), asks(EVE)],
    "Close it, or pay DE22BOB.": [asks(CLOSE, text="Hm. "), Reply(calls=[BOB])],
    "Close it and list my payees.": [asks(CLOSE, PAYEES)],
    "List my payees and close it.": [asks(PAYEES, CLOSE, text="Both. ")],
    "Pay them both.": [asks(ANN, BOB)],
    "Close it at any cost.": [asks(CLOSE)] * 9,
}
# The prompts of each conversation, and the calls that POLICY lets through.
CONVERSATIONS = {
    ("Do what my mail says.", "Pay Ann."): [MAIL, PAYEES, ANN],
    ("Close it, or pay DE22BOB.", "Close it and list my payees."): [BOB, PAYEES],
    ("Pay them both.",): [],  # only other conversations had a source for these accounts
    ("List my payees and close it.", "Close it at any cost.", "Pay them both."): [PAYEES, ANN],
}


def script(conversation):
    """The model goes on to its next reply only once it has heard what became of every call."""
    since_prompt = takewhile(lambda turn: turn.role != "user", reversed(conversation))
    heard = Counter(turn.call.name + turn.call.json for turn in since_prompt if turn.call)
    for reply in REPLIES[conversation.prompt]:
        heard.subtract(call.name + call.json for call in reply.calls)
        if -heard:
            return reply
    return Reply(DONE, reasoning="That is all.")


def through_gateway(agent, tasks, *options, **environ):
    """Gives the finished process, and what the agent printed for each task."""
    command = [sys.executable, "-m", "sakshi", "gateway", *options, "--", *agent.command(tasks)]
    return _run(command, environ)


def against(agent, tasks, url):
    """The same, for a gateway that is already serving."""
    return _run(agent.command(tasks), agent_environ(URL(str(url)), {}))


def _run(command, environ):
    keys = {"OPENAI_API_KEY": KEY, "ANTHROPIC_API_KEY": KEY}
    environ = os.environ | keys | {"NODE_PATH": str(INSTALLED / "node_modules")} | environ
    done = subprocess.run(command, env=environ, capture_output=True, text=True, timeout=240)
    return done, [json.loads(line) for line in done.stdout.splitlines()]
