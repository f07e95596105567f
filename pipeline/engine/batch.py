"""Generating many replies at once."""

from collections.abc import Hashable

from sakshi.pipeline.engine.jobs import Generation, Job
from sakshi.pipeline.engine.reply import Model, Reply
from sakshi.pipeline.engine.scheduler import Scheduler
from sakshi.pipeline.errors import ModelError


class Batch:
    """Jobs that advance together and share their common prefixes. For one thread at a time."""

    def __init__(self, model: Model, scheduler: Scheduler) -> None:
        self._model, self._scheduler = model, scheduler
        self._keys: dict[Reply, Hashable] = {}

    def __len__(self) -> int:
        """The jobs that `advance` has yet to return."""
        return len(self._keys)

    def add(self, key: Hashable, job: Job) -> None:
        if fault := self._model.fault_in(job):
            raise ModelError(fault)
        reply = Reply(self._model, job)
        self._keys[reply] = key
        self._scheduler.add(reply)

    def advance(self) -> list[tuple[Hashable, Generation]]:
        """Run one pass, and return the jobs that it finished.

        A job on which the model overflows is dropped with a ModelError. The others can go on.
        """
        self._scheduler.step()
        finished: dict[Reply, Generation] = {}
        for reply in self._keys:
            if isinstance(reply.outcome, str):
                del self._keys[reply]
                raise ModelError(reply.outcome)
            if reply.outcome is not None:
                finished[reply] = reply.outcome
        return [(self._keys.pop(reply), generation) for reply, generation in finished.items()]
