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
_READ_AHEAD = 2048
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


def _tile(tokens: int) -> Callable[..., Any]:
    """The instruction that multiplies sixteen rows by this many tokens, held in registers."""

    def tile(emit: Emitter) -> None:
        """tile(group, ints, scales, row, out, column)"""
        build = emit.ir
        rows = [build.add(emit.number(3), I64(token)) for token in range(tokens)]
        totals = [cgutils.alloca_once_value(build, FLOATS(0.0)) for _ in rows]
        with cgutils.for_range(build, build.extract_value(emit.array(0).shape, 0)) as block:
            packed = emit.address(0, block.index, I64(0))
            for line in range(0, PACKED_SIZE, 64):
                emit.prefetch(build.gep(packed, [I64(_READ_AHEAD + line)]))
            inputs = [emit.address(1, row, build.mul(block.index, I64(BLOCK))) for row in rows]
            sums = [cgutils.alloca_once_value(build, INTS(0)) for _ in rows]
            with cgutils.for_range(build, I64(BLOCK // 2)) as pair:
                offset = build.mul(build.add(pair.index, I64(1)), I64(2 * LANES))
                weights = emit.read(build.gep(packed, [offset]), ir.VectorType(I8, 2 * LANES))
                wide = build.sext(weights, _PAIRS)
                for source, running in zip(inputs, sums, strict=True):
                    two = emit.read(build.gep(source, [build.mul(pair.index, I64(2))]), I32)
                    products = _emit_pair_products(emit, wide, two)
                    build.store(build.add(build.load(running), products), running)
            weight_scales = emit_halves(emit, packed)
            for row, running, result in zip(rows, sums, totals, strict=True):
                input_scale = emit.splat(emit.read(emit.address(2, row, block.index), F32), LANES)
                scale = build.fmul(weight_scales, input_scale)
                dots = build.sitofp(build.load(running), FLOATS)
                build.store(emit_fma(emit, dots, scale, build.load(result)), result)
        for row, result in zip(rows, totals, strict=True):
            emit.write(emit.address(4, row, emit.number(5)), build.load(result))

    return instruction(types.void)(tile)


_one, _two, _four = _tile(1), _tile(2), _tile(4)


@kernel
def multiply(group: Array, inputs: Activations, rows: int, out: Array, column: int) -> None:
    """Set `out[:rows, column : column + 16]` to the inputs times one packed group of weights."""
    for row in range(0, rows - 3, 4):
        _four(group, inputs.ints, inputs.scales, row, out, column)
    if rows & 2:
        _two(group, inputs.ints, inputs.scales, rows & ~3, out, column)
    if rows & 1:
        _one(group, inputs.ints, inputs.scales, rows - 1, out, column)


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
