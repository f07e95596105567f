"""Whole models against the spec, bit for bit, and against an independent llama."""

import json
from dataclasses import astuple

import ml_dtypes
import numpy as np
import pytest
from blake3 import blake3

from sakshi.adapters.models.local import load_model
from sakshi.pipeline.engine.jobs import Job
from tests.engine.float_llama import float_logits
from tests.engine.gguf_file import smollm_file
from tests.engine.reference import Reference, u32, u64
from tests.engine.running import ask, engine_logits, generate
from tests.engine.tiny import STOP, write_model

LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
VARIANTS = {
    "plain": {},
    "tied, sharded bfloat16": {
        "tie_word_embeddings": True,
        "dtype": ml_dtypes.bfloat16,
        "shards": 3,
    },
    "no grouping, float16": {"num_key_value_heads": 4, "dtype": np.float16},
    "ragged heads": {"head_dim": 10, "num_attention_heads": 16, "num_key_value_heads": 1},
    "wide heads": {"head_dim": 96, "num_attention_heads": 5, "num_key_value_heads": 1},
    "llama3 rope": {"rope_scaling": LLAMA3, "rope_theta": 500.0},
    "qwen2": {"model_type": "qwen2", "sliding_window": 8, "use_sliding_window": False},
    "qwen3": {"model_type": "qwen3", "head_dim": 24, "layer_types": ["full_attention"] * 2},
    "mistral": {"model_type": "mistral", "architectures": ["MistralForCausalLM"]},
    "linear rope": {"rope_scaling": {"type": "linear", "factor": 4.0}},
}
TOKENS = [n * 7 % 75 for n in range(39)]


@pytest.mark.usefixtures("cache")
@pytest.mark.parametrize("variant", VARIANTS)
def test_any_shape_has_the_specs_bits_and_a_llamas_logits(variant, tmp_path):
    folder = write_model(tmp_path / "model", **VARIANTS[variant])
    reference = Reference(folder)
    with load_model(str(folder)) as model:
        logits = engine_logits(model, TOKENS)
        assert model.weights == reference.weights_digest()
    assert logits.tobytes() == reference.logits(TOKENS).tobytes()
    assert np.abs(logits - float_logits(folder, TOKENS)).max() < 0.02 < logits.std() / 25


@pytest.mark.parametrize(("temperature", "seed"), [(0, 0), (700, 0), (1, 5), (2500, 2**64 - 1)])
def test_replies_and_digests_follow_the_spec(tiny, folder, temperature, seed):
    job = Job((1, 9, 30, 11), 24, temperature, seed)
    (generation,) = generate(tiny, [job])
    assert astuple(generation) == Reference(folder).generate(*astuple(job)[:4], {STOP})


def test_smollm_has_the_specs_bits(smollm):
    job = Job((1, 4093, 198), 2, 800, 7)
    expected = Reference(smollm_file("config.json").parent).generate(*astuple(job)[:4], {2})
    assert astuple(generate(smollm, [job])[0]) == expected


def test_smollm_is_within_the_documented_tolerance_of_float64(smollm):
    prompt = ask(smollm, "Explain how a lighthouse works.")
    tokens = prompt + generate(smollm, [Job(prompt, 60, 700, 1)])[0].tokens
    expected = float_logits(smollm_file("config.json").parent, tokens)
    gap = np.abs(engine_logits(smollm, tokens) - expected)
    assert gap.max() < 0.1
    assert gap.mean() < 0.005


def test_the_tokenizer_digest_follows_the_spec(smollm):
    settings = json.loads(smollm_file("tokenizer_config.json").read_bytes())
    names = ("chat_template", "bos_token", "eos_token", "pad_token", "unk_token")
    texts = [smollm_file("tokenizer.json").read_bytes(), *(settings[n].encode() for n in names)]
    joined = b"".join(u64(len(text)) + text for text in texts)
    assert smollm.tokenizer == blake3(b"sakshi/tokenizer/1\0" + joined + u64(1) + u32(2)).digest()
