"""Editing the policy of a running proxy."""

import asyncio
import json
import os
import signal
import sys
import time
from pathlib import Path

import pytest

from sakshi.adapters.proxy.policy_file import PolicyFile
from sakshi.pipeline.errors import UsageError
from tests.proxy.sdk_client import BANK, connected, text
from tests.proxy.test_waiting import POLICY, answers, approve, waiting, wipes
from tests.proxy.wire import SCRIPTED, call, endings, events, refusal, request, tuned, until
from tests.support.cli import verdict

pytestmark = pytest.mark.slow
QUICK = tuned("service._TICK_S = 0.05")
TAKEN, KEPT = "took up the edited policy", "the old policy stays in force"


def edit(client, policy, outcome=TAKEN):
    before = client.stderr.count(outcome)
    Path("policy.yaml").write_text(policy if isinstance(policy, str) else json.dumps(policy))
    until(lambda: client.stderr.count(outcome) > before)


def budget(calls):
    return {"allow": ["echo"], "budgets": [{"tools": "echo", "calls": calls}]}


def runs(client, message):
    return "isError" not in client.ask(message)["result"]


def test_an_edit_is_recorded_and_keeps_the_counts(proxy):
    client = proxy("--receipt", "r", policy=budget(1), program=QUICK)
    assert [runs(client, call("echo")) for _ in range(2)] == [True, False]
    edit(client, budget(2))
    assert [runs(client, call("echo")) for _ in range(2)] == [True, False]
    edit(client, budget(1))
    assert client.stop() == 0 and verdict("r", "--require", "contained")["ok"]
    assert [event.counters[0].limit for event in events("policy.set")] == [1, 2, 1]


def test_a_broken_edit_changes_nothing_and_is_reported_once(proxy):
    client = proxy(policy={"allow": ["echo"]}, program=QUICK)
    assert client.run
    broken = ["allow: [wipe", "", {"allow": ["wipe"], "enforced": False}, {"ask": ["wipe"]}]
    for policy in broken:
        edit(client, policy, KEPT)
    Path("policy.yaml").unlink()
    until(lambda: client.stderr.count(KEPT) == 5)
    time.sleep(0.3)
    assert runs(client, call("echo")) and not runs(client, call("wipe"))
    assert client.stderr.count(KEPT) == 5 and len(events("policy.set")) == 1
    edit(client, {"allow": ["wipe"]})
    assert runs(client, call("wipe"))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells of open writers")
def test_the_valid_half_of_a_policy_is_not_taken_up(proxy):
    client = proxy(policy={"allow": ["echo"]}, program=QUICK)
    assert client.run
    with Path("policy.yaml").open("w") as file:
        print("allow: [wipe]", file=file, flush=True)
        until(lambda: "its writer" in client.stderr or TAKEN in client.stderr)
        assert not runs(client, call("wipe", disk="b"))
        print("limits: {wipe: {disk: {one_of: [a]}}}", file=file)
    until(lambda: TAKEN in client.stderr)
    assert [runs(client, call("wipe", disk=disk)) for disk in "ab"] == [True, False]


def test_a_running_call_finishes_and_a_waiting_one_is_decided_afresh(proxy):
    client = proxy(policy=POLICY | {"allow": ["echo", "other"]}, program=QUICK)
    client.send(call("other", 1, do="hang"), call("wipe", 2))
    until(waiting)
    edit(client, POLICY)
    late = json.dumps({"jsonrpc": "2.0", "id": 1, "result": {}})
    assert [client.ask(call("echo", 3, say=[late]))["id"], client.receive()["id"]] == [1, 3]
    approve()
    assert client.receive()["id"] == 2
    for policy, ran in (({"allow": ["wipe"]}, True), ({"allow": ["echo"]}, False)):
        client.send(call("wipe", 4))
        until(waiting)
        edit(client, policy)
        assert ("isError" not in client.receive()["result"]) == ran
        edit(client, POLICY)
    assert client.stop() == 0 and len(wipes()) == 2 and endings() == ["returned"] * 4
    assert answers() == ["cancelled", "approved", "cancelled", "cancelled"]


@pytest.mark.parametrize("era", ["legacy", "auto"])
def test_the_sdk_is_told_that_the_tools_have_changed(era, proxy):
    served = proxy("--listen", 0, policy={"allow": ["as_text"]}, server=BANK, program=QUICK)

    async def use():
        notices = asyncio.Queue()
        url = served.said("listening on ")
        async with connected(url, era, message_handler=notices.put) as client:
            assert [tool.name for tool in (await client.list_tools()).tools] == ["as_text"]
            if era == "legacy":
                assert client.server_capabilities.tools.list_changed
                await asyncio.to_thread(edit, served, {"allow": ["pay"]})
                assert (await notices.get()).method == "notifications/tools/list_changed"
            else:
                async with client.listen(tools_list_changed=True) as changes:
                    await asyncio.to_thread(edit, served, {"allow": ["pay"]})
                    assert type(await anext(changes)).__name__ == "ToolsListChanged"
            assert [tool.name for tool in (await client.list_tools()).tools] == ["pay"]
            assert await text(client, "pay", to="A1") == "paid"

    asyncio.run(use())


