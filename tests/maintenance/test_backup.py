"""Backup, restore and import."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from sakshi.adapters.agent.recording import Recording
from sakshi.adapters.keys.keyring import signing_key
from sakshi.adapters.log.recorder import Recorder
from sakshi.adapters.log.register import Register
from sakshi.adapters.maintenance import backup
from sakshi.adapters.receipts import importing
from sakshi.adapters.storage.location import open_store
from sakshi.adapters.storage.sqlite import SqliteStore
from sakshi.pipeline.errors import StoreError
from sakshi.pipeline.store.protocol import LEDGER
from tests.limits.capped import MIB, capped
from tests.support import postgres as server
from tests.support.cli import all_bytes, public_key, sakshi, verdict
from tests.support.maintenance import (
    SECRET,
    agent_run,
    damage,
    erasures,
    everything,
    ledger_index,
    states,
    with_content,
)


def sql(folder, statement):
    with closing(sqlite3.connect(Path(folder, "store.sqlite"), isolation_level=None)) as db:
        db.execute(statement)


def lose_all_but_the_ledger(folder):
    for table, column in [("records", "run"), ("vault", "run"), ("runs", "number")]:
        sql(folder, f"DELETE FROM {table} WHERE {column} > 1")


def test_a_store_goes_to_postgresql_and_back_unchanged(postgres_server, monkeypatch):
    monkeypatch.setattr(backup, "_COMMIT_BYTES", 500)
    runs = [agent_run(), agent_run(close=False)]
    for number in range(40):
        runs[1].step("step", number)
    Register(runs[1].recorder.store, signing_key(), "kept").update(lambda _: b"value", sync=True)
    before, order = everything(), list(states())
    sakshi("backup", "saved")
    monkeypatch.setenv("SAKSHI_STORE", postgres_server.new_database())
    assert "Restored 2 runs" in sakshi("restore", "saved").stdout
    assert (everything(), list(states())) == (before, order)
    sakshi("backup", "back")
    assert everything("back") == before
    assert verdict(runs[0].id)["ok"]
    agent_run()
    assert sum(entry.kind is not None for entry in ledger_index().runs.values()) == 3
    runs[1].recorder.release()
    sakshi("seal", runs[1].id)
    sakshi("audit")


def after_the_first_run_is_copied(monkeypatch, work):
    append, pending = backup._append, [work]

    def and_then(*arguments):
        append(*arguments)
        while pending:
            pending.pop()()

    monkeypatch.setattr(backup, "_append", and_then)


def test_a_backup_is_of_one_instant_while_others_write(each_store, monkeypatch):
    _, run = agent_run(), agent_run(close=False)
    before = everything()
    after_the_first_run_is_copied(monkeypatch, lambda: (run.close(), agent_run()))
    sakshi("backup", "saved")
    assert everything("saved") == before != everything()


def test_what_is_erased_during_a_backup_is_erased_and_noted_in_it(monkeypatch):
    runs = agent_run(), agent_run()
    after_the_first_run_is_copied(monkeypatch, lambda: [sakshi("forget", r.id, "-y") for r in runs])
    sakshi("backup", "saved")
    assert SECRET.encode() not in all_bytes("saved")
    assert erasures("saved") == erasures() != []


def test_nothing_is_overwritten(each_store, home):
    agent_run(store="other")
    agent_run()
    sakshi("backup", "saved")
    stores = [None, "saved", "other"]
    before = list(map(everything, stores))
    for command in [("backup", "saved"), ("backup", "other"), ("restore", "saved")]:
        assert "never overwritten" in sakshi(*command, exits=2).stderr
    assert list(map(everything, stores)) == before
    assert "under the home" in sakshi("backup", home / "inside", exits=2).stderr
    assert "not a backup" in sakshi("restore", "absent", exits=2).stderr
    assert "Name a folder" in sakshi("backup", ":memory:", exits=2).stderr


def test_a_backup_that_was_cut_short_is_no_backup_and_can_be_finished(monkeypatch):
    agent_run()
    growing, append = agent_run(close=False), SqliteStore.append

    def failing_at_the_ledger(self, name, commit, *, sync):
        if name == LEDGER:
            raise StoreError("The disk is full.")
        return append(self, name, commit, sync=sync)

    with monkeypatch.context() as broken:
        broken.setattr(SqliteStore, "append", failing_at_the_ledger)
        sakshi("backup", "saved", exits=2)
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("SAKSHI_STORE", "new")
        assert "did not finish" in sakshi("restore", "saved", exits=2).stderr
    growing.close()
    sakshi("forget", growing.id, "--yes")
    sakshi("backup", "saved")
    assert everything("saved") == everything()


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE vault SET openings = x'91c40161' WHERE run = 2",
        "UPDATE vault SET openings = x'c1' WHERE run = 2",
        "UPDATE runs SET head = x'c1' WHERE number = 2",
        "DELETE FROM records WHERE run = 2 AND position = 1",
        "UPDATE runs SET size = 0 WHERE number = 2",
    ],
)
def test_a_damaged_run_is_named_and_the_others_are_saved(home, monkeypatch, statement):
    damaged, sound = agent_run(), agent_run()
    sql(home, statement)
    assert damaged.id[:12] in sakshi("backup", "saved", exits=1).stderr
    monkeypatch.setenv("SAKSHI_STORE", "saved")
    assert verdict(sound.id)["ok"]
    assert damaged.id[:12] in sakshi("audit", exits=1).stdout


@pytest.mark.parametrize("imported", [False, True])
@pytest.mark.parametrize(
    ("statement", "state"),
    [
        ("DELETE FROM runs WHERE number = RUN", "missing"),
        ("DELETE FROM vault WHERE run = RUN AND position = 2", "emptied"),
    ],
)
def test_a_backup_fails_wherever_an_audit_finds_a_loss(statement, state, imported):
    lost = agent_run(store=":memory:" if imported else None)
    if imported:
        lost.export("receipt", disclose="all")
        sakshi("import", "receipt")
    agent_run()
    damage(statement, lost.id)
    done = sakshi("backup", "saved", exits=1)
    assert f"{lost.id[:12]} is {state}" in done.stderr
    assert "verified the copy" not in done.output
    sakshi("audit", exits=1)


def test_unreadable_content_costs_a_backup_no_other_event(each_store, monkeypatch):
    run = agent_run()
    damage("UPDATE vault SET openings = x'c1' WHERE run = RUN AND position = 2", run.id)
    assert f"{run.id[:12]} is emptied" in sakshi("backup", "saved", exits=1).stderr
    monkeypatch.setenv("SAKSHI_STORE", "saved")
    assert verdict(run.id)["complete"] and with_content(run.id) == [0, 1, 3]


def test_an_unreadable_head_in_postgresql_stops_no_other_run_being_saved(postgres, monkeypatch):
    damaged, sound = agent_run(), agent_run()
    server.sql(
        postgres, "UPDATE sakshi.runs SET head = 'x' WHERE id = %s", bytes.fromhex(damaged.id)
    )
    assert damaged.id[:12] in sakshi("backup", "saved", exits=1).stderr
    monkeypatch.setenv("SAKSHI_STORE", "saved")
    assert verdict(sound.id)["ok"]


@pytest.mark.parametrize("ledger", ["the home's", "a named one", "the destination's"])
def test_a_restore_leaves_out_what_a_ledger_at_hand_has_erased(monkeypatch, ledger):
    if ledger != "the home's":
        monkeypatch.setenv("SAKSHI_STORE", "old")
    kept, run = agent_run("kept"), agent_run(close=False)
    sakshi("backup", "saved")
    run.close()
    sakshi("forget", run.id, "--yes")
    if ledger == "the destination's":
        lose_all_but_the_ledger("old")
    else:
        monkeypatch.setenv("SAKSHI_STORE", "new")
    named = ["--erasures-from", "old"] * (ledger == "a named one")
    said = sakshi("restore", "saved", *named).stderr
    assert (run.id[:12] in said, kept.id[:12] in said) == (True, False)
    assert (with_content(run.id), with_content(kept.id)) == ([], [0, 1, 2, 3])
    if ledger != "the destination's":  # which has seen the run go further than the backup
        assert sakshi("audit", exits=None).exit_code == 3  # sound, but for the open run
    assert erasures() == [(run.id, 0, 5 if ledger == "the destination's" else 4, "request")]


def test_a_restore_with_no_later_ledger_says_that_content_may_be_back(home, monkeypatch):
    agent_run()
    sakshi("backup", "saved")
    (home / "store.sqlite").write_text("What is left of it is no database at all.")
    monkeypatch.setenv("SAKSHI_STORE", "new")
    assert "is back" in sakshi("restore", "saved").stderr


@pytest.fixture
def receipts():
    """Three receipts of a run from another store: short, long, and one that forks from short."""
    run = agent_run(close=False, store="origin")
    run.export("short", disclose="all")
    backup.copy_store(run.recorder.store, copy := open_store(":memory:"))
    fork = Recording(Recorder(copy, signing_key(), run.recorder.run))
    fork.step("other")
    fork.export("fork")
    run.step("later", SECRET)
    run.close()
    run.export("long", disclose="all")
    return run.id


def test_an_import_is_idempotent_and_extends_and_refuses_a_fork(each_store, receipts):
    assert "4 events" in sakshi("import", "short").stdout
    before = everything()
    assert "The store has" in sakshi("import", "short").stdout
    assert everything() == before
    assert "2 events" in sakshi("import", "long").stdout
    before = everything()
    sakshi("import", "short")
    assert "events differ" in sakshi("import", "fork", exits=1).stderr
    assert everything() == before
    assert verdict(receipts) == verdict("long")
    assert ledger_index().last_import(bytes.fromhex(receipts)).stop == 6


def test_a_longer_receipt_must_continue_what_the_store_has(receipts):
    sakshi("import", "fork")
    assert "events differ" in sakshi("import", "long", exits=1).stderr


def test_an_import_brings_back_nothing_that_was_erased(receipts, home):
    sakshi("import", "short")
    sakshi("forget", receipts, "--yes")
    sakshi("import", "long")
    assert with_content(receipts) == [4]
    lose_all_but_the_ledger(home)
    assert "6 events" in sakshi("import", "long").stdout
    assert with_content(receipts) == [4]


def test_an_import_needs_an_intact_receipt_from_a_trusted_key(receipts, move_home):
    key, data = public_key(), Path("long").read_bytes()
    Path("altered").write_bytes(data.replace(SECRET.encode(), SECRET.upper().encode()))
    move_home()
    sakshi("import", "long", exits=1)
    sakshi("import", "altered", "--trust", key, exits=1)
    assert states() == {}
    sakshi("import", "long", "--trust", key)
    assert verdict(receipts, "--trust", key)["ok"]


@pytest.mark.parametrize("error", [StoreError("The disk is full."), MemoryError()])
def test_an_import_that_fails_leaves_nothing(each_store, receipts, monkeypatch, error):
    def die(*_):
        raise error

    with monkeypatch.context() as broken:
        broken.setattr(importing.ledger, "note", die)
        sakshi("import", "long", exits=2)
    assert everything() == {}
    sakshi("import", "long")
    imported = [run for run, entry in ledger_index().runs.items() if entry.imports]
    assert imported == [bytes.fromhex(receipts)]


def test_a_receipt_that_changes_as_it_is_imported_is_not_stored(receipts, monkeypatch):
    def after_a_change(store):
        Path("long").write_bytes(Path("long").read_bytes().replace(b"zanzibar", b"ZANZIBAR"))
        return ledger_index()

    monkeypatch.setattr(importing, "read_index", after_a_change)
    sakshi("import", "long", exits=1)
    assert everything() == {}


@pytest.mark.slow
def test_an_import_needs_less_memory_than_its_receipt_takes(each_store):
    run = agent_run(close=False, store=":memory:")
    for _ in range(40):
        run.step("step", "x" * 4 * MIB)
    run.close()
    run.export("receipt", disclose="all")
    capped("import", "receipt", exits=0, memory=150 * MIB)
    assert len(with_content(run.id)) > 40
