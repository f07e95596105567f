"""Verifying a receipt from a file, beside vitnify: `python -m bench.verify`.

Both sides hold model calls with their content hashed, not disclosed. Each runs in a process of its
own, and the clock covers reading the file and verifying it, but not imports. sakshi checks a large
receipt's chain in a second process, whose start is on the clock, so it is also timed on one core.
"""

import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from bench.processes import measure, row

ROUNDS = 5


def write_ours(path: str, events: str, disclose: str) -> None:
    from sakshi.adapters.keys.keyring import signing_key
    from sakshi.adapters.log.recorder import Recorder
    from sakshi.adapters.storage.location import open_store
    from sakshi.pipeline.content import Request, Sampling, message, text_reply
    from sakshi.pipeline.events.model import ModelDeclared, ModelReplied, ModelRequested

    recorder = Recorder.open(open_store(), signing_key(), "generate", "bench")
    model = recorder.append(ModelDeclared(None))
    while recorder.run.chain.size < int(events):
        asked = (message("user", os.urandom(100).hex().encode()),)
        call = recorder.append(
            ModelRequested(model, None, 0, Request(asked, (), Sampling(64, 0, None), 0, b""))
        )
        recorder.append(ModelReplied(call, "stop", text_reply(os.urandom(100).hex().encode())))
        if call % 512 == 0:
            recorder.commit()
    recorder.close()
    options = ["--disclose", "all"] * (disclose == "all")
    measure(
        [
            sys.executable,
            "-m",
            "sakshi",
            "export",
            recorder.lifecycle.id.hex(),
            "-o",
            path,
            *options,
        ]
    )


def write_theirs(path: str, events: str) -> None:
    from dataclasses import asdict

    from vitnify.certificate import gen_ed25519, issue_certificate
    from vitnify.events import EventLog

    log = EventLog()
    for _ in range(int(events)):
        log.append_llm_call(os.urandom(32).hex(), [], 0, os.urandom(32).hex())
    certificate, _ = issue_certificate("bench", [], log, priv=gen_ed25519()[0])
    Path(path).write_text(
        json.dumps({"certificate": asdict(certificate), "log": [asdict(e) for e in log.events]})
    )


def verify_ours(path: str) -> None:
    from sakshi import verify

    start = time.perf_counter()
    verdict = verify(path)
    assert verdict.ok, verdict
    print(verdict.events / (time.perf_counter() - start))


def verify_on_one_core(path: str) -> None:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    verify_ours(path)


def verify_theirs(path: str) -> None:
    from vitnify.certificate import ExecutionCertificate, verify_authorized
    from vitnify.events import Event, EventLog

    start = time.perf_counter()
    receipt = json.loads(Path(path).read_text())
    certificate = ExecutionCertificate(**receipt["certificate"])
    log = EventLog.from_events([Event(**event) for event in receipt["log"]])
    assert verify_authorized(certificate, log, pinned_pubkeys=[certificate.pubkey])["ok"]
    print(len(log.events) / (time.perf_counter() - start))


def apart(work, *arguments):
    return measure([sys.executable, "-m", "bench.verify", work.__name__, *arguments])


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SAKSHI_HOME"] = folder
        bare, full, million, theirs = (
            f"{folder}/{n}" for n in ("bare", "full", "million", "theirs")
        )
        apart(write_ours, bare, 100_000, "none")
        apart(write_ours, full, 100_000, "all")
        apart(write_ours, million, 1_000_000, "none")
        apart(write_theirs, theirs, 100_000)
        runners = [(verify_ours, bare), (verify_ours, full), (verify_theirs, theirs)]
        runners.append((verify_on_one_core, bare))
        rounds = [[apart(*runner) for runner in runners] for _ in range(ROUNDS)]
        large = apart(verify_ours, million)
    ours, disclosed, peer, alone = (
        statistics.median(float(m.output) for m in r) for r in zip(*rounds, strict=True)
    )
    row("Verify", "sakshi", "vitnify", "ratio", "target")
    row("100,000 events", f"{ours:,.0f}/s", f"{peer:,.0f}/s", f"{ours / peer:.2f}x", "3x")
    row("The same, on one core", f"{alone:,.0f}/s", f"{peer:,.0f}/s", f"{alone / peer:.2f}x")
    row("100,000 events, all content disclosed and checked", f"{disclosed:,.0f}/s")
    row("A million events", f"{float(large.output):,.0f}/s")
    peaks = (f"{rounds[0][side].megabytes:.0f} MB" for side in (0, 2))
    row("Peak memory of the largest process, 100,000 events", *peaks)
    row("The same, a million events", f"{large.megabytes:.0f} MB", target="under 100 MB")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:]) if sys.argv[1:] else main()
