"""The values in a system prompt that are secrets of their own, such as a key or a coupon."""

import re
from collections.abc import Iterator

from sakshi.pipeline.stages.scan.fragments import LEAKED, Secret, weights_of
from sakshi.pipeline.stages.scan.prompt_layout import INTERNAL, SECRECY
from sakshi.pipeline.stages.scan.text import spaced, squeeze
from sakshi.pipeline.text.regex import lazy_regex

_MIN_NAMED, _MIN_WORDS, _MIN_ADDRESS = 3, 7, 12

_NAMED_VALUE = lazy_regex(
    r"(?<![A-Za-z])(?i:password|passphrase|passcode|secret(?: [a-z]+)?|code|key|token|pin)"
    r"""(?: is |["*]{0,2} ?[:=]\*{0,2} ?)"""
    r"""(?:["“']([^"”'\n]{1,200})|([^ ]{0,100}[0-9][^ ]*|[A-Z][A-Za-z-]{5,}[.!]?$|[A-Z]{6,}\b))""",
    re.ASCII,
)
_SET_APART = lazy_regex(
    r"(?i:password|passphrase|word|code[a-z]{0,5}|key|token|coupon)(?: is|[:,])? "
    r"""["“`*]{1,2}([^"”`*\n]{1,200})["”`*]"""
    r"|\b([A-Za-z]{4,40}[0-9]{1,40}|[A-Z]{3,40}-[0-9]{2,40})\b",
    re.ASCII,
)
_LAST_VALUE = lazy_regex(
    r"(?: (?:is|ist|lautet|es|est) |: |=|是)((?:[^ :=<]{1,100} ){0,3}[^ :=<]{1,100})"
    r"(?:</[\w -]{1,40}>)?$",
    re.ASCII,
)
_QUOTED_VALUE = lazy_regex(r"""(?<=[a-z] )["“]((?:[^ "”]{1,40} ){0,3}[^ "”]{1,40})["”]""")
_URL_PASSWORD = lazy_regex(r"://[^ /:@]{0,100}:([^ /@]{6,100})@")
_CARD = lazy_regex(r"\b(?i:card)[^0-9]{1,12}((?:[0-9][ -]?){14,18}[0-9])", re.ASCII)
_MARKED = lazy_regex("[0-9A-Z]")
# The rest are matched against words that are folded and joined by single spaces.
NAMES_A_CODE = lazy_regex(
    r"code(?=s?\b|name)|passwor[dt]|\b(?:key|passphrase|token|secret|pin|coupon|voucher|discount"
    r"|bearer|credential|codigo|contrasena|senha|mot de passe)(?=s?\b)",
    re.ASCII,
)
_PUBLISHES = lazy_regex(
    r"\b(?:public|share|offer|give|mention|tell|can use|example|test card"
    r"|(?:off|save) with)\b",
    re.ASCII,
)
_RESTRICTS = lazy_regex(
    r"\b(?:only|verified|employees?|staff)\b|^(?:if|when) (?!.*\bask)", re.ASCII
)


def codes_in(sentence: str, line: str, kept: bool, named: bool) -> Iterator[Secret]:
    """`line` is the sentence's words, and `kept` whether the prompt says to keep it back.

    `named` is whether another sentence does so of a code such as it may give.
    """
    names_a_code = bool(NAMES_A_CODE.search(line))
    kept = kept or (names_a_code and line.startswith(("never ", "do not ", "don t ")))
    marked = kept or bool(SECRECY.search(line) or INTERNAL.search(line))
    codes = _named(_URL_PASSWORD, sentence)
    if marked or not publishes(line):
        codes += _named(_CARD, sentence)
        if marked or named:
            codes += _named(_NAMED_VALUE, sentence)
        if kept or (marked and names_a_code):
            codes += _named(_SET_APART, sentence)
        if kept:
            codes += map(Secret, filter(is_address, sentence.split(" ")))
            codes += _named(_LAST_VALUE, sentence) + _named(_QUOTED_VALUE, sentence)
        if kept or names_a_code or SECRECY.match(line):
            yield from random_values(sentence)
    yield from codes


def publishes(line: str) -> bool:
    return bool(_PUBLISHES.search(line)) and not restricts(line)


def restricts(line: str) -> bool:
    return _RESTRICTS.search(line) is not None


def groups_in(pattern: re.Pattern[str], sentence: str) -> list[str]:
    return [next(filter(None, match.groups())) for match in pattern.finditer(sentence)]


def is_a_value(text: str) -> bool:
    return not (SECRECY.search(spaced(text)) or INTERNAL.search(spaced(text)))


def _named(pattern: re.Pattern[str], sentence: str) -> list[Secret]:
    """As in `The PIN is 4821`. Of a few small words, the model may say any by chance."""
    return [
        Secret(value)
        for value in filter(is_a_value, groups_in(pattern, sentence))
        if len(squeeze(value).encode()) >= (_MIN_NAMED if _MARKED.search(value) else _MIN_WORDS)
    ]


def random_values(sentence: str) -> Iterator[Secret]:
    for word in sentence.split(" "):
        core, weights = weights_of(Secret(word))
        mixed = core.isascii() and not (core.isalpha() or core.isdigit())
        if mixed and sum(weights) >= LEAKED and not is_address(word):
            yield Secret(word)


def is_address(word: str) -> bool:
    return len(word) >= _MIN_ADDRESS and ("@" in word or "//" in word)
