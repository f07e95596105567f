"""Exact integer dot products, by the best instructions that the CPU has.

Nothing here can overflow or saturate, so every path gives the same integers.
"""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir

from sakshi.pipeline.engine.abi import LANES
from sakshi.pipeline.engine.kernels.native import I8, I16, I32, Emitter
from sakshi.pipeline.engine.kernels.vectors import INTS

PAIRS = ir.VectorType(I16, 2 * LANES)
_BYTES = ir.VectorType(I8, 4 * LANES)
_BYTE_DOTS = {
    "avx512vnni": ("llvm.x86.avx512.vpdpbusd.512", 1),
    "avxvnni": ("llvm.x86.avx512.vpdpbusd.256", 2),
    "dotprod": ("llvm.aarch64.neon.sdot.v4i32.v16i8", 4),
}
_PAIR_DOTS = {
    "avx512vnni": ("llvm.x86.avx512.vpdpwssd.512", 1),
    "avxvnni": ("llvm.x86.avx512.vpdpwssd.256", 2),
}


def has_many_registers(emit: Emitter) -> bool:
    """AVX-512's hold 32 values of sixteen lanes. Other CPUs' hold eight at most."""
    return emit.has("avx512bw")


def takes_signed_weights(emit: Emitter) -> bool:
    return emit.has("dotprod")


def pair_products(emit: Emitter, left: Any, right: Any) -> Any:
    """In each lane, the dot product of two pairs of 16-bit integers."""
    if emit.has("avx512bw"):
        return emit.call("llvm.x86.avx512.pmaddw.d.512", INTS, left, right)
    if emit.has("avx2"):
        return _in_pieces(emit, "llvm.x86.avx2.pmadd.wd", INTS, 2, left, right)
    wide = ir.VectorType(I32, 2 * LANES)
    return _neighbours_added(emit, emit.ir.mul(emit.ir.sext(left, wide), emit.ir.sext(right, wide)))


def add_pairs(emit: Emitter, running: Any, left: Any, right: Any) -> Any:
    """Add `pair_products`. None starts a sum."""
    found = next((found for feature, found in _PAIR_DOTS.items() if emit.has(feature)), None)
    if running is None or not found:
        return add(emit, running, pair_products(emit, left, right))
    return pinned(emit, _in_pieces(emit, found[0], INTS, found[1], running, left, right))


def sums_in_words(emit: Emitter) -> bool:
    """Whether `add_quads` keeps one 32-bit sum in a lane, and not two of 16 bits."""
    return _byte_dot(emit) is not None


