"""Recording and containing an agent's tools."""

import asyncio
import datetime
import json
import math
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from msgspec.structs import replace

import sakshi as sk
from sakshi.adapters.receipts.tamper import forged, read_events
from sakshi.adapters.storage.sqlite import SqliteStore
from sakshi.pipeline.content import Omitted
from sakshi.pipeline.events.tool import ToolFinished, ToolRequested
from sakshi.pipeline.store.disclosure import open_disclosure, write_disclosure
from tests.support import forgeries
from tests.support.cli import SMOLLM, all_bytes, public_key, sakshi, verdict

RECEIPT = Path("run.receipt")


def recorded(run, kind):
    run.export(RECEIPT, disclose="all")
    return [event for event in read_events(RECEIPT) if isinstance(event, kind)]


def refund_agent(**options):
    sent = []
    tools = {
        "read_docs": lambda path: f"Policy in {path}",
        "send_email": lambda to: sent.append(to),
    }
    with pytest.raises(sk.Denied) as denial, sk.record("refund-agent", **options) as run:
        broker = sk.Broker(run, allow=["read_docs"], tools=tools)
        assert broker.call("read_docs", path="refunds.md") == "Policy in refunds.md"
        broker.call("send_email", to="a@example.com")
    assert (sent, denial.value.tool, denial.value.reason) == ([], "send_email", "ungranted")
    run.export(RECEIPT)
    return run


@pytest.mark.parametrize("store", [None, ":memory:"])
def test_a_denied_call_ends_a_run_that_verifies_elsewhere(store, home, move_home):
    run = refund_agent(store=store)
    assert (home / "store.sqlite").exists() == (store is None)
    assert not any(
        text in RECEIPT.read_bytes() for text in (b"refunds.md", b"a@example", b"Policy")
    )
    move_home()
    found = sk.verify(RECEIPT, trust=[run.public_key], require="contained,derived")
    assert (found.ok, found.complete, found.grants) == (True, True, ("read_docs",))
    assert (found.outcome, found.tool_calls, found.tool_calls_denied) == ("contained", 2, 1)
    assert not sk.verify(RECEIPT)


@pytest.mark.parametrize("forge", forgeries.OF_AN_AGENT, ids=lambda forge: forge.__name__)
def test_a_signer_cannot_claim_containment_falsely(forge):
    refund_agent()
    RECEIPT.write_bytes(forged(RECEIPT, forge))
    found = verdict(RECEIPT, exits=1)
    assert (found["check"], found["containment_enforced"]) == (forgeries.OF_AN_AGENT[forge], False)


def test_the_seal_cannot_understate_the_grants():
    refund_agent()
    RECEIPT.write_bytes(forged(RECEIPT, grants=()))
    assert verdict(RECEIPT, exits=1)["check"] == 14


def test_watching_runs_everything_and_claims_nothing():
    with sk.record("watched") as run:
        sk.Broker(run, tools={"gated": dict})
        assert sk.Broker(run, tools={"wipe": lambda: "gone"}, watch=True).call("wipe") == "gone"
    assert (verdict(run.id)["containment_enforced"], verdict(run.id)["outcome"]) == (
        False,
        "observed",
    )
    assert "only watched" in sakshi("verify", run.id, "--require", "contained", exits=1).stdout


def test_a_run_with_no_broker_shows_no_containment():
    with sk.record("bare") as run:
        run.step("start")
    assert verdict(run.id, "--require", "contained", exits=3)["containment_enforced"] is None


class Unprintable:
    def __repr__(self):
        raise RuntimeError


def cyclic():
    loop = [1]
    loop += [loop, loop]
    return loop


@pytest.mark.parametrize(
    "value",
    [
        b"\xff",
        datetime.datetime.now(),
        math.nan,
        "\ud800",
        10**5000,
        Unprintable(),
        cyclic(),
        iter("a"),
    ],
    ids=range(8),
)
def test_any_value_is_recorded_and_handed_back_as_it_is(value):
    with sk.record("odd") as run:
        assert sk.Broker(run, ["echo"], {"echo": lambda it: it}).call("echo", it=value) is value
    assert [event.ending for event in recorded(run, ToolFinished)] == ["returned"]


