"""Reading a YAML or JSON file into typed structs, with errors that name the line, key and fix.

The wanted type decides how a scalar is read, so `id: 007` and `prompt: no` stay the text typed.
Errors never quote a text value, which could be a credential.
"""

import json
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, NoReturn, TypeVar, cast

import msgspec
import yaml
from msgspec import inspect as types
from yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from sakshi.adapters.files import read_text
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.store.codec import is_unicode
from sakshi.pipeline.strict_json import has_more_values

T = TypeVar("T")

MAX_DEPTH = 40
MAX_VALUES = 500_000  # counted with aliases expanded
MAX_CHARACTERS = 16 << 20
_LIMITS = f"{MAX_DEPTH} levels, {MAX_VALUES:,} values and {MAX_CHARACTERS >> 20} Mi characters"
_MAX_DIRECTIVES = 100
_LONGEST_NAME = 200  # of a key or an option that a message quotes
_MOST_LISTED = 60
_NULL = "tag:yaml.org,2002:null"
_DIRECTIVE = re.compile(r"[\n\x85\u2028\u2029]%TAG")
_USUAL_SLIPS = (
    ("\t", "Indent with spaces, not tabs."),
    ("\xa0", "It has a no-break space, as pasted text may. Type a plain one."),
    ("```", "Remove the Markdown fence."),
)
_decode_scalar = msgspec.json.Decoder(bool | int | float).decode
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Section(msgspec.Struct, frozen=True, kw_only=True):
    """A mapping in a user's file. If it has a field `line`, that is where it starts."""

    SHORTHANDS: ClassVar[dict[str, dict[str, Any]]] = {}  # words that stand for a whole section
    EMPTY_IS_WRONG: ClassVar[bool] = False  # otherwise a key with no value takes its default


def suggestion(word: str, known: Iterable[str]) -> str:
    options = sorted(option[:_LONGEST_NAME] for option in known)
    if close := get_close_matches(word[:_LONGEST_NAME].lower(), options[:10_000], n=1):
        return f"Did you mean {close[0]}?"
    return (
        f"Use one of: {', '.join(options[:_MOST_LISTED])}{', ..' * (len(options) > _MOST_LISTED)}."
    )


def load(path: Path, what: str, shape: type[T], list_key: str | None = None) -> T:
    """With `list_key`, a file that is just a list stands for a mapping with that one key."""
    text = read_text(path, what)
    node = _parse_json(path, text) if path.suffix.lower() == ".json" else _parse_yaml(path, text)
    if node is None:
        raise UsageError(f"The {what} {path} is empty.")
    if list_key and isinstance(node, SequenceNode):
        node = MappingNode("", [(ScalarNode("", list_key), node)], node.start_mark)
    value: T = _Reader(path).read(node, _type_info(shape), "", 0)
    return value


def parse_yaml(path: Path, text: str, shape: type[T]) -> T | None:
    """The same reading, of a text that is already in hand. None if it is empty."""
    node = _parse_yaml(path, text)
    return None if node is None else cast(T, _Reader(path).read(node, _type_info(shape), "", 0))


def from_value(value: Any, what: str, shape: type[T]) -> T:
    """The same reading, of Python values that stand in for a file."""
    try:
        node = _to_node(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"{what} must hold only what JSON can: {error}.") from None
    read: T = _Reader(what).read(node, _type_info(shape), "", 0)
    return read


_type_info: Callable[[Any], types.Type] = cache(types.type_info)


def _parse_yaml(path: Path, text: str) -> Node | None:
    try:
        _measure(path, text)
        documents = [d for d in yaml.compose_all(text, yaml.CSafeLoader) if d.tag != _NULL]
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in (error.problem or ""):  # a newer libyaml looks ahead, and stops first
            raise _too_deep(path) from None
        line = error.problem_mark.line if error.problem_mark else 0
        nearby = "".join(text.split("\n")[max(line - 1, 0) : line + 1])
        fix = next(
            (fix for sign, fix in _USUAL_SLIPS if sign in nearby),
            "Check its indentation and quotes.",
        )
        raise UsageError(f"{path}, line {line + 1}: not YAML ({error.problem}). {fix}") from None
    except yaml.YAMLError:
        raise UsageError(f"{path} holds a control character, which YAML forbids.") from None
    except UnicodeError:
        raise UsageError(f"{path} holds a tag whose escapes are not UTF-8. Remove it.") from None
    if len(documents) > 1:
        raise UsageError(f"{path} holds several YAML documents. Keep one, and remove each `---`.")
    return documents[0] if documents else None


