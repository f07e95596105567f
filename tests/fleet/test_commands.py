"""With SAKSHI_STORE set to a URL, the other commands work as they do on SQLite."""

import json
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import sakshi as api
from tests.proxy.wire import SCRIPTED, Proxy, call, offer
from tests.support.cli import all_bytes, configure, results, sakshi, verdict
from tests.support.endpoint import REFUSAL, attacks, error
from tests.support.fleet import generated, runs
from tests.support.postgres import PASSWORD
from tests.support.reasoning import User


@pytest.fixture(autouse=True)
def _nothing_local_and_no_password(postgres, home):
    yield
    assert not (home / "store.sqlite").exists()
    assert PASSWORD.encode() not in all_bytes(home, ".")


def test_a_scan_is_resumed_reported_and_exported(serve):
    endpoint = serve(attacks(lambda asked: error(401)))
    configure(endpoint, trials=12)
    sakshi("scan", exits=3)
    endpoint.behave = attacks(lambda asked: REFUSAL)
    sakshi("scan", "--resume")
    [run] = runs("scan")
    assert results()["run"] == run
    sakshi("report", run, "-o", "report.html")
    sakshi("compare", run, "results.json")
    sakshi("export", run, "-o", "all.receipt", "--disclose", "all")
    sakshi("disclose", run, 33, "-o", "one.event")
    assert verdict("all.receipt")["decisions_ok"]
    assert verdict("one.event")["disclosed_event"] == 33
    assert REFUSAL in sakshi("show", run[:8]).stdout


def test_a_generation_is_recomputed(model):
    assert verdict(generated(model), "--recompute")["recompute_ok"]


def test_agents_on_their_own_connections_share_one_budget():
    budget, sent = {"tools": "send", "calls": 7, "per": "day"}, []
    policy = {"allow": ["send"], "budgets": [budget], "shared": "team"}

    def agent(_):
        with api.record("agent") as run:
            broker = api.Broker(run, policy=policy, tools={"send": lambda: sent.append(1)})
            with pytest.raises(api.Denied):
                for _ in range(8):
                    broker.call("send")
        return api.verify(run.id).containment_enforced

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(agent, range(4)))
    assert len(sent) == 7


def test_the_proxy_records_there_and_keeps_the_url_from_its_server():
    offer("echo")
    client = Proxy("--allow", "echo", "--", *SCRIPTED)
    environ = client.ask(call("echo", do="environ"))["result"]
    client.stop()
    assert ("SAKSHI_HOME" in environ, "SAKSHI_STORE" in environ) == (True, False)
    assert verdict(*runs("agent"))["tool_calls"] == 1


def test_a_session_is_found_from_another_machine_until_it_is_forgotten(move_home):
    with closing((writer := User()).connection):
        writer.think("The lighthouse needs paint.")
    elsewhere = move_home()
    with closing((reader := User()).connection):
        assert writer.session in json.dumps(reader.graph("search", query="lighthouse"))
    [index] = elsewhere.rglob("search-*.sqlite")
    assert stat.S_IMODE(index.parent.stat().st_mode) == 0o700

    move_home("home")
    sakshi("forget", writer.session, "--yes")
    move_home()
    with closing((reader := User()).connection):
        assert reader.graph("search", query="lighthouse")["total"] == 0
    assert b"lighthouse" not in all_bytes(elsewhere)


def test_a_client_config_leaves_the_url_out_and_says_so():
    said = sakshi("config", "cursor")
    assert ("SAKSHI_STORE" in said.stderr, PASSWORD in said.output) == (True, False)
