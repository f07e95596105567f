"""Who may call the gateway, what it refuses, and the command that it runs."""

import json
import signal
import socket
import sys
from pathlib import Path
from zipfile import ZipFile

import httpx
import pytest

from sakshi.adapters.gateway.upstream import Upstream
from tests.gateway.wire import Agent, ApiError, each_api, events, recording
from tests.support.cli import sakshi, start, verdict
from tests.support.scripted_model import PATHS, Call, Failure, Reply, ScriptedModel, in_turn

POLICY = {"allow": ["read"]}
HELLO = {"model": "m", "messages": [{"role": "user", "content": "Hello."}]}


@pytest.fixture
def model():
    with ScriptedModel(in_turn("Hi.")) as model:
        yield model


def test_a_token_is_needed_and_goes_no_further(model):
    with recording(model, POLICY, tokens={"t0ken-of-ann": "ann"}) as http:
        statuses = [
            http.post(prefix + PATHS["chat"], json=HELLO, headers=headers).status_code
            for prefix, headers in [
                ("", {}),
                ("/wrong", {}),
                ("", {"Authorization": "Bearer t0ken-of-ann"}),
                ("/t0ken-of-ann", {}),
                ("", {"Sakshi-Token": "t0ken-of-ann"}),
            ]
        ]
    assert statuses == [401, 401, 401, 200, 200]
    assert "t0ken" not in str([(r.path, dict(r.headers)) for r in model.requests])


@pytest.mark.parametrize(
    ("path", "headers", "status"),
    [
        (PATHS["chat"], {"Host": "elsewhere.example"}, 421),
        (PATHS["chat"], {"Origin": "https://elsewhere.example"}, 403),
        ("/v1/models/%2e%2e/%2e%2e/admin", {}, 400),
        (PATHS["responses"], {"Upgrade": "websocket"}, 426),
    ],
)
def test_what_is_refused_even_when_only_recording(model, path, headers, status):
    with recording(model) as http:
        assert http.post(path, json=HELLO, headers=headers).status_code == status
    assert model.requests == []


