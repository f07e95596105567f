"""Attention over a paged float16 cache (specs/arithmetic.md, section 5).

A page holds sixteen positions of one head: keys as [dimension, position] and values as
[position, dimension]. Lanes thus run across positions for the scores and across dimensions for
the result, and each sum is taken in order within one lane. Four queries share each load.
"""

from typing import Any

import numpy as np
from numba.core import cgutils, types

from sakshi.pipeline.engine.abi import LANES, PAGE, TILE, Array
from sakshi.pipeline.engine.kernels import vectors
from sakshi.pipeline.engine.kernels.dots import has_many_registers
from sakshi.pipeline.engine.kernels.elementwise import exp
from sakshi.pipeline.engine.kernels.native import Emitter, inlined, instruction, kernel, prefetch
from sakshi.pipeline.engine.kernels.vectors import (
    Lanes,
    broadcast,
    fma,
    half_bits,
    load,
    splat,
    store,
)

Four = tuple[Lanes, Lanes, Lanes, Lanes]
Strip = tuple[Array, int, int]
"""Sixteen columns: their page, the distance to a page to fetch meanwhile, and the first column."""
_READ_AHEAD = 8192
"""Bytes. Pages are scattered, so the hardware cannot guess the next."""


@inlined
def store_kv(key: Array, value: Array, key_page: Array, value_page: Array, slot: int) -> None:
    for dimension in range(len(key)):
        key_page[dimension, slot] = half_bits(key[dimension])
        value_page[slot, dimension] = half_bits(value[dimension])


@instruction(types.boolean)
def _has_many_registers(emit: Emitter) -> Any:
    return cgutils.true_bit if has_many_registers(emit) else cgutils.false_bit


@inlined
def _add(sums: Four, factors: Array, at: int, strip: Strip, index: int) -> Four:
    """Add to four sums one row of a strip, each times that sum's own factor."""
    page, later, column = strip
    prefetch(page, (index, column + later))
    row = load(page, (index, column))
    return (
        fma(broadcast(factors, (0, at)), row, sums[0]),
        fma(broadcast(factors, (1, at)), row, sums[1]),
        fma(broadcast(factors, (2, at)), row, sums[2]),
        fma(broadcast(factors, (3, at)), row, sums[3]),
    )


@inlined
def _add_strips(
    sums: tuple[Four, Four],
    factors: Array,
    start: int,
    strips: tuple[Strip, Strip],
    low: int,
    high: int,
) -> tuple[Four, Four]:
    """Each step of a sum waits for the last, so AVX-512 needs eight sums at once to keep busy."""
    left, right = sums
    for index in range(low, high):
        left = _add(left, factors, start + index, strips[0], index)
        if _has_many_registers():
            right = _add(right, factors, start + index, strips[1], index)
    return left, right


@inlined
def _keep(sums: Four, rows: Array, column: int) -> None:
    a, b, c, d = sums
    store(rows, (0, column), a)
    store(rows, (1, column), b)
    store(rows, (2, column), c)
    store(rows, (3, column), d)


@inlined
def _fetch(rows: Array, at: int) -> Four:
    return load(rows, (0, at)), load(rows, (1, at)), load(rows, (2, at)), load(rows, (3, at))


@inlined
def _between(lanes: Lanes, low: int, high: int, filler: float) -> Lanes:
    return vectors.first(filler, low, vectors.first(lanes, high, filler))


@kernel
def _softmax(scores: Array, low: int, high: int, scale: float, sinks: Array) -> float:
    """Turn scores into weights in place, and return the sum that they are still to divide by."""
    peaks, sums = splat(-np.inf), splat(0)
    for start in range(0, high, LANES):
        some = _between(load(scores, start), low - start, high - start, -np.inf)
        peaks = vectors.at_least(peaks, some)
    peak = vectors.largest(peaks)
    for start in range(0, high, LANES):
        weights = _between(exp((load(scores, start) - peak) * scale), low - start, high - start, 0)
        store(scores, start, weights)
        sums = sums + weights
    result: float = vectors.total(sums)
    if len(sinks):
        result += vectors.total(vectors.first(exp(broadcast(sinks, 0) - peak * scale), 1, 0))
    return result


