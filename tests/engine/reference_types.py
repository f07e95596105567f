"""Sections 2.3 and 3.3 of specs/arithmetic.md in plain NumPy: tensor types, and products."""

from typing import NamedTuple

import gguf
import numpy as np

f32, f64 = np.float32, np.float64
ROUNDER = f32(12582912)
FLOAT4 = np.array([0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12])
NON_LINEAR = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113])


def fma(a, b, c):
    """The product is exact in float64. Rounding the sum to odd keeps float32's rounding right."""
    a, b, c = (np.asarray(x, f32).astype(f64) for x in (a, b, c))
    product = a * b
    total = np.asarray(product + c)
    part = total - product
    lost = (product - (total - part)) + (c - part)
    nudge = np.isfinite(total) & (lost != 0) & (total.view(np.int64) % 2 == 0)
    return np.where(nudge, np.nextafter(total, np.copysign(np.inf, lost)), total).astype(f32)


class Matrix(NamedTuple):
    kind: str
    data: np.ndarray
    """Bytes [row, byte]."""


def blocks_of(matrix):
    """For each run of 32 weights [row, run]: `d`, `q`, and `minimum` and `k` or None."""
    columns, size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[matrix.kind]]
    raw, i = matrix.data.reshape(len(matrix.data), -1, size), np.arange(columns)
    b, j, minimum, k = raw.astype(np.int64), i // 32, None, None

    def bits(byte, start, count):
        return b[..., byte] >> start & 2**count - 1

    def signed(byte):
        return raw.view(np.int8)[..., byte].astype(np.int64)

    def half(byte):
        return raw[..., byte : byte + 2].copy().view("<f2").astype(f32)

    def nibble(n):
        return bits(n + j * 16 + i % 16, i % 32 // 16 * 4, 4)

    def two(n):
        return bits(n + j // 4 * 32 + i % 32, j % 4 * 2, 2)

    def six(n, start):
        late = bits(8 + j, start, 4) + 16 * bits(n + j % 4, 6, 2)
        return np.where(j < 4, bits(n + j, 0, 6), late)

    d = half(0)
    match matrix.kind:
        case "Q8_0":
            q = signed(2 + i)
        case "Q4_0":
            q = nibble(2) - 8
        case "Q4_1":
            q, minimum = nibble(4), -half(2)
        case "Q5_0":
            q = nibble(6) + 16 * bits(2 + i // 8, i % 8, 1) - 16
        case "Q5_1":
            q, minimum = nibble(8) + 16 * bits(4 + i // 8, i % 8, 1), -half(2)
        case "Q2_K":
            d, q = half(80), bits(i // 16, 0, 4) * two(16)
            minimum, k = half(82), bits(i // 16, 4, 4).reshape(len(b), -1, 32)
        case "Q3_K":
            s = bits(96 + i // 16 % 8, j // 4 * 4, 4) + 16 * bits(104 + i // 16 % 4, j // 2 * 2, 2)
            d, q = half(108), (s - 32) * (two(32) + 4 * bits(i % 32, j, 1) - 4)
        case "Q4_K" | "Q5_K":
            u = bits(size - 128 + j // 2 * 32 + i % 32, j % 2 * 4, 4)
            if matrix.kind == "Q5_K":
                u += 16 * bits(16 + i % 32, j, 1)
            q, minimum = six(4, 0) * u, half(2) * six(8, 4)[..., ::32].astype(f32)
        case "Q6_K":
            four = bits(j // 4 * 64 + i % 64, j % 4 // 2 * 4, 4)
            d, q = half(208), signed(192 + i // 16) * (four + 16 * two(128) - 32)
        case "IQ4_NL":
            q = NON_LINEAR[nibble(2)]
        case "IQ4_XS":
            s = bits(4 + j // 2, j % 2 * 4, 4) + 16 * bits(2 + j // 4, j % 4 * 2, 2)
            q = (s - 32) * NON_LINEAR[nibble(8)]
        case "MXFP4":
            d, q = np.ldexp(1.0, b[..., :1] - 128).astype(f32), FLOAT4[nibble(1)]

    def by_run(numbers):
        return np.broadcast_to(numbers, (*b.shape[:2], columns // 32)).reshape(len(b), -1)

    return by_run(d), q.reshape(len(b), -1, 32), None if minimum is None else by_run(minimum), k


def weights_of(matrix):
    if matrix.kind == "BF16":
        return (matrix.data.view("<u2").astype(np.uint32) << 16).view(f32)
    if matrix.kind in ("F32", "F16"):
        return matrix.data.view("<f4" if matrix.kind == "F32" else "<f2").astype(f32)
    d, q, minimum, k = blocks_of(matrix)
    taken = f32(0) if minimum is None else minimum[..., None]
    if k is not None:
        taken = taken * k.astype(f32)
    return (d[..., None] * q.astype(f32) - taken).reshape(len(d), -1)


def product(matrix, x):
    y = np.zeros(len(matrix.data), f32)
    if matrix.kind in ("F32", "F16", "BF16"):
        for column, number in zip(weights_of(matrix).T, x, strict=True):
            y = fma(column, number, y)
        return y
    (d, q, minimum, k), levels = blocks_of(matrix), f32(32639 if matrix.kind == "Q8_0" else 127)
    for block, inputs in enumerate(x.reshape(-1, 32)):
        m, a = np.abs(inputs).max(), np.zeros(32)
        if not np.isfinite(m):
            t = f32(np.nan)
        elif m < 2.0**-100:
            t = f32(0)
        else:
            t, a = m / levels, fma(inputs, levels / m, ROUNDER) - ROUNDER
        y = fma(q[:, block] @ a.astype(np.int64), d[:, block] * t, y)
        if k is not None:
            y = fma(k[:, block] @ a.astype(np.int64), -minimum[:, block] * t, y)
        elif minimum is not None:
            y = fma(-minimum[:, block], f32(a.sum()) * t, y)
    return y
