"""Limits on a tool's arguments. Each becomes a JSON Schema, which `jsonschema` checks.

A run records limits, never a schema, so it cannot make a verifier follow a `$ref`.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import cache, lru_cache
from typing import Any, Literal

import msgspec

from sakshi.pipeline.patterns import Allowance, TooCostlyError, matcher
from sakshi.pipeline.stages.broker.places import in_folder, in_mail_domain, is_odd_path, on_host
from sakshi.pipeline.store.checks import Check, Unknown, Violation
from sakshi.pipeline.store.codec import is_unicode
from sakshi.pipeline.strict_json import plain_json

ANY_OTHER = "*"
POSITIONAL = "$args"
TAGGED = "$type"
JsonType = Literal["string", "integer", "number", "boolean", "array", "object", "null"]


class Limit(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """What one value may be. With nothing set, it may be anything, but must be given."""

    optional: bool = False
    type: JsonType | None = None
    one_of: tuple[Any, ...] | None = None
    min: int | float | None = None
    max: int | float | None = None
    max_length: int | None = None
    pattern: str | None = None
    folder: tuple[str, ...] | None = None
    host: tuple[str, ...] | None = None
    mail_domain: tuple[str, ...] | None = None
    uri: tuple[str, ...] | None = None
    each: "Limit | None" = None
    fields: "dict[str, Limit] | None" = None


Limits = Mapping[str, dict[str, Limit]]  # by tool, and then by argument
_TEXT_TESTS: dict[str, Callable[[str, Any], bool]] = {
    "pattern": lambda text, pattern: matcher(pattern, whole=True)(text),
    "folder": in_folder,
    "host": on_host,
    "mail_domain": in_mail_domain,
    "uri": lambda text, uris: _uri_among(text, uris),
}


def write_limits(limits: Limits) -> bytes:
    return msgspec.json.encode(limits, order="sorted")


@lru_cache(maxsize=64)
def checkers(recorded: bytes) -> Mapping[str, Any]:
    """A validator for each tool that the recorded limits name."""
    try:
        limits = msgspec.convert(plain_json(recorded), dict[str, dict[str, Limit]])
        _check_patterns([Limit(fields=fields) for fields in limits.values()])
        schemas = {tool: _schema(Limit(fields=fields)) for tool, fields in limits.items()}
    except TooCostlyError as error:
        raise Unknown(Check.DECISION, f"a pattern in its limits is {error}") from None
    except ValueError as error:
        raise Violation(Check.DECISION, f"its limits are malformed: {error}") from None
    return {tool: _validator_class()(schema) for tool, schema in schemas.items()}


def _check_patterns(todo: list[Limit]) -> None:
    allowance = Allowance()
    while todo:
        if (limit := todo.pop()).pattern is not None:
            allowance.spend(limit.pattern)
        todo += *filter(None, [limit.each]), *(limit.fields or {}).values()


def breach(checker: Any, arguments: bytes) -> str | None:
    """How the arguments break the limits, if they do. It names no value and no limit."""
    try:
        parsed = plain_json(arguments)
    except ValueError as error:
        return f"its arguments are not plain JSON ({error})"
    if isinstance(parsed, dict) and POSITIONAL in parsed:
        return "its arguments must be passed by name"
    return next(map(_explained, checker.iter_errors(parsed)), None)


def _explained(error: Any) -> str:
    name, wanted = ".".join(map(str, error.absolute_path)), error.validator_value
    if "propertyNames" in error.schema_path:
        return f"the policy does not list the argument {str(error.instance)[:60]!r}"
    if error.validator == "not":
        return f"{name or 'the arguments'} must be a plain dict, with text keys and no {TAGGED}"
    if error.validator == "required":
        absent = next(key for key in wanted if key not in error.instance)
        return f"the argument {f'{name}.{absent}'.lstrip('.')} must be given"
    if error.validator == "type":
        kinds = wanted if isinstance(wanted, str) else " or ".join(wanted)
        return f"{name or 'the arguments'} must be of type {kinds}"
    return f"the argument {name} is outside its limits"


def _schema(limit: Limit) -> dict[str, Any]:
    """A JSON Schema keyword ignores a value of another type, so each limit also fixes the type."""
    parts: list[dict[str, Any]] = []
    if limit.type:
        parts.append({"type": limit.type})
    if limit.one_of is not None:
        parts.append({"enum": list(limit.one_of)})
    for keyword, bound in (("minimum", limit.min), ("maximum", limit.max)):
        if bound is not None:
            parts.append({"type": "number", keyword: bound})
    if (most := limit.max_length) is not None:
        parts.append({"type": ["string", "array"], "maxLength": most, "maxItems": most})
    for keyword in _TEXT_TESTS:
        if (allowed := getattr(limit, keyword)) is not None:
            parts.append({"type": "string", keyword: allowed})
    if limit.each:
        parts.append({"type": "array", "items": _schema(limit.each)})
    if limit.fields is not None:
        parts.append(_object_schema(limit.fields))
    return parts[0] if len(parts) == 1 else {"allOf": parts}


def _object_schema(fields: dict[str, Limit]) -> dict[str, Any]:
    named = {name: limit for name, limit in fields.items() if name != ANY_OTHER}
    schema = {
        "type": "object",
        "not": {"required": [TAGGED]},  # it stands for a value whose real members are out of sight
        "required": [name for name, limit in named.items() if not limit.optional],
        "properties": {name: _schema(limit) for name, limit in named.items()},
    }
    if ANY_OTHER in fields:
        return schema | {"additionalProperties": _schema(fields[ANY_OTHER])}
    return schema | {"propertyNames": {"enum": list(named)}}


def _uri_among(uri: str, patterns: tuple[str, ...]) -> bool:
    """A pattern is a whole URI, or a prefix followed by `*`."""
    prefixes = [pattern[:-1] for pattern in patterns if pattern.endswith("*")]
    tail = uri.partition("://")[2] or uri
    return uri in patterns or (uri.startswith(tuple(prefixes)) and not is_odd_path(tail))


@cache
def _validator_class() -> Any:
    from jsonschema import Draft202012Validator, ValidationError, validators

    def keyword(test: Callable[[str, Any], bool]) -> Any:
        def check(_: Any, allowed: Any, value: Any, __: Any) -> Iterator[ValidationError]:
            # A lone surrogate is no text that a tool and we would read alike.
            if isinstance(value, str) and not (is_unicode(value) and test(value, allowed)):
                yield ValidationError("outside its limits")

        return check

    keywords = {name: keyword(test) for name, test in _TEXT_TESTS.items()}
    return validators.extend(Draft202012Validator, keywords)  # type: ignore[no-untyped-call]
