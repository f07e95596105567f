"""Users' regular expressions. RE2 matches in time that is linear in the text.

A verdict must outlive a release of RE2. So what a pattern means may not rest on its Unicode
classes, and what it counts as too large is never held against a run.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from sakshi.pipeline.work import FREE_WORK, REMEMBERED, charge, charge_once

MAX_PATTERN = 10_000
MAX_INSTRUCTIONS = 5_000_000
_WORK_PER_INSTRUCTION = 250
_REPEAT = re.compile(r"\{(0|[1-9][0-9]*)(,(0|[1-9][0-9]*)?)?\}")  # RE2 reads `{01}` as text
_ESCAPE = re.compile(r"\\Q.*?(?:\\E|\Z)|\\(.)", re.DOTALL)
_TOKEN = re.compile(
    r"""\{(?P<least>[0-9]{1,4})(?:,(?P<most>[0-9]{0,4}))?\}
    | (?P<quoted>\\Q.*?(?:\\E|\Z))
    | \(\?[imsU-]*\)
    | \[\^?\]?(?:\[:\^?[a-z]+:\]|\\.|[^]])*\]?
    | \\x\{[0-9a-fA-F]*\} | \\. | \(\?[imsU-]*: | .""",
    re.DOTALL | re.VERBOSE,
)


class TooCostlyError(ValueError):
    """The pattern may be valid, but it needs too much memory or work."""


class _Cost(NamedTuple):
    """In the units of `work`."""

    to_compile: int  # less what depends on the size of the program, which is known only afterwards
    per_byte: int


def matcher(pattern: str, *, whole: bool = False) -> Callable[[str], bool]:
    """Whether the pattern is somewhere in a text, or with `whole` is all of it.

    Compiling and matching are charged to the run. Raises ValueError for a pattern that is too long,
    or that RE2 does not take.
    """
    stages = [(_paid_for(pattern), _cost(pattern).per_byte)]
    if not whole and (first := _first_pass(pattern)):
        stages.insert(0, first)

    def matches(text: str) -> bool:
        size = len(text) if text.isascii() else len(text.encode(errors="surrogatepass"))
        for compiled, per_byte in stages:
            charge(5_000 + per_byte * (size + 1))
            if (compiled.fullmatch if whole else compiled.search)(text) is None:
                return False
        return True

    return matches


class Allowance:
    """A few characters can compile to megabytes, so the patterns of one file share a limit."""

    def __init__(self) -> None:
        self._room, self._work, self._seen = MAX_INSTRUCTIONS, FREE_WORK // 2, set[str]()

    def spend(self, pattern: str) -> None:
        """Raises ValueError as `matcher` does, and once the limit is passed."""
        if pattern not in self._seen:
            self._seen.add(pattern)
            self._work -= _cost(pattern).to_compile
            if self._work < 0:
                raise TooCostlyError("too large: with those before it, it repeats too much")
            self._room -= _paid_for(pattern).programsize
        if self._room < 0:
            raise TooCostlyError(
                f"too large: with those before it, over {MAX_INSTRUCTIONS:,} RE2 instructions"
            )


@lru_cache(maxsize=2 * REMEMBERED)
def _first_pass(pattern: str) -> tuple[Any, int] | None:
    """A valid pattern with `*` for each counted repeat, and its cost a byte, if that is far less.

    A long repeat is charged at its worst, which few texts come near. Most fail this looser search.
    """
    if "-[:" in pattern:  # RE2 ends a range at that `[`, where `_TOKEN` starts a named class
        return None
    loose = _TOKEN.sub(lambda token: "*" if _REPEAT.fullmatch(token[0]) else token[0], pattern)
    per_byte = _cost.__wrapped__(loose).per_byte  # the caches keep room for what a run paid for
    is_cheaper = 2 * per_byte < _cost(pattern).per_byte
    return (_compiled.__wrapped__(loose), per_byte) if is_cheaper else None


def _paid_for(pattern: str) -> Any:
    fresh = charge_once(pattern, _cost(pattern).to_compile)
    compiled = _compiled(pattern)
    if fresh:
        charge(compiled.programsize * _WORK_PER_INSTRUCTION)
    return compiled


@lru_cache(maxsize=2 * REMEMBERED)
def _cost(pattern: str) -> _Cost:
    """From the pattern's width: how many characters it stands for with its repeats written out.

    A match can be at every one of them at once, with a copy of the groups at each. RE2 also joins
    `a{0,9}a{0,9}` into one repeat, and takes time in the square of its length to compile that.
    """
    if len(pattern) > MAX_PATTERN:
        raise ValueError(f"over {MAX_PATTERN:,} characters long")
    outer: list[int] = []
    width = last = optional = groups = 0
    for token in _TOKEN.finditer(pattern):
        text = token[0]
        if token["least"]:
            least = min(int(token["least"]), 1000)  # RE2 refuses more
            most = min(max(least, int(token["most"] or 0), 1), 1000)
            grown = min(last * most, 1000 * len(pattern))
            width, last, optional = width + grown - last, grown, optional + most - least
        elif text in "?*+|" or (text[0], text[-1]) == ("(", ")") or text == r"\Q\E":
            width, last, optional = width + 1, last + 1, optional + (text == "?")
        elif text[0] == "(":
            outer.append(width)
            width, last, groups = 0, 0, groups + (text == "(")
        elif text == ")" and outer:
            width, last = outer.pop() + width, width
        else:
            last = len(text) if token["quoted"] else 1 + len(text) // 16
            width += last
    to_compile = 50_000 + 1_000 * len(pattern) + width * optional
    return _Cost(to_compile, (width + 1) * (4 + groups // 2))


@lru_cache(maxsize=2 * REMEMBERED)
def _compiled(pattern: str) -> Any:
    import re2

    if not {"p", "P", "C"}.isdisjoint(_ESCAPE.findall(pattern)):
        raise ValueError(
            r"using \p, \P or \C, which mean other things in other releases of RE2: "
            "list the characters, as in [a-zà-ÿ]"
        )
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        said = error.args[0].decode(errors="replace")
        if said.startswith("pattern too large"):
            raise TooCostlyError("too large for RE2") from None
        raise ValueError(f"not valid RE2 ({said})") from None
