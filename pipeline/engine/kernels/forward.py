"""The forward pass (specs/arithmetic.md, section 6), then each of its stages."""

from sakshi.pipeline.engine.abi import LANES, PAGE, TILE, Array
from sakshi.pipeline.engine.kernels.attention import attend, store_kv
from sakshi.pipeline.engine.kernels.elementwise import (
    normalise,
    normalise_head,
    quantise_block,
    swiglu,
)
from sakshi.pipeline.engine.kernels.matmul import Matrix, dequantise, multiply
from sakshi.pipeline.engine.kernels.native import copy, inlined, kernel
from sakshi.pipeline.engine.kernels.rotation import fill_rotation, rotate
from sakshi.pipeline.engine.kernels.team import stage
from sakshi.pipeline.engine.kernels.vectors import load, store
from sakshi.pipeline.engine.tensor_types import BLOCK, Activations
from sakshi.pipeline.engine.weights import Vectors, Weights
from sakshi.pipeline.engine.workspace import Buffers, KvCache, Rows, Scratch, ThreadState


@kernel
def forward(
    thread: ThreadState, w: Weights, b: Buffers, rows: Rows, memory: KvCache, own: Scratch
) -> bool:
    """Do this thread's part of a pass, which leaves the wanted rows' logits in `b.logits`.

    False means that it stopped waiting for another thread. Calling again carries on from there.
    """
    thread.place[0] = 0
    n, wanted, kv_heads = len(rows.tokens), len(rows.wanted), memory.keys.shape[1]
    _embed(
        thread, n, rows, w.ends[0], w.dequantiser, w.frequencies, b.stream, b.update, b.rotations
    )
    for layer in range(len(w.qkv)):
        keys, values = memory.keys[layer], memory.values[layer]
        qkv, out, gate, down = w.qkv[layer], w.attention_out[layer], w.gate[layer], w.down[layer]

        _norm(
            thread, n, rows.every, b.stream, b.update, w.attention_gain[layer], w.epsilon, b.normal
        )
        _project_three(thread, qkv[0].groups // 2 + qkv[1].groups, qkv, b.normal, n, b.qkv)
        _rotate(
            thread, n, rows, b.qkv, b.rotations, w.heads, w.vectors, layer, w.epsilon, keys, values
        )
        _attend(thread, kv_heads * len(rows.spans), rows, b.qkv, w.heads, keys, values, own)
        _quantise(thread, n, b.qkv, b.attended)
        _project(thread, out.groups // 2, out, b.attended, n, b.update)

        _norm(thread, n, rows.every, b.stream, b.update, w.hidden_gain[layer], w.epsilon, b.normal)
        _gate(thread, gate.groups // 2, gate, w.up[layer], b.normal, n, own.gated, b.hidden)
        _project(thread, down.groups // 2, down, b.hidden, n, b.update)
    _norm(thread, wanted, rows.wanted, b.stream, b.update, w.output_gain, w.epsilon, b.normal)
    _project(thread, w.ends[1].groups // 2 if wanted else 0, w.ends[1], b.normal, wanted, b.logits)
    return bool(thread.place[0] >= 0)


@stage
def _embed(
    row: int,
    rows: Rows,
    embedding: Matrix,
    dequantiser: int,
    frequencies: Array,
    stream: Array,
    update: Array,
    rotations: Array,
) -> None:
    dequantise(embedding, dequantiser, rows.tokens[row], update[row])
    for column in range(0, stream.shape[1], LANES):
        store(stream, (row, column), 0)
    fill_rotation(rows.positions[row], frequencies, rotations[row])


@stage
def _norm(
    index: int,
    rows: Array,
    stream: Array,
    update: Array,
    gain: Array,
    epsilon: float,
    out: Activations,
) -> None:
    """Add the last block's update to the stream, and normalise it for the next."""
    row = rows[index]
    for column in range(0, len(gain), LANES):
        store(stream, (row, column), load(stream, (row, column)) + load(update, (row, column)))
    normalise(stream[row], gain, epsilon, out, index)


@inlined
def _multiply(
    group: int, matrix: Matrix, inputs: Activations, rows: int, out: Array, at: int
) -> None:
    other = group + matrix.groups // 2
    a, b = (matrix, group, at + group * LANES), (matrix, other, at + other * LANES)
    multiply(inputs, rows, out, a, b)


@stage
def _project(group: int, matrix: Matrix, inputs: Activations, rows: int, out: Array) -> None:
    _multiply(group, matrix, inputs, rows, out, 0)


@stage
def _project_three(item: int, matrices: Array, inputs: Activations, rows: int, out: Array) -> None:
    """Queries, keys and values side by side. Their matrices may differ in type."""
    which = before = 0
    while item - before >= matrices[which].groups // 2:
        which, before = which + 1, before + matrices[which].groups // 2
    _multiply(item - before, matrices[which], inputs, rows, out, 2 * before * LANES)


@stage
def _rotate(
    row: int,
    rows: Rows,
    qkv: Array,
    rotations: Array,
    heads: int,
    vectors: Vectors,
    layer: int,
    epsilon: float,
    keys: Array,
    values: Array,
) -> None:
    """Bias, normalise and rotate a row's queries and keys, and cache its keys and values."""
    kv_heads, size, position = len(keys), keys.shape[2], rows.positions[row]
    page = rows.pages[rows.tables[row] + position // PAGE]
    for column in range(0, vectors.bias.shape[1], LANES):
        store(qkv, (row, column), load(qkv, (row, column)) + load(vectors.bias, (layer, column)))
    for head in range(heads + kv_heads):
        gains = vectors.query_gain if head < heads else vectors.key_gain
        if gains.shape[1]:
            normalise_head(qkv[row][head * size :], gains[layer], epsilon)
        if vectors.rotated[layer]:
            rotate(qkv[row][head * size :], rotations[row])
    for head in range(kv_heads):
        key = qkv[row][(heads + head) * size :]
        value = key[(qkv.shape[1] - heads * size) // 2 :]
        store_kv(key[:size], value, keys[head, page], values[head, page], position % PAGE)


@stage
def _attend(
    item: int, rows: Rows, qkv: Array, heads: int, keys: Array, values: Array, own: Scratch
) -> None:
    """Replace by their results the queries of one span that share one key-value head."""
    kv_head, span = divmod(item, len(rows.spans))
    size, sharing, top = keys.shape[2], heads // len(keys), rows.spans[span, 0]
    count, table = rows.spans[span, 1] * sharing, rows.pages[rows.tables[top] :]
    for start in range(0, count, TILE):
        for slot in range(TILE):
            row, head = divmod(min(start + slot, count - 1), sharing)
            own.lengths[slot] = rows.positions[top + row] + 1
            copy(qkv[top + row][(kv_head * sharing + head) * size :], own.queries[slot], size)
        attend(own.queries, own.lengths, keys[kv_head], values[kv_head], table, own.scores)
        for slot in range(min(TILE, count - start)):
            row, head = divmod(start + slot, sharing)
            copy(own.queries[slot], qkv[top + row][(kv_head * sharing + head) * size :], size)


@stage
def _quantise(row: int, numbers: Array, out: Activations) -> None:
    for block in range(out[0].shape[1]):
        low, high = load(numbers, (row, block * BLOCK)), load(numbers, (row, block * BLOCK + LANES))
        quantise_block(low, high, out, row, block)


@stage
def _gate(
    block: int,
    gate: Matrix,
    up: Matrix,
    inputs: Activations,
    rows: int,
    own: Array,
    out: Activations,
) -> None:
    """One block of the hidden layer, from its weights to its quantised activations."""
    for half in range(2):
        group, column = 2 * block + half, half * LANES
        multiply(inputs, rows, own, (gate, group, column), (up, group, BLOCK + column))
    for row in range(rows):
        low = swiglu(load(own, (row, 0)), load(own, (row, BLOCK)))
        high = swiglu(load(own, (row, LANES)), load(own, (row, BLOCK + LANES)))
        quantise_block(low, high, out, row, block)