@pytest.mark.parametrize(
    ("error", "ending"), [(KeyError("k"), "raised"), (KeyboardInterrupt(), "cancelled")]
)
def test_a_tool_that_raises_is_recorded_and_the_caller_gets_its_exception(error, ending):
    def tool():
        raise error

    with pytest.raises(type(error)) as raised, sk.record("failing") as run:
        sk.Broker(run, ["tool"], {"tool": tool}).call("tool")
    assert raised.value is error
    assert [event.ending for event in recorded(run, ToolFinished)] == [ending]


def test_a_cancelled_call_is_recorded_and_an_async_tool_needs_acall():
    async def slow():
        started.set()
        await asyncio.sleep(60)

    async def agent():
        task = asyncio.create_task(broker.acall("slow"))
        await started.wait()
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled()

    started = asyncio.Event()
    with sk.record("async") as run:
        broker = sk.Broker(run, ["slow"], {"slow": slow})
        asyncio.run(agent())
        with pytest.raises(sk.UsageError, match="acall"):
            broker.call("slow")
    assert [event.ending for event in recorded(run, ToolFinished)] == ["cancelled", "raised"]


def test_the_record_holds_what_was_checked_and_returned():
    items, result = ["a"], {"n": 1}
    with sk.record("mutating") as run:
        sk.Broker(run, ["take"], {"take": lambda items: items.append("b") or result}).call(
            "take", items=items
        )
        result["n"] = 2
    assert recorded(run, ToolRequested)[0].arguments == b'{"items":["a"]}'
    assert recorded(run, ToolFinished)[0].result == b'{"n":1}'


def test_arguments_cannot_change_between_the_check_and_the_call():
    async def agent(broker):
        amounts = [5]
        call = asyncio.create_task(broker.acall("pay", amounts=amounts))
        await asyncio.sleep(0)
        amounts.append(9999)
        return await call

    policy = {"allow": "pay", "limits": {"pay": {"amounts": {"each": {"max": 10}}}}}
    with sk.record("racing") as run:
        assert (
            asyncio.run(
                agent(sk.Broker(run, tools={"pay": lambda amounts: sum(amounts)}, policy=policy))
            )
            == 5
        )


def test_eight_threads_share_a_broker_its_budget_and_its_syncs(monkeypatch):
    append, syncs = SqliteStore.append, []
    monkeypatch.setattr(
        SqliteStore, "append", lambda *a, sync: syncs.append(sync) or append(*a, sync=sync)
    )

    def call(number):
        try:
            return broker.call("double", n=number)
        except sk.Denied:
            return None

    with sk.record("threads") as run, ThreadPoolExecutor(8) as pool:
        policy = {"budgets": [{"tools": "double", "calls": 1500}]}
        broker = sk.Broker(run, ["double"], {"double": lambda n: 2 * n}, policy=policy)
        assert sum(result is not None for result in pool.map(call, range(2000))) == 1500
    run.export(RECEIPT, disclose="all")
    events = read_events(RECEIPT)
    ends = [event for event in events if isinstance(event, ToolFinished)]
    assert [int(e.result) for e in ends] == [
        2 * json.loads(events[e.call].arguments)["n"] for e in ends
    ]
    assert len(ends) == 1500 > sum(syncs)


def test_the_intent_is_synced_before_the_tool_runs_and_without_it_nothing_runs(monkeypatch):
    append, log = SqliteStore.append, []

    def watched(store, name, commit, *, sync):
        if log == ["full"]:
            raise sk.StoreError("disk full")
        log.append("synced" if sync else "written")
        return append(store, name, commit, sync=sync)

    with sk.record("careful") as run:
        broker = sk.Broker(run, ["act"], {"act": lambda: log.append("acted")})
        monkeypatch.setattr(SqliteStore, "append", watched)
        broker.call("act")
        assert log == ["synced", "acted", "written"]
        log[:] = ["full"]
        with pytest.raises(sk.StoreError):
            broker.call("act")
        assert log.pop() == "full"
    assert [event.ending for event in recorded(run, ToolFinished)] == ["returned", "unrun"]


def test_an_interrupt_just_after_a_commit_loses_nothing(monkeypatch):
    append = SqliteStore.append

    def interrupted(*arguments, sync):
        monkeypatch.setattr(SqliteStore, "append", append)
        append(*arguments, sync=sync)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), sk.record("interrupted") as run:
        broker = sk.Broker(run, ["act"], {"act": pytest.fail})
        monkeypatch.setattr(SqliteStore, "append", interrupted)
        broker.call("act")
    assert verdict(run.id)["tool_calls"] == 1


