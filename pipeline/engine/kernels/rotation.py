"""Rotating a head to its position, with no libm (specs/arithmetic.md, section 4.2)."""

import numpy as np

from sakshi.pipeline.engine.abi import Array
from sakshi.pipeline.engine.kernels.native import inlined, kernel
from sakshi.pipeline.engine.rope import TURN


@kernel
def fill_rotation(position: int, frequencies: Array, magnitude: float, rotation: Array) -> None:
    """Set `rotation` [2, pair] to the cosines and sines of a position, by series in float64."""
    for pair in range(len(frequencies)):
        turns = np.float64(position) * np.float64(frequencies[pair]) / TURN
        angle = (turns - int(turns + 0.5)) * TURN
        square, cosine, sine = angle * angle, 1.0, 1.0
        for n in range(24, 0, -2):
            cosine = 1.0 - square / (n * (n - 1)) * cosine
            sine = 1.0 - square / (n * (n + 1)) * sine
        rotation[0, pair] = np.float32(cosine) * np.float32(magnitude)
        rotation[1, pair] = np.float32(angle * sine) * np.float32(magnitude)


@inlined
def rotate(head: Array, rotation: Array) -> None:
    """Rotate the start of a head in place. That part's halves hold the two members of each pair."""
    pairs = rotation.shape[1]
    left, right = head[:pairs], head[pairs:]
    for pair in range(pairs):
        a, b, cosine, sine = left[pair], right[pair], rotation[0, pair], rotation[1, pair]
        left[pair], right[pair] = a * cosine - b * sine, a * sine + b * cosine
