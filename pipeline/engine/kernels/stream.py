"""The steps that work on each token's row by itself."""

import numpy as np

from sakshi.pipeline.engine import steps
from sakshi.pipeline.engine.abi import LANES
from sakshi.pipeline.engine.kernels.elementwise import (
    exp,
    glu,
    normalise,
    normalise_head,
    quantise_block,
)
from sakshi.pipeline.engine.kernels.forward import Pass, each_row, items
from sakshi.pipeline.engine.kernels.matmul import dequantise
from sakshi.pipeline.engine.kernels.native import copy, inlined
from sakshi.pipeline.engine.kernels.vectors import Lanes, load, store
from sakshi.pipeline.engine.tensor_types import BLOCK
from sakshi.pipeline.engine.workspace import Rows


@items(each_row)
def embed(row: int, step: steps.Embed, now: Pass, thread: int) -> None:
    out, scale = step.out[row], np.sqrt(np.float32(step.square))
    dequantise(step.table[0], step.dequantiser, now.rows.tokens[row], out)
    for column in range(0, len(out), LANES):
        store(out, column, (load(out, column) + 0) * scale)


@inlined
def _each_wanted(step: steps.Keep, rows: Rows) -> int:
    return len(rows.wanted)


@items(_each_wanted)
def keep(row: int, step: steps.Keep, now: Pass, thread: int) -> None:
    copy(step.numbers[now.rows.wanted[row]], step.out[row], step.out.shape[1])


@items(each_row)
def add(row: int, step: steps.Add, now: Pass, thread: int) -> None:
    numbers, other, factor = step.numbers[row], step.other[row], step.factor[0]
    for column in range(0, len(numbers), LANES):
        store(numbers, column, (load(numbers, column) + load(other, column)) * factor)


@items(each_row)
def norm(row: int, step: steps.Norm, now: Pass, thread: int) -> None:
    stream = step.stream[row]
    for column in range(0, step.update.shape[1], LANES):
        store(stream, column, load(stream, column) + load(step.update, (row, column)))
    normalise(stream, step.gain, step.epsilon, step.out, row)


@items(each_row)
def norm_in_place(row: int, step: steps.NormInPlace, now: Pass, thread: int) -> None:
    for part in range(step.numbers.shape[1] // len(step.gain)):
        normalise_head(step.numbers[row][part * len(step.gain) :], step.gain, step.epsilon)


@items(each_row)
def quantise(row: int, step: steps.Quantise, now: Pass, thread: int) -> None:
    numbers = step.numbers[row]
    for block in range(len(numbers) // BLOCK):
        low, high = load(numbers, block * BLOCK), load(numbers, block * BLOCK + LANES)
        quantise_block(low, high, step.out, row, block)


@inlined
def _modulated(step: steps.Modulate, row: int, column: int, skipped: int) -> Lanes:
    gate = load(step.gates, (row, step.gate_start + column + skipped))
    value = load(step.values, (row, step.value_start + column))
    return value / (exp(gate * -1) + 1) if step.sigmoid else glu(gate, value, step.activation)


@items(each_row)
def modulate(row: int, step: steps.Modulate, now: Pass, thread: int) -> None:
    for block in range(step.out[0].shape[1]):
        column = block * BLOCK
        skipped = column // step.run * step.run
        low = _modulated(step, row, column, skipped)
        quantise_block(low, _modulated(step, row, column + LANES, skipped), step.out, row, block)


@items(each_row)
def cap(row: int, step: steps.Cap, now: Pass, thread: int) -> None:
    logits, slope = step.logits[row], np.float32(2) / np.float32(step.cap)
    for column in range(0, len(logits), LANES):
        grown = exp(load(logits, column) * slope)
        store(logits, column, (grown - 1) / (grown + 1) * step.cap)
