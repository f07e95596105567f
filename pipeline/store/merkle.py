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
    return [_span_hash(span, subtree, hash_) for span in _siblings(range(index, index + 1), size)]


def check_inclusion(
    leaf: bytes, index: int, size: int, proof: Sequence[bytes], tree: bytes, hash_: Hash = BLAKE3
) -> bool:
    if not 0 <= index < size or not _all_hashes([leaf, *proof], hash_):
        return False
    siblings = _siblings(range(index, index + 1), size)
    return len(proof) == len(siblings) and _climb(leaf, index, siblings, proof, hash_)[1] == tree


def prove_consistency(old: int, new: int, subtree: Subtree, hash_: Hash = BLAKE3) -> list[bytes]:
    if not 0 < old <= new:
        raise ValueError(f"a tree of {old} leaves cannot be shown to grow into one of {new}")
    if old == new:
        return []
    last = _last_peak(old)
    spans = [last] * (last.start > 0) + _siblings(last, new)
    return [_span_hash(span, subtree, hash_) for span in spans]


def check_consistency(
    old: int,
    old_tree: bytes,
    new: int,
    new_tree: bytes,
    proof: Sequence[bytes],
    hash_: Hash = BLAKE3,
) -> bool:
    if not 0 < old <= new or not _all_hashes(proof, hash_):
        return False
    if old == new:
        return not proof and old_tree == new_tree
    last = _last_peak(old)
    # An old tree with a single peak is that peak, so the proof leaves it out.
    hashes = [old_tree, *proof] if last.start == 0 else proof
    siblings = _siblings(last, new)
    if len(hashes) != len(siblings) + 1:
        return False
    return _climb(hashes[0], last.start, siblings, hashes[1:], hash_) == (old_tree, new_tree)


def _last_peak(size: int) -> range:
    return range(size - (size & -size), size)


def _siblings(node: range, size: int) -> list[range]:
    """The leaves under each sibling on the way from `node` up to the root."""
    span, siblings = range(size), []
    while span != node:
        split = span.start + (1 << (span.stop - span.start - 1).bit_length() - 1)
        left, right = range(span.start, split), range(split, span.stop)
        span, sibling = (left, right) if node.start < split else (right, left)
        siblings.append(sibling)
    return siblings[::-1]


def _climb(
    node: bytes, start: int, siblings: list[range], hashes: Sequence[bytes], hash_: Hash
) -> tuple[bytes, bytes]:
    """The roots of the tree that ends with `node`, and of the whole tree."""
    prefix = whole = node
    for span, sibling in zip(siblings, hashes, strict=True):
        if span.start < start:
            prefix, whole = node_hash(sibling, prefix, hash_), node_hash(sibling, whole, hash_)
        else:
            whole = node_hash(whole, sibling, hash_)
    return prefix, whole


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
