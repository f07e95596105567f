"""One job on its way to a reply, whether the tokens are being chosen or were recorded."""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from blake3 import blake3

from sakshi.pipeline.engine.abi import Array
from sakshi.pipeline.engine.jobs import (
    MILLION,
    MOST_GRAMMAR_BYTES,
    MOST_STOP_BYTES,
    MOST_STOPS,
    Generation,
    Job,
)
from sakshi.pipeline.engine.sampler import NONE_ALLOWED, NOT_FINITE, Sampler
from sakshi.pipeline.engine.stops import Spelling, StopFinder
from sakshi.pipeline.errors import ModelError

_RANGES = (
    ("max_tokens", 1, 2**64 - 1, "2**64 - 1"),
    ("temperature", 0, 2**32 - 1, "2**32 - 1"),
    ("seed", 0, 2**64 - 1, "2**64 - 1"),
    ("top_k", 0, 2**32 - 1, "2**32 - 1"),
    ("top_p", 0, MILLION, "1,000,000 millionths"),
    ("min_p", 0, MILLION, "1,000,000 millionths"),
)


class Matcher(Protocol):
    """One reply's place in its grammar. It is asked for a mask, then given a token, in turn."""

    def mask(self) -> bytes:
        """A bit for each token that may come next. After a fault there is none."""

    def add(self, token: int) -> bool:
        """Whether the grammar is now finished, so that nothing but a stop token could follow."""

    def fault(self) -> str | None: ...

    def forced(self) -> bytes:
        """The text that must come next. Asking may change when this matcher meets a limit."""


@dataclass(frozen=True)
class ModelInfo:
    """All that a reply needs to know of the model behind its logits."""

    regime: str
    digest: bytes
    vocabulary: int
    context: int
    stop_tokens: frozenset[int]
    spelling: Spelling
    matcher: Callable[[str], Matcher]
    """Starts a grammar, or raises `GrammarError`; or `ModelError` if this machine cannot."""
    allowed: bytes | None = None
    """A mask for every reply, if the model suppresses some tokens."""

    def room(self, job: Job) -> int:
        """The most tokens that a reply to this job can have."""
        return min(job.max_tokens, self.context - len(job.prompt))

    def fault_in(self, job: Job) -> str | None:
        """Why a job cannot be run, if it cannot. No kernel sees a job that fails this."""
        for name, low, high, said in _RANGES:
            value = getattr(job, name)
            if type(value) is not int or not low <= value <= high:
                return f"The job's {name} is not a whole number from {low} to {said}."
        if not isinstance(job.stop, tuple | list) or len(job.stop) > MOST_STOPS:
            return f"The job's stop is not a list of at most {MOST_STOPS} stop sequences."
        for number, stop in enumerate(job.stop, 1):
            if not _is_text(stop, 1, MOST_STOP_BYTES):
                return f"Stop sequence {number} is not text of 1 to {MOST_STOP_BYTES:,} bytes."
        if not _is_text(job.grammar, 0, MOST_GRAMMAR_BYTES):
            return f"The grammar or schema is not text of at most {MOST_GRAMMAR_BYTES:,} bytes."
        return self.fault_in_prompt(job.prompt)

    def fault_in_prompt(self, prompt: Sequence[int]) -> str | None:
        if (fault := self.fault_in_tokens("prompt", prompt)) or len(prompt) < self.context:
            return fault
        return (
            f"The prompt has {len(prompt)} tokens, which leaves no room for a reply in the model's "
            f"context of {self.context}: it must be shorter."
        )

    def fault_in_tokens(self, part: str, tokens: Sequence[int]) -> str | None:
        if not isinstance(tokens, tuple | list) or not tokens:
            return f"The {part} has no tokens."
        for number, token in enumerate(tokens, 1):
            if type(token) is not int or not 0 <= token < self.vocabulary:
                size = self.vocabulary
                return f"Token {number} of the {part} is outside the vocabulary of {size} ids."
        return None


