"""Compiling a grammar with llguidance.

Some grammars overflow the library's stack, or fill the memory. So this file first runs as a script
that tries one, and the system bounds it. It imports nothing of sakshi, so that it starts quickly.
"""

import json
import signal
import sys
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper

SECONDS = 2
"""Of processor time, so that a busy machine changes nothing."""
BYTES = 2**28
_STACK = 2**19
"""Less than any thread has that may compile the grammar afterwards."""
_LIMITS = LLParserLimits(
    max_items_in_row=2000,
    initial_lexer_fuel=1_000_000,
    step_lexer_fuel=200_000,
    step_max_items=50_000,
    max_lexer_states=250_000,
    max_grammar_size=500_000,
    verbose_errors=False,
)
"""Each counts steps, so a reply meets it at the same token on every machine."""
_SPECIAL = b"\xff"
"""No UTF-8 holds this byte. The library takes it for the mark of a special token."""


class _Tokens:
    bos_token_id = None

    def __init__(self, tokens: Sequence[bytes], stop: int) -> None:
        self.tokens, self.eos_token_id = tokens, stop

    def __call__(self, text: bytes) -> list[int]:
        """Only forcing, which is off, would encode a text."""
        return []


def token_table(
    pieces: Sequence[bytes], special: Mapping[int, bytes], stops: Sequence[int]
) -> LLTokenizer:
    tokens = [b"" if _SPECIAL in piece else piece for piece in pieces]
    for token, name in special.items():
        tokens[token] = _SPECIAL + name
    if not stops:  # the library needs one, so it gets one that the model cannot choose
        stops, tokens = [len(tokens)], [*tokens, _SPECIAL]
    return LLTokenizer(TokenizerWrapper(_Tokens(tokens, stops[0])), eos_token=list(stops))


def compile_grammar(table: LLTokenizer, grammar: str) -> LLMatcher:
    matcher = LLMatcher(table, LLMatcher.grammar_from_lark(grammar), log_level=0, limits=_LIMITS)
    matcher.compute_bitmask()  # which finds the grammars that allow nothing
    return matcher


def _try() -> None:
    grammar, vocabulary, special = json.load(sys.stdin.buffer)
    pieces = [bytes([token]) for token in range(256)] + [b""] * vocabulary
    names = {256 + token: bytes.fromhex(name) for token, name in special}
    table = token_table(pieces, names, [])
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(ValueError, OSError):  # the limit is lower already, or macOS refuses any
            resource.setrlimit(resource.RLIMIT_DATA, (BYTES, BYTES))
        signal.setitimer(signal.ITIMER_PROF, SECONDS)  # its signal ends the process
    threading.stack_size(_STACK)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(compile_grammar, table, grammar).result()


if __name__ == "__main__":
    _try()
