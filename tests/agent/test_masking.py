"""Credentials stay out of an agent's run, which still verifies and replays."""

import pytest

import sakshi as sk
from tests.support.cli import all_bytes

KEY = "tq7-Zx91-mmP4-02kd"
LIMITS = {"key": {"pattern": "[A-Za-z0-9-]+", "max_length": 20}, "n": {"max": 1}}


def agent(run, tools=None, ask=None):
    broker = sk.Broker(run, ["login"], tools, policy={"limits": {"login": LIMITS}})
    for key, n in (KEY, 2), (f"{KEY}{KEY}", 1), ("[masked]", 1):
        with pytest.raises(sk.Denied):
            broker.call("login", key=key, n=n)
    run.step("signing in", {"with": KEY})
    sk.HostedModel(run, "m", ask, provider="p").chat(f"Use {KEY}.")
    return broker.call("login", KEY, 1)


def test_a_known_key_is_masked_and_its_call_is_attested(home, monkeypatch):
    monkeypatch.setenv("DB_PASS", KEY)
    with sk.record("masked") as run:
        tools = {"login": lambda key, n: f"Hello, {key}"}
        assert agent(run, tools, lambda messages: KEY) == f"Hello, {KEY}"
    assert KEY.encode() not in all_bytes(home)
    found = sk.verify(run.id, require="contained")
    assert (found.ok, found.decisions, found.decisions_derived) == (True, 4, 3)
    for _ in "where the key is known", "and where it is not":
        with sk.replay(run.id) as again:
            assert agent(again) == "Hello, [masked]"
        monkeypatch.delenv("DB_PASS", raising=False)


def test_a_run_that_holds_a_key_replays_where_it_is_known(monkeypatch):
    with sk.record("plain") as run:
        agent(run, {"login": lambda key, n: "Hello"}, lambda messages: "Yes.")
    monkeypatch.setenv("DB_PASS", KEY)
    with sk.replay(run.id) as again:
        assert agent(again) == "Hello"


def test_a_call_that_is_all_mask_does_not_take_an_earlier_calls_place(monkeypatch):
    def act(run, tools=None):
        broker = sk.Broker(run, ["size"], tools)
        return [broker.call("size", text) for text in (KEY, f"db://me:{KEY}@db", KEY)]

    monkeypatch.setenv("DB_PASS", KEY)
    with sk.record("masked") as run:
        sizes = act(run, {"size": len})
    monkeypatch.delenv("DB_PASS")
    with sk.replay(run.id) as again:
        assert act(again) == sizes
