"""The grammar of one tool's arguments (specs/local-replies.md, 6.1).

llguidance knows JSON Schema only for JSON, so the other two notations are compiled here. For a
strict tool, whatever cannot be enforced is refused. For any other, it is left to the model.
"""

import json
from typing import Any

from sakshi.pipeline.errors import ModelError
from sakshi.pipeline.formats.apis.values import Json, only, without
from sakshi.pipeline.formats.local.calls import END_OF_PARAMETER, GEMMA_KEY, QUOTE, XML_KEY
from sakshi.pipeline.formats.local.lark import Lark, quoted
from sakshi.pipeline.formats.local.schemas import (
    DEFINITIONS,
    TYPE_NAMES,
    TYPES,
    items,
    members,
    outline,
    referred,
    required,
    types_of,
)
from sakshi.pipeline.formats.local.styles import CallStyle

_NOTES = {"title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly"}
_NOTES |= {"$schema", "$comment", *DEFINITIONS}
_NUMERIC = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_OF_OBJECTS = {"type", "properties", "required", "additionalProperties"}
_PLAIN = {*_OF_OBJECTS, *_NUMERIC, "items"}
_ALL_TYPES = list(TYPE_NAMES[:-1])
_DEEPEST = 64


def arguments_rule(lark: Lark, style: CallStyle, tool: str, schema: Json, strict: bool) -> str:
    schema = schema if strict else outline(schema, schema)
    if style.arguments != "json":
        kind = _Xml if style.arguments == "xml" else _Gemma
        return kind(lark, tool, schema, strict).arguments()
    # Unless its schema asks for others, a model is held to the parameters that it was shown.
    is_closed = "properties" in schema and schema.keys() <= _OF_OBJECTS | _NOTES
    is_closed = is_closed and all(k in members(schema, "properties") for k in required(schema))
    closed = {"additionalProperties": False} if is_closed else {}
    return lark.json(closed | schema | {"type": "object"})


class _Notation:
    def __init__(self, lark: Lark, tool: str, root: Json, strict: bool) -> None:
        self.lark, self.root, self.strict = lark, root, strict
        self._tool, self._rules, self._depth = tool, dict[int, str](), 0

    def arguments(self) -> str:
        self.enforces(self.root, _OF_OBJECTS)
        return self.object(self.root)

    def object(self, schema: Json) -> str:
        raise NotImplementedError

    def of_type(self, name: str, schema: Json) -> str:
        raise NotImplementedError

    def constant(self, value: Any) -> str:
        raise NotImplementedError

    def cannot(self, what: str) -> None:
        if self.strict:
            raise ModelError(
                f"strict cannot enforce {what} for the tool {self._tool!r}, since this model does "
                "not write its arguments as JSON. Simplify the schema, or turn strict off."
            )

    def enforces(self, schema: Json, keywords: set[str]) -> None:
        for keyword in sorted(schema.keys() - keywords - _NOTES):
            self.cannot(f"the keyword {keyword[:80]!r}")

    def value(self, schema: Any) -> str:
        if not isinstance(schema, dict) or self._depth == _DEEPEST:
            if schema is not True:
                self.cannot("a schema that is false, or nested so deeply")
            schema = _ANYTHING
        if id(schema) not in self._rules:
            self._rules[id(schema)] = name = self.lark.name()
            self._depth += 1
            self.lark.define(name, " | ".join(self._choices(schema)))
            self._depth -= 1
        return self._rules[id(schema)]

    def _choices(self, schema: Json) -> list[str]:
        names = items(schema, "type") or ([schema["type"]] if "type" in schema else _ALL_TYPES)
        if (target := referred(schema, self.root)) is not None:
            self.enforces(schema, {"$ref"})
            return [self.value(target)]
        if choices := items(schema, "anyOf"):
            self.enforces(schema, {"anyOf"})
            return list(map(self.value, choices))
        if values := [schema["const"]] if "const" in schema else items(schema, "enum"):
            self.enforces(schema, {"type", "const" if "const" in schema else "enum"})
            if not all(_is_among(value, names) for value in values):
                self.cannot("a constant of another type than its schema's")
            return list(map(self.constant, values))
        self.enforces(schema, _PLAIN)
        if not all(name in TYPE_NAMES for name in names):
            self.cannot("an unknown type")
            names = _ALL_TYPES
        return [self.of_type(name, schema) for name in names]

    def number(self, name: str, schema: Json) -> str:
        return self.lark.json({"type": name} | only(schema, *_NUMERIC))

    def properties(self, schema: Json) -> dict[str, Any]:
        declared = members(schema, "properties")
        others = schema.get("additionalProperties", True)
        return declared | {key: others for key in required(schema) if key not in declared}


