"""What one forward pass is given: its tokens, the caches, and the program to run."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import Annotated, Any, NamedTuple

import numpy as np

from sakshi.pipeline.engine.abi import (
    LANES,
    PAGE,
    STRIP,
    TILE,
    UNSETTLED,
    Array,
    Code,
    Ints,
    Ints2,
    Prepared,
    padded,
    words,
    zeros,
)
from sakshi.pipeline.engine.program import Program, strip_rows
from sakshi.pipeline.engine.shape import DeltaNet, Shape
from sakshi.pipeline.engine.weights import Weights


class StateUse(NamedTuple):
    """Which recurrent state a span starts from, and where it leaves states."""

    slot: int = -1
    """Or -1 at the start of a sequence."""
    position: int = 0
    """How many tokens that state has taken in. It still holds any between those and the span."""
    saves: Sequence[tuple[int, int]] = ()
    """Each a position and a slot, in rising order. Only the last may be the first slot."""


class TokenSpan(NamedTuple):
    """Neighbouring tokens of one sequence, to be fed in one pass."""

    tokens: Sequence[int]
    position: int
    table: Sequence[int]
    """The sequence's pages, up to the last of these tokens."""
    wanted: int
    """How many of the last tokens need their logits."""
    window_table: Sequence[int] = ()
    """The same for the layers with a window. Pages that no window reaches are not read."""
    state: StateUse = StateUse()


class Rows(NamedTuple):
    """The tokens of a pass, from any number of sequences."""

    tokens: Ints
    positions: Ints
    tables: Ints2
    """[row, cache]: where the row's page table starts in `pages`."""
    tiles: Ints2
    """[tile, 2]: the first row and the count of a few rows of one sequence."""
    wanted: Ints
    """The rows that need logits."""
    pages: Ints
    spans: Ints2
    """[span, 6]: its first row and count, its state's slot and position, and its saves' range."""
    saves: Ints2

    @staticmethod
    def of(runs: Sequence[TokenSpan]) -> tuple["Rows", "Rows"]:
        """All the rows, and those that need logits."""
        lists: list[list[Any]] = [[] for _ in Rows._fields]
        tokens, positions, tables, tiles, wanted, pages, spans, saves = lists
        for run in runs:
            start, count, (slot, position, saved) = len(tokens), len(run.tokens), run.state
            tokens += run.tokens
            positions += range(run.position, run.position + count)
            tables += [(len(pages), len(pages) + len(run.table))] * count
            tiles += _tiles(start, count)
            pages += run.table
            pages += run.window_table
            wanted += range(start + count - run.wanted, start + count)
            spans.append((start, count, slot, position, len(saves), len(saves) + len(saved)))
            saves += saved
        saves.append((-1, -1))
        every = Rows(*(np.array(numbers, np.int64) for numbers in lists))
        if len(wanted) == len(tokens):
            return every, every
        counts = [run.wanted for run in runs]
        starts = accumulate(counts, initial=0)
        tiles = [tile for each in zip(starts, counts, strict=False) for tile in _tiles(*each)]
        return every, every._replace(
            tokens=every.tokens[every.wanted],
            positions=every.positions[every.wanted],
            tables=every.tables[every.wanted],
            tiles=np.array(tiles, np.int64).reshape(-1, 2),
        )


def _tiles(start: int, count: int) -> list[tuple[int, int]]:
    return [(start + row, min(TILE, count - row)) for row in range(0, count, TILE)]


class KvCache(NamedTuple):
    """Keys and values, as float16 bits [head of any layer, page, ...]."""

    keys: Annotated[Array, np.uint16, 4]
    values: Annotated[Array, np.uint16, 4]

    @staticmethod
    def of(shape: Shape, windowed: bool, pages: int) -> "KvCache":
        layers = shape.cached(windowed).values()
        heads, size = sum(a.kv_heads for a in layers), max((a.size for a in layers), default=0)
        return KvCache(
            zeros((heads, pages, size, PAGE), np.uint16),
            zeros((heads, pages, PAGE, padded(size)), np.uint16),
        )


class States(NamedTuple):
    """The recurrent layers' states [slot, head of any layer, ...]."""

    matrices: Annotated[Array, np.float32, 4]
    inputs: Annotated[Array, np.float32, 4]
    """The inputs of the last tokens taken in, for the convolution, and then of unsettled ones."""

    @staticmethod
    def of(shape: Shape, slots: int) -> "States":
        nets = list(shape.recurrent().values())
        heads, net = sum(each.heads for each in nets), nets[0] if nets else DeltaNet(1, 1, 32, 1)
        return States(
            zeros((slots, heads, strip_rows(net), STRIP)),
            zeros((slots, heads, net.taps - 1 + UNSETTLED, 3 * net.size + LANES)),
        )


class Memory(NamedTuple):
    """All that lasts from one pass to the next."""

    caches: tuple[KvCache, KvCache]
    """Of the layers without a window, and of those with one."""
    states: States


class ThreadState(NamedTuple):
    """One thread's view of the team's progress through one pass."""

    number: int
    claimed: Ints2
    """[thread, step]: the items taken from that thread's share."""
    done: Ints
    """[step]: the items finished."""


class Workspace:
    """A model's program, ready for passes of up to `rows` tokens."""

    def __init__(self, code: Code, shape: Shape, weights: Weights, rows: int, threads: int) -> None:
        program = Program(shape, weights, rows, threads)
        self.logits = program.logits
        """After a pass, those of its wanted rows, with spare columns."""
        self._forward, self._threads = code.entry("forward"), threads
        # In one piece, so that the CPU can fetch ahead: the weights push it out of the cache.
        each = [words(step) for step in program.steps]
        arguments = np.frombuffer(b"".join(each), np.int64)
        starts = accumulate(map(len, each), initial=arguments.ctypes.data)
        table = [
            (code.address("step", type(step).__name__), start, number >= program.narrowed)
            for number, (step, start) in enumerate(zip(program.steps, starts, strict=False))
        ]
        steps = np.array(table, np.int64)
        self._count, self._steps = len(steps), Prepared(words(steps), (steps, arguments, program))

    def parts(self, runs: Sequence[TokenSpan], memory: Prepared) -> list[Callable[[], int]]:
        """A pass, as a call for each thread. Each keeps alive all that it points to."""
        (every, wanted), lasting = Rows.of(runs), memory.words
        first = words(every) + lasting
        second = first if wanted is every else words(wanted) + lasting
        given = np.frombuffer(first + second, np.int64).reshape(2, -1)
        shared = Prepared(self._steps.words + words(given), (self, given, every, wanted, memory))
        claimed = np.zeros((self._threads, self._count), np.int64)
        done = np.zeros(self._count, np.int64)
        return [
            partial(self._forward, ThreadState(number, claimed, done), shared)
            for number in range(self._threads)
        ]
