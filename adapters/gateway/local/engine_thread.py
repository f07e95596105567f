"""The thread that runs the engine's passes, for all of the server's requests at once."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from queue import SimpleQueue

from sakshi.adapters.models.local import LoadedModel
from sakshi.pipeline.engine.jobs import Generation, Job
from sakshi.pipeline.errors import ModelError

# Sending tokens takes a core from the pass that is running, so they go in bunches.
_SEND_EVERY_S = 0.05


class RunningJob:
    """One job, as its request sees it. Only its event loop changes this."""

    def __init__(self, job: Job, *, is_streamed: bool) -> None:
        self.job, self.is_streamed = job, is_streamed
        self.loop = asyncio.get_running_loop()
        self._tokens: list[int] = []
        self._outcome: Generation | ModelError | None = None
        self._changed = asyncio.Event()

    def receive(self, news: Sequence[int] | Generation | ModelError) -> None:
        if isinstance(news, Generation | ModelError):
            self._outcome = news
        else:
            self._tokens += news
        self._changed.set()

    async def next(self) -> list[int] | Generation:
        """The tokens since the last call, or at the end the whole reply."""
        await self._changed.wait()
        self._changed.clear()
        if isinstance(self._outcome, ModelError):
            raise self._outcome
        tokens, self._tokens = self._tokens, []
        return self._outcome or tokens


News = list[tuple[RunningJob, Sequence[int] | Generation | ModelError]]


class EngineThread:
    def __init__(self, model: LoadedModel) -> None:
        self._model, self._batch = model, model.batch()
        self._inbox: SimpleQueue[tuple[RunningJob, bool] | None] = SimpleQueue()  # whether to run
        self._sent: dict[RunningJob, int] = {}  # how many tokens, for each job in the batch
        self._sent_at = 0.0
        self._thread = threading.Thread(target=self._run, name="sakshi-passes", daemon=True)
        self._thread.start()

    @asynccontextmanager
    async def running(self, job: Job, *, is_streamed: bool) -> AsyncIterator[RunningJob]:
        """Leaving early cancels the job."""
        self._inbox.put((running := RunningJob(job, is_streamed=is_streamed), True))
        try:
            yield running
        finally:
            self._inbox.put((running, False))

    async def close(self) -> None:
        self._inbox.put(None)
        await asyncio.to_thread(self._thread.join)

    def _run(self) -> None:
        while True:
            try:
                while not (self._sent and self._inbox.empty()):
                    if (order := self._inbox.get()) is None:
                        return
                    self._obey(*order)
                news = self._advance()
            except Exception as error:  # such as a lack of memory. The server goes on.
                why = (
                    str(error) if isinstance(error, ModelError) else f"The engine failed: {error!r}"
                )
                news = [(running, ModelError(why)) for running in self._sent]
                self._sent, self._batch = {}, self._model.batch()
            if news:
                news[0][0].loop.call_soon_threadsafe(_deliver, news)

    def _obey(self, running: RunningJob, is_wanted: bool) -> None:
        if is_wanted:
            self._sent[running] = 0
            self._batch.add(running, running.job)
        elif self._sent.pop(running, None) is not None:
            self._batch.cancel(running)

    def _advance(self) -> News:
        news: News = []
        for key, outcome in self._batch.advance():
            assert isinstance(key, RunningJob)
            del self._sent[key]
            news.append((key, outcome))
        if is_due := (now := time.monotonic()) - self._sent_at >= _SEND_EVERY_S:
            self._sent_at = now
        for running, sent in self._sent.items():
            is_awaited = running.is_streamed and (is_due or not sent)
            if is_awaited and (tokens := self._batch.so_far(running, sent)):
                self._sent[running] += len(tokens)
                news.append((running, tokens))
        return news


def _deliver(news: News) -> None:
    for running, each in news:
        running.receive(each)
