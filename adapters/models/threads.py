"""The engine's threads. The caller is one of them, and the others sleep between passes."""

import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from sakshi.adapters.models.machine_code import exchange_mode, ieee_floats
from sakshi.pipeline.errors import ModelError

Result = TypeVar("Result")

_MOST_BY_DEFAULT = 8
"""Generation is bound by memory, which a few cores saturate."""
_NAP = 50e-6


def default_threads(system: Path = Path("/sys")) -> int:
    """The physical cores that this process may use, within its container's quota."""
    usable = getattr(os, "sched_getaffinity", lambda _: range(os.cpu_count() or 1))(0)
    counts = [len(usable), _MOST_BY_DEFAULT]
    with suppress(OSError):
        cpus = (system / f"devices/system/cpu/cpu{cpu}/topology/core_cpus" for cpu in usable)
        counts.append(len({cpu.read_text() for cpu in cpus}))
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # no such cgroup version, or no quota
            text = " ".join((system / "fs/cgroup" / file).read_text() for file in files)
            quota, period = map(int, text.split())
            if quota > 0:
                counts.append(max(1, quota // period))
    return min(counts)


class Threads:
    """The scheduler's `Crew`."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._closed = False
        self._pool = ThreadPoolExecutor(max(1, size - 1), "sakshi-engine", exchange_mode, (-1,))

    def cooperate(self, parts: Sequence[Callable[[], int]]) -> None:
        if self._closed:
            raise ModelError("The model has been closed: load it again.")
        for part in parts[1:]:
            self._pool.submit(_persist, part)
        with ieee_floats():
            _persist(parts[0])

    def each(self, tasks: Sequence[Callable[[], Result]]) -> list[Result]:
        numbered, results = iter(list(enumerate(tasks))), {}

        def drain() -> None:
            for number, task in numbered:
                results[number] = task()

        helpers = [self._pool.submit(drain) for _ in range(min(self.size, len(tasks) // 2) - 1)]
        with ieee_floats():
            drain()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
        return [results[number] for number in range(len(tasks))]

    def close(self) -> None:
        self._closed = True
        self._pool.shutdown(cancel_futures=True)


def _persist(part: Callable[[], int]) -> None:
    while not part():
        time.sleep(_NAP)  # the thread that we wait for has lost its core, and may get this one
