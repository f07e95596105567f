"""Choosing a token, given a drawn number (specs/arithmetic.md, section 7)."""

import numpy as np

from sakshi.pipeline.engine.abi import LANES, Array
from sakshi.pipeline.engine.jobs import MILLION
from sakshi.pipeline.engine.kernels import vectors
from sakshi.pipeline.engine.kernels.elementwise import exp
from sakshi.pipeline.engine.kernels.native import inlined, kernel
from sakshi.pipeline.engine.kernels.vectors import Lanes, load, splat
from sakshi.pipeline.engine.sampler import NONE_ALLOWED, NOT_FINITE

_ID = 2**32 - 1
"""A token's key is its weight, then in these bits its id's inverse. A larger key ranks first."""


@inlined
def sample(
    logits: Array,
    vocabulary: int,
    temperature: int,
    drawn: float,
    rest: tuple[tuple[int, int, int], Array, Array, Array],
) -> int:
    """Choose from logits that are padded to a multiple of sixteen, or say why none can be."""
    filters, mask, spare, keys = rest
    peak, size = _extremes(logits, vocabulary)
    if not size < np.inf:
        return NOT_FINITE
    if len(mask):
        _apply(mask, logits, vocabulary, spare)
        logits = spare
        peak, size = _extremes(logits, vocabulary)
        if peak == -np.inf:
            return NONE_ALLOWED
    if temperature == 0:
        return _likeliest(logits, peak)
    if filters == (0, MILLION, 0):
        return _draw(logits, vocabulary, peak, temperature, drawn)
    total = 0
    for start in range(0, vocabulary, LANES):
        weights = _weights(logits, start, vocabulary - start, peak, temperature)
        vectors.store(spare, start, weights)
        total += vectors.whole_total(weights)
    return _draw_filtered(spare, vocabulary, total, filters, keys, drawn)


@kernel
def _extremes(logits: Array, vocabulary: int) -> tuple[float, float]:
    peaks, sizes = splat(-np.inf), splat(0)
    for start in range(0, vocabulary, LANES):
        some = vectors.first(load(logits, start), vocabulary - start, logits[0])
        peaks, sizes = vectors.at_least(peaks, some), vectors.larger_size(sizes, some)
    return vectors.largest(peaks), vectors.largest_size(sizes)


@inlined
def _apply(mask: Array, logits: Array, vocabulary: int, masked: Array) -> None:
    for start in range(0, vocabulary, LANES):
        bits = mask[start >> 5] >> (start & 16) & 0xFFFF
        vectors.store(masked, start, load(logits, start) if bits else splat(-np.inf))
        if 0 < bits < 0xFFFF:
            for lane in range(LANES):
                if not bits >> lane & 1:
                    masked[start + lane] = -np.inf


@inlined
def _likeliest(logits: Array, peak: float) -> int:
    token = 0
    while vectors.largest(load(logits, token)) < peak:
        token += LANES
    while logits[token] != peak:
        token += 1
    return token


@inlined
def _weights(logits: Array, start: int, count: int, peak: float, temperature: int) -> Lanes:
    sharpness = np.float32(1000) / np.float32(temperature)
    return vectors.first(exp((load(logits, start) - peak) * sharpness) * 2.0**30, count, 0)


@inlined
def _target(drawn: float, total: int) -> int:
    return min(int(drawn * total), total - 1)


@inlined
def _draw(logits: Array, vocabulary: int, peak: float, temperature: int, drawn: float) -> int:
    # The weights are whole numbers, so their sum is the same in any order.
    total, token = 0, 0
    for start in range(0, vocabulary, LANES):
        total += vectors.whole_total(_weights(logits, start, vocabulary - start, peak, temperature))
    remaining = _target(drawn, total)
    for start in range(0, vocabulary, LANES):
        weights = _weights(logits, start, vocabulary - start, peak, temperature)
        if remaining < vectors.whole_total(weights):
            while remaining >= vectors.whole_total(vectors.first(weights, token + 1, 0)):
                token += 1
            break
        remaining -= vectors.whole_total(weights)
    return start + token


@inlined
def _draw_filtered(
    weights: Array,
    vocabulary: int,
    total: int,
    filters: tuple[int, int, int],
    keys: Array,
    drawn: float,
) -> int:
    """Each filter keeps the keys above some cut, so nothing is sorted. Most tokens get no key."""
    top_k, top_p, min_p = filters
    least = max(1, _share(2**30, min_p))
    if top_k:  # k blocks that each hold so large a weight hold k such weights
        blocks = (vocabulary + LANES - 1) // LANES
        for block in range(blocks):
            keys[block] = int(vectors.largest(load(weights, block * LANES))) << 32
        floor = max(1, _cut(keys, blocks, top_k, False, 32) >> 32)
    else:  # lighter tokens together weigh no more than top-p leaves out
        floor = max(least, (total - _share(total, top_p)) // vocabulary)
    count, cut = _gather(weights, vocabulary, floor, keys), 0
    if top_k:
        cut = _cut(keys, count, top_k, False, 0)
        total = _measure(keys, count, cut, True)
    if top_p < MILLION:
        cut = max(cut, _cut(keys, count, max(1, _share(total, top_p)), True, 0))
    cut = max(cut, least << 32)
    remaining = _target(drawn, _measure(keys, count, cut, True))
    for index in range(count):
        if keys[index] >= cut:
            remaining -= keys[index] >> 32
            if remaining < 0:
                break
    return int(_ID - (keys[index] & _ID))


@inlined
def _share(total: int, millionths: int) -> int:
    """Rounded up. The plain product could overflow."""
    return total // MILLION * millionths + (total % MILLION * millionths + MILLION - 1) // MILLION


@inlined
def _gather(weights: Array, vocabulary: int, floor: int, keys: Array) -> int:
    """Write the keys of the tokens that weigh at least `floor`, by rising id, and count them."""
    count = 0
    for start in range(0, vocabulary, LANES):
        if int(vectors.largest(load(weights, start))) >= floor:
            for token in range(start, min(start + LANES, vocabulary)):
                keys[count] = int(weights[token]) << 32 | _ID - token
                count += int(weights[token]) >= floor
    return count


@kernel
def _measure(keys: Array, count: int, cut: int, weighed: bool) -> int:
    """The weight, or else the number, of the keys from `cut` up."""
    found = 0
    for index in range(count):
        found += (keys[index] >> 32 if weighed else 1) if keys[index] >= cut else 0
    return found


@kernel
def _cut(keys: Array, count: int, needed: int, weighed: bool, low_bit: int) -> int:
    """The highest cut, with no bit below `low_bit`, that measures at least `needed`; or else 0."""
    cut = 0
    for bit in range(62, low_bit - 1, -1):
        if _measure(keys, count, cut | 1 << bit, weighed) >= needed:
            cut |= 1 << bit
    return cut
