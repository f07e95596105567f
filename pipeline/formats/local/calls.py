"""Parsing a reply's tool calls, in one pass (specs/local-replies.md, 5)."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from sakshi.pipeline.formats.apis.values import Json, dump
from sakshi.pipeline.formats.local import styles
from sakshi.pipeline.formats.local.schemas import TYPES, members, types_of
from sakshi.pipeline.formats.local.styles import SPACE, CallStyle, Style
from sakshi.pipeline.strict_json import MAX_DEPTH, once_each, plain_json

QUOTE = '<|"|>'
END_OF_PARAMETER = "</parameter>"
NAME = re.compile(r"[A-Za-z0-9_.:/-]{1,128}")
GEMMA_KEY = re.compile(r"[^ \t\r\n:,<{}\[\]]+")
XML_KEY = re.compile(r"[^<>\n]+")

_SPACES = re.compile(f"[{SPACE}]*")
_JSON_PARTS = re.compile(r'[][{}]|"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_ID = re.compile(r"[A-Za-z0-9]*")
_HARMONY_HEADER = re.compile(
    r"(?: to=(?P<early>{0})<\|channel\|>[a-z]+|<\|channel\|>[a-z]+ to=(?P<late>{0}))"
    r" ?(?:<\|constrain\|>)? ?(?:json|code)?<\|message\|>".format(NAME.pattern + "+")
)
_PYTHON = {"True": "true", "False": "false", "None": "null"}


class Call(NamedTuple):
    name: str
    arguments: Json


class _Cursor:
    """Each method skips white space first, and raises ValueError if what it wants is not there."""

    def __init__(self, text: str, schemas: Mapping[str, Json]) -> None:
        self.text, self.at, self.schemas = text, 0, schemas

    def skip(self) -> None:
        self.match(_SPACES, skip=False)

    def takes(self, literal: str) -> bool:
        self.skip()
        found = self.text.startswith(literal, self.at)
        self.at += found * len(literal)
        return found

    def take(self, literal: str) -> None:
        if not self.takes(literal):
            raise ValueError(f"{literal} is missing")

    def match(self, pattern: re.Pattern[str], *, skip: bool = True) -> re.Match[str]:
        if skip:
            self.skip()
        if (found := pattern.match(self.text, self.at)) is None:
            raise ValueError("something is missing")
        self.at = found.end()
        return found

    def until(self, literal: str) -> str:
        start, end = self.at, self.text.index(literal, self.at)
        self.at = end + len(literal)
        return self.text[start:end]

    def json(self) -> Any:
        """An object or an array."""
        self.skip()
        start, depth = self.at, 0
        if self.text.startswith(("{", "["), start):
            for part in _JSON_PARTS.finditer(self.text, start):
                if not (depth := depth + (part[0] in "{[") - (part[0] in "}]")):
                    self.at = part.end()
                    break
        return plain_json(self.text[start : self.at].encode())


def read_calls(
    style: Style, text: str, schemas: Mapping[str, Json]
) -> tuple[list[Call], list[str]]:
    """The calls in a text that starts with one, and the texts that follow them.

    If any of them does not parse, this raises ValueError, so that no part of a plan is run.
    """
    assert style.calls is not None
    cursor, calls, texts = _Cursor(text, schemas), list[Call](), list[str]()
    opener, parse = style.calls.openers[0], _PARSERS[style.calls]
    while cursor.at < len(text):
        calls += parse(cursor)
        end = text.find(opener, cursor.at)
        texts.append(text[cursor.at : len(text) if end < 0 else end])
        cursor.at += len(texts[-1])
        if any(block.opener in texts[-1] for block in style.blocks):
            raise ValueError("reasoning follows a call")
        if style.calls.between is None and text[cursor.at - len(texts[-1]) :].strip(SPACE):
            raise ValueError("something follows the only call")
    return calls, texts


def _checked(name: Any, arguments: Any) -> Call:
    if not (isinstance(name, str) and NAME.fullmatch(name) and isinstance(arguments, dict)):
        raise ValueError("it is no call")
    return Call(name, plain_json(dump(arguments)))


def _from_objects(value: Any) -> Iterator[Call]:
    for each in value if isinstance(value, list) and value else [value]:
        if not isinstance(each, dict):
            raise ValueError("it is no object")
        given = each.keys() - {"name", "id", "type"}
        if given not in ({"arguments"}, {"parameters"}, set()):
            raise ValueError("it has other members")
        yield _checked(each.get("name"), each[given.pop()] if given else {})


def _objects_between(opener: str, closer: str) -> Callable[[_Cursor], list[Call]]:
    def parse(cursor: _Cursor) -> list[Call]:
        cursor.takes(opener)
        calls = list(_from_objects(cursor.json()))
        if closer:
            cursor.take(closer)
        return calls

    return parse


def _mistral(cursor: _Cursor) -> list[Call]:
    cursor.take("[TOOL_CALLS]")
    name = cursor.match(NAME)[0]
    if cursor.takes("[CALL_ID]"):
        cursor.match(_ID)
    cursor.take("[ARGS]")
    return [_checked(name, cursor.json())]


def _harmony(cursor: _Cursor) -> list[Call]:
    cursor.take(styles.HARMONY_START)
    header = cursor.match(_HARMONY_HEADER, skip=False)
    call = _checked((header["early"] or header["late"]).removeprefix("functions."), cursor.json())
    cursor.takes("<|call|>")
    return [call]


def _xml(cursor: _Cursor) -> list[Call]:
    cursor.take("<tool_call>")
    cursor.take("<function=")
    name, pairs = cursor.match(NAME)[0], list[tuple[str, str]]()
    cursor.take(">")
    while cursor.takes("<parameter="):
        key = cursor.match(XML_KEY, skip=False)[0]
        cursor.take(">")
        pairs.append((key, cursor.until(END_OF_PARAMETER).removeprefix("\n").removesuffix("\n")))
    cursor.take("</function>")
    cursor.take("</tool_call>")
    root = cursor.schemas.get(name, {})
    declared = members(root, "properties")
    typed = {k: _typed(v, types_of(declared.get(k), root)) for k, v in once_each(pairs).items()}
    return [_checked(name, typed)]


def _typed(text: str, types: set[str]) -> Any:
    if types and "string" not in types:
        return _scalar(text)
    with suppress(ValueError):
        kind = TYPES[type(value := _scalar(text))]
        if kind != "string" and (kind in types or not types):
            return value
    return text


def _scalar(text: str) -> Any:
    """JSON, or a constant as Jinja writes it."""
    return plain_json(_PYTHON.get(text.strip(SPACE), text).encode())


def _gemma(cursor: _Cursor) -> list[Call]:
    cursor.take("<|tool_call>call:")
    call = _checked(cursor.match(NAME)[0], _gemma_value(cursor, MAX_DEPTH))
    cursor.take("<tool_call|>")
    return [call]


def _gemma_value(cursor: _Cursor, levels: int) -> Any:
    def each_until(closer: str) -> Iterator[None]:
        if not levels:
            raise ValueError("it is nested too deeply")
        if not cursor.takes(closer):
            yield
            while cursor.takes(","):
                yield
            cursor.take(closer)

    def member() -> tuple[str, Any]:
        key = cursor.until(QUOTE) if cursor.takes(QUOTE) else cursor.match(GEMMA_KEY)[0]
        cursor.take(":")
        return key, _gemma_value(cursor, levels - 1)

    if cursor.takes(QUOTE):
        return cursor.until(QUOTE)
    if cursor.takes("["):
        return [_gemma_value(cursor, levels - 1) for _ in each_until("]")]
    if cursor.takes("{"):
        return once_each([member() for _ in each_until("}")])
    return _scalar(cursor.match(GEMMA_KEY)[0])


_PARSERS: Mapping[CallStyle, Callable[[_Cursor], list[Call]]] = {
    styles.HARMONY: _harmony,
    styles.GEMMA: _gemma,
    styles.XML: _xml,
    styles.HERMES: _objects_between("<tool_call>", "</tool_call>"),
    styles.MISTRAL_IDS: _mistral,
    styles.MISTRAL: _mistral,
    styles.MISTRAL_LIST: _objects_between("[TOOL_CALLS]", ""),
    styles.PHI: _objects_between("<|tool_call|>", "<|/tool_call|>"),
    styles.LLAMA: _objects_between("<|python_tag|>", ""),
}
