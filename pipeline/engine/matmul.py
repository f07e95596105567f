"""Q8_0 weights times quantised activations, where nearly all the time goes.

A lane is one row of the matrix. Within a block the dot product is an exact integer, and each lane
adds its blocks in order. No sum runs across lanes or tokens, so tiling cannot change a bit.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types

from sakshi.pipeline.engine.lanes import FLOATS, INTS, LANES, emit_fma, emit_halves
from sakshi.pipeline.engine.native import (
    F32,
    I8,
    I16,
    I32,
    I64,
    Array,
    Emitter,
    instruction,
    kernel,
)
from sakshi.pipeline.engine.q8 import BLOCK, PACKED_SIZE

_PAIRS = ir.VectorType(I32, 2 * LANES)
_READ_AHEAD = 1024
"""Bytes. The hardware's own prefetcher stops at each page, and leaves memory half idle."""


class Activations(NamedTuple):
    """Rows of numbers, each block of 32 as integers times one scale."""

    ints: Array
    """int16 [row, column]"""
    scales: Array
    """float32 [row, block]"""


def _emit_pair_products(emit: Emitter, weights: Any, inputs: Any) -> Any:
    """Each lane's two weights times the same two inputs. On x86 LLVM makes this `pmaddwd`."""
    copies = emit.ir.bitcast(emit.splat(inputs, LANES), ir.VectorType(I16, 2 * LANES))
    products = emit.ir.mul(weights, emit.ir.sext(copies, _PAIRS))
    return emit.ir.add(*(emit.shuffle(products, range(odd, 2 * LANES, 2)) for odd in (0, 1)))


def _emit_block(emit: Emitter, packed: Any, block: Any, totals: dict[Any, Any]) -> None:
    """Add one packed block's products to the running total of each token's row."""
    build = emit.ir
    for line in range(0, PACKED_SIZE, 64):
        emit.prefetch(build.gep(packed, [I64(_READ_AHEAD + line)]))
    inputs = [emit.address(0, row, build.mul(block, I64(BLOCK))) for row in totals]
    sums = [cgutils.alloca_once_value(build, INTS(0)) for _ in totals]
    with cgutils.for_range(build, I64(BLOCK // 2)) as pair:  # unrolled, it spills registers
        pairs = build.gep(packed, [build.mul(build.add(pair.index, I64(1)), I64(2 * LANES))])
        weights = build.sext(emit.read(pairs, ir.VectorType(I8, 2 * LANES)), _PAIRS)
        for source, running in zip(inputs, sums, strict=True):
            two = emit.read(build.gep(source, [build.mul(pair.index, I64(2))]), I32)
            products = _emit_pair_products(emit, weights, two)
            build.store(build.add(build.load(running), products), running)
    weight_scales = emit_halves(emit, packed)
    for (row, total), running in zip(totals.items(), sums, strict=True):
        scale = emit.splat(emit.read(emit.address(1, row, block), F32), LANES)
        dots = build.sitofp(build.load(running), FLOATS)
        build.store(
            emit_fma(emit, dots, build.fmul(weight_scales, scale), build.load(total)), total
        )


def _tile(tokens: int) -> Callable[..., Any]:
    """The instruction that multiplies groups of weights by this many tokens, in registers."""

    def tile(emit: Emitter) -> None:
        """tile(ints, scales, row, out, group, column, another group, its column...)"""
        build = emit.ir
        rows = [build.add(emit.number(2), I64(token)) for token in range(tokens)]
        totals = {
            group: {row: cgutils.alloca_once_value(build, FLOATS(0.0)) for row in rows}
            for group in range(4, len(emit.values), 2)
        }
        with cgutils.for_range(build, build.extract_value(emit.array(4).shape, 0)) as block:
            for group in totals:
                _emit_block(
                    emit, emit.address(group, block.index, I64(0)), block.index, totals[group]
                )
        for group in totals:
            for row, total in totals[group].items():
                emit.write(emit.address(3, row, emit.number(group + 1)), build.load(total))

    return instruction(types.void)(tile)


_one, _two, _four = _tile(1), _tile(2), _tile(4)


@kernel
def multiply(
    inputs: Activations, rows: int, out: Array, a: Array, a_column: int, b: Array, b_column: int
) -> None:
    """Multiply the inputs by two packed groups, each into its sixteen columns of `out`.

    Two, because a core reads two distant streams from memory faster than one.
    """
    ints, scales = inputs
    if rows & 1:
        _one(ints, scales, rows - 1, out, a, a_column, b, b_column)
    if rows & 2:
        _two(ints, scales, rows & ~3, out, a, a_column, b, b_column)
    for group, column in ((a, a_column), (b, b_column)):
        for row in range(0, rows - 3, 4):
            _four(ints, scales, row, out, group, column)


@instruction(types.float32)
def _scale(emit: Emitter) -> Any:
    return emit.ir.extract_element(emit_halves(emit, emit.address(0)), emit.number(2))


@kernel
def dequantise(group: Array, lane: int, out: Array) -> None:
    """Set `out` to one row of a packed group."""
    for block in range(len(group)):
        scale = _scale(group, (block, 0), lane)
        for column in range(BLOCK):
            weight = group[block, (column // 2 + 1) * 2 * LANES + 2 * lane + column % 2]
            out[block * BLOCK + column] = scale * np.float32(weight)
