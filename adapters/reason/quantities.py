"""The numbers and dates in a claim, each as the range of values that would make it true."""

import re
from collections.abc import Iterable
from math import inf
from typing import NamedTuple

from sakshi.adapters.reason.lexicon import FILLER, LISTS, POLES, usual
from sakshi.adapters.reason.words import split, stem

_EXACT, _ROUGH = 0.015, 0.15  # enough for 1 GB to be 1024 MB, and for "about" to mean it


class Quantity(NamedTuple):
    measure: str
    low: float
    high: float
    text: str

    def excludes(self, other: "Quantity") -> bool:
        return self.high < other.low or other.high < self.low


def _any_of(words: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(words, key=len, reverse=True)))


_UNITS = {
    name: (measure, size) for measure, units in LISTS.units.items() for name, size in units.items()
}
_AT_MOST, _AT_LEAST = LISTS.at_most.split(", "), LISTS.at_least.split(", ")
_MONTHS = [name[:3] for name in LISTS.months.split()]
_MONTH = _any_of([*LISTS.months.split(), *_MONTHS])
_BOUNDS = _any_of([*_AT_MOST, *_AT_LEAST, "about", "around", "roughly"])
_BOUND = rf"(?<!\w)(?:\b(?P<bound>{_BOUNDS}) )?"  # so that a search passes over the rest of a word
_DAY, _YEAR = r"(?:3[01]|[12]\d|0?[1-9])", r"(?:19|20)\d\d"
_DATE = re.compile(
    rf"{_BOUND}\b(?:(?P<iso>{_YEAR}-\d\d-\d\d)"
    rf"|(?:(?P<day>{_DAY})(?:st|nd|rd|th)? (?:of )?)?"
    rf"(?P<month>(?(day)(?:{_MONTH})|(?!may\b(?! \d))(?:{_MONTH})))\b"
    rf"(?: (?P<late_day>{_DAY})(?:st|nd|rd|th)?\b)?(?:,? (?P<year>{_YEAR}))?"
    rf"|q(?P<quarter>[1-4])(?: (?P<quarter_year>{_YEAR}))?"
    rf"|(?P<lone_year>(?:(?<=in )|(?<=until )|(?<=since )|(?<=by )|(?<=before )){_YEAR})"
    r"(?= *(?:$|[.,;]|and\b|the\b|we\b))"
    r"|(?P<clock>[012]?\d:[0-5]\d))\b"
)
_LABEL = re.compile(rf"\b({_any_of(LISTS.labels.split())}) #?(\d+)\b(?![.,]\d| ?%)")
_VERSION = re.compile(r"\b(?:version |v(?=\d+\.))(\d+(?:\.\d+)*)\b|\b(\d+(?:\.\d+){2,})\b")
_NUMBER = re.compile(
    rf"{_BOUND}(?<![\w.-])(?:(?P<period>{_any_of(LISTS.periods)})\b"
    rf"|(?:once (?:an?|per)|every) (?P<each>{_any_of(LISTS.units['time'])})\b"
    rf"|(?P<currency>[$€£])?(?P<number>\d{{1,15}}(?:,\d{{3}}){{0,5}}(?:\.\d{{1,9}})?"
    rf"|(?:{_any_of(LISTS.numbers)})\b)"
    r"(?:(?:-| to )(?P<upper>\d{1,15}(?:\.\d{1,9})?))?"
    rf"(?: ?(?P<multiple>{_any_of(LISTS.multiples)})\b)?"
    rf"(?:[ -]?(?P<unit>{_any_of(_UNITS)})s?)?(?!\w))"
)


def extract(text: str) -> tuple[list[Quantity], str]:
    """The quantities in lower-case text, and the text without them."""
    found: list[Quantity] = []

    def date(match: re.Match[str]) -> str:
        found.extend(_dates(match))
        return " "

    def version(match: re.Match[str]) -> str:
        parts = [int(part[:6]) for part in (match[1] or match[2]).split(".")[:3]]
        low = sum(part * 1000.0 ** (2 - at) for at, part in enumerate(parts))
        found.append(Quantity("version", low, low + 1000.0 ** (3 - len(parts)) - 1, match[0]))
        return " "

    def number(match: re.Match[str]) -> str:
        found.append(_number(match))
        return " "

    text = _LABEL.sub(r"\1 \1\2", _DATE.sub(date, text))
    return found, _NUMBER.sub(number, _VERSION.sub(version, text))


def _bounded(measure: str, low: float, high: float, match: re.Match[str]) -> Quantity:
    bound = match["bound"]
    if bound in _AT_MOST and not (bound == "by" and match.re is _NUMBER):  # "rose by 5%"
        low = -inf
    return Quantity(measure, low, inf if bound in _AT_LEAST else high, match[0].strip())


def _dates(match: re.Match[str]) -> list[Quantity]:
    if clock := match["clock"]:
        minute = float(clock.replace(":", ""))
        return [_bounded("time of day", minute, minute, match)]
    year, days = match["year"] or match["quarter_year"] or match["lone_year"], None
    if iso := match["iso"]:
        year, days = iso[:4], (int(iso[5:7] + iso[8:]),) * 2
    elif match["month"]:
        month, day = (
            100 * (1 + _MONTHS.index(match["month"][:3])),
            match["day"] or match["late_day"],
        )
        days = (month + int(day),) * 2 if day else (month + 1, month + 31)
    elif quarter := match["quarter"]:
        days = 300 * int(quarter) - 199, 300 * int(quarter) + 31
    first, last = days or (101, 1231)
    dated = [("date", 10_000 * int(year))] if year else []
    # A date with its year can be set against one without, unless it is only a limit.
    dated += [("day", 0)] if days and not (year and match["bound"]) else []
    return [_bounded(measure, start + first, start + last, match) for measure, start in dated]


def _number(match: re.Match[str]) -> Quantity:
    if match["period"] or match["each"]:
        seconds = LISTS.periods.get(match["period"]) or _UNITS[match["each"]][1]
        return _bounded("time", seconds * (1 - _EXACT), seconds * (1 + _EXACT), match)
    digits = match["number"]
    low = LISTS.numbers.get(digits) or float(digits.replace(",", ""))
    high = max(low, float(match["upper"] or low))
    measure, size = _UNITS.get(match["currency"] or match["unit"]) or (_counted(match), 1.0)
    size *= LISTS.multiples.get(match["multiple"], 1)
    slack = _EXACT if measure in ("time", "size") else 0.0
    if match["bound"] in ("about", "around", "roughly"):
        slack = _ROUGH
    return _bounded(measure, low * size * (1 - slack), high * size * (1 + slack), match)


def _counted(match: re.Match[str]) -> str:
    """What a bare number counts: the noun after it, if there is one."""
    for word in split(re.split("[,.;]", match.string[match.end() :][:60])[0])[:2]:
        if usual(word) in FILLER:
            break
        if stem(word) not in POLES:
            return f"count of {usual(word)}"
    return "number"
