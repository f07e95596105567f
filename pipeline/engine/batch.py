"""Generating many replies at once."""

from collections.abc import Hashable

from sakshi.pipeline.engine.jobs import Generation, Job
from sakshi.pipeline.engine.reply import ActiveReply, Backend, ModelInfo, NoMemoryError
from sakshi.pipeline.errors import ModelError


class Batch:
    """Jobs that advance together and share their common prefixes. For one thread at a time."""

    def __init__(self, model: ModelInfo, scheduler: Backend) -> None:
        self._model, self._scheduler = model, scheduler
        self._replies: dict[Hashable, ActiveReply] = {}

    def __len__(self) -> int:
        """The jobs that `advance` has yet to return."""
        return len(self._replies)

    def add(self, key: Hashable, job: Job) -> None:
        if key in self._replies:
            raise ModelError(f"The batch already has a job with the key {key!r}.")
        if fault := self._model.fault_in(job):
            raise ModelError(fault)
        self._replies[key] = reply = ActiveReply(self._model, job)
        self._scheduler.add(reply)

    def cancel(self, key: Hashable) -> None:
        """Drop a job, if it is still here. What was computed of it stays cached."""
        if (reply := self._replies.pop(key, None)) is not None:
            self._scheduler.cancel(reply)

    def advance(self) -> list[tuple[Hashable, Generation | ModelError]]:
        """Run one pass, and return the jobs that it ended, each with its reply or its own error.

        After an exception the jobs are still here, to be advanced again or cancelled.
        """
        try:
            self._scheduler.step()
        except NoMemoryError as error:
            error.reply.outcome = str(error)
        ended = [(key, r.outcome) for key, r in self._replies.items() if r.outcome is not None]
        for key, _ in ended:
            del self._replies[key]
        return [(key, ModelError(end) if isinstance(end, str) else end) for key, end in ended]

    def so_far(self, key: Hashable, start: int = 0) -> tuple[int, ...]:
        """The tokens of a job that has not ended, from `start` on. A pass may add several."""
        return tuple(self._replies[key].chosen[start:])
