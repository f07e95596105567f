"""One job on its way to a reply, whether the tokens are being chosen or were recorded."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from blake3 import blake3

from sakshi.pipeline.engine.jobs import Generation, Job
from sakshi.pipeline.engine.sampler import NOT_FINITE


@dataclass(frozen=True)
class ModelInfo:
    """All that a reply needs to know of the model behind its logits."""

    regime: str
    digest: bytes
    vocabulary: int
    context: int
    stop_tokens: frozenset[int]

    def room(self, job: Job) -> int:
        """The most tokens that a reply to this job can have."""
        return min(job.max_tokens, self.context - len(job.prompt))

    def fault_in(self, job: Job) -> str | None:
        """Why a job cannot be run, if it cannot. No kernel sees a job that fails this."""
        for name, low, bits in (("max_tokens", 1, 64), ("temperature", 0, 32), ("seed", 0, 64)):
            value = getattr(job, name)
            if type(value) is not int or not low <= value < 2**bits:
                return f"The job's {name} is not a whole number from {low} to 2**{bits} - 1."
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
        numbers = (job.max_tokens, job.temperature, job.seed, len(job.prompt), *job.prompt)
        self._digest = blake3(f"sakshi/generation/1\0{model.regime}\0".encode() + model.digest)
        self._digest.update(struct.pack(f"<4Q{len(job.prompt)}I", *numbers))

    @property
    def chosen(self) -> Sequence[int]:
        return self._chosen

    @property
    def next_position(self) -> int:
        """The position whose logits decide the next token."""
        return len(self.job.prompt) + len(self._chosen) - 1

    def accept(self, token: int, logits_digest: bytes) -> None:
        index = len(self._chosen)
        if token == NOT_FINITE:
            self.outcome = (
                f"The model's numbers overflow at token {index + 1} of the reply, so it has no "
                "finite logits there: its weights are damaged or do not suit this engine."
            )
        elif self._recorded and token != self._recorded[index]:
            self.outcome = (
                f"Token {index + 1} of the reply is recorded as id {self._recorded[index]}, "
                f"but the model gives id {token}."
            )
        else:
            self._chosen.append(token)
            self._digest.update(logits_digest + struct.pack("<I", token))
            stopped = token in self._model.stop_tokens
            if stopped or len(self.job.prompt) + index == self.longest:
                self.outcome = Generation(tuple(self._chosen), stopped, self._digest.digest())
            elif not self._recorded:
                self.tokens.append(token)


class Backend(Protocol):
    """Whatever computes the logits, and so brings replies to their outcomes."""

    def add(self, reply: ActiveReply) -> None: ...

    def cancel(self, reply: ActiveReply) -> None: ...

    def step(self) -> None: ...
