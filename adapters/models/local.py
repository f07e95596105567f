"""A model on the exact engine, from its name to its replies."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Self

from sakshi.adapters.models import machine_code
from sakshi.adapters.models.chat import Chat
from sakshi.adapters.models.config import read_config
from sakshi.adapters.models.folder import Progress, find
from sakshi.adapters.models.quantised import load_weights
from sakshi.adapters.models.threads import Threads, default_threads
from sakshi.pipeline.engine.batch import Batch
from sakshi.pipeline.engine.float_mode import ieee_floats
from sakshi.pipeline.engine.jobs import REGIME, Generation, Job
from sakshi.pipeline.engine.recompute import recompute
from sakshi.pipeline.engine.reply import Model
from sakshi.pipeline.engine.scheduler import Limits, Scheduler
from sakshi.pipeline.errors import ModelError

__all__ = ["Batch", "Limits", "LocalModel", "load_model"]

_MOST_THREADS = 256


class LocalModel:
    """A loaded model. Close it, or use it in a `with`, to stop its threads."""

    regime = REGIME

    def __init__(self, model: Model, chat: Chat, threads: int) -> None:
        self.weights = model.digest
        """The digest of the quantised tensors and the hyperparameters."""
        self.tokenizer = chat.digest
        """The digest of the tokenizer, chat template, special tokens and stop tokens."""
        self.context = model.shape.context
        self._model, self._chat, self._threads = model, chat, Threads(threads)

    def prompt_tokens(self, messages: Sequence[Mapping[str, str]]) -> tuple[int, ...]:
        """The prompt that asks for the reply to these messages."""
        tokens = self._chat.encode(messages)
        if fault := self._model.fault_in_prompt(tokens):
            raise ModelError(fault)
        return tokens

    def text(self, tokens: Sequence[int]) -> str:
        """A reply's text. A final stop token is left out; other special tokens stay visible."""
        return self._chat.decode(tokens)

    def batch(self, limits: Limits | None = None) -> Batch:
        return Batch(self._model, self._scheduler(limits))

    def recompute(
        self, calls: Iterable[tuple[Job, Generation]], limits: Limits | None = None
    ) -> Iterator[str | None]:
        """For each untrusted call, lazily and in order: None, or the first difference."""
        return recompute(self._model, self._scheduler(limits), calls)

    def close(self) -> None:
        self._threads.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _scheduler(self, limits: Limits | None) -> Scheduler:
        return Scheduler(self._model, self._threads, limits or Limits())


def load_model(
    name: str, *, threads: int | None = None, progress: Progress = lambda note: None
) -> LocalModel:
    """Load a llama model from a Hugging Face id or a folder. `progress` hears of slow steps."""
    if threads is not None and not 1 <= threads <= _MOST_THREADS:
        raise ModelError(f"The thread count must be from 1 to {_MOST_THREADS}, not {threads}.")
    folder = find(name, progress, vet=read_config)
    shape, rope = read_config(folder)
    chat = Chat(folder, shape.vocabulary)
    machine_code.prepare(progress)
    try:
        with ieee_floats():
            weights, digest = load_weights(folder, shape, rope, progress)
    except MemoryError:
        raise ModelError(f"{name} does not fit in memory: use a smaller model.") from None
    model = Model(shape, weights, digest, chat.stop_tokens)
    return LocalModel(model, chat, threads or default_threads())
