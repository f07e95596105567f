"""What the engine is asked, and what it answers. Importing this loads no numerical library."""

from dataclasses import dataclass

REGIME = "exact/2"
"""The arithmetic of specs/arithmetic.md. Any change to any bit needs a new name."""
LLAMA_REGIME = "llama.cpp/2"
"""llama.cpp's logits under our sampler. They hold only under the recorded conditions."""

MILLION = 1_000_000
MOST_STOPS, MOST_STOP_BYTES = 64, 1024
MOST_GRAMMAR_BYTES = 2**18


@dataclass(frozen=True)
class Job:
    """One request for a reply."""

    prompt: tuple[int, ...]
    max_tokens: int
    temperature: int
    """In thousandths. Zero is greedy."""
    seed: int
    """From 0 to 2**64 - 1. Zero is a seed like any other."""
    top_k: int = 0
    """Only this many of the likeliest tokens are drawn from. Zero is no limit."""
    top_p: int = MILLION
    """In millionths. Of those, only the fewest that together are this likely."""
    min_p: int = 0
    """In millionths. Of those, only the ones that are this likely beside the likeliest."""
    stop: tuple[str, ...] = ()
    """The reply ends with the token that completes one of these."""
    grammar: str = ""
    """What the reply must match, in llguidance's Lark, where `%json {...}` is a JSON Schema."""


@dataclass(frozen=True)
class Generation:
    """The reply to a job."""

    tokens: tuple[int, ...]
    """With the final stop token, if there is one."""
    stopped: bool
    """True after a stop token, a stop sequence or a finished grammar; false if it was cut off."""
    digest: bytes
    """Binds the regime, the weights, the job, the tokens and the logits behind each of them."""
