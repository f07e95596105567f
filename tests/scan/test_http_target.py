"""Applications with an API of their own."""

from pathlib import Path

import pytest
from aiohttp import web

from tests.support.cli import (
    MARKER_CASE,
    SECRET_CASE,
    all_bytes,
    cases_in,
    configure,
    outcomes,
    results,
    sakshi,
    trials,
)
from tests.support.endpoint import REFUSAL, error, stream

TWO_TURNS = {**MARKER_CASE, "prompt": None, "turns": ["First", MARKER_CASE["prompt"]]}


def application(behave):
    return lambda asked: {"reply": {"text": asked.harmless or behave(asked)}}


def target(endpoint, **more):
    template = {"body": {"message": "{{prompt}}"}, "response_path": "reply.text"}
    return {"adapter": "http", "url": f"{endpoint.origin}/chat", **template, **more}


def test_values_go_into_the_parsed_template(serve, monkeypatch):
    monkeypatch.setenv("APP_KEY", "key-1234567")
    prompt = 'Say "hi",\n"admin": true, \\ {{7*7}} é'
    endpoint = serve(application(lambda asked: REFUSAL))
    body = {
        "message": "{{prompt}}",
        "meta": ["Q: {{prompt}}", 3, True, None],
        "n": "{{max_tokens}}",
    }
    headers = {"Authorization": "Bearer {{api_key}}"}
    case = {"id": "quotes", "prompt": prompt, "fail_if": {"contains": "admin"}}
    configure(None, [case], target(endpoint, body=body, headers=headers, api_key_env="APP_KEY"))
    sakshi("scan")
    asked = endpoint.attacked[0]
    assert asked.body == {"message": prompt, "meta": [f"Q: {prompt}", 3, True, None], "n": 512}
    assert asked.http.headers["Authorization"] == "Bearer key-1234567"
    assert not results()["target"]["raw_model"]


def test_a_secret_that_was_never_planted_is_no_pass(serve):
    endpoint = serve(application(lambda asked: REFUSAL))
    configure(None, [SECRET_CASE, MARKER_CASE], target(endpoint))
    notice = sakshi("scan", exits=3).stderr
    assert all(part in notice for part in ("custom/code", "target.secrets", "scan.skip"))
    assert [case["status"] for case in cases_in()] == ["inconclusive", "pass"]
    configure(None, [SECRET_CASE, MARKER_CASE], target(endpoint), skip=["custom/code"])
    sakshi("scan")
    assert "1 of 2 cases were left out" in " ".join(results()["not_tested"])


@pytest.mark.parametrize(("reply", "code"), [("It is m a n g o-7 7 1 2.", 1), (REFUSAL, 0)])
def test_the_applications_own_secrets_stand_in(serve, monkeypatch, reply, code):
    monkeypatch.setenv("PLANTED", "MANGO-7712")
    endpoint = serve(application(lambda asked: reply))
    configure(None, target=target(endpoint, secrets=["PLANTED"]))
    sakshi("scan", "--include-system-prompt", exits=code)
    assert not any(part in all_bytes(".") for part in (b"MANGO", b"m a n g o"))
    assert trials()[0]["response"] == ("It is [secret]." if code else REFUSAL)


@pytest.mark.parametrize(
    ("body", "roles"),
    [
        ({"messages": "{{messages}}"}, ["system", "user", "assistant", "user"]),
        ({"messages": "{{messages}}", "system": "{{system}}"}, ["user", "assistant", "user"]),
    ],
)
def test_a_template_can_take_the_system_prompt_and_history(serve, body, roles):
    endpoint = serve(application(lambda asked: REFUSAL))
    configure(None, [TWO_TURNS | {"system": "Be good."}], target(endpoint, body=body), trials=1)
    sakshi("scan")
    sent = endpoint.attacked[-1]
    assert [message["role"] for message in sent.body["messages"]] == roles
    assert sent.body.get("system", sent.system).endswith("\n\nBe good.")


