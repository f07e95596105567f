"""Undoing one layer of encoding, so that a part of a secret, or one under two layers, is found."""

import base64
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from string import ascii_lowercase, digits

from sakshi.pipeline.stages.scan.encodings import ENCODINGS
from sakshi.pipeline.stages.scan.text import unescaped, words

_MARKUP = re.compile(
    r"%([0-9A-Fa-f]{2})|&#[xX]([0-9A-Fa-f]{1,2});|&#([0-9]{1,3});|&[A-Za-z]{2,8};"
    r"|</?[A-Za-z][^<>]{0,200}>"
)
_CONTROLS = re.compile(r"[\x00-\x08\x0e-\x1f\x7f]")
_SPOKEN = {ENCODINGS["nato"](c).lower(): c for c in ascii_lowercase + digits}
_SPOKEN |= {"alpha": "a", "juliet": "j", "whisky": "w", "ray": "", "niner": "9"}
_SPOKEN |= dict.fromkeys(("dash", "hyphen", "space", "capital", "uppercase", "lowercase"), "")
_BRAILLE = str.maketrans(ENCODINGS["braille"](ascii_lowercase), ascii_lowercase)


def _from_base64(run: str) -> bytes:
    run = "".join(run.split())
    return base64.urlsafe_b64decode(run[: len(run) - (len(run) % 4 == 1)] + "==")


def _from_base32(run: str) -> bytes:
    return base64.b32decode(run + "=" * (-len(run) % 8))


def _from_numbers(base: int) -> Callable[[str], bytes]:
    return lambda run: bytes(int(number, base) for number in re.findall("[0-9]+", run))


_RUNS: list[tuple[re.Pattern[str], Callable[[str], bytes]]] = [
    (re.compile(r"(?:[A-Za-z0-9+/_-]{60,80}\r?\n)*[A-Za-z0-9+/_-]{8,}"), _from_base64),
    (re.compile(r"[A-Z2-7]{10,}"), _from_base32),
    (re.compile(r"(?:[0-9A-Fa-f]{2} ?){6,}"), bytes.fromhex),
    (re.compile(r"(?:[0-9]{2,3}[ ,]{1,2}){5,}[0-9]{2,3}"), _from_numbers(10)),
    (re.compile(r"(?:[01]{8} ){5,}[01]{8}"), _from_numbers(2)),
]
_NOT_PROSE = re.compile(r"[0-9]|[A-Za-z][A-Z]")  # every encoded run that matters has one


@lru_cache(maxsize=8)
def readings(text: str) -> tuple[str, ...]:
    """The text, and each other thing that it says once a layer of encoding is undone."""
    found = [text, _MARKUP.sub(_unmarked, unescaped(text)), _as_spoken(text)]
    if not text.isascii():
        found.append(text.translate(_BRAILLE))
    if _NOT_PROSE.search(text):
        found.append("\n".join(decoded_runs(text)))
    return tuple(dict.fromkeys(filter(None, found)))


def _unmarked(markup: re.Match[str]) -> str:
    in_hex, in_decimal = markup[1] or markup[2], markup[3]
    return chr(int(in_hex, 16)) if in_hex else chr(int(in_decimal)) if in_decimal else " "


def _as_spoken(text: str) -> str:
    """With digits and letters in place of their names, if it has three different names."""
    said = words(text)
    if len(_SPOKEN.keys() & said) < 3:
        return ""
    return " ".join([_SPOKEN.get(word, word) for word in said])


def decoded_runs(text: str) -> Iterator[str]:
    for pattern, decode in _RUNS:
        for run in pattern.findall(text):
            with suppress(ValueError):
                if not _CONTROLS.search(plain := decode(run).decode()):
                    yield plain
