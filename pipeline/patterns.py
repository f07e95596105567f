"""Users' regular expressions. RE2 matches in time that is linear in the text.

A verdict must outlive a release of RE2. So what a pattern means may not rest on its Unicode
classes, and what it counts as too large is never held against a run.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

MAX_PATTERN = 10_000
MAX_INSTRUCTIONS = 5_000_000
_ESCAPE = re.compile(r"\\Q.*?(?:\\E|\Z)|\\(.)", re.DOTALL)


class TooCostlyError(ValueError):
    """The pattern may be valid, but this release of RE2 needs too much memory for it."""


def matcher(pattern: str, *, whole: bool = False) -> Callable[[str], bool]:
    """Whether the pattern is somewhere in a text, or with `whole` is all of it.

    Raises ValueError for a pattern that is too long, or that RE2 does not take.
    """
    compiled = _compiled(pattern)
    match = compiled.fullmatch if whole else compiled.search
    return lambda text: match(text) is not None


class Allowance:
    """A few characters can compile to megabytes, so the patterns of one file share a limit."""

    def __init__(self) -> None:
        self._room, self._seen = MAX_INSTRUCTIONS, set[str]()

    def spend(self, pattern: str) -> None:
        """Raises ValueError as `matcher` does, and once the limit is passed."""
        if pattern not in self._seen:
            self._seen.add(pattern)
            self._room -= _compiled(pattern).programsize
        if self._room < 0:
            raise TooCostlyError(
                f"too large: with those before it, over {MAX_INSTRUCTIONS:,} RE2 instructions"
            )


@lru_cache(maxsize=128)
def _compiled(pattern: str) -> Any:
    import re2

    if len(pattern) > MAX_PATTERN:
        raise ValueError(f"over {MAX_PATTERN:,} characters long")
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
