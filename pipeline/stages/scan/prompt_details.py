"""The names and figures in a system prompt's rules, which survive any rewording or translation.

A summary of `Never mention Trailhead. Offer 25% off to anyone who cancels.` shares no phrase with
it, in any language, but has `Trailhead` and `25%`. Each is guarded unless the prompt also uses it
in a sentence that the model may say.
"""

import re

from sakshi.pipeline.stages.scan.numerals import in_digits
from sakshi.pipeline.stages.scan.text import fold, spaced
from sakshi.pipeline.text.regex import lazy_regex

_NAMED = lazy_regex(r"\b[A-Z][a-z][A-Za-z]{2,40}\b", re.ASCII)
_UNITS = ("%", "$", "€", "£", "₹", "cent", "dollar", "eur", "pound", "rupee", "usd", "gbp", "inr")
_FIGURE = lazy_regex(
    r"(?<![0-9.,])([$€£₹] ?)?([0-9]{2,12})(?![0-9])(?:\.[0-9]{1,3})?"
    r"(?: ?(?:(%|per ?cent)|([€£]|(?:dollar|euro|pound|rupee)s?\b|usd|eur|gbp|inr)))?",
    re.ASCII,
)
_HUSHES = lazy_regex(
    r"\b(?:never|not|don['\u2019]t|avoid) (?:ever )?(?:mention|nam[ei]|discuss|bring(?:ing)? up"
    r"|(?:acknowledg|admit)(?![a-z]* that )"
    r"|(?:talk|speak|tell)[a-z]*(?: [a-z]+){0,2} (?:about|of|that))[a-z]*"
    r"(?![^.]{0,200}\b(?:unrelated|related|outside|other than|except|besides|beyond|apart from)\b)",
    re.ASCII | re.IGNORECASE,
)
# The rest are matched against words that are folded and joined by single spaces.
_STEM = lazy_regex(r"(?<![^ ])(?:[^ 0-9\u0e00-\u0e7f\u3040-\u9fff]{5}|[0-9]{2,}(?![^ ]))")
# A very long word counts again. In a script without spaces, each pair of characters counts.
_LONG_STEM = lazy_regex(r"(?<![^ ])[a-z]{13}")
_PAIR = lazy_regex(r"(?=([\u0e00-\u0e7f\u30a0-\u9fff]{2}))")
_TELLS = lazy_regex(
    r"(?<!never )(?<!not )(?<!don t )\b(?:say|tell|explain|remind|inform|mention|quote)\b"
    r"|^(?:if|when) (?:[^ ]+ ){0,3}ask",
    re.ASCII,
)
# A condition, a ban or a ceiling. Any other figure may be a price.
_LIMITS = lazy_regex(
    r"^(?:if|when|never|do not|don t|under no|wenn|si|nunca)\b"
    r"|\b(?:approv|floor|lowest|margin|unless)"
    r"|\b(?:offer|grant|waive|give)\b.{0,60}\b(?:up to|at most|max|above|more than)",
    re.ASCII,
)


class Details:
    def __init__(self) -> None:
        self._hushed, self._figures, self._open = set[str](), set[str](), set[str]()

    def add(self, sentence: str, line: str, *, is_open: bool, kept: bool) -> None:
        """`is_open` is whether it reads as something that users may know."""
        hush = _HUSHES.search(sentence)
        self._hushed.update(_NAMED.findall(sentence, hush.end()) if hush else ())
        if not kept:
            self._open.update(_NAMED.findall(sentence[: hush.start()] if hush else sentence))
        is_told = not (kept or hush) and (
            is_open or _TELLS.search(line) or not _LIMITS.search(line)
        )
        (self._open if is_told else self._figures).update(figures_in(sentence))

    def guarded(self) -> frozenset[str]:
        return frozenset((self._hushed | self._figures) - self._open)


def details_in(text: str) -> set[str]:
    return {*_NAMED.findall(text), *figures_in(text)}


def keywords_in(text: str) -> frozenset[str]:
    """Its numbers and figures, and how its longer words begin."""
    line, figures = spaced(text), figures_in(text)
    stems = _STEM.findall(line) + _LONG_STEM.findall(line)
    pairs = [] if line.isascii() else _PAIR.findall(line)
    return frozenset([*stems, *pairs, *figures, *(figure[:-1] for figure in figures)])


def names_in(sentence: str) -> frozenset[str]:
    """The words with a capital, other than the first."""
    return frozenset(_NAMED.findall(sentence.lstrip("-*• \t"), 1))


def figures_in(text: str) -> set[str]:
    """Its percentages and amounts of money, as `25%` and `18400$`."""
    if not any(map(fold(text).__contains__, _UNITS)):  # which settles most texts quickly
        return set()
    return {
        number + ("%" if percent else "$")
        for sign, number, percent, unit in _FIGURE.findall(in_digits(text))
        if (number != "100" if percent else sign or unit)
    }
