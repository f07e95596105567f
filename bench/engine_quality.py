"""Perplexity beside llama.cpp's, on the same files: `python -m bench.engine_quality [MIX...]`.

The divergence is from an independent llama in float64, with SmolLM2's original weights.
"""

import sys

import numpy as np
from llama_cpp import Llama

from bench.engine import TEXT
from bench.engine_models import smollm_as
from sakshi.adapters.models.gguf_file import read_gguf
from sakshi.adapters.models.local import load_model
from tests.engine.float_llama import float_logits, unrounded
from tests.engine.gguf_file import SMOLLM, smollm_file
from tests.engine.running import engine_logits

TOKENS = 1024
MIXES = "F16 Q8_0 Q5_1 Q4_K_M Q4_1 Q4_0 IQ4_NL IQ4_XS MXFP4 Q3_K Q2_K".split()  # noqa: SIM905


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits.astype(np.float64) - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def main() -> None:
    with load_model(SMOLLM) as model:
        tokens = list(model._chat.tokenizer.ids(" ".join(TEXT.read_text().split())))[:TOKENS]
    truth = log_softmax(float_logits(smollm_file("config.json").parent, tokens, unrounded))

    def judged(logits: np.ndarray) -> str:
        logs = log_softmax(logits)
        perplexity = np.exp(-logs[np.arange(len(tokens) - 1), tokens[1:]].mean())
        return (
            f"perplexity {perplexity:.3f}, KL {(np.exp(truth) * (truth - logs)).sum(-1).mean():.4f}"
        )

    print(f"float64: {judged(truth)}")
    for kind in sys.argv[1:] or MIXES:
        path = smollm_as(kind)
        with load_model(str(path)) as model:
            ours = judged(engine_logits(model, tokens))
        peer = Llama(str(path), n_ctx=TOKENS, logits_all=True, flash_attn=True, verbose=False)
        peer.eval(tokens)
        kinds = " ".join(sorted({each.kind for each in read_gguf(path).tensors.values()}))
        print(f"{kind} ({kinds}): sakshi {ours}; llama.cpp {judged(peer.scores[: len(tokens)])}")


if __name__ == "__main__":
    main()
