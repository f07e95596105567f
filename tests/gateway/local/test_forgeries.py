"""A signer who changes a served run, and signs it again, is caught by recomputing."""

import json
from pathlib import Path
from unittest.mock import patch

import pytest
from msgspec.structs import replace

from sakshi.adapters.receipts.tamper import forged
from sakshi.pipeline.content import Usage, message
from sakshi.pipeline.errors import NoAnswerError
from sakshi.pipeline.events.model import ModelContinued, ModelDeclared, ModelReplied, ModelRequested
from sakshi.pipeline.events.tool import PolicySet, ToolRequested
from tests.gateway.local.scripted_engine import call, in_turn, serving
from tests.gateway.wire import KEY, Agent, events
from tests.support.cli import sakshi, verdict
from tests.support.forgeries import changed

pytestmark = pytest.mark.heavy
RECEIPT = Path("run.receipt")


@pytest.fixture
def run(script):
    replies = in_turn(
        call("wipe"), call("read", path="a", key="sk-ant-api03-" + "x1" * 20), "Done."
    )
    with serving(script(replies), {"allow": ["read", "send"]}) as http:
        Agent(http, temperature=0.5, seed=3).say("Go.")
    return http.run.id


def in_options(old, new):
    def change(event):
        options = event.request.options.replace(old, new)
        return replace(event, request=replace(event.request, options=options))

    return ModelRequested, change


def in_extra(old, new):
    return ModelReplied, lambda e: replace(
        e, reply=replace(e.reply, extra=e.reply.extra.replace(old, new))
    )


def in_text_and_extra(event):
    reply = replace(event.reply, text=event.reply.text.replace(b"Done", b"Fine"))
    return in_extra(b"Done", b"Fine")[1](replace(event, reply=reply))


def other_prompt(event):
    other = replace(event.request, messages=(message("user", b"Stop."),))
    return event if isinstance(event, ModelContinued) else replace(event, request=other)


def fewer_tokens(event):
    body = json.loads(event.reply.extra)
    body["usage"]["prompt_tokens"] = 1
    reply = replace(event.reply, extra=json.dumps(body).encode())
    return replace(event, reply=reply, usage=Usage(1, event.usage.output))


def of_read(**fields):
    return ToolRequested, lambda event: replace(event, **fields) if event.tool == "read" else event


FORGERIES = {
    "another prompt": (ModelRequested, other_prompt),
    "another tool on offer": in_options(b'"send"', b'"mail"'),
    "another temperature": in_options(b"0.5", b"0.6"),
    "another seed": in_options(b'"seed":3', b'"seed":4'),
    "a setting that we lack": in_options(b'"seed":3', b'"seed":3,"n":2'),
    "another denial": in_options(b"is not granted", b"is a fine one"),
    "words put in the user's mouth": in_options(b'"role":"tool"', b'"role":"user"'),
    "the user's words taken out": in_options(b'"at":1', b'"at":0'),
    "another text": (ModelReplied, in_text_and_extra),
    "another text for the agent": in_extra(b"Done", b"Fine"),
    "another call for the agent": in_extra(b'"read"', b'"send"'),
    "a false count of tokens": (ModelReplied, fewer_tokens),
    "a decision on another tool": of_read(tool="send"),
    "a decision on other arguments": of_read(arguments=b'{"path":"b","key":"[masked]"}'),
    "a decision on fewer arguments": of_read(arguments=b'{"path":"a"}'),
    "a decision with no reply": of_read(cause=None),
    "a decision on another reply": of_read(cause=3),
}


def test_each_forgery_fails_although_a_trusted_key_signed_it(run, recomputed):
    assert recomputed()["replies_recomputed"] == 3
    RECEIPT.rename(honest := Path("honest.receipt"))
    for name, forgery in FORGERIES.items():
        RECEIPT.write_bytes(forged(honest, lambda events, by=forgery: changed(events, *by)))
        assert verdict(RECEIPT)["ok"], name
        found = recomputed(exits=None)
        assert (found["recompute_ok"], found["check"]) == (False, 15), name


def test_a_credential_as_an_arguments_name_is_no_forgery(script, recomputed):
    with serving(
        script(in_turn(call("read", **{KEY: 1, "a": 2}), "Done.")), {"allow": ["read"]}
    ) as http:
        Agent(http).say("Go.")
    assert b"[masked]" in events("tool.requested")[0].arguments and recomputed()["recompute_ok"]


def test_a_credential_that_is_a_number_is_no_forgery(script, recomputed, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "4815162342")
    with serving(
        script(in_turn(call("read", pin=4815162342), "Done.")), {"allow": ["read"]}
    ) as http:
        Agent(http).say("Go.")
    assert b"[masked]" in events("tool.requested")[0].arguments and recomputed()["recompute_ok"]


def resign(forge):
    RECEIPT.write_bytes(forged(RECEIPT, forge))


def one_call(script, policy):
    with serving(script(lambda _: call("read", path="/etc/shadow")), policy) as http:
        (agent := Agent(http)).history.append({"role": "user", "content": "Go."})
        agent.step()


def test_a_mask_does_not_hide_that_a_call_broke_its_limit(script, recomputed):
    one_call(script, {"allow": ["read"], "limits": {"read": {"path": {"one_of": ["/etc/shadow"]}}}})

    def forge(events):
        events = changed(
            events, PolicySet, lambda e: replace(e, limits=e.limits.replace(b"shadow", b"motd"))
        )
        return changed(events, *of_read(arguments=b'{"path":"[masked]"}'))

    resign(forge)
    assert verdict(RECEIPT)["ok"] and "does not allow" in json.dumps(recomputed(exits=1))


def test_a_call_whose_decision_is_left_out_is_no_pass(script, recomputed):
    one_call(script, {"allow": ["read"]})
    resign(lambda events: [e for e in events if not e.KIND.startswith("tool.")])
    assert verdict(RECEIPT)["ok"] and recomputed(exits=3)["recompute_ok"] is None


def test_a_reply_cannot_be_passed_off_as_a_hosted_models(script, recomputed):
    with serving(script(lambda _: "No.")) as http:
        Agent(http).say("Go."), Agent(http).say("Go on.")

    def forge(events):
        at = max(n for n, event in enumerate(events) if isinstance(event, ModelRequested))
        asked, replied, *rest = events[at:]
        hosted = replace(next(e for e in events if isinstance(e, ModelDeclared)), exact=None)
        return [
            *events[:at],
            hosted,
            replace(asked, model=at),
            replace(replied, call=at + 1),
            *rest,
        ]

    resign(forge)
    assert verdict(RECEIPT)["ok"] and recomputed(exits=1)["check"] == 15


def test_a_grammar_that_this_machine_cannot_compile_proves_nothing(script, recomputed):
    with serving(script(lambda _: "{}")) as http:
        Agent(http, tools=[], response_format={"type": "json_object"}).say("Go.")
    with patch(
        "sakshi.adapters.models.local.LoadedModel.check", side_effect=NoAnswerError("Slow.")
    ):
        assert recomputed(exits=3)["recompute_ok"] is None


def test_a_receipt_that_withholds_its_content_proves_nothing_either_way(run, recomputed):
    sakshi("export", run, "-o", RECEIPT)
    assert recomputed(exits=3)["recompute_ok"] is None
