"""Guessing the tokens that will spell the text that a reply's grammar forces.

The model may still spell that text in other tokens, so these are guesses like any other.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Protocol

from sakshi.pipeline.engine.context_drafts import LEARNING_RATE
from sakshi.pipeline.engine.reply import ActiveReply, Matcher
from sakshi.pipeline.errors import ModelError

_MOST_BYTES = 256
"""That are encoded at once."""


class Encoder(Protocol):
    def ids(self, text: str) -> Sequence[int]: ...

    def piece(self, token: int) -> bytes: ...


class ForcedText:
    """Follows a reply with a matcher of its own, so that asking cannot change the reply's masks."""

    def __init__(self, reply: ActiveReply, matcher: Matcher, encoder: Encoder, size: int) -> None:
        self._chosen, self._matcher, self._encoder = reply.chosen, matcher, encoder
        self._vocabulary, self._seen = size, 0
        self._forced, self._guessed = b"", list[int]()
        self._chances = [0.85, 0.5]  # the last token often takes in some of what comes next

    def guesses(self) -> Iterator[tuple[int, float]]:
        """The next tokens, each with its chance if those before it are right."""
        for token in self._chosen[self._seen :]:
            self._follow(token)
        self._seen = len(self._chosen)
        self._forced = self._forced or self._matcher.forced()
        if self._forced and not self._guessed:
            self._guessed = self._spell(self._forced[:_MOST_BYTES].decode(errors="ignore"))
        for place, token in enumerate(self._guessed, 1):
            yield token, self._chances[place == len(self._guessed)]

    def _follow(self, token: int) -> None:
        self._matcher.add(token)
        self._forced = self._forced[len(self._encoder.piece(token)) :]
        if self._guessed:
            hit, last = self._guessed[0] == token, len(self._guessed) == 1
            self._chances[last] += LEARNING_RATE * (hit - self._chances[last])
            self._guessed = self._guessed[1:] if hit else []

    def _spell(self, text: str) -> list[int]:
        """SentencePiece puts a space before a text, but not after a line break."""
        with suppress(ModelError):
            for before in ("", "\n"):
                tokens = self._encoder.ids(before + text)[len(self._encoder.ids(before)) :]
                known = all(token < self._vocabulary for token in tokens)
                if known and b"".join(map(self._encoder.piece, tokens)) == text.encode():
                    return list(tokens)
        return []
