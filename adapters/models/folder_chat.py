"""The tokenizer, chat template and stop tokens in a Hugging Face folder."""

import struct
from pathlib import Path
from typing import Any

from blake3 import blake3

from sakshi.adapters.models.chat import Chat, LibraryTokenizer, in_vocabulary, utf8
from sakshi.adapters.models.folder import read_json, read_text, unreadable
from sakshi.adapters.models.template import ChatTemplate
from sakshi.pipeline.errors import ModelError

_SPECIAL = ("bos_token", "eos_token", "pad_token", "unk_token")
_ORIGINAL = ("llama", "mistral", "qwen2", "qwen3")
"""The architectures of `exact/1`, which keep its rules."""


def folder_chat(folder: Path, vocabulary: int) -> Chat:
    definition = read_text(path := folder / "tokenizer.json")
    settings = read_json(folder / "tokenizer_config.json")
    fallback = read_json(folder / "special_tokens_map.json", optional=True)
    special = {name: _content(settings.get(name) or fallback.get(name)) for name in _SPECIAL}
    source = _template_source(folder, settings)
    digest = blake3(b"sakshi/tokenizer/1\0")
    for text in (definition, source, *special.values()):
        encoded = utf8(text, f"The tokenizer's configuration in {folder}")
        digest.update(struct.pack("<Q", len(encoded)) + encoded)
    template = ChatTemplate(source, {name: text for name, text in special.items() if text})
    try:
        tokenizer = LibraryTokenizer(definition)
    except ValueError as error:
        raise unreadable(path, error) from None
    # Gemma 3's small models have no row for the token that stands for an image.
    compiled = tokenizer.compiled
    size = compiled.get_vocab_size()
    if size - sum(token >= vocabulary for token in tokenizer.added) > vocabulary:
        raise unreadable(path, f"it has {size} tokens, and the model only {vocabulary}")
    stops, suppressed = _listed(folder, vocabulary)
    if (named := compiled.token_to_id(special["eos_token"])) is not None:
        if named >= vocabulary:
            raise unreadable(path, "its eos_token is outside the model's vocabulary")
        stops |= {named}
    for tokens in [stops, suppressed] if suppressed else [stops]:
        digest.update(struct.pack(f"<Q{len(tokens)}I", len(tokens), *sorted(tokens)))
    return Chat(tokenizer, template, vocabulary, stops, digest.digest(), None, suppressed)


def _listed(folder: Path, vocabulary: int) -> tuple[frozenset[int], frozenset[int]]:
    """The stop tokens and the suppressed tokens that the configuration files name."""

    def ids(path: Path, settings: object, key: str) -> frozenset[int]:
        given = settings.get(key) if isinstance(settings, dict) else None
        listed = [] if given is None else given if isinstance(given, list) else [given]
        if not in_vocabulary(listed, vocabulary):
            raise unreadable(path, f"its {key} is outside the vocabulary")
        return frozenset(listed)

    main, extra = folder / "config.json", folder / "generation_config.json"
    config, generation = read_json(main, optional=True), read_json(extra, optional=True)
    stops = ids(main, config, "eos_token_id") | ids(extra, generation, "eos_token_id")
    if config.get("model_type") in _ORIGINAL:
        return stops, frozenset()
    stops |= ids(main, config.get("text_config"), "eos_token_id")
    return stops, ids(extra, generation, "suppress_tokens")


def _content(token: object) -> str:
    text = token.get("content") if isinstance(token, dict) else token
    return text if isinstance(text, str) else ""


def _template_source(folder: Path, settings: dict[str, Any]) -> str:
    if (path := folder / "chat_template.jinja").exists():
        return read_text(path)
    if (given := settings.get("chat_template")) is None:
        given = read_json(folder / "chat_template.json", optional=True).get("chat_template")
    for option in given if isinstance(given, list) else [{"name": "default", "template": given}]:
        match option:
            case {"name": "default", "template": str(source)}:
                return source
    raise ModelError(
        f"The model in {folder} has no chat template. Use its instruction-tuned version, "
        "or put a template in its folder, as chat_template.jinja."
    )
