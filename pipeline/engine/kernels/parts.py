"""Each part of the engine as an object file, which runs without Numba.

A part keeps Numba's calling convention: the addresses for a result and for an exception come
first, and it returns a status. No kernel raises.
"""

import itertools
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import types

from sakshi.pipeline.engine.abi import zeros
from sakshi.pipeline.engine.kernels.float_mode import exchange_mode
from sakshi.pipeline.engine.kernels.forward import forward
from sakshi.pipeline.engine.kernels.matmul import dequantise_row, multiply_groups
from sakshi.pipeline.engine.kernels.native import I64, Emitter, instruction, kernel
from sakshi.pipeline.engine.kernels.sample import sample
from sakshi.pipeline.engine.sampler import PLAIN
from sakshi.pipeline.engine.weights import Shape, allocate
from sakshi.pipeline.engine.workspace import (
    Buffers,
    KvCache,
    Rows,
    Scratch,
    TokenSpan,
    thread_states,
)


def object_file(part: str, kind: str) -> tuple[str, bytes]:
    """The symbol at which a part starts, and its code."""
    result = compiled(part, kind)
    _, _, (code, _) = result.library.serialize_using_object_code()
    return result.fndesc.llvm_func_name, code


def compiled(part: str, kind: str) -> Any:
    """A routine is for the tensor type `kind`. An entry is for none."""
    match part:
        case "multiply":
            return _compile(multiply_groups, types.Opaque(kind), *[types.int64] * 7)
        case "dequantise":
            return _compile(dequantise_row, types.Opaque(kind), *[types.int64] * 3)
        case "mode":
            return _entry(exchange_mode, 0)
        case "sample":
            return _entry(sample, zeros((1,)), 1, 0, 0.0, PLAIN.value)
    shape = Shape(32, 32, 1, 32, 32, 1, 1, 32, tied=True, epsilon=1.0)  # sizes are in no type
    rows, buffers = Rows.of([TokenSpan([0], 0, [0], 1)]), Buffers.of(shape, 1, ())
    state = (buffers, rows, KvCache.of(shape, 1), Scratch.of(shape, 1))
    return _entry(forward, thread_states(1, 1)[0], allocate(shape, 0, 0), *state)


def _compile(function: Callable[..., Any], *arguments: Any) -> Any:
    dispatcher: Any = kernel(function)
    dispatcher.compile(arguments)
    return dispatcher.overloads[arguments]


def _entry(function: Callable[..., Any], *examples: object) -> Any:
    """Compile a call whose arguments, of the examples' types, are given as `machine.words`."""
    kinds = numba.typeof(examples)

    @instruction(kinds)
    def read(emit: Emitter) -> Any:
        places = (emit.ir.gep(emit.values[0], [I64(index)]) for index in itertools.count())
        return _value(emit, kinds, lambda: emit.ir.load(next(places)))

    def entered(words: Any) -> int:
        return int(function(*read(words)))

    return _compile(entered, types.CPointer(types.int64))


def _value(emit: Emitter, kind: Any, word: Callable[[], Any]) -> Any:
    context, build = emit.context, emit.ir
    if isinstance(kind, types.BaseTuple):
        return context.make_tuple(build, kind, [_value(emit, each, word) for each in kind.types])  # type: ignore[attr-defined]
    if not isinstance(kind, types.Array):
        return build.bitcast(word(), ir.DoubleType()) if kind == types.float64 else word()
    array = context.make_array(kind)(context, build)
    data, shape = build.inttoptr(word(), array.data.type), [word() for _ in range(kind.ndim)]
    size = I64(context.get_abi_sizeof(context.get_data_type(kind.dtype)))
    strides = list(itertools.accumulate(shape[:0:-1], build.mul, initial=size))[::-1]
    context.populate_array(
        array, data=data, shape=shape, strides=strides, itemsize=size, meminfo=None
    )
    return array._getvalue()
