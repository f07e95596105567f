"""One core's kernels beside its bare instructions: `python -m bench.engine_limit`.

The bare loops only multiply and add, in registers. No kernel on those instructions can be faster.
The second table is a pass's cost as its rows grow, with weights that come from memory.
"""

import time
from collections.abc import Callable, Mapping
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
from sakshi.pipeline.engine.program import activations
from sakshi.pipeline.engine.tensor_types import TENSOR_TYPES, Form
from sakshi.pipeline.engine.tensors import Tensor
from sakshi.pipeline.engine.weights import MATRIX, describe

TOKENS, COLUMNS, UNROLLED = 128, 2048, 48
WORK = 2 * LANES * TOKENS * COLUMNS
"""Multiplications in one timed call."""
UNCACHED, ROWS = 2**17, (1, 2, 4, 8, 16, 32)
"""The rows of a matrix that no CPU's cache holds, and the tokens that it is timed with."""


def bare(each_lane: int) -> Callable[[], None]:
    """`WORK` multiplications of 16-bit integers, two to a lane, or of bytes, four to a lane."""

    @instruction(types.void)
    def loop(emit):
        # Each sum waits for its last step, so a core needs many to keep busy.
        chains = 12 if dots.has_many_registers(emit) else 6
        with cgutils.for_range(emit.ir, emit.number(0)):
            factor, sums = dots.pinned(emit, PAIRS(1)), [None] * chains
            for step in range(UNROLLED):
                add = dots.add_quads if each_lane == 4 else dots.add_pairs
                factor = dots.pinned(emit, factor)
                sums[step % chains] = add(emit, sums[step % chains], factor, factor)

    return partial(numba.njit(lambda turns: loop(turns)), WORK // (UNROLLED * LANES * each_lane))


@numba.njit(**OPTIONS)
def _multiply(matrices, inputs, out, _packed):
    matrix, half = matrices[0], matrices[0].groups // 2
    for group in range(half):
        multiply(inputs, len(out), out, (matrix, group, 0), (matrix, half + group, LANES))


def kernels(kind: str, rows: int, counts: tuple[int, ...]) -> dict[int, Callable[[], None]]:
    """A matrix of so many rows times each count of tokens."""
    tensor = Tensor("matrix", None, (rows, COLUMNS))
    packed = zeros((tensor.length(kind),), np.uint8)
    packed[:] = 0x31  # or every page would be the same one
    matrices = np.array([describe(CODE, tensor, kind, packed)], MATRIX)
    inputs = activations(max(counts), COLUMNS, [TENSOR_TYPES[kind].form])
    return {n: partial(_multiply, matrices, inputs, zeros((n, 2 * LANES)), packed) for n in counts}


def best_seconds(works: Mapping[object, Callable[[], None]], rounds: int) -> np.ndarray:
    def seconds(work: Callable[[], None]) -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return np.min([[seconds(work) for work in works.values()] for _ in range(rounds)], axis=0)


def main() -> None:
    kinds = [name for name, kind in TENSOR_TYPES.items() if kind.form != Form.PLAIN]
    CODE.load(("multiply", kind) for kind in kinds)
    works = {"Bare 16-bit": bare(2), "Bare 8-bit": bare(4)}
    works |= {kind: kernels(kind, 2 * LANES, (TOKENS,))[TOKENS] for kind in kinds}
    for name, best in zip(works, best_seconds(works, 1000), strict=True):
        print(f"{name:12}{WORK / best / 1e9:5.0f} billion multiplications a second, at best")
    print(f"\n{'Time, by rows':14}", *(f"{rows:5}" for rows in ROWS), " GB/s for one")
    for kind in ("Q8_0", "Q4_K", "Q6_K", "MXFP4"):
        times = best_seconds(kernels(kind, UNCACHED, ROWS), 7)
        rate = Tensor("matrix", None, (UNCACHED, COLUMNS)).length(kind) / times[0] / 1e9
        print(f"{kind:14}", *(f"{each:5.2f}" for each in times / times[0]), f"{rate:5.0f}")


if __name__ == "__main__":
    main()
