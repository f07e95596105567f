"""Answering a replay's parallel calls in the order in which they ended when recorded.

Each answer waits for those before it. That gives threads and tasks their recorded schedule, and
shows when an agent now waits for one thing before another that used to come first.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator

from sakshi.adapters.agent.recorded_calls import RecordedCall, RecordedCalls, difference

PATIENCE_S = 2.0  # beyond twice what the recorded agent took to get there
_POLL_S = 0.001


class ReplayOrder:
    def __init__(self, script: RecordedCalls) -> None:
        self._script = script
        answerable = [
            recorded
            for recorded in script.recorded_calls
            if recorded.ended_at and not recorded.cancelled
        ]
        self._queue = sorted(answerable, key=lambda recorded: recorded.ended_at)
        self._repeats = Counter(recorded.action for recorded in script.recorded_calls)
        self._next = 0

    def wait(self, recorded: RecordedCall) -> None:
        if asyncio._get_running_loop() is None:  # blocking a loop would stop the tasks waited for
            for pause in self._pauses(recorded):
                time.sleep(pause)
        recorded.answered = True

    async def wait_on_loop(self, recorded: RecordedCall) -> None:
        try:
            await asyncio.sleep(0)
            for pause in self._pauses(recorded):
                await asyncio.sleep(pause)
        finally:
            recorded.answered = True

    def _pauses(self, recorded: RecordedCall) -> Iterator[float]:
        waited_for, deadline = None, 0.0
        while (at := self._first_unanswered()) is not None:
            ahead = self._queue[at]
            if ahead.ended_at >= recorded.ended_at:
                break
            if self._script.divergence:
                raise self._script.divergence
            if ahead is not waited_for:
                took = (
                    ahead.time - self._queue[at - 1].time if at else ahead.time - self._script.start
                )
                waited_for, deadline = ahead, time.monotonic() + PATIENCE_S + 2 * max(took, 0) / 1e6
            if time.monotonic() > deadline:
                # Of equal acts, this lane may have been dealt another's, which proves nothing.
                if ahead.ended_at < recorded.position and self._repeats[recorded.action] == 1:
                    raise self._script.diverge(
                        str(difference(ahead.position, ahead.action, recorded.action)),
                        ahead.position,
                    )
                return
            yield _POLL_S
        if waited_for:
            yield _POLL_S  # the lane just answered gets to act on its answer first

    def _first_unanswered(self) -> int | None:
        at = self._next
        while at < len(self._queue) and self._queue[at].answered:
            at += 1
        self._next = at
        return at if at < len(self._queue) else None
