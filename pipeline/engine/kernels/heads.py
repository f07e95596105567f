"""The steps of attention: rotating and storing the heads, and attending with them."""

import numpy as np

from sakshi.pipeline.engine import steps
from sakshi.pipeline.engine.abi import PAGE, TILE
from sakshi.pipeline.engine.kernels.attention import attend, store_kv
from sakshi.pipeline.engine.kernels.elementwise import normalise_head
from sakshi.pipeline.engine.kernels.forward import Pass, each_row, items
from sakshi.pipeline.engine.kernels.native import copy, inlined
from sakshi.pipeline.engine.kernels.rotation import fill_rotation, rotate
from sakshi.pipeline.engine.workspace import Rows


@items(each_row)
def rotations(row: int, step: steps.Rotations, now: Pass, thread: int) -> None:
    fill_rotation(now.rows.positions[row], step.frequencies, step.magnitude[0], step.out[row])


@items(each_row)
def store(row: int, step: steps.Store, now: Pass, thread: int) -> None:
    heads, position = step.heads, now.rows.positions[row]
    (keys, values), qkv = now.memory.caches[heads.cache], heads.qkv[row]
    size = keys.shape[2]
    if step.keys_as_values:
        copy(qkv[step.key_start :], qkv[step.value_start :], step.stored * size)
    for head in range(heads.query_count + step.stored):
        start, gain = head * heads.query_stride, step.query_gain
        if head >= heads.query_count:
            start, gain = step.key_start + (head - heads.query_count) * size, step.key_gain
        if len(gain):
            normalise_head(qkv[start:], gain, step.epsilon)
        rotate(qkv[start:], step.rotations[row])
    for head in range(step.stored):
        page = now.rows.pages[now.rows.tables[row, heads.cache] + position // PAGE]
        key, value = qkv[step.key_start + head * size :], qkv[step.value_start + head * size :]
        if len(step.value_gain):
            normalise_head(value, step.value_gain, step.epsilon)
        cached = heads.first_cached + head
        store_kv(key[:size], value, keys[cached, page], values[cached, page], position % PAGE)


@inlined
def _fours(heads: steps.Heads, rows: Rows) -> int:
    """How many fours of queries a tile can have for one key-value head."""
    return (min(len(rows.tokens), TILE) * (heads.query_count // heads.kv_count) + TILE - 1) // TILE


@inlined
def _each_four(step: steps.Attend, rows: Rows) -> int:
    return step.heads.kv_count * len(rows.tiles) * _fours(step.heads, rows)


@items(_each_four)
def attend_four(item: int, step: steps.Attend, now: Pass, thread: int) -> None:
    """Four queries of one tile that share a key-value head. The last may stand for several."""
    heads, rows, queries = step.heads, now.rows, step.own_queries[thread]
    rest, four = divmod(item, _fours(heads, rows))
    kv_head, tile = divmod(rest, len(rows.tiles))
    keys, values = now.memory.caches[heads.cache]
    size, sharing, top = keys.shape[2], heads.query_count // heads.kv_count, rows.tiles[tile, 0]
    start, count = four * TILE, rows.tiles[tile, 1] * sharing
    if start >= count:
        return
    ends, sinks = step.own_ends[thread], step.own_sinks[thread]
    window = step.window or 2**62
    skipped = max(rows.positions[top + start // sharing] + 1 - window, 0) // PAGE
    for slot in range(TILE):
        row, head = divmod(min(start + slot, count - 1), sharing)
        head += kv_head * sharing
        ends[slot] = rows.positions[top + row] + 1 - skipped * PAGE
        if len(sinks):
            sinks[slot] = step.sinks[head]
        copy(heads.qkv[top + row][head * heads.query_stride :], queries[slot], size)
    table, cached = (
        rows.pages[rows.tables[top, heads.cache] + skipped :],
        heads.first_cached + kv_head,
    )
    scale = np.float32(1) / np.sqrt(np.float32(step.score_divisor))
    scores = step.own_scores[thread]
    attend(queries, ends, window, scale, sinks, keys[cached], values[cached], table, scores)
    for slot in range(min(TILE, count - start)):
        row, head = divmod(start + slot, sharing)
        copy(queries[slot], step.out[top + row][(kv_head * sharing + head) * size :], size)
