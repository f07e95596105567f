"""Erasing from PostgreSQL: what is left in its files, what it costs, and who waits for it."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest

from sakshi import StoreError
from sakshi.adapters.storage import postgres_erasure
from sakshi.adapters.storage.encryption import Cipher
from sakshi.adapters.storage.location import open_store
from sakshi.adapters.storage.postgres_schema import KEY_TABLES, key_table
from tests.support.cli import all_bytes, sakshi
from tests.support.maintenance import SECRET, agent_run, damage, with_content
from tests.support.postgres import PASSWORD, RUN, add, sql

NEIGHBOUR = b"\0" + b"\1" * 31  # its key is in the same table
FILES = "SELECT relname, relfilenode FROM pg_class WHERE relnamespace = 'sakshi'::regnamespace"


def secrets(url, run=RUN):
    query = f"SELECT secret FROM {key_table(run)}, sakshi.runs r WHERE run = number AND r.id = %s"
    return [secret for (secret,) in sql(url, query, run)]


def texts(store, run=RUN):
    return [entry.openings and entry.openings[0] for entry in store.entries(run, 0, 1 << 62)]


def test_no_key_in_the_files_opens_what_was_erased(postgres_server, postgres, store):
    """Small rows, and large ones that PostgreSQL keeps apart, whether or not they compress."""
    erased = [b"erased-small", b"erased-long" * 9000, b"erased-random" + os.urandom(99_000)]
    for at, text in enumerate([*erased, b"kept-text", b"kept-long" * 9000]):
        add(store, at, text)
    add(store, 0, b"other-text", run=NEIGHBOUR, sync=True)
    [old], [other] = secrets(postgres), secrets(postgres, NEIGHBOUR)
    rows = sql(postgres, "SELECT openings FROM sakshi.vault WHERE run = 1 AND position < 3")
    assert all(b"erased-" in Cipher(old).decrypt(row) for (row,) in rows)
    sql(postgres, "ANALYZE")  # which copies sample values into the statistics
    assert old in postgres_server.files_of(postgres)

    store.erase(RUN, 0, 3)
    [new], left = secrets(postgres), postgres_server.files_of(postgres)
    assert (old in left, new in left, other in left) == (False, True, True)
    assert not any(Cipher(key).decrypt(row) for key in (new, other) for (row,) in rows)
    left += all_bytes(postgres_server.data / "pg_wal")
    assert b"erased-small" not in left and erased[2][-64:] not in left
    assert texts(store) == [(), (), (), b"kept-text", b"kept-long" * 9000]
    assert texts(store, NEIGHBOUR) == [b"other-text"]


def test_a_job_that_has_ended_leaves_no_key_to_its_input(postgres_server, postgres):
    run = agent_run()
    sakshi("export", run.id, "-o", "run.receipt", "--disclose", "all")
    sakshi("submit", "recompute", "run.receipt", "run.receipt")
    keys = [key for (key,) in sql(postgres, "SELECT secret FROM sakshi_queue.keys")]
    sakshi("jobs", "cancel", 1)
    sakshi("jobs", "clear")
    assert [key in postgres_server.files_of(postgres) for key in keys] == [True, True]
    sakshi("forget", run.id, "--yes")
    left = postgres_server.files_of(postgres)
    assert not any(trace in left for trace in (*keys, SECRET.encode()))


def test_it_touches_one_small_table_and_no_row_of_another_run(postgres, store):
    for run in (RUN, NEIGHBOUR, b"\1" * 32):
        assert all(add(store, at, run=run) for at in range(3))
    others = "SELECT ctid::text, xmin::text, xmax::text FROM sakshi.vault WHERE run <> 1"
    files, rows = set(sql(postgres, FILES)), sql(postgres, others)
    store.erase(RUN, 0, 2)
    assert {name for name, _ in set(sql(postgres, FILES)) - files} == {"keys_00", "keys_00_pkey"}
    assert sql(postgres, others) == rows


def test_an_erasure_that_is_held_back_holds_back_nobody(postgres_server, postgres, store):
    """A dump holds a lock on every table. To wait for it would queue every client behind."""
    add(store, 0, b"erased-text")
    [old] = secrets(postgres)
    hurried = f"{postgres}?options=-c%20lock_timeout%3D2s"
    with ThreadPoolExecutor(1) as pool, closing(open_store(hurried)) as writer:
        with psycopg.connect(postgres) as dump:
            dump.execute(f"LOCK sakshi.vault, {', '.join(KEY_TABLES)} IN ACCESS SHARE MODE")
            erasing = pool.submit(store.erase, RUN, 0, 1)
            while old in secrets(hurried):
                assert not erasing.done()
            for at in range(30):
                assert add(writer, at + 1) and add(writer, 0, run=bytes([0, at + 1]) * 16)
            assert (len(texts(writer)), erasing.done()) == (31, False)
        erasing.result()
    assert old not in postgres_server.files_of(postgres)


def test_an_erasure_that_an_old_reader_holds_back_says_so_and_can_be_repeated(
    postgres_server, postgres, store, monkeypatch
):
    add(store, 0, b"erased-text")
    [old] = secrets(postgres)
    with psycopg.connect(postgres) as reader, monkeypatch.context() as patch:
        patch.setattr(postgres_erasure, "OLD_READERS_S", 0.05)
        reader.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        reader.execute("SELECT FROM sakshi.runs")
        with pytest.raises(StoreError, match="still in its files"):
            store.erase(RUN, 0, 1)
        assert old in postgres_server.files_of(postgres)
    store.erase(RUN, 0, 1)
    assert old not in postgres_server.files_of(postgres)


def test_a_plain_vacuum_does_not_pass_for_the_rewrite(postgres, store, monkeypatch):
    """It leaves a deleted key's bytes in their page. Autovacuum may run one at any time."""
    add(store, 0)
    rows = store.database.rows

    def after_a_vacuum(query, *values):
        if query.startswith("VACUUM"):
            sql(postgres, f"VACUUM FREEZE {key_table(RUN)}")
        return rows(query, *values)

    monkeypatch.setattr(store.database, "rows", after_a_vacuum)
    monkeypatch.setattr(postgres_erasure, "OLD_READERS_S", 0.05)
    with psycopg.connect(postgres) as reader:
        reader.execute(f"LOCK {key_table(RUN)} IN ACCESS SHARE MODE")
        with pytest.raises(StoreError, match="still in its files"):
            store.erase(RUN, 0, 1)


