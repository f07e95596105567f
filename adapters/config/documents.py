"""Reading a YAML or JSON file into typed structs, with errors that name the line, key and fix.

The wanted type decides how a scalar is read, so `id: 007` and `prompt: no` stay the text typed.
Errors never quote a text value, which could be a credential.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, ClassVar, NoReturn, TypeVar, cast

import msgspec
from msgspec import inspect as types
from yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from sakshi.adapters.config.document_nodes import (
    BOOL,
    FLOAT,
    INT,
    LIMITS,
    MAX_CHARACTERS,
    MAX_DEPTH,
    MAX_VALUES,
    MERGE,
    NULL,
    json_nodes,
    value_nodes,
    yaml_nodes,
)
from sakshi.adapters.system.files import read_text
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.store.codec import is_unicode
from sakshi.pipeline.strict_json import MAX_DIGITS
from sakshi.pipeline.text.phrases import LONGEST_NAME, suggestion

T = TypeVar("T")

BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_NEEDS_PAIRS = "must hold `key: value` lines, with a space after each colon."
_COMMA = (
    "is cut short by a comma, which ends a value inside { }. "
    "Write a number as 1000, put a list in [ ], or quote a text."
)


class Section(msgspec.Struct, frozen=True, kw_only=True):
    """A mapping in a user's file. If it has a field `line`, that is where it starts.

    A struct of the pipeline can be read as one too, if it sets these two class variables.
    """

    SHORTHANDS: ClassVar[dict[str, dict[str, Any]]] = {}  # words that stand for a whole section
    EMPTY_IS_WRONG: ClassVar[bool] = False  # otherwise a key with no value takes its default


def load(path: Path, what: str, shape: type[T]) -> T:
    return from_nodes(nodes_in(path, what), path, shape)


def nodes_in(path: Path, what: str) -> Node:
    text = read_text(path, what)
    node = json_nodes(path, text) if path.suffix.lower() == ".json" else yaml_nodes(path, text)
    if node is None:
        raise UsageError(f"The {what} {path} is empty.")
    return node


def from_text(path: Path, text: str, shape: type[T]) -> T | None:
    """The same reading, of a text that is already in hand. None if it is empty."""
    node = yaml_nodes(path, text)
    return None if node is None else from_nodes(node, path, shape)


def from_value(value: Any, what: str, shape: type[T]) -> T:
    """The same reading, of Python values that stand in for a file."""
    try:
        node = value_nodes(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"{what} must hold only what JSON can: {error}.") from None
    return from_nodes(node, what, shape)


def from_nodes(node: Node, origin: Path | str, shape: type[T]) -> T:
    return cast(T, _Reader(origin).read(node, _type_info(shape), "", 0))


_type_info: Callable[[Any], types.Type] = cache(types.type_info)


@cache
def keys_of(struct: type) -> dict[str, types.Field]:
    """The fields that a file may set. One marked `written_as` takes that type, or None: no key."""
    keys = {}
    for field in cast(types.StructType, _type_info(struct)).fields:
        match field.type:
            case types.Metadata(extra={"written_as": None}):
                pass
            case types.Metadata(extra={"written_as": shape}):
                keys[field.encode_name] = msgspec.structs.replace(field, type=_type_info(shape))
            case _:
                keys[field.encode_name] = field
    return keys


class _Reader:
    def __init__(self, path: Path | str) -> None:
        self._path = path
        self._values = self._characters = 0

    def read(self, node: Node, wanted: types.Type, key: str, depth: int) -> Any:
        self._spend(node, key, depth)
        match wanted:
            case types.StrType():
                text = self._text(node, key)
                self._within(wanted.max_length, len(text), "characters", node, key)
                return text
            case types.UnionType(types=(types.BoolType() as flag, types.StrType() as text)):
                is_flag = self._text(node, key).lower() in BOOLEANS
                return self.read(node, flag if is_flag else text, key, depth)
            case types.UnionType(types=options):
                return self.read(node, options[0], key, depth)  # the other option is None
            case types.StructType():
                return self._struct(node, wanted, key, depth)
            case types.VarTupleType(item_type=item):
                items = node.value if isinstance(node, SequenceNode) else [node]
                self._within(wanted.max_length, len(items), "items", node, key)
                return tuple(
                    self.read(one, item, f"{key}[{i}]", depth + 1) for i, one in enumerate(items)
                )
            case types.DictType(value_type=value):
                words = getattr(getattr(value, "cls", None), "SHORTHANDS", None)
                if words and not isinstance(node, MappingNode):
                    example = f"`{_first_name(node)}: {next(iter(words))}`"
                    self._refuse(node, key, f"must hold `key: value` lines, such as {example}.")
                pairs = self._pairs(node, key, depth).items()
                self._within(wanted.max_length, len(pairs), "keys", node, key)
                return {k: self.read(v, value, _inner(key, k), depth + 1) for k, (_, v) in pairs}
            case types.LiteralType(values=options):
                return self._choice(node, key, {str(option): option for option in options})
            case types.BoolType():
                return self._choice(node, key, BOOLEANS)
            case types.IntType() | types.FloatType():
                return self._number(node, wanted, key)
        return self._anything(node, key, depth)

    def _struct(self, node: Node, wanted: types.StructType, key: str, depth: int) -> Any:
        section, fields = cast(type[Section], wanted.cls), keys_of(wanted.cls).copy()
        shorthands = section.SHORTHANDS
        if isinstance(node, ScalarNode) and shorthands:
            if node.value not in shorthands:
                example = (
                    f"`{next(iter(shorthands))}`, or a mapping with keys of: {', '.join(fields)}"
                )
                self._refuse(node, key, f"must be {example}.")
            return wanted.cls(**shorthands[node.value])
        keys = ", ".join(name for name in fields if name != "line")
        if isinstance(node, ScalarNode) and key:
            self._refuse(node, key, f"{_NEEDS_PAIRS} Its keys: {keys}.")
        if isinstance(node, SequenceNode) and section.EMPTY_IS_WRONG:
            self._refuse(node, key, f"must hold `key: value` lines, not a list. Its keys: {keys}.")
        values: dict[str, Any] = {"line": _line(node) or 1} if fields.pop("line", None) else {}
        for name, (name_node, value) in self._pairs(node, key, depth).items():
            inner = _inner(key, name)
            if name not in fields and (cut := _cut_short(node, name_node)):
                self._refuse(name_node, _inner(key, cut), _COMMA)
            if name not in fields:
                self._refuse(name_node, inner, f"is not a known key. {suggestion(name, fields)}")
            if value.tag == NULL and section.EMPTY_IS_WRONG:
                self._refuse(name_node, inner, "has no value. Give it one, or remove it.")
            if value.tag != NULL:
                values[fields[name].name] = self.read(value, fields[name].type, inner, depth + 1)
        for name, field in fields.items():
            if field.required and field.name not in values:
                self._refuse(node, _inner(key, name), "is missing. Add it.")
        return wanted.cls(**values)

    def _pairs(self, node: Node, key: str, depth: int) -> dict[str, tuple[Node, Node]]:
        if not isinstance(node, MappingNode):
            self._refuse(node, key, _NEEDS_PAIRS)
        merged: dict[str, tuple[Node, Node]] = {}
        pairs: dict[str, tuple[Node, Node]] = {}
        for name_node, value in node.value:
            self._spend(name_node, key, depth)
            name = self._text(name_node, key)
            if name_node.tag == MERGE:
                for base in value.value if isinstance(value, SequenceNode) else [value]:
                    self._spend(base, key, depth)
                    for inherited, pair in self._pairs(base, key, depth + 1).items():
                        merged.setdefault(inherited, pair)
            elif name in pairs:
                self._refuse(name_node, _inner(key, name), "is given twice. Keep one.")
            else:
                pairs[name] = name_node, value
        return merged | pairs

    def _text(self, node: Node, key: str) -> str:
        if not isinstance(node, ScalarNode):
            self._refuse(node, key, "must be text. Quote it if it starts with { or [, or has `: `.")
        text: str = node.value
        if not is_unicode(text):
            self._refuse(node, key, "holds half of a surrogate pair, which is not a character.")
        return text

    def _choice(self, node: Node, key: str, options: dict[str, Any]) -> Any:
        text = self._text(node, key).strip().lower()
        if text not in options:
            self._refuse(node, key, f"has a value that is not allowed. {suggestion(text, options)}")
        return options[text]

    def _number(self, node: Node, wanted: types.IntType | types.FloatType, key: str) -> float:
        whole, low, high = isinstance(wanted, types.IntType), wanted.ge or 0, wanted.le or math.inf
        try:
            text = self._text(node, key).removesuffix(".0" * whole)  # as some tools write them all
            number = int(text) if whole or text.lstrip("-").isdecimal() else float(text)
        except ValueError:
            number = math.nan
        if not low <= number <= high:
            kind = "a whole number" if whole else "a number"
            self._refuse(node, key, f"must be {kind} from {low} to {high}, in plain digits.")
        return number

    def _anything(self, node: Node, key: str, depth: int) -> Any:
        """Part of a JSON template, where scalars are what YAML 1.2 makes of them."""
        if isinstance(node, MappingNode):
            return self.read(node, types.DictType(types.StrType(), types.AnyType()), key, depth)
        if isinstance(node, SequenceNode):
            return list(self.read(node, types.VarTupleType(types.AnyType()), key, depth))
        if node.tag == NULL:
            return None
        text = self._text(node, key)
        if node.tag == BOOL:
            return self._choice(node, key, BOOLEANS)
        if node.tag not in (INT, FLOAT):
            return text
        number: float | None = None
        with suppress(ValueError):
            if node.tag == INT and len(text) <= MAX_DIGITS:
                number = int(text, 0 if text.startswith(("0o", "0x")) else 10)
            elif node.tag == FLOAT and math.isfinite(float(text)):
                number = float(text)
        if number is None:
            self._refuse(node, key, "is a number that JSON cannot hold. Quote it if it is text.")
        return number

    def _within(self, most: int | None, count: int, unit: str, node: Node, key: str) -> None:
        if most is not None and count > most:
            self._refuse(node, key, f"has {count:,} {unit}, and the limit is {most:,}.")

    def _spend(self, node: Node, key: str, depth: int) -> None:
        self._values += 1
        self._characters += len(node.value)
        if depth > MAX_DEPTH or self._values > MAX_VALUES or self._characters > MAX_CHARACTERS:
            problem = "is too large or too deep once aliases are expanded"
            self._refuse(node, key[:60], f"{problem}. The limits are {LIMITS}.")

    def _refuse(self, node: Node, key: str, problem: str) -> NoReturn:
        line = f", line {_line(node)}" if _line(node) else ""
        raise UsageError(f"{self._path}{line}: {key or 'the file'} {problem}")


def _cut_short(mapping: Node, stray: Node) -> str | None:
    """The key whose value YAML ended at a comma, as it reads `{max: 1,000}` with a key `000`."""
    for (name, before), (key, value) in pairwise(mapping.value):
        if key is stray and getattr(mapping, "flow_style", False) and value.value == "":
            return name.value if isinstance(before, ScalarNode) and value.tag == NULL else None
    return None


def _first_name(node: Node) -> str:
    """For an example. A few plain letters are no credential."""
    first = (node.value[0] if isinstance(node, SequenceNode) and node.value else node).value
    return first if isinstance(first, str) and first.isalpha() and len(first) <= 8 else "name"


def _inner(key: str, name: str) -> str:
    return f"{key}.{name[:LONGEST_NAME]}".lstrip(".")


def _line(node: Node) -> int | None:
    return node.start_mark.line + 1 if node.start_mark else None
