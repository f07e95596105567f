"""Recognising what models and tools wrote, when it comes back in the user's role."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

MAX_PASSAGES = 200_000
PASSAGE = 32  # characters, from which a model's text is recognised within another
RESULTS_PASSAGE = 64  # a tool's shorter lines are often what users say too, as in an FAQ
_START = re.compile(r"\b[^\W\d_]")


class Output(NamedTuple):
    text: str
    called: frozenset[str]  # by its conversation, when it was written
    is_answer: bool = False  # whether it is all of a reply


class Outputs:
    """What models and tools wrote, which an agent may hand to a model as a prompt.

    A sub-agent's task, a plan's step, a summary and a pasted result all come back in the user's
    role. A passage is kept as a hash, under the hash of its first characters.
    """

    def __init__(self) -> None:
        self._passages: dict[int, dict[tuple[int, int], Output]] = {}
        self._size = 0

    def wrote(self, client: str, output: Output, given: str, least: int = PASSAGE) -> None:
        """What only repeats the words that the model was `given` is not its own."""
        whole = _from_first_word(output.text)
        lines = (line for text in texts_in(output.text) for line in (text, *text.splitlines()))
        for text in dict.fromkeys([whole, *map(_from_first_word, lines)]):
            if len(text) >= least and " " in text and text not in given:
                is_answer = output.is_answer and text == whole
                self._keep(client, text, Output("", output.called, is_answer))

    def _keep(self, client: str, text: str, new: Output) -> None:
        start = hash((client, text[:PASSAGE]))
        alike = self._passages[start] = self._passages.pop(start, {})
        old = alike.pop(key := (len(text), hash(text)), None)
        self._size += old is None
        called = new.called | old.called if old and old.called != new.called else new.called
        alike[key] = Output("", called, new.is_answer or bool(old and old.is_answer))
        while self._size > MAX_PASSAGES:
            self._size -= len(self._passages.pop(next(iter(self._passages))))

    def within(self, client: str, text: str) -> list[Output]:
        """The longest first."""
        found = []
        for word in _START.finditer(text) if self._passages else ():
            at = word.start()
            if alike := self._passages.get(hash((client, text[at : at + PASSAGE]))):
                for size in {size for size, _ in alike}:
                    if known := alike.get((size, hash(passage := text[at : at + size]))):
                        found.append(known._replace(text=passage))
        return sorted(set(found), key=lambda each: (-len(each.text), each.text))


def _from_first_word(text: str) -> str:
    """Without a list's bullet or number."""
    return text[word.start() :].rstrip() if (word := _START.search(text)) else ""


def texts_in(text: str) -> list[str]:
    with suppress(ValueError, RecursionError):
        return list(_strings(json.loads(text)))
    return [text]


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    for item in value.values() if isinstance(value, dict) else value if type(value) is list else ():
        yield from _strings(item)
