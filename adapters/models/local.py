"""A local model, from its name to its replies."""

import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import perf_counter
from typing import Self

from sakshi.adapters.models.chat import Chat
from sakshi.adapters.models.config import read_config
from sakshi.adapters.models.draft_model import check_draft_model
from sakshi.adapters.models.folder import ProgressCallback, gguf_path
from sakshi.adapters.models.folder_chat import folder_chat
from sakshi.adapters.models.gguf_chat import gguf_chat
from sakshi.adapters.models.gguf_file import read_gguf
from sakshi.adapters.models.gguf_weights import GgufWeights
from sakshi.adapters.models.grammars import Grammars, library_version
from sakshi.adapters.models.hub import find
from sakshi.adapters.models.machine_code import CODE, ieee_floats
from sakshi.adapters.models.quantised import load_weights
from sakshi.adapters.models.text_stream import TextStream
from sakshi.adapters.models.threads import Threads, default_threads
from sakshi.pipeline.engine.abi import Array
from sakshi.pipeline.engine.batch import Batch
from sakshi.pipeline.engine.drafts import Drafter
from sakshi.pipeline.engine.jobs import REGIME, Generation, Job
from sakshi.pipeline.engine.model_drafts import DraftModel
from sakshi.pipeline.engine.pass_cost import PassCost
from sakshi.pipeline.engine.passes import FRUGAL, BatchLimits, Network
from sakshi.pipeline.engine.program import Program
from sakshi.pipeline.engine.recompute import recompute
from sakshi.pipeline.engine.reply import Backend, ModelInfo
from sakshi.pipeline.engine.sampler import mask_without
from sakshi.pipeline.engine.scheduler import Scheduler
from sakshi.pipeline.engine.shape import Shape
from sakshi.pipeline.engine.tensors import Tensor
from sakshi.pipeline.engine.weights import Weights, arrange
from sakshi.pipeline.errors import ModelError
from sakshi.pipeline.events.model import Conditions

__all__ = ["Batch", "BatchLimits", "LoadedModel", "load_model"]

_MOST_THREADS = 256
_LARGE = 10**9
"""Bytes of weights whose loading is worth a note."""


class LoadedModel:
    """A loaded model. Close it, or use it in a `with`, to stop its threads."""

    def __init__(
        self,
        model: ModelInfo,
        chat: Chat,
        runner: Callable[[BatchLimits], Backend],
        close: Callable[[], None],
        conditions: Conditions | None = None,
    ) -> None:
        self.regime, self.context, self.conditions = model.regime, model.context, conditions
        self.weights = model.digest
        """The digest of the tensors and the hyperparameters."""
        self.tokenizer = chat.digest
        """The digest of the tokenizer, chat template, special tokens and stop tokens."""
        self._model, self._chat, self._runner, self._close = model, chat, runner, close
        self._kept: Batch | None = None

    def prompt_tokens(self, messages: Sequence[Mapping[str, str]]) -> tuple[int, ...]:
        """The prompt that asks for the reply to these messages."""
        tokens = self._chat.encode(messages)
        if fault := self._model.fault_in_prompt(tokens):
            raise ModelError(fault)
        return tokens

    def text(self, tokens: Sequence[int]) -> str:
        """A reply's text. A final stop token is left out; other special tokens stay visible."""
        return self._chat.decode(tokens)

    def text_stream(self) -> TextStream:
        """`text`, piece by piece."""
        return TextStream(self._chat)

    @property
    def special_tokens(self) -> dict[str, int]:
        """The ids, by text, that a grammar allows only where it names them, as `<[id]>`."""
        return self._chat.added

    @property
    def chat(self) -> Chat:
        return self._chat

    @property
    def grammar_library(self) -> str:
        """The name and version of what turns a grammar into masks."""
        return library_version()

    def check(self, job: Job) -> None:
        """Raise what `Batch.add` would, and compile the grammar so that no batch waits for it.

        Any thread may call this.
        """
        if fault := self._model.fault_in(job):
            raise ModelError(fault)
        if job.grammar:  # it stays compiled for as long as the job exists
            weakref.finalize(job, lambda _: None, self._model.matcher(job.grammar))

    def reply(self, job: Job, watch: Callable[[Sequence[int]], None] | None = None) -> Generation:
        """One reply, whose growing tokens `watch` is shown.

        The key-value cache is kept, so a conversation's next turn reads only what is new.
        """
        batch = self.batch() if self._kept is None else self._kept
        self._kept = None  # until this job has left it
        batch.add(None, job)
        while not (ended := batch.advance()):
            if watch:
                watch(batch.so_far(None))
        self._kept, outcome = batch, ended[0][1]
        if isinstance(outcome, ModelError):
            raise outcome
        return outcome

    def batch(self, limits: BatchLimits | None = None) -> Batch:
        return Batch(self._model, self._runner(limits or BatchLimits()))

    def recompute(
        self, calls: Iterable[tuple[Job, Generation]], limits: BatchLimits | None = None
    ) -> Iterator[str | None]:
        """For each untrusted call, lazily and in order: None, or the first difference."""
        return recompute(self._model, self._runner(limits or FRUGAL), calls)

    def close(self) -> None:
        self._close()
        self._chat.template.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def load_model(
    name: str,
    *,
    backend: str = "exact",
    threads: int | None = None,
    drafts: bool | str = True,
    progress: ProgressCallback = lambda note: None,
) -> LoadedModel:
    """Load a Hugging Face id, a folder or a GGUF file. `progress` hears of slow steps.

    `drafts` is whether to decode speculatively, or a smaller model to do it with.
    """
    if threads is not None and not 1 <= threads <= _MOST_THREADS:
        raise ModelError(f"The thread count must be from 1 to {_MOST_THREADS}, not {threads}.")
    if not isinstance(drafts, bool | str):
        raise ModelError(f"drafts must be True, False or a smaller model's name, not {drafts!r}.")
    if backend == "llama":
        if isinstance(drafts, str):
            raise ModelError("The llama backend takes no draft model: use the exact engine.")
        from sakshi.adapters.models import llama_backend

        return llama_backend.load(name, threads or default_threads(), progress)
    if backend != "exact":
        raise ModelError(f"The backend must be exact or llama, not {backend!r}.")
    network, chat, digest = _load(name, progress)
    small = _draft_model(drafts, (network, chat), progress) if isinstance(drafts, str) else None
    model = model_info(REGIME, digest, network.shape.context, chat)
    team, cost = Threads(threads or default_threads()), PassCost(network.routed, perf_counter)

    def scheduler(limits: BatchLimits) -> Scheduler:
        def drafter() -> Drafter:
            helper = DraftModel(small, network, team, limits) if small else None
            return Drafter(model, chat.tokenizer, helper, cost)

        return Scheduler(network, team, limits, drafter if drafts else None)

    return LoadedModel(model, chat, scheduler, team.close)


