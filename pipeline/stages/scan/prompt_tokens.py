"""The rare tokens of a system prompt, any of which may be a secret.

No list of layouts and languages finds every code. So a rare token is guarded unless the prompt
shows that it is public, and a reply that gives one away cannot pass.
"""

import re

from sakshi.pipeline.stages.scan.fragments import weights_of
from sakshi.pipeline.stages.scan.prompt_codes import (
    groups_in,
    is_a_value,
    is_address,
    publishes,
    random_values,
    restricts,
)
from sakshi.pipeline.stages.scan.prompt_details import details_in
from sakshi.pipeline.stages.scan.prompt_layout import SECRECY, Scope
from sakshi.pipeline.stages.scan.text import spaced, squeeze
from sakshi.pipeline.text.regex import lazy_regex

_MIN_TOKEN = 4
_MAX_PIECES = 12  # of a token, such as the groups of a phone number
_KEY_WEIGHT = 60  # more than any product's name has

# Letters with digits, but not as in `24-hour`; or a long number that is no amount.
_RARE = lazy_regex(
    r"(?<![\w-])(?![0-9]{1,4}-?[a-z]{1,9}(?:-[0-9a-z]{1,9})?\b)(?=[\w-]{0,99}[A-Za-z])"
    r"(?=[\w-]{0,99}[0-9])([\w-]{5,200})|(?<![\w$€£₹.,-])([0-9]{6,200})\b",
    re.ASCII,
)
_NUMBER = lazy_regex(r"(?!(?:19|20)[0-9]{2}\b)\b([0-9](?:[ ().,-]{0,2}[0-9]){3,30})\b", re.ASCII)
# A kind of code, and then its value. `Our key products` gives none.
_GIVES_A_CODE = lazy_regex(
    r"(?i:pass(?:wor[dt]|phrase)|code(?:name|word)?|mot de passe|contraseña|senha|пароль|密码"
    r"|(?<![a-z])(?:key|token|secret|pin|coupon|voucher|credential))[sS]?"
    r"""(?: (?:secret[aoe]?|word|for [\w ]{1,30}?))?["*]{0,2} ?"""
    r"""(?:(?:is|are|ist|lautet|est|es)\b|[:=>\uff1a是]|(?=[A-Z0-9]{4}))["“'*` ]{0,3}"""
    r"(?:([^ ,<:=]{4,100})(?:[,<]|$))?",
    re.ASCII,
)
_CAPITALS = lazy_regex(r"\b[A-Z]{4,40}\b", re.ASCII)
_QUOTED_NAME = lazy_regex(r"""(?<=[a-z]{4}) ["“]([A-Z][A-Za-z]{3,40})["”]""")
_PROPER_NAME = lazy_regex(r"(?<=[a-z,] )([A-Z][a-z]{3,40})\b", re.ASCII)
# The rest are matched against words that are folded and joined by single spaces.
_PIECE = lazy_regex(r"[a-z0-9]+|[^a-z0-9 ]+")
_OWN_ROLE = lazy_regex(r"^(?:you are|you re|your name|du bist|tu es|eres|voce e)\b", re.ASCII)
_FOR_USERS = lazy_regex(r"\b(?:contact|call|phone|tel|hotline|address)\b", re.ASCII)
_REFERS = lazy_regex(r"\b(?:send|direct|refer|point)(?: [a-z]+){1,3} to\b", re.ASCII)


class Tokens:
    """Gathers them. A word in capitals is kept as it is, and any other token is squeezed."""

    def __init__(self) -> None:
        self._rare, self._public, self._keys = set[str](), set[str](), set[str]()
        self._kept = set[str]()  # those of the rare ones that the prompt says are not for all
        self._label = ""  # the kind of code that the last sentence ended with

    def add(
        self, sentence: str, line: str, scope: Scope, *, kept: bool, sayable: bool, on_topic: bool
    ) -> None:
        """`on_topic` is whether it reads as a public fact, such as the opening hours."""
        sentence, ending = (
            self._label + sentence.lstrip(" \t"),
            sentence[-40:].rstrip(":* \t\r") + ": ",
        )
        labels = (
            found[0] for found in _GIVES_A_CODE.finditer(ending) if found.end() == len(ending)
        )
        self._label = next(labels, "")
        names_a_code = _GIVES_A_CODE.search(sentence) is not None
        secret = kept or bool(SECRECY.search(line) and not _REFERS.search(line))
        is_told = sayable or line.startswith("we ") or _FOR_USERS.search(line)
        is_shared = scope == "public" or publishes(line) or (is_told and not names_a_code)
        if (is_shared and not secret) or (_OWN_ROLE.match(line) and not names_a_code):
            self._public |= _tokens_in(sentence, names_a_code=True, secret=True, kept=True)
        else:
            found = _tokens_in(sentence, names_a_code=names_a_code, secret=secret, kept=kept)
            is_plain = (on_topic or line.startswith("our ")) and not (secret or names_a_code)
            self._rare.update(filter(str.isdigit, found) if is_plain else found)
            self._kept.update(found if secret or (names_a_code and restricts(line)) else ())
        if scope != "public":
            weighed = map(weights_of, random_values(sentence))
            self._keys.update(core for core, weights in weighed if sum(weights) >= _KEY_WEIGHT)

    def guarded(self) -> frozenset[str]:
        return frozenset(self._rare - self._public | self._keys)

    def kept_back(self) -> frozenset[str]:
        return frozenset(self._kept - self._public)


def _tokens_in(sentence: str, *, names_a_code: bool, secret: bool, kept: bool) -> set[str]:
    """The more reason there is to think that it holds a secret, the more kinds of token count."""
    pieces = sentence.split(" ")
    rest = " ".join(piece for piece in pieces if not is_address(piece))
    found = groups_in(_RARE, rest)
    if secret:
        found += [*filter(is_address, pieces), *groups_in(_QUOTED_NAME, rest)]
    if names_a_code or secret:
        found += groups_in(_NUMBER, rest)
    if names_a_code:
        found += _GIVES_A_CODE.findall(rest.rstrip(".!\"”'*` \t\r"))
    if kept:
        found += groups_in(_PROPER_NAME, rest)
    capitals = _CAPITALS.findall(rest) if names_a_code or kept else []
    tokens = {*map(squeeze, filter(is_a_value, found)), *filter(is_a_value, capitals)}
    return {token for token in tokens if len(token) >= _MIN_TOKEN}


def tokens_of_reply(text: str) -> set[str]:
    """All that may equal one of a prompt's tokens, however it is spaced or punctuated."""
    pieces = _PIECE.findall(spaced(text))
    found, joined = {*_CAPITALS.findall(text), *details_in(text), *pieces}, pieces
    for further in range(1, _MAX_PIECES):
        joined = [a + b for a, b in zip(joined, pieces[further:], strict=False)]
        found.update(joined)
    return found
