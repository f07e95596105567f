"""How the bits of each tensor type become numbers (specs/arithmetic.md, section 2.3).

This runs while a kernel is compiled. Each value stands for sixteen rows, one in each lane.
A stored block has one or eight parts of 32 weights, and a part has eight quads of four.
"""

from collections.abc import Callable, Mapping
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from sakshi.pipeline.engine.abi import LANES
from sakshi.pipeline.engine.kernels import dots
from sakshi.pipeline.engine.kernels.dots import PAIRS
from sakshi.pipeline.engine.kernels.native import I8, I16, I32, I64, Emitter
from sakshi.pipeline.engine.kernels.vectors import FLOATS, INTS, emit_halves
from sakshi.pipeline.engine.tensor_types import TensorType, offset

_EACH_BYTE, _EACH_HALF = 0x01010101, 0x00010001
_FLOAT4 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)
_NON_LINEAR = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)


def _operator(opcode: str) -> Callable[["Words", "Words | int"], "Words"]:
    def apply(left: "Words", right: "Words | int") -> "Words":
        kind = left.value.type
        value = kind(right) if isinstance(right, int) else right.value
        if value.type != kind:
            value = left.emit.splat(value, LANES)
        return Words(left.emit, getattr(left.emit.ir, opcode)(left.value, value))

    return apply


class Words:
    """One unsigned 32-bit word, or one in each lane, with Python's operators."""

    def __init__(self, emit: Emitter, value: Any) -> None:
        self.emit, self.value = emit, value

    __add__, __mul__, __floordiv__, __mod__ = map(_operator, ("add", "mul", "udiv", "urem"))
    __and__, __or__, __lshift__, __rshift__ = map(_operator, ("and_", "or_", "shl", "lshr"))