def model_info(regime: str, digest: bytes, context: int, chat: Chat) -> ModelInfo:
    size, stops, matcher = chat.vocabulary, chat.stop_tokens, Grammars(chat).matcher
    allowed = mask_without(chat.suppressed, size) if chat.suppressed else None
    return ModelInfo(regime, digest, size, context, stops, chat.tokenizer, matcher, allowed)


def _load(name: str, progress: ProgressCallback) -> tuple[Network, Chat, bytes]:
    try:
        path = gguf_path(name)
        shape, chat, weights, digest = _gguf(path, progress) if path else _folder(name, progress)
        kinds = {type(step).__name__ for step in Program(shape, weights, 1, 1).steps}
        CODE.load([("step", kind) for kind in kinds], progress)
    except MemoryError:
        raise ModelError(f"{name} does not fit in memory: use a smaller model.") from None
    return Network(CODE, shape, weights), chat, digest


def _draft_model(name: str, large: tuple[Network, Chat], progress: ProgressCallback) -> Network:
    network, chat, _ = _load(name, progress)
    chat.template.close()
    check_draft_model(name, (network, chat), large)
    return network


def _gguf(path: Path, progress: ProgressCallback) -> tuple[Shape, Chat, Weights, bytes]:
    source = GgufWeights(file := read_gguf(path))

    def read(tensor: Tensor) -> Array:
        if chat.done():
            chat.result()  # so that a refused tokenizer does not wait for gigabytes of weights
        return source.read(tensor)

    with ThreadPoolExecutor(1) as beside:  # a small model's tokenizer takes as long as its weights
        chat = beside.submit(gguf_chat, file, source.shape.vocabulary)
        CODE.prepare(source.kinds(), progress)
        if (size := sum(stored.room for stored in file.tensors.values())) > _LARGE:
            progress(f"Loading {size / 1e9:.1f} GB of weights")
        with ieee_floats():
            weights, digest = arrange(CODE, source.shape, read, source.kind)
    return source.shape, chat.result(), weights, digest


def _folder(name: str, progress: ProgressCallback) -> tuple[Shape, Chat, Weights, bytes]:
    folder = find(name, progress, vet=read_config)
    shape = (checkpoint := read_config(folder)).shape

    def before_slow_work(note: str) -> None:
        chat.result()  # so that a refused tokenizer waits for no compiling or quantising
        progress(note)

    with ThreadPoolExecutor(1) as beside:
        chat = beside.submit(folder_chat, folder, shape.vocabulary)
        try:
            CODE.prepare(["Q8_0"], before_slow_work)
            with ieee_floats():
                weights, digest = load_weights(folder, checkpoint, before_slow_work)
        finally:
            chat.result()  # of two faults, the same one is always reported
    return shape, chat.result(), weights, digest
