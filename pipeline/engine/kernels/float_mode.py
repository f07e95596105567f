"""The CPU's rounding and flush-to-zero switches, which any library in the process may have set."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from sakshi.pipeline.engine.kernels.native import I32, I64, Emitter, inlined, instruction


@instruction(types.int64)
def _ieee_mode(emit: Emitter) -> Any:
    """The control word for round-to-nearest-even, with subnormals kept and no traps."""
    return I64(0x1F80 if emit.machine == "x86_64" else 0)


@instruction(types.int64)
def _exchange(emit: Emitter) -> Any:
    if emit.machine == "aarch64":
        previous = emit.call("llvm.aarch64.get.fpcr", I64)
        emit.call("llvm.aarch64.set.fpcr", ir.VoidType(), emit.number(0))
        return previous
    word = cgutils.alloca_once(emit.ir, I32)
    emit.call("llvm.x86.sse.stmxcsr", ir.VoidType(), word)
    previous = emit.ir.zext(emit.ir.load(word), I64)
    emit.ir.store(emit.number(0, types.int32), word)
    emit.call("llvm.x86.sse.ldmxcsr", ir.VoidType(), word)
    return previous


@inlined
def exchange_mode(mode: int) -> int:
    """Set this thread's control word, or IEEE 754's defaults for -1. Returns the word before."""
    previous: int = _exchange(_ieee_mode() if mode < 0 else mode)
    return previous
