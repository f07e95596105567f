"""Weights times activations, where nearly all the time goes.

A lane is one row of the matrix. Within a block the dot product is an exact integer, and each lane
adds its blocks in order. No sum runs across lanes or tokens, so tiling cannot change a bit.

Each tensor type has machine code of its own, which a matrix points to. So the forward pass is
compiled once, and a type only when a model uses it.
"""

from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types

from sakshi.pipeline.engine.abi import LANES, Array
from sakshi.pipeline.engine.kernels.decoding import block_at
from sakshi.pipeline.engine.kernels.native import (
    I8,
    I32,
    I64,
    Emitter,
    inlined,
    instruction,
    kernel,
)
from sakshi.pipeline.engine.kernels.products import block_row
from sakshi.pipeline.engine.kernels.tiles import Operands, multiply_tiles
from sakshi.pipeline.engine.tensor_types import (
    TENSOR_TYPES,
    Activations,
    TensorType,
)

Matrix: TypeAlias = Any


@kernel
def multiply(
    inputs: Activations,
    rows: int,
    out: Array,
    a: tuple[Matrix, int, int],
    b: tuple[Matrix, int, int],
) -> None:
    """Multiply the inputs by two groups, each given as (matrix, group, column of `out`).

    Two, because a core reads two distant streams from memory faster than one.
    """
    if a[0].code == b[0].code:
        _multiply_alike(inputs, rows, out, a, b)
    else:
        _multiply_alike(inputs, rows, out, a, a)
        _multiply_alike(inputs, rows, out, b, b)


@kernel
def dequantise(matrix: Matrix, code: int, row: int, out: Array) -> None:
    """Set `out` to one row of a matrix, by the routine at `code`."""
    group = matrix.address + row // LANES * matrix.stride
    _call(code, group, matrix.blocks, row % LANES, out.ctypes.data)


@inlined
def _multiply_alike(inputs: Activations, rows: int, out: Array, a: Any, b: Any) -> None:
    matrix, source, target = a[0], inputs[a[0].form], np.int64(out.ctypes.data)
    first, second = matrix.address + a[1] * matrix.stride, b[0].address + b[1] * matrix.stride
    places = (target + 4 * a[2], target + 4 * b[2], out.strides[0])
    _call(matrix.code, first, second, matrix.blocks, rows, source.ctypes.data, *places)


@instruction(types.void)
def _call(emit: Emitter) -> None:
    """_call(the address of a routine, its arguments...)"""
    code, *arguments = (emit.number(index) for index in range(len(emit.values)))
    unread = cgutils.alloca_once(emit.ir, I64)  # for its result, and its exception
    arguments[:1] = unread, unread, _pointer(emit, arguments[0])
    shape = ir.FunctionType(I32, [argument.type for argument in arguments])
    emit.ir.call(emit.ir.inttoptr(code, shape.as_pointer()), arguments)


def _pointer(emit: Emitter, address: Any) -> Any:
    return emit.ir.inttoptr(address, I8.as_pointer())


def _format(emit: Emitter) -> TensorType:
    """A routine's first argument points to weights, and its type is named after theirs."""
    return TENSOR_TYPES[emit.kinds[0].name]


@instruction(types.void)
def _tiles(emit: Emitter) -> None:
    multiply_tiles(Operands(emit, _format(emit), *emit.values))


def multiply_groups(
    a: Any, b: int, blocks: int, rows: int, inputs: int, a_out: int, b_out: int, stride: int
) -> None:
    _tiles(a, b, blocks, rows, inputs, a_out, b_out, stride)


@instruction(types.void)
def _block_row(emit: Emitter) -> None:
    build, kind = emit.ir, _format(emit)
    group, block, lane, out = emit.values
    at = build.gep(group, [build.mul(block, I64(LANES * kind.stored.itemsize))])
    target = _pointer(emit, build.add(out, build.mul(block, I64(4 * kind.columns))))
    for weights in block_row(block_at(emit, kind, at), lane):
        emit.write(target, weights)
        target = build.gep(target, [I64(4 * weights.type.count)])


def dequantise_row(group: Any, blocks: int, lane: int, out: int) -> None:
    for block in range(blocks):
        _block_row(group, block, lane, out)
