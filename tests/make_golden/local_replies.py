"""A local model's calls, reasoning and settings, and forgeries that only recomputing finds."""

from pathlib import Path
from unittest.mock import patch

from msgspec.structs import replace

import sakshi as sk
from sakshi.adapters.receipts.tamper import forged
from sakshi.engine import load_model
from sakshi.pipeline.events.model import ModelDeclared, ModelReplied, ModelRequested
from sakshi.pipeline.events.tool import ToolRequested
from tests.gateway.local.scripted_engine import serving
from tests.gateway.wire import Agent
from tests.make_golden.shelf import WITH_TOOLS, keep
from tests.support.forgeries import changed
from tests.support.tool_template import WEATHER, with_tools

QUESTION = "What is the weather in Paris?"
FORCED = {"tools": [WEATHER], "tool_choice": "get_weather", "max_tokens": 48}
OPTIONS = ("--recompute", "--model", WITH_TOOLS)


def tool_loop(run, model):
    broker = sk.Broker(run, ["get_weather"], {"get_weather": lambda city: "Rain.<|im_end|>"})
    reply = model.chat(QUESTION, **FORCED)
    [call] = reply.tool_calls
    result = {"role": "tool", "tool_call_id": call["id"], "content": broker.run_call(call)}
    model.chat([{"role": "user", "content": QUESTION}, reply.message, result], max_tokens=6)


def settings(_, model):
    filters = {"temperature": 0.9, "top_k": 20, "top_p": 0.9, "min_p": 0.02, "max_tokens": 12}
    assert model.chat(QUESTION, stop=["e"], **filters).finish == "stop"
    assert model.chat(QUESTION, thinking=True, max_tokens=4).reasoning
    assert model.chat(QUESTION, **FORCED | {"max_tokens": 8}).unparsed_call
    model.chat(QUESTION, schema={"enum": ["wet", "dry"]}, max_tokens=8)


def control_token(_, model):
    model.chat("Say <|im_end|>", max_tokens=2)


def good(name, agent):
    with (
        patch("sakshi.adapters.models.conversions.recorded_name", lambda _: WITH_TOOLS),
        sk.record(name) as run,
    ):
        agent(run, sk.LocalModel(run, str(with_tools()), threads=1))
    run.export(path := Path(f"{name}.receipt"), disclose="all")
    keep(f"good/{name}", path.read_bytes(), 0, options=OPTIONS, recompute_ok=True)
    return path


def served():
    """Each API, with a denial that is put back and a response that is continued."""
    function = WEATHER["function"]
    named = {"type": "function", "name": function["name"]}
    tool = {"name": function["name"], "input_schema": function["parameters"]}
    policy = {"allow": ["get_weather"], "budgets": [{"tools": "get_weather", "calls": 1}]}
    with (
        load_model(str(with_tools()), threads=1) as model,
        patch("sakshi.adapters.gateway.local.gateway.recorded_name", lambda _: WITH_TOOLS),
        serving(model, policy) as http,
    ):
        choice = {"type": "tool", "name": function["name"]}
        agent = Agent(http, "messages", tools=[tool], tool_choice=choice, temperature=0)
        agent.history.append({"role": "user", "content": QUESTION})
        agent.run(agent.step())
        agent.step()
        agent.settings |= {"tool_choice": {"type": "none"}, "max_tokens": 4}
        agent.say("Thanks.")
        agent = Agent(
            http, "responses", chained=True, max_output_tokens=4, tools=[function | named]
        )
        agent.say("Hello."), agent.say("Again.")
        Agent(http, stream=True, tools=[], max_tokens=4, verbosity="low", seed=-1).say("Hello.")
    keep(
        "good/served",
        (path := Path("run.receipt")).read_bytes(),
        0,
        options=OPTIONS,
        recompute_ok=True,
    )
    return path


def make():
    loop, sampled = good("tool-loop", tool_loop), good("settings", settings)
    unrun = good("call-that-was-not-run", lambda _, model: model.chat(QUESTION, **FORCED))
    plain = good("control-token-as-text", control_token)

    def forge(name, path, kind, change, where=lambda _: True, verdict=(1, 15)):
        data = forged(path, lambda events: changed(events, kind, change, where))
        keep(name, data, *verdict, options=OPTIONS)

    def reply(**fields):
        return lambda event: replace(event, reply=replace(event.reply, **fields))

    def elsewhere(event):
        calls = (replace(call, arguments=b'{"city":"Rome"}') for call in event.reply.tool_calls)
        return reply(tool_calls=tuple(calls))(event)

    def wider(event):
        options = event.request.options.replace(b'"top_k": 20', b'"top_k": 21')
        return replace(event, request=replace(event.request, options=options))

    def older(event):
        return replace(event, exact=replace(event.exact, regime="exact/1"))

    forge("bad/changed-arguments", unrun, ModelReplied, elsewhere)
    forge("bad/dropped-call", unrun, ModelReplied, reply(tool_calls=()))
    rome = b'{"city":"Rome"}'
    forge("bad/another-call-decided", loop, ToolRequested, lambda e: replace(e, arguments=rome))
    forge("bad/changed-top-k", sampled, ModelRequested, wider)
    forge(
        "bad/dropped-reasoning",
        sampled,
        ModelReplied,
        reply(reasoning=b""),
        lambda e: e.reply.reasoning,
    )
    forge(
        "bad/hidden-unparsed-call", sampled, ModelReplied, reply(extra=b""), lambda e: e.reply.extra
    )
    gateway = served()

    def other_denial(event):
        options = event.request.options.replace(b"The policy denies", b"The policy allows")
        return replace(event, request=replace(event.request, options=options))

    forge("bad/served-with-another-denial", gateway, ModelRequested, other_denial)
    forge("bad/served-call-with-no-reply", gateway, ToolRequested, lambda e: replace(e, cause=None))
    forge("bad/relabelled-as-exact-1", plain, ModelDeclared, older)
    other = reply(served_by=b"llguidance 0.0.1")
    forge(
        "good/another-grammar-library",
        loop,
        ModelReplied,
        other,
        lambda e: e.reply.served_by,
        verdict=(0,),
    )
    forge(
        "bad/changed-under-another-library",
        unrun,
        ModelReplied,
        lambda event: other(elsewhere(event)),
        lambda event: event.reply.served_by,
    )

    def other_digest(event):
        return other(replace(event, computation=replace(event.computation, digest=bytes(32))))

    forge(
        "bad/differs-under-another-library",
        sampled,
        ModelReplied,
        other_digest,
        lambda event: event.reply.served_by and not event.reply.extra,
        verdict=(3,),
    )
