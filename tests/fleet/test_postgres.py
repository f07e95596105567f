"""What the PostgreSQL store must do beyond the suite that every store passes."""

import json
import multiprocessing
import re
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from sakshi import StoreError
from sakshi.adapters.fleet import queue
from sakshi.adapters.keys.keyring import signing_key
from sakshi.adapters.log.recorder import Recorder
from sakshi.adapters.storage import database
from sakshi.adapters.storage import postgres_schema as schema
from sakshi.adapters.storage.location import open_store
from sakshi.pipeline.events.agent import AgentStepped
from tests.support.cli import ROOT, sakshi, verdict
from tests.support.postgres import PASSWORD, RUN, Relay, add, sql


def stepped(recorder):
    recorder.append(AgentStepped(None, 0, b"step", b"null"))
    recorder.commit()


def test_the_tables_are_as_specified():
    specified = (ROOT / "specs" / "postgres.md").read_text()
    for tables in (schema.LOG, schema.KEY_TABLE.format("sakshi.keys_00")):
        assert tables in specified
    assert schema.WORK + schema.JOB_KEYS.lstrip() in specified


def test_reading_creates_nothing_and_first_writers_do_not_collide(postgres):
    assert json.loads(sakshi("runs", "--json").stdout) == []
    assert sql(postgres, "SELECT FROM pg_namespace WHERE nspname LIKE 'sakshi%'") == []
    together = threading.Barrier(6)

    def first_use(number):
        together.wait()
        with closing(open_store()) as store:
            return add(store, 0, run=bytes([number]) * 32) and queue.Queue(store.database).join()

    with ThreadPoolExecutor(6) as pool:
        assert sorted(pool.map(first_use, range(6))) == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("UPDATE sakshi.format SET version = 3", "newer sakshi"),
        ("DROP TABLE sakshi.format", "not a sakshi store"),
    ],
)
def test_a_foreign_store_is_refused_untouched(postgres, store, statement, cause):
    sql(postgres, statement)
    assert cause in sakshi("runs", exits=2).stderr
    store.close()
    with pytest.raises(StoreError, match=cause):
        add(store, 0)
    assert sql(postgres, "SELECT FROM sakshi.runs") == []


def test_a_crash_loses_nothing_synced_and_a_living_writer_restores_the_rest(
    postgres_server, postgres, store
):
    sql(postgres, f"ALTER DATABASE {postgres.rpartition('/')[2]} SET synchronous_commit = off")
    store.close()
    with postgres_server.losing_what_is_unsynced():
        assert all([add(store, 0), add(store, 1, sync=True), add(store, 2), add(store, 3)])
        reading = store.entries(RUN, 0, 9)
    assert sql(postgres, "SELECT size FROM sakshi.runs") == [(2,)]
    assert add(store, 4)
    assert [entry.record for entry in reading] == [b"0", b"1", b"2", b"3", b"4"]


def test_a_writer_cannot_build_on_another_that_replaced_what_a_crash_lost(postgres_server, store):
    first = Recorder.open(store, signing_key(), "agent", "")
    synced = first.run
    with postgres_server.losing_what_is_unsynced():
        stepped(first)
    with closing(open_store()) as other:
        stepped(second := Recorder(other, first.key, synced))
        with pytest.raises(StoreError, match="Another process"):
            stepped(first)
        second.close()
    assert verdict(first.lifecycle.id.hex())["events"] == 3


def test_a_commit_whose_answer_is_lost_is_stored_once(postgres):
    with Relay(postgres) as relay, closing(open_store(relay.url)) as store:
        add(store, 0)
        relay.cut("after", 0)
        assert add(store, 1, sync=True)
        assert (relay.was_cut, store.head(RUN)[1]) == (True, 2)
        assert not add(store, 1)


def test_a_server_that_stays_down_is_an_error_and_later_is_used_again(
    postgres_server, store, monkeypatch
):
    monkeypatch.setattr(database, "RECONNECT_S", 0.2)
    recorder = Recorder.open(store, signing_key(), "agent", "")
    postgres_server.stop()
    try:
        with pytest.raises(StoreError, match="Connection refused"):
            stepped(recorder)
    finally:
        postgres_server.start()
    recorder.close()
    assert verdict(recorder.lifecycle.id.hex())["events"] == 3


def test_a_forked_process_leaves_its_parents_connection_alone(store):
    def in_child():
        assert all(add(store, at, run=b"\1" * 32) for at in range(50))
        store.close()

    before = store.database.rows("SELECT pg_backend_pid()")
    child = multiprocessing.get_context("fork").Process(target=in_child)
    child.start()
    assert all(add(store, at) for at in range(50))
    child.join()
    assert store.sizes() == {RUN: 50, b"\1" * 32: 50}
    assert store.database.rows("SELECT pg_backend_pid()") == before


def test_large_events_are_written_and_read_in_flat_memory(store):
    tracemalloc.start()
    try:
        for at in range(60):
            add(store, at, bytes(1 << 20))
        assert sum(len(entry.openings[0]) for entry in store.entries(RUN, 0, 60)) == 60 << 20
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://tester:{0}-wrong@{1}/postgres", "password authentication failed"),
        ("postgresql://tester@{1}/absent?password={0}", '"absent" does not exist'),
        ("postgresql://tester:{0}@{1}/postgres", "permission denied"),
        ("postgresql://tester:a@{0}@{1}/postgres", "%40"),
        ("postgresql://tester:1/{0}@{1}/postgres", "%2F"),
        ("postgresql://tester:%zz{0}@{1}/postgres", "%25"),
        ("postgresql://tester:{0}/postgres", "malformed"),
        ("postgresql://tester@{1}/postgres?{0}", "malformed"),
        ("postgresql:/tester:{0}@{1}/postgres", "starts with postgresql://"),
        ("mysql://tester:{0}@{1}/postgres", "starts with postgresql://"),
        ("host=127.0.0.1 password={0}", "starts with postgresql://"),
    ],
)
def test_a_bad_url_is_explained_without_its_password(postgres_server, monkeypatch, url, cause):
    monkeypatch.setenv("SAKSHI_STORE", url.format(PASSWORD, f"127.0.0.1:{postgres_server.port}"))
    said = sakshi("jobs", "list", exits=2).stderr
    assert cause in said
    assert PASSWORD not in said
    assert list(Path().iterdir()) == []


def test_without_the_extra_the_error_names_it(monkeypatch):
    monkeypatch.setenv("SAKSHI_STORE", "postgresql:///sakshi")
    monkeypatch.setitem(sys.modules, "psycopg", None)
    assert "sakshi[postgres]" in sakshi("runs", exits=2).stderr


def test_another_machine_gets_nothing_in_clear_unless_the_url_says_so(postgres, monkeypatch):
    for name in ("PGSSLMODE", "PGSERVICE", "PGHOST", "PGHOSTADDR"):
        monkeypatch.delenv(name, raising=False)
    hosts = "", "/tmp", "localhost", "::1", "db", "localhost,db", "127.0.0.1.example"
    assert [bool(database._tls_for({"host": host})) for host in hosts] == [False] * 4 + [True] * 3
    monkeypatch.setattr(database, "_LOCAL", re.compile(""))  # our server then counts as remote
    with pytest.raises(StoreError, match="sslrootcert"):
        open_store()
    open_store(f"{postgres}?sslmode=disable").close()
