"""Where in the agent a call comes from: which thread or task, and inside which tool."""

import asyncio
import threading
from contextvars import ContextVar
from itertools import count
from weakref import WeakKeyDictionary

# The run and the tool call that is executing here. What a tool itself does is not replayed.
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
    inside = INSIDE.get()
    return inside[1] if inside and inside[0] is run else None
