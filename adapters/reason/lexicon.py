"""The word lists by which claims are compared, as tables of stems."""

from collections import defaultdict

from sakshi.adapters.data_files import Data, load_data
from sakshi.adapters.reason.words import stem, stems


class Lists(Data, frozen=True):
    filler: str
    negations: str
    synonyms: list[str]
    opposites: list[str]
    alternatives: list[str]
    scopes: list[str]
    universal: str
    partial: str
    naming: str
    units: dict[str, dict[str, float]]
    multiples: dict[str, float]
    numbers: dict[str, float]
    periods: dict[str, float]
    labels: str
    at_most: str
    at_least: str
    months: str


LISTS = load_data("reason/data/lexicon.yaml", Lists)
_USUAL = {word: stems(line)[0] for line in LISTS.synonyms for word in stems(line)}


def usual(word: str) -> str:
    """The stem that stands for a word and its synonyms."""
    return _USUAL.get(stemmed := stem(word), stemmed)


def _set_of(line: str) -> frozenset[str]:
    return frozenset(map(usual, line.split()))


def _lines_by_word(lines: list[str]) -> dict[str, int]:
    return {word: number for number, line in enumerate(lines) for word in _set_of(line)}


def _poles() -> dict[str, list[tuple[int, bool]]]:
    poles = defaultdict(list)
    for axis, line in enumerate(LISTS.opposites):
        for side, words in zip((True, False), line.split("|"), strict=True):
            for phrase in dict.fromkeys(" ".join(stems(word)) for word in words.split()):
                poles[phrase].append((axis, side))
    return dict(poles)


FILLER, NEGATIONS = _set_of(LISTS.filler), _set_of(LISTS.negations)
UNIVERSAL, PARTIAL, NAMING = map(_set_of, (LISTS.universal, LISTS.partial, LISTS.naming))
ALTERNATIVES, SCOPES = _lines_by_word(LISTS.alternatives), _lines_by_word(LISTS.scopes)
POLES = _poles()  # for a stem, or two with a space between: each axis that it is on, and its side


def gist(text: str) -> frozenset[str]:
    """The words that carry a text's meaning."""
    return frozenset(_USUAL.get(word, word) for word in stems(text)) - FILLER
