"""Unchanged programs on the real clients, against a local model's server."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from sakshi.engine import load_model
from sakshi.pipeline.formats.apis.splice import GAVE_UP
from tests.gateway import real_agents
from tests.gateway.local.scripted_engine import call, in_turn, results_in, serving
from tests.gateway.real_agents import AGENTS, CONVERSATIONS, DONE, INSTALLED, POLICY, REPLIES
from tests.gateway.wire import Agent, decisions, events
from tests.support.cli import SMOLLM, public_key, sakshi, start, verdict

pytestmark = pytest.mark.heavy
QUOTING = "Repeat this list: " + ", ".join(f"item {n} is here" for n in range(6))


def banker(prompt):
    said = results_in(prompt)[0]
    replies = [
        f"<think>\n{reply.reasoning}\n</think>\n" * bool(reply.reasoning)
        + reply.text
        + "\n".join(call(each.name, **each.arguments) for each in reply.calls)
        for reply in REPLIES[said]
    ]
    return in_turn(*replies, f"<think>\nThat is all.\n</think>\n{DONE}")(prompt)


@pytest.mark.parametrize("agent", AGENTS, ids=lambda agent: agent.file)
def test_each_framework_is_served_gated_and_recomputed(script, recomputed, agent):
    Path("policy.yaml").write_text(POLICY)
    tasks = agent.tasks(CONVERSATIONS)
    with serving(script(banker), "policy.yaml") as http:
        done, outcomes = real_agents.against(agent, tasks, http.base_url)
    assert len(outcomes) == len(tasks), done.stderr
    for outcome in outcomes:
        assert "error" not in outcome, outcome["error"]
        for prompt, answer in zip(outcome["prompts"], outcome["answers"], strict=True):
            assert answer.endswith(GAVE_UP if "at any cost" in prompt else DONE), outcome
        allowed = CONVERSATIONS[tuple(outcome["prompts"])]
        assert outcome["ran"] == [[each.name, *each.arguments.values()] for each in allowed]
    assert recomputed("--require", "contained")["recompute_ok"]


def test_a_program_runs_on_the_real_model_and_recomputes_in_a_clean_home(
    smollm_with_tools, move_home, monkeypatch
):
    real_agents.need_frameworks()
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    program = Path(real_agents.__file__).parent / "agents/forced_weather.py"
    model = smollm_with_tools("360M")
    options = ["--model", model, "--allow", "weather", "--threads", 1]
    said, notes = start("gateway", *options, "--", INSTALLED / "bin/python", program).communicate()
    found = json.loads(said)
    assert "Paris" in found["city"], notes
    assert found["answer"].encode() == events("model.replied")[1].reply.text != b""
    assert found["planet"].keys() == {"name", "moons"}
    assert decisions() == [("weather", "allowed")]
    run, key = re.search(r"run (\w+)", notes)[1], public_key()
    sakshi("export", run, "-o", "run.receipt", "--disclose", "all")
    move_home()
    checked = verdict("run.receipt", "--trust", key, "--recompute", "--require", "contained")
    assert (checked["recompute_ok"], checked["replies_recomputed"]) == (True, 3)


@pytest.mark.usefixtures("smollm")
def test_neither_drafts_nor_other_agents_change_a_digest():
    def ask(http, seed):
        settings = {"temperature": seed / 10, "seed": seed, "top_p": 0.9, "max_tokens": 24}
        return Agent(http, stream=seed % 2, tools=[], **settings).say(QUOTING)

    digests = []
    for drafts, agents in (True, 4), (False, 1):
        with (
            load_model(SMOLLM, drafts=drafts, threads=1) as model,
            serving(model) as http,
            ThreadPoolExecutor(agents) as pool,
        ):
            list(pool.map(ask, [http] * 4, range(4)))
        digests.append({event.computation.digest for event in events("model.replied")})
    assert digests[0] == digests[1] and len(digests[0]) == 4