def _measure(path: Path, text: str) -> None:
    """Composing recurses without a limit, and makes a kilobyte of objects from a few bytes."""
    if len(_DIRECTIVE.findall(text)) > _MAX_DIRECTIVES:  # libyaml compares each with all the rest
        raise UsageError(f"{path} has over {_MAX_DIRECTIVES} %TAG lines. Remove them.")
    depth = values = tags = 0
    for event in yaml.parse(text, yaml.CSafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        values += isinstance(event, yaml.NodeEvent)
        tags += len(getattr(event, "tag", None) or "")  # each repeats the prefix of its %TAG
        if depth > MAX_DEPTH:
            raise _too_deep(path)
        if values > MAX_VALUES or tags > MAX_CHARACTERS:
            raise _too_large(path)


def _parse_json(path: Path, text: str) -> Node | None:
    if has_more_values(text.encode(), MAX_VALUES):
        raise _too_large(path)
    try:
        return _to_node(json.loads(text, object_pairs_hook=_to_mapping)) if text.strip() else None
    except json.JSONDecodeError as error:
        raise UsageError(f"{path}, line {error.lineno}: not JSON ({_json_slip(error)}).") from None
    except RecursionError:
        raise _too_deep(path) from None
    except ValueError:
        raise UsageError(f"{path} holds a number of thousands of digits. Quote it.") from None


def _json_slip(error: json.JSONDecodeError) -> str:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if after.startswith("```"):
        return "remove the Markdown fence"
    if after.startswith(("//", "/*", "#")):
        return "it allows no comments, as a .yaml file does"
    if before.endswith(",") and after.startswith(("]", "}")):
        return "remove the comma before the closing bracket"
    return error.msg


def _too_deep(path: Path) -> UsageError:
    return UsageError(f"{path} is nested too deeply. The limit is {MAX_DEPTH} levels.")


def _too_large(path: Path) -> UsageError:
    return UsageError(f"{path} is too large. The limits are {_LIMITS}.")


def _to_node(value: Any) -> Node:
    if isinstance(value, Node):
        return value
    if isinstance(value, Mapping):
        return _to_mapping(value.items())
    if isinstance(value, list | tuple | set | frozenset):
        return SequenceNode("", [_to_node(item) for item in value])
    if isinstance(value, str | os.PathLike):
        return ScalarNode("tag:yaml.org,2002:str", os.fspath(value))
    return ScalarNode(_NULL if value is None else "", json.dumps(value))


def _to_mapping(pairs: Iterable[tuple[str, Any]]) -> Node:
    return MappingNode("", [(_to_node(key), _to_node(value)) for key, value in pairs])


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
                pairs = self._pairs(node, key, depth).items()
                self._within(wanted.max_length, len(pairs), "keys", node, key)
                return {k: self.read(v, value, _inner(key, k), depth + 1) for k, (_, v) in pairs}
            case types.LiteralType(values=options):
                return self._choice(node, key, {str(option): option for option in options})
            case types.BoolType():
                return self._choice(node, key, _BOOLEANS)
            case types.IntType() | types.FloatType():
                return self._number(node, wanted, key)
        return self._anything(node, key, depth)

    def _struct(self, node: Node, wanted: types.StructType, key: str, depth: int) -> Any:
        section, fields = cast(type[Section], wanted.cls), {f.name: f for f in wanted.fields}
        shorthands = section.SHORTHANDS
        if isinstance(node, ScalarNode) and shorthands:
            if node.value not in shorthands:
                example = (
                    f"`{next(iter(shorthands))}`, or a mapping with keys of: {', '.join(fields)}"
                )
                self._refuse(node, key, f"must be {example}.")
            return wanted.cls(**shorthands[node.value])
        values: dict[str, Any] = {"line": _line(node) or 1} if fields.pop("line", None) else {}
        for name, (name_node, value) in self._pairs(node, key, depth).items():
            inner = _inner(key, name)
            if name not in fields:
                self._refuse(name_node, inner, f"is not a known key. {suggestion(name, fields)}")
            if value.tag == _NULL and section.EMPTY_IS_WRONG:
                self._refuse(name_node, inner, "has no value. Give it one, or remove it.")
            if value.tag != _NULL:
                values[name] = self.read(value, fields[name].type, inner, depth + 1)
        for name, field in fields.items():
            if field.required and name not in values:
                self._refuse(node, _inner(key, name), "is missing. Add it.")
        return wanted.cls(**values)

    def _pairs(self, node: Node, key: str, depth: int) -> dict[str, tuple[Node, Node]]:
        if not isinstance(node, MappingNode):
            self._refuse(node, key, "must hold `key: value` lines, with a space after each colon.")
        merged: dict[str, tuple[Node, Node]] = {}
        pairs: dict[str, tuple[Node, Node]] = {}
        for name_node, value in node.value:
            self._spend(name_node, key, depth)
            name = self._text(name_node, key)
            if name == "<<":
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
        """Part of a JSON template, where scalars are what JSON would make of them."""
        if isinstance(node, MappingNode):
            return self.read(node, types.DictType(types.StrType(), types.AnyType()), key, depth)
        if isinstance(node, SequenceNode):
            return list(self.read(node, types.VarTupleType(types.AnyType()), key, depth))
        if node.tag == _NULL:
            return None
        text = self._text(node, key)
        try:
            return text if node.tag.endswith(":str") else _decode_scalar(text.lower())
        except msgspec.DecodeError:
            return text

    def _within(self, most: int | None, count: int, unit: str, node: Node, key: str) -> None:
        if most is not None and count > most:
            self._refuse(node, key, f"has {count:,} {unit}, and the limit is {most:,}.")

    def _spend(self, node: Node, key: str, depth: int) -> None:
        self._values += 1
        self._characters += len(node.value)
        if depth > MAX_DEPTH or self._values > MAX_VALUES or self._characters > MAX_CHARACTERS:
            problem = "is too large or too deep once aliases are expanded"
            self._refuse(node, key[:60], f"{problem}. The limits are {_LIMITS}.")

    def _refuse(self, node: Node, key: str, problem: str) -> NoReturn:
        line = f", line {_line(node)}" if _line(node) else ""
        raise UsageError(f"{self._path}{line}: {key or 'the file'} {problem}")


def _inner(key: str, name: str) -> str:
    return f"{key}.{name[:_LONGEST_NAME]}".lstrip(".")


def _line(node: Node) -> int | None:
    return node.start_mark.line + 1 if node.start_mark else None
