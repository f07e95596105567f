"""Every value in an answer's JSON, gathered by its path across all the events of a stream."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from sakshi.pipeline.formats.responses.framing import MAX_DEPTH, Chunk, parse_json

_MAX_PATH = 200  # characters; the fields below a longer path are gathered under its start
_MAX_NESTED = 4  # JSON in a string in JSON
_MIN_TOKENS = 4
_NUMBERED = ("choices", "candidates")


def index_of(choice: dict[str, Any], position: int) -> int:
    return index if type(index := choice.get("index")) is int else position


@dataclass(slots=True)
class Field:
    """The values at one path, and for each the number of the event that held it."""

    name: str
    events: list[int]
    values: list[str | int | float | bool]


class Fields:
    """A path reads like `choices[0].delta.content`.

    The items of a list share a path, unless they are a model's choices, which use `index`. So
    do the members of an object that are keyed by numbers, as vLLM keys a prompt's tokens.
    Each column of a list of tuples, such as `[word, start, end]`, has a path of its own.
    """

    def __init__(self, events: Sequence[Chunk]) -> None:
        self.events = events
        self.by_path: dict[str, Field] = {}
        self.keys: dict[str, None] = {}
        self.spelled: list[str] = []  # by tokens that have no path in common
        for number, event in enumerate(events):
            structured = isinstance(event.value, dict | list | str)
            self._add(event.value if structured else event.data, "", "", number, 0, 0)

    def named(self, *names: str) -> Iterator[tuple[str, Field]]:
        """The fields with one of these names, at any depth but not inside a string."""
        for path, field in self.by_path.items():
            if field.name in names and "(json)" not in path:
                yield path, field

    def path_of(self, event: int, text: str) -> str:
        """Where this event holds a text, or "" if it is nowhere whole."""
        for path, field in self.by_path.items():
            start, end = bisect_left(field.events, event), bisect_right(field.events, event)
            if text in field.values[start:end]:
                return path
        return ""

    def _spell(self, tokens: list[Any]) -> None:
        if all(isinstance(each, str) for each in tokens) and any(t[:1] == " " for t in tokens):
            self.spelled.append("".join(tokens))

    def _add(self, value: Any, path: str, name: str, event: int, depth: int, nested: int) -> None:
        if isinstance(value, dict):
            parent, keys = f"{path}." if path else "", self.keys
            if len(value) >= _MIN_TOKENS:
                self._spell(list(value.values()))
            for key, item in value.items():
                keys[key] = None
                if item is not None:
                    inner = parent + ("#" if key.isdigit() else key)
                    self._add(item, inner[:_MAX_PATH], key, event, depth + 1, nested)
        elif isinstance(value, list):
            shared = f"{path}[]"[:_MAX_PATH]
            is_row = path.endswith("[]") and len(value) < 9 and len(set(map(type, value))) > 1
            if len(value) >= _MIN_TOKENS:  # as in `top_logprobs`, where the tokens are keys
                self._spell([next(iter(item), "") for item in value if isinstance(item, dict)])
            for position, item in enumerate(value):
                if item or item == 0:
                    inner = f"{path}[{position}]"[:_MAX_PATH] if is_row else shared
                    if name in _NUMBERED and isinstance(item, dict):
                        inner = f"{path}[{index_of(item, position)}]"[:_MAX_PATH]
                    self._add(item, inner, name, event, depth + 1, nested)
        elif value != "":
            if field := self.by_path.get(path):
                field.events.append(event)
                field.values.append(value)
            else:
                self.by_path[path] = Field(name, [event], [value])
            quoted = isinstance(value, str) and value.startswith(('{"', '["', "[{", '"'))
            if (
                quoted
                and nested < _MAX_NESTED
                and depth < MAX_DEPTH
                and (held := parse_json(value))
            ):
                self._add(held, f"{path}(json)"[:_MAX_PATH], "", event, depth + 1, nested + 1)
