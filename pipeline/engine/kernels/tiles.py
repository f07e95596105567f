"""The order in which two groups of weights meet a pass's tokens. No order changes a bit.

This runs while a kernel is compiled.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import cgutils

from sakshi.pipeline.engine.abi import LANES
from sakshi.pipeline.engine.kernels import dots
from sakshi.pipeline.engine.kernels.decoding import Block, Decoded, Words, block_at
from sakshi.pipeline.engine.kernels.native import I8, I64, Emitter
from sakshi.pipeline.engine.kernels.products import add_products, each_part
from sakshi.pipeline.engine.kernels.vectors import FLOATS
from sakshi.pipeline.engine.tensor_types import BLOCK, FORMS, Form, TensorType

_MANY = 32
"""The tokens that share one reading of the weights."""
_NEAR, _FAR = 1024, 4096
"""Bytes to read ahead, as measured on Zen 3 with AVX2 and on Zen 5 with AVX-512."""
_UNROLLED = 2
"""Parts of a block in one turn of a loop. More would overflow the cache of decoded instructions."""


class Operands(NamedTuple):
    emit: Emitter
    kind: TensorType
    a: Any
    b: Any
    blocks: Any
    rows: Any
    inputs: Any
    a_out: Any
    b_out: Any
    stride: Any
    """The bytes between two tokens' outputs."""


