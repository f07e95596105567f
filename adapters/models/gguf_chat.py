"""A GGUF file's vocabulary as a chat: its tokenizer, template and stop tokens."""

from collections.abc import Sequence

import msgspec
from blake3 import blake3

from sakshi.adapters.models.chat import Chat, in_vocabulary
from sakshi.adapters.models.families import FIRST_FAMILIES
from sakshi.adapters.models.folder import unreadable, unsupported
from sakshi.adapters.models.gguf_file import Gguf
from sakshi.adapters.models.gguf_tokenizers import CONTROL, Vocabulary, gguf_tokenizer
from sakshi.adapters.models.pre_tokenizers import LATER_NAMES, PRE_TOKENIZERS
from sakshi.adapters.models.template import ChatTemplate
from sakshi.pipeline.errors import ModelError

_KIND = "general.architecture"
_ONLY_IF_UNSET = (
    "add_eos_token",
    "remove_extra_whitespaces",
    "precompiled_charsmap",
    "normalizer.lowercase",
    "normalizer.strip_accents",
)
"""The keys that we lack and by which llama.cpp would encode a chat. It applies NFC only to kinds of
tokenizer that we do not take, and cleans spaces only in a whole text, never in a reply."""
_FIRST_STOPS = {
    *("<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|end|>", "<|endoftext|>")
}
_STOPS = _FIRST_STOPS | {
    *("<end_of_turn>", "<eos>", "<turn|>", "<|tool_response>", "<|return|>", "<|call|>")
}
"""Tokens that end a reply in llama.cpp, whatever the file names as its end token."""


def gguf_chat(file: Gguf, size: int) -> Chat:
    path, prefix = file.paths[0], "tokenizer.ggml."
    given = {k.removeprefix(prefix): v for k, v in file.options.items() if k.startswith(prefix)}
    try:
        for key in _ONLY_IF_UNSET:
            if given.get(key):
                raise ValueError(f"its tokenizer has the option {key}")
        v = msgspec.convert(given, Vocabulary)
        words = [token.decode() for token in v.tokens]
        named = (v.eos_token_id, v.eot_token_id, v.eom_token_id, v.bos_token_id, v.unknown_token_id)
        ids = {n for n in named if n is not None}
        if not max(ids, default=0) < len(words) == len(v.token_type) <= size:
            raise unreadable(path, "its tokenizer does not fit its own vocabulary, or the model's")
        if len(set(words) - {""}) < len(words) - words.count(""):
            raise unreadable(path, "its vocabulary lists a token twice")
        if not in_vocabulary(v.suppress_tokens, size):
            raise unreadable(path, "its suppress_tokens are outside its vocabulary")
        original = _is_original(v, architecture := file.options.get(_KIND))
        stops = _stop_tokens(v, words, original)
        if architecture == b"gemma3":
            _complete_gemma3(v, words, "add_space_prefix" in given)
        tokenizer = gguf_tokenizer(v, words, architecture)
    except ValueError as error:
        raise unsupported(path, error) from None
    bos, eos = ("" if n is None else words[n] for n in (v.bos_token_id, v.eos_token_id))
    template, opening = gguf_template(file, bos, eos), v.bos_token_id if _opens(v) else None
    digest = tokenizer_digest(file)
    if not original:  # the architecture has a say in the tokens
        kind = file.entries.get(_KIND, b"")
        digest = blake3(b"sakshi/tokenizer/gguf/2\0" + digest + kind).digest()
    return Chat(tokenizer, template, size, stops, digest, opening, frozenset(v.suppress_tokens))


def gguf_template(file: Gguf, bos: str, eos: str) -> ChatTemplate:
    if not isinstance(source := file.options.get("tokenizer.chat_template"), bytes):
        raise ModelError(f"{file.paths[0]} has no chat template. Use an instruction-tuned model.")
    special = {name: text for name, text in (("bos_token", bos), ("eos_token", eos)) if text}
    return ChatTemplate(source.decode(errors="replace"), special)


def tokenizer_digest(file: Gguf) -> bytes:
    entries = (file.entries[key] for key in sorted(file.entries) if key.startswith("tokenizer."))
    return blake3(b"sakshi/tokenizer/gguf/1\0" + b"".join(entries)).digest()


def _stop_tokens(v: Vocabulary, words: Sequence[str], original: bool) -> frozenset[int]:
    """It also marks those that it finds by their text as control tokens, as llama.cpp does."""
    stops = {n for n in (v.eos_token_id, v.eot_token_id, v.eom_token_id) if n is not None}
    found = {word: n for n, word in enumerate(words) if word in _STOPS}
    if original:
        first = (found[word] for word in _FIRST_STOPS & found.keys())
        return frozenset(stops.union(n for n in first if v.token_type[n] == CONTROL))
    for token in found.values():
        v.token_type[token] = CONTROL
    stops.update(found.values())
    if {"<|return|>", "<|call|>", "<|end|>"} <= found.keys():
        stops.remove(found["<|end|>"])  # in gpt-oss it ends a message, and the reply goes on
    return frozenset(stops)


def _complete_gemma3(v: Vocabulary, words: Sequence[str], gives_prefix: bool) -> None:
    """Google's own files leave out what their tokenizer does, and llama.cpp's converter writes."""
    v.add_space_prefix &= gives_prefix
    if "<start_of_turn>" in words:
        v.token_type[words.index("<start_of_turn>")] = CONTROL


def _is_original(v: Vocabulary, architecture: object) -> bool:
    """Whether `exact/1` takes the file's architecture and tokenizer, and so keeps its rules."""
    later = v.model == b"gemma4" or (v.model == b"gpt2" and v.pre.decode() in LATER_NAMES)
    return architecture in [name.encode() for name in FIRST_FAMILIES] and not later


def _opens(v: Vocabulary) -> bool:
    if v.model == b"gemma4":  # some of its files wrongly say that it does not
        return True
    usual = v.model == b"llama" or PRE_TOKENIZERS[v.pre.decode()].opens
    return usual if v.add_bos_token is None else v.add_bos_token
