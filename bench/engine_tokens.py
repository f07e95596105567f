"""Token ids beside llama.cpp's, for any GGUF vocabularies: `python -m bench.engine_tokens FILE...`.

llama.cpp's source has those of Llama, Qwen, Gemma 4 and Phi 3, as `models/ggml-vocab-*.gguf`.
"""

import random
import sys
from pathlib import Path

from llama_cpp import Llama

from sakshi.adapters.models.gguf_chat import gguf_chat
from sakshi.adapters.models.gguf_file import read_gguf

ROOT = Path(__file__).parent.parent


def texts(words: list[str], special: list[str]) -> list[str]:
    """The paragraphs of our docs and code, and random runs of the vocabulary and of spacing."""
    files = sorted([*ROOT.glob("docs/*.md"), *ROOT.glob("pipeline/**/*.py")])
    chosen, spacing = random.Random(0), [" ", "  ", "\n", "\t", "\r\n", " " * 19, "'S", "12345"]
    spacing += ["\n" * 17, "\u00a0", "e\u0301"]
    kinds = [words, spacing] * 4 + [special[:30]]
    mixed = ("".join(chosen.choice(chosen.choice(kinds)) for _ in range(12)) for _ in range(3000))
    return [*(part for file in files for part in file.read_text().split("\n\n")), *mixed]


def main() -> None:
    for path in map(Path, sys.argv[1:]):
        file, peer = read_gguf(path), Llama(str(path), vocab_only=True, verbose=False)
        file.options.setdefault("tokenizer.chat_template", b"")
        ours = gguf_chat(file, peer.n_vocab()).tokenizer
        words = [ours.text([token]) for token in range(peer.n_vocab())]
        tried = texts(words, [words[token] for token in ours.added])
        differing = [
            t for t in tried if list(ours.ids(t)) != peer.tokenize(t.encode(), False, True)
        ]
        print(
            f"{path.name}: {len(differing)} of {len(tried)} texts differ", *map(repr, differing[:3])
        )


if __name__ == "__main__":
    main()
