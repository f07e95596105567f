"""Reading what had come of a reply when its scan was stopped.

A stop cancels each task. Within `noting_stops`, a wait that is `interruptible` fails instead, as if
the connection broke, so the adapter returns what it has. The caller must then end its task.
"""

from asyncio import CancelledError
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from sakshi.adapters.targets.target import CallFailed


@dataclass
class Stop:
    came: bool = False


_current: ContextVar[Stop | None] = ContextVar("stop", default=None)


@contextmanager
def noting_stops(stop: Stop) -> Iterator[None]:
    token = _current.set(stop)
    try:
        yield
    finally:
        _current.reset(token)


@contextmanager
def interruptible() -> Iterator[None]:
    try:
        yield
    except CancelledError:
        if (stop := _current.get()) is None:
            raise
        stop.came = True
        raise CallFailed("interrupted", "The scan was stopped.") from None
