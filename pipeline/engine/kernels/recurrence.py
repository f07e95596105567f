"""The gated delta net (specs/architectures.md, section 3.4).

Tokens are taken one at a time, however many a pass has, so batching cannot change a bit. A state
cannot be cut back. So it is saved at the last token that is certain, with the inputs of the tokens
after that, and the next pass first takes in those of them that stood.
"""

import numpy as np

from sakshi.pipeline.engine import steps
from sakshi.pipeline.engine.abi import LANES, STRIP, Array
from sakshi.pipeline.engine.kernels import vectors
from sakshi.pipeline.engine.kernels.elementwise import exp
from sakshi.pipeline.engine.kernels.forward import Pass, items
from sakshi.pipeline.engine.kernels.native import copy, inlined, kernel
from sakshi.pipeline.engine.kernels.vectors import Lanes, broadcast, fma, load, splat, store
from sakshi.pipeline.engine.workspace import Rows

_QUERY, _KEY, _VALUE, _RESULT = range(4)


@inlined
def _softplus(x: Lanes) -> Lanes:
    small = exp(vectors.larger_size(x, x) * -1)
    s = small / (small + 2)
    square, series = s * s, splat(1 / 15)
    for coefficient in (1 / 13, 1 / 11, 1 / 9, 1 / 7, 1 / 5, 1 / 3, 1.0):
        series = fma(series, square, coefficient)
    return fma(s * 2, series, vectors.at_least(x, 0))


@inlined
def _channel(step: steps.Recur, head: int, part: int, size: int) -> int:
    """Where a head's query, key or value starts among the channels."""
    return (part * step.key_heads + (head if part == _VALUE else head % step.key_heads)) * size


@inlined
def _convolve(step: steps.Recur, head: int, size: int, inputs: Array, out: Array) -> None:
    """A token's query, key and value, from its inputs and those of the tokens before it."""
    for part in range(3):
        channel, squares = _channel(step, head, part, size), splat(0)
        for column in range(0, size, LANES):
            x = splat(0)
            for tap in range(len(step.taps)):
                weight = load(step.taps, (tap, channel + column))
                x = fma(weight, load(inputs, (tap, part * size + column)), x)
            x = x / (exp(x * -1) + 1)
            store(out, (part, column), x)
            squares = fma(x, x, squares)
        factor = np.float32(1) / np.sqrt(vectors.total(squares) + np.float32(step.epsilon))
        for column in range(0, 0 if part == _VALUE else size, LANES):
            store(out, (part, column), load(out, (part, column)) * factor)


@inlined
def _renew(
    old: Array, new: Array, at: tuple[int, int], key: Lanes, delta: Lanes, decay: Lanes
) -> Lanes:
    renewed = fma(key, delta, load(old, at) * decay)
    store(new, at, renewed)
    return renewed


@kernel
def _take_in(old: Array, new: Array, heads: Array, size: int, beta: Lanes, decay: Lanes) -> None:
    """Update a matrix by one token, and read it with the query. A lane is a column."""
    scale = np.float32(1) / np.sqrt(np.float32(size))
    for strip in range(len(old) // size):
        top, left = strip * size, strip * STRIP
        a = b = c = d = splat(0)
        for row in range(top, top + size):
            key = broadcast(heads, (_KEY, row - top))
            a, b = fma(key, load(old, (row, 0)), a), fma(key, load(old, (row, LANES)), b)
            c = fma(key, load(old, (row, 2 * LANES)), c)
            d = fma(key, load(old, (row, 3 * LANES)), d)
        first = (load(heads, (_VALUE, left)) - a * decay) * beta
        second = (load(heads, (_VALUE, left + LANES)) - b * decay) * beta
        third = (load(heads, (_VALUE, left + 2 * LANES)) - c * decay) * beta
        fourth = (load(heads, (_VALUE, left + 3 * LANES)) - d * decay) * beta
        a = b = c = d = splat(0)
        for row in range(top, top + size):
            key, query = broadcast(heads, (_KEY, row - top)), broadcast(heads, (_QUERY, row - top))
            a = fma(query, _renew(old, new, (row, 0), key, first, decay), a)
            b = fma(query, _renew(old, new, (row, LANES), key, second, decay), b)
            c = fma(query, _renew(old, new, (row, 2 * LANES), key, third, decay), c)
            d = fma(query, _renew(old, new, (row, 3 * LANES), key, fourth, decay), d)
        store(heads, (_RESULT, left), a * scale)
        store(heads, (_RESULT, left + LANES), b * scale)
        store(heads, (_RESULT, left + 2 * LANES), c * scale)
        store(heads, (_RESULT, left + 3 * LANES), d * scale)


@inlined
def _clear(rows: Array) -> None:
    for row in range(len(rows)):
        for column in range(0, rows.shape[1], LANES):
            store(rows, (row, column), 0)


@inlined
def _each_spans_head(step: steps.Recur, rows: Rows) -> int:
    return len(rows.spans) * len(step.rate)


@items(_each_spans_head)
def recur(item: int, step: steps.Recur, now: Pass, thread: int) -> None:
    head, span = divmod(item, len(now.rows.spans))
    top, count, slot, position, first_save, last_save = now.rows.spans[span]
    (matrices, kept), ours = now.memory.states, step.first_state + head
    inputs, heads, spare = step.own_inputs[thread], step.own_heads[thread], step.own_matrix[thread]
    size, earlier, saves = step.out.shape[1] // len(step.rate), len(step.taps) - 1, now.rows.saves
    replayed, columns = now.rows.positions[top] - position, inputs.shape[1]

    matrix = spare if slot < 0 else matrices[slot, ours]
    if slot < 0:
        _clear(spare)
        _clear(inputs[:earlier])
    else:
        copy(kept[slot, ours, 0], inputs[0], (earlier + replayed) * columns)
    for row in range(count):
        given, own = step.inputs[top + row], inputs[earlier + replayed + row]
        for part in range(3):
            copy(given[_channel(step, head, part, size) :], own[part * size :], size)
        own[3 * size] = given[step.beta_start + head]
        own[3 * size + 1] = given[step.alpha_start + head]

    for token in range(replayed + count):
        _convolve(step, head, size, inputs[token:], heads)
        beta = splat(1) / (exp(broadcast(inputs, (earlier + token, 3 * size)) * -1) + 1)
        alpha = broadcast(inputs, (earlier + token, 3 * size + 1)) + step.bias[head]
        renewed = spare
        for save in range(first_save, last_save):
            if saves[save, 0] == position + token + 1:
                renewed = matrices[saves[save, 1], ours]
        _take_in(matrix, renewed, heads, size, beta, exp(_softplus(alpha) * step.rate[head]))
        matrix = renewed
        if token >= replayed:
            copy(heads[_RESULT], step.out[top + token - replayed][head * size :], size)

    for save in range(first_save, last_save):
        taken = saves[save, 0] - position
        unsettled = replayed + count - taken if save == last_save - 1 else 0
        copy(inputs[taken], kept[saves[save, 1], ours, 0], (earlier + unsettled) * columns)
