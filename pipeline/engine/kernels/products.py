"""One block of weights times a few tokens, for each form (specs/arithmetic.md, section 3.3).

A tile is the same block of one or two groups, times a few tokens. Each function is given the
tokens' activations for the block, and for each group the addresses of the tokens' running totals.
It runs while a kernel is compiled.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, TypeAlias

from llvmlite import ir
from numba.core import cgutils

from sakshi.pipeline.engine.abi import LANES
from sakshi.pipeline.engine.kernels import dots
from sakshi.pipeline.engine.kernels.decoding import Block, Words
from sakshi.pipeline.engine.kernels.dots import PAIRS
from sakshi.pipeline.engine.kernels.native import F32, I8, I32, I64
from sakshi.pipeline.engine.kernels.vectors import FLOATS, INTS, emit_fma
from sakshi.pipeline.engine.tensor_types import BLOCK, FORMS, Form, offset

Grid: TypeAlias = list[list[Any]]
"""A value for each group and token."""


def add_products(blocks: Sequence[Block], part: Words, inputs: list[Any], totals: Grid) -> None:
    """Add to the total in memory at each of `totals`."""
    add = {Form.WIDE: _wide, Form.NARROW: _narrow, Form.PLAIN: _plain}[blocks[0].kind.form]
    add(blocks, part, inputs, totals)


def each_part(blocks: Sequence[Block], unrolled: int, ahead: int) -> Iterator[tuple[Words, Any]]:
    """A loop over the blocks' parts, each with its offset in a token's activations.

    It asks for the weights so many bytes `ahead`. The hardware's own prefetcher stops at each
    page, and leaves memory half idle.
    """
    emit, kind = blocks[0].emit, blocks[0].kind
    build, parts, size = emit.ir, kind.columns // BLOCK, LANES * kind.stored.itemsize
    unrolled = min(parts, unrolled)
    with cgutils.for_range(
        build, emit.hidden(I32(parts // unrolled)) if parts > unrolled else I32(1)
    ) as loop:
        for part in (Words(emit, loop.index) * unrolled + n for n in range(unrolled)):
            later = build.zext((part * (size // parts) + max(ahead, size)).value, I64)
            for block, line in product(blocks, range(0, size // parts, 64)):
                emit.prefetch(build.gep(build.gep(block.address, [later]), [I64(line)]))
            yield part, build.zext((part * FORMS[kind.form].itemsize).value, I64)


def block_row(block: Block, lane: Any) -> Iterator[Any]:
    """The weights of one row of the block, as short vectors of floats, in order."""
    emit, build = block.emit, block.emit.ir

    def own(vector: Any, count: int) -> Any:
        """The lane's 32 bits, as one float or as several integers."""
        word = build.extract_element(build.bitcast(vector, INTS), lane)
        return build.bitcast(
            word, ir.VectorType(ir.IntType(32 // count) if count > 1 else F32, count)
        )

    def times(scale: Any, ints: Any) -> Any:
        count = ints.type.count
        floats = build.sitofp(ints, ir.VectorType(F32, count))
        return build.fmul(emit.shuffle(own(scale, 1), [0] * count), floats)

    def of_half(pairs: Any, quad: int) -> Any:
        return build.sext(emit.shuffle(own(pairs, 2), [quad // 4] * 4), ir.VectorType(I32, 4))

    if block.kind.form == Form.PLAIN:
        yield from (own(block.floats(column), 1) for column in range(BLOCK))
        return
    scale, four = block.scale(), ir.VectorType(I8, 4)
    if block.kind.form == Form.WIDE:
        yield from (times(scale, own(block.pair("pairs", pair), 2)) for pair in range(BLOCK // 2))
        return
    for part in (Words(emit, I32(n)) for n in range(block.kind.columns // BLOCK)):
        multipliers, minimum = block.multipliers(part), block.minimum(part) or FLOATS(0.0)
        of_minimum = block.minimum_multipliers(part) or PAIRS(1)
        for quad in range(8):
            whole = four(-block.zero)
            for digit in range(block.digits):
                digits = own(block.quad(part, quad, digit), 4)
                whole = build.add(whole, build.shl(digits, four(4 * digit)))
            factor = of_half(multipliers, quad)
            weights = times(scale, build.mul(build.sext(whole, factor.type), factor))
            yield build.fsub(weights, times(minimum, of_half(of_minimum, quad)))


def _input(block: Block, source: Any, field: str, index: int = 0, kind: Any = F32) -> Any:
    """Four bytes of a token's activations, in every lane."""
    emit, start = block.emit, offset(FORMS[block.kind.form], field) + 4 * index
    return emit.splat(emit.read(emit.ir.gep(source, [I64(start)]), kind), LANES)


def _pairs(block: Block, source: Any, field: str, index: int = 0) -> Any:
    return block.emit.ir.bitcast(_input(block, source, field, index, I32), PAIRS)


def _add_scaled(
    blocks: Sequence[Block], part: Words, inputs: list[Any], sums: Grid, totals: Grid
) -> None:
    emit, build = blocks[0].emit, blocks[0].emit.ir
    for block, own_sums, own_totals in zip(blocks, sums, totals, strict=True):
        scale, minimum = block.scale(), block.minimum(part)
        of_minimum = block.minimum_multipliers(part)
        for source, dot, total in zip(inputs, own_sums, own_totals, strict=True):
            step = _input(block, source, "scale")
            factor = build.fmul(scale, step)
            after = emit_fma(emit, build.sitofp(dot, FLOATS), factor, build.load(total))
            if of_minimum is not None:
                taken = dots.pair_products(emit, of_minimum, _pairs(block, source, "sums"))
                factor = build.fneg(build.fmul(minimum, step))
                after = emit_fma(emit, build.sitofp(taken, FLOATS), factor, after)
            elif minimum is not None:
                after = emit_fma(emit, build.fneg(minimum), _input(block, source, "total"), after)
            build.store(after, total)


def _plain(blocks: Sequence[Block], _: Words, inputs: list[Any], totals: Grid) -> None:
    emit = blocks[0].emit
    sums = [list(map(emit.ir.load, own)) for own in totals]
    for column in range(BLOCK):
        weights = [block.floats(column) for block in blocks]
        for token, source in enumerate(inputs):
            number = _input(blocks[0], source, "floats", column)
            for own, each in zip(sums, weights, strict=True):
                own[token] = dots.pinned(emit, emit_fma(emit, each, number, own[token]))
    for own_sums, own_totals in zip(sums, totals, strict=True):
        for after, total in zip(own_sums, own_totals, strict=True):
            emit.ir.store(after, total)


def _wide(blocks: Sequence[Block], part: Words, inputs: list[Any], totals: Grid) -> None:
    emit = blocks[0].emit
    sums: Grid = [[None] * len(inputs) for _ in blocks]
    for pair in range(BLOCK // 2):
        weights = [block.pair("pairs", pair) for block in blocks]
        for token, source in enumerate(inputs):
            two = _pairs(blocks[0], source, "ints", pair)
            for own, each in zip(sums, weights, strict=True):
                own[token] = dots.add_pairs(emit, own[token], each, two)
    _add_scaled(blocks, part, inputs, sums, totals)


def _narrow(blocks: Sequence[Block], part: Words, inputs: list[Any], totals: Grid) -> None:
    like = blocks[0]
    emit, build = like.emit, like.emit.ir
    sums: Grid = [[None] * len(inputs) for _ in blocks]
    together = min(dots.capacity(emit, like.bits), 4 if like.halved else 8)
    # A sum of 32 bits can start from what the zero takes away, which the groups then share.
    early = bool(like.zero) and dots.sums_in_words(emit)
    for digit, first in product(range(like.digits), range(0, 8, together)):
        quads = range(first, first + together)
        starts = [_less_zero(like, source, quads) if early else None for source in inputs]
        running = [list(starts) for _ in blocks]
        for quad in quads:
            weights = [block.quad(part, quad, digit) for block in blocks]
            for token, source in enumerate(inputs):
                four = _input(like, source, "ints", quad, I32)
                for own, each in zip(running, weights, strict=True):
                    own[token] = dots.add_quads(emit, own[token], each, four)
        for block, own, partials in zip(blocks, sums, running, strict=True):
            multipliers = build.shl(block.multipliers(part), PAIRS(4 * digit))
            for token, partial in enumerate(partials):
                term = dots.scaled(emit, partial, multipliers, first // 4 if like.halved else 1)
                own[token] = dots.add(emit, own[token], term)
    for block, own in zip(blocks, sums, strict=True) if like.zero and not early else ():
        zeros = build.mul(block.multipliers(part), PAIRS(-like.zero))
        for token, source in enumerate(inputs):
            own[token] = dots.add_pairs(emit, own[token], zeros, _pairs(like, source, "sums"))
    _add_scaled(blocks, part, inputs, sums, totals)


def _less_zero(block: Block, source: Any, quads: range) -> Any:
    """The sum of a token's activations for one half of a part or for both, times minus the zero."""
    zeros = [-block.zero * (4 * half in quads) for half in range(2)]
    return dots.pair_products(block.emit, PAIRS(zeros * LANES), _pairs(block, source, "sums"))
