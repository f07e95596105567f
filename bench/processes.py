"""Measuring whole processes, and printing what was measured beside its target."""

import os
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple


class Measured(NamedTuple):
    seconds: float
    megabytes: float  # peak resident memory of its largest process
    output: str
    processor_seconds: float  # of it and its children, which other work changes little


def measure(
    command: Sequence[object], environ: Mapping[str, str] | None = None, exit_code: int = 0
) -> Measured:
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)),
            stdout=output,
            stderr=output,
            env={**os.environ, **(environ or {})},
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start, status
        output.seek(0)
        text = output.read()
    if os.waitstatus_to_exitcode(status) != exit_code:
        raise SystemExit(f"{command} failed:\n{text[-2000:]}")
    return Measured(seconds, usage.ru_maxrss / 1024, text, usage.ru_utime + usage.ru_stime)


def row(work: str, ours: str, peer: str = "", result: str = "", target: str = "") -> None:
    print(f"{work:<52}{ours:>16}{peer:>16}{result:>9}  {target}", flush=True)
