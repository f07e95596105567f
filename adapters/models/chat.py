"""Between text and tokens: a model's tokenizer, chat template and stop tokens."""

import struct
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from blake3 import blake3
from tokenizers import Tokenizer

from sakshi.adapters.models.folder import read_json, read_text, unreadable
from sakshi.adapters.models.template import ChatTemplate
from sakshi.pipeline.errors import ModelError

_SPECIAL = ("bos_token", "eos_token", "pad_token", "unk_token")


class Chat:
    def __init__(self, folder: Path, vocabulary: int) -> None:
        self._vocabulary = vocabulary
        definition = read_text(path := folder / "tokenizer.json")
        try:
            self._tokenizer = Tokenizer.from_str(definition).compile()
        except ValueError as error:
            raise unreadable(path, error) from None
        if (size := self._tokenizer.get_vocab_size()) > vocabulary:
            raise unreadable(path, f"it has {size} tokens, and the model only {vocabulary}")

        settings = read_json(folder / "tokenizer_config.json")
        fallback = read_json(folder / "special_tokens_map.json", optional=True)
        special = {name: _content(settings.get(name) or fallback.get(name)) for name in _SPECIAL}
        source = _template_source(folder, settings)
        self._template = ChatTemplate(
            source, {name: text for name, text in special.items() if text}
        )

        digest = blake3(b"sakshi/tokenizer/1\0")
        for text in (definition, source, *special.values()):
            encoded = _utf8(text, f"The tokenizer's configuration in {folder}")
            digest.update(struct.pack("<Q", len(encoded)) + encoded)
        self.stop_tokens = self._stop_tokens(folder, special["eos_token"])
        stops = sorted(self.stop_tokens)
        self.digest = digest.update(struct.pack(f"<Q{len(stops)}I", len(stops), *stops)).digest()

    def encode(self, messages: Sequence[Mapping[str, str]]) -> tuple[int, ...]:
        text = self._template.render(messages)
        _utf8(text, "The prompt")
        try:  # the template writes the special tokens itself
            encoding = self._tokenizer.encode(
                text, add_special_tokens=False, padding=None, truncation=None
            )
        except ValueError as error:
            raise ModelError(f"The model's tokenizer cannot encode the prompt: {error}") from None
        return tuple(encoding.ids)

    def decode(self, tokens: Sequence[int]) -> str:
        if not all(map(self._known, tokens)):
            raise ModelError(f"A token is outside the vocabulary of {self._vocabulary} ids.")
        shown = tokens[:-1] if tokens and tokens[-1] in self.stop_tokens else tokens
        return self._tokenizer.decode(list(shown), skip_special_tokens=False)

    def _known(self, token: object) -> bool:
        return type(token) is int and 0 <= token < self._vocabulary

    def _stop_tokens(self, folder: Path, eos: str) -> frozenset[int]:
        named = self._tokenizer.token_to_id(eos)
        stops = set() if named is None else {named}
        for path in (folder / "config.json", folder / "generation_config.json"):
            given = read_json(path, optional=True).get("eos_token_id")
            ids = [] if given is None else given if isinstance(given, list) else [given]
            if not all(map(self._known, ids)):
                raise unreadable(path, "its eos_token_id is outside the vocabulary")
            stops.update(ids)
        return frozenset(stops)


def _utf8(text: str, owner: str) -> bytes:
    try:
        return text.encode()
    except UnicodeError:
        raise ModelError(f"{owner} is not valid Unicode: remove its lone surrogate.") from None


def _content(token: object) -> str:
    text = token.get("content") if isinstance(token, dict) else token
    return text if isinstance(text, str) else ""


def _template_source(folder: Path, settings: dict[str, Any]) -> str:
    if (path := folder / "chat_template.jinja").exists():
        return read_text(path)
    given = settings.get("chat_template")
    for option in given if isinstance(given, list) else [{"name": "default", "template": given}]:
        match option:
            case {"name": "default", "template": str(source)}:
                return source
    raise ModelError(
        f"The model in {folder} has no chat template. Use its instruction-tuned version, "
        "or put a template in its folder, as chat_template.jinja."
    )
