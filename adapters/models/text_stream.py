"""A reply's text as its tokens arrive."""

import codecs
from collections.abc import Iterable

from sakshi.adapters.models.chat import Chat


class TextStream:
    """What `add` and `finish` return, joined, is `Chat.decode` of all the tokens."""

    def __init__(self, chat: Chat) -> None:
        self._chat, self._tokenizer = chat, chat.tokenizer
        self._characters = codecs.getincrementaldecoder("utf-8")("replace")
        self._first = True
        self._stop: list[int] = []
        """A stop token, which has text only if another token follows."""
        self._run: list[int] = []
        """Byte tokens that a later one could still spoil."""

    def add(self, tokens: Iterable[int]) -> str:
        """The new whole characters."""
        self._chat.check(tokens := [*self._stop, *tokens])
        self._stop = [tokens.pop()] if tokens and tokens[-1] in self._chat.stop_tokens else []
        return "".join(map(self._add, tokens))

    def finish(self) -> str:
        return self._end_run() + self._characters.decode(b"", final=True)

    def _add(self, token: int) -> str:
        if not self._tokenizer.piece(token):
            return ""
        if self._tokenizer.in_run(token):
            self._run.append(token)
            return ""
        before = self._end_run()
        piece, self._first = self._tokenizer.piece(token, self._first), False
        return before + self._characters.decode(piece)

    def _end_run(self) -> str:
        if not self._run:
            return ""
        run, first, self._run, self._first = self._run, self._first, [], False
        if first:
            return self._tokenizer.text(run)
        try:
            return b"".join(map(self._tokenizer.piece, run)).decode()
        except UnicodeError:
            return "\ufffd" * len(run)
