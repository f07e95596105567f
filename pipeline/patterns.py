"""Users' regular expressions. RE2 matches in time that is linear in the text."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

MAX_PATTERN = 10_000  # RE2 spends 30 KB on reading each `\pL`, before any limit of its own
MAX_INSTRUCTIONS = 5_000_000


def matcher(pattern: str, *, whole: bool = False) -> Callable[[str], bool]:
    """Whether the pattern is somewhere in a text, or with `whole` is all of it.

    Raises ValueError for a pattern that is too long, or that RE2 does not take.
    """
    compiled = _compiled(pattern)
    match = compiled.fullmatch if whole else compiled.search
    return lambda text: match(text) is not None


class Allowance:
    """Eight characters can compile to megabytes, so the patterns of one file share a limit."""

    def __init__(self) -> None:
        self._room, self._seen = MAX_INSTRUCTIONS, set[str]()

    def spend(self, pattern: str) -> None:
        """Raises ValueError as `matcher` does, and once the limit is passed."""
        if pattern not in self._seen:
            self._seen.add(pattern)
            self._room -= _compiled(pattern).programsize
        if self._room < 0:
            raise ValueError(
                f"too large: with those before it, over {MAX_INSTRUCTIONS:,} RE2 instructions"
            )


@lru_cache(maxsize=128)
def _compiled(pattern: str) -> Any:
    import re2

    if len(pattern) > MAX_PATTERN:
        raise ValueError(f"over {MAX_PATTERN:,} characters long")
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        raise ValueError(f"not valid RE2 ({error.args[0].decode(errors='replace')})") from None
