"""Where in the agent a call comes from: which thread or task, and inside which tool."""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from weakref import WeakKeyDictionary

# The run and the call that is executing here. What a call itself does is not replayed.
INSIDE: ContextVar[tuple[object, int] | None] = ContextVar("inside", default=None)

_numbers = count()
_tasks: WeakKeyDictionary[asyncio.Task[object], int] = WeakKeyDictionary()


class _Thread(threading.local):
    def __init__(self) -> None:
        self.lane = next(_numbers)


_thread = _Thread()


def lane() -> int:
    """A number for the current task, or else the current thread."""
    task = asyncio.current_task() if asyncio._get_running_loop() else None
    if task is None:
        return _thread.lane
    if task not in _tasks:
        _tasks[task] = next(_numbers)
    return _tasks[task]


def cause(run: object) -> int | None:
    within = INSIDE.get()
    return within[1] if within and within[0] is run else None


@contextmanager
def inside(run: object, position: int) -> Iterator[None]:
    token = INSIDE.set((run, position))
    try:
        yield
    finally:
        INSIDE.reset(token)
