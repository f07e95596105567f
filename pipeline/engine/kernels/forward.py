"""The forward pass: every thread runs the same list of steps, which `program.py` wrote.

Each kind of step has machine code of its own, so only the kinds that a model uses are compiled.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, get_type_hints

from llvmlite import ir
from numba.core import cgutils, types

from sakshi.pipeline.engine.abi import Ints2
from sakshi.pipeline.engine.kernels.native import I32, I64, Emitter, inlined, instruction
from sakshi.pipeline.engine.kernels.team import claim, finish
from sakshi.pipeline.engine.workspace import Memory, Rows, ThreadState

Work = TypeVar("Work", bound=Callable[..., None])
COUNT = -1
"""The item that asks a step's routine how many items it has."""


@inlined
def forward(thread: ThreadState, steps: Ints2, passes: Ints2) -> bool:
    """Do this thread's part of a pass.

    A step is its routine, its arguments, and which of `passes` it takes: all the rows, or only
    those that need logits. False means that the thread stopped waiting for another. Calling again
    carries on from there.
    """
    for step in range(len(steps)):
        routine, arguments, given = steps[step, 0], steps[step, 1], passes[steps[step, 2]]
        count = _run(routine, COUNT, arguments, given.ctypes.data, thread.number)
        _fetch_arguments(steps[min(step + 1, len(steps) - 1), 1])
        finished = 0
        item, turn = claim(thread, step, count, 0)
        while item >= 0:
            _run(routine, item, arguments, given.ctypes.data, thread.number)
            finished += 1
            item, turn = claim(thread, step, count, turn)
        if not finish(thread, step, count, finished):
            return False
    return True


@instruction(types.void)
def _fetch_arguments(emit: Emitter) -> None:
    """_fetch_arguments(the address of a step's)"""
    for offset in range(0, 512, 64):
        emit.prefetch(emit.ir.inttoptr(emit.ir.add(emit.number(0), I64(offset)), I64.as_pointer()))


@instruction(types.int64)
def _run(emit: Emitter) -> Any:
    """_run(the address of a routine, its arguments...)"""
    code, *numbers = (emit.number(index) for index in range(len(emit.values)))
    result, exception = (cgutils.alloca_once(emit.ir, I64) for _ in range(2))
    arguments = [result, exception, *numbers]
    shape = ir.FunctionType(I32, [argument.type for argument in arguments])
    emit.ir.call(emit.ir.inttoptr(code, shape.as_pointer()), arguments)
    return emit.ir.load(result)


class Pass(NamedTuple):
    rows: Rows
    memory: Memory


class StepKernel(NamedTuple):
    step: type
    item_count: Callable[[Any, Rows], int]
    work: Callable[[int, Any, Pass, int], None]


STEP_KERNELS: dict[str, StepKernel] = {}


def items(count: Callable[[Any, Rows], int]) -> Callable[[Work], Work]:
    """Make `work(item, step, now, thread)` the kernel of its kind of step, with so many items.

    A count must not depend on a buffer: a thread that comes late asks for it after the step.
    """

    def register(work: Work) -> Work:
        step = get_type_hints(work)["step"]
        STEP_KERNELS[step.__name__] = StepKernel(step, count, inlined(work))
        return work

    return register


@inlined
def each_row(step: Any, rows: Rows) -> int:
    return len(rows.tokens)
