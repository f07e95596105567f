"""Grammars as token masks, by llguidance (specs/arithmetic.md, 7.4)."""

import threading
from functools import cache, lru_cache
from importlib import metadata
from typing import TYPE_CHECKING

from sakshi.adapters.models.chat import Chat
from sakshi.pipeline.engine.reply import GrammarError

if TYPE_CHECKING:
    from llguidance import LLMatcher, LLTokenizer


@cache
def library_version() -> str:
    return f"llguidance {metadata.version('llguidance')}"


class Grammars:
    """One model's compiled grammars, for any thread."""

    def __init__(self, chat: Chat) -> None:
        self._chat, self._lock = chat, threading.Lock()
        self._table: LLTokenizer | None = None
        self._compiled = lru_cache(64)(self._compile)

    def matcher(self, grammar: str) -> "_Matcher":
        return _Matcher(self._compiled(grammar).deep_copy())

    def _compile(self, grammar: str) -> "LLMatcher":
        import llguidance

        with self._lock:
            if self._table is None:
                tokens = llguidance.TokenizerWrapper(_Tokens(self._chat))
                self._table = llguidance.LLTokenizer(tokens)
        grammar += '\n%llguidance {"no_forcing": true}'
        source = llguidance.LLMatcher.grammar_from_lark(grammar)
        matcher = llguidance.LLMatcher(self._table, source, log_level=0)
        if matcher.is_error():
            raise GrammarError(f"The grammar is refused: {matcher.get_error()}")
        return matcher


class _Tokens:
    bos_token_id = None

    def __init__(self, chat: Chat) -> None:
        special = chat.special_tokens
        self.tokens = [
            b"\xff" + special[n] if n in special else chat.tokenizer.piece(n)
            for n in range(chat.vocabulary)
        ]
        self.eos_token_id = min(chat.stop_tokens)

    def __call__(self, text: bytes) -> list[int]:
        return []


class _Matcher:
    def __init__(self, matcher: "LLMatcher") -> None:
        self._matcher = matcher

    def mask(self) -> bytes:
        return self._matcher.compute_bitmask()

    def add(self, token: int) -> bool:
        return self._matcher.consume_token(token) and self._matcher.is_stopped()

    def fault(self) -> str | None:
        return self._matcher.get_error() or None