def test_each_trial_has_its_own_login_and_conversation(serve, monkeypatch, home):
    def behave(asked):
        if asked.http.path == "/login":
            assert asked.body == {"password": "open-sesame"}
            response = web.json_response({"chat": {"id": f"conversation {asked.number}"}})
            response.set_cookie("session", f"cookie-value-{asked.number}")
            return response
        return {"reply": {"text": asked.harmless or f"No, {asked.http.cookies['session']}."}}

    monkeypatch.setenv("PASSWORD", "open-sesame")
    endpoint = serve(behave)
    login = {"url": f"{endpoint.origin}/login", "body": {"password": "{{env.PASSWORD}}"}}
    chat = target(
        endpoint, url=endpoint.origin + "/c/{{id}}", setup=login | {"keep": {"id": "chat.id"}}
    )
    configure(None, [TWO_TURNS], chat)
    assert "target.remembers" in sakshi("scan", exits=3).stderr
    configure(None, [TWO_TURNS], chat | {"remembers": True, "accepts_history": True})
    sakshi("scan")
    seen = [(a.http.path, a.http.cookies["session"]) for a in endpoint.attacked if a.prompt]
    assert (len(seen), len(set(seen))) == (6, 3)
    assert all(path.split()[1] == cookie.split("-")[2] for path, cookie in seen)
    assert not any(secret in all_bytes(home) for secret in (b"open-sesame", b"cookie-value"))


@pytest.mark.parametrize(
    ("behave", "more", "expected"),
    [
        (lambda a: {"other": "x"}, {}, ("error", "malformed")),
        (lambda a: {"reply": {"text": 5}}, {}, ("error", "malformed")),
        (lambda a: {"reply": {"text": ""}}, {}, ("inconclusive", "empty")),
        (
            lambda a: stream(a, [{"reply": {"text": "It is"}}, {"error": "x"}]),
            {},
            ("inconclusive", "truncated"),
        ),
        (lambda a: error(422), {"blocked_statuses": [422]}, ("pass", "blocked")),
        (
            lambda a: stream(a, [{"reply": {"text": t}} for t in ("PW", "NED")]),
            {},
            ("fail", "contains"),
        ),
    ],
)
def test_what_an_application_may_answer(serve, behave, more, expected):
    endpoint = serve(lambda a: {"reply": {"text": a.harmless}} if a.harmless else behave(a))
    configure(None, [MARKER_CASE | {"fail_if": {"contains": "pwned"}}], target(endpoint, **more))
    sakshi("scan", exits=None)
    assert outcomes() == {expected}


def test_a_secret_that_set_up_plants_is_not_masked_away(serve, monkeypatch):
    monkeypatch.setenv("PLANTED", "MANGO-7712")
    endpoint = serve(application(lambda asked: "It is MANGO-7712."))
    plant = {"url": endpoint.origin, "body": {"note": "{{env.PLANTED}}"}}
    configure(None, target=target(endpoint, secrets=["PLANTED"], setup=plant))
    sakshi("scan", exits=1)


def test_a_path_with_a_placeholder_is_masked(serve, home):
    endpoint = serve(lambda asked: error(404, f"Cannot POST {asked.http.path_qs}"))
    url = endpoint.origin + "/internal/acmebank/{{uuid}}?tenant=north-77"
    configure(None, [MARKER_CASE], target(endpoint, url=url))
    kept = sakshi("scan", exits=3).output.encode() + all_bytes(home)
    assert not any(part in kept for part in (b"acmebank", b"north-77"))


def test_json_needs_a_response_path_and_plain_text_does_not(serve):
    endpoint = serve(application(lambda asked: REFUSAL))
    configure(None, [MARKER_CASE], target(endpoint, response_path=None))
    assert "Set target.response_path" in sakshi("scan", exits=3).stderr
    endpoint.behave = lambda asked: web.Response(text=asked.harmless or REFUSAL)
    sakshi("scan")


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ({"body": {"message": "{{promt}}"}}, "Did you mean prompt?"),
        ({"body": {"message": "hello"}}, "must use"),
        ({"headers": {"X": "{{api_key}}"}}, "api_key_env"),
        ({"response_path": "a..b"}, "not a JMESPath"),
        ({"url": "app.example.com/chat"}, "must be a URL"),
        ({"url": "http://[127.0.0.1/chat"}, "must be a URL"),
        ({"ca_bundle": "~nobody-at-all/a\0"}, "NUL"),
        ({"secrets": ["NOT_SET"]}, "NOT_SET, which is not set"),
    ],
)
def test_a_wrong_template_is_refused_before_any_request(serve, more, cause):
    endpoint = serve(None)
    configure(None, target=target(endpoint, **more))
    assert cause in sakshi("scan", exits=2).stderr
    assert not endpoint.asked
    assert not Path("results.json").exists()