_ANYTHING: Json = {}


def _is_among(value: Any, names: list[Any]) -> bool:
    return TYPES[type(value)] in names or (type(value) is int and "integer" in names)


class _Xml(_Notation):
    """A string is written as it is, and anything else as JSON. Each value ends its parameter."""

    def object(self, schema: Json) -> str:
        parts, needed = [], set(required(schema))
        for key, each in self.properties(schema).items():
            if not XML_KEY.fullmatch(key):
                self.cannot(f"the parameter {key[:80]!r}")
                continue
            opening = self.lark.literal(f"<parameter={key}>\n")
            parts.append(f"({opening} {self._parameter(each)})" + "?" * (key not in needed))
        return " ".join(parts)

    def _parameter(self, schema: Any) -> str:
        types = types_of(schema, self.root)
        if types and "string" not in types:
            if any(str(ref).split("/")[1:2] not in _SECTIONS for ref in _references(schema)):
                self.cannot("a $ref to anything but a definition")
            whole = only(self.root, *DEFINITIONS) | without(schema, *DEFINITIONS)
            return self._ended(self.lark.json(whole))
        if types - {"string", "null"}:
            self.cannot("a parameter that is either a string or another type")
        return self.value(schema if types else _TEXT if self._is_free(schema) else schema)

    def _is_free(self, schema: Any) -> bool:
        """With no type, a text would be read as whatever it looks like."""
        if isinstance(schema, dict):
            self.enforces(schema, set())
        return schema is not False

    def of_type(self, name: str, schema: Json) -> str:
        if name == "null":
            return self.constant(None)
        return f'{self.lark.until(END_OF_PARAMETER)} "\\n"'

    def constant(self, value: Any) -> str:
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        if END_OF_PARAMETER in text:
            self.cannot(f"a constant that holds {END_OF_PARAMETER}")
        return self._ended(quoted(text))

    def _ended(self, value: str) -> str:
        return value + " " + self.lark.literal(f"\n{END_OF_PARAMETER}\n")


_TEXT: Json = {"type": "string"}
_SECTIONS = [[section] for section in DEFINITIONS]


def _references(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return [value["$ref"]] if "$ref" in value else _references(list(value.values()))
    return [ref for each in value for ref in _references(each)] if isinstance(value, list) else []


class _Gemma(_Notation):
    """JSON, but for bare keys, in order, and strings between two tokens, with no escapes."""

    def object(self, schema: Json) -> str:
        properties, needed = self.properties(schema), set(required(schema))
        if not properties and (others := schema.get("additionalProperties", True)) is not False:
            return self._listed("{", f'/[A-Za-z0-9_-]+/ ":" {self.value(others)}', "}")
        # From the last key back: what may follow a member, and what may come first.
        later, first, may_be_empty = "", "", True
        for key in sorted(properties, key=str.lower, reverse=True):
            name = quoted(key) if GEMMA_KEY.fullmatch(key) else self.constant(key)
            member, is_optional = f'{name} ":" {self.value(properties[key])}', key not in needed
            first = self.lark.rule(
                f"{member} {later}" + f" | {first}" * bool(first and is_optional)
            )
            later = self.lark.rule(f'("," {member}){"?" * is_optional} {later}')
            may_be_empty = may_be_empty and is_optional
        return f'"{{" {first}{"?" * bool(first and may_be_empty)} "}}"'

    def of_type(self, name: str, schema: Json) -> str:
        match name:
            case "string":
                return f"{self.lark.literal(QUOTE)} {self.lark.until(QUOTE)}"
            case "boolean":
                return '("true" | "false")'
            case "null":
                return '"null"'
            case "array":
                return self._listed("[", self.value(schema.get("items", True)), "]")
            case "object":
                return self.object(schema)
        return self.number(name, schema)

    def constant(self, value: Any) -> str:
        if isinstance(value, dict | list) or QUOTE in str(value):
            self.cannot(f"a constant that is an array or an object, or that holds {QUOTE}")
            return self.value(True)
        quote = self.lark.literal(QUOTE)
        if isinstance(value, str):
            return f"{quote} {quoted(value)} {quote}"
        return quoted(json.dumps(value))

    def _listed(self, opener: str, item: str, closer: str) -> str:
        return f'"{opener}" ({item} ("," {item})*)? "{closer}"'
