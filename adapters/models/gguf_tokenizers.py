"""A GGUF file's vocabulary as a `tokenizers` definition that gives llama.cpp's ids."""

import re
from collections.abc import Sequence
from typing import Annotated, Any

import msgspec

from sakshi.adapters.models.chat import BYTE_TOKEN, LibraryTokenizer
from sakshi.adapters.models.pre_tokenizers import PRE_TOKENIZERS

UNKNOWN, CONTROL, USER_DEFINED = 2, 3, 4
_MARK_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
_NEW_LINES = re.compile(r"(\n+)")

Id = Annotated[int, msgspec.Meta(ge=0)] | None


class Vocabulary(msgspec.Struct):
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
    suppress_tokens: list[int] = []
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


class _Trimmed(_Pieces):
    """Phi 3's, in which most special tokens swallow the white space after them."""

    def __init__(self, definition: str, words: Sequence[str], space_prefix: bool) -> None:
        super().__init__(definition, words, space_prefix)
        marks = sorted({words[n] for n in self.added} - {"<unk>", "<s>", "<|endoftext|>"})
        either = "|".join(map(re.escape, marks)) or "(?!)"
        self._spacing = re.compile(rf"({either})\s+", re.ASCII)

    def ids(self, text: str) -> Sequence[int]:
        return super().ids(self._spacing.sub(r"\1", text))


class _Lines(_Pieces):
    """Gemma 4's. Each line is encoded alone, and a run of line breaks is one token if it can be."""

    def ids(self, text: str) -> Sequence[int]:
        ids: list[int] = []
        for part in filter(None, _NEW_LINES.split(text)):
            whole = self.compiled.token_to_id(part) if part[0] == "\n" else None
            ids += super().ids(part) if whole is None else [whole]
        return ids


class _MarkedStart(LibraryTokenizer):
    """Byte pairs, where a text starts with `▁` unless it starts with a special token."""

    def __init__(self, definition: str, special: Sequence[str]) -> None:
        super().__init__(definition)
        self._starts = ("▁", *special)

    def ids(self, text: str) -> Sequence[int]:
        return super().ids(f"▁{text}" if text and not text.startswith(self._starts) else text)


def gguf_tokenizer(v: Vocabulary, words: Sequence[str], architecture: object) -> LibraryTokenizer:
    parts = _definition(v, words)
    definition = msgspec.json.encode(parts).decode()
    match v.model, v.prepend_scheme:
        case b"llama", b"never" | b"first" | b"always":  # llama.cpp reads only add_space_prefix
            kind = _Trimmed if architecture == b"phi3" else _Pieces
            return kind(definition, words, v.add_space_prefix)
        case b"gemma4", b"never":
            return _Lines(definition, words, space_prefix=False)
        case b"gpt2", b"never":
            return LibraryTokenizer(definition)
        case b"gpt2", b"first":
            return _MarkedStart(definition, [token["content"] for token in parts["added_tokens"]])
    raise ValueError(f"its tokenizer's metaspace.prepend_scheme is {v.prepend_scheme.decode()!r}")


def _definition(v: Vocabulary, words: Sequence[str]) -> dict[str, Any]:
    kinds = {b"gpt2": _byte_pairs, b"llama": _sentence_pieces, b"gemma4": _character_pairs}
    if v.model not in kinds:
        raise ValueError(f"its tokenizer is {v.model.decode()!r}, not one of gpt2, llama, gemma4")
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    added = [
        {"id": number, "content": word, "special": True, **flags}
        for number, (word, kind) in enumerate(zip(words, v.token_type, strict=True))
        if kind in (UNKNOWN, CONTROL, USER_DEFINED) and word
    ]
    ids = {word: number for number, word in enumerate(words)}
    parts = kinds[v.model](v, ids)
    parts["model"] |= {"type": "BPE", "vocab": ids}
    return {"version": "1.0", "added_tokens": added, **parts}


def _byte_pairs(v: Vocabulary, ids: dict[str, int]) -> dict[str, Any]:
    if (rule := PRE_TOKENIZERS.get(name := v.pre.decode())) is None:
        raise ValueError(f"its pre-tokenizer is {name!r}, not one of {', '.join(PRE_TOKENIZERS)}")
    to_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    to_bytes["use_regex"] = False
    steps = [
        {"type": "Split", "pattern": {"Regex": split}, "behavior": "Isolated", "invert": False}
        for split in rule.splits
    ]
    return {
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*steps, to_bytes]},
        "model": {"merges": _merges(v), "ignore_merges": rule.whole_words},
        "decoder": to_bytes,
    }


def _character_pairs(v: Vocabulary, ids: dict[str, int]) -> dict[str, Any]:
    return {"normalizer": _MARK_SPACES, "model": {"merges": _merges(v), "byte_fallback": True}}


def _merges(v: Vocabulary) -> list[list[str]]:
    return [merge.decode().split(" ") for merge in v.merges]


def _sentence_pieces(v: Vocabulary, ids: dict[str, int]) -> dict[str, Any]:
    """SentencePiece joins first the two neighbours that make the piece with the best score."""
    if len(v.scores) != len(v.tokens):
        raise ValueError("its tokenizer does not have a score for each token")
    merges = [
        (word[:cut], word[cut:])
        for word in sorted(ids, key=lambda word: -v.scores[ids[word]])
        for cut in range(min(len(word), 256) - 1, 0, -1)
        if word[:cut] in ids and word[cut:] in ids
    ]
    prepend = [{"type": "Prepend", "prepend": "▁"}] * v.add_space_prefix
    return {
        "normalizer": {"type": "Sequence", "normalizers": [*prepend, _MARK_SPACES]},
        "model": {"merges": merges, "byte_fallback": True},
    }
