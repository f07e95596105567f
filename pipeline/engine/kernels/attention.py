"""Attention over a paged float16 cache (specs/arithmetic.md, section 5).

A page holds sixteen positions of one head: keys as [dimension, position] and values as
[position, dimension]. Lanes thus run across positions for the scores and across dimensions for
the result, and each sum is taken in order within one lane. Four queries share each load.
"""

import numpy as np

from sakshi.pipeline.engine.abi import LANES, PAGE, TILE, Array
from sakshi.pipeline.engine.kernels import vectors
from sakshi.pipeline.engine.kernels.elementwise import exp
from sakshi.pipeline.engine.kernels.native import inlined, kernel, prefetch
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


@inlined
def store_kv(key: Array, value: Array, key_page: Array, value_page: Array, slot: int) -> None:
    for dimension in range(len(key)):
        key_page[dimension, slot] = half_bits(key[dimension])
        value_page[slot, dimension] = half_bits(value[dimension])


@inlined
def _add(
    sums: Four, factors: Array, start: int, page: Array, column: int, low: int, high: int
) -> Four:
    """Add to four sums some rows of a page, each times that sum's own factor."""
    a, b, c, d = sums
    for index in range(low, high):
        row = load(page, (index, column))
        a = fma(broadcast(factors, (0, start + index)), row, a)
        b = fma(broadcast(factors, (1, start + index)), row, b)
        c = fma(broadcast(factors, (2, start + index)), row, c)
        d = fma(broadcast(factors, (3, start + index)), row, d)
    return a, b, c, d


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
def _prefetch_page(pages: Array, table: Array, index: int, count: int) -> None:
    """Pages are scattered, so the hardware cannot guess the next."""
    page = pages[table[min(index, count - 1)]]
    for offset in range(0, page.size, 32):
        prefetch(page, (0, offset))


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
    for index in range(pages):
        _prefetch_page(keys, table, index + 1, pages)
        _keep(_add(zeros, queries, 0, keys[table[index]], 0, 0, head_size), weights, index * PAGE)
    _prefetch_page(values, table, 0, pages)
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
        _prefetch_page(values, table, start // PAGE + 1, pages)
        page, first, last = (
            values[table[start // PAGE]],
            max(low - start, 0),
            min(high - start, PAGE),
        )
        for column in range(0, head_size, LANES):
            sums = _add(_fetch(queries, column), weights, start, page, column, first, last)
            _keep(sums, queries, column)
    for query in range(TILE):
        for column in range(0, head_size, LANES):
            result = load(queries, (query, column))
            result = _add_alone(result, weights[query], values, table, column, high, ends[query])
            store(queries, (query, column), result / divisors[query])
