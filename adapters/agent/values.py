"""Python values as JSON that can be read back, whatever a tool takes, returns or raises.

What JSON lacks is an object with a `$type`. Reading never imports or runs anything that the log
names: a class is rebuilt only if it is built in, or the caller has handed it over.
"""

import base64
import builtins
import dataclasses
import datetime as dt
import json
import math
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from functools import partial
from pathlib import Path
from typing import Any
from uuid import UUID

import msgspec

from sakshi.pipeline.errors import RecordedError, UsageError

_MAX_DEPTH = 48
_MAX_PARTS = 5_000_000  # a value that shares its parts can be far larger written out than in memory
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_SCALARS = frozenset({str, bool, type(None)})
_encode = msgspec.json.Encoder().encode


def _from_base64(text: str) -> bytes:
    return base64.b64decode(text)


def _to_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


# Types that are written as one string: how to write each, and how to read it.
_AS_TEXT: dict[type, tuple[Callable[[Any], str], Callable[[str], Any]]] = {
    bytes: (_to_base64, _from_base64),
    bytearray: (_to_base64, lambda text: bytearray(_from_base64(text))),
    float: (repr, float),
    int: (hex, lambda text: int(text, 16)),
    complex: (repr, complex),
    Decimal: (str, Decimal),
    UUID: (str, UUID),
    type(Path()): (str, Path),
    dt.datetime: (dt.datetime.isoformat, dt.datetime.fromisoformat),
    dt.date: (dt.date.isoformat, dt.date.fromisoformat),
    dt.time: (dt.time.isoformat, dt.time.fromisoformat),
    dt.timedelta: (
        lambda span: str(span // dt.timedelta.resolution),
        lambda text: dt.timedelta(microseconds=int(text)),
    ),
}
_READERS = {kind.__name__: read for kind, (_, read) in _AS_TEXT.items()} | {"Path": Path}
_COLLECTIONS = {"tuple": tuple, "set": set, "frozenset": frozenset, "pairs": dict}


def to_json(value: Any) -> bytes:
    """A snapshot of a result. It never raises: the tool has run, so there must be a record."""
    return _written(value, exact=True)


def arguments_to_json(arguments: dict[str, Any]) -> bytes:
    """Arguments are compared and checked, never rebuilt, so paths are text and tuples are lists."""
    if "$type" not in arguments and _SCALARS.issuperset(map(type, arguments.values())):
        return _encoded(arguments)
    return _written(arguments, exact=False)


def error_to_json(error: BaseException) -> bytes:
    described = {"type": class_name(type(error)), "text": "", "args": list(error.args)}
    with suppress(Exception):  # its own __str__ may be broken
        described["text"] = str(error)
    if isinstance(error, OSError) and isinstance(error.filename, str):
        described["filename"] = error.filename
    return to_json(described)


def class_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _written(value: Any, *, exact: bool) -> bytes:
    try:
        plain = value if type(value) in _SCALARS else _Writer(exact).plain(value, 0)
    except Exception:
        plain = {"$type": "opaque", "class": class_name(type(value)), "value": ""}
    return _encoded(plain)


def _encoded(plain: Any) -> bytes:
    try:
        return _encode(plain)
    except UnicodeEncodeError:  # a lone surrogate, which JSON can hold as an escape
        return json.dumps(plain, separators=(",", ":")).encode()


class _Writer:
    def __init__(self, exact: bool) -> None:
        self._exact, self._parts, self._within = exact, 0, set[int]()

    def plain(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind in _SCALARS or (kind is int and -(1 << 999) < value < 1 << 999):
            return value
        if kind is float and math.isfinite(value):
            return value
        self._parts += 1
        if depth > _MAX_DEPTH or self._parts > _MAX_PARTS or id(value) in self._within:
            return {"$type": "opaque", "class": class_name(kind), "value": ""}
        self._within.add(id(value))
        try:
            return self._composite(value, depth + 1)
        finally:
            self._within.discard(id(value))

    def _composite(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind is list or (kind is tuple and not self._exact):
            return [self.plain(item, depth) for item in value]
        if kind is dict and "$type" not in value and all(type(key) is str for key in value):
            return {key: self.plain(item, depth) for key, item in value.items()}
        if not self._exact and isinstance(value, os.PathLike):
            return os.fsdecode(value)
        if not self._exact and isinstance(value, Enum):
            return self.plain(value.value, depth)
        if kind in _AS_TEXT:
            name = "Path" if isinstance(value, Path) else kind.__name__
            return {"$type": name, "value": _AS_TEXT[kind][0](value)}
        if kind is dict:
            return {"$type": "pairs", "value": self.plain(list(map(list, value.items())), depth)}
        if kind in (tuple, set, frozenset):
            items = [self.plain(item, depth) for item in value]
            return {
                "$type": kind.__name__,
                "value": items if kind is tuple else sorted(items, key=repr),
            }
        if (fields := _fields_of(value)) is not None:
            return {
                "$type": "object",
                "class": class_name(kind),
                "value": self.plain(fields, depth),
            }
        return {
            "$type": "opaque",
            "class": class_name(kind),
            "value": _ADDRESS.sub("", repr(value)),
        }


def _fields_of(value: Any) -> dict[str, Any] | list[Any] | None:
    """What its class would need to make the value again: keywords, or one positional argument."""
    if isinstance(value, Enum):
        return [value.value]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.init}
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.asdict(value)
    if hasattr(type(value), "model_fields"):  # pydantic
        return dict(value)
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return dict(value._asdict())
    bases: tuple[Any, ...] = dict, list, tuple, set, float
    for base in bases:
        if isinstance(value, base):
            return [base(value)]
    if isinstance(value, str):
        return [str.__str__(value)]
    return [int(value)] if isinstance(value, int) else None


def from_json(data: bytes, known: Mapping[str, type]) -> Any:
    def rebuilt(members: dict[str, Any]) -> Any:
        if (tag := members.get("$type")) is None:
            return members
        value = members["value"]
        if tag in _READERS or tag in _COLLECTIONS:
            return (_READERS.get(tag) or _COLLECTIONS[tag])(value)
        name = members["class"]
        if tag == "opaque":
            raise UsageError(f"A {name} was recorded only by its repr, so it cannot be replayed.")
        if name not in known:
            raise UsageError(f"To replay a {name}, pass its class: replay(..., types=[...]).")
        if isinstance(value, list):
            return known[name](*value)
        return getattr(known[name], "model_construct", known[name])(**value)

    try:
        return json.loads(data, object_hook=rebuilt)
    except (ValueError, TypeError, KeyError, ArithmeticError, RecursionError) as error:
        raise UsageError(f"A recorded value cannot be rebuilt: {error!r}") from error


def error_from_json(data: bytes, known: Mapping[str, type]) -> BaseException:
    """The recorded exception, as its own class if that is built in or known."""
    recorded = json.loads(data)
    name, text = recorded["type"], recorded["text"]
    module, _, bare = name.rpartition(".")
    kind = known.get(name) or (getattr(builtins, bare, None) if module == "builtins" else None)
    if not (isinstance(kind, type) and issubclass(kind, BaseException)):
        return RecordedError(f"{name}: {text}")
    # A built-in class is made as usual. Another's __init__ may want more than its args hold.
    make = kind if module == "builtins" else partial(kind.__new__, kind)
    with suppress(UsageError, TypeError):
        error: BaseException = make(*from_json(json.dumps(recorded["args"]).encode(), known))
        if isinstance(error, OSError) and recorded.get("filename") is not None:
            error.filename = recorded["filename"]
        return error
    return kind.__new__(kind, text)
