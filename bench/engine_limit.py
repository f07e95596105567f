"""One core's kernels beside its bare instructions: `python -m bench.engine_limit`.

The bare loops only multiply and add, in registers. No kernel on those instructions can be faster.
"""

import time
from collections.abc import Callable
from functools import partial

import numba
import numpy as np
from numba.core import cgutils, types

from sakshi.adapters.models.machine_code import CODE
from sakshi.pipeline.engine.abi import LANES, zeros
from sakshi.pipeline.engine.kernels import dots
from sakshi.pipeline.engine.kernels.dots import PAIRS
from sakshi.pipeline.engine.kernels.matmul import multiply
from sakshi.pipeline.engine.kernels.native import OPTIONS, instruction
from sakshi.pipeline.engine.tensor_types import TENSOR_TYPES
from sakshi.pipeline.engine.weights import MATRIX, Tensor, describe
from sakshi.pipeline.engine.workspace import activations

TOKENS, COLUMNS, UNROLLED = 128, 2048, 32
WORK = 2 * LANES * TOKENS * COLUMNS
"""Multiplications in one timed call."""


def bare(each_lane: int) -> Callable[[], None]:
    """`WORK` multiplications of 16-bit integers, two to a lane, or of bytes, four to a lane."""

    @instruction(types.void)
    def loop(emit):
        with cgutils.for_range(emit.ir, emit.number(0)):
            factor, sums = dots.pinned(emit, PAIRS(1)), [None] * 4
            for step in range(UNROLLED):
                factor, before = dots.pinned(emit, factor), sums[step % 4]
                if each_lane == 4:
                    sums[step % 4] = dots.add_quads(emit, before, factor, factor)
                else:
                    term = dots.pair_products(emit, factor, factor)
                    sums[step % 4] = dots.add(emit, before, term)

    return partial(numba.njit(lambda turns: loop(turns)), WORK // (UNROLLED * LANES * each_lane))


@numba.njit(**OPTIONS)
def _multiply(matrices, inputs, out, _packed):
    multiply(inputs, len(out), out, (matrices[0], 0, 0), (matrices[0], 1, LANES))


def kernel(kind: str) -> Callable[[], None]:
    tensor = Tensor("matrix", None, (2 * LANES, COLUMNS))
    packed = zeros((tensor.length(kind),), np.uint8)
    matrices = np.array([describe(CODE, tensor, kind, packed)], MATRIX)
    inputs = activations(TOKENS, COLUMNS, [TENSOR_TYPES[kind].form])
    return partial(_multiply, matrices, inputs, zeros((TOKENS, 2 * LANES)), packed)


def seconds(work: Callable[[], None]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def main() -> None:
    works = {"Bare 16-bit": bare(2), "Bare 8-bit": bare(4)}
    works |= {kind: kernel(kind) for kind in ("Q8_0", "Q4_K", "Q6_K")}
    rounds = [[seconds(work) for work in works.values()] for _ in range(1000)]
    for name, best in zip(works, np.min(rounds, axis=0), strict=True):
        print(f"{name:12}{WORK / best / 1e9:5.0f} billion multiplications a second, at best")


if __name__ == "__main__":
    main()