def capacity(emit: Emitter, bits: int) -> int:
    """How many results of `add_quads` one sum can hold, for weights of so many bits."""
    return 8 if _byte_dot(emit) else min(8, 2**15 // (2 * 127 * ((1 << bits) - 1)))


def add_quads(emit: Emitter, running: Any, weights: Any, inputs: Any) -> Any:
    """Add each lane's four small unsigned weights times four signed bytes. None starts a sum."""
    build = emit.ir
    weights, inputs = build.bitcast(weights, _BYTES), build.bitcast(inputs, _BYTES)
    if found := _byte_dot(emit):
        start = INTS(0) if running is None else running
        return pinned(emit, _in_pieces(emit, found[0], INTS, found[1], start, weights, inputs))
    if emit.has("avx512bw"):
        pairs = emit.call("llvm.x86.avx512.pmaddubs.w.512", PAIRS, weights, inputs)
    elif emit.has("avx2"):
        pairs = _in_pieces(emit, "llvm.x86.avx2.pmadd.ub.sw", PAIRS, 2, weights, inputs)
    else:
        wide = ir.VectorType(I16, 4 * LANES)
        products = build.mul(build.zext(weights, wide), build.sext(inputs, wide))
        pairs = _neighbours_added(emit, products)
    return add(emit, running, pairs)


def scaled(emit: Emitter, running: Any, multipliers: Any, half: int) -> Any:
    """A sum from `add_quads`, times the first or the second of each lane's multipliers."""
    if running.type == INTS:
        return emit.ir.mul(running, half_of(emit, multipliers, half))
    chosen = range(half, 2 * LANES, 2)
    return pair_products(emit, running, emit.shuffle(multipliers, sorted([*chosen, *chosen])))


def half_of(emit: Emitter, pairs: Any, half: int) -> Any:
    """The first or the second of each lane's pair, as 32 bits."""
    return emit.ir.ashr(emit.ir.shl(emit.ir.bitcast(pairs, INTS), INTS(16 - 16 * half)), INTS(16))


def looked_up(emit: Emitter, table: Sequence[int], indices: Any) -> Any:
    """Each byte, which is below 16, replaced by that entry of the table."""
    if emit.has("avx512bw"):
        name, count = "llvm.x86.avx512.pshuf.b.512", 1
    elif emit.has("avx2"):
        name, count = "llvm.x86.avx2.pshuf.b", 2
    else:
        name, count = "llvm.aarch64.neon.tbl1.v16i8" if emit.machine == "aarch64" else "", 4
    operands = _BYTES([*table] * 4), emit.ir.bitcast(indices, _BYTES)
    found = _in_pieces(emit, name or _plain_lookup(emit), _BYTES, count, *operands)
    return emit.ir.bitcast(found, INTS)


def _plain_lookup(emit: Emitter) -> str:
    """Define a function that looks up sixteen bytes one at a time, and give its name."""
    name, kind = "look_up_bytes", ir.VectorType(I8, 16)
    if name not in emit.ir.module.globals:
        function = ir.Function(emit.ir.module, ir.FunctionType(kind, [kind, kind]), name)
        function.linkage = "internal"
        function.attributes.add("noinline")
        build, (table, found) = ir.IRBuilder(function.append_basic_block()), function.args
        for place in map(I32, range(16)):
            entry = build.extract_element(table, build.extract_element(found, place))
            found = build.insert_element(found, entry, place)
        build.ret(found)
    return name


def add(emit: Emitter, running: Any, term: Any) -> Any:
    return pinned(emit, term if running is None else emit.ir.add(running, term))


def pinned(emit: Emitter, value: Any) -> Any:
    """The value, computed here and now. LLVM would load a whole tile first, and spill it."""
    if emit.machine == "aarch64":
        count, register = 4, "w"
    elif emit.has("avx512bw"):
        count, register = 1, "v"
    else:
        count, register = 2 if emit.has("avx2") else 4, "x"

    def pin(piece: Any) -> Any:
        shape = ir.FunctionType(piece.type, [piece.type])
        return emit.ir.asm(shape, "", f"={register},0,~{{memory}}", [piece], True)

    return _joined(emit, [pin(_piece(emit, value, number, count)) for number in range(count)])


def _byte_dot(emit: Emitter) -> tuple[str, int] | None:
    """The instruction that adds four byte products to 32 bits, and how many fill sixteen lanes."""
    return next((found for feature, found in _BYTE_DOTS.items() if emit.has(feature)), None)


def _neighbours_added(emit: Emitter, products: Any) -> Any:
    count = products.type.count
    return emit.ir.add(*(emit.shuffle(products, range(odd, count, 2)) for odd in (0, 1)))


def _in_pieces(emit: Emitter, name: str, result: Any, count: int, *operands: Any) -> Any:
    """Apply an instruction that is narrower than sixteen lanes."""
    kind = ir.VectorType(result.element, result.count // count)
    pieces = ([_piece(emit, each, number, count) for each in operands] for number in range(count))
    return _joined(emit, [emit.call(name, kind, *each) for each in pieces])


def _piece(emit: Emitter, vector: Any, number: int, count: int) -> Any:
    size = vector.type.count // count
    return emit.shuffle(vector, range(number * size, (number + 1) * size))


def _joined(emit: Emitter, pieces: Sequence[Any]) -> Any:
    if len(pieces) == 1:
        return pieces[0]
    low, high = _joined(emit, pieces[: len(pieces) // 2]), _joined(emit, pieces[len(pieces) // 2 :])
    order = list(range(2 * low.type.count))
    return emit.ir.shuffle_vector(low, high, ir.VectorType(I32, len(order))(order))
