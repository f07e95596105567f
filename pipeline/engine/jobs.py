"""What the engine is asked, and what it answers. Importing this loads no numerical library."""

from dataclasses import dataclass

REGIME = "exact/1"
"""The arithmetic of specs/arithmetic.md. Any change to any bit needs a new name."""
LLAMA_REGIME = "llama.cpp/1"
"""llama.cpp's logits under our sampler. They hold only under the recorded conditions."""


@dataclass(frozen=True)
class Job:
    """One request for a reply."""

    prompt: tuple[int, ...]
    max_tokens: int
    temperature: int
    """In thousandths. Zero is greedy."""
    seed: int
    """From 0 to 2**64 - 1. Zero is a seed like any other."""


@dataclass(frozen=True)
class Generation:
    """The reply to a job."""

    tokens: tuple[int, ...]
    """With the final stop token, if there is one."""
    stopped: bool
    """True after a stop token; false when `max_tokens` or the context was reached."""
    digest: bytes
    """Binds the regime, the weights, the job, the tokens and the logits behind each of them."""
