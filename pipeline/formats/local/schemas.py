"""What a tool's JSON Schema says of the types of its arguments (specs/local-replies.md, 5.2)."""

from typing import Any

from sakshi.pipeline.formats.apis.values import Json

TYPES: dict[type, str] = {str: "string", bool: "boolean", int: "number", float: "number"}
TYPES |= {list: "array", dict: "object", type(None): "null"}
TYPE_NAMES = ("string", "number", "boolean", "null", "array", "object", "integer")
DEFINITIONS = ("$defs", "definitions")
_LISTS = ("type", "enum", "anyOf", "oneOf", "allOf")
_MOST_CHOICES = 4096
"""For one parameter, since many may share one definition."""


def referred(schema: Json, root: Json) -> Any:
    """What its `$ref` names among the root's definitions, or None."""
    match str(schema.get("$ref")).split("/"):
        case ["#", section, name] if section in DEFINITIONS:
            return members(root, section).get(name)
    return None


def members(schema: Any, keyword: str) -> Json:
    found = schema.get(keyword) if isinstance(schema, dict) else None
    return found if isinstance(found, dict) else {}


def items(schema: Json, keyword: str) -> list[Any]:
    found = schema.get(keyword)
    return found if isinstance(found, list) else []


def required(schema: Json) -> list[str]:
    return [key for key in items(schema, "required") if isinstance(key, str)]


def outline(schema: Any, root: Json) -> Json:
    """Only its types, members and constants, which a grammar can always enforce."""
    if not isinstance(schema, dict):
        return {}
    kept = {name: schema[name] for name in ("const",) if name in schema}
    for name, values in ("enum", items(schema, "enum")), ("required", required(schema)):
        kept |= {name: values} if values else {}
    if all(name in TYPE_NAMES for name in items(schema, "type") or [schema.get("type")]):
        kept["type"] = schema["type"]
    if referred(schema, root) is not None:
        kept["$ref"] = schema["$ref"]
    if choices := items(schema, "anyOf") or items(schema, "oneOf"):
        kept["anyOf"] = [outline(choice, root) for choice in choices]
    for name in ("items", "additionalProperties"):
        if name in schema and "prefixItems" not in schema and "patternProperties" not in schema:
            kept[name] = False if schema[name] is False else outline(schema[name], root)
    for name in ("properties", *DEFINITIONS):
        if name in schema:
            kept[name] = {key: outline(each, root) for key, each in members(schema, name).items()}
    return kept


def types_of(schema: Any, root: Json) -> set[str]:
    """The JSON types that a schema names. `integer` counts as `number`."""
    found, seen, waiting, room = set[str](), set[int](), [schema], _MOST_CHOICES
    while waiting:
        if not isinstance(each := waiting.pop(), dict) or id(each) in seen:
            continue
        seen.add(id(each))
        if (room := room - 1 - sum(len(items(each, name)) for name in _LISTS)) < 0:
            return set()
        named = each.get("type")
        found.update(n for n in items(each, "type") or [named] if isinstance(n, str))
        values = [each["const"]] if "const" in each else items(each, "enum")
        found.update(TYPES[type(value)] for value in values)
        waiting += [referred(each, root), *items(each, "anyOf"), *items(each, "oneOf")]
        waiting += items(each, "allOf")
    return {"number" if name == "integer" else name for name in found}
