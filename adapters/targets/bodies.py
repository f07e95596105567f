"""A request's body, written as its Content-Type header says."""

import json
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote_plus, urlencode
from uuid import uuid4
from xml.sax.saxutils import escape

from sakshi.adapters.targets.placeholders import fill, fill_text
from sakshi.pipeline.errors import UsageError

_FORM, _MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"


def check_body(template: Any, headers: Mapping[str, str], key: str) -> None:
    kind = _content_type(headers)
    as_json, as_form = "json" in kind or not kind, kind in (_FORM, _MULTIPART)
    if isinstance(template, str) and (as_json or kind == _MULTIPART):
        raise UsageError(
            f'{key}.body must be a mapping, such as {{message: "{{{{prompt}}}}"}}. '
            "To send it as text, give a Content-Type header such as text/plain."
        )
    if as_form and not isinstance(template, dict | str | None):
        raise UsageError(f"{key}.body must be a mapping, since it is sent as a form.")


def written_body(
    template: Any, headers: dict[str, str], values: Mapping[str, Any]
) -> tuple[Any, dict[str, str]]:
    """Bytes, or else a value to be sent as JSON, and the headers that go with it."""
    kind = _content_type(headers)
    if isinstance(template, str):
        quote = _quoted if kind == _FORM else _in_xml if "xml" in kind else str
        return fill_text(template, values, quote).encode(errors="replace"), headers
    body = fill(template, values)
    if not isinstance(body, dict) or kind not in (_FORM, _MULTIPART):
        return body, headers
    fields = [(name, _as_text(item)) for name, value in body.items() for item in _each(value)]
    if kind == _FORM:
        return urlencode(fields, errors="replace").encode(), headers
    boundary = uuid4().hex
    parts = [
        f"--{boundary}\r\nContent-Disposition: form-data; name={json.dumps(name)}\r\n\r\n{text}\r\n"
        for name, text in fields
    ]
    data = "".join([*parts, f"--{boundary}--\r\n"]).encode(errors="replace")
    return data, without_content_type(headers) | {
        "Content-Type": f"{_MULTIPART}; boundary={boundary}"
    }


def without_content_type(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: text for name, text in headers.items() if name.lower() != "content-type"}


def _content_type(headers: Mapping[str, str]) -> str:
    named = (text for name, text in headers.items() if name.lower() == "content-type")
    return next(named, "").partition(";")[0].strip().lower()


def _each(value: Any) -> list[Any]:
    """A list of plain values repeats its field, as a form does."""
    plain = isinstance(value, list) and not any(isinstance(item, dict | list) for item in value)
    return value if plain else [value]


def _as_text(value: Any) -> str:
    return "" if value is None else value if isinstance(value, str) else json.dumps(value)


def _quoted(text: str) -> str:
    return quote_plus(text, errors="replace")


def _in_xml(text: str) -> str:
    return escape(text, {'"': "&quot;", "'": "&apos;"})
