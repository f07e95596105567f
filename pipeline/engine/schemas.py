"""What a grammar may hold, checked before llguidance reads it (specs/arithmetic.md, 7.4).

The library skips the keywords that it does not know, and lets white space go on for ever.
"""

import json
import re
from typing import Any, NoReturn

from sakshi.pipeline.errors import ModelError


class GrammarError(ModelError):
    """A grammar that is refused on every machine."""


_SPACING = {"whitespace_pattern": r"\x20|\n[\x20\t]{0,32}"}
_PART = re.compile(
    r'(?:#|//)[^\n]*|"(?:\\.|[^"\\])*+"?|/(?:\\.|[^/\\])++/?|<[^<>\s]+>'
    r"|(?P<schema>%json)\s*|(?P<refused>%llguidance|\b(?:temperature|stop)(?=\s*=))"
)
"""Comments, strings, patterns and special tokens are matched so as to be passed over."""

_ONE = {"items", "additionalItems", "additionalProperties"}
_LISTED = {"anyOf", "allOf", "oneOf", "prefixItems", "items"}
_NAMED = {"properties", "patternProperties", "$defs", "definitions"}
_VALUES = {
    *("type", "const", "enum", "required", "$ref", "$id", "$anchor", "$schema"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "pattern", "format"),
    *("minItems", "maxItems", "minProperties", "maxProperties"),
}
_ANNOTATIONS = {
    *("title", "description", "default", "example", "examples", "$comment", "deprecated"),
    *("readOnly", "writeOnly", "contentEncoding", "contentMediaType", "discriminator"),
}
_ALWAYS_MET = [("uniqueItems", False), ("propertyNames", {"type": "string"})]


def vetted(grammar: str) -> str:
    """The grammar that the library is given."""
    parts, done, position = [], 0, 0
    while found := _PART.search(grammar, position):
        position = found.end()
        if found["refused"]:
            raise GrammarError(f"A grammar cannot use {found['refused']}: remove it.")
        if found["schema"]:
            schema, position = _read(grammar, position)
            parts += [grammar[done : found.start()], "%json ", schema]
            done = position
    # Otherwise the library would allow only its own choice of tokens for fixed text.
    return "".join([*parts, grammar[done:], '\n%llguidance {"no_forcing": true}'])


def _read(grammar: str, start: int) -> tuple[str, int]:
    try:
        given, end = json.JSONDecoder().raw_decode(grammar, start)
        schema = _schema(given, "#")
        if schema is not False:
            schema = ({} if schema is True else schema) | {"x-guidance": _SPACING}
        return json.dumps(schema, allow_nan=False), end
    except RecursionError:
        raise GrammarError("The schema is nested too deeply.") from None
    except ValueError as error:
        raise GrammarError(f"The schema is not valid JSON: {error}.") from None


def _schema(schema: object, place: str) -> Any:
    """Only the keywords that constrain a value."""
    if isinstance(schema, bool):
        return schema
    if not isinstance(schema, dict):
        raise GrammarError(f"The schema at {place[:200]!r} is not an object or a boolean.")
    kept: dict[str, Any] = {}
    for key, value in schema.items():
        if key in _LISTED and isinstance(value, list):
            kept[key] = [_schema(each, f"{place}/{key}/{n}") for n, each in enumerate(value)]
        elif key in _NAMED and isinstance(value, dict):
            kept[key] = {name: _schema(v, f"{place}/{key}/{name}") for name, v in value.items()}
        elif key in _ONE:
            kept[key] = _schema(value, f"{place}/{key}")
        elif key in _VALUES:
            if not _fits_a_float(value):
                _refuse(key, place, "use whole numbers of at most 2**53")
            kept[key] = value
        elif key in _LISTED | _NAMED:
            _refuse(key, place, f"make it {'a list' if key in _LISTED else 'an object'}")
        elif not _constrains_nothing(key, value):
            _refuse(key, place, "remove it")
    # The library counts a free name twice if it is written twice.
    free = kept.get("additionalProperties") is not False or "patternProperties" in kept
    if free and isinstance(least := kept.get("minProperties"), int | float) and least > 1:
        _refuse("minProperties", place, "use required, or set additionalProperties to false")
    return kept


def _constrains_nothing(key: str, value: object) -> bool:
    extension = key.startswith("x-") and key != "x-guidance"
    return extension or key in _ANNOTATIONS or (key, value) in _ALWAYS_MET


def _fits_a_float(value: object) -> bool:
    """The library would round any other whole number."""
    if isinstance(value, dict | list):
        return all(map(_fits_a_float, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, int) or abs(value) <= 2**53


def _refuse(key: str, place: str, remedy: str) -> NoReturn:
    raise GrammarError(
        f"The schema's keyword {key[:100]!r}, at {place[:200]!r}, cannot be enforced: {remedy}."
    )
