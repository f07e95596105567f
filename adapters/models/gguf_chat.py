"""A GGUF file's vocabulary as a `tokenizers` definition that gives llama.cpp's ids."""

import re
from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
from blake3 import blake3

from sakshi.adapters.models.chat import Chat, LibraryTokenizer
from sakshi.adapters.models.folder import unreadable, unsupported
from sakshi.adapters.models.gguf_file import Gguf
from sakshi.adapters.models.template import ChatTemplate
from sakshi.pipeline.errors import ModelError

_UNKNOWN, _CONTROL, _USER_DEFINED = 2, 3, 4
_BYTE = re.compile(r"<0x([0-9A-Fa-f]{2})>")
_HARMLESS = re.compile(
    r"(padding|mask|cls|sep[ae]rator|prefix|suffix|middle|fim_(pre|suf|mid|pad|rep|sep))_token_id"
    r"|token_type_count|add_sep_token"
)
"""Keys that have no part in a chat's tokens."""
_CONTRACTIONS = r"'[sS]|'[tT]|'[rR][eE]|'[vV][eE]|'[mM]|'[lL][lL]|'[dD]"
_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_QWEN2, _LLAMA3 = (
    rf"(?:{_CONTRACTIONS})|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|\p{{N}}{digits}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    for digits in ("", "{1,3}")
)
_SPLITS = {
    "gpt-2": [_GPT2],
    "smollm": [r"\p{N}", _GPT2],
    **dict.fromkeys(("llama-bpe", "llama3", "llama-v3"), (_LLAMA3,)),
    **dict.fromkeys(("qwen2", "deepseek-r1-qwen"), (_QWEN2,)),
}
"""How text is cut before bytes are merged, by the file's name for the rule."""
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
    add_eos_token: bool = False
    remove_extra_whitespaces: bool = False
    precompiled_charsmap: list[int] = []


class _Pieces(LibraryTokenizer):
    """SentencePiece. The library loses a whole run of byte tokens to one cut character."""

    def __init__(self, definition: str, words: Sequence[str], space_prefix: bool) -> None:
        super().__init__(definition)
        self._prefix = " " * space_prefix
        self._pieces = [
            bytes.fromhex(byte[1]) if (byte := _BYTE.fullmatch(w)) else w.replace("▁", " ").encode()
            for w in words
        ]

    def text(self, ids: Sequence[int]) -> str:
        joined = b"".join(self._pieces[n] for n in ids if n < len(self._pieces))
        return joined.decode(errors="replace").removeprefix(self._prefix)


def gguf_chat(file: Gguf, size: int) -> Chat:
    path, prefix = file.paths[0], "tokenizer.ggml."
    given = {k.removeprefix(prefix): v for k, v in file.options.items() if k.startswith(prefix)}
    try:
        for key in given:
            if key not in _Vocabulary.__struct_fields__ and not _HARMLESS.fullmatch(key):
                raise ValueError(f"its tokenizer has the option {key}")
        v = msgspec.convert(given, _Vocabulary)
        words = [token.decode() for token in v.tokens]
        named = {v.eos_token_id, v.eot_token_id, v.eom_token_id}
        ids = {n for n in (*named, v.bos_token_id, v.unknown_token_id) if n is not None}
        if not max(ids, default=0) < len(words) == len(v.token_type) <= size:
            raise unreadable(path, "its tokenizer does not fit its own vocabulary, or the model's")
        if len(set(words) - {""}) < len(words) - words.count(""):
            raise unreadable(path, "its vocabulary lists a token twice")
        definition = msgspec.json.encode(_definition(v, words)).decode()
        tokenizer = (
            _Pieces(definition, words, v.add_space_prefix)
            if v.model == b"llama"
            else LibraryTokenizer(definition)
        )
    except ValueError as error:
        raise unsupported(path, error) from None
    bos, eos = ("" if n is None else words[n] for n in (v.bos_token_id, v.eos_token_id))
    stops = (ids & named) | {
        n for n, word in enumerate(words) if word in _STOPS and v.token_type[n] == _CONTROL
    }
    usual = v.model == b"llama" or _SPLITS[v.pre.decode()] == (_LLAMA3,)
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


def _definition(v: _Vocabulary, words: Sequence[str]) -> dict[str, Any]:
    for option in ("add_eos_token", "remove_extra_whitespaces", "precompiled_charsmap"):
        if getattr(v, option):
            raise ValueError(f"its tokenizer has the option {option}")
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
    if (splits := _SPLITS.get(name := v.pre.decode())) is None:
        raise ValueError(f"its pre-tokenizer is {name!r}, not one of {', '.join(_SPLITS)}")
    to_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    to_bytes["use_regex"] = False
    steps = [
        {"type": "Split", "pattern": {"Regex": split}, "behavior": "Isolated", "invert": False}
        for split in splits
    ]
    merges = [merge.decode().split(" ") for merge in v.merges]
    return {
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*steps, to_bytes]},
        "model": {"merges": merges, "ignore_merges": splits == (_LLAMA3,)},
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