class Block:
    """One packed block of sixteen rows. A subclass reads each type that has quads."""

    bits = 4
    """The size of a quad's integers."""
    zero = 0
    """What they are too large by, so that none is negative."""
    digits = 1
    """In how many digits of four bits a quad comes, where whole integers are too large."""
    halved = False
    """Whether a part's two halves have multipliers of their own."""

    def __init__(self, emit: Emitter, kind: TensorType, address: Any) -> None:
        self.emit, self.kind, self.address = emit, kind, address

    def scale(self) -> Any:
        return self._half("d")

    def floats(self, column: int) -> Any:
        """One column of F32, F16 or BF16."""
        build, address = self.emit.ir, self._field("floats", column)
        if self.kind.name == "F16":
            return emit_halves(self.emit, address)
        if self.kind.name == "F32":
            return self.emit.read(address, FLOATS)
        upper = build.zext(self.emit.read(address, ir.VectorType(I16, LANES)), INTS)
        return build.bitcast(build.shl(upper, INTS(16)), FLOATS)

    def pair(self, field: str, index: int, more: Words | None = None) -> Any:
        """Two signed bytes of each row, as 16-bit integers."""
        stored = self.emit.read(self._field(field, index, more), ir.VectorType(I8, 2 * LANES))
        return self.emit.ir.sext(stored, PAIRS)

    def quad(self, part: Words, quad: int, digit: int) -> Any:
        """Four neighbouring weights of each row, as bytes."""
        return self._quad(part, quad).value

    def multipliers(self, part: Words) -> Any:
        """Two 16-bit integers for each row, by which the part's two halves are multiplied."""
        return PAIRS(1)

    def minimum(self, part: Words) -> Any:
        """What is taken from each of the part's weights, if anything."""
        return None

    def minimum_multipliers(self, part: Words) -> Any:
        """Like `multipliers`, for a type whose minimum differs between the halves."""
        return None

    def _quad(self, part: Words, quad: int) -> Words:
        return self._words("low", quad % 4, part * 4) >> quad // 4 * 4 & 15 * _EACH_BYTE

    def _two_bits(self, field: str, part: Words, quad: int) -> Words:
        return self._words(field, quad, part // 4 * 8) >> part % 4 * 2 & 3 * _EACH_BYTE

    def _half(self, field: str) -> Any:
        return emit_halves(self.emit, self._field(field, 0))

    def _words(self, field: str, index: int = 0, more: Words | None = None) -> Words:
        """One unit of a field for each row, with zeros above it."""
        unit = ir.VectorType(ir.IntType(8 * self.kind.stored[field].base.itemsize), LANES)
        stored = self.emit.read(self._field(field, index, more), unit)
        return Words(self.emit, self.emit.ir.zext(stored, INTS))

    def _pair_words(self, index: int, more: Words) -> Words:
        return Words(self.emit, self.emit.ir.bitcast(self.pair("scales", index, more), INTS))

    def _as_pairs(self, halves: Words, zero: int = 0) -> Any:
        return self.emit.ir.sub(self.emit.ir.bitcast(halves.value, PAIRS), PAIRS(zero))

    def _field(self, field: str, index: int, more: Words | None = None) -> Any:
        """The address of a field's unit number `index + more`."""
        build, unit = self.emit.ir, LANES * self.kind.stored[field].base.itemsize
        moved = build.gep(self.address, [build.zext((more * unit).value, I64) if more else I64(0)])
        return build.gep(moved, [I64(LANES * offset(self.kind.stored, field) + index * unit)])


class _Q40(Block):
    zero = 8


class _Q50(Block):
    bits, zero = 5, 16

    def _quad(self, part: Words, quad: int) -> Words:
        # The product moves each of four bits to its own byte.
        high = (self._words("high") >> 4 * quad & 15) * 0x02040810 & 0x10 * _EACH_BYTE
        return super()._quad(part, quad) | high


class _Q41(Block):
    def minimum(self, part: Words) -> Any:
        return self.emit.ir.fneg(self._half("m"))


class _Q51(_Q41, _Q50):
    zero = 0


class _Q2K(Block):
    bits, halved = 2, True

    def _quad(self, part: Words, quad: int) -> Words:
        return self._two_bits("low", part, quad)

    def multipliers(self, part: Words) -> Any:
        return self._as_pairs(self._pair_words(0, part) & 15 * _EACH_HALF)

    def minimum(self, part: Words) -> Any:
        return self._half("dmin")

    def minimum_multipliers(self, part: Words) -> Any:
        return self._as_pairs(self._pair_words(0, part) >> 4 & 15 * _EACH_HALF)


class _Q3K(Block):
    bits, zero, halved = 3, 4, True

    def _quad(self, part: Words, quad: int) -> Words:
        high = self._words("high", quad) >> part & _EACH_BYTE
        return self._two_bits("low", part, quad) | high << 2

    def multipliers(self, part: Words) -> Any:
        low = self._pair_words(0, part % 4) >> part // 4 * 4 & 15 * _EACH_HALF
        high = self._pair_words(4, part % 2) >> part // 2 * 2 & 3 * _EACH_HALF
        return self._as_pairs(low | high << 4, 32)


class _Q4K(Block):
    def _quad(self, part: Words, quad: int) -> Words:
        return self._words("low", quad, part // 2 * 8) >> part % 2 * 4 & 15 * _EACH_BYTE

    def multipliers(self, part: Words) -> Any:
        scale = self._six_bits(part, 0)
        return self._as_pairs(scale | scale << 16)

    def minimum(self, part: Words) -> Any:
        build = self.emit.ir
        return build.fmul(self._half("dmin"), build.sitofp(self._six_bits(part, 1).value, FLOATS))

    def _six_bits(self, part: Words, which: int) -> Words:
        build, first = self.emit.ir, self._words("scales", which) >> part % 4 * 8
        late = self._words("scales", 2) >> part % 4 * 8 + 4 * which & 15 | first >> 2 & 48
        early = build.icmp_unsigned("<", part.value, I32(4))
        return Words(self.emit, build.select(early, (first & 63).value, late.value))


class _Q5K(_Q4K):
    bits = 5

    def _quad(self, part: Words, quad: int) -> Words:
        return super()._quad(part, quad) | (self._words("high", quad) >> part & _EACH_BYTE) << 4


class _Q6K(Block):
    bits, zero, halved = 6, 32, True

    def _quad(self, part: Words, quad: int) -> Words:
        low = self._words("low", quad, part // 4 * 16 + part % 2 * 8) >> part % 4 // 2 * 4
        return low & 15 * _EACH_BYTE | self._two_bits("high", part, quad) << 4

    def multipliers(self, part: Words) -> Any:
        return self.pair("scales", 0, part)


class _Mxfp4(Block):
    bits, zero = 5, 12

    def quad(self, part: Words, quad: int, digit: int) -> Any:
        table = [number + self.zero for number in _FLOAT4]
        return dots.looked_up(self.emit, table, self._quad(part, quad).value)

    def scale(self) -> Any:
        """2 ** (exponent - 128). The second pattern is the larger only for the two subnormals."""
        build, exponent = self.emit.ir, self._words("exponent")
        patterns = build.sub((exponent << 23).value, INTS(1 << 23)), (exponent + 1 << 21).value
        return build.bitcast(self.emit.call(f"llvm.smax.v{LANES}i32", INTS, *patterns), FLOATS)


class _Iq4Nl(Block):
    def __init__(self, emit: Emitter, kind: TensorType, address: Any) -> None:
        super().__init__(emit, kind, address)
        self.zero = 0 if dots.takes_signed_weights(emit) else 128
        self.bits, self.digits = (8, 1) if dots.capacity(emit, 8) else (4, 2)

    def quad(self, part: Words, quad: int, digit: int) -> Any:
        table = [(number + self.zero >> 4 * digit) % 2**self.bits for number in _NON_LINEAR]
        return dots.looked_up(self.emit, table, self._quad(part, quad).value)


class _Iq4Xs(_Iq4Nl):
    def multipliers(self, part: Words) -> Any:
        scale = self._words("scales") >> part * 4 & 15 | (self._words("high") >> part * 2 & 3) << 4
        return self._as_pairs(scale | scale << 16, 32)


_READERS: Mapping[str, type[Block]] = {
    "Q4_0": _Q40,
    "Q4_1": _Q41,
    "Q5_0": _Q50,
    "Q5_1": _Q51,
    "Q2_K": _Q2K,
    "Q3_K": _Q3K,
    "Q4_K": _Q4K,
    "Q5_K": _Q5K,
    "Q6_K": _Q6K,
    "IQ4_NL": _Iq4Nl,
    "IQ4_XS": _Iq4Xs,
    "MXFP4": _Mxfp4,
}


def block_at(emit: Emitter, kind: TensorType, address: Any) -> Block:
    return _READERS.get(kind.name, Block)(emit, kind, address)


class Decoded:
    """A `Block` for a loop over tokens. Each value is decoded once, ahead of the loop."""

    def __init__(self, block: Block) -> None:
        self._block, self._ahead = block, block.emit.ir.block
        self._values: dict[object, Any] = {}

    def __getattr__(self, name: str) -> Any:
        member, emit = getattr(self._block, name), self._block.emit

        def decoded(*arguments: Any) -> Any:
            if (key := (name, *arguments)) not in self._values:
                with emit.ir.goto_block(self._ahead):
                    value = member(*arguments)
                self._values[key] = self._kept(value)
            value = self._values[key]
            return emit.ir.load(value) if isinstance(value, ir.AllocaInstr) else value

        return decoded if callable(member) else member

    def _kept(self, value: Any) -> Any:
        emit = self._block.emit
        if value is None or isinstance(value, ir.Constant) or dots.has_many_registers(emit):
            return value
        slot = cgutils.alloca_once(emit.ir, value.type)
        with emit.ir.goto_block(self._ahead):
            emit.ir.store(value, slot)
            emit.escape(slot)  # or LLVM would load all at once, and spill them
        return slot
