"""Running one model's forward passes on a team of threads."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from sakshi.pipeline.engine.abi import PAGE, Array, Code
from sakshi.pipeline.engine.checkpoints import Cache
from sakshi.pipeline.engine.shape import Shape
from sakshi.pipeline.engine.tensors import Tensor, tensors
from sakshi.pipeline.engine.weights import Weights
from sakshi.pipeline.engine.workspace import TokenSpan, Workspace

_PASS_WORK = 2**38
"""Multiplications. A pass cannot be interrupted, so a large model's has fewer rows."""
_ROWS = 128
_WITH_EXPERTS = 4
"""Times the rows and the work, since each expert's weights are read for only a few of the rows."""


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

    rows: int | None = None
    """Tokens in one pass: by default 128, or 512 for a model with experts."""
    replies: int = 64
    """Replies in progress at once."""
    cache_bytes: int = 2**30
    """The key-value cache, which may always hold one full context."""
    idle_bytes: int = 2**30
    """How much of the cache is kept for ended jobs, in case a later job begins like one."""

    def __post_init__(self) -> None:
        if self.replies < 1 or (self.rows is not None and self.rows < 1):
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
        return sum(self._work(tensor) for tensor in tensors(self.shape))

    @cached_property
    def routed(self) -> float:
        """The share of that work whose weights differ from one token to the next."""
        experts = (tensor for tensor in tensors(self.shape) if "_exps" in tensor.role)
        return sum(map(self._work, experts)) / self.work

    def _work(self, tensor: Tensor) -> int:
        experts = None if tensor.layer is None else self.shape.layers[tensor.layer].experts
        if experts and "_exps" in tensor.role:
            return math.prod(tensor.size) * experts.used // experts.count
        return 0 if tensor.role == "per_layer_token_embd" else math.prod(tensor.size)


class Passes:
    """The memory for a model's passes, and its cache. After an exception, make another."""

    def __init__(self, network: Network, team: ThreadTeam, limits: BatchLimits) -> None:
        code, shape, weights = network.code, network.shape, network.weights
        more = _WITH_EXPERTS if any(layer.experts for layer in shape.layers) else 1
        bearable = max(PAGE, more * _PASS_WORK // network.work // PAGE * PAGE)
        self.rows = min(limits.rows or more * _ROWS, bearable)
        self.cache = Cache(shape, self.rows, limits.cache_bytes, limits.idle_bytes)
        self.pages = self.cache.pages
        self._team, self._workspace = team, Workspace(code, shape, weights, self.rows, team.size)

    def run(self, spans: Sequence[TokenSpan]) -> Array:
        """The padded logits of the wanted rows, in order. They last until the next pass."""
        self._team.cooperate(self._workspace.parts(spans, self.cache.memory))
        self.cache.finish_pass()
        return self._workspace.logits
