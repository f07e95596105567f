"""A gateway's run, whose requests hold only what is new."""

from pathlib import Path

from tests.gateway.wire import Agent, recording
from tests.make_golden.shelf import keep
from tests.support.scripted_model import PATHS, Call, Reply, ScriptedModel, in_turn

SCRIPT = in_turn(Reply("One. ", [Call("wipe")]), Reply(calls=[Call("read"), Call("wipe")]), "Two.")


def make():
    with ScriptedModel(SCRIPT) as model, recording(model, {"allow": ["read"]}) as http:
        for api in PATHS:
            Agent(http, api, stream=True).say("Go.")
    http.run.export("gateway.receipt", disclose="all")
    keep("good/gateway", Path("gateway.receipt").read_bytes(), 0, outcome="contained")