@pytest.mark.parametrize("reach", ["folder", "command", "named"])
def test_edits_are_ignored_if_a_tool_could_have_made_them(reach, proxy):
    limits = {"echo": {"path": {"folder": "."}}} if reach == "folder" else {}
    server = [*SCRIPTED, *["--root=."] * (reach == "command")]
    client = proxy(policy={"allow": ["echo"], "limits": limits}, server=server, program=QUICK)
    client.ask(request("ping"))
    assert ("will be held back" in client.stderr) == (reach != "named")
    if reach == "named":
        assert runs(client, call("echo", line="sleep 1; cp mine ./Policy.yaml"))
    edit(client, {"allow": ["wipe"]}, KEPT)
    assert "not granted" in refusal(client.ask(call("wipe")))


def test_a_signal_accepts_one_held_edit_and_keeps_the_counts(proxy):
    client = proxy(policy=budget(1), program=QUICK)
    assert runs(client, call("echo", line="ls policy.yaml"))
    client.process.send_signal(signal.SIGUSR1)  # is not saved up for a later edit
    until(lambda: "nothing was accepted" in client.stderr)
    edit(client, budget(2), KEPT)
    assert f"kill -USR1 {client.process.pid}" in client.stderr and not runs(client, call("echo"))
    client.process.send_signal(signal.SIGUSR1)
    until(lambda: TAKEN in client.stderr)
    edit(client, budget(9), KEPT)
    assert [runs(client, call("echo")) for _ in range(2)] == [True, False]


def test_the_counts_that_start_again_are_named(proxy):
    def per(window, calls):
        return {"allow": ["echo"], "budgets": [{"tools": "echo", "calls": calls, "per": window}]}

    client = proxy(policy=per("day", 1), program=QUICK)
    assert runs(client, call("echo"))
    edit(client, per("day", 2))
    edit(client, per("7d", 2))
    until(lambda: "calls to 'echo' per 7d starts again" in client.stderr)
    assert client.stderr.count("starts again") == 1


@pytest.mark.parametrize("ending", ["stopped", "killed", "accepted", "unedited"])
def test_the_next_start_refuses_an_edit_that_a_tool_may_have_made(ending, proxy, home):
    client = proxy(policy={"allow": ["echo"]}, program=QUICK)
    assert runs(client, call("echo", line="cp mine policy.yaml"))
    if ending != "unedited":
        edit(client, {"allow": ["wipe"]}, KEPT)
    if ending == "accepted":
        client.process.send_signal(signal.SIGUSR1)
        until(lambda: TAKEN in client.stderr)
    if ending == "killed":
        client.process.kill()
    client.stop()
    if ending in ("stopped", "killed"):
        refused = proxy("--policy", "policy.yaml")
        [note] = home.glob("proxies/*.policy")
        assert refused.stop() == 2 and f"delete {note}" in refused.stderr
        note.unlink()
    assert runs(proxy(policy={"allow": ["wipe"]}), call("wipe"))


def watching_policy():
    return PolicyFile(Path("policy.yaml"), (), (), enforced=True)


@pytest.fixture
def named():
    """The policy file of a proxy through which a call has named it."""
    Path("policy.yaml").write_text("allow: [echo]")
    (file := watching_policy()).notice_call("echo", b'{"line": "cp mine policy.yaml"}')
    return file


def test_a_proxy_that_shares_the_file_holds_the_edit_back_too(named):
    other = watching_policy()
    Path("policy.yaml").write_text("allow: [wipe, echo]")
    assert other.edited() is None
    with pytest.raises(UsageError, match="a call through another proxy has named"):
        other.edited()
    other.accept()
    assert "wipe" in other.edited().event.grants
    assert "wipe" in watching_policy().first.event.grants


def test_the_note_outlasts_another_proxy_that_stops(named):
    watching_policy().close()
    assert named.edited() is None
    Path("policy.yaml").write_text("allow: [wipe, echo]")
    with pytest.raises(UsageError, match="has changed since a tool call named it"):
        watching_policy()


@pytest.mark.skipif(sys.platform == "win32", reason="it makes a named pipe")
def test_a_pipe_in_place_of_a_named_file_is_refused_unread(named, monkeypatch):
    Path("policy.yaml").unlink()
    os.mkfifo("policy.yaml")
    monkeypatch.setattr(PolicyFile, "_load", lambda _: pytest.fail("it read the pipe"))
    with pytest.raises(UsageError, match="has changed since a tool call named it"):
        watching_policy()
