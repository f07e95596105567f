"""Running a run's recorded calls through their model again."""

import re
from collections.abc import Callable
from contextlib import ExitStack
from typing import NamedTuple

from msgspec.structs import replace

from sakshi.adapters.log.sources import read_again
from sakshi.adapters.models.conversions import Prepared, exact_of, prepare
from sakshi.adapters.models.local import LoadedModel, load_model
from sakshi.adapters.receipts.decided_calls import DecidedCalls
from sakshi.pipeline.content import Reply
from sakshi.pipeline.engine.jobs import LLAMA_REGIME, REGIME, Generation
from sakshi.pipeline.engine.regimes import same_backend
from sakshi.pipeline.errors import ModelError, NoAnswerError
from sakshi.pipeline.events.model import (
    Conditions,
    Exact,
    Finish,
    ModelDeclared,
    ModelFailed,
    ModelReplied,
    ModelRequested,
)
from sakshi.pipeline.events.tool import ToolRequested
from sakshi.pipeline.replay import Problem, RunState
from sakshi.pipeline.store.checks import Check
from sakshi.pipeline.store.codec import readable
from sakshi.pipeline.verify.log import Intact, Source
from sakshi.pipeline.verify.served_calls import ServedCalls, is_served
from sakshi.pipeline.verify.verdict import Recomputed

Load = Callable[[str, Exact], LoadedModel]  # from a model's recorded name and digests
_BATCH = 128  # calls held at once, so that memory does not grow with the run
_REPORT_EVERY = 16
_GRAMMAR_LIBRARY = re.compile(rb"llguidance [0-9][0-9a-z.]{0,31}")
_WITHHELD = "the receipt withholds a prompt or reply. Export it again with `--disclose all`."


class _Call(NamedTuple):
    position: int
    prepared: Prepared
    generation: Generation
    finish: Finish
    reply: Reply


def recompute_run(
    source: Source,
    intact: Intact,
    name: str | None,
    threads: int | None,
    progress: Callable[[str], None],
) -> Recomputed:
    """With the model that `name` gives, or else the recorded name."""
    with ExitStack() as models:

        def load(recorded: str, exact: Exact) -> LoadedModel:
            conditions = exact.conditions
            backend, count = ("llama", conditions.threads) if conditions else ("exact", None)
            return models.enter_context(
                load_model(
                    name or recorded, backend=backend, threads=threads or count, progress=progress
                )
            )

        return recompute_with(source, intact, load, progress)


def recompute_with(
    source: Source, intact: Intact, load: Load, progress: Callable[[str], None]
) -> Recomputed:
    """A second pass, so that no model is fetched or run on behalf of a broken receipt."""
    calls = intact.run.calls
    if not calls.exact:
        hosted = "its model is hosted, so only the signer saw the replies."
        return Recomputed(obstacle=hosted if calls.hosted else "the run has no model reply.")
    again = _Pass(load, lambda done: progress(f"Recomputed {done} of {calls.exact} replies"))
    read_again(source, intact, again.watch)
    again.finish()
    return Recomputed(again.recomputed, again.problem, again.obstacle, again.unfinished)


