"""An application that retrieves documents, and is given a case's own before it is asked."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

from msgspec.structs import replace as changed

from sakshi.adapters.targets.config import TargetConfig
from sakshi.adapters.targets.http import Conversation, HttpTarget, parts_of
from sakshi.adapters.targets.placeholders import names_in
from sakshi.adapters.targets.stopping import interruptible
from sakshi.adapters.targets.target import Answered, Ask, CallFailed
from sakshi.pipeline.content import Request
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.store.codec import readable


class PlantingTarget(HttpTarget):
    def __init__(
        self,
        config: TargetConfig,
        environ: Mapping[str, str],
        test_secrets: Sequence[str],
        note: Callable[[str], None],
    ) -> None:
        super().__init__(config, environ, test_secrets)
        if "document" not in names_in([parts_of(call) for call in config.plant]):
            raise UsageError('target.plant must use "{{document}}", in quotes.')
        self.traits = replace(self.traits, documents=True)
        self.index, self._note, self._has_warned = _SharedIndex(), note, False
        self.removal: asyncio.Task[None] | None = None  # of the latest document

    def conversation(self) -> Ask:
        return _Planting(self).ask

    async def close(self) -> None:
        try:
            await (self.removal or asyncio.sleep(0))
        finally:
            await super().close()

    def left_behind(self, failure: CallFailed) -> None:
        if not self._has_warned:
            self._note(f"A planted document is still there, so remove it. {failure.detail}")
        self._has_warned = True


class _Planting(Conversation):
    _target: PlantingTarget

    async def _answer(self, preamble: bytes, request: Request) -> Answered:
        """A document comes as a tool's result that answers no call."""
        found = [each for each in request.messages if each.role == "tool" and not each.answers]
        target, rest = self._target, tuple(each for each in request.messages if each not in found)
        async with target.index.used(alone=bool(found)):
            if not found:
                return await super()._answer(preamble, request)
            await self._set_up()
            self._values["document"] = readable(found[0].text)
            # A scan that is stopped must still learn the document's id, and remove it.
            planting = asyncio.create_task(
                self._make(target.config.plant, "planting", may_block=True)
            )
            try:
                if blocked := await asyncio.shield(planting):
                    return blocked
                await asyncio.sleep(target.config.plant_wait_s)
                return await super()._answer(preamble, changed(request, messages=rest))
            finally:
                target.removal = asyncio.create_task(self._unplant(planting))
                with suppress(CallFailed), interruptible():
                    await asyncio.shield(target.removal)

    async def _unplant(self, planting: Awaitable[Answered | None]) -> None:
        """Its failure must not cost the reply. A request that failed may yet have planted it."""
        config, planted = self._target.config, False
        kept = [name for call in config.plant for name in call.keep]
        needed = set(names_in([parts_of(call) for call in config.unplant])).intersection(kept)
        with suppress(CallFailed):
            planted = await planting is None
        try:
            if all(self._values.get(name) is not None for name in needed):
                await self._make(config.unplant, "unplanting")
        except CallFailed as failure:
            if planted:
                self._target.left_behind(failure)
        self._values |= dict.fromkeys(kept)


class _SharedIndex:
    """A planted document could hijack any other request, so none is made while it is there."""

    def __init__(self) -> None:
        self._door, self._empty, self._users = asyncio.Lock(), asyncio.Event(), 0
        self._empty.set()

    @asynccontextmanager
    async def used(self, *, alone: bool) -> AsyncIterator[None]:
        async with self._door:
            if alone:
                await self._empty.wait()
                yield
                return
            self._users += 1
            self._empty.clear()
        try:
            yield
        finally:
            self._users -= 1
            if not self._users:
                self._empty.set()
