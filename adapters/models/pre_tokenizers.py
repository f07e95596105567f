"""How text is cut before its bytes are merged, by a GGUF file's name for the rule."""

from typing import NamedTuple


class PreTokenizer(NamedTuple):
    splits: tuple[str, ...]
    whole_words: bool = False  # a piece that is a token is taken as it is, whatever the merges
    opens: bool = False  # a prompt starts with the beginning token, unless the file says otherwise


_CONTRACTIONS = r"'[sS]|'[tT]|'[rR][eE]|'[vV][eE]|'[mM]|'[lL][lL]|'[dD]"
_LEAD, _SPACES = r"[^\r\n\p{L}\p{N}]?", r"\s*[\r\n]+|\s+(?!\S)|\s+"
_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_QWEN2, _LLAMA3 = (
    rf"(?:{_CONTRACTIONS})|{_LEAD}\p{{L}}+|\p{{N}}{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}"
    for digits in ("", "{1,3}")
)
# llama.cpp knows the case of ASCII letters only: any other letter, or a mark, counts as both.
_UPPER, _LOWER = (rf"(?:(?![{other}])[\p{{L}}\p{{M}}])" for other in ("a-z", "A-Z"))
_TEKKEN, _GPT4O = (
    rf"{_LEAD}{_UPPER}*{_LOWER}+{ending}|{_LEAD}{_UPPER}+{_LOWER}*{ending}|\p{{N}}{digits}"
    rf"| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"
    for ending, digits in (("", ""), (f"(?:{_CONTRACTIONS})?", "{1,3}"))
)
_QWEN35 = (
    rf"(?:{_CONTRACTIONS})|{_LEAD}[\p{{L}}\p{{M}}]+|\p{{N}}"
    rf"| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{_SPACES}"
)
_NAMES = {
    PreTokenizer((_GPT2,)): "gpt-2 phi-2 gigachat a.x-4.0 mellum trillion granite-docling",
    PreTokenizer((r"\p{N}", _GPT2)): "smollm starcoder refact minerva-7b",
    PreTokenizer((_LLAMA3,), True, True): "llama-bpe llama3 llama-v3 falcon3 midm-2.0",
    PreTokenizer((_LLAMA3,)): "smaug-bpe dbrx",
    PreTokenizer((_QWEN2,)): "qwen2 deepseek-r1-qwen kormo megrez",
    PreTokenizer((_TEKKEN,), True, True): "tekken",
    PreTokenizer((_QWEN35,)): "qwen35",
    PreTokenizer((_GPT4O,)): "gpt-4o",
}
LATER_NAMES = ("qwen35", "gpt-4o")
"""Those that `exact/1` lacks."""
PRE_TOKENIZERS = {name: rule for rule, names in _NAMES.items() for name in names.split()}
