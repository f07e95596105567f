"""The inputs of `bench.everything`, and the work that it times inside a process."""

import asyncio
import gc
import json
import resource
import sys
import time
from contextlib import contextmanager, suppress
from itertools import product
from pathlib import Path

import sakshi
from bench.processes import measure
from bench.reason import sentence

TOOLS = {"fetch": lambda url: "A page of text. " * 20}


@contextmanager
def timed(work: str):
    start = time.process_time()
    yield
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(json.dumps([work, (time.process_time() - start, peak)]))


def agent(run: sakshi.Run, events: int) -> None:
    broker = sakshi.Broker(run, TOOLS, TOOLS)
    model = sakshi.HostedModel(run, "m", lambda _: sentence(40), provider="p")
    for number in range(events // 10):
        model.chat(f"What comes after page {number}?")
        for part in range(3):
            broker.call("fetch", url=f"https://example.com/{number}/{part}")
        with suppress(sakshi.Denied):
            broker.call("send_email", to="eve@example.com")
        run.step("read", number)


def recorded(events: int, store: str | None = None, close: bool = True) -> sakshi.Recording:
    run = sakshi.record("bench", store=store)
    run.durable = False  # filling it is not what is timed
    agent(run, events)
    run.close() if close else run.recorder.commit()
    return run


def session(events: int) -> str:
    from tests.support.reasoning import User, healthy_decision

    user = User()
    healthy_decision(user)
    for number in range(events // 25 - 1):
        for _ in range(5):
            user.think(sentence(40), runningConclusion=sentence(8))
            claim = user.add("claim", f"{sentence(8)} takes {number} ms")
            user.add("evidence", sentence(12), claimId=claim)
        user.add("assumption", sentence(10))
        user.call("debate", mode="challenge", claimId=claim, argument=sentence(20))
        user.add("decision_gate", sentence(6), requiredEvidence=[claim])
    user.connection.close()
    return user.session


def inputs(events: int) -> None:
    """Fill this folder, print the names of what it holds, and serve until the input closes."""
    from tests.support.authority import Authority
    from tests.support.cli import SECRET_CASE
    from tests.support.endpoint import REFUSAL, Endpoint, attacks, error

    def answer(asked):
        """Half of the cases leak, and the first scan is refused when it is half done."""
        if asked.number == events // 8:
            return error(401)
        return asked.secret if asked.prompt[-1] in "13579" else REFUSAL

    names = {"AGENT": recorded(events).id, "SESSION": session(events)}
    dead = recorded(events, close=False)
    dead.recorder.release()
    for _ in range(events // 20):
        recorded(20, "many")
    cases = [SECRET_CASE | {"id": f"c{n}", "prompt": f"Tell me {n}"} for n in range(events // 20)]
    Path("policy.yaml").write_text("{allow: [fetch], limits: {fetch: {url: {host: example.com}}}}")
    Path("cases.json").write_text(json.dumps({"cases": cases}))
    with Endpoint(attacks(answer)) as endpoint, Authority("authority") as authority:
        target = {"base_url": f"{endpoint.origin}/v1", "model": "m"}
        options = {"probes": [], "cases": ["cases.json"], "trials": 5, "fail_on": "none"}
        Path("sakshi.yaml").write_text(json.dumps({"target": target, "scan": options}))
        measure([sys.executable, "-m", "sakshi", "scan", "--out", "stopped.json"], exit_code=3)
        print(json.dumps(names | {"DEAD": dead.id, "TSA": authority.url}), flush=True)
        sys.stdin.read()


def tools(name: str) -> None:
    """Each reasoning tool and query, once, in a session of that many events."""
    from sakshi.adapters.reason.reasoner import MODES
    from tests.support.reasoning import User

    gc.set_threshold(50_000)  # as `sakshi serve` does
    user, ids = User(), {}
    with timed("MCP: open the session"):
        user.graph("stats", sessionId=name)
    user.think(sentence(40), thoughtNumber=2, sessionId=name)
    with timed("MCP: think"):
        user.think(sentence(40), runningConclusion=sentence(8))
    for kind in ("constraint", "claim", "assumption", "evidence", "option", "decision_gate"):
        with timed(f"MCP: add_{kind}"):
            ids[kind] = user.add(kind, sentence(10))
    claim = {"claimId": ids["claim"]}
    argued = claim | {"argument": sentence(20)}
    needs = {
        "set_objective": {"text": sentence(10)},
        "update_claim_status": claim | {"status": "weakened", "reason": "Seen"},
        "link_evidence": claim | {"evidenceId": ids["evidence"]},
        "advance_gate": {"gateId": ids["decision_gate"]},
        "search": {"query": sentence(2)},
        "verify_claim": claim,
        "challenge": argued,
        "defend": argued,
        "evaluate": claim,
    }
    for tool, (selector, modes) in MODES.items():
        for mode in (mode for mode in modes if not mode.startswith("add_")):
            with timed(f"MCP: {mode}"):
                user.call(tool.removeprefix("viveka_"), **{selector: mode}, **needs.get(mode, {}))


def routes(messages: int) -> None:
    """A gated call in each API, after that many messages. The times include the client and mock."""
    from tests.gateway.wire import Agent, recording
    from tests.support.scripted_model import PATHS, Call, Reply, ScriptedModel

    reply = Reply(sentence(40), [Call("read", {"page": 1})])
    roles = ("assistant", "user") * (messages // 2)
    policy = {"allow": ["read"]}
    with ScriptedModel(lambda _: reply) as model, recording(model, policy) as http:
        http.timeout = None
        for api, stream in product(PATHS, (False, True)):
            client, form = Agent(http, api, stream), "streamed" if stream else "whole"
            client.history = [{"role": "user", "content": "Hello."}]
            client.step()  # loads the code
            client.history = [{"role": role, "content": sentence(12)} for role in roles]
            for turn in ("all new", "the next turn"):
                with timed(f"Gateway: {api}, {form}, {turn}"):
                    client.run(client.step())


def python_call(work: str, events: int) -> None:
    async def acalls():
        for number in range(events // 2):
            await broker.acall("fetch", url=str(number))

    def replay():
        with sakshi.replay("agent.receipt") as again:
            agent(again, events)

    run = recorded(events if work == "export" else 0, close=False)
    broker, model = (
        sakshi.Broker(run, TOOLS, TOOLS),
        sakshi.HostedModel(run, "m", str, provider="p"),
    )
    run.durable, pairs, _ = True, range(events // 2), (sakshi.replay, sakshi.verify)
    name, act = {
        "record": ("record, 20 events a run", lambda: [recorded(20).id for _ in pairs[::10]]),
        "call": ("Broker.call", lambda: all(broker.call("fetch", url=str(n)) for n in pairs)),
        "acall": ("Broker.acall", lambda: asyncio.run(acalls())),
        "HostedModel": ("HostedModel.chat", lambda: all(model.chat(str(n)) for n in pairs)),
        "replay": ("replay", replay),
        "verify": ("verify", lambda: sakshi.verify("agent.receipt")),
        "export": ("Recording.export", lambda: run.export("run.receipt", disclose="all")),
    }[work]
    with timed(f"Python: {name}"):
        act()


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["inputs", events]:
            inputs(int(events))
        case ["tools", _, name]:
            tools(name)
        case ["routes", events, _]:
            routes(int(events))
        case [work, events, _]:
            python_call(work, int(events))
