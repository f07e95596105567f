"""The engine's threads. The caller is one of them, and the others sleep between passes."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

from sakshi.adapters.models.machine_code import exchange_mode, ieee_floats
from sakshi.adapters.system.cores import usable_cores
from sakshi.pipeline.errors import ModelError

Result = TypeVar("Result")

_MOST_BY_DEFAULT = 8
"""Generation is bound by memory, which a few cores saturate."""
_NAP = 50e-6


def default_threads() -> int:
    return min(usable_cores(), _MOST_BY_DEFAULT)


class Threads:
    """The scheduler's `ThreadTeam`."""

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
        try:
            with ieee_floats():
                drain()
        finally:
            wait(started := [helper for helper in helpers if not helper.cancel()])
        for helper in started:
            helper.result()
        return [results[number] for number in range(len(tasks))]

    def close(self) -> None:
        self._closed = True
        self._pool.shutdown(cancel_futures=True)


def _persist(part: Callable[[], int]) -> None:
    while not part():
        time.sleep(_NAP)  # the thread that we wait for has lost its core, and may get this one
