"""Auditing a store, beside `verify` of one stored run: `python -m bench.audit`.

Each figure is a whole command, from start to exit. The target is the rate of `verify` on every
core, so the peer is as many `verify` commands at once as there are cores.
"""

import json
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

from bench.processes import measure, row
from sakshi.adapters.keys.keyring import signing_key
from sakshi.adapters.log.recorder import Recorder
from sakshi.adapters.storage.location import open_store
from sakshi.adapters.system.cores import usable_cores
from sakshi.pipeline.content import Request, Sampling, message, text_reply
from sakshi.pipeline.events.model import ModelDeclared, ModelReplied, ModelRequested

ROUNDS = 3
EVENTS = 1_000_000
SAKSHI = [sys.executable, "-m", "sakshi"]


def fill(folder, runs):
    os.environ["SAKSHI_STORE"] = folder
    store, key, ids = open_store(), signing_key(), []
    for _ in range(runs):
        recorder = Recorder.open(store, key, "generate", "bench")
        model = recorder.append(ModelDeclared(None))
        while recorder.run.chain.size < EVENTS // runs - 1:
            asked = (message("user", os.urandom(100).hex().encode()),)
            request = Request(asked, (), Sampling(64, 0, None), 0, b"")
            call = recorder.append(ModelRequested(model, None, 0, request))
            recorder.append(ModelReplied(call, "stop", text_reply(os.urandom(100).hex().encode())))
            if call % 512 == 0:
                recorder.commit()
        recorder.close()
        ids.append(recorder.lifecycle.id.hex())
    store.close()
    measure([*SAKSHI, "checkpoint"])
    return ids


def audited(folder):
    measured = measure([*SAKSHI, "audit", "--json"], {"SAKSHI_STORE": folder})
    verdict = json.loads(measured.output)
    events = verdict["events"] + sum(run["events"] for run in verdict["audit"]["runs"])
    return events / measured.seconds, measured.megabytes


def continued(folder):
    """The seconds of a whole audit, and of one that continues it when no run has changed."""
    environ, saved = {"SAKSHI_STORE": folder}, f"{folder}/last.audit"
    return [
        measure([*SAKSHI, "audit", way, saved], environ).seconds for way in ("--save", "--since")
    ]


def verified(folder, runs):
    def one(run):
        measured = measure([*SAKSHI, "verify", run, "--json"], {"SAKSHI_STORE": folder})
        return json.loads(measured.output)["events"]

    start = time.perf_counter()
    with ThreadPoolExecutor(len(runs)) as pool:
        return sum(pool.map(one, runs)) / (time.perf_counter() - start)


def main():
    cores = usable_cores()
    with tempfile.TemporaryDirectory() as home:
        os.environ["SAKSHI_HOME"] = home
        one_a_core = fill(f"{home}/peer", cores)
        stores = {runs: f"{home}/{runs}" for runs in (100, 10_000)}
        for runs, folder in stores.items():
            fill(folder, runs)
        rounds = [
            (verified(f"{home}/peer", one_a_core), *map(audited, stores.values()))
            for _ in range(ROUNDS)
        ]
        whole, since = continued(stores[10_000])
    peers, *ours = zip(*rounds, strict=True)
    peer = statistics.median(peers)
    row(f"Audit, {cores} cores", "audit", "verify on each", "ratio", "target")
    for runs, measured in zip(stores, ours, strict=True):
        rate, work = statistics.median(rate for rate, _ in measured), f"{EVENTS:,} events"
        row(
            f"{work} in {runs:,} runs",
            f"{rate:,.0f}/s",
            f"{peer:,.0f}/s",
            f"{rate / peer:.2f}x",
            "1x",
        )
        row("Peak memory of its largest process", f"{measured[0][1]:.0f} MB")
    work = "Continue an audit of 10,000 runs, against a whole one"
    row(work, f"{since:.1f} s", f"{whole:.1f} s", f"{whole / since:.1f}x")


if __name__ == "__main__":
    main()
