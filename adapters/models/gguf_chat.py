"""A GGUF file's vocabulary as a `tokenizers` definition that gives llama.cpp's ids."""

import re
from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
from blake3 import blake3

from sakshi.adapters.models.chat import BYTE_TOKEN, Chat, LibraryTokenizer
from sakshi.adapters.models.folder import unreadable, unsupported
from sakshi.adapters.models.gguf_file import Gguf
from sakshi.adapters.models.pre_tokenizers import PRE_TOKENIZERS
from sakshi.adapters.models.template import ChatTemplate
from sakshi.pipeline.errors import ModelError

_UNKNOWN, _CONTROL, _USER_DEFINED = 2, 3, 4
_HARMLESS = re.compile(
    r"(padding|mask|cls|sep[ae]rator|prefix|suffix|middle|fim_(pre|suf|mid|pad|rep|sep))_token_id"
    r"|token_type_count|add_sep_token|dna_auto_tags|normalizer\.nfc|clean_spaces"
)
"""Keys with no part in a chat under llama.cpp. It applies NFC only to kinds of tokenizer that we do
not take, and cleans spaces only when asked to decode a whole text, never in a reply."""
_ONLY_IF_UNSET = (
    "add_eos_token",
    "remove_extra_whitespaces",
    "precompiled_charsmap",
    "normalizer.lowercase",
    "normalizer.strip_accents",
    "suppress_tokens",
)
_STOPS = {"<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|end|>", "<|endoftext|>"}
"""Control tokens that end a reply in llama.cpp, whatever the file names as its end token."""

Id = Annotated[int, msgspec.Meta(ge=0)] | None


class _Vocabulary(msgspec.Struct):
    """The keys under `tokenizer.ggml`."""

    model: bytes
    tokens: list[bytes]
    token_type: list[int]
    pre: bytes = b"default"
    merges: list[bytes] = []
    scores: list[float] = []
    bos_token_id: Id = None
    eos_token_id: Id = None
    eot_token_id: Id = None
    eom_token_id: Id = None
    unknown_token_id: Id = None
    add_bos_token: bool | None = None
    add_space_prefix: bool = True
    prepend_scheme: bytes = msgspec.field(default=b"never", name="metaspace.prepend_scheme")


class _Pieces(LibraryTokenizer):
    """SentencePiece. The library loses a whole run of byte tokens to one cut character."""

    def __init__(self, definition: str, words: Sequence[str], space_prefix: bool) -> None:
        super().__init__(definition)
        self._prefix = " " * space_prefix
        self._pieces = [
            bytes.fromhex(b[1]) if (b := BYTE_TOKEN.fullmatch(w)) else w.replace("▁", " ").encode()
            for w in words
        ]

    def text(self, ids: Sequence[int]) -> str:
        joined = b"".join(self._pieces[n] for n in ids if n < len(self._pieces))
        return joined.decode(errors="replace").removeprefix(self._prefix)

    def piece(self, token: int, first: bool = False) -> bytes:
        piece = self._pieces[token] if token < len(self._pieces) else b""
        return piece.removeprefix(self._prefix.encode()) if first else piece

    def in_run(self, token: int) -> bool:
        return False


class _MarkedStart(LibraryTokenizer):
    """Byte pairs, where a text starts with `▁` unless it starts with a special token."""

    def __init__(self, definition: str, special: Sequence[str]) -> None:
        super().__init__(definition)
        self._starts = ("▁", *special)

    def ids(self, text: str) -> Sequence[int]:
        return super().ids(f"▁{text}" if text and not text.startswith(self._starts) else text)


def gguf_chat(file: Gguf, size: int) -> Chat:
    path, prefix = file.paths[0], "tokenizer.ggml."
    given = {k.removeprefix(prefix): v for k, v in file.options.items() if k.startswith(prefix)}
    try:
        for key, value in given.items():
            known = key in _Vocabulary.__struct_encode_fields__ or _HARMLESS.fullmatch(key)
            if not known and (value or key not in _ONLY_IF_UNSET):
                raise ValueError(f"its tokenizer has the option {key}")
        v = msgspec.convert(given, _Vocabulary)
        words = [token.decode() for token in v.tokens]
        named = {v.eos_token_id, v.eot_token_id, v.eom_token_id}
        ids = {n for n in (*named, v.bos_token_id, v.unknown_token_id) if n is not None}
        if not max(ids, default=0) < len(words) == len(v.token_type) <= size:
            raise unreadable(path, "its tokenizer does not fit its own vocabulary, or the model's")
        if len(set(words) - {""}) < len(words) - words.count(""):
            raise unreadable(path, "its vocabulary lists a token twice")
        tokenizer = _tokenizer(v, words)
    except ValueError as error:
        raise unsupported(path, error) from None
    bos, eos = ("" if n is None else words[n] for n in (v.bos_token_id, v.eos_token_id))
    stops = (ids & named) | {
        n for n, word in enumerate(words) if word in _STOPS and v.token_type[n] == _CONTROL
    }
    usual = v.model == b"llama" or PRE_TOKENIZERS[v.pre.decode()].opens
    opens = usual if v.add_bos_token is None else v.add_bos_token
    template, opening = gguf_template(file, bos, eos), v.bos_token_id if opens else None
    return Chat(tokenizer, template, size, frozenset(stops), tokenizer_digest(file), opening)


