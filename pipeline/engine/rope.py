"""Rotary position embedding with no libm (specs/arithmetic.md, section 4)."""

from dataclasses import dataclass
from decimal import ROUND_HALF_EVEN, Context, Decimal, localcontext

import numpy as np

from sakshi.pipeline.engine.native import Array, inlined, kernel

_TURN = 6.283185307179586


@dataclass(frozen=True)
class Rope:
    """`factor` slows the frequencies: all of them, or as Llama 3 does if `context` is set."""

    theta: float
    factor: float = 1.0
    context: int = 0
    low: float = 0.0
    high: float = 0.0


def frequencies(head_size: int, rope: Rope) -> Array:
    """Radians a position for each pair. Decimal's `ln` and `exp` are correctly rounded."""
    with localcontext(Context(prec=50, rounding=ROUND_HALF_EVEN)):
        step = Decimal(rope.theta).ln() * -2 / head_size
        exact = [_scaled((step * pair).exp(), rope) for pair in range(head_size // 2)]
    return np.array([float(frequency) for frequency in exact]).astype(np.float32)


def _scaled(frequency: Decimal, rope: Rope) -> Decimal:
    kept = Decimal(0)
    if rope.context:
        turns = frequency * rope.context / Decimal(_TURN)
        low, high = Decimal(rope.low), Decimal(rope.high)
        kept = min(max((turns - low) / (high - low), Decimal(0)), Decimal(1))
    return frequency * (kept + (1 - kept) / Decimal(rope.factor))


@kernel
def fill_rotation(position: int, frequencies: Array, rotation: Array) -> None:
    """Set `rotation` [2, pair] to the cosines and sines of a position, by series in float64."""
    for pair in range(len(frequencies)):
        turns = np.float64(position) * np.float64(frequencies[pair]) / _TURN
        angle = (turns - int(turns + 0.5)) * _TURN
        square, cosine, sine = angle * angle, 1.0, 1.0
        for n in range(24, 0, -2):
            cosine = 1.0 - square / (n * (n - 1)) * cosine
            sine = 1.0 - square / (n * (n + 1)) * sine
        rotation[0, pair], rotation[1, pair] = cosine, angle * sine


@inlined
def rotate(head: Array, rotation: Array) -> None:
    """Rotate a head in place. Its two halves hold the two members of each pair."""
    pairs = rotation.shape[1]
    left, right = head[:pairs], head[pairs:]
    for pair in range(pairs):
        a, b, cosine, sine = left[pair], right[pair], rotation[0, pair], rotation[1, pair]
        left[pair], right[pair] = a * cosine - b * sine, a * sine + b * cosine
