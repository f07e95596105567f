"""Gated calls, and their receipts, beside vitnify's redacting broker: `python -m bench.broker`."""

import json
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

from vitnify import capability, certificate, events, redact

import sakshi
from bench.processes import row
from bench.verify import apart, verify_on_one_core, verify_ours, verify_theirs

ROUNDS = 5
TEXT = "Refunds are given within thirty days of purchase, on sight of the receipt. " * 3
TOOLS = {"read_docs": lambda path: TEXT}


def seconds(work, *arguments) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def medians(*works) -> list[float]:
    rounds = [[seconds(work) for work in works] for _ in range(ROUNDS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def ours(calls: int, store: str | None, threads: int = 1) -> sakshi.Recording:
    def work(_):
        for number in range(calls // threads):
            broker.call("read_docs", path=f"docs/{number}.md")

    with sakshi.record("bench", store=store) as run, ThreadPoolExecutor(threads) as pool:
        broker = sakshi.Broker(run, TOOLS, TOOLS)
        list(pool.map(work, range(threads)))
    return run


def theirs(calls: int) -> capability.Broker:
    broker = capability.Broker(TOOLS, TOOLS, events.EventLog())
    for number in range(calls):
        broker.call("read_docs", f"docs/{number}.md")
    return broker


def bare_syncs(folder: str, count: int) -> None:
    """What the disk takes to make one small write durable, in a file that need not grow."""
    with Path(folder, "syncs").open("r+b", buffering=0) as file:
        for _ in range(count):
            file.write(bytes(400))
            os.fdatasync(file.fileno())


def certify(broker: capability.Broker):
    key = certificate.gen_ed25519()[0]
    return certificate.issue_certificate("bench", list(TOOLS), broker.log, priv=key)[0]


def calls(folder: str) -> None:
    mine, peer = (
        t / 20_000 * 1e6 for t in medians(lambda: ours(20_000, ":memory:"), lambda: theirs(20_000))
    )
    row(
        "A gated call, memory store",
        f"{mine:.0f} us",
        f"{peer:.0f} us",
        f"{peer / mine:.2f}x",
        "1x",
    )
    Path(folder, "syncs").write_bytes(bytes(1 << 20))
    works = lambda: ours(800, None), lambda: ours(800, None, 8), lambda: bare_syncs(folder, 800)
    alone, shared, sync = (t / 800 * 1e6 for t in medians(*works))
    row(
        f"A durable call, less one bare sync of {sync:.0f} us",
        f"{alone - sync:.0f} us",
        target="150 us",
    )
    row("A durable call, from 8 threads", f"{shared:.0f} us", target="shared syncs")


def verifying(folder: str) -> None:
    ours(100_000, ":memory:").export(f"{folder}/ours")
    broker = theirs(100_000)
    receipt = {
        "certificate": asdict(certify(broker)),
        "log": [asdict(e) for e in broker.log.events],
    }
    Path(folder, "theirs").write_text(json.dumps(receipt))
    runners = (verify_ours, "ours"), (verify_on_one_core, "ours"), (verify_theirs, "theirs")
    rounds = [[apart(work, f"{folder}/{name}") for work, name in runners] for _ in range(ROUNDS)]
    both, alone, peer = (
        statistics.median(float(m.output) for m in side) for side in zip(*rounds, strict=True)
    )
    for work, rate, target in (
        ("Verify 100,000 calls from a file", both, "2x"),
        ("The same, on one core", alone, ""),
    ):
        mine = rate / 2  # an intent and an outcome for each call
        row(work, f"{mine:,.0f}/s", f"{peer:,.0f}/s", f"{mine / peer:.2f}x", target)


def at_a_million(folder: str) -> None:
    run = sakshi.record("bench")
    run.durable = False  # filling it is not what is timed, so it need not sync half a million times
    broker = sakshi.Broker(run, TOOLS, TOOLS)
    for number in range(500_000):
        broker.call("read_docs", path=f"docs/{number}.md")
        if number % 1000 == 999:
            run.recorder.commit()
    run.seal()
    peer = theirs(1_000_000)
    for name, mine, other in (
        ("Seal", run.seal, lambda: certify(peer)),
        (
            "Disclose one event",
            lambda: run.disclose(333_333, f"{folder}/one"),
            lambda: redact.disclose(peer.log, peer.vault, 333_333),
        ),
    ):
        (quick,), slow = medians(mine), seconds(other)
        row(
            f"{name}, at a million events",
            f"{quick * 1e3:.1f} ms",
            f"{slow:.1f} s",
            f"{slow / quick:,.0f}x",
            "100x",
        )


if __name__ == "__main__":
    row("Broker", "sakshi", "vitnify", "ratio", "target")
    with tempfile.TemporaryDirectory() as home:
        os.environ["SAKSHI_HOME"] = home
        for part in (calls, verifying, at_a_million):
            if part.__name__ in sys.argv or len(sys.argv) == 1:
                part(home)
