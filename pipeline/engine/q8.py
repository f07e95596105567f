"""Q8_0 weights: GGUF's blocks, and the order in which the kernels read them."""

import numpy as np

from sakshi.pipeline.engine.lanes import LANES
from sakshi.pipeline.engine.native import Array

BLOCK = 32
STORED = np.dtype([("scale", "<f2"), ("ints", "i1", BLOCK)])
"""One block as GGUF stores it. A matrix is an array [row, block] of these."""

PACKED_SIZE = LANES * STORED.itemsize
"""The bytes of one block of sixteen rows: their scales, then each pair of columns, row by row."""


def quantise(matrix: Array) -> Array:
    """Float32 rows as Q8_0, bit for bit as ggml's reference does it."""
    blocks = matrix.reshape(len(matrix), -1, BLOCK)
    scale = np.abs(blocks).max(axis=-1, keepdims=True) / np.float32(127)
    with np.errstate(divide="ignore", over="ignore"):
        inverse = np.float32(1) / scale
        half_scale = scale[..., 0].astype(np.float16)
    scaled = blocks * np.where(np.isfinite(inverse), inverse, np.float32(0))
    whole = np.trunc(scaled)
    stored = np.empty(blocks.shape[:2], STORED)
    stored["scale"], stored["ints"] = half_scale, whole + np.trunc(2 * (scaled - whole))
    return stored


def groups(rows: int) -> int:
    """How many groups of sixteen hold this many rows. The kernel takes groups two at a time."""
    return -(-rows // (2 * LANES)) * 2


def pack(stored: Array, packed: Array) -> None:
    """Lay a matrix into `packed` [group, block, byte], so that each vector lane is one row."""
    if spare := len(packed) * LANES - len(stored):
        stored = np.concatenate([stored, np.zeros((spare, stored.shape[1]), STORED)])
    pairs = stored.view(np.uint16).reshape(len(packed), LANES, -1)
    packed.view(np.uint16).reshape(len(packed), -1, LANES)[:] = pairs.swapaxes(1, 2)
