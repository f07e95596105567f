"""A local model. The exact engine decodes all open conversations in one batch."""

import asyncio
from collections.abc import Callable

from sakshi.adapters.models.conversions import exact_of, prepare, recorded_name, takes_tools
from sakshi.adapters.models.local import LoadedModel, load_model
from sakshi.adapters.targets.config import TargetConfig
from sakshi.adapters.targets.target import Answered, Ask, CallFailed, Traits
from sakshi.pipeline.content import Request, Usage
from sakshi.pipeline.engine.jobs import Generation
from sakshi.pipeline.engine.passes import FRUGAL
from sakshi.pipeline.errors import ModelError


class LocalTarget:
    def __init__(
        self, config: TargetConfig, progress: Callable[[str], None], lent: LoadedModel | None = None
    ) -> None:
        """`lent` is the config's model if that is loaded already, and is then left open."""
        name, self._lent = config.model or "", lent
        self._model = lent or load_model(
            name,
            backend=config.backend,
            threads=config.threads,
            drafts=config.drafts,
            progress=progress,
        )
        self._batch = self._model.batch(FRUGAL)
        self._waiting: set[asyncio.Future[Generation | ModelError]] = set()
        exact, tools = exact_of(self._model), takes_tools(self._model)
        self.traits = Traits(name=recorded_name(name), exact=exact, tools=tools)

    def conversation(self) -> Ask:
        return self._ask

    async def close(self) -> None:
        self._waiting.clear()
        if not self._lent:
            self._model.close()

    async def _ask(self, preamble: bytes, request: Request) -> Answered:
        loop = asyncio.get_running_loop()
        done: asyncio.Future[Generation | ModelError] = loop.create_future()
        try:
            prepared = prepare(self._model, preamble, request)
            self._batch.add(done, prepared.job)
        except ModelError as error:
            raise CallFailed("rejected", str(error)) from None
        if not self._waiting:
            loop.call_soon(self._advance)
        self._waiting.add(done)
        try:
            outcome = await done
        finally:
            self._batch.cancel(done)  # if the scan gave up on it
        if isinstance(outcome, ModelError):
            raise CallFailed("rejected", str(outcome))
        usage = Usage(len(prepared.job.prompt), len(outcome.tokens))
        return Answered(*prepared.result(outcome)[:3], usage=usage)

    def _advance(self) -> None:
        """One step, on the event loop: it has nothing else to do, and a step is short."""
        self._waiting -= {done for done in self._waiting if done.cancelled()}
        if not self._waiting:
            return
        try:
            finished = dict(self._batch.advance())
        except Exception as error:
            for done in self._waiting:
                self._batch.cancel(done)
                if not done.done():
                    done.set_exception(error)
            self._waiting.clear()
            return
        for done in self._waiting.intersection(finished):
            self._waiting.remove(done)
            if not done.done():
                done.set_result(finished[done])
        if self._waiting:
            asyncio.get_running_loop().call_soon(self._advance)