@inlined
def _distance(page: Array, later: Array) -> int:
    return int(np.int64(later.ctypes.data) - np.int64(page.ctypes.data)) // page.itemsize


@inlined
def _key_strip(
    keys: Array, values: Array, table: Array, index: int, pages: int, ahead: int
) -> Strip:
    """After the last keys come the first values."""
    page, later = keys[table[index]], index + ahead
    if later < pages:
        return page, _distance(page, keys[table[later]]), 0
    return page, _distance(page, values[table[min(later - pages, pages - 1)]]), 0


@inlined
def _add_alone(
    sums: Lanes, weights: Array, values: Array, table: Array, column: int, low: int, high: int
) -> Lanes:
    for position in range(low, high):
        value = load(values, (table[position // PAGE], position % PAGE, column))
        sums = fma(broadcast(weights, position), value, sums)
    return sums


@kernel
def attend(
    queries: Array,
    ends: Array,
    window: int,
    scale: float,
    sinks: Array,
    keys: Array,
    values: Array,
    table: Array,
    weights: Array,
) -> None:
    """Replace four queries by their results. Each sees the window before its end, in rising order.

    Only the positions that all four see are added together. A weight of zero would be no mask for
    the others, since a value may be infinite.
    """
    head_size, zeros = keys.shape[1], (splat(0), splat(0), splat(0), splat(0))
    pages = (ends[TILE - 1] + PAGE - 1) // PAGE
    low = max(ends[TILE - 1] - window, 0)
    high = max(ends[0], low)
    together = 2 if _has_many_registers() else 1
    ahead = max(_READ_AHEAD // keys.strides[0], together)
    for index in range(min(ahead, pages)):
        for dimension in range(0, head_size, 2):
            prefetch(keys, (table[index], dimension, 0))
    for index in range(0, pages, together):
        other = min(index + together, pages) - 1
        one = _key_strip(keys, values, table, index, pages, ahead)
        two = _key_strip(keys, values, table, other, pages, ahead)
        left, right = _add_strips((zeros, zeros), queries, 0, (one, two), 0, head_size)
        if _has_many_registers():
            _keep(right, weights, other * PAGE)
        _keep(left, weights, index * PAGE)
    divisors = (
        _softmax(weights[0], max(ends[0] - window, 0), ends[0], scale, sinks),
        _softmax(weights[1], max(ends[1] - window, 0), ends[1], scale, sinks[1:]),
        _softmax(weights[2], max(ends[2] - window, 0), ends[2], scale, sinks[2:]),
        _softmax(weights[3], low, ends[3], scale, sinks[3:]),
    )
    for query in range(TILE):
        first, last = max(ends[query] - window, 0), min(low, ends[query])
        for column in range(0, head_size, LANES):
            result = _add_alone(splat(0), weights[query], values, table, column, first, last)
            store(queries, (query, column), result)
    for start in range(low // PAGE * PAGE, high, PAGE):
        page = values[table[start // PAGE]]
        later = _distance(page, values[table[min(start // PAGE + ahead, pages - 1)]])
        first, last = max(low - start, 0), min(high - start, PAGE)
        for column in range(0, head_size, together * LANES):
            other = min(column + together * LANES, page.shape[1]) - LANES
            sums, strips = (
                (_fetch(queries, column), _fetch(queries, other)),
                ((page, later, column), (page, later, other)),
            )
            left, right = _add_strips(sums, weights, start, strips, first, last)
            if _has_many_registers():
                _keep(right, queries, other)
            _keep(left, queries, column)
    for query in range(TILE):
        for column in range(0, head_size, LANES):
            result = load(queries, (query, column))
            result = _add_alone(result, weights[query], values, table, column, high, ends[query])
            store(queries, (query, column), result / divisors[query])
