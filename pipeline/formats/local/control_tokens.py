"""Keeping a stranger's text from spelling a control token (specs/local-replies.md, 3.3).

A mark goes after each `<` and `[` in the request's strings. The template copies the marks with the
text, so its output shows which brackets are not its own. The prompt is cut after each one that
starts a control token, and the stretches are encoded apart. Other marks are simply removed.
"""

import re
from collections.abc import Iterable
from typing import Any

from sakshi.pipeline.errors import ModelError

_MARKS = range(0x20000, 0x2A6D7)
"""Rare ideographs. Neither `tojson`, `repr`, `trim` nor a change of case alters one."""
_BRACKETED = re.compile(r"<[^<>]+>|\[[^][]+\]")


def control_tokens(added: Iterable[str], spelled: str) -> frozenset[str]:
    """Some models also add tokens for ordinary text, such as `<table>`."""
    return frozenset(
        token
        for token in added
        if _BRACKETED.fullmatch(token) and ("|" in token or "\uff5c" in token or token in spelled)
    )


class Guard:
    """For one prompt. `everything` holds each character that its template could write."""

    def __init__(self, controls: frozenset[str], everything: str) -> None:
        used = set(everything)
        self._mark = next((chr(code) for code in _MARKS if chr(code) not in used), "")
        if not self._mark:
            raise ModelError("The request uses every character of CJK Extension B. Leave one out.")
        self._controls, self._lengths = controls, set(map(len, controls))
        self._insides = {token[1:-1] for token in controls if token[0] == "<"}

    def marked(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self.marked(key): self.marked(each) for key, each in value.items()}
        if isinstance(value, list):
            return [self.marked(each) for each in value]
        if not isinstance(value, str):
            return value
        # A template may put a schema's key between brackets of its own.
        inside = value.partition(">")[0]
        cut = len(inside) if inside in self._insides else 0
        text = value[:cut] + self._mark * bool(cut) + value[cut:]
        return text.replace("<", "<" + self._mark).replace("[", "[" + self._mark)

    def stretches(self, rendered: str) -> list[str]:
        *parts, last = rendered.split(self._mark)
        text, cuts, at = "".join(parts) + last, [0], 0
        longest = max(self._lengths, default=0)
        for part in parts:
            at += len(part)
            starting = _BRACKETED.match(text, max(at - 1, 0), at + longest)
            if (starting and starting[0] in self._controls) or (
                text.startswith(">", at)
                and any(text[max(at + 1 - n, 0) : at + 1] in self._controls for n in self._lengths)
            ):
                cuts.append(at)
        return [text[start:end] for start, end in zip(cuts, [*cuts[1:], len(text)], strict=True)]
