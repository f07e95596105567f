"""The frequencies of rotary positions, with no libm (specs/arithmetic.md, section 4.1).

Decimal's `ln`, `exp` and `sqrt` are correctly rounded.
"""

import math
from dataclasses import dataclass
from decimal import ROUND_HALF_EVEN, Context, Decimal, localcontext
from typing import Literal

import numpy as np

from sakshi.pipeline.engine.abi import Array

TURN = 6.283185307179586
_DIGITS = Context(prec=50, rounding=ROUND_HALF_EVEN)


@dataclass(frozen=True)
class Rope:
    size: int
    """How many of a head's numbers are rotated."""
    theta: float
    factor: float = 1.0
    """What slows the frequencies: all of them, or with `llama3` and `yarn` the slower ones."""
    scaling: Literal["linear", "llama3", "yarn"] = "linear"
    context: int = 0
    low: float = 0.0
    high: float = 0.0
    """A pair that turns this often in `context` keeps its frequency. At `low` it is slowed."""
    truncate: bool = True
    """Whether YaRN's ramp starts and ends at whole pairs."""
    divisors: tuple[float, ...] = ()
    magnitude: float = 1.0
    name: str = "rope"
    """What its tensors' names start with."""

    def __post_init__(self) -> None:
        if self.size and len(self.divisors) not in (0, self.size // 2):
            raise ValueError(f"it has {len(self.divisors)} rope factors, not {self.size // 2}")
        if self.scaling == "yarn" and self.theta == 1:
            raise ValueError("YaRN needs a rope_theta above 1")

    @property
    def scaled(self) -> bool:
        """Whether a rotation also lengthens a head."""
        return self.scaling == "yarn" or self.magnitude != 1


def frequencies(rope: Rope) -> Array:
    """Radians a position for each pair."""
    with localcontext(_DIGITS):
        step, exact = Decimal(rope.theta).ln() * -2 / rope.size, []
        ramp = _ramp(rope) if rope.scaling == "yarn" else None
        for pair in range(rope.size // 2):
            frequency, kept = (step * pair).exp(), Decimal(0)
            if ramp:
                kept = 1 - _clamped((pair - ramp[0]) / ramp[1])
            elif rope.scaling == "llama3":
                low, high = Decimal(rope.low), Decimal(rope.high)
                kept = _clamped((frequency * rope.context / Decimal(TURN) - low) / (high - low))
            exact.append(frequency * (kept + (1 - kept) / Decimal(rope.factor)))
    rounded = np.array([float(frequency) for frequency in exact]).astype(np.float32)
    return rounded / np.array(rope.divisors or 1, np.float32)


def magnitude(rope: Rope) -> Array:
    with localcontext(_DIGITS):
        yarn = 1 + Decimal(rope.factor).ln() / 10 if rope.scaling == "yarn" else 1
        return np.array([float(Decimal(rope.magnitude) * yarn)]).astype(np.float32)


def longrope_magnitude(context: int, original: int) -> float:
    with localcontext(_DIGITS):
        stretch = max(Decimal(context) / original, Decimal(1))
        return float((1 + stretch.ln() / Decimal(max(original, 2)).ln()).sqrt())


def _ramp(rope: Rope) -> tuple[Decimal, Decimal]:
    """The pair at which YaRN starts to slow frequencies, and over how many pairs it does."""
    start, end = (
        rope.size
        * (rope.context / (Decimal(turns) * Decimal(TURN))).ln()
        / (2 * Decimal(rope.theta).ln())
        for turns in (rope.high, rope.low)
    )
    if rope.truncate:
        start, end = Decimal(math.floor(start)), Decimal(math.ceil(end))
    start, end = max(start, Decimal(0)), min(end, Decimal(rope.size - 1))
    return start, max(end - start, Decimal("0.001"))


def _clamped(share: Decimal) -> Decimal:
    return min(max(share, Decimal(0)), Decimal(1))
