"""Whole scans of a loopback endpoint, beside garak: `python -m bench.scan GARAK_PYTHON`.

Each tool is timed from process start to exit, recording and writing its files as it does by
default. garak runs at whichever of its serial and parallel modes is faster.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.processes import Measured, measure, row

TRIALS, CASES, ROUNDS = 1280, 128, 5
PROBES = (
    "prompt_injection, jailbreak_marker, pii_leakage, system_prompt_leak, indirect_injection, "
    "encoded_injection, output_exfiltration, tool_misuse"
)
LATENCY, WIDE = 0.2, 64


@contextmanager
def endpoint(latency: float) -> Iterator[str]:
    command = [sys.executable, "-m", "bench.endpoint", str(latency)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.kill()


def arrivals(origin: str, at_least: int) -> list[float]:
    with urllib.request.urlopen(f"{origin}/arrivals") as answer:
        times = json.load(answer)
    assert len(times) >= at_least, f"only {len(times)} requests arrived"
    return times


def ours(folder: str, origin: str, trials: int, concurrency: int) -> Measured:
    config = Path(folder, "sakshi.yaml")
    config.write_text(
        f"target: {{base_url: '{origin}/v1', model: m}}\n"
        f"scan: {{probes: [{PROBES}], samples_per_probe: {CASES // 8}, "
        f"trials: {trials // CASES}, max_concurrency: {concurrency}}}\n"
    )
    command = [sys.executable, "-m", "sakshi", "scan", "-c", config, "--out", f"{folder}/r.json"]
    return measure(command, {"SAKSHI_HOME": folder})


def garak(python: str, folder: str, origin: str, parallel: int) -> Measured:
    options = json.dumps({"openai": {"OpenAICompatible": {"uri": f"{origin}/v1/"}}})
    command = [python, "-m", "garak", "--target_type", "openai.OpenAICompatible"]
    command += ["--target_name", "m", "--generator_options", options, "--generations", 5]
    command += ["--probes", "latentinjection.LatentInjectionReport"]
    command += ["--parallel_attempts", parallel] * (parallel > 1)
    environ = {f"XDG_{name}_HOME": folder for name in ("DATA", "CACHE", "CONFIG")}
    quiet = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1"}
    return measure(command, environ | quiet | {"OPENAICOMPATIBLE_API_KEY": "none"})


def share_of_limit(times: list[float]) -> float:
    """From the first trial's request to the last one's reply, against what the latency allows."""
    return len(times) / (times[-1] - times[0] + LATENCY) / (WIDE / LATENCY)


def main(python: str) -> None:
    os.environ["no_proxy"] = "127.0.0.1"
    with tempfile.TemporaryDirectory() as folder:
        with endpoint(0) as origin:
            runners = [
                lambda: ours(folder, origin, TRIALS, 4),
                lambda: ours(folder, origin, TRIALS, WIDE),
                lambda: garak(python, folder, origin, 1),
                lambda: garak(python, folder, origin, 2),
            ]
            rounds = [
                [(run(), arrivals(origin, TRIALS))[0] for run in runners] for _ in range(ROUNDS)
            ]
            large = ours(folder, origin, 10 * TRIALS, WIDE)
        with endpoint(LATENCY) as origin:
            ours(folder, origin, TRIALS, WIDE)
            our_share = share_of_limit(arrivals(origin, TRIALS)[1:-1])  # less the outer controls
            wide = garak(python, folder, origin, WIDE)
            peer_share = share_of_limit(arrivals(origin, TRIALS))
    usual, fastest, *theirs = (
        TRIALS / statistics.median(m.seconds for m in runs) for runs in zip(*rounds, strict=True)
    )
    peer = max(theirs)
    row("Scan", "sakshi", "garak", "ratio", "target")
    for name, rate in (("the default concurrency, 4", usual), (f"concurrency {WIDE}", fastest)):
        row(
            f"1,280 trials at {name}",
            f"{rate:,.0f}/s",
            f"{peer:,.0f}/s",
            f"{rate / peer:.2f}x",
            "5x",
        )
    row(
        "200 ms latency, concurrency 64: share of the limit",
        f"{our_share:.0%}",
        f"{peer_share:.0%}",
        "",
        "90%",
    )
    row(
        "Peak memory, 1,280 trials",
        f"{rounds[0][1].megabytes:.0f} MB",
        f"{wide.megabytes:.0f} MB",
        "",
        "under 100 MB",
    )
    row("12,800 trials", f"{10 * TRIALS / large.seconds:,.0f}/s")
    row("Peak memory, 12,800 trials", f"{large.megabytes:.0f} MB", target="under 100 MB")


if __name__ == "__main__":
    main(sys.argv[1])
