"""How engine code becomes machine code, and the few instructions that Numba has no word for."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from sakshi.pipeline.engine.abi import Array

Function = TypeVar("Function", bound=Callable[..., Any])

I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
F32 = ir.FloatType()

# Kernels never allocate, so they go without reference counts, which threads would fight over.
# Without `fastmath`, LLVM may not reorder or fuse a float operation.
OPTIONS: Any = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_INTERNAL: Any = {**OPTIONS, "no_cpython_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile a function that only other compiled functions call. It checks no index."""
    return cast(Function, numba.njit(**_INTERNAL)(function))


def inlined(function: Function) -> Function:
    """Like `kernel`, for a function too small to be worth a call."""
    return cast(Function, numba.njit(**_INTERNAL, forceinline=True)(function))


class Emitter:
    """What an instruction's body is given: LLVM's builder, and its arguments' types and values."""

    def __init__(self, context: Any, builder: Any, kinds: Sequence[Any], values: Sequence[Any]):
        self.context, self.ir, self.kinds, self.values = context, builder, kinds, values

    @property
    def machine(self) -> str:
        """The architecture compiled for, by LLVM's name: `x86_64` or `aarch64`."""
        return str(self.context.codegen().magic_tuple()[0]).split("-")[0].replace("arm", "aarch")

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.context.codegen().magic_tuple()[2].split(",")

    def call(self, name: str, result: Any, *arguments: Any) -> Any:
        shape = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.ir.call(cgutils.get_or_insert_function(self.ir.module, shape, name), arguments)

    def number(self, argument: int, kind: Any = types.int64) -> Any:
        return self.context.cast(self.ir, self.values[argument], self.kinds[argument], kind)

    def array(self, argument: int) -> Any:
        view = self.context.make_array(self.kinds[argument])
        return view(self.context, self.ir, self.values[argument])

    def address(self, argument: int, *index: Any) -> Any:
        """Where an element of an array lies. By default the next argument is the index."""
        if not index:
            given = self.values[argument + 1]
            many = isinstance(self.kinds[argument + 1], types.BaseTuple)
            index = cgutils.unpack_tuple(self.ir, given) if many else (given,)
        array = self.array(argument)
        return cgutils.get_item_pointer(self.context, self.ir, self.kinds[argument], array, index)

    def read(self, address: Any, kind: Any) -> Any:
        return self.ir.load(self.ir.bitcast(address, kind.as_pointer()), align=1)

    def write(self, address: Any, value: Any) -> None:
        self.ir.store(value, self.ir.bitcast(address, value.type.as_pointer()), align=1)

    def shuffle(self, vector: Any, lanes: Sequence[int]) -> Any:
        order = ir.Constant(ir.VectorType(I32, len(lanes)), list(lanes))
        return self.ir.shuffle_vector(vector, vector, order)

    def splat(self, scalar: Any, count: int) -> Any:
        single = ir.Constant(ir.VectorType(scalar.type, 1), None)
        return self.shuffle(self.ir.insert_element(single, scalar, I32(0)), [0] * count)

    def hidden(self, number: Any) -> Any:
        """The number, unknown to LLVM, which therefore cannot unroll a loop of that length."""
        return self.ir.asm(ir.FunctionType(number.type, [number.type]), "", "=r,0", [number], False)

    def escape(self, address: Any) -> None:
        """Make LLVM keep a local variable in memory."""
        self.ir.asm(
            ir.FunctionType(ir.VoidType(), [address.type]), "", "r,~{memory}", [address], True
        )

    def prefetch(self, address: Any, *, to_write: bool = False) -> None:
        """Start to fetch a cache line. Any address will do: a prefetch never faults."""
        line = self.ir.bitcast(address, I8.as_pointer())
        self.call("llvm.prefetch.p0", ir.VoidType(), line, I32(int(to_write)), I32(3), I32(1))


def instruction(result: Any) -> Callable[[Callable[[Emitter], Any]], Callable[..., Any]]:
    """Turn a function that emits LLVM IR into one that kernels call, with this result type."""

    def define(emit: Callable[[Emitter], Any]) -> Callable[..., Any]:
        def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            values = cgutils.unpack_tuple(builder, packed[0])
            value = emit(Emitter(context, builder, signature.args[0], values))
            return context.get_dummy_value() if value is None else value

        def typed(_context: Any, *arguments: Any) -> Any:
            return result(types.StarArgTuple.from_types(arguments)), generate

        typed.__name__, typed.__doc__ = emit.__name__, emit.__doc__
        return cast(Callable[..., Any], intrinsic(typed))

    return define


@instruction(types.void)
def prefetch(emit: Emitter) -> None:
    """prefetch(array, index)"""
    emit.prefetch(emit.address(0))


@inlined
def copy(source: Array, target: Array, count: int) -> None:
    for index in range(count):
        target[index] = source[index]
