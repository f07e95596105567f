"""The values that one forward pass works on. Kernels never allocate, so all of it is made here."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sakshi.pipeline.engine.attention import PAGE, TILE
from sakshi.pipeline.engine.lanes import LANES
from sakshi.pipeline.engine.matmul import Activations
from sakshi.pipeline.engine.native import Array
from sakshi.pipeline.engine.q8 import BLOCK, groups
from sakshi.pipeline.engine.weights import Shape


class Run(NamedTuple):
    """Neighbouring tokens of one sequence, to be fed in one pass."""

    tokens: Sequence[int]
    position: int
    table: Sequence[int]
    """The sequence's pages, up to the last of these tokens."""
    wanted: int
    """How many of the last tokens need their logits."""


class Rows(NamedTuple):
    """The tokens of a pass, from any number of sequences."""

    tokens: Array
    positions: Array
    tables: Array
    """[row]: where the row's page table starts in `pages`."""
    pages: Array
    spans: Array
    """[span, 2]: the first row and the count of a few rows of one sequence."""
    wanted: Array
    """The rows that need logits."""
    every: Array

    @staticmethod
    def of(runs: Sequence[Run]) -> "Rows":
        lists: list[list[Any]] = [[], [], [], [], [], []]
        tokens, positions, tables, pages, spans, wanted = lists
        for run in runs:
            start, end = len(tokens), len(tokens) + len(run.tokens)
            tokens += run.tokens
            positions += range(run.position, run.position + len(run.tokens))
            tables += [len(pages)] * len(run.tokens)
            pages += run.table
            spans += [(row, min(TILE, end - row)) for row in range(start, end, TILE)]
            wanted += range(end - run.wanted, end)
        return Rows(*(np.array(numbers, np.int64) for numbers in [*lists, range(len(tokens))]))


class Memory(NamedTuple):
    """The key-value cache, as float16 bits [layer, head, page, ...]."""

    keys: Array
    values: Array

    @staticmethod
    def of(shape: Shape, pages: int) -> "Memory":
        outer = (shape.layers, shape.kv_heads, pages)
        return Memory(
            _zeros((*outer, shape.head_size, PAGE), np.uint16),
            _zeros((*outer, PAGE, _padded(shape.head_size)), np.uint16),
        )


class Buffers(NamedTuple):
    """What the stages hand to one another, a row for each token. All threads share them."""

    stream: Array
    update: Array
    """What the last block adds to the stream."""
    rotations: Array
    normal: Activations
    qkv: Array
    attended: Activations
    hidden: Activations
    logits: Array

    @staticmethod
    def of(shape: Shape, rows: int) -> "Buffers":
        def activations(columns: int) -> Activations:
            return Activations(_zeros((rows, columns), np.int16), _zeros((rows, columns // BLOCK)))

        return Buffers(
            stream=_zeros((rows, shape.width)),
            update=_zeros((rows, shape.width)),
            rotations=_zeros((rows, 2, shape.head_size // 2)),
            normal=activations(shape.width),
            qkv=_zeros(
                (rows, LANES * groups((shape.heads + 2 * shape.kv_heads) * shape.head_size))
            ),
            attended=activations(shape.heads * shape.head_size),
            hidden=activations(shape.hidden),
            logits=_zeros((rows, LANES * groups(shape.vocabulary) + LANES)),
        )


class Scratch(NamedTuple):
    """One thread's own."""

    gated: Array
    queries: Array
    lengths: Array
    scores: Array
    """Like the logits, with spare lanes: rows a power of two apart would evict one another."""

    @staticmethod
    def of(shape: Shape, rows: int) -> "Scratch":
        return Scratch(
            gated=_zeros((rows, 2 * BLOCK)),
            queries=_zeros((TILE, _padded(shape.head_size))),
            lengths=_zeros((TILE,), np.int64),
            scores=_zeros((TILE, _padded(shape.context) + LANES)),
        )


def _padded(count: int) -> int:
    return -(-count // LANES) * LANES


def _zeros(size: tuple[int, ...], kind: type = np.float32) -> Array:
    """Zeros that start on a cache line, so that no vector straddles two."""
    length = int(np.prod(size)) * np.dtype(kind).itemsize
    raw = np.zeros(length + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + length].view(kind).reshape(size)
