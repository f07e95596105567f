"""Writing a grammar in llguidance's Lark."""

import json
import re
from collections.abc import Mapping
from typing import Any

from sakshi.pipeline.engine.jobs import MOST_GRAMMAR_BYTES
from sakshi.pipeline.errors import ModelError

_ANY = "/(?s:.*)/"
_BRACKETED = re.compile(r"(<[^<>]+>|\[[^][]+\])")


class Lark:
    """Each method gives an expression, and keeps the rules that it refers to."""

    def __init__(self, special: Mapping[str, int]) -> None:
        self._special = special
        self._names: dict[str, str] = {}
        self._lines: list[str] = []
        self._room = 16 * MOST_GRAMMAR_BYTES  # a rule that is asked for again is written only once

    def text(self, start: str) -> str:
        return "\n".join([f"start: {start}", *self._lines])

    def name(self) -> str:
        """For a rule that is defined later, and so can refer to itself."""
        name = self._names[f"#{len(self._names)}"] = f"r{len(self._names)}"
        return name

    def define(self, name: str, body: str) -> str:
        self._lines.append(f"{name}: {body}")
        return name

    def rule(self, body: str, prefix: str = "r", options: str = "") -> str:
        self._room -= len(body)
        if self._room < 0:
            raise ModelError("The tools' schemas are too large for a grammar. Offer fewer tools.")
        if (key := f"{prefix}{options}:{body}") not in self._names:
            self._names[key] = f"{prefix}{len(self._names)}"
            self.define(self._names[key] + options, body)
        return self._names[key]

    def literal(self, text: str) -> str:
        """A marker that the model has a token for is written with that token."""
        parts, plain = list[str](), ""
        for part in _BRACKETED.split(text):
            if part in self._special:
                parts += quoted(plain), f"<[{self._special[part]}]>"
            plain = "" if part in self._special else plain + part
        return " ".join(filter(None, [*parts, quoted(plain)]))

    def free(self, *markers: str) -> str:
        """Any text, or none, that does not spell one of these."""
        banned = " | ".join(map(quoted, markers))
        return self.rule(f"/(?s:.+)/ & ~({_ANY} ({banned}) {_ANY})", "T") + "?"

    def until(self, marker: str) -> str:
        """Any text, up to and including the first marker."""
        if marker in self._special:
            return f"{self.free(marker)} {self.literal(marker)}"
        return self.rule(f"{_ANY} {quoted(marker)}", options="[lazy]")

    def json(self, schema: Mapping[str, Any]) -> str:
        return self.rule(f"%json {json.dumps(schema)}")


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f") if text else ""
