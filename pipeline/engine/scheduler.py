"""Continuous batching: which tokens of which replies go into the next pass."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

from sakshi.pipeline.engine.abi import PAGE, Code, prepared
from sakshi.pipeline.engine.kv_pages import Pages, page_name
from sakshi.pipeline.engine.reply import ActiveReply
from sakshi.pipeline.engine.sampler import Sampler
from sakshi.pipeline.engine.weights import Shape, Weights, tensors
from sakshi.pipeline.engine.workspace import (
    Buffers,
    KvCache,
    Rows,
    Scratch,
    TokenSpan,
    thread_states,
)

_PASS_WORK = 2**38
"""Multiplications. A pass cannot be interrupted, so a large model's has fewer rows."""


class ThreadTeam(Protocol):
    """The threads, which the engine itself never starts. Both calls run under `ieee_floats`."""

    size: int

    def cooperate(self, parts: Sequence[Callable[[], int]]) -> None:
        """Call each part on a thread of its own until it is true. Return when the first is."""

    def each(self, tasks: Sequence[Callable[[], tuple[int, bytes]]]) -> list[tuple[int, bytes]]:
        """The results of all tasks, in order."""


@dataclass(frozen=True)
class BatchLimits:
    """None of these can change a bit of any result."""

    rows: int = 128
    """Tokens in one pass."""
    replies: int = 64
    """Replies in progress at once."""
    cache_bytes: int = 2**30
    """The key-value cache. One reply that needs more still runs, alone."""

    def __post_init__(self) -> None:
        if min(self.rows, self.replies) < 1:
            raise ValueError("A pass needs room for at least one row and one reply.")


@dataclass
class _Progress:
    reply: ActiveReply
    fed: int = 0
    table: list[int] = field(default_factory=list)
    name: bytes = b""
    """Of the last full page."""


class Scheduler:
    """Runs replies to their outcomes, a pass at a time."""

    def __init__(
        self, code: Code, shape: Shape, weights: Weights, team: ThreadTeam, limits: BatchLimits
    ) -> None:
        self._shape, self._weights, self._team, self._limits = shape, weights, team, limits
        self._forward, self._sampler = code.entry("forward"), Sampler(code, shape.vocabulary)
        self._budget = limits.cache_bytes // sum(part.nbytes for part in KvCache.of(shape, 1))
        count = sum(math.prod(tensor.size) for tensor in tensors(shape))
        self._rows = min(limits.rows, max(PAGE, _PASS_WORK // count // PAGE * PAGE))
        self._waiting: deque[ActiveReply] = deque()
        self._running: list[_Progress] = []
        self._start_afresh()

    def add(self, reply: ActiveReply) -> None:
        self._waiting.append(reply)

    def cancel(self, reply: ActiveReply) -> None:
        self._waiting = deque(each for each in self._waiting if each is not reply)
        for progress in self._running:
            if progress.reply is reply:
                self._pages.release(reversed(progress.table))
        self._running = [p for p in self._running if p.reply is not reply]

    def step(self) -> None:
        try:
            self._admit()
            self._run_pass()
        except BaseException:
            # The pass may be half done, and other threads may still be writing its memory.
            self._start_afresh()
            raise

    def _start_afresh(self) -> None:
        shape, rows = self._shape, self._rows
        self._pages = Pages(shape, max(self._budget, _pages_for(shape.context)))
        self._buffers = Buffers.of(shape, rows, self._weights.forms())
        self._lasting = prepared(self._weights), prepared(self._buffers)
        self._scratch = [prepared(Scratch.of(shape, rows)) for _ in range(self._team.size)]
        self._running = [_Progress(p.reply) for p in self._running if p.reply.outcome is None]

    def _admit(self) -> None:
        promised = sum(_pages_for(progress.reply.longest) for progress in self._running)
        while self._waiting and len(self._running) < self._limits.replies:
            promised += _pages_for(self._waiting[0].longest)
            if self._running and promised > self._budget:
                return
            self._running.append(_Progress(self._waiting.popleft()))

    def _run_pass(self) -> None:
        runs: list[TokenSpan] = []
        takers: list[tuple[ActiveReply, int]] = []
        room = self._rows
        for progress in self._running:
            if room > 0:
                runs.append(run := self._plan(progress, room))
                room -= len(run.tokens)
                end = progress.fed - len(progress.reply.job.prompt) + 1
                takers += [(progress.reply, index) for index in range(end - run.wanted, end)]
        if not runs:
            return
        shared = prepared((*self._lasting, Rows.of(runs), self._pages.memory))
        team = thread_states(self._team.size, self._shape.layers)
        self._team.cooperate(
            [
                partial(self._forward, thread, shared, self._scratch[thread.number])
                for thread in team
            ]
        )
        tasks = [partial(self._choose, row, *taker) for row, taker in enumerate(takers)]
        for (reply, _), choice in zip(takers, self._team.each(tasks), strict=True):
            if reply.outcome is None:
                reply.accept(*choice)
        for progress in self._running:
            if progress.reply.outcome is not None:
                self._pages.release(reversed(progress.table))  # beginnings are kept longest
        self._running = [p for p in self._running if p.reply.outcome is None]

    def _plan(self, progress: _Progress, room: int) -> TokenSpan:
        """Skip the pages that exist, and give pages to as many more tokens as there is room for.

        A page is shared as soon as it is planned: a pass stores a layer's keys before any is read.
        """
        tokens, first_wanted = progress.reply.tokens, progress.reply.next_position
        while progress.fed % PAGE == 0 and progress.fed + PAGE <= first_wanted:
            name = page_name(progress.name, tokens[progress.fed : progress.fed + PAGE])
            if (page := self._pages.share(name)) is None:
                break
            progress.table.append(page)
            progress.name, progress.fed = name, progress.fed + PAGE
        start, end = progress.fed, min(len(tokens), progress.fed + room)
        while len(progress.table) < _pages_for(end):
            progress.table.append(self._pages.take())
        for index in range(start // PAGE, end // PAGE):
            progress.name = page_name(progress.name, tokens[index * PAGE : (index + 1) * PAGE])
            self._pages.publish(progress.name, progress.table[index])
        progress.fed = end
        return TokenSpan(
            tokens[start:end], start, progress.table, max(0, end - max(start, first_wanted))
        )

    def _choose(self, row: int, reply: ActiveReply, index: int) -> tuple[int, bytes]:
        return reply.choose(self._sampler, self._buffers.logits[row], index)


def _pages_for(positions: int) -> int:
    return -(-positions // PAGE)