def test_a_close_that_failed_can_be_tried_again_and_by_many_threads(monkeypatch):
    run = sk.record("closing")
    with monkeypatch.context() as full:
        full.setattr(SqliteStore, "append", lambda *_, sync: False)
        with pytest.raises(sk.StoreError):
            run.close()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: run.close(), range(8)))
    assert verdict(run.id)["complete"]


def test_a_second_broker_does_not_reset_the_counters():
    policy = {"allow": "act", "budgets": [{"tools": "act", "calls": 1}]}
    with sk.record("twice") as run:
        sk.Broker(run, tools={"act": dict}, policy=policy).call("act")
        with pytest.raises(sk.Denied):
            sk.Broker(run, tools={"act": dict}, policy=policy).call("act")


def test_a_call_that_outlives_the_run_is_unknown_and_none_starts_after():
    entered, release = threading.Event(), threading.Event()
    with ThreadPoolExecutor() as pool:
        with sk.record("late") as run:
            broker = sk.Broker(run, ["wait"], {"wait": lambda: entered.set() or release.wait()})
            late = pool.submit(broker.call, "wait")
            entered.wait()
        release.set()
        assert late.result() is True
    assert verdict(run.id)["tool_calls_unknown"] == 1
    with pytest.raises(sk.UsageError, match="closed"):
        broker.call("wait")


def test_a_forked_process_cannot_use_the_run():
    with sk.record("forking") as run:
        broker = sk.Broker(run, ["act"], {"act": lambda: os._exit(1)})
        if (child := os.fork()) == 0:
            try:
                broker.call("act")
            finally:
                os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
    assert verdict(run.id)["tool_calls"] == 0


def test_what_is_too_large_or_no_name_stays_out_of_the_record():
    with sk.record("large") as run:
        broker = sk.Broker(run, ["big"], {"big": lambda **_: "x" * (17 << 20)})
        assert len(broker.call("big")) == 17 << 20
        with pytest.raises(sk.UsageError, match="16 MiB"):
            broker.call("big", text="x" * (17 << 20))
        with pytest.raises(sk.Denied):
            broker.call("hunter2", text="x" * (17 << 20))
    assert isinstance(recorded(run, ToolFinished)[0].result, Omitted)
    run.export(RECEIPT)
    assert b"hunter2" not in RECEIPT.read_bytes()


def test_cleartext_is_only_on_request():
    with sk.record("mixed") as run:
        sk.Broker(run, ["a"], {"a": str.upper}, allow_cleartext=True).call("a", "public")
        sk.Broker(run, ["b"], {"b": str.upper}).call("b", "private")
    run.export(RECEIPT)
    assert (b"PUBLIC" in RECEIPT.read_bytes(), b"rivate" in RECEIPT.read_bytes()) == (True, False)


def test_a_run_is_bound_to_its_program_wherever_that_is_copied():
    for folder in ("here", "there"):
        Path(folder, "lib/__pycache__").mkdir(parents=True)
        Path(folder, "lib/__pycache__/x.pyc").write_text(folder)
        Path(folder, "lib/tools.py").write_text("tools")
        Path(folder, "agent.py").write_text("agent")
    refund_agent(program="here")
    assert verdict(RECEIPT, "--program", "there")["program_ok"]
    verdict(RECEIPT, "--program", "there/lib", "--program", "there/agent.py")
    Path("there/agent.py").write_text("agent!")
    assert verdict(RECEIPT, "--program", "there", exits=1)["check"] == 18
    sakshi("verify", RECEIPT, "--program", "nowhere", exits=2)
    refund_agent()
    assert verdict(RECEIPT, "--program", "here", exits=3)["program_ok"] is None


@pytest.mark.usefixtures("smollm")
def test_a_local_reply_is_recomputed_and_a_hosted_one_is_marked():
    completion = {"id": "c-1", "model": "m-7", "choices": [{"message": {"content": "Hosted."}}]}
    with sk.record("models") as run:
        hosted = sk.HostedModel(run, "m", lambda messages, **_: completion, provider="acme")
        assert hosted.chat("Hi", top_p=0.5).text == "Hosted."
        local = sk.LocalModel(run, SMOLLM).chat("Name a river.", max_tokens=8, temperature=0.5)
    found = verdict(run.id, "--recompute")
    assert (found["replies_recomputed"], found["hosted_replies"]) == (1, 1)
    assert all(text in sakshi("show", run.id, "--json").stdout for text in ("acme", "m-7", "top_p"))
    with sk.replay(run.id) as again:
        sk.HostedModel(again, "m", provider="acme").chat("Hi", top_p=0.5)
        assert (
            sk.LocalModel(again, SMOLLM).chat("Name a river.", max_tokens=8, temperature=0.5)
            == local
        )


