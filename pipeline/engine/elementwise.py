"""The small functions between the matrices (specs/arithmetic.md, section 3)."""

import numpy as np

from sakshi.pipeline.engine import lanes
from sakshi.pipeline.engine.lanes import LANES, Lanes, fma, load, splat, store
from sakshi.pipeline.engine.matmul import Activations
from sakshi.pipeline.engine.native import Array, inlined
from sakshi.pipeline.engine.q8 import BLOCK

_ROUNDER = 12582912.0
"""1.5 * 2**23. Adding it rounds to an integer, and leaves that integer in the low bits."""
_LEVELS = np.float32(127 * 256 + 127)
"""The most that splits into two signed bytes, for CPUs whose dot products take only bytes."""
_NEGLIGIBLE = 2.0**-100


@inlined
def exp(x: Lanes) -> Lanes:
    """e**x to a relative error under 3e-7, with x held between -64 and 64."""
    x = lanes.at_most(lanes.at_least(x, -64), 64)
    rounded = fma(x, 1.44269502162933349609375, _ROUNDER)
    n = rounded - _ROUNDER
    r = fma(n, 2.12194441701285541057586669921875e-4, fma(n, -0.693359375, x))
    series = fma(fma(fma(1 / 720, r, 1 / 120), r, 1 / 24), r, 1 / 6)
    return fma(fma(fma(series, r, 0.5), r, 1), r, 1) * lanes.power_of_two(rounded)


@inlined
def swiglu(gate: Lanes, up: Lanes) -> Lanes:
    return gate / (exp(gate * -1) + 1) * up


@inlined
def quantise_block(low: Lanes, high: Lanes, out: Activations, row: int, block: int) -> None:
    size = lanes.largest_size(lanes.larger_size(low, high))
    scale, inverse = size / _LEVELS, _LEVELS / size
    if size < _NEGLIGIBLE:
        scale = inverse = np.float32(0)
    elif not size < np.inf:
        scale = np.float32(np.nan)  # whatever the integers are, every product is then NaN
    out.scales[row, block] = scale
    store(out.ints, (row, block * BLOCK), fma(low, inverse, _ROUNDER))
    store(out.ints, (row, block * BLOCK + LANES), fma(high, inverse, _ROUNDER))


@inlined
def normalise(x: Array, gain: Array, epsilon: float, out: Activations, row: int) -> None:
    """RMS-normalise `x` and quantise it into a row of `out`."""
    squares = splat(0)
    for column in range(0, len(x), LANES):
        squares = fma(load(x, column), load(x, column), squares)
    factor = np.float32(1) / np.sqrt(
        lanes.total(squares) / np.float32(len(x)) + np.float32(epsilon)
    )
    for block in range(len(x) // BLOCK):
        low, high = block * BLOCK, block * BLOCK + LANES
        quantise_block(
            load(x, low) * factor * load(gain, low),
            load(x, high) * factor * load(gain, high),
            out,
            row,
            block,
        )
