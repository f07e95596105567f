"""The small functions between the matrices (specs/arithmetic.md, section 3)."""

from typing import Any

import numpy as np

from sakshi.pipeline.engine.abi import LANES, Array
from sakshi.pipeline.engine.kernels import vectors
from sakshi.pipeline.engine.kernels.native import inlined, kernel
from sakshi.pipeline.engine.kernels.vectors import Lanes, fma, load, put, splat
from sakshi.pipeline.engine.steps import Activation
from sakshi.pipeline.engine.tensor_types import BLOCK, FORMS, Activations, Form, offset

_ROUNDER = 12582912.0
"""1.5 * 2**23. Adding it rounds to an integer, and leaves that integer in the low bits."""
_LEVELS = np.float32(127 * 256 + 127)
"""The most that splits into two signed bytes, for CPUs whose dot products take only bytes."""
_NEGLIGIBLE = 2.0**-100
_WIDE_SCALE = offset(FORMS[Form.WIDE], "scale")
_SCALE, _SUMS, _TOTAL = (offset(FORMS[Form.NARROW], name) for name in ("scale", "sums", "total"))


@inlined
def exp(x: Lanes) -> Lanes:
    """e**x to a relative error under 3e-7, with x held between -64 and 64."""
    x = vectors.at_most(vectors.at_least(x, -64), 64)
    rounded = fma(x, 1.44269502162933349609375, _ROUNDER)
    n = rounded - _ROUNDER
    r = fma(n, 2.12194441701285541057586669921875e-4, fma(n, -0.693359375, x))
    series = fma(fma(fma(1 / 720, r, 1 / 120), r, 1 / 24), r, 1 / 6)
    return fma(fma(fma(series, r, 0.5), r, 1), r, 1) * vectors.power_of_two(rounded)


@inlined
def glu(gate: Lanes, up: Lanes, activation: Activation) -> Lanes:
    """SwiGLU, or with other constants its clamped form, or GEGLU by the usual approximation."""
    slope, cubic, limit, shift = activation
    gate, up = vectors.at_most(gate, limit), vectors.at_least(vectors.at_most(up, limit), -limit)
    return gate / (exp(gate * fma(gate * -cubic, gate, -slope)) + 1) * (up + shift)


@inlined
def _scale_and_inverse(size: Any, levels: Any) -> tuple[Any, Any]:
    if size < _NEGLIGIBLE:
        return np.float32(0), np.float32(0)
    if not size < np.inf:  # whatever the integers are, every product is then NaN
        return np.float32(np.nan), np.float32(0)
    return size / levels, levels / size


@inlined
def quantise_block(low: Lanes, high: Lanes, out: Activations, row: int, block: int) -> None:
    """Store 32 activations in each form that the model's matrices take."""
    wide, narrow, plain = out
    size = vectors.largest_size(vectors.larger_size(low, high))
    if len(wide):
        scale, inverse = _scale_and_inverse(size, _LEVELS)
        vectors.put_shorts(wide, (row, block, 0), fma(low, inverse, _ROUNDER))
        vectors.put_shorts(wide, (row, block, 2 * LANES), fma(high, inverse, _ROUNDER))
        put(wide, (row, block, _WIDE_SCALE), scale)
    if len(narrow):
        scale, inverse = _scale_and_inverse(size, np.float32(127))
        first, second = fma(low, inverse, _ROUNDER), fma(high, inverse, _ROUNDER)
        vectors.put_bytes(narrow, (row, block, 0), first)
        vectors.put_bytes(narrow, (row, block, LANES), second)
        put(narrow, (row, block, _SCALE), scale)
        a, b = vectors.total(first - _ROUNDER), vectors.total(second - _ROUNDER)
        put(narrow, (row, block, _TOTAL), (a + b) * scale)
        if size < np.inf:
            put(narrow, (row, block, _SUMS), np.int16(a))
            put(narrow, (row, block, _SUMS + 2), np.int16(b))
    if len(plain):
        put(plain, (row, block, 0), low)
        put(plain, (row, block, 4 * LANES), high)


@kernel
def _norm_factor(x: Array, count: int, epsilon: float) -> Any:
    """Reads `x` up to a multiple of sixteen."""
    squares = splat(0)
    for column in range(0, count, LANES):
        some = vectors.first(load(x, column), count - column, 0)
        squares = fma(some, some, squares)
    return np.float32(1) / np.sqrt(vectors.total(squares) / np.float32(count) + np.float32(epsilon))


@kernel
def normalise_head(head: Array, gain: Array, epsilon: float) -> None:
    """RMS-normalise the first numbers of `head` in place, one for each gain."""
    factor = _norm_factor(head, len(gain), epsilon)
    for column in range(len(gain)):
        head[column] = head[column] * factor * gain[column]


@inlined
def normalise(x: Array, gain: Array, epsilon: float, out: Activations, row: int) -> None:
    """RMS-normalise `x` and quantise it into a row of `out`."""
    factor = _norm_factor(x, len(x), epsilon)
    for block in range(len(x) // BLOCK):
        low, high = block * BLOCK, block * BLOCK + LANES
        quantise_block(
            load(x, low) * factor * load(gain, low),
            load(x, high) * factor * load(gain, high),
            out,
            row,
            block,
        )
