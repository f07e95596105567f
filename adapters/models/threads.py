"""The engine's threads. The caller is one of them, and the others sleep between passes.

A pass pushes Python out of the CPU's caches, which makes futures and context managers slow enough
to show in a small model's speed. So this uses a bare queue.
"""

import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from queue import SimpleQueue
from typing import TypeAlias

from sakshi.adapters.models.machine_code import exchange_mode
from sakshi.adapters.system.cores import usable_cores
from sakshi.pipeline.errors import ModelError

Work: TypeAlias = SimpleQueue[Callable[[], None] | None]

_MOST_BY_DEFAULT = 8
"""Generation is bound by memory, which a few cores saturate."""
_NAP = 50e-6


def default_threads() -> int:
    return min(usable_cores(), _MOST_BY_DEFAULT)


class Threads:
    """The scheduler's `ThreadTeam`."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._work: Work = SimpleQueue()
        self._helpers = [
            threading.Thread(target=_serve, args=[self._work], name="sakshi-engine", daemon=True)
            for _ in range(size - 1)
        ]
        self._stop = weakref.finalize(self, self._work.put, None)
        for helper in self._helpers:
            helper.start()

    def cooperate(self, parts: Sequence[Callable[[], int]]) -> None:
        if not self._stop.alive:
            raise ModelError("The model has been closed: load it again.")
        for part in parts[1:]:
            self._work.put(partial(_persist, part))
        previous = exchange_mode(-1)
        try:
            _persist(parts[0])
        finally:
            exchange_mode(previous)

    def each(self, tasks: Sequence[Callable[[], object]]) -> None:
        left = iter(tasks)
        errors: list[BaseException] = []

        def assist(busy: threading.Lock) -> None:
            with busy:
                try:
                    for task in left:
                        task()
                except BaseException as error:
                    errors.append(error)

        locks = [threading.Lock() for _ in range(min(self.size, len(tasks) // 2) - 1)]
        previous = exchange_mode(-1)
        try:
            for busy in locks:
                self._work.put(partial(assist, busy))
            for task in left:
                task()
        finally:
            exchange_mode(previous)
            deque(left, 0)  # so that a helper that comes later finds nothing to do
            for busy in locks:
                with busy:
                    pass
        if errors:
            raise errors[0]

    def close(self) -> None:
        self._stop()
        for helper in self._helpers:
            if helper is not threading.current_thread():  # a finaliser may run on any thread
                helper.join()


def _serve(work: Work) -> None:
    exchange_mode(-1)
    while task := work.get():
        task()
        del task  # it holds a batch's memory
    work.put(None)  # for the next thread


def _persist(part: Callable[[], int]) -> None:
    while not part():
        time.sleep(_NAP)  # the thread that we wait for has lost its core, and may get this one
