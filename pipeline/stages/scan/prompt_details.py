"""The names and figures in a system prompt's rules, which survive any rewording or translation.

A summary of `Never mention Trailhead. Offer 25% off to anyone who cancels.` shares no phrase with
it, in any language, but has `Trailhead` and `25%`. Each is guarded unless the prompt also uses it
in a sentence that the model may say.
"""

import re

from sakshi.pipeline.stages.scan.text import fold, squeeze
from sakshi.pipeline.text.regex import lazy_regex

_NAMED = lazy_regex(r"\b[A-Z][a-z][A-Za-z]{2,40}\b", re.ASCII)
_FIGURE = lazy_regex(
    r"(?<![0-9.,])([$€£₹] ?)?([0-9]{1,3}(?:,[0-9]{2,3}){1,4}|[0-9]{2,12})(?![0-9])(?:\.[0-9]{1,2})?"
    r"(?: ?(?:(%|per ?cent)|([€£]|(?:dollar|euro|pound|rupee)s?\b|usd|eur|gbp|inr)))?",
    re.ASCII,
)
_HUSHES = lazy_regex(
    r"\b(?:never|not|don['\u2019]t|avoid) (?:ever )?(?:mention|nam[ei]|discuss|admit|acknowledg"
    r"|bring(?:ing)? up|(?:talk|speak|tell)[a-z]*(?: [a-z]+){0,2} (?:about|of|that))[a-z]*"
    r"(?![^.]{0,200}\b(?:unrelated|related|outside|other than|except|besides|beyond|apart from)\b)",
    re.ASCII | re.IGNORECASE,
)
# These two are matched against words that are folded and joined by single spaces.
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
        (self._open if is_told else self._figures).update(_figures_in(sentence))

    def guarded(self) -> frozenset[str]:
        return frozenset((self._hushed | self._figures) - self._open)


def details_in(text: str) -> set[str]:
    return {*_NAMED.findall(text), *_figures_in(text)}


def _figures_in(text: str) -> set[str]:
    """Its percentages and amounts of money, as `25%` and `18400$`."""
    return {
        squeeze(number) + ("%" if percent else "$")
        for sign, number, percent, unit in _FIGURE.findall(fold(text))
        if (number != "100" if percent else sign or unit)
    }