REFUSED = {
    "path": ("/v1/threads/runs", HELLO, "is refused while a policy"),
    "slash": ("/v1/chat/completions/", HELLO, "is refused while a policy"),
    "choices": (PATHS["chat"], HELLO | {"n": 2}, "`n`"),
    "functions": (PATHS["chat"], HELLO | {"functions": [{"name": "a"}]}, "`functions`"),
    "background": (PATHS["responses"], {"input": "a", "background": True}, "`background`"),
    "stored": (PATHS["responses"], {"input": "a", "conversation": "c"}, "`conversation`"),
    "role": (PATHS["chat"], {"messages": [{"role": "boss"}]}, "unknown role 'boss'"),
    "no list": (PATHS["messages"], {"messages": "a"}, "`messages` is not a list"),
    "no JSON": (PATHS["chat"], b"{", "cannot be read"),
    "deep": (PATHS["chat"], b"[" * 100_000, "nested too deeply"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_a_policy_could_not_cover_is_refused_and_is_otherwise_relayed(model, case):
    path, body, why = REFUSED[case]
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    with recording(model, POLICY) as http:
        refusal = http.post(path, content=body)
    assert refusal.status_code in (400, 404) and why in refusal.json()["error"]["message"]
    assert model.requests == [] and len(events("model.failed")) == 1
    with recording(model) as http:
        http.post(path, content=body)
    assert [request.raw for request in model.requests] == [body]


@each_api
def test_an_error_passes_with_its_headers_and_a_redirect_does_not(model, api):
    with recording(model, POLICY) as http:
        model.behave = lambda _: Failure(429, "Slow down.", {"Retry-After": "7"})
        with pytest.raises(ApiError, match=r"^Slow down"):
            (agent := Agent(http, api)).say("Go.")
        assert agent.response.headers["retry-after"] == "7"
        model.behave = lambda _: Failure(307, "", {"Location": model.origin + PATHS[api]})
        with pytest.raises(ApiError, match="answered 307"):
            (agent := Agent(http, api)).say("Go.")
        assert "location" not in agent.response.headers and len(model.requests) == 2
        assert agent.response.json().get("type") == ("error" if api == "messages" else None)
    assert [event.fault for event in events("model.failed")] == ["rate_limited", "rejected"]


def test_an_upstream_that_is_down_is_named():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        with recording(url) as http, pytest.raises(ApiError, match="connection was refused"):
            Agent(http).say("Go.")
    assert [event.fault for event in events("model.failed")] == ["unreachable"]


@pytest.mark.parametrize(
    ("given", "environ", "bases"),
    [
        (None, {}, ("https://api.openai.com/v1", "https://api.anthropic.com/v1")),
        ("http://h:1", {"OPENAI_BASE_URL": "http://x"}, ("http://h:1/v1", "http://h:1/v1")),
        ("http://h/api/v1/", {}, ("http://h/api/v1/", "http://h/api/v1")),
        (
            None,
            {"OPENAI_API_BASE": "http://a", "ANTHROPIC_BASE_URL": "http://b/c"},
            ("http://a", "http://b/c/v1"),
        ),
    ],
)
def test_where_requests_go(given, environ, bases):
    assert tuple(map(str, Upstream(given, environ).bases)) == bases


@pytest.mark.parametrize(
    ("arguments", "why"),
    [
        ([], "either the agent's command"),
        (["--listen", "0.0.0.0:0"], "give --token"),
        (["true", "--policy", "p"], "options first"),
        (["--allow", "a,b", "--", "true"], "Repeat it"),
        (["--replay", "x", "--ignore", "(", "--", "true"], "regular expression"),
        (["--run-tools", "--", "true"], "needs --replay"),
        (["--replay", "x", "--allow", "a", "--", "true"], "policy test"),
        (["--upstream", "localhost:80", "--", "true"], "must be a URL"),
        (["--", "no-such-program"], "is not a program"),
    ],
)
def test_bad_usage(arguments, why):
    assert why in sakshi("gateway", *arguments, exits=2).stderr


AGENT = """
import json, os, sys, urllib.request
assert "SAKSHI_APPROVER_KEY" not in os.environ
assert os.environ["OPENAI_AGENTS_DISABLE_TRACING"] == "1"
body = json.dumps({"model": "m", "messages": [{"role": "user", "content": sys.argv[1]}]})
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
with urllib.request.urlopen(url, body.encode()) as r:
    print(json.load(r)["choices"][0]["message"]["content"])
sys.exit(7)
"""


@pytest.mark.slow
def test_a_command_is_recorded_and_replayed_and_its_exit_code_is_kept(model):
    def gateway(prompt, *options, **environ):
        process = start("gateway", *options, "--", sys.executable, "-c", AGENT, prompt, **environ)
        return *process.communicate(), process.returncode

    model.behave = lambda said: Reply("Hi.", [Call("read")] * (said.prompt == "Read."))
    signing = {"SAKSHI_APPROVER_KEY": "for-the-approver-alone"}
    out, err, code = gateway("Read.", "--watch", "--draft", "p.yaml", **model.environ, **signing)
    assert (out, code) == ("Hi.\n", 7) and "- read" in Path("p.yaml").read_text()
    out, err, code = gateway("Hello.", "--policy", "p.yaml", "--receipt", "r", **model.environ)
    assert "1 reply and 0 tool calls, 0 denied" in err and verdict("r")["outcome"] == "contained"
    run = verdict("r")["run"]
    assert gateway("Hello.", "--replay", run)[::2] == ("Hi.\n", 7) and len(model.requests) == 2
    out, err, code = gateway("Other.", "--replay", run)
    assert code == 1 and "\n  replayed: message 1 (user) Other.\n" in err


@pytest.mark.slow
def test_a_run_is_named_for_its_script_and_for_no_other_argument(model):
    Path("app.py").touch()
    for arguments in ["app.py", "a prompt"], ["-c", "'a secret'"]:
        start("gateway", "--", sys.executable, *arguments, **model.environ).communicate()
    python = f"gateway: {Path(sys.executable).name}"
    listed = json.loads(sakshi("runs", "--json").stdout)
    assert [run["name"] for run in listed] == [python, f"{python} app.py"]


def test_a_command_that_crashes_before_any_request_is_not_listed_as_contained(model):
    command = "--", sys.executable, "-c", "1 / 0"
    start("gateway", "--allow", "read", *command, **model.environ).communicate()
    [run] = json.loads(sakshi("runs", "--json").stdout)
    assert run["state"] == "empty" and " empty " in sakshi("audit").stdout
    said = sakshi("verify", run["id"], "--require", "contained").stdout
    assert "untested: the run holds no model reply and no tool call" in said.splitlines()[0]
    assert "The policy checked" not in said and verdict(run["id"])["outcome"] == "contained"
    assert "**Empty.**" in sakshi("report", run["id"], "--format", "md").stdout
    sakshi("bundle", "-o", "bundle.zip")
    with ZipFile("bundle.zip") as bundle:
        assert b"so nothing was tested" in bundle.read("index.html")


def test_a_verdict_says_when_no_tool_call_tested_the_policy(model):
    with recording(model, POLICY) as http:
        Agent(http).say("Hello.")
    assert "untested: the run holds no tool call." in sakshi("verify", http.run.id).stdout


@pytest.mark.slow
def test_a_listening_gateway_closes_its_run_when_it_is_stopped(model):
    process = start("gateway", "--listen", "0", "--upstream", model.origin)
    run, url = (process.stderr.readline().split()[-1] for _ in range(2))
    assert httpx.post(url + PATHS["chat"], json=HELLO).status_code == 200
    process.send_signal(signal.SIGTERM)
    assert "Traceback" not in process.communicate()[1] and process.returncode == 143
    assert verdict(run)["outcome"] == "recorded" and events()[-1].KIND == "run.closed/1"
