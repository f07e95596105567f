"""Grammars as token masks (specs/arithmetic.md, 7.4). llguidance is imported on first use."""

import json
import os
import subprocess
import sys
import threading
from collections import deque
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from sakshi.adapters.models.chat import Chat
from sakshi.adapters.models.machine_code import ieee_floats
from sakshi.pipeline.engine.schemas import GrammarError, vetted
from sakshi.pipeline.errors import NoAnswerError

if TYPE_CHECKING:
    from llguidance import LLMatcher, LLTokenizer

_RECENT = 16
"""The grammars that are kept although no job uses them."""


@cache
def library_version() -> str:
    from importlib import metadata

    return f"llguidance {metadata.version('llguidance')}"


@dataclass(eq=False)
class _Compiled:
    start: "LLMatcher"
    """It is only copied: what a matcher has cached changes when it meets a limit."""


class Grammars:
    """One model's compiled grammars, for any thread."""

    def __init__(self, chat: Chat) -> None:
        self._chat, self._lock, self._building = chat, threading.Lock(), threading.Lock()
        self._table: LLTokenizer | None = None
        self._compiled: WeakValueDictionary[str, _Compiled] = WeakValueDictionary()
        self._recent: deque[_Compiled] = deque(maxlen=_RECENT)

    def matcher(self, grammar: str) -> "_Matcher":
        if (compiled := self._compiled.get(grammar)) is None:
            with ieee_floats():  # a schema's numbers are floats
                compiled = self._compile(vetted(grammar))
        with self._lock:
            compiled = self._compiled.setdefault(grammar, compiled)
            if compiled in self._recent:
                self._recent.remove(compiled)
            self._recent.append(compiled)
        return _Matcher(compiled, self._chat.vocabulary)

    def _compile(self, grammar: str) -> _Compiled:
        from sakshi.adapters.models.grammar_compiler import compile_grammar, token_table

        self._try(grammar)
        chat = self._chat
        with self._building:
            if self._table is None:
                pieces = [chat.tokenizer.piece(token) for token in range(chat.vocabulary)]
                self._table = token_table(pieces, chat.special_tokens, sorted(chat.stop_tokens))
        if (start := compile_grammar(self._table, grammar)).is_error():
            raise GrammarError(f"The grammar or schema is refused: {_reason(start)}.")
        return _Compiled(start)

    def _try(self, grammar: str) -> None:
        """This refusal could depend on the machine, so it is no `GrammarError`."""
        from sakshi.adapters.models import grammar_compiler as compiler

        special = [(token, name.hex()) for token, name in self._chat.special_tokens.items()]
        try:
            subprocess.run(
                [sys.executable, "-P", compiler.__file__],
                input=json.dumps([grammar, self._chat.vocabulary, special]).encode(),
                capture_output=True,
                check=True,
                # Windows has no timer of processor time, so this allows for a busy machine.
                timeout=10 * compiler.SECONDS if sys.platform == "win32" else None,
                start_new_session=True,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            )
        except OSError as error:
            raise NoAnswerError(f"Cannot start the grammar's compiler ({error}).") from None
        except subprocess.SubprocessError:
            raise NoAnswerError(
                f"The grammar or schema is nested too deeply, or needs over {compiler.SECONDS} s "
                f"or {compiler.BYTES >> 20} MiB to compile. Make it simpler."
            ) from None


class _Matcher:
    def __init__(self, compiled: _Compiled, vocabulary: int) -> None:
        self._compiled, self._vocabulary = compiled, vocabulary

    @cached_property
    def _own(self) -> "LLMatcher":
        return self._compiled.start.deep_copy()

    def mask(self) -> bytes:
        mask = self._own.compute_bitmask()
        return bytes(-(-self._vocabulary // 32) * 4) if self._own.is_error() else mask

    def add(self, token: int) -> bool:
        return self._own.consume_token(token) and self._own.is_stopped()

    def fault(self) -> str | None:
        return _reason(self._own) if self._own.is_error() else None

    def forced(self) -> bytes:
        return self._own.compute_ff_bytes().partition(b"\xff")[0]  # up to any special token


def _reason(matcher: "LLMatcher") -> str:
    """The library's message, without its listing of the grammar."""
    said = matcher.get_error().partition("<non-verbose/>")[0].partition(" | ")[0]
    if said.startswith("NoExtension"):
        return "no text can match it"
    lines = [line.strip() for line in said.splitlines() if not line.strip().isdigit()]
    return " ".join(lines)[:400].rstrip(". ")
