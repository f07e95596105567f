"""The steps that multiply by matrices, whole or one expert's part at a time."""

from sakshi.pipeline.engine import steps
from sakshi.pipeline.engine.abi import LANES, Array
from sakshi.pipeline.engine.kernels.elementwise import glu, quantise_block
from sakshi.pipeline.engine.kernels.forward import Pass, items
from sakshi.pipeline.engine.kernels.matmul import Matrix, multiply
from sakshi.pipeline.engine.kernels.native import inlined
from sakshi.pipeline.engine.kernels.vectors import load, store
from sakshi.pipeline.engine.tensor_types import BLOCK, Activations
from sakshi.pipeline.engine.workspace import Rows


@inlined
def _add_bias(out: Array, rows: int, column: int, bias: Array, start: int) -> None:
    for row in range(rows if len(bias) else 0):
        store(out, (row, column), load(out, (row, column)) + load(bias, start))


@inlined
def _two_groups(
    matrix: Matrix,
    group: int,
    apart: int,
    inputs: Activations,
    rows: int,
    out: Array,
    column: int,
    bias: Array,
    start: int,
) -> None:
    """Multiply by a group, and by the one that is `apart` after it. `start` is the first's bias."""
    gap = apart * LANES
    multiply(inputs, rows, out, (matrix, group, column), (matrix, group + apart, column + gap))
    for half in range(2):
        _add_bias(out, rows, column + half * gap, bias, start + half * gap)


@inlined
def _each_pair(step: steps.Project, rows: Rows) -> int:
    count = 0
    for which in range(len(step.matrices)):
        count += step.matrices[which].groups // 2
    return count if len(rows.tokens) else 0


@items(_each_pair)
def project(item: int, step: steps.Project, now: Pass, thread: int) -> None:
    which = before = 0
    while item - before >= step.matrices[which].groups // 2:
        which, before = which + 1, before + step.matrices[which].groups // 2
    matrix, rows, at = step.matrices[which], len(now.rows.tokens), (item + before) * LANES
    apart = matrix.groups // 2
    _two_groups(matrix, item - before, apart, step.inputs, rows, step.out, at, step.bias, at)


@inlined
def _from(inputs: Activations, row: int) -> Activations:
    return inputs[0][row:], inputs[1][row:], inputs[2][row:]


@inlined
def _gate(step: steps.Gate, expert: int, block: int, first: int, rows: int, thread: int) -> None:
    """One block of the hidden layer, from its weights to its quantised activations."""
    gate, up, own = step.matrices[0], step.matrices[1], step.own[thread]
    inputs, biases = _from(step.inputs, first), step.biases
    for half in range(2):
        group, column = 2 * (expert * step.out[0].shape[1] + block) + half, half * LANES
        multiply(inputs, rows, own, (gate, group, column), (up, group, BLOCK + column))
        for part in range(2):
            _add_bias(own, rows, part * BLOCK + column, biases[part], group * LANES)
    for row in range(rows):
        low = glu(load(own, (row, 0)), load(own, (row, BLOCK)), step.activation)
        high = glu(load(own, (row, LANES)), load(own, (row, BLOCK + LANES)), step.activation)
        quantise_block(low, high, step.out, first + row, block)


@inlined
def _each_block(step: steps.Gate, rows: Rows) -> int:
    return step.out[0].shape[1] if len(rows.tokens) else 0


@items(_each_block)
def gate(block: int, step: steps.Gate, now: Pass, thread: int) -> None:
    _gate(step, 0, block, 0, len(now.rows.tokens), thread)


@inlined
def _most_batches(routing: steps.Routing, rows: Rows) -> int:
    return int(min(len(rows.tokens) * routing.chosen.shape[1], len(routing.batches)))


@inlined
def _each_batchs_block(step: steps.ExpertGate, rows: Rows) -> int:
    return int(_most_batches(step.routing, rows) * step.gate.out[0].shape[1])


@items(_each_batchs_block)
def expert_gate(item: int, step: steps.ExpertGate, now: Pass, thread: int) -> None:
    number, block = divmod(item, step.gate.out[0].shape[1])
    batch = step.routing.batches[number]
    if batch[2]:
        _gate(step.gate, batch[0], block, batch[1], batch[2], thread)


@inlined
def _each_batchs_pair(step: steps.ExpertProject, rows: Rows) -> int:
    return int(_most_batches(step.routing, rows) * (step.project.out.shape[1] // BLOCK))


@items(_each_batchs_pair)
def expert_project(item: int, step: steps.ExpertProject, now: Pass, thread: int) -> None:
    matrices, inputs, bias, out = step.project
    apart = out.shape[1] // BLOCK
    number, pair = divmod(item, apart)
    batch = step.routing.batches[number]
    group, first, rows = 2 * apart * batch[0] + pair, batch[1], batch[2]
    if rows:
        ours, into, at = _from(inputs, first), out[first:], pair * LANES
        _two_groups(matrices[0], group, apart, ours, rows, into, at, bias, group * LANES)
