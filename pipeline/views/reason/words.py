"""Text as a list of words, for the heuristics. No stored decision depends on any of this."""

import re
from collections.abc import Set
from functools import lru_cache

_WORD = re.compile(r"[^\W_]+")
_CONTRACTION = re.compile(r"\b(?:can't|cannot|won't|i'm|we're)|n't\b|'s\b")
_IN_FULL = {
    "can't": "can not",
    "cannot": "can not",
    "won't": "will not",
    "i'm": "i am",
    "we're": "we are",
    "n't": " not",
    "'s": "",
}
_PLURAL = re.compile(r"(?<=[a-z]{2}[^sui])s$")
_ENDING = re.compile(r"(?<=[a-z]{3})(?:ing|(?<!e)ed)$")
_TAIL = re.compile(r"(?<=[a-z]{3})(?:i?e|[iy])$|(?<=[a-z]{2}([bdgmnpt]))\1$")


def plain(text: str) -> str:
    """Lower case, with contractions written out."""
    lowered = text.lower().replace("\u2019", "'")
    return _CONTRACTION.sub(lambda found: _IN_FULL[found[0]], lowered)


def split(text: str) -> list[str]:
    return _WORD.findall(text)


@lru_cache(maxsize=1 << 16)
def stem(word: str) -> str:
    """Only inflections go: a fuller stemmer would merge `generate` with `general`."""
    return _TAIL.sub("", _ENDING.sub("", _PLURAL.sub("", word)))


@lru_cache(maxsize=64)  # a thought is read for its lens, by sentence, and for safety notes
def stems(text: str) -> tuple[str, ...]:
    return tuple(map(stem, split(plain(text))))


def overlap(one: Set[str], other: Set[str]) -> float:
    """The share of all their words that both have."""
    shared = len(one & other)
    return shared / (len(one) + len(other) - shared) if shared else 0.0
