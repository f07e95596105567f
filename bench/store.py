"""Whether a full store is slower than an empty one: `python -m bench.store [FOLDER]`.

The full store has 10,000 agent runs of 1,000 events each, written through the recorder, ten runs at
a time. That takes some minutes and 3 GB. Give a folder to keep it for the next time.
"""

import os
import statistics
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from bench.processes import measure, row
from sakshi.adapters.keys.keyring import signing_key
from sakshi.adapters.log import checked_heads
from sakshi.adapters.log.recorder import Recorder
from sakshi.adapters.log.sources import find_run, read_own
from sakshi.adapters.storage.location import open_store
from sakshi.adapters.system.home import home_folder
from sakshi.pipeline.events.agent import AgentStepped

RUNS, EVENTS, AT_ONCE = 10_000, 1000, 10
ROUNDS = 9


def add_steps(recorder: Recorder, count: int) -> None:
    for _ in range(count):
        recorder.append(AgentStepped(None, 0, b"step", os.urandom(40).hex().encode()))


def fill(folder: Path, runs: int) -> None:
    with closing(open_store(str(folder))) as store:
        key, stored = signing_key(), len(store.runs())
        for first in range(stored, runs, AT_ONCE):
            numbers = range(first, min(first + AT_ONCE, runs))
            recorders = [Recorder.open(store, key, "agent", f"run {n}") for n in numbers]
            for recorder in recorders * 4:
                add_steps(recorder, EVENTS // 4)
                recorder.commit()
            for recorder in recorders:
                recorder.close()


def timed(work, times: int) -> float:
    start = time.perf_counter()
    for _ in range(times):
        work()
    return (time.perf_counter() - start) / times


def one_round(folder: Path) -> dict[str, float]:
    key, environ = signing_key(), {"SAKSHI_STORE": str(folder)}

    def command(*arguments: str) -> float:
        return measure([sys.executable, "-m", "sakshi", *arguments], environ).seconds

    def append(count: int, sync: bool) -> None:
        add_steps(recorder, count)
        recorder.commit(sync=sync)

    def start_and_close() -> None:
        with closing(open_store(str(folder))) as fresh:
            Recorder.open(fresh, key, "agent", "empty").close()

    def open_oldest() -> None:
        with closing(open_store(str(folder))) as fresh:
            read_own(fresh, find_run(fresh, oldest))

    with closing(open_store(str(folder))) as store:
        oldest = store.runs()[-1].hex()[:12]
        (home_folder() / checked_heads.FILE_NAME).unlink(missing_ok=True)
        listing = {
            "List: `sakshi runs`": command("runs"),
            "List: `sakshi runs --json`, the first time": command("runs", "--json"),
            "List: the same, with its signatures remembered": command("runs", "--json"),
        }
        recorder = Recorder.open(store, key, "agent", "timed")
        appending = {
            "Append an event, committed": timed(lambda: append(1, False), 1000),
            "Append an event, synced": timed(lambda: append(1, True), 200),
            "Append 256 events in one commit": timed(lambda: append(256, False), 20),
        }
        recorder.close()
        opening = {
            "Open the store, start a run and close it": timed(start_and_close, 10),
            "Open the store, find and verify a run": timed(open_oldest, 10),
            "Open: `sakshi verify RUN`": command("verify", oldest),
            "Erase: `sakshi forget RUN`": command("forget", recorder.lifecycle.id.hex(), "--yes"),
        }
    return appending | listing | opening


def main(kept: str | None = None) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(kept or scratch)
        os.environ["SAKSHI_HOME"] = str(home)
        fill(home / "full", RUNS)
        rounds = []
        for _ in range(ROUNDS):
            with tempfile.TemporaryDirectory(dir=home) as empty:
                fill(Path(empty), 1)  # so that there is a run to open
                rounds.append((one_round(home / "full"), one_round(Path(empty))))
    row("A store of 10 million events in 10,000 runs", "full", "empty", "ratio", "target")
    for work in rounds[0][0]:
        full, bare = (statistics.median(r[side][work] for r in rounds) for side in (0, 1))
        times = (f"{seconds * 1e3:,.2f} ms" for seconds in (full, bare))
        row(work, *times, f"{full / bare:.2f}x", "" if work.startswith("Erase") else "1.5x")


if __name__ == "__main__":
    main(*sys.argv[1:])
