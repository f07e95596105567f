"""Comparing text the same way on every Python.

Characters are classed by Unicode 3.2, a table that every Python carries frozen. Only those that it
has are case-folded, and Unicode promises never to change how an assigned character folds.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from unicodedata import ucd_3_2_0 as ucd

from sakshi.pipeline.text.regex import lazy_regex

# Cyrillic letters that pass for the Latin ones below them.
LOOKALIKES = "\u0430\u0441\u0435\u0456\u0458\u043e\u0440\u0455\u0445\u0443"
LOOKED_LIKE = "aceijopsxy"
TAG_OFFSET = 0xE0000  # invisible "tag" characters mirror ASCII from here

_ESCAPE = lazy_regex(r"\\{1,4}[nrt]|((?:\\u[0-9a-fA-F]{4})+)")
_UNMASK = str.maketrans(LOOKALIKES, LOOKED_LIKE)
_NOT_ALPHANUMERIC = bytes(code for code in range(128) if not chr(code).isalnum())
_SEPARATE_ASCII = bytes(0x20 if c in _NOT_ALPHANUMERIC else c for c in range(256)).lower()


class _Table(dict[int, str]):
    """A `str.translate` table that fills itself."""

    def __init__(self, convert: Callable[[str], str]) -> None:
        self.convert = convert

    def __missing__(self, code: int) -> str:
        converted = self.convert(chr(code))
        if len(self) < 1 << 16:
            self[code] = converted
        return converted


def _fold_character(character: str) -> str:
    if TAG_OFFSET + 0x20 <= ord(character) < TAG_OFFSET + 0x7F:
        character = chr(ord(character) - TAG_OFFSET)
    if character == "\u200b":  # invisible, although Unicode 3.2 files it under spaces
        return ""
    if ucd.category(character) == "Cn":
        return character
    parts = ucd.normalize("NFKD", character).casefold().translate(_UNMASK)
    return "".join(
        str(ucd.decimal(part, part)) for part in parts if ucd.category(part) not in ("Cf", "Mn")
    )


_FOLD = _Table(_fold_character)
_SEPARATE = _Table(
    lambda c: "".join(p if ucd.category(p)[0] in "LNM" else " " for p in _fold_character(c))
)


def fold(text: str) -> str:
    """The text without case, accents, invisible characters or stylised letters and digits."""
    return text.lower() if text.isascii() else text.translate(_FOLD)


def squeeze(text: str) -> str:
    """The letters and digits of the folded text, and nothing between them."""
    if text.isascii():
        return text.encode().lower().translate(None, _NOT_ALPHANUMERIC).decode()
    return _separated(text).replace(" ", "")


def words(text: str) -> list[str]:
    if text.isascii():
        return text.encode().translate(_SEPARATE_ASCII).decode().split()
    return list(filter(None, _separated(text).split(" ")))


@lru_cache(maxsize=4)  # many rules read one text, and outside ASCII that is slow
def _separated(text: str) -> str:
    return text.translate(_SEPARATE)


def spaced(text: str) -> str:
    return " ".join(words(text))


def has_in_order(pieces: Iterable[str], text: str) -> bool:
    at = 0
    for piece in pieces:
        if (at := text.find(piece, at)) < 0:
            return False
        at += len(piece)
    return True


def unquoted(said: list[str], sources: Iterable[list[str]], size: int) -> list[str]:
    """The words that lie in no run of `size` from a source, or of all of one that is shorter."""
    quoted = set[int]()
    for source in sources:
        length = min(size, len(source))
        runs = set(_runs(source, length))
        if not runs.isdisjoint(_runs(said, length)):
            starts = [at for at, run in enumerate(_runs(said, length)) if run in runs]
            quoted.update(at + offset for at in starts for offset in range(length))
    return [word for at, word in enumerate(said) if at not in quoted] if quoted else said


def _runs(listed: list[str], size: int) -> Iterator[tuple[str, ...]]:
    return zip(*(listed[start:] for start in range(size)), strict=False)


def unescaped(text: str) -> str:
    """The text as it reads if it was quoted in JSON."""
    if "\\" not in text:
        return text

    def plain(escape: re.Match[str]) -> str:
        if escape[1] is None:
            return "\n"
        return bytes.fromhex(escape[1].replace("\\u", "")).decode("utf-16-be", "replace")

    return _ESCAPE.sub(plain, text)


def is_blank(text: str) -> bool:
    if text.isascii() and text[:1].isalnum():
        return False
    return all(ucd.category(character) in ("Cc", "Zs", "Zl", "Zp") for character in fold(text))