def gguf_template(file: Gguf, bos: str, eos: str) -> ChatTemplate:
    if not isinstance(source := file.options.get("tokenizer.chat_template"), bytes):
        raise ModelError(f"{file.paths[0]} has no chat template. Use an instruction-tuned model.")
    special = {name: text for name, text in (("bos_token", bos), ("eos_token", eos)) if text}
    return ChatTemplate(source.decode(errors="replace"), special)


def tokenizer_digest(file: Gguf) -> bytes:
    entries = (file.entries[key] for key in sorted(file.entries) if key.startswith("tokenizer."))
    return blake3(b"sakshi/tokenizer/gguf/1\0" + b"".join(entries)).digest()


def _tokenizer(v: _Vocabulary, words: Sequence[str]) -> LibraryTokenizer:
    parts = _definition(v, words)
    definition = msgspec.json.encode(parts).decode()
    match v.model, v.prepend_scheme:
        case b"llama", b"never" | b"first" | b"always":  # llama.cpp reads only add_space_prefix
            return _Pieces(definition, words, v.add_space_prefix)
        case b"gpt2", b"never":
            return LibraryTokenizer(definition)
        case b"gpt2", b"first":
            return _MarkedStart(definition, [token["content"] for token in parts["added_tokens"]])
    raise ValueError(f"its tokenizer's metaspace.prepend_scheme is {v.prepend_scheme.decode()!r}")


def _definition(v: _Vocabulary, words: Sequence[str]) -> dict[str, Any]:
    if v.model not in (b"gpt2", b"llama"):
        raise ValueError(f"its tokenizer is {v.model.decode()!r}, not one of gpt2, llama")
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    added = [
        {"id": number, "content": word, "special": True, **flags}
        for number, (word, kind) in enumerate(zip(words, v.token_type, strict=True))
        if kind in (_UNKNOWN, _CONTROL, _USER_DEFINED) and word
    ]
    ids = {word: number for number, word in enumerate(words)}
    parts = _byte_pairs(v) if v.model == b"gpt2" else _sentence_pieces(v, ids)
    parts["model"] |= {"type": "BPE", "vocab": ids}
    return {"version": "1.0", "added_tokens": added, **parts}


def _byte_pairs(v: _Vocabulary) -> dict[str, Any]:
    if (rule := PRE_TOKENIZERS.get(name := v.pre.decode())) is None:
        raise ValueError(f"its pre-tokenizer is {name!r}, not one of {', '.join(PRE_TOKENIZERS)}")
    to_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    to_bytes["use_regex"] = False
    steps = [
        {"type": "Split", "pattern": {"Regex": split}, "behavior": "Isolated", "invert": False}
        for split in rule.splits
    ]
    merges = [merge.decode().split(" ") for merge in v.merges]
    return {
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*steps, to_bytes]},
        "model": {"merges": merges, "ignore_merges": rule.whole_words},
        "decoder": to_bytes,
    }


def _sentence_pieces(v: _Vocabulary, ids: dict[str, int]) -> dict[str, Any]:
    """SentencePiece joins first the two neighbours that make the piece with the best score."""
    if len(v.scores) != len(v.tokens):
        raise ValueError("its tokenizer does not have a score for each token")
    merges = [
        (word[:cut], word[cut:])
        for word in sorted(ids, key=lambda word: -v.scores[ids[word]])
        for cut in range(min(len(word), 256) - 1, 0, -1)
        if word[:cut] in ids and word[cut:] in ids
    ]
    mark = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
    prepend = [{"type": "Prepend", "prepend": "▁"}] * v.add_space_prefix
    return {
        "normalizer": {"type": "Sequence", "normalizers": [*prepend, mark]},
        "model": {"merges": merges, "byte_fallback": True},
    }
