"""What the PostgreSQL store does when the connection, the server or its disk fails."""

import itertools
import shutil
from contextlib import closing, contextmanager, suppress

import pytest

import sakshi as sk
from sakshi.adapters.keys.keyring import signing_key
from sakshi.adapters.log.erasure.forget import forget
from sakshi.adapters.storage import database
from sakshi.adapters.storage.location import open_store
from sakshi.adapters.storage.postgres_schema import key_table
from sakshi.pipeline.events.ledger import LedgerErased
from tests.support.cli import sakshi
from tests.support.maintenance import agent_run, with_content
from tests.support.postgres import Relay, sql
from tests.support.reasoning import User

FULL_AT = """
CREATE SEQUENCE sakshi.writes MINVALUE 0;
CREATE FUNCTION sakshi.refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    IF nextval('sakshi.writes') >= {} THEN RAISE disk_full USING MESSAGE = 'No space left'; END IF;
    RETURN NEW;
END $$;
CREATE TRIGGER refuse BEFORE INSERT ON sakshi.records FOR EACH ROW EXECUTE FUNCTION sakshi.refuse()
"""


@contextmanager
def disk_full_from(url, nth):
    """The server answers as it does when a table cannot grow, from the nth record on."""
    sql(url, FULL_AT.format(nth))
    try:
        yield
    finally:
        sql(url, "DROP FUNCTION sakshi.refuse CASCADE; DROP SEQUENCE sakshi.writes")


@contextmanager
def cutting(relay, *how, **then):
    relay.cut(*how, **then)
    try:
        yield
    finally:
        relay.stop_cutting()


def call_and_close(url, fault):
    """Whether they were refused. Either way the run ends whole, and no tool runs unrecorded."""
    run, effects, refused = sk.record("agent", store=url), [], False

    def act():
        with closing(open_store()) as other:
            effects.append(other.sizes()[bytes.fromhex(run.id)])

    broker = sk.Broker(run, ["act"], {"act": act})
    try:
        with fault(run.recorder.store):
            broker.call("act")
            run.close()
    except sk.StoreError:
        refused = True
    run.close()
    found = sk.verify(run.id)
    assert (found.ok, found.events) == (True, 5)
    assert effects == [3] or (refused and not effects)
    return refused


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("patient", [True, False])
def test_a_connection_lost_at_any_request_loses_and_repeats_nothing(
    postgres, monkeypatch, when, patient
):
    """A writer that runs out of patience is told so, and may try again later."""
    monkeypatch.setattr(database, "_PAUSE_S", 0)
    monkeypatch.setattr(database, "RECONNECT_S", 60 * patient)
    with Relay(postgres) as relay:
        for nth in itertools.count():
            refused = call_and_close(relay.url, lambda _, nth=nth: cutting(relay, when, nth))
            assert not (refused and patient)
            if not relay.was_cut:
                break
    assert nth > 3
    sakshi("audit")


@pytest.mark.slow
@pytest.mark.parametrize(("mode", "nth"), [("fast", 1), ("immediate", 1), ("immediate", 3)])
def test_a_restart_in_the_middle_of_a_call_is_waited_out(postgres_server, postgres, mode, nth):
    def restart(_):
        return cutting(relay, "after", nth, then=lambda: postgres_server.restart(mode))

    with Relay(postgres) as relay:
        assert not call_and_close(relay.url, restart) and relay.was_cut
    sakshi("audit")


def test_a_full_disk_at_any_record_runs_no_tool_unrecorded_and_loses_nothing(postgres):
    refusals = (
        call_and_close(postgres, lambda _, nth=nth: disk_full_from(postgres, nth))
        for nth in itertools.count()
    )
    assert len(list(itertools.takewhile(bool, refusals))) >= 4
    sakshi("audit")


def test_a_server_that_turns_read_only_refuses_the_call(postgres):
    @contextmanager
    def read_only(store):
        store.database.rows("SET default_transaction_read_only = on")
        try:
            yield
        finally:
            store.close()

    assert call_and_close(postgres, read_only)
    sakshi("audit")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("prlimit"), reason="It needs Linux's prlimit")
def test_a_server_that_cannot_write_its_log_crashes_and_is_waited_out(postgres_server, postgres):
    @contextmanager
    def no_file_grows(store):
        [(backend,)] = store.database.rows("SELECT pg_backend_pid()")
        postgres_server.forbid_writes(backend)
        yield

    assert not call_and_close(postgres, no_file_grows)
    assert "terminated by signal 6" in (postgres_server.folder / "log").read_text()
    sakshi("audit")


def test_a_thought_that_a_full_disk_refused_is_not_in_the_session(postgres):
    with closing((user := User()).connection):
        user.think("Before")
        with disk_full_from(postgres, 0), pytest.raises(sk.StoreError, match="No space left"):
            user.think("Refused")
        user.think("After")
        said = str(user.graph("transcript"))
    assert ("Before" in said, "Refused" in said, "After" in said) == (True, False, True)
    sakshi("audit")


@pytest.mark.slow
def test_an_erasure_cut_short_at_any_request_is_finished_and_loses_nothing_else(
    postgres_server, postgres, monkeypatch
):
    monkeypatch.setattr(database, "RECONNECT_S", 0)
    old_keys = []
    with Relay(postgres) as relay, closing(open_store()) as steady:
        for nth in itertools.count(0, 2):
            run = bytes.fromhex(agent_run().id)
            query = f"SELECT secret FROM {key_table(run)} ORDER BY run DESC LIMIT 1"
            old_keys += sql(postgres, query)[0]
            with (
                closing(open_store(relay.url)) as store,
                suppress(sk.StoreError),
                cutting(relay, "after", nth),
            ):
                store.erase(run, 2, 3)
            assert with_content(run.hex()) in ([0, 1, 2, 3], [0, 1, 3])
            forget(steady, signing_key(), [LedgerErased(run, 2, 3, "request")])
            assert with_content(run.hex()) == [0, 1, 3]
            if not relay.was_cut:
                break
    left = postgres_server.files_of(postgres)
    assert nth > 8 and not any(key in left for key in old_keys)
    sakshi("audit")
