"""Interleaved timing, so that a machine's changing pace falls on every runner alike."""

import statistics
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TypeVar

import llama_cpp
import numpy as np

Name = TypeVar("Name", bound=Hashable)
Rate = Callable[[], float]


def timed(work: Callable[..., int], *arguments: object) -> Rate:
    """From work that returns how many tokens it did, a measurement of tokens a second."""

    def rate() -> float:
        start = time.perf_counter()
        return work(*arguments) / (time.perf_counter() - start)

    return rate


def median_rates(works: Mapping[Name, Rate], rounds: int) -> dict[Name, float]:
    samples = [{name: rate() for name, rate in works.items()} for _ in range(rounds)]
    return {name: statistics.median(sample[name] for sample in samples) for name in works}


def peer_logits(peer: llama_cpp.Llama) -> np.ndarray:
    return np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(peer.ctx, -1), (peer.n_vocab(),))


def peer_feed(peer: llama_cpp.Llama, batches: Sequence[Sequence[int]]) -> int:
    """Have llama.cpp read these batches, from an empty cache."""
    peer.reset()
    for batch in batches:
        peer.eval(batch)
        peer_logits(peer)
    return sum(map(len, batches))
