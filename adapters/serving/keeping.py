"""Keeping a server's run stored and sealed, without making its clients wait."""

import asyncio
import time
from collections.abc import Callable

from sakshi.adapters.agent.recording import Recording
from sakshi.adapters.serving.notes import note_if_read
from sakshi.pipeline.errors import SakshiError


class DelayedSave:
    """Events that come close together share one commit."""

    def __init__(self, run: Recording, within_s: float) -> None:
        self._run, self._within_s = run, within_s
        self._timer: asyncio.TimerHandle | None = None

    def soon(self) -> None:
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(self._within_s, self._save)

    def cancel(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _save(self) -> None:
        self._timer = None
        self._run.save()


class PeriodicSeal:
    def __init__(self, run: Recording, seal: Callable[[], None], every_s: float) -> None:
        self._run, self._seal, self._every_s = run, seal, every_s
        self._sealed, self._due = 0, time.monotonic() + every_s

    async def if_due(self) -> None:
        if (
            time.monotonic() >= self._due
            and (size := self._run.recorder.run.chain.size) > self._sealed
        ):
            try:
                await asyncio.to_thread(self._seal)
                self._sealed = size
            except SakshiError as error:
                note_if_read(f"sakshi: {error}")
            self._due = time.monotonic() + self._every_s
