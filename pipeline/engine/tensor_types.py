"""The tensor types: GGUF's blocks, and the order in which the kernels read them.

Packing only interleaves the fields of sixteen rows, so that each vector lane is one row. The
kernels decode GGUF's own bits, and no weight is ever rounded again.
"""

from collections.abc import Mapping
from enum import IntEnum
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from sakshi.pipeline.engine.abi import LANES, Array

BLOCK = 32
"""The activations that share a scale."""


class Form(IntEnum):
    """How a matrix takes its activations. `FORMS` has the layout of one block."""

    WIDE = 0
    NARROW = 1
    PLAIN = 2


FORMS = (
    np.dtype([("ints", "<i2", BLOCK), ("scale", "<f4")]),
    np.dtype([("ints", "i1", BLOCK), ("scale", "<f4"), ("sums", "<i2", 2), ("total", "<f4")]),
    np.dtype([("floats", "<f4", BLOCK)]),
)


Activations: TypeAlias = tuple[Array, Array, Array]
"""For each form, bytes [row, block, byte]. A form that no matrix takes has no rows."""


class TensorType(NamedTuple):
    name: str
    columns: int
    """The weights in one stored block."""
    form: Form
    stored: np.dtype[Any]
    """One block. A matrix is an array [row, block] of these."""


def _format(name: str, columns: int, form: Form, **fields: str) -> TensorType:
    return TensorType(name, columns, form, np.dtype(list(fields.items())))


TENSOR_TYPES: Mapping[str, TensorType] = {
    each.name: each
    for each in (
        _format("F32", 32, Form.PLAIN, floats="32u4"),
        _format("F16", 32, Form.PLAIN, floats="32u2"),
        _format("BF16", 32, Form.PLAIN, floats="32u2"),
        _format("Q8_0", 32, Form.WIDE, d="u2", pairs="16u2"),
        _format("Q4_0", 32, Form.NARROW, d="u2", low="4u4"),
        _format("Q5_0", 32, Form.NARROW, d="u2", high="u4", low="4u4"),
        _format("Q4_K", 256, Form.NARROW, d="u2", dmin="u2", scales="3u4", low="32u4"),
        _format("Q5_K", 256, Form.NARROW, d="u2", dmin="u2", scales="3u4", high="8u4", low="32u4"),
        _format("Q6_K", 256, Form.NARROW, low="32u4", high="16u4", scales="8u2", d="u2"),
        _format("Q4_1", 32, Form.NARROW, d="u2", m="u2", low="4u4"),
        _format("Q5_1", 32, Form.NARROW, d="u2", m="u2", high="u4", low="4u4"),
        _format("Q2_K", 256, Form.NARROW, scales="8u2", low="16u4", d="u2", dmin="u2"),
        _format("Q3_K", 256, Form.NARROW, high="8u4", low="16u4", scales="6u2", d="u2"),
        _format("IQ4_NL", 32, Form.NARROW, d="u2", low="4u4"),
        _format("IQ4_XS", 256, Form.NARROW, d="u2", high="u2", scales="u4", low="32u4"),
        _format("MXFP4", 32, Form.NARROW, exponent="u1", low="4u4"),
    )
}


def offset(layout: np.dtype[Any], field: str) -> int:
    assert layout.fields is not None
    return int(layout.fields[field][1])


def groups(rows: int) -> int:
    """How many groups of sixteen hold this many rows. The kernels take groups two at a time."""
    return -(-rows // (2 * LANES)) * 2


def pack(stored: Array, packed: Array) -> None:
    """Lay a matrix into the bytes of `packed`, which are zeros and have room for its groups."""
    names, (rows, blocks) = stored.dtype.names or (), stored.shape
    layout = [(name, stored.dtype[name].base, (*stored.dtype[name].shape, LANES)) for name in names]
    target, whole = packed.view(layout).reshape(-1, blocks), rows // LANES
    step = max(1, 2**14 // stored[0].nbytes)  # groups at a time, so that they stay in the cache
    source = stored[: whole * LANES].reshape(whole, LANES, blocks)
    fields = [(target[name][:whole], np.moveaxis(source[name], 1, -1)) for name in names]
    for start in range(0, whole, step):
        for into, values in fields:
            into[start : start + step] = values[start : start + step]
    for name in names if rows % LANES else ():
        target[name][whole, ..., : rows % LANES] = np.moveaxis(stored[name][whole * LANES :], 0, -1)
