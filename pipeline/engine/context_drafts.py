"""Guessing that a reply goes on as its latest tokens did when they last occurred."""

from collections.abc import Iterator

_LENGTHS = (4, 2, 1)
"""Of the runs of tokens that are indexed."""
_LONG = 32
"""A longer match is no surer than this."""
_CHANCES = [length**1.7 / (5.5 + length**1.7) for length in range(_LONG + 1)]
"""That the token after a match of each length is right, fitted to SmolLM2's replies."""
LEARNING_RATE = 0.08


class ContextIndex:
    """Follows a growing list of tokens, in constant time for each.

    Its first guess is scored at every token, drafted or not. So it learns that this reply's
    matches mislead, or have stopped misleading, without spending a row on them.
    """

    def __init__(self, tokens: list[int]) -> None:
        self._tokens, self._seen = tokens, len(tokens)
        self._after: dict[tuple[int, ...], int] = {}  # where each run's last occurrence ends
        for length in _LENGTHS:
            runs = zip(*(tokens[start:] for start in range(length)), strict=False)
            self._after.update(zip(runs, range(length, len(tokens)), strict=False))
        self._source = self._length = 0  # the guess is `tokens[source]`, after a match this long
        self._chances = _CHANCES.copy()
        self._look_up()

    def guesses(self) -> Iterator[tuple[int, float]]:
        """The next tokens without end, each with its chance if those before it are right."""
        while self._seen < len(self._tokens):
            self._follow()
        tokens, source, length = self._tokens, self._source, self._length
        while length:
            yield tokens[source], self._chances[length]
            source = source + 1 if source + 1 < len(tokens) else self._source
            length = min(length + 1, _LONG)

    def _follow(self) -> None:
        if self._length:
            hit = self._tokens[self._source] == self._tokens[self._seen]
            self._chances[self._length] += LEARNING_RATE * (hit - self._chances[self._length])
            self._source, self._length = self._source + 1, min(self._length + 1, _LONG) * hit
        self._seen += 1
        self._look_up()

    def _look_up(self) -> None:
        """Index the runs that end here, and move to a longer match if one of them has it."""
        tokens, end = self._tokens, self._seen
        for length in _LENGTHS:
            if length > end:
                continue
            run = tuple(tokens[end - length : end])
            if length > self._length and (source := self._after.get(run)):
                most = min(source, _LONG)
                while length < most and tokens[source - length - 1] == tokens[end - length - 1]:
                    length += 1
                self._source, self._length = source, length
            self._after[run] = end
