"""Times, as microseconds since 1970. They label events, and never order them."""

import sys
import time
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

_EPOCH = datetime(1970, 1, 1)


class Uptime(NamedTuple):
    """Two with the same `boot` are at least as far apart as they say, whatever the clock did."""

    boot: bytes
    elapsed: int


def now() -> int:
    microseconds = time.time_ns() // 1000
    return microseconds if microseconds > 0 else 0


def uptime() -> Uptime:
    """It goes on while the machine sleeps. Where a boot has no id, the machine's name stands in."""
    import socket
    from hashlib import sha256

    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_bytes()
    except OSError:
        boot = socket.gethostname().encode(errors="replace")
    if sys.platform == "linux":
        elapsed = time.clock_gettime_ns(time.CLOCK_BOOTTIME)
    elif sys.platform == "darwin":
        elapsed = time.clock_gettime_ns(time.CLOCK_MONOTONIC)
    else:
        elapsed = time.monotonic_ns()
    return Uptime(sha256(boot).digest()[:16], elapsed // 1000)


def iso(microseconds: int) -> str:
    return (_EPOCH + timedelta(microseconds=microseconds)).isoformat(timespec="seconds") + "Z"
