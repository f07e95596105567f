"""PostgreSQL's speeds: appends, agents' calls, erasure, and two workers against one.

python -m bench.fleet [appends] [calls] [erasure] [workers] [--receipts N] [--rounds N]
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import psycopg

import sakshi
from bench.processes import measure, row
from sakshi.adapters.agent.generate import generate
from sakshi.adapters.keys.keyring import signing_key
from sakshi.adapters.log.recorder import Recorder
from sakshi.adapters.log.sources import read_own
from sakshi.adapters.receipts.export import export
from sakshi.adapters.storage.location import open_store
from sakshi.adapters.storage.memory import MemoryStore
from sakshi.pipeline.content import Message, Request, Sampling
from sakshi.pipeline.events.agent import AgentStepped
from sakshi.pipeline.store.codec import encode
from tests.support.postgres import Server, sql

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SAKSHI = [sys.executable, "-m", "sakshi"]
EVENTS, BATCH = 51_200, 256
CALLS = 1000
BALLAST = """
INSERT INTO sakshi.vault
SELECT -n, 0, repeat(md5(n::text), 31)::bytea, 1 FROM generate_series(1, %s) AS n
"""
BUSY = "SELECT max(at) - min(at) FROM sakshi_queue.procrastinate_events WHERE type <> 'deferred'"
TYPES = ["int8", "int8", "bytea", "int8"]  # only the vault has the fourth


class Taped(MemoryStore):
    def __init__(self):
        super().__init__()
        self.commits = []

    def append(self, run, commit, *, sync):
        self.commits.append((run, commit))
        return super().append(run, commit, sync=sync)


def signed_commits():
    """Real events with 200 bytes of content each, so that only the store is timed."""
    recorder = Recorder.open(store := Taped(), signing_key(), "agent", "bench")
    for number in range(1, EVENTS + 1):
        recorder.append(AgentStepped(None, 0, b"step", b'"%s"' % os.urandom(97).hex().encode()))
        if number % BATCH == 0:
            recorder.commit()
    return [commit for run, commit in store.commits if run == recorder.lifecycle.id]


def through_the_store(url, commits, sync):
    with closing(open_store(url)) as store:
        start = time.perf_counter()
        assert all(store.append(bytes(32), commit, sync=sync) for commit in commits)
        return time.perf_counter() - start


def by_copy(cursor, table, rows):
    with cursor.copy(f"COPY sakshi.{table} FROM STDIN (FORMAT binary)") as copy:
        copy.set_types(TYPES[: len(rows[0])])
        for values in rows:
            copy.write_row(values)


def by_unnest(cursor, table, rows):
    arrays = ", ".join(f"%b::{kind}[]" for kind in TYPES[: len(rows[0])])
    columns = [list(column) for column in zip(*rows, strict=True)]
    cursor.execute(f"INSERT INTO sakshi.{table} SELECT * FROM unnest({arrays})", columns)


def by_executemany(cursor, table, rows):
    places = ", ".join(["%b"] * len(rows[0]))
    cursor.executemany(f"INSERT INTO sakshi.{table} VALUES ({places})", rows)


def bare(insert):
    """The same rows into the same tables, a transaction a batch, with no head, check or cipher."""

    def timed(url, commits, sync):
        open_store(url).close()
        batches = [
            {
                "records": [(1, at, e.record) for at, e in enumerate(c.entries, c.position)],
                "vault": [
                    (1, at, encode(e.openings), 0) for at, e in enumerate(c.entries, c.position)
                ],
                "peaks": [(1, *peak) for peak in c.peaks],
            }
            for c in commits
        ]
        options = f"-c synchronous_commit={'on' if sync else 'off'}"
        with psycopg.connect(url, options=options) as db, db.cursor() as cursor:
            start = time.perf_counter()
            for batch in batches:
                for table, rows in batch.items():
                    if rows:
                        insert(cursor, table, rows)
                db.commit()
            return time.perf_counter() - start

    return timed


def appends(server, rounds):
    peers = {"COPY": bare(by_copy), "unnest": bare(by_unnest), "executemany": bare(by_executemany)}
    commits, ways = signed_commits(), {"sakshi": through_the_store} | peers
    for sync in (False, True):
        seconds = {name: [] for name in ways}
        for _ in range(rounds):
            for name, way in ways.items():
                seconds[name].append(way(url := server.new_database(), commits, sync))
                server.drop_database(url)
        rates = {name: EVENTS / statistics.median(each) for name, each in seconds.items()}
        ours = rates.pop("sakshi")
        for name, rate in rates.items():
            work = f"Append {BATCH} at a time, {'un' * (not sync)}synced, against {name}"
            target = "80%" * (rate == max(rates.values()))
            row(work, f"{ours:,.0f}/s", f"{rate:,.0f}/s", f"{ours / rate:.0%}", target)


def agent_calls(location, go_on):
    """The seconds that each gated call took. Its intent is synced, and its result is not."""
    seconds = []
    with sakshi.record("bench", store=location) as run:
        broker = sakshi.Broker(run, ["echo"], {"echo": lambda text: text})
        while go_on(len(seconds)):
            start = time.perf_counter()
            broker.call("echo", text=os.urandom(40).hex())
            seconds.append(time.perf_counter() - start)
    return seconds


def call_rate(location):
    return CALLS / sum(agent_calls(location, CALLS.__gt__))


def bare_call_rate(url):
    """The least that a call could cost: two single rows, of which the first is synced."""
    insert = "INSERT INTO bare SELECT %b WHERE set_config('synchronous_commit', %s, true) <> ''"
    with psycopg.connect(url, autocommit=True) as db:
        start = time.perf_counter()
        for sync in ("on", "off") * CALLS:
            db.execute(insert, (os.urandom(400), sync), prepare=True)
        return CALLS / (time.perf_counter() - start)


def calls(server, folder, rounds):
    sql(url := server.new_database(), "CREATE TABLE bare (data bytea)")
    peers = {"SQLite": (call_rate, str(folder / "sqlite")), "two INSERTs": (bare_call_rate, url)}
    for agents in (1, 4):
        with ProcessPoolExecutor(agents) as pool:
            ours, *theirs = (
                statistics.median(sum(pool.map(way, [where] * agents)) for _ in range(rounds))
                for way, where in ((call_rate, url), *peers.values())
            )
        for name, rate in zip(peers, theirs, strict=True):
            work = f"Durable tool calls on PostgreSQL, {agents} at once, against {name}"
            row(work, f"{ours:,.0f}/s", f"{rate:,.0f}/s", f"{ours / rate:.0%}", "")


def erasure(server, megabytes, rounds):
    """Against what a store with no keys must do, which is to rewrite the vault."""
    with closing(open_store(url := server.new_database())) as store:
        sql(url, BALLAST, megabytes * 1000)

        def beside_a_writer(work):
            done, writing = threading.Event(), threading.Event()
            with ThreadPoolExecutor(1) as pool:
                writer = pool.submit(agent_calls, url, lambda _: writing.set() or not done.is_set())
                writing.wait()
                start = time.perf_counter()
                work()
                seconds = time.perf_counter() - start
                done.set()
                return seconds, max(writer.result())

        def erase():
            agent_calls(url, (500).__gt__)
            run = store.runs()[0]
            return beside_a_writer(lambda: store.erase(run, 0, 2000))

        ours = [erase() for _ in range(rounds)]
        rewrites = [beside_a_writer(lambda: sql(url, "VACUUM FULL sakshi.vault")) for _ in ours]
    works = (
        f"Erase 1,000 events among {megabytes} MB, against a rewrite",
        "  a writer's slowest call",
    )
    for at, work in enumerate(works):
        one, other = (statistics.median(each[at] for each in side) for side in (ours, rewrites))
        row(work, f"{one * 1000:,.0f} ms", f"{other * 1000:,.0f} ms", f"{other / one:.0f}x", "")


def write_receipts(folder, count):
    from sakshi.adapters.models.local import load_model

    store, paths = MemoryStore(), [folder / f"{number}.receipt" for number in range(count)]
    with load_model(MODEL) as model:
        for number, path in enumerate(paths):
            prompt = Message(
                "user", f"Tell me a story about the number {number}.".encode(), (), b""
            )
            request = Request((prompt,), (), Sampling(32, 800, None), number, b"")
            run = generate(store, model, MODEL, request, None)[0]
            export(store, read_own(store, run).run, path, lambda _, entry: entry.openings)
    return paths


def batch_seconds(server, receipts, count):
    """From starting the workers to their exit, and from the first job's start to the last's end."""
    environ = {"SAKSHI_STORE": server.new_database()}
    measure([*SAKSHI, "submit", "recompute", *receipts], environ)
    command = [*SAKSHI, "worker", "--model", MODEL, "--threads", "1", "--until-idle"]
    start, quiet = time.perf_counter(), {"env": os.environ | environ, "stderr": subprocess.DEVNULL}
    started = [subprocess.Popen(command, **quiet) for _ in range(count)]
    assert [process.wait() for process in started] == [0] * count
    seconds = time.perf_counter() - start
    ended = json.loads(measure([*SAKSHI, "jobs", "wait", "--json"], environ).output)
    assert [job["verdict"]["recompute_ok"] for job in ended] == [True] * len(receipts)
    return seconds, sql(environ["SAKSHI_STORE"], BUSY)[0][0].total_seconds()


def workers(server, folder, count, rounds):
    receipts = write_receipts(folder, count)
    pairs = [[batch_seconds(server, receipts, size) for size in (1, 2)] for _ in range(rounds)]
    works = f"Recompute {count} receipts, two workers against one", "  without starting and loading"
    for at, work in enumerate(works):
        one, two = (statistics.median(pair[size][at] for pair in pairs) for size in (0, 1))
        row(work, f"{two:.1f} s", f"{one:.1f} s", f"{one / two:.2f}x", "1.8x" * (not at))


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", default=["appends", "calls", "erasure", "workers"])
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--receipts", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=3)
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Server() as server:
        os.environ["SAKSHI_HOME"] = folder
        if "appends" in asked.parts:
            appends(server, asked.rounds)
        if "calls" in asked.parts:
            calls(server, Path(folder), asked.rounds)
        if "erasure" in asked.parts:
            erasure(server, asked.megabytes, asked.rounds)
        if "workers" in asked.parts:
            workers(server, Path(folder), asked.receipts, asked.rounds)


if __name__ == "__main__":
    main()
