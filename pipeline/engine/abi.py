"""What Python and the machine code agree on: sizes, arrays, and how arguments are passed."""

import math
import struct
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
# What a kernel is compiled for: an array's type of number, and its dimensions.
Vector: TypeAlias = Annotated[Array, np.float32, 1]
Floats: TypeAlias = Annotated[Array, np.float32, 2]
Floats3: TypeAlias = Annotated[Array, np.float32, 3]
Ints: TypeAlias = Annotated[Array, np.int64, 1]
Ints2: TypeAlias = Annotated[Array, np.int64, 2]
Entry: TypeAlias = Callable[..., int]
"""A kernel that Python calls. It releases the GIL, and checks no type and no index."""

LANES = 16
PAGE = LANES
"""The positions in one page of the key-value cache."""
TILE = 4
"""The queries that attend together."""
STRIP = 4 * LANES
"""The columns of a recurrent head's matrix that are updated together."""
UNSETTLED = 16
"""The most tokens that a recurrent state can take back."""


class Code(Protocol):
    """The machine code of `kernels/parts.py`, by the names there."""

    def entry(self, part: str) -> Entry: ...

    def address(self, part: str, kind: str) -> int:
        """Where a routine for one tensor type, or one kind of step, starts."""


class Prepared(NamedTuple):
    """An argument for many calls. It keeps alive the arrays that its words point to."""

    words: bytes
    value: object


def prepared(value: object) -> Prepared:
    return Prepared(words(value), value)


def words(value: Any) -> bytes:
    """A value as an entry reads it, in words of 64 bits. An array is its address and its shape."""
    if isinstance(value, np.ndarray):
        assert value.flags.c_contiguous
        return struct.pack(f"P{value.ndim}q", value.ctypes.data, *value.shape)
    if isinstance(value, tuple):
        return value.words if isinstance(value, Prepared) else b"".join(map(words, value))
    return struct.pack("d" if isinstance(value, float) else "q", value)


def zeros(size: tuple[int, ...], kind: type = np.float32) -> Array:
    """Zeros that start on a cache line, so that no vector straddles two."""
    length = math.prod(size) * np.dtype(kind).itemsize
    raw = np.zeros(length + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + length].view(kind).reshape(size)


def padded(count: int, unit: int = LANES) -> int:
    return -(-count // unit) * unit
