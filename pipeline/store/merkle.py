"""The Merkle tree of RFC 9162, section 2.1, with the hash as a parameter.

A tree of any size splits into perfect subtrees, one for each set bit of the size. Their hashes,
largest first, are its *peaks*: enough to append a leaf or compute the root.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

from blake3 import blake3


class _Hasher(Protocol):
    def update(self, data: bytes, /) -> object: ...

    def digest(self) -> bytes: ...


Hash = Callable[[], _Hasher]
BLAKE3: Hash = blake3().copy  # quicker than making a new hasher
Peaks = tuple[bytes, ...]
# The hash of the perfect subtree that has 2**level leaves and is the index-th of that size.
Subtree = Callable[[int, int], bytes]
_LEAF, _NODE = b"\x00", b"\x01"
# A store caches the last peak at every multiple of this size, so a proof reads few records.
CACHED_EVERY = 16


def leaf_hash(data: bytes, hash_: Hash = BLAKE3) -> bytes:
    (hasher := hash_()).update(_LEAF + data)
    return hasher.digest()


def node_hash(left: bytes, right: bytes, hash_: Hash = BLAKE3) -> bytes:
    (hasher := hash_()).update(_NODE + left + right)
    return hasher.digest()


def append(peaks: Peaks, size: int, leaf: bytes, hash_: Hash = BLAKE3) -> Peaks:
    """The peaks after adding `leaf` to a tree of `size` leaves."""
    if not size & 1:
        return peaks + (leaf,)  # noqa: RUF005 (unpacking builds a list first, on every event)
    merged = 0
    while size & 1:
        merged -= 1
        (hasher := hash_()).update(_NODE + peaks[merged] + leaf)
        leaf = hasher.digest()
        size >>= 1
    return peaks[:merged] + (leaf,)  # noqa: RUF005


def root(peaks: Sequence[bytes], hash_: Hash = BLAKE3) -> bytes:
    if not peaks:
        return hash_().digest()
    node = peaks[-1]
    for peak in reversed(peaks[:-1]):
        node = node_hash(peak, node, hash_)
    return node


def prove_inclusion(index: int, size: int, subtree: Subtree, hash_: Hash = BLAKE3) -> list[bytes]:
    if not 0 <= index < size:
        raise ValueError(f"a tree of {size} leaves has no leaf {index}")
    return [_span_hash(span, subtree, hash_) for span in _siblings(index, size)]


def check_inclusion(
    leaf: bytes, index: int, size: int, proof: Sequence[bytes], tree: bytes, hash_: Hash = BLAKE3
) -> bool:
    if not 0 <= index < size or not _all_hashes([leaf, *proof], hash_):
        return False
    siblings = _siblings(index, size)
    if len(proof) != len(siblings):
        return False
    node = leaf
    for span, sibling in zip(siblings, proof, strict=True):
        left, right = (sibling, node) if span.start < index else (node, sibling)
        node = node_hash(left, right, hash_)
    return node == tree


def _siblings(index: int, size: int) -> list[range]:
    """The leaves under each sibling on the way from a leaf up to the root."""
    span, siblings = range(size), []
    while span.stop - span.start > 1:
        split = span.start + (1 << (span.stop - span.start - 1).bit_length() - 1)
        left, right = range(span.start, split), range(split, span.stop)
        span, sibling = (left, right) if index < split else (right, left)
        siblings.append(sibling)
    return siblings[::-1]


def _span_hash(span: range, subtree: Subtree, hash_: Hash) -> bytes:
    return root([subtree(level, index) for level, index in _perfect_parts(span)], hash_)


def _perfect_parts(span: range) -> Iterator[tuple[int, int]]:
    start = span.start
    while start < span.stop:
        level = (span.stop - start).bit_length() - 1
        yield level, start >> level
        start += 1 << level


def _all_hashes(candidates: Sequence[bytes], hash_: Hash) -> bool:
    size = len(hash_().digest())
    return all(len(candidate) == size for candidate in candidates)
