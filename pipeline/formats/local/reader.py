"""Reading a reply's reasoning, text and calls as it is written (specs/local-replies.md, 4).

What `add` gives is certain: it holds back white space, and whatever may become a marker or a stop
sequence. From the first call on it holds back everything, since the calls stand or fall together.
The result does not depend on how the text was cut into pieces.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from sakshi.pipeline.formats.apis.values import Json
from sakshi.pipeline.formats.local.calls import Call, read_calls
from sakshi.pipeline.formats.local.styles import HARMONY, SPACE, Block, Style


class Piece(NamedTuple):
    reasoning: str
    text: str


class Read(NamedTuple):
    reasoning: str
    text: str
    calls: list[Call]
    unparsed_call: bool  # whether the text ends with what began as a call
    stop: str | None  # the stop sequence that ended it


class _Markers:
    """Finds the first of some texts, and the longest of those that start there."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._texts = sorted(texts, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, self._texts)) or "(?!)")

    def find(self, text: str, start: int, *, is_whole: bool) -> tuple[int, str]:
        """Where it is, and which. With none, how far the text is sure to have none."""
        sure = len(text) if is_whole else _unfinished(text, start, self._texts)
        found = self._pattern.search(text, start)
        return (found.start(), found[0]) if found and found.start() < sure else (sure, "")


def _unfinished(text: str, start: int, markers: Iterable[str]) -> int:
    """The first place from which the rest of a text could grow into a marker."""
    first = len(text)
    for marker in markers:
        at = text.find(marker[0], max(start, len(text) - len(marker) + 1), first)
        while at >= 0 and not marker.startswith(text[at:]):
            at = text.find(marker[0], at + 1, first)
        first = first if at < 0 else at
    return first


class _Stops:
    """Passes text on, up to the stop sequence that ends first."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops, self._held = stops, ""
        self.found: str | None = None

    def add(self, more: str, *, is_whole: bool) -> str:
        if self.found is not None:
            return ""
        text = self._held + more
        if ends := [(at + len(s), at, s) for s in self._stops if (at := text.find(s)) >= 0]:
            _, sure, self.found = min(ends)
        else:
            sure = len(text) if is_whole else _unfinished(text, 0, self._stops)
        self._held = text[sure:]
        return text[:sure]


class _Output:
    """Joins stretches with a line break. White space beside a marker is dropped."""

    def __init__(self) -> None:
        self.pieces: list[str] = []
        self._spaces: list[str] = []
        self._after_marker = False

    def add(self, text: str) -> None:
        if self._after_marker:
            text = text.lstrip(SPACE)
            self._after_marker = not text
        if words := text.rstrip(SPACE):
            self.pieces.append("".join(self._spaces) + words)
            self._spaces = []
        self._spaces.append(text[len(words) :])

    def marker(self) -> None:
        self._spaces, self._after_marker = ["\n"] * bool(self.pieces), True

    def end(self) -> str:
        return "".join(self.pieces if self._after_marker else self.pieces + self._spaces)


class Reader:
    def __init__(
        self,
        style: Style,
        opened: str = "",
        schemas: Mapping[str, Json] | None = None,
        stops: Sequence[str] = (),
        *,
        is_json: bool = False,
    ) -> None:
        """Calls are read only with the tools' `schemas`. A JSON text has no markers in it."""
        self._style, self._schemas, self._stops = style, schemas, _Stops(stops)
        self._blocks = {block.opener: block for block in style.blocks}
        calls = style.calls if schemas or style.calls is HARMONY else None
        openers = calls.openers if calls else ()
        self._leading = _Markers([*self._blocks, *openers])
        self._later = _Markers(() if is_json or (calls and calls.leading) else openers)
        self._closers = {block: _Markers([block.closer]) for block in style.blocks}
        self._outputs = {"reasoning": _Output(), "text": _Output()}
        self._opened, self._held, self._has_text = opened, opened, False
        self._block: Block | None = None
        self._from_first_call: list[str] | None = None

    def add(self, more: str) -> Piece:
        before = [len(output.pieces) for output in self._outputs.values()]
        self._read(more, is_whole=False)
        new = zip(self._outputs.values(), before, strict=True)
        return Piece(*("".join(output.pieces[count:]) for output, count in new))

    def finish(self, more: str = "") -> Read:
        self._read(more, is_whole=True)
        reasoning, text = self._outputs.values()
        calls, rest = list[Call](), "".join(self._from_first_call or ())
        if rest:
            try:
                if not self._schemas:
                    raise ValueError("no tool may be called")
                calls, following = read_calls(self._style, rest, self._schemas)
            except ValueError:
                text.add(rest := rest.removeprefix(self._opened))
            else:
                for words in following:
                    text.marker()
                    text.add(words)
        unparsed = bool(rest and self._schemas and not calls)
        return Read(reasoning.end(), text.end(), calls, unparsed, self._stops.found)

    def _read(self, more: str, *, is_whole: bool) -> None:
        text, at = self._held + self._stops.add(more, is_whole=is_whole), 0
        while self._from_first_call is None:
            output = self._outputs[self._block.holds if self._block else "text"]
            is_leading = not (self._block or self._has_text)
            markers = self._leading if is_leading else self._later
            markers = self._closers[self._block] if self._block else markers
            end, marker = markers.find(text, at, is_whole=is_whole)
            if is_leading and text[at:end].strip(SPACE):
                self._has_text = True
                continue
            output.add(text[at:end])
            if not marker:
                self._held = text[end:]
                return
            if self._block or marker in self._blocks:
                self._block, at = None if self._block else self._blocks[marker], end + len(marker)
                for each in self._outputs.values():
                    each.marker()
            else:
                self._from_first_call, at = [], end
        self._from_first_call.append(text[at:])
        self._held = ""
