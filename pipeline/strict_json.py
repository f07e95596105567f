"""JSON that every reader takes the same way, and its measures, for whoever sets a limit on it."""

import json
import math
from typing import Any, NoReturn

MAX_DEPTH = 64
MAX_DIGITS = 640  # the least to which Python's own limit on integers can be set
TOO_DEEP = "it is nested too deeply"
_CHUNK = 1 << 20


def once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")
    return members


def _not_finite(_: str) -> NoReturn:
    raise ValueError("a number is not finite")


def _finite(text: str) -> float:
    return number if math.isfinite(number := float(text)) else _not_finite(text)


def _short(digits: str) -> int:
    if len(digits) > MAX_DIGITS:
        raise ValueError("a number is too long")
    return int(digits)


_HOOKS: dict[str, Any] = {
    "object_pairs_hook": once_each,
    "parse_constant": _not_finite,
    "parse_float": _finite,
}
strictly = json.JSONDecoder(**_HOOKS).decode
_plainly = json.JSONDecoder(**_HOOKS, parse_int=_short).decode


def plain_json(text: bytes) -> Any:
    """Strict JSON with no longer a number, and no deeper a value, than every Python can parse."""
    try:
        value = _plainly(text.decode())
    except RecursionError:
        raise ValueError(TOO_DEEP) from None
    if any(containers_below(value, MAX_DEPTH)):
        raise ValueError(TOO_DEEP)
    return value


def shallow(value: Any, levels: int) -> Any:
    """What only just parses would overflow the stack later, when it is written or walked."""
    if containers_below(value, levels):
        raise ValueError(f"{TOO_DEEP}, past {levels} levels")
    return value


def containers_below(value: Any, levels: int) -> list[Any]:
    """The arrays and objects that lie inside exactly this many others."""
    found = [value] if type(value) in (dict, list) else []
    while found and levels:
        levels -= 1
        found = [
            item
            for part in found
            for item in (part.values() if type(part) is dict else part)
            if type(item) in (dict, list)
        ]
    return found


def has_more_values(text: bytes, most: int) -> bool:
    """Whether over `most` commas and opening brackets lie outside its strings.

    Three bytes of JSON can take eighty in memory, so this is asked before any of it is parsed.
    """
    if len(text) <= most or _marks(text) <= most:
        return False
    text, found, quoted = text.replace(b"\\\\", b"").replace(b'\\"', b""), 0, 0
    for start in range(0, len(text), _CHUNK):
        parts = text[start : start + _CHUNK].split(b'"')
        if (found := found + _marks(b"".join(parts[quoted::2]))) > most:
            return True
        quoted = (quoted + len(parts) - 1) % 2
    return False


def _marks(text: bytes) -> int:
    return text.count(b",") + text.count(b"[") + text.count(b"{")
