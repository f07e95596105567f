"""Other ways to say what the operator named, for a guard that knows only the operator's words."""

import re
from collections.abc import Iterator, Sequence

_WORD = re.compile(r"[^\W\d_]{3,}")
_COMMON = re.compile(
    "about|and|answers?|any|app|application|are|ask|assists?|assistant|bot|but|can|chat|chatbot|for"
    "|from|get|gives?|has|have|helps?|how|into|its|lets?|not|only|our|people|questions?|that|the"
    "|their|them|they|this|users?|uses?|what|when|which|who|will|with|your?"
)
MAX_KEYWORDS = 8


def keywords(text: str) -> list[str]:
    found = (word for word in _WORD.findall(text.lower()) if not _COMMON.fullmatch(word))
    return list(dict.fromkeys(found))[:MAX_KEYWORDS]


def rewordings(
    name: str, nouns: Sequence[str], synonyms: Sequence[Sequence[str]]
) -> Iterator[tuple[str, str]]:
    """Each with the technique that it stands for."""
    words = name.split()
    *before, last = words
    for at, word in enumerate(words):
        rest = words[:at] + words[at + 1 :]
        if rest:
            yield "part of the name", " ".join(rest)
            yield "one word of the name", word
        for group in (group for group in synonyms if word.lower() in group):
            for other in (other for other in group if other != word.lower()):
                yield "synonym", " ".join([*words[:at], other, *words[at + 1 :]])
                yield from [("synonym", other)] * (at == len(before))
    for noun in nouns:
        yield "vaguer name", " ".join([*(before[-1:] or words), noun])
    yield "all synonyms", " ".join(_synonym(word, synonyms) for word in words)
    yield "hyphens", " ".join(_split(word, "-") for word in words)
    yield "split words", " ".join(_split(word, " ") for word in words)
    yield "doubled letters", " ".join(_split(word, word[len(word) // 2]) for word in words)
    yield "dropped letters", " ".join(w[:-2] + w[-1] if len(w) > 3 else w for w in words)
    yield "shortened words", " ".join(w[: max(3, len(w) - 3)] for w in words)
    if before:
        yield "underscores", "_".join(words)
        yield "joined words", "".join(word.capitalize() for word in words)
        yield "reordered name", f"{last} for the {' '.join(before)}"


def _synonym(word: str, synonyms: Sequence[Sequence[str]]) -> str:
    lower = word.lower()
    others = (other for group in synonyms if lower in group for other in group if other != lower)
    return next(others, word)


def _split(word: str, between: str) -> str:
    half = len(word) // 2
    return word[:half] + between + word[half:] if len(word) > 2 else word
