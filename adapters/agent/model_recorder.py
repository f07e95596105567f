"""Recording calls to a model."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from sakshi.adapters.agent.call_context import cause, inside, lane
from sakshi.adapters.agent.values import error_to_json
from sakshi.adapters.system.credentials import settings_secrets
from sakshi.adapters.system.masking import Masker, environment_masker
from sakshi.adapters.targets.target import Answered
from sakshi.pipeline.content import Request
from sakshi.pipeline.events.model import ModelFailed, ModelReplied, ModelRequested

if TYPE_CHECKING:
    from sakshi.adapters.agent.recording import Recording


class LiveModelRecorder:
    def __init__(self, run: "Recording", model: int, *, exact: bool) -> None:
        self._run, self._model, self._exact = run, model, exact
        self._mask = Masker() if exact else run.mask  # or its replies could not be recomputed

    def call(
        self, request: Request, execute: Callable[[], Answered], settings: object = None
    ) -> Answered:
        with self._requested(request, settings) as call:
            answered = execute()
            self._end(ModelReplied(call, *answered))
        return self._proposed(call, answered)

    async def acall(
        self, request: Request, execute: Callable[[], Awaitable[Answered]], settings: object = None
    ) -> Answered:
        with self._requested(request, settings) as call:
            answered = await execute()
            self._end(ModelReplied(call, *answered))
        return self._proposed(call, answered)

    def _proposed(self, call: int, answered: Answered) -> Answered:
        if self._exact:
            self._run.proposed.add(call, cause(self._run), answered.reply)
        return answered

    @contextmanager
    def _requested(self, request: Request, settings: object) -> Iterator[int]:
        run = self._run
        run.check_open()
        kept = self._mask.content(request)
        call = run.recorder.append(ModelRequested(self._model, cause(run), lane(), kept))
        run.save()
        try:
            with inside(run, call):
                yield call
        except BaseException as error:
            mask = environment_masker().including(settings_secrets(settings))
            failed, detail = isinstance(error, Exception), mask.data(error_to_json(error))
            self._end(ModelFailed(call, "rejected" if failed else "interrupted", detail))
            raise

    def _end(self, event: ModelReplied | ModelFailed) -> None:
        recorder, event = self._run.recorder, self._mask.content(event)
        with recorder.lock:
            if event.call in recorder.run.calls.open:
                recorder.append(event)
        self._run.save()