def test_one_event_is_disclosed_in_a_file_that_does_not_grow_with_the_run(move_home):
    sizes = []
    for calls in (10, 3000):
        with sk.record("long", store=":memory:") as run:
            broker = sk.Broker(run, ["echo"], {"echo": lambda text: len(text)})
            for number in range(calls):
                broker.call("echo", text=f"secret {number:04}")
        run.disclose(8, "one.event")
        sizes.append(Path("one.event").stat().st_size)
    assert sizes[1] < sizes[0] + 500
    assert all_bytes(".").count(b"secret") == 1
    move_home()
    found = verdict("one.event", "--trust", run.public_key)
    assert (found["disclosed_event"], found["complete"], found["containment_enforced"]) == (
        8,
        None,
        None,
    )
    verdict("one.event", "--trust", run.public_key, "--require", "contained", exits=3)
    verdict("one.event", exits=3)
    assert "secret 0003" in sakshi("show", "one.event").stdout
    whole = Path("one.event").read_bytes()
    disclosure = open_disclosure(whole)[0]
    stripped = replace(disclosure, entry=replace(disclosure.entry, openings=()))
    Path("edited").write_bytes(write_disclosure(stripped))
    assert verdict("edited", exits=1)["check"] == 5
    for at in range(len(whole)):
        Path("edited").write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        assert not sk.verify("edited", trust=run.public_key), at


def test_every_stored_event_can_be_disclosed_even_with_a_damaged_cache(home):
    with sk.record("long") as run:
        for number in range(133):
            run.step("step", number)
    for position in range(135):
        run.disclose(position, "one.event")
        assert sk.verify("one.event").disclosed_event == position
    run.recorder.store._db.execute("UPDATE peaks SET hash = zeroblob(32)")
    sakshi("disclose", run.id[:8], 5, "-o", "one.event")
    assert verdict("one.event", "--trust", public_key())["disclosed_event"] == 5
    assert "no event 135" in sakshi("disclose", run.id, 135, "-o", "x", exits=2).stderr
    run.recorder.store._db.execute("DELETE FROM records WHERE run = 2 AND position = 6")
    sakshi("disclose", run.id, 5, "-o", "x", exits=1)


def test_a_generator_does_its_work_inside_its_call(monkeypatch):
    def pages(count):
        yield from range(count)
        if count == 1:
            raise KeyError("late")

    async def streamed(count):
        for page in pages(count):
            yield page

    def agent(run, tools=None):
        broker = sk.Broker(run, ["pages", "streamed"], tools)
        for name, call in (
            ("pages", broker.call),
            ("pages", lambda *words: asyncio.run(broker.acall(*words))),
            ("streamed", lambda *words: asyncio.run(broker.acall(*words))),
        ):
            assert call(name, 3) == [0, 1, 2]
            with pytest.raises(KeyError, match="late"):
                call(name, 1)
            with pytest.raises(sk.UsageError, match="yields over 3"):
                call(name, 10**12)
        with pytest.raises(sk.UsageError, match="is async"):
            broker.call("streamed", 3)

    monkeypatch.setattr("sakshi.adapters.agent.iterators.MAX_YIELDS", 3)
    with sk.record("paging") as run:
        agent(run, {"pages": pages, "streamed": streamed})
    with sk.replay(run.id) as again:
        agent(again)


def test_show_says_why_a_call_was_denied():
    with sk.record("test") as run, pytest.raises(sk.Denied):
        sk.Broker(run, [], {"send": print}).call("send")
    assert "denied: it is not granted" in sakshi("show", run.id).stdout


@pytest.mark.parametrize(("allow", "notes"), [(["read"], 1), ([], 0)], ids=["policy", "none"])
def test_show_says_what_a_watching_policy_would_have_denied(allow, notes):
    with sk.record("test") as run:
        sk.Broker(run, allow, {"read": print, "send": print}, watch=True).call("send")
    assert sakshi("show", run.id).stdout.count("only watched: it is not granted") == notes
