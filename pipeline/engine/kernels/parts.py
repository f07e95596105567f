"""Each part of the engine as an object file, which runs without Numba.

A part keeps Numba's calling convention: the addresses for a result and for an exception come
first, and it returns a status. No kernel raises.
"""

import itertools
from collections.abc import Callable
from typing import Annotated, Any, get_args, get_origin, get_type_hints

import numba
import numpy as np
from llvmlite import ir
from numba.core import types

from sakshi.pipeline.engine.abi import zeros
from sakshi.pipeline.engine.kernels import (  # noqa: F401  (they fill STEP_KERNELS)
    heads,
    projections,
    recurrence,
    routing,
    stream,
)
from sakshi.pipeline.engine.kernels.float_mode import exchange_mode
from sakshi.pipeline.engine.kernels.forward import COUNT, STEP_KERNELS, Pass, forward
from sakshi.pipeline.engine.kernels.matmul import dequantise_row, multiply_groups
from sakshi.pipeline.engine.kernels.native import I64, Emitter, instruction, kernel
from sakshi.pipeline.engine.kernels.sample import sample
from sakshi.pipeline.engine.sampler import PLAIN
from sakshi.pipeline.engine.tensor_types import Activations


def object_file(part: str, kind: str) -> tuple[str, bytes]:
    """The symbol at which a part starts, and its code."""
    result = compiled(part, kind)
    _, _, (code, _) = result.library.serialize_using_object_code()
    return result.fndesc.llvm_func_name, code


def compiled(part: str, kind: str) -> Any:
    """A routine is for `kind`, a tensor type or a kind of step. An entry is for none."""
    match part:
        case "multiply":
            return _compile(multiply_groups, types.Opaque(kind), *[types.int64] * 7)
        case "dequantise":
            return _compile(dequantise_row, types.Opaque(kind), *[types.int64] * 3)
        case "mode":
            return _entry(exchange_mode, 0)
        case "sample":
            return _entry(sample, zeros((1,)), 1, 0, 0.0, PLAIN.value)
        case "step":
            return _step(*STEP_KERNELS[kind])
    *given, _ = get_type_hints(forward.py_func, include_extras=True).values()  # type: ignore[attr-defined]
    return _entry(forward, *map(_example, given))


def _step(kind: type, count: Callable[..., int], work: Callable[..., None]) -> Any:
    """Compile the routine that `forward` calls for one kind of step."""
    read_step, read_pass = _reader(_example(kind)), _reader(_example(Pass))

    def routine(item: int, own: Any, given: Any, thread: int) -> int:
        step, now = read_step(own), read_pass(given)
        if item == COUNT:
            return int(count(step, now.rows))
        work(item, step, now, thread)
        return 0

    return _compile(routine, *[types.int64] * 4)


def _example(hint: Any) -> Any:
    """A value of the type that an annotation names."""
    if hint == Activations:
        return (zeros((1, 1, 1), np.uint8),) * 3
    if get_origin(hint) is Annotated:
        _, kind, dimensions = get_args(hint)
        return np.zeros((1,) * dimensions, kind)
    if get_origin(hint) is tuple:
        return tuple(map(_example, get_args(hint)))
    return hint(*map(_example, get_type_hints(hint, include_extras=True).values()))


def _compile(function: Callable[..., Any], *arguments: Any) -> Any:
    dispatcher: Any = kernel(function)
    dispatcher.compile(arguments)
    return dispatcher.overloads[arguments]


def _reader(example: object) -> Callable[..., Any]:
    """The instruction that reads a value of the example's type, given as `abi.words`."""
    kind = numba.typeof(example)

    @instruction(kind)
    def read(emit: Emitter) -> Any:
        start = emit.ir.inttoptr(emit.values[0], I64.as_pointer())
        places = (emit.ir.gep(start, [I64(index)]) for index in itertools.count())
        return _value(emit, kind, lambda: emit.ir.load(next(places)))

    return read


def _entry(function: Callable[..., Any], *examples: object) -> Any:
    """Compile a call that Python makes, with arguments of the examples' types."""
    read = _reader(examples)

    def entered(words: Any) -> int:
        return int(function(*read(words)))

    return _compile(entered, types.int64)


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
