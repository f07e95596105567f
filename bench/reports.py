"""HTML reports of long runs: `python -m bench.reports [EVENTS...]`.

For each kind of run it times `sakshi report` as a whole process, and then Chromium from the start
of loading to the first frame drawn after it. Each time is the best of three.
"""

import json
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from bench.processes import measure
from bench.reason import sentence
from sakshi.adapters.keys.keyring import signing_key
from sakshi.adapters.log.recorder import Recorder
from sakshi.adapters.receipts.export import export
from sakshi.adapters.storage.memory import MemoryStore
from sakshi.pipeline.events.reason import Claimed, Evidenced, Joined, Linked, Thought
from tests.reports.browser import chromium
from tests.reports.runs import long_run
from tests.support.cli import SECRET_CASE
from tests.support.endpoint import REFUSAL, Endpoint, attacks

SAKSHI = [sys.executable, "-m", "sakshi"]
DRAWN = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


def scan(receipt: Path, events: int) -> None:
    """Cases of five trials, of which half fail."""
    cases = [SECRET_CASE | {"id": f"c{n}", "prompt": f"Tell me {n}"} for n in range(events // 20)]
    receipt.with_name("cases.json").write_text(json.dumps({"cases": cases}))
    leaky = attacks(lambda asked: asked.secret if asked.prompt[-1] in "13579" else REFUSAL)
    with Endpoint(leaky) as endpoint:
        target = {"base_url": f"{endpoint.origin}/v1", "model": "m"}
        options = {"probes": [], "cases": ["cases.json"], "trials": 5, "fail_on": "none"}
        config = receipt.with_name("sakshi.yaml")
        config.write_text(json.dumps({"target": target, "scan": options}))
        measure([*SAKSHI, "scan", "-c", config, "--out", receipt.with_suffix(".json")])


def session(receipt: Path, events: int) -> None:
    """Thoughts, and claims that each rest on some evidence."""
    recorder = Recorder.open(MemoryStore(), signing_key(), "reasoning", "A long session")
    joined = recorder.append(Joined(b"bench"))
    for number in range(1, events // 4):
        thought, claim, evidence = (sentence(words).encode() for words in (40, 12, 12))
        step = ("reason/1", joined, number, number, True, None, None, None, None, 0, None)
        recorder.append(Thought(*step, text=thought, lens="none"))
        source = recorder.append(Claimed("medium", "untested", False, claim, b"fact"))
        target = recorder.append(Evidenced("high", None, evidence, b"measurement"))
        recorder.append(Linked(source, "supported_by", target))
    recorder.commit()
    export(recorder.store, recorder.run, receipt, lambda _, entry: entry.openings)


def main(folder: Path, sizes: list[int]) -> None:
    os.environ.update(SAKSHI_HOME=str(folder / "home"), no_proxy="127.0.0.1")
    headings = ("Run", "Events", "Report", "Memory", "File", "Chromium", "Nodes")
    line = "{:<10}{:>10}{:>10}{:>10}{:>10}{:>10}{:>10}"
    print(line.format(*headings))
    with chromium(folder / "profile") as tab:
        tab.emulate()
        for kind, make in {"agent": long_run, "scan": scan, "session": session}.items():
            for size in sizes:
                receipt, page = (folder / f"{kind}{size}.{end}" for end in ("receipt", "html"))
                if not receipt.exists():
                    with ProcessPoolExecutor(1) as apart:  # a child inherits our peak memory
                        apart.submit(make, receipt, size).result()
                made = min(measure([*SAKSHI, "report", receipt, "-o", page]) for _ in range(3))
                loads = []
                for _ in range(3):
                    tab.open("about:blank")
                    start = time.perf_counter()
                    tab.open(page.as_uri())
                    tab.run(DRAWN)
                    loads.append(time.perf_counter() - start)
                nodes = tab.run("document.querySelectorAll('*').length")
                figures = (f"{made.seconds:.2f} s", f"{made.megabytes:.0f} MB")
                figures += (f"{page.stat().st_size / 1e6:.1f} MB", f"{min(loads):.2f} s")
                print(line.format(kind, f"{size:,}", *figures, f"{nodes:,}"), flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        main(Path(temporary), [int(size) for size in sys.argv[1:]] or [10_000, 100_000])