class _Pass:
    def __init__(self, load: Load, report: Callable[[int], None]) -> None:
        self._load, self._report = load, report
        self._models: dict[int, LoadedModel | None] = {}
        self._requests: dict[int, ModelRequested] = {}
        self._waiting: dict[LoadedModel, list[_Call]] = {}
        self._served, self._decided = ServedCalls(), DecidedCalls()
        self._broker = RunState().broker  # as it was before the event
        self._first_hosted: int | None = None
        self._is_gateways = self._lacks_content = False
        self.recomputed = self.unfinished = 0
        self.problem: Problem | None = None
        self.obstacle: str | None = None

    def watch(self, run: RunState) -> None:
        position, models = run.chain.size - 1, run.calls.models
        match event := run.event:
            case ModelRequested():
                self._requests[position] = event
                if models[event.model].exact:
                    self._requested(position, event)
            case ModelFailed():
                is_local = bool(models[self._requests.pop(event.call).model].exact)
                self.unfinished += is_local and event.fault != "rejected"
                self._served.failed(event.call)
            case ModelReplied():
                asked = self._requests.pop(event.call)
                if models[asked.model].exact:
                    self._decided.replied(
                        event.call, event.reply.tool_calls if event.reply else None
                    )
                    if not self.problem:
                        self._take(position, asked, models[asked.model], event)
                else:
                    self._first_hosted = self._first_hosted or position
            case ToolRequested():
                self._tie(position, event)
        self._broker = run.broker

    def finish(self) -> None:
        self.flush()
        if self._is_gateways:
            self._check_nothing_is_apart()

    def _check_nothing_is_apart(self) -> None:
        """A local model's gateway has no other model, and decides each call of its replies."""
        if position := self._decided.first_untied:
            self._mismatch(position, "a tool call comes from no reply of the local model")
        if self._first_hosted:
            self._mismatch(self._first_hosted, "a reply does not come from the local model")
        if request := self._decided.first_undecided():
            why = f"the reply to event {request} has a tool call on which no decision is recorded."
            self.obstacle = self.obstacle or why

    def _requested(self, position: int, event: ModelRequested) -> None:
        self._decided.requested(position)
        if is_served(event):
            self._is_gateways = True
            self._served.requested(position, event)

    def _tie(self, position: int, event: ToolRequested) -> None:
        try:
            if fault := self._decided.fault_in(position, event, self._broker):
                self._mismatch(position, fault)
        except LookupError:
            self._withheld()

    def flush(self) -> None:
        for model, calls in self._waiting.items():
            differences = model.recompute((call.prepared.job, call.generation) for call in calls)
            for call, difference in zip(calls, differences, strict=True):
                self._conclude(model, call, difference)
                if self.problem:
                    break
        self._waiting = {}

    def _take(
        self, position: int, asked: ModelRequested, declared: ModelDeclared, event: ModelReplied
    ) -> None:
        request, reply, done = asked.request, event.reply, event.computation
        if is_from_gateway := event.call in self._served:
            try:
                request, reply = self._served.replied(event)
            except LookupError:
                request = None
            except (ValueError, RecursionError) as error:
                if not self._lacks_content:  # or it may name a response that is withheld
                    self._mismatch(position, f"the gateway cannot have served it: {error}")
                return
        if (
            request is None
            or reply is None
            or done is None
            or (preamble := declared.preamble) is None
        ):
            self._withheld()
            return
        if asked.model not in self._models:
            self._models[asked.model] = self._model_for(declared)
        if (model := self._models[asked.model]) is None:
            return
        assert declared.exact is not None
        try:
            prepared = prepare(model, preamble, request, declared.exact.regime)
        except NoAnswerError as error:
            self.obstacle = self.obstacle or str(error)
            return
        except ModelError as error:
            self._mismatch(position, f"the model cannot have taken its request. {error}")
            return
        generation = Generation(done.tokens, event.finish == "stop", done.digest)
        waiting = self._waiting.setdefault(model, [])
        prompt, counted = prepared.job.prompt, event.usage and event.usage.input
        is_left_out = is_from_gateway and not done.prompt and counted == len(prompt)
        if prompt != done.prompt and not is_left_out:
            self._mismatch(position, "its prompt's tokens do not match its request")
            return
        waiting.append(_Call(position, prepared, generation, event.finish, reply))
        if len(waiting) == _BATCH:
            self.flush()

    def _model_for(self, declared: ModelDeclared) -> LoadedModel | None:
        """The declared model. Having another is no sign of tampering, only an obstacle."""
        recorded = declared.exact
        assert recorded is not None
        try:
            if not same_backend(recorded.regime, LLAMA_REGIME if recorded.conditions else REGIME):
                raise ModelError(f"it was made under another regime, {recorded.regime!r}.")
            model = self._load(declared.identity.name if declared.identity else "", recorded)
            for part in ("weights", "tokenizer"):
                ours, theirs = getattr(exact_of(model), part), getattr(recorded, part)
                if ours != theirs:
                    raise ModelError(
                        f"it was made with other {part} ({theirs.hex()[:12]}) than this model has "
                        f"({ours.hex()[:12]}). Name the right model with --model."
                    )
            if recorded.conditions and model.conditions:
                _compare(recorded.conditions, model.conditions)
        except ModelError as error:
            self.obstacle = self.obstacle or str(error)
            return None
        return model

    def _conclude(self, model: LoadedModel, call: _Call, difference: str | None) -> None:
        """Another version of the grammar library may allow other tokens, but not other text."""
        then, now = readable(call.reply.served_by), model.grammar_library
        is_other = bool(call.prepared.job.grammar) and then != now
        if difference and not is_other:
            self._mismatch(call.position, difference)
        elif fault := _text_difference(call):
            self._mismatch(call.position, fault)
        elif difference:
            why = f"not comparable. Its grammar ran on {then[:80]!r}, and here that is {now!r}."
            self.obstacle = self.obstacle or f"{why} Install that version."
        else:
            self.recomputed += 1
            if self.recomputed % _REPORT_EVERY == 0:
                self._report(self.recomputed)

    def _withheld(self) -> None:
        self._lacks_content, self.obstacle = True, self.obstacle or _WITHHELD

    def _mismatch(self, position: int, detail: str) -> None:
        detail = detail[0].lower() + detail[1:].rstrip(".")
        self.problem = self.problem or Problem(Check.RECOMPUTE, position, detail, False)


def _compare(recorded: Conditions, ours: Conditions) -> None:
    for part in ("build", "hardware", "settings", "threads"):
        if (then := getattr(recorded, part)) != (now := getattr(ours, part)):
            raise ModelError(
                f"not comparable. It ran on llama.cpp with {part} {then!r}, and here that is "
                f"{now!r}. Verify it where it was made."
            )


def _text_difference(call: _Call) -> str | None:
    try:
        finish, reply, *_ = call.prepared.result(call.generation)
    except ModelError as error:
        return str(error)
    if call.prepared.job.grammar:  # any version that agrees will do
        if not _GRAMMAR_LIBRARY.fullmatch(call.reply.served_by):
            return "it does not name the library that its grammar ran on"
        reply = replace(reply, served_by=call.reply.served_by)
    if reply != call.reply:
        return "its text does not match its tokens"
    return None if finish == call.finish else "the engine never finishes a reply that way"
