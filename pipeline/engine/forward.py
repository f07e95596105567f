"""The forward pass of a llama model (specs/arithmetic.md, section 6), then each of its stages."""

from sakshi.pipeline.engine.attention import PAGE, TILE, attend, remember
from sakshi.pipeline.engine.elementwise import normalise, quantise_block, swiglu
from sakshi.pipeline.engine.lanes import LANES, load, store
from sakshi.pipeline.engine.matmul import Activations, dequantise, multiply
from sakshi.pipeline.engine.native import Array, copy, entry
from sakshi.pipeline.engine.q8 import BLOCK
from sakshi.pipeline.engine.rope import fill_rotation, rotate
from sakshi.pipeline.engine.team import Seat, stage
from sakshi.pipeline.engine.weights import Weights
from sakshi.pipeline.engine.workspace import Buffers, Memory, Rows, Scratch


def stage_count(layers: int) -> int:
    return 9 * layers + 3


@entry
def forward(seat: Seat, w: Weights, rows: Rows, memory: Memory, b: Buffers, own: Scratch) -> bool:
    """Do this thread's part of a pass, which leaves the wanted rows' logits in `b.logits`.

    False means that it stopped waiting for another thread. Calling again carries on from there.
    """
    seat.place[0] = 0
    n, wanted, kv_heads = len(rows.tokens), len(rows.wanted), memory.keys.shape[1]
    _embed(seat, n, rows, w.embedding, w.frequencies, b.stream, b.update, b.rotations)
    for layer in range(len(w.qkv)):
        keys, values = memory.keys[layer], memory.values[layer]
        qkv, out, down = w.qkv[layer], w.attention_out[layer], w.down[layer]

        _norm(seat, n, rows.every, b.stream, b.update, w.attention_gain[layer], w.epsilon, b.normal)
        _project(seat, len(qkv) // 2, qkv, b.normal, n, b.qkv)
        _rotate(seat, n, rows, b.qkv, b.rotations, w.heads, keys, values)
        _attend(seat, kv_heads * len(rows.spans), rows, b.qkv, w.heads, keys, values, own)
        _quantise(seat, n, b.qkv, b.attended)
        _project(seat, len(out) // 2, out, b.attended, n, b.update)

        _norm(seat, n, rows.every, b.stream, b.update, w.hidden_gain[layer], w.epsilon, b.normal)
        _gate(seat, down.shape[1], w.gate[layer], w.up[layer], b.normal, n, own.gated, b.hidden)
        _project(seat, len(down) // 2, down, b.hidden, n, b.update)
    _norm(seat, wanted, rows.wanted, b.stream, b.update, w.output_gain, w.epsilon, b.normal)
    _project(seat, len(w.output) // 2 if wanted else 0, w.output, b.normal, wanted, b.logits)
    return bool(seat.place[0] >= 0)


@stage
def _embed(
    row: int,
    rows: Rows,
    embedding: Array,
    frequencies: Array,
    stream: Array,
    update: Array,
    rotations: Array,
) -> None:
    token = rows.tokens[row]
    dequantise(embedding[token // LANES], token % LANES, update[row])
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


@stage
def _project(group: int, matrix: Array, inputs: Activations, rows: int, out: Array) -> None:
    other = group + len(matrix) // 2
    multiply(inputs, rows, out, matrix[group], group * LANES, matrix[other], other * LANES)


@stage
def _rotate(
    row: int, rows: Rows, qkv: Array, rotations: Array, heads: int, keys: Array, values: Array
) -> None:
    """Rotate a row's queries and keys, and put its keys and values in the cache."""
    kv_heads, size, position = len(keys), keys.shape[2], rows.positions[row]
    page = rows.pages[rows.tables[row] + position // PAGE]
    for head in range(heads + kv_heads):
        rotate(qkv[row][head * size :], rotations[row])
    for head in range(kv_heads):
        key = qkv[row][(heads + head) * size :]
        value = key[kv_heads * size :]
        remember(key[:size], value, keys[head, page], values[head, page], position % PAGE)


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
    for block in range(out.scales.shape[1]):
        low, high = load(numbers, (row, block * BLOCK)), load(numbers, (row, block * BLOCK + LANES))
        quantise_block(low, high, out, row, block)


@stage
def _gate(
    block: int, gate: Array, up: Array, inputs: Activations, rows: int, own: Array, out: Activations
) -> None:
    """One block of the hidden layer, from its weights to its quantised activations."""
    for half in range(2):
        group, column = 2 * block + half, half * LANES
        multiply(inputs, rows, own, gate[group], column, up[group], BLOCK + column)
    for row in range(rows):
        low = swiglu(load(own, (row, 0)), load(own, (row, BLOCK)))
        high = swiglu(load(own, (row, LANES)), load(own, (row, BLOCK + LANES)))
        quantise_block(low, high, out, row, block)
