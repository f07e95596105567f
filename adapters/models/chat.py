"""Between text and tokens: a model's tokenizer, chat template and stop tokens."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import tokenizers

from sakshi.adapters.models.template import ChatTemplate
from sakshi.pipeline.errors import ModelError
from sakshi.pipeline.formats.local.control_tokens import control_tokens
from sakshi.pipeline.formats.local.styles import Style, style_of

BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")
_VISIBLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTE_OF = {chr(byte): byte for byte in _VISIBLE} | {
    chr(256 + n): byte for n, byte in enumerate(sorted(set(range(256)) - set(_VISIBLE)))
}
"""Byte pair vocabularies write each byte as a visible character."""


class Tokenizer(Protocol):
    """Special tokens are read from the text and written to it. None is added."""

    def ids(self, text: str) -> Sequence[int]: ...

    def text(self, ids: Sequence[int]) -> str: ...

    def piece(self, token: int, first: bool = False) -> bytes:
        """The bytes that a token adds to a reply. The `first` to add any may lose a space."""

    def in_run(self, token: int) -> bool:
        """Whether it is a byte that `text` loses if those beside it are not valid UTF-8."""

    @property
    def added(self) -> Sequence[int]:
        """The tokens that are cut out of a text before the rest is encoded."""


class LibraryTokenizer:
    """A `tokenizer.json`. One that the library refuses is a ValueError."""

    def __init__(self, definition: str) -> None:
        self.compiled = tokenizers.Tokenizer.from_str(definition).compile()

    def ids(self, text: str) -> Sequence[int]:
        try:
            return self.compiled.encode(
                text, add_special_tokens=False, padding=None, truncation=None
            ).ids
        except ValueError as error:
            raise ModelError(f"The model's tokenizer cannot encode the prompt: {error}") from None

    def text(self, ids: Sequence[int]) -> str:
        return self.compiled.decode(list(ids), skip_special_tokens=False)

    def piece(self, token: int, first: bool = False) -> bytes:
        """The library gives only text, so a part of a character is read from the token's name."""
        if "\ufffd" in (alone := self.text([token])):
            word = self.compiled.id_to_token(token) or ""
            if byte := BYTE_TOKEN.fullmatch(word):
                return bytes.fromhex(byte[1])
            if all(character in _BYTE_OF for character in word):
                return bytes(_BYTE_OF[character] for character in word)
        return (alone if first else self.text([token, token])[len(alone) :]).encode()

    def in_run(self, token: int) -> bool:
        word = self.compiled.id_to_token(token) or ""
        return len(self.piece(token)) == 1 and BYTE_TOKEN.fullmatch(word) is not None

    @cached_property
    def added(self) -> Sequence[int]:
        return list(self.compiled.added_tokens)


@dataclass(frozen=True)
class Chat:
    tokenizer: Tokenizer
    template: ChatTemplate
    vocabulary: int
    stop_tokens: frozenset[int]
    digest: bytes
    opening: int | None = None
    """The token that every prompt starts with, whether or not the template writes it."""
    suppressed: frozenset[int] = frozenset()
    """The tokens that are never chosen."""

    def encode(self, messages: Sequence[Mapping[str, str]]) -> tuple[int, ...]:
        return self.encode_apart([self.template.render(messages)])

    def encode_apart(self, stretches: Sequence[str]) -> tuple[int, ...]:
        """A prompt in which no token spans two of the stretches."""
        utf8("".join(stretches), "The prompt")
        ids = tuple(token for text in stretches for token in self.tokenizer.ids(text))
        return ids if self.opening is None or ids[:1] == (self.opening,) else (self.opening, *ids)

    @cached_property
    def special_tokens(self) -> Mapping[int, bytes]:
        """The text of each token that a grammar allows only by name (specs/arithmetic.md, 7.4)."""
        tokens = sorted({*self.tokenizer.added, *self.stop_tokens})
        names = {n: self.tokenizer.piece(n).strip() for n in tokens if n < self.vocabulary}
        return {token: name for token, name in names.items() if name or token in self.stop_tokens}

    @cached_property
    def added(self) -> dict[str, int]:
        """The same tokens, by their text. A stop token that is only white space has none."""
        return {text.decode(errors="replace"): n for n, text in self.special_tokens.items() if text}

    @cached_property
    def style(self) -> Style:
        return style_of(self.template.source)

    @cached_property
    def control_tokens(self) -> frozenset[str]:
        """Those that stay text inside a message."""
        return control_tokens(self.added, self.template.spelled)

    def check(self, tokens: Sequence[int]) -> None:
        if not in_vocabulary(tokens, self.vocabulary):
            raise ModelError(f"A token is outside the vocabulary of {self.vocabulary} ids.")

    def decode(self, tokens: Sequence[int]) -> str:
        self.check(tokens)
        return self.tokenizer.text(
            tokens[:-1] if tokens and tokens[-1] in self.stop_tokens else tokens
        )


def in_vocabulary(tokens: Sequence[object], vocabulary: int) -> bool:
    return all(type(token) is int and 0 <= token < vocabulary for token in tokens)


def utf8(text: str, owner: str) -> bytes:
    try:
        return text.encode()
    except UnicodeError:
        raise ModelError(f"{owner} is not valid Unicode: remove its lone surrogate.") from None
