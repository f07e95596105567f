"""Running one model's forward passes on a team of threads."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Protocol

from sakshi.pipeline.engine.abi import PAGE, Array, Code, prepared
from sakshi.pipeline.engine.kv_pages import Pages
from sakshi.pipeline.engine.weights import Shape, Weights, tensors
from sakshi.pipeline.engine.workspace import Buffers, Rows, Scratch, TokenSpan, thread_states

_PASS_WORK = 2**38
"""Multiplications. A pass cannot be interrupted, so a large model's has fewer rows."""


class ThreadTeam(Protocol):
    """The threads, which the engine itself never starts. Both calls run under `ieee_floats`."""

    size: int

    def cooperate(self, parts: Sequence[Callable[[], int]]) -> None:
        """Call each part on a thread of its own until it is true. Return when the first is."""

    def each(self, tasks: Sequence[Callable[[], object]]) -> None:
        """Do all the tasks. None is still running when this returns or raises."""


@dataclass(frozen=True)
class BatchLimits:
    """None of these can change a bit of any result."""

    rows: int = 128
    """Tokens in one pass."""
    replies: int = 64
    """Replies in progress at once."""
    cache_bytes: int = 2**30
    """The key-value cache, which may always hold one full context."""
    idle_bytes: int = 2**30
    """How much of the cache is kept for ended jobs, in case a later job begins like one."""

    def __post_init__(self) -> None:
        if min(self.rows, self.replies) < 1:
            raise ValueError("A pass needs room for at least one row and one reply.")


FRUGAL = BatchLimits(idle_bytes=2**27)
"""For work in which a conversation's turns follow one another closely."""


@dataclass(frozen=True)
class Network:
    """A model's numbers, without its tokenizer."""

    code: Code
    shape: Shape
    weights: Weights

    @cached_property
    def work(self) -> int:
        """The multiplications for one token."""
        return sum(math.prod(tensor.size) for tensor in tensors(self.shape))


class Passes:
    """The memory for a model's passes, and its cache. After an exception, make another."""

    def __init__(self, network: Network, team: ThreadTeam, limits: BatchLimits) -> None:
        shape, weights = network.shape, network.weights
        self.rows = min(limits.rows, max(PAGE, _PASS_WORK // network.work // PAGE * PAGE))
        self.pages = Pages(shape, limits.cache_bytes, limits.idle_bytes)
        self._shape, self._team, self._forward = shape, team, network.code.entry("forward")
        self._buffers = Buffers.of(shape, self.rows, weights.forms())
        self._lasting = prepared(weights), prepared(self._buffers)
        self._scratch = [prepared(Scratch.of(shape, self.rows)) for _ in range(team.size)]

    def run(self, spans: Sequence[TokenSpan]) -> Array:
        """The padded logits of the wanted rows, in order. They last until the next pass."""
        shared = prepared((*self._lasting, Rows.of(spans), self.pages.memory))
        threads = thread_states(self._team.size, self._shape.layers)
        self._team.cooperate(
            [partial(self._forward, each, shared, self._scratch[each.number]) for each in threads]
        )
        return self._buffers.logits
