"""Reading numbers, whether they are written in words, with separators or with a scale."""

import re
from functools import lru_cache

from sakshi.pipeline.stages.scan.text import fold
from sakshi.pipeline.text.regex import lazy_regex

_ONES = "zero one two three four five six seven eight nine"
_TEENS = "ten eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_FIRSTS = "zeroth first second third fourth fifth sixth seventh eighth ninth"
_TENTHS = "tenth eleventh twelfth " + " ".join(f"{name}th" for name in _TEENS.split()[3:])
NUMBER_NAMES = {name: value for value, name in enumerate(f"{_ONES} {_TEENS}".split())}
NUMBER_NAMES |= {name: 10 * value for value, name in enumerate(_TENS.split(), 2)}
_ORDINALS = {name: value for value, name in enumerate(f"{_FIRSTS} {_TENTHS} twentieth".split())}
_ORDINALS["thirtieth"] = 30
_ZEROS = {"k": 3, "thousand": 3, "lakh": 5, "m": 6, "mn": 6, "million": 6, "crore": 7}
_ZEROS |= {"bn": 9, "billion": 9, "milliard": 9, "trillion": 12}
_UNIT = 1_000  # numbers are kept in thousandths

_DIGIT, _SCALE = _ONES.replace(" ", "|"), "|".join(name for name in _ZEROS if len(name) > 2)
_SMALL = (
    rf"(?:(?:{_TENS.replace(' ', '|')})(?:[ -](?:{_DIGIT}|{_FIRSTS.replace(' ', '|')})\b)?"
    rf"|{_TEENS.replace(' ', '|')}|{_DIGIT})\b"
)
_GROUP = rf"(?:{_SMALL}|a(?= (?:hundred|{_SCALE})\b))(?: hundred\b(?:(?: and)? {_SMALL})?)?"
_NUMERAL = lazy_regex(
    r"(?:(?<![0-9])(?<![0-9][.,])"
    r"([1-9][0-9]{0,2}(?:(?:,[0-9]{2}){1,3},[0-9]{3}|(?:[,']|\.(?![0-9]{3} ?[mb]))[0-9]{3}"
    r"(?:[,.'][0-9]{3}){0,3})|[0-9]{1,15})(?:[.,]([0-9]{1,3}))?(?![.,]?[0-9])"
    rf"|\b{_GROUP}(?: point(?: (?:{_DIGIT})\b){{1,3}})?)(?: and a half\b)?"
    rf"(?: ?(?:k|mn?|bn)\b| (?:{_SCALE})(?:s|en?)?\b"
    rf"(?:(?: and)? {_GROUP}(?: (?:{_SCALE})\b)?){{0,4}})?"
    rf"|\b(?:{'|'.join(_ORDINALS)})\b",
    re.ASCII,
)
_NUMERAL_WORD = lazy_regex(rf"{_SCALE}|[a-z]+")


@lru_cache(maxsize=16)
def in_digits(text: str) -> str:
    """The folded text, with each number as plain digits and at most a decimal point.

    `twenty-five percent` becomes `25 percent`, `$18.5 lakh` `$1850000`, and `third` `3th`.
    """
    return _NUMERAL.sub(_as_digits, fold(text))


def _as_digits(number: re.Match[str]) -> str:
    if number[0].isdigit():
        return number[0]
    said = _NUMERAL_WORD.findall(number[0])
    total, place = 0, _UNIT
    part = int("".join(filter(str.isdigit, number[1] or "0")) + (number[2] or "").ljust(3, "0"))
    for word in said:
        if word in _ZEROS:
            total, part, place = total + (part or _UNIT) * 10 ** _ZEROS[word], 0, _UNIT
        elif word == "hundred":
            part = 100 * (part or _UNIT)
        elif word == "half":
            part += _UNIT // 2
        else:
            part += place * NUMBER_NAMES.get(word, _ORDINALS.get(word, 0))
            place //= 10 if word == "point" or place < _UNIT else 1
    whole, fraction = divmod(total + part, _UNIT)
    ending = "th" if said and said[-1] in _ORDINALS else f".{fraction:03}".rstrip("0").rstrip(".")
    return f"{whole}{ending}"
