"""Trial kernels for 8- and 16-bit activations, beside llama.cpp: `python -m bench.engine_widths`.

This is the evidence behind the regime's activation width, and needs AVX2. Each kernel is checked
against NumPy, then timed alone over as many weights as a random-weight model of the same shape
makes llama.cpp read. The figures leave out attention and all else, so they are upper bounds.
"""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy as np
from llama_cpp import Llama
from llvmlite import ir
from numba.core import cgutils, types

from bench.engine_timing import median_rates, peer_feed, timed
from sakshi.adapters.models.threads import Threads, default_threads
from sakshi.pipeline.engine import matmul
from sakshi.pipeline.engine.lanes import FLOATS, INTS, emit_fma, emit_halves
from sakshi.pipeline.engine.native import F32, I8, I16, I32, I64, Emitter, entry, instruction
from sakshi.pipeline.engine.team import seats, stage
from tests.engine.gguf_file import finish, llama_writer

BYTES, WORDS = ir.VectorType(I8, 64), ir.VectorType(I16, 32)
ROWS = 128
SHAPES = {"1.1B": (2048, 5632, 32, 4, 22), "7B, 6 layers": (4096, 14336, 32, 8, 6)}
"""Width, hidden width, heads, key-value heads and layers."""
RANDOM = np.random.default_rng(0)


