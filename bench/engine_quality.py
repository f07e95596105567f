"""What each rounding costs SmolLM2, on a fixed text: `python -m bench.engine_quality`."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from llama_cpp import Llama
from tokenizers import Tokenizer

from sakshi.adapters.models.local import load_model
from tests.engine.float_llama import Rounding, float_logits, unrounded
from tests.engine.gguf_file import SMOLLM, smollm_file, smollm_gguf
from tests.engine.running import engine_logits

TEXT = Path(__file__).parent.parent / "LICENSE"
TOKENS = 1024


def in_blocks(levels: int) -> Rounding:
    def rounding(numbers: np.ndarray) -> np.ndarray:
        blocks = numbers.reshape(len(numbers), -1, 32)
        scale = np.abs(blocks).max(-1, keepdims=True) / levels
        return (np.rint(blocks / scale) * scale).reshape(numbers.shape)

    return rounding


def variants(tokens: list[int]) -> Iterator[tuple[str, np.ndarray]]:
    folder = smollm_file("config.json").parent
    yield "float64, Q8_0 weights", float_logits(folder, tokens)
    yield "  with the original weights", float_logits(folder, tokens, weights=unrounded)
    yield "  with 8-bit activations", float_logits(folder, tokens, activations=in_blocks(127))
    yield "  with 16-bit activations", float_logits(folder, tokens, activations=in_blocks(32639))
    halved = float_logits(folder, tokens, cache=lambda x: x.astype(np.float16).astype(np.float64))
    yield "  with a float16 cache", halved
    with load_model(SMOLLM) as model:
        yield "sakshi", engine_logits(model, tokens)
    peer = Llama(str(smollm_gguf()), n_ctx=TOKENS, logits_all=True, flash_attn=True, verbose=False)
    peer.eval(tokens)
    yield "llama.cpp", peer.scores[: len(tokens)]


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits.astype(np.float64) - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def main() -> None:
    tokenizer = Tokenizer.from_file(smollm_file("tokenizer.json")).compile()
    tokens = tokenizer.encode(" ".join(TEXT.read_text().split())).ids[:TOKENS]
    print(f"{'':30}{'perplexity':>11}{'KL':>10}{'top token':>11}{'logit gap: mean':>17}{'max':>7}")
    first = None
    for name, logits in variants(tokens):
        logs = log_softmax(logits)
        first = first or (logits, logs)
        perplexity = np.exp(-logs[np.arange(len(tokens) - 1), tokens[1:]].mean())
        divergence = (np.exp(first[1]) * (first[1] - logs)).sum(-1).mean()
        same = (logits.argmax(-1) == first[0].argmax(-1)).mean()
        gap = np.abs(logits - first[0])
        print(
            f"{name:30}{perplexity:11.4f}{divergence:10.1e}{same:11.1%}"
            f"{gap.mean():17.4f}{gap.max():7.3f}"
        )


if __name__ == "__main__":
    main()