class ActiveReply:
    """Takes the sampler's choices in order, and keeps the digest (specs/arithmetic.md, 8.3)."""

    def __init__(self, model: ModelInfo, job: Job, recorded: Sequence[int] = ()) -> None:
        self.job = job
        self.tokens = [*job.prompt, *recorded[:-1]]
        """What is known of the model's input. A recorded reply is all known at once."""
        self.longest = len(job.prompt) + (len(recorded) or model.room(job)) - 1
        """The most that `tokens` will hold."""
        self.outcome: Generation | str | None = None
        """At the end, the generation or what went wrong."""
        self._model, self._recorded = model, recorded
        self._chosen: list[int] = []
        self._stops = StopFinder(model.spelling, job.stop)
        self._matcher = model.matcher(job.grammar) if job.grammar else None
        self._digest = blake3(_heading(model, job))

    @property
    def chosen(self) -> Sequence[int]:
        return self._chosen

    @property
    def next_position(self) -> int:
        """The position whose logits decide the next token."""
        return len(self.job.prompt) + len(self._chosen) - 1

    @property
    def in_order(self) -> bool:
        """Whether a choice must wait until those before it are accepted."""
        return self._matcher is not None

    def choose(self, sampler: Sampler, logits: Array, index: int) -> tuple[int, bytes]:
        """The token at `index`, and the digest of the padded logits that it came from."""
        assert index == len(self._chosen) or not self.in_order
        masks = filter(None, (self._model.allowed, self._matcher.mask() if self._matcher else None))
        return sampler.token(logits, self.job, index, *masks), sampler.digest(logits)

    def accept(self, token: int, logits_digest: bytes) -> None:
        index = len(self._chosen)
        if token == NOT_FINITE:
            self.outcome = (
                f"The model's numbers overflow at token {index + 1} of the reply, so it has no "
                "finite logits there: its weights are damaged or do not suit this engine."
            )
        elif token == NONE_ALLOWED:
            self._fail_grammar(index)
        elif self._recorded and token != self._recorded[index]:
            self.outcome = (
                f"Token {index + 1} of the reply is recorded as id {self._recorded[index]}, "
                f"but the model gives id {token}."
            )
        else:
            self._chosen.append(token)
            self._digest.update(logits_digest + struct.pack("<I", token))
            stopped = token in self._model.stop_tokens or self._stops.add(token) is not None
            if self._matcher and not stopped:
                stopped = self._matcher.add(token)
            if self._matcher and self._matcher.fault():
                self._fail_grammar(index)
            elif stopped or len(self.job.prompt) + index == self.longest:
                self.outcome = Generation(tuple(self._chosen), stopped, self._digest.digest())
            elif not self._recorded:
                self.tokens.append(token)

    def _fail_grammar(self, index: int) -> None:
        place = f"at token {index + 1} of the reply"
        if self._matcher and (fault := self._matcher.fault()):
            self.outcome = f"The grammar fails {place}: {fault}."
        else:
            self.outcome = f"The grammar, or the model's suppress_tokens, allows no token {place}."


def _heading(model: ModelInfo, job: Job) -> bytes:
    """All that the digest covers before the reply. Later regimes keep the first one's label."""
    numbers = (job.max_tokens, job.temperature, job.seed, len(job.prompt), *job.prompt)
    filters, label = (job.top_k, job.top_p, job.min_p), model.regime.partition("/")[0]
    common = f"{label}/1\0".encode() + model.digest
    common += struct.pack(f"<4Q{len(job.prompt)}I", *numbers)
    if filters == (0, MILLION, 0) and not job.stop and not job.grammar:
        return b"sakshi/generation/1\0" + common
    texts = [text.encode() for text in (*job.stop, job.grammar)]
    settings = struct.pack("<4Q", *filters, len(job.stop))
    settings += b"".join(struct.pack("<Q", len(text)) + text for text in texts)
    return b"sakshi/generation/2\0" + common + settings


def _is_text(value: object, least: int, most: int) -> bool:
    try:
        return isinstance(value, str) and least <= len(value.encode()) <= most
    except UnicodeError:
        return False


class NoMemoryError(ModelError):
    """A backend has dropped `reply`, and can go on. It is no outcome: another machine differs."""

    def __init__(self, reply: ActiveReply) -> None:
        super().__init__(
            f"There is not enough memory for a job of {len(reply.tokens):,} tokens. Free some, or "
            "use a shorter prompt or a smaller model."
        )
        self.reply = reply


class Backend(Protocol):
    """Whatever computes the logits, and so brings replies to their outcomes."""

    def add(self, reply: ActiveReply) -> None: ...

    def cancel(self, reply: ActiveReply) -> None: ...

    def step(self) -> None: ...