def avx2(emit: Emitter, name: str, result: Any, *operands: Any) -> Any:
    """A 256-bit instruction, on each half of 512-bit operands."""
    count = operands[0].type.count // 2
    halves = [
        emit.call(
            f"llvm.x86.avx2.{name}",
            ir.VectorType(result.element, result.count // 2),
            *(emit.shuffle(operand, range(start, start + count)) for operand in operands),
        )
        for start in (0, count)
    ]
    order = ir.VectorType(I32, result.count)(list(range(result.count)))
    return emit.ir.shuffle_vector(*halves, order)


class Block:
    """One block of sixteen packed rows, and each token's inputs to it, while IR is emitted."""

    def __init__(self, emit: Emitter, packed: Any, inputs: list[Any]) -> None:
        self.emit, self.ir, self.packed, self.inputs = emit, emit.ir, packed, inputs

    def at(self, pointer: Any, start: int, step: int, index: Any) -> Any:
        return self.ir.gep(pointer, [self.ir.add(I64(start), self.ir.mul(I64(step), index))])

    def copies(self, address: Any, kind: Any) -> Any:
        return self.ir.bitcast(self.emit.splat(self.emit.read(address, I32), 16), kind)

    def summed(self, count: int, zero: Any, *loops: Callable[[Any], list[Any]]) -> list[Any]:
        """For each token, the sum of its terms over some loops of one length."""
        sums = [cgutils.alloca_once_value(self.ir, zero) for _ in self.inputs]
        add = self.ir.fadd if zero.type == FLOATS else self.ir.add
        # LLVM would unroll a loop whose length it can see, and then spill registers.
        hidden = self.ir.asm(ir.FunctionType(I64, [I64]), "", "=r,0", [I64(count)], False)
        for terms in loops:
            with cgutils.for_range(self.ir, hidden) as loop:
                for running, term in zip(sums, terms(loop.index), strict=True):
                    self.ir.store(add(self.ir.load(running), term), running)
        return [self.ir.load(running) for running in sums]


def q8_0_by_bytes(b: Block) -> list[Any]:
    """`pmaddubsw` wants one side unsigned, so the weights' signs move to the inputs."""

    def step(index: Any) -> list[Any]:
        weights = b.emit.read(b.at(b.packed, 32, 64, index), BYTES)
        sizes = b.emit.call("llvm.abs.v64i8", BYTES, weights, ir.IntType(1)(0))
        fours = (b.copies(b.at(source, 0, 4, index), BYTES) for source in b.inputs)
        signed = (avx2(b.emit, "psign.b", BYTES, four, weights) for four in fours)
        pairs = (avx2(b.emit, "pmadd.ub.sw", WORDS, sizes, each) for each in signed)
        return [avx2(b.emit, "pmadd.wd", INTS, pair, WORDS(1)) for pair in pairs]

    return [b.ir.sitofp(dots, FLOATS) for dots in b.summed(8, INTS(0), step)]


def q4_k(b: Block, wide: bool) -> list[Any]:
    """A block is 32 bytes of scale, 32 of offset, 128 + 128 of their multipliers, and nibbles.

    The offsets' term, 8 products for every 256, is read from memory but not computed.
    """
    kind, planes, zero = (WORDS, 4, INTS(0)) if wide else (BYTES, 2, WORDS(0))

    def sub_block(number: Any) -> list[Any]:
        def step(plane: int, index: Any) -> list[Any]:
            index = b.ir.add(b.ir.mul(number, I64(4)), index)
            if plane == 0:
                b.emit.prefetch(b.at(b.packed, 2048, 64, index))
            nibbles = b.emit.read(b.at(b.packed, 320, 64, index), kind)
            weights = b.ir.and_(b.ir.lshr(nibbles, kind(4 * plane)), kind(15))
            inputs = (b.copies(b.at(row, plane * 8 // planes, 8, index), kind) for row in b.inputs)
            name = "pmadd.wd" if wide else "pmadd.ub.sw"
            return [avx2(b.emit, name, zero.type, weights, each) for each in inputs]

        sums = b.summed(4, zero, *(partial(step, plane) for plane in range(planes)))
        multipliers = b.emit.read(b.at(b.packed, 64, 16, number), ir.VectorType(I8, 16))
        if wide:  # as integers, these products could overflow
            factors = b.ir.uitofp(multipliers, FLOATS)
            return [b.ir.fmul(b.ir.sitofp(each, FLOATS), factors) for each in sums]
        doubled = b.ir.zext(b.emit.shuffle(multipliers, [n // 2 for n in range(32)]), WORDS)
        return [avx2(b.emit, "pmadd.wd", INTS, each, doubled) for each in sums]

    if wide:
        return b.summed(8, FLOATS(0.0), sub_block)
    return [b.ir.sitofp(dots, FLOATS) for dots in b.summed(8, INTS(0), sub_block)]


def unpack_q8_0(packed: np.ndarray, together: int) -> np.ndarray:
    return packed[:, 32:].reshape(len(packed), -1, 16, together).transpose(2, 0, 1, 3)


def unpack_q4_k(packed: np.ndarray, kind: type) -> np.ndarray:
    size = np.dtype(kind).itemsize
    units = packed[:, 320:].copy().view(kind).reshape(len(packed), 8, 4, 1, 16, 4 // size)
    nibbles = units >> 4 * np.arange(2 * size).reshape(-1, 1, 1) & 15
    return (nibbles * packed[:, 64:192].reshape(-1, 8, 1, 1, 16, 1)).transpose(4, 0, 1, 2, 3, 5)


class Kernel(NamedTuple):
    emit: Callable[[Block], list[Any]] | None
    """None stands for the engine's own."""
    columns: int
    size: int
    inputs: type
    unpack: Callable[[np.ndarray], np.ndarray]


KERNELS = {
    "Q8_0": {
        "8-bit": Kernel(q8_0_by_bytes, 32, 544, np.int8, partial(unpack_q8_0, together=4)),
        "16-bit": Kernel(None, 32, 544, np.int16, partial(unpack_q8_0, together=2)),
    },
    "Q4_K": {
        "8-bit": Kernel(
            partial(q4_k, wide=False), 256, 2368, np.int8, partial(unpack_q4_k, kind=np.uint8)
        ),
        "16-bit": Kernel(
            partial(q4_k, wide=True), 256, 2368, np.int16, partial(unpack_q4_k, kind=np.uint16)
        ),
    },
}


def tile(kernel: Kernel, tokens: int) -> Callable[..., Any]:
    """Like the engine's tile, and with its arguments, around a trial kernel."""

    def trial(emit: Emitter) -> None:
        build, groups = emit.ir, range(4, len(emit.values), 2)
        rows = [build.add(emit.number(2), I64(token)) for token in range(tokens)]
        totals = {g: [cgutils.alloca_once_value(build, FLOATS(0.0)) for _ in rows] for g in groups}
        with cgutils.for_range(build, build.extract_value(emit.array(4).shape, 0)) as loop:
            column = build.mul(loop.index, I64(kernel.columns))
            for group in groups:
                packed = emit.address(group, loop.index, I64(0))
                for line in range(0, 544, 64):
                    emit.prefetch(build.gep(packed, [I64(1024 + line)]))
                dots = kernel.emit(Block(emit, packed, [emit.address(0, r, column) for r in rows]))
                for row, total, each in zip(rows, totals[group], dots, strict=True):
                    scale = emit.splat(emit.read(emit.address(1, row, loop.index), F32), 16)
                    scale = build.fmul(emit_halves(emit, packed), scale)
                    build.store(emit_fma(emit, each, scale, build.load(total)), total)
        for group in groups:
            for row, total in zip(rows, totals[group], strict=True):
                emit.write(emit.address(3, row, emit.number(group + 1)), build.load(total))

    return instruction(types.void)(trial) if kernel.emit else matmul._tile(tokens)


def sweeper(kernel: Kernel, width: int, count: int, threads: Threads) -> Callable[[int], int]:
    """A function that multiplies some tokens by `count` random weights, once checked."""
    one, four = tile(kernel, 1), tile(kernel, 4)

    @stage
    def multiply(item, weights, ints, scales, rows, out):
        a, b = weights[item], weights[item + len(weights) // 2]
        if rows == 1:
            one(ints, scales, 0, out, a, 0, b, 16)
        for group in (a, b):
            for row in range(0, rows - 3, 4):
                four(ints, scales, row, out, group, 0)

    @entry
    def run(seat, weights, ints, scales, rows, out):
        seat.place[0] = 0
        multiply(seat, len(weights) // 2, weights, ints, scales, rows, out)
        return seat.place[0] >= 0

    blocks = width // kernel.columns
    group = RANDOM.integers(-127, 128, (blocks, kernel.size), np.int8)
    group[:, :32] = np.ones(16, np.float16).view(np.int8)
    if kernel.columns == 256:
        group[:, 64:192] &= 63
    weights = np.tile(group, (count // width // 16, 1, 1))
    ints = RANDOM.integers(-127, 128, (ROWS, width)).astype(kernel.inputs)
    scales, outs = (
        np.ones((ROWS, blocks), np.float32),
        np.zeros((threads.size, ROWS, 32), np.float32),
    )

    def sweep(rows: int) -> int:
        shared = (weights, ints, scales, rows)
        threads.cooperate(
            [partial(run, s, *shared, outs[s.number]) for s in seats(threads.size, 1)]
        )
        return rows

    expected = ints.astype(float) @ kernel.unpack(group).reshape(16, -1).T
    for rows in (1, 4):
        sweep(rows)
        np.testing.assert_allclose(outs[0, :rows, :16], expected[:rows], rtol=1e-5, atol=2)
    return sweep


def random_model(path: Path, kind: str, shape: tuple[int, ...]) -> int:
    """Write a GGUF whose matrices are all of one kind. Returns the weights that a token meets."""
    width, hidden, heads, kv_heads, layers = shape
    config = {"hidden_size": width, "intermediate_size": hidden, "num_hidden_layers": layers}
    config |= {"num_attention_heads": heads, "num_key_value_heads": kv_heads, "vocab_size": 256}
    config |= {"max_position_embeddings": 512, "rms_norm_eps": 1e-5, "rope_theta": 1e4}
    writer, keys = llama_writer(path, config), width // heads * kv_heads
    writer.add_tokenizer_model("none")
    sizes = {"attn_q": (width, width), "attn_k": (keys, width), "attn_v": (keys, width)}
    sizes |= {"attn_output": (width, width), "ffn_down": (width, hidden)}
    sizes |= {"ffn_gate": (hidden, width), "ffn_up": (hidden, width)}
    matrices = {f"blk.{n}.{name}": size for n in range(layers) for name, size in sizes.items()}
    columns, size = gguf.GGML_QUANT_SIZES[stored := gguf.GGMLQuantizationType[kind]]
    blocks = RANDOM.integers(0, 256, (width * hidden // columns, size), np.uint8)
    blocks[:, :4] = np.full(2, 1e-4, np.float16).view(np.uint8)
    for name, (rows, length) in {"token_embd": (256, width), **matrices}.items():
        data = blocks[: rows * length // columns].reshape(rows, -1)
        writer.add_tensor(f"{name}.weight", data, raw_dtype=stored)
    for name in ["output", *(f"blk.{n}.{part}" for n in range(layers) for part in ("attn", "ffn"))]:
        writer.add_tensor(f"{name}_norm.weight", np.ones(width, np.float32))
    finish(writer)
    return sum(rows * length for rows, length in matrices.values())


def compare(kind: str, shape: tuple[int, ...], threads: Threads, path: Path) -> dict[str, float]:
    """Billions of weights times tokens a second."""
    count = random_model(path, kind, shape)
    peer = Llama(str(path), n_threads=threads.size, n_threads_batch=threads.size, verbose=False)
    works = {
        "llama.cpp, one": timed(peer_feed, peer, [[1]] * 8),
        "llama.cpp, many": timed(peer_feed, peer, [[1] * ROWS]),
    }
    for name, kernel in KERNELS[kind].items():
        sweep = sweeper(kernel, shape[0], count, threads)
        works[f"{name}, one"] = timed(lambda sweep=sweep: sum(map(sweep, [1] * 8)))
        works[f"{name}, many"] = timed(sweep, ROWS)
    return {name: rate * count / 1e9 for name, rate in median_rates(works, 3).items()}


def main() -> None:
    threads, runners = Threads(default_threads()), ("llama.cpp", "8-bit", "16-bit")
    print(f"Billions of multiplications a second, for 1 token and for {ROWS} at once")
    print(f"{'':20}" + "".join(f"{runner:>14}" for runner in runners))
    for kind in KERNELS:
        for name, shape in SHAPES.items():
            with tempfile.TemporaryDirectory() as folder:
                rates = compare(kind, shape, threads, Path(folder, "random.gguf"))
            cells = (f"{rates[f'{r}, one']:9.1f}{rates[f'{r}, many']:5.0f}" for r in runners)
            print(f"{kind + ', ' + name:20}" + "".join(cells))
    threads.close()


if __name__ == "__main__":
    main()