def test_erasers_a_writer_and_a_reader_of_one_run_lose_nothing_else(postgres_server, postgres):
    done, seen = threading.Event(), set()

    def erase(positions):
        with closing(open_store()) as store:
            for at in positions:
                seen.update(secrets(postgres))
                store.erase(RUN, at, at + 1)

    def read():
        with closing(open_store()) as store:
            while not done.is_set():
                found = [*texts(store), *(e.openings[0] for e in store.entries_at([(RUN, 19)]))]
                assert all(text == () or text.startswith(b"text") for text in found)

    with closing(open_store()) as store, ThreadPoolExecutor(3) as pool:
        assert all(add(store, at, b"text %d" % at) for at in range(20))
        erasers = [pool.submit(erase, range(first, 8, 2)) for first in (0, 1)]
        reader, size = pool.submit(read), 20
        try:
            while not all(eraser.done() for eraser in erasers):
                assert add(store, size, b"text %d" % size)
                size += 1
        finally:
            done.set()
        for each in (*erasers, reader):
            each.result()
        assert texts(store) == [()] * 8 + [b"text %d" % at for at in range(8, size)]
    left = postgres_server.files_of(postgres)
    assert len(secrets(postgres)) == 1 and not any(
        key in left for key in seen - {*secrets(postgres)}
    )


def test_a_write_that_a_crash_lost_is_sent_again_under_the_new_key(postgres_server, store):
    add(store, 0, b"erased-text", sync=True)
    with postgres_server.losing_what_is_unsynced():
        add(store, 1, b"unsynced")
    with closing(open_store()) as other:
        other.erase(RUN, 0, 1)
    assert add(store, 2, b"later") and texts(store) == [(), b"unsynced", b"later"]


def test_a_lost_key_is_damage_that_a_backup_repairs(postgres):
    run = agent_run()
    sakshi("backup", "saved")
    damage(f"DELETE FROM {key_table(bytes.fromhex(run.id))} WHERE run = RUN", run.id)
    assert "cannot be decrypted" in sakshi("audit", exits=1).stdout
    sakshi("repair", "saved")
    sakshi("audit")
    assert with_content(run.id) == [0, 1, 2, 3]


def test_someone_who_does_not_own_the_tables_is_told_at_once(postgres_server, postgres, store):
    add(store, 0)
    role = f"writer_{postgres.rpartition('/')[2]}"
    postgres_server.sql(f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'")
    sql(postgres, f"GRANT USAGE ON SCHEMA sakshi TO {role}")
    sql(postgres, f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA sakshi TO {role}")
    with closing(open_store(postgres.replace("tester", role))) as other:
        with pytest.raises(StoreError, match="as the owner"):
            other.erase(RUN, 0, 1)
        assert add(other, 1, b"later") and texts(store) == [(), b"later"]
