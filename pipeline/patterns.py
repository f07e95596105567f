"""Users' regular expressions. RE2 matches in linear time, so no input can stall a verifier."""

from collections.abc import Callable
from functools import lru_cache


@lru_cache(maxsize=256)
def matcher(pattern: str, *, whole: bool = False) -> Callable[[str], bool]:
    """Whether the pattern is somewhere in a text, or with `whole` is all of it.

    Raises ValueError for a pattern that RE2 does not take.
    """
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        compiled = re2.compile(pattern, options)
    except re2.error as error:
        raise ValueError(f"not valid RE2 ({error.args[0].decode(errors='replace')})") from None
    match = compiled.fullmatch if whole else compiled.search
    return lambda text: match(text) is not None
