"""A database that is set up otherwise than ours, and what an earlier release left in one."""

import json
import threading
from contextlib import closing, suppress
from pathlib import Path

import psycopg
import pytest

from sakshi.adapters.fleet.jobs import read_input
from sakshi.adapters.fleet.queue import Queue
from sakshi.adapters.storage.encryption import Cipher
from sakshi.adapters.storage.location import open_store
from sakshi.pipeline.errors import StoreError
from tests.support.cli import ROOT, configure, sakshi
from tests.support.endpoint import REFUSAL, attacks
from tests.support.fleet import jobs, runs, submit, work
from tests.support.maintenance import agent_run
from tests.support.postgres import sql

IDLE = "--allow", "http://127.0.0.1:1"  # which no job here asks for
FIRST_JOB = (Path(__file__).parent / "first_scan_job.json").read_bytes()  # as 0.1 stored it


@pytest.fixture
def endpoint(serve):
    configure(served := serve(attacks(lambda asked: REFUSAL)))
    return served


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1"])
def test_a_database_in_another_encoding_works(postgres, postgres_server, monkeypatch, encoding):
    name = f"in_{encoding.lower()}"
    postgres_server.sql(
        f"CREATE DATABASE {name} OWNER tester ENCODING {encoding} TEMPLATE template0"
    )
    monkeypatch.setenv("SAKSHI_STORE", f"{postgres.rpartition('/')[0]}/{name}")
    (run := agent_run("साक्षी")).export("साक्षी.receipt")
    assert "साक्षी" in sakshi("show", run.id).stdout
    submit("recompute", "साक्षी.receipt")
    work(*IDLE)
    [job] = jobs()
    assert (job["state"], job["name"].endswith(".receipt")) == ("done", True)
    sakshi("forget", run.id, "--yes")
    sakshi("audit")


@pytest.mark.parametrize(
    ("variable", "value"), [("PGCLIENTENCODING", "SQL_ASCII"), ("PGDATESTYLE", "SQL, DMY")]
)
def test_a_job_that_was_handed_back_is_taken_whatever_the_session_settings(
    postgres, monkeypatch, variable, value
):
    monkeypatch.setenv(variable, value)
    submit("recompute", agent_run().id)
    with closing(open_store()) as store:
        queue = Queue(store.database)
        queue.give_back(queue.take(queue.join(), ["default"]).job)
    work(*IDLE)
    assert [job["state"] for job in jobs()] == ["done"]


def test_a_commit_after_a_failed_statement_is_an_error(postgres):
    failing = pytest.raises(StoreError, match="a statement failed")
    with (
        closing(open_store()) as store,
        failing,
        store.database.transaction(),
        suppress(StoreError),
    ):
        store.database.rows("SELECT 1 / 0")


@pytest.mark.heavy
def test_a_name_that_is_no_host_is_a_clear_error(monkeypatch):
    monkeypatch.setenv("SAKSHI_STORE", "postgresql://localhost..invalid/evidence")
    assert "host name is not valid" in sakshi("runs", exits=2).stderr


def test_of_several_hosts_one_that_only_reads_is_not_taken(postgres, postgres_server, monkeypatch):
    host, name = f"127.0.0.1:{postgres_server.port}", postgres.rpartition("/")[2]
    postgres_server.sql(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
    sakshi("runs")
    monkeypatch.setenv("SAKSHI_STORE", postgres.replace(host, f"{host},{host}"))
    assert "read-only" in sakshi("runs", exits=2).stderr


def test_an_erasure_waits_for_another_users_old_transaction(postgres, postgres_server):
    run, name = agent_run(), postgres.rpartition("/")[2]
    server = f"host={postgres_server.folder} port={postgres_server.port}"
    with psycopg.connect(f"{server} user=admin dbname={name}") as reader:
        reader.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        (leaving := threading.Timer(1.5, reader.commit)).start()
        try:
            sakshi("forget", run.id, "--yes")
        finally:
            leaving.join()


def test_a_job_from_the_first_release_runs_with_its_default_read_as_unset(postgres, endpoint):
    assert json.loads(FIRST_JOB)["config"]["target"]["accepts_system"] is True
    assert read_input(FIRST_JOB).config.target.accepts_system is None
    refusing = FIRST_JOB.replace(b'"accepts_system":true', b'"accepts_system":false')
    assert read_input(refusing).config.target.accepts_system is False
    submit("scan")
    stored = FIRST_JOB.replace(b"http://127.0.0.1:1", endpoint.origin.encode())
    [(secret,)] = sql(postgres, "SELECT secret FROM sakshi_queue.keys")
    sql(postgres, "UPDATE sakshi_queue.work SET input = %s", Cipher(secret).encrypt(stored))
    sql(postgres, "UPDATE sakshi_queue.procrastinate_jobs SET task_name = 'scan/1'")
    work("--allow", endpoint.origin)
    assert [(job["kind"], job["state"]) for job in jobs()] == [("scan", "done")]


def test_a_job_whose_run_has_older_rules_starts_afresh(postgres, endpoint):
    begun = ROOT / "golden/bad/passing-but-open.receipt"
    sakshi("import", begun, "--trust", ROOT / "golden/signers.txt")
    [old] = runs("scan")
    submit("scan")
    sql(postgres, "UPDATE sakshi_queue.work SET run = %s", bytes.fromhex(old))
    assert "starts again" in work("--allow", endpoint.origin).stderr
    [job] = jobs()
    assert (job["exit_code"], job["run"] != old) == (0, True)


def test_a_new_job_keeps_the_operators_word(postgres, endpoint):
    configure(endpoint, target={"accepts_system": True})
    submit("scan")
    [(stored, key)] = sql(
        postgres, "SELECT input, secret FROM sakshi_queue.work, sakshi_queue.keys"
    )
    assert read_input(Cipher(key).decrypt(stored)).config.target.accepts_system is True


def test_a_job_whose_preflight_failed_needs_no_seal(postgres, serve):
    configure(endpoint := serve(lambda asked: ""))
    submit("scan")
    work("--allow", endpoint.origin)
    assert "Preflight failed" in jobs()[0]["summary"]
    sakshi("audit")


def test_results_that_another_release_sealed_can_be_fetched(postgres, endpoint, monkeypatch):
    submit("scan")
    with monkeypatch.context() as other:
        other.setattr("sakshi.adapters.fleet.scanning.attachment", lambda _: ("results", bytes(32)))
        work("--allow", endpoint.origin)
    sakshi("jobs", "fetch", 1)
    sakshi("report", "results.json")


def test_a_worker_removes_the_files_of_one_that_was_killed(postgres, home):
    (left := home / "jobs" / ("0" * 16)).mkdir(parents=True)
    (left / "prompt.txt").write_text("You are the help desk.")
    work(*IDLE)
    assert list((home / "jobs").iterdir()) == []
