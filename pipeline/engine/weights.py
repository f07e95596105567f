"""A model's weights: their digest, and their layout for the kernels."""

import struct
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from blake3 import blake3

from sakshi.pipeline.engine.abi import LANES, Array, Code, zeros
from sakshi.pipeline.engine.shape import Shape
from sakshi.pipeline.engine.tensor_types import TENSOR_TYPES, groups, pack
from sakshi.pipeline.engine.tensors import Tensor, computed, tensors

MATRIX = np.dtype(
    [(field, np.int64) for field in ("address", "groups", "stride", "blocks", "form", "code")]
)
"""Where a packed matrix lies, the bytes and blocks of one group, and its routine."""


class Weights(NamedTuple):
    """What the forward pass reads, by the tensors' names."""

    vectors: dict[str, Array]
    matrices: dict[str, tuple[int, ...]]
    """Each as a `MATRIX`, which points into `packed`."""
    dequantisers: dict[str, int]
    """For each table of embeddings, the routine that reads a row."""
    packed: Array


def arrange(
    code: Code, shape: Shape, read: Callable[[Tensor], Array], kind_of: Callable[[Tensor], str]
) -> tuple[Weights, bytes]:
    """Read each tensor once, in canonical order. The digest is of the very bytes laid out.

    `read` gives an array like `Tensor.empty`.
    """
    kinds = {tensor: kind_of(tensor) for tensor in tensors(shape) if len(tensor.size) == 2}
    sizes = {tensor: groups(tensor.size[0]) * _stride(tensor, kinds[tensor]) for tensor in kinds}
    weights, used = Weights({}, {}, {}, zeros((sum(sizes.values()),), np.uint8)), 0
    digest = blake3(shape.digested())
    for tensor in tensors(shape):
        stored = computed(shape, tensor) if tensor.computed else read(tensor)
        name, kind = tensor.name, kinds.get(tensor, "F32")
        digest.update(f"{name}\0{kind}\0".encode() + struct.pack("<Q", stored.nbytes))
        digest.update(stored.reshape(-1).view(np.uint8).data)
        if stored.ndim == 1:
            weights.vectors[name] = zeros(stored.shape)
            weights.vectors[name][:] = stored
            continue
        pack(stored, packed := weights.packed[used : used + sizes[tensor]])
        weights.matrices[name], used = describe(code, tensor, kind, packed), used + len(packed)
        if name.endswith("token_embd"):
            weights.dequantisers[name] = code.address("dequantise", kind)
    return weights, digest.digest()


def describe(code: Code, tensor: Tensor, kind: str, packed: Array) -> tuple[int, ...]:
    """A packed matrix as a `MATRIX`."""
    (rows, columns), stored = tensor.size, TENSOR_TYPES[kind]
    extent = (groups(rows), _stride(tensor, kind), columns // stored.columns)
    return packed.ctypes.data, *extent, stored.form, code.address("multiply", kind)


def _stride(tensor: Tensor, kind: str) -> int:
    return LANES * tensor.length(kind) // tensor.size[0]
