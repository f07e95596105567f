"""A long listing reads in bulk and remembers signatures, and must say what a short one would."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest
from msgspec.structs import replace

from sakshi.adapters.keys.keyring import signing_key
from sakshi.adapters.log import checked_heads, summaries
from sakshi.adapters.log.recorder import Recorder
from sakshi.adapters.storage.columns import decode_head
from sakshi.adapters.storage.location import open_store
from sakshi.adapters.storage.sqlite import SqliteStore
from sakshi.adapters.system.home import home_folder
from sakshi.pipeline.errors import StoreError
from sakshi.pipeline.events.agent import AgentStepped
from sakshi.pipeline.events.run import RunInterrupted
from sakshi.pipeline.store.codec import encode
from tests.support.cli import sakshi

STEP = AgentStepped(None, 0, b"step", b"1")
STATES = ["open", "interrupted", "interrupted", "recorded", "recorded"]
SECOND = "(SELECT number FROM runs WHERE length(id) = 32 ORDER BY number LIMIT 1 OFFSET 1)"


@pytest.fixture(autouse=True)
def signatures_checked(monkeypatch):
    """Three runs count as many. Gives the heads whose signature a long listing checked."""
    checked, open_signed = [], checked_heads.open_signed
    monkeypatch.setattr(summaries, "MANY_RUNS", 3)
    monkeypatch.setattr(checked_heads, "WORTH_SAVING", 3)
    monkeypatch.setattr(checked_heads, "open_signed", lambda h: checked.append(h) or open_signed(h))
    return checked


def fill():
    shapes = [([], True), ([STEP], True), ([RunInterrupted()], True), ([RunInterrupted()], False)]
    with closing(open_store()) as store:
        for events, closes in [*shapes, ([], False)]:
            recorder = Recorder.open(store, signing_key(), "agent", 'é\x1b"\U0001f600')
            for event in events:
                recorder.append(event)
            recorder.close() if closes else recorder.commit()
    shutil.rmtree(home_folder() / "writers")  # so that no lock decides a run's state


def states():
    """Also checks the whole listing against each run's own summary."""
    printed = sakshi("runs", "--json").stdout
    with closing(open_store()) as store:
        alone = [summaries.summarise(store, run) for run in store.runs()]
    fields = [{name: getattr(each, name) for name in each.__struct_fields__} for each in alone]
    assert printed == json.dumps(fields, indent=2) + "\n"
    return [each.state for each in alone]


def test_each_signature_is_checked_once(each_store, signatures_checked):
    assert states() == []
    fill()
    assert states() == states() == STATES
    assert len(signatures_checked) == len(STATES)


def other_signature(head):
    return encode(replace(decode_head(head), signature=bytes(64)))


@pytest.mark.parametrize(
    "damage",
    [
        f"UPDATE runs SET head = other_signature(head) WHERE number = {SECOND}",
        f"UPDATE runs SET head = x'00' WHERE number = {SECOND}",
        f"UPDATE runs SET head = (SELECT head FROM runs ORDER BY -number) WHERE number = {SECOND}",
        f"UPDATE runs SET size = -9223372036854775808 WHERE number = {SECOND}",
        f"UPDATE records SET record = x'00' WHERE run = {SECOND} AND position = 0",
        f"UPDATE records SET record = x'00' WHERE run = {SECOND} AND position = 1",
        f"UPDATE vault SET openings = x'00' WHERE run = {SECOND} AND position = 0",
        f"DELETE FROM records WHERE run = {SECOND}",
    ],
)
def test_damage_shows_in_a_run_that_was_listed_before(home, damage):
    fill()
    assert states() == STATES
    with closing(sqlite3.connect(home / "store.sqlite")) as db, db:
        db.create_function("other_signature", 1, other_signature)
        db.execute(damage)
    assert states() == states() == [*STATES[:3], "damaged", STATES[4]]


def test_a_bad_signature_is_never_remembered(home):
    fill()
    with closing(sqlite3.connect(home / "store.sqlite")) as db, db:
        db.create_function("other_signature", 1, other_signature)
        db.execute(f"UPDATE runs SET head = other_signature(head) WHERE number = {SECOND}")
    assert states()[3] == states()[3] == "damaged"
    assert (home / checked_heads.FILE_NAME).stat().st_size == 4 * 32


@pytest.mark.parametrize("spoil", [lambda path: path.write_bytes(b"x" * 99), lambda p: p.mkdir()])
def test_a_spoilt_memory_costs_only_time(home, signatures_checked, spoil):
    fill()
    spoil(home / checked_heads.FILE_NAME)
    assert states() == STATES
    assert len(signatures_checked) == len(STATES)


def test_listing_makes_no_home(home, move_home, monkeypatch):
    fill()
    elsewhere = move_home()
    monkeypatch.setenv("SAKSHI_STORE", str(home))
    assert states() == STATES
    assert not elsewhere.exists()


def test_a_bulk_read_that_fails_hides_no_run(monkeypatch):
    def failing(store, places):
        yield from entries_at(store, places[:3])
        raise StoreError("The file is damaged.")

    fill()
    entries_at = SqliteStore.entries_at
    monkeypatch.setattr(SqliteStore, "entries_at", failing)
    assert states() == STATES