class _Sweep:
    """One reading of the weights, for `count` tokens from `row`, whose totals are in memory."""

    def __init__(self, operands: Operands, row: Any, count: Any) -> None:
        self.operands, self.build = operands, operands.emit.ir
        self.row, self.count = row, count
        self.room = count.constant if isinstance(count, ir.Constant) else _MANY
        self.totals = cgutils.alloca_once(self.build, FLOATS, 2 * self.room)

    @contextmanager
    def blocks(self) -> Iterator[Any]:
        """A loop over the blocks' numbers, between clearing the totals and writing them out."""
        build, given = self.build, self.operands
        with cgutils.for_range(build, self.count) as token:
            for group in range(2):
                build.store(FLOATS(0.0), self._total(I64(group), token.index))
                # Claiming the next item waits for every store, and another core may hold the line.
                given.emit.prefetch(self._output(group, token.index), to_write=True)
        with cgutils.for_range(build, given.blocks) as block:
            yield block.index
        with cgutils.for_range(build, self.count) as token:
            for group in range(2):
                total = build.load(self._total(I64(group), token.index))
                given.emit.write(self._output(group, token.index), total)

    def block(self, group: Any, number: Any) -> Block:
        build, given = self.build, self.operands
        start = build.select(build.trunc(group, ir.IntType(1)), self._pointer(given.b), given.a)
        at = build.gep(start, [build.mul(number, I64(LANES * given.kind.stored.itemsize))])
        return block_at(given.emit, given.kind, at)

    def tile(
        self,
        blocks: Sequence[tuple[Any, Any]],
        place: tuple[Any, Words, Any],
        first: Any,
        size: int,
    ) -> None:
        """Multiply (group, block) by `size` tokens, at (block number, part, the part's offset)."""
        build, given, (number, part, offset) = self.build, self.operands, place
        each_block = I64(given.kind.columns // BLOCK * FORMS[given.kind.form].itemsize)
        apart, inputs = build.mul(given.blocks, each_block), self._pointer(given.inputs)
        start = build.gep(inputs, [build.mul(build.add(self.row, first), apart)])
        start = build.gep(build.gep(start, [build.mul(number, each_block)]), [offset])
        sources = [build.gep(start, [build.mul(I64(token), apart)]) for token in range(size)]
        totals = [
            [build.gep(self._total(group, first), [I64(token)]) for token in range(size)]
            for group, _ in blocks
        ]
        add_products([block for _, block in blocks], part, sources, totals)

    def _total(self, group: Any, token: Any) -> Any:
        build = self.build
        return build.gep(self.totals, [build.add(build.mul(group, I64(self.room)), token)])

    def _output(self, group: int, token: Any) -> Any:
        build, given = self.build, self.operands
        place = build.mul(build.add(self.row, token), given.stride)
        return self._pointer(build.add((given.a_out, given.b_out)[group], place))

    def _pointer(self, address: Any) -> Any:
        return self.build.inttoptr(address, I8.as_pointer())


def multiply_tiles(operands: Operands) -> None:
    (_groups_together if dots.has_many_registers(operands.emit) else _groups_in_turn)(operands)


def _groups_together(given: Operands) -> None:
    """All tokens take each part as it arrives, so memory and the multipliers work at once."""
    build, shared = given.emit.ir, given.kind.form == Form.NARROW
    most = 4 if shared else 8  # a decoded part fills half of the registers
    with _pieces(build, given.rows, _MANY) as (row, count):
        sweep = _Sweep(given, row, count)
        with sweep.blocks() as number:
            both = [sweep.block(I64(group), number) for group in range(2)]
            for part, offset in each_part(both, 1, _FAR):
                blocks = [(I64(n), Decoded(b) if shared else b) for n, b in enumerate(both)]
                place, whole = (number, part, offset), build.and_(count, I64(-most))
                with cgutils.for_range_slice(build, I64(0), whole, I64(most)) as (first, _):
                    sweep.tile(blocks, place, first, most)
                for size, first in _remainders(build, count, most):
                    sweep.tile(blocks, place, first, size)


def _groups_in_turn(given: Operands) -> None:
    """Eight registers hold one group's tile."""
    build = given.emit.ir
    for size, first in _remainders(build, given.rows, 4):
        _one_tile(_Sweep(given, first, I64(size)))
    fours = build.and_(given.rows, I64(-4))
    if given.kind.form != Form.NARROW:  # its decoding is too cheap to be worth sharing
        with _pieces(build, fours, 4) as (row, _):
            _one_tile(_Sweep(given, row, I64(4)))
        return
    with (
        _pieces(build, fours, _MANY) as (row, count),
        build.if_else(build.icmp_signed("==", count, I64(4))) as (one, several),
    ):
        with one:
            _one_tile(_Sweep(given, row, I64(4)))
        with several:
            _several_tiles(_Sweep(given, row, count))


def _one_tile(sweep: _Sweep) -> None:
    with sweep.blocks() as number, cgutils.for_range(sweep.build, I64(2)) as group:
        block = sweep.block(group.index, number)
        for part, offset in each_part([block], _UNROLLED, _NEAR):
            sweep.tile([(group.index, block)], (number, part, offset), I64(0), sweep.room)


def _several_tiles(sweep: _Sweep) -> None:
    with sweep.blocks() as number, cgutils.for_range(sweep.build, I64(2)) as group:
        block = sweep.block(group.index, number)
        for part, offset in each_part([block], 1, _NEAR):
            blocks = [(group.index, Decoded(block))]
            with cgutils.for_range_slice(sweep.build, I64(0), sweep.count, I64(4)) as (first, _):
                sweep.tile(blocks, (number, part, offset), first, 4)


@contextmanager
def _pieces(build: Any, count: Any, most: int) -> Iterator[tuple[Any, Any]]:
    """A loop that cuts a count of tokens into pieces: the first of each, and how many it has."""
    with cgutils.for_range_slice(build, I64(0), count, I64(most)) as (first, _):
        left = build.sub(count, first)
        yield first, build.select(build.icmp_signed("<", left, I64(most)), left, I64(most))


def _remainders(build: Any, count: Any, most: int) -> Iterator[tuple[int, Any]]:
    """Code for each smaller tile that those of `most` tokens may leave: its size and start."""
    for size in (size for size in (4, 2, 1) if size < most):
        with build.if_then(build.icmp_signed("!=", build.and_(count, I64(size)), I64(0))):
            yield size, build.and_(count, I64(-2 * size))
