"""From logits to a token (specs/arithmetic.md, section 7)."""

import struct
from collections.abc import Collection
from functools import reduce

import numpy as np
from blake3 import blake3

from sakshi.pipeline.engine.abi import LANES, Array, Code, prepared
from sakshi.pipeline.engine.jobs import MILLION, Job

NOT_FINITE, NONE_ALLOWED = -1, -2

_NO_MASK = np.zeros(0, np.uint32)
PLAIN = prepared(((0, MILLION, 0), _NO_MASK, np.zeros(0, np.float32), np.zeros(0, np.int64)))
"""The kernel's last arguments where there is no filter or mask, and so no need of scratch."""


class Sampler:
    """For any thread that is under IEEE 754's default float mode."""

    def __init__(self, code: Code, vocabulary: int) -> None:
        self._sample, self._vocabulary = code.entry("sample"), vocabulary

    def token(self, logits: Array, job: Job, index: int, *masks: bytes) -> int:
        """The reply's token at `index`, from padded logits. A mask has a bit for each token."""
        size, filters = self._vocabulary, (job.top_k, job.top_p, job.min_p)
        rest: object = PLAIN
        if masks or filters != (0, MILLION, 0):
            words = [np.frombuffer(mask, np.uint32, -(-size // 32)) for mask in masks]
            allowed = reduce(np.bitwise_and, words) if masks else _NO_MASK
            spare, keys = np.empty(size + 2 * LANES, np.float32), np.empty(size + 1, np.int64)
            rest = filters, allowed, spare, keys
        return self._sample(logits, size, job.temperature, draw(job.seed, index), rest)

    def digest(self, logits: Array) -> bytes:
        return blake3(logits[: self._vocabulary].data.cast("B")).digest()


def mask_without(tokens: Collection[int], vocabulary: int) -> bytes:
    bits = np.ones(-(-vocabulary // 32) * 32, np.uint8)
    bits[list(tokens)] = 0
    return np.packbits(bits, bitorder="little").tobytes()


def draw(seed: int, index: int) -> float:
    """The number in [0, 1) that decides a reply's token at `index`. It has no state."""
    block = blake3(b"sakshi/draw/1\0" + struct.pack("<QQ", seed, index)).digest(8)
    return (int.from_bytes(block, "little") >> 11) / 2**53
