"""Threads that share a pass without ever waiting for one another's arrival.

Every thread runs the same code, a series of steps. A step is a count of independent items. Each
thread claims items from its own share, then from the others', and goes on when all are done. So a
thread that the system has put aside delays the rest only by the one item that it holds, and one
that comes late finds every step done and touches nothing.
"""

from typing import Any

from llvmlite import ir
from numba.core import types

from sakshi.pipeline.engine.kernels.native import I32, Emitter, inlined, instruction
from sakshi.pipeline.engine.workspace import ThreadState

_PATIENCE = 4000
"""Spins, about 0.1 ms in all, after which a thread stops waiting and hands back its core."""


@instruction(types.int64)
def _fetch_add(emit: Emitter) -> Any:
    return emit.ir.atomic_rmw("add", emit.address(0), emit.number(2), "acq_rel")


@instruction(types.int64)
def _acquire(emit: Emitter) -> Any:
    return emit.ir.load_atomic(emit.address(0), "acquire", 8)


@instruction(types.void)
def _pause(emit: Emitter) -> None:
    if emit.machine == "x86_64":
        emit.call("llvm.x86.sse2.pause", ir.VoidType())
    else:
        emit.call("llvm.aarch64.isb", ir.VoidType(), I32(15))


@inlined
def claim(thread: ThreadState, step: int, count: int, turn: int) -> tuple[int, int]:
    """The next item for this thread, or -1, and how many shares it has now seen emptied."""
    threads = len(thread.claimed)
    while turn < threads:
        owner = (thread.number + turn) % threads
        start = (count * owner + threads - 1) // threads
        end = (count * (owner + 1) + threads - 1) // threads
        if start < end:
            item = start + _fetch_add(thread.claimed, (owner, step), 1)
            if item < end:
                return item, turn
        turn += 1
    return -1, turn


@inlined
def finish(thread: ThreadState, step: int, count: int, finished: int) -> bool:
    """Report this thread's items, and wait for the rest. False if it stopped waiting."""
    if finished:
        _fetch_add(thread.done, step, finished)
    for _ in range(_PATIENCE):
        if _acquire(thread.done, step) == count:
            return True
        _pause()
    return False
