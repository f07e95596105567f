"""A model that cannot be run as it is meant is refused, with the cause."""

import numpy as np
import pytest

from sakshi.adapters.models.local import load_model
from sakshi.pipeline.errors import ModelError
from tests.engine.gguf_file import SMOLLM
from tests.engine.tiny import edit_json, edit_tensors, write_model

GATE = "model.layers.1.mlp.gate_proj.weight"


def refusal(name, **options) -> str:
    with pytest.raises(ModelError) as caught:
        load_model(str(name), **options)
    return str(caught.value)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "gpt2"}, "architecture is 'gpt2'"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "LlamaForSequenceClassification"),
        ({"attention_bias": True}, "attention_bias is True"),
        ({"hidden_act": "gelu"}, "hidden_act is 'gelu'"),
        ({"model_type": "qwen2", "use_sliding_window": True}, "use_sliding_window is True"),
        ({"layer_types": ["sliding_attention"]}, "sliding_attention"),
        ({"model_type": "qwen2"}, "q_proj.bias is missing"),
        ({"rope_interleaved": True}, "rope_interleaved"),
        ({"rope_scaling": {"rope_type": "dynamic", "factor": 2.0}}, "dynamic"),
        ({"rope_scaling": {"rope_type": "yarn", "factor": 2.0, "mscale": 1}}, "mscale"),
        ({"rope_scaling": {"rope_type": "longrope"}}, "lacks a factor"),
        ({"partial_rotary_factor": 0.5}, "rope_dimension_count is 8"),
        ({"model_type": "qwen3_5"}, "only from a GGUF file"),
        ({"model_type": "gemma3"}, "Expected `object`"),
        ({"model_type": "smollm3", "no_rope_layers": [1]}, "one entry for each of 2 layers"),
        ({"model_type": "phi3"}, "qkv_proj.weight is missing"),
        ({"rope_scaling": {"rope_type": "linear", "beta_fast": 2}}, "beta_fast"),
        ({"rope_scaling": {"rope_type": "llama3", "low_freq_factor": 4}}, "low_freq_factor"),
        ({"rope_scaling": {}, "rope_parameters": {}}, "both"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"attn_logit_softcapping": 30}, "attn_logit_softcapping"),
        ({"is_causal": False}, "is_causal is False"),
        ({"auto_map": {"AutoModel": "own.Model"}}, "auto_map"),
        ({"rope_scaling": {"rope_type": "yarn", "factor": 4, "attn_factor": 0.8}}, "attn_factor"),
        ({"hidden_size": 48, "head_dim": 16}, "hidden_size is 48"),
        ({"hidden_size": "64"}, "hidden_size"),
        ({"num_hidden_layers": 0}, "num_hidden_layers"),
        ({"num_key_value_heads": 3}, "not a positive multiple of 3"),
        ({"head_dim": 7}, "size of a head is 7"),
        ({"rms_norm_eps": float("nan")}, "rms_norm_eps"),
        ({"intermediate_size": 128}, "is (96, 64), but config.json makes it (128, 64)"),
        ({"num_hidden_layers": 2**13}, "model.layers.2.input_layernorm.weight is missing"),
        ({"num_hidden_layers": 1}, "model.layers.1.input_layernorm.weight has no place"),
        ({"tie_word_embeddings": True}, "but they differ"),
        ({"vocab_size": 64}, "70 tokens, and the model only 64"),
        ({"eos_token_id": 75}, "eos_token_id is outside the vocabulary"),
    ],
)
def test_a_config_that_we_cannot_honour(folder, change, message):
    edit_json(folder / "config.json", **change)
    assert message in refusal(folder)


@pytest.mark.parametrize(
    "file", ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
)
@pytest.mark.parametrize("damage", ["missing", "empty", "truncated", "foreign", "a list"])
def test_a_damaged_file(folder, file, damage):
    content = (folder / file).read_bytes()
    (folder / file).unlink()
    replacements = {
        "empty": b"",
        "truncated": content[:-9],
        "foreign": b"\xff" * 99,
        "a list": b"[]",
    }
    if damage in replacements:
        (folder / file).write_bytes(replacements[damage])
    assert f"Cannot read {folder / file}" in refusal(folder)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda t: t[GATE].put(70, np.nan), f"{GATE} holds NaN"),
        (
            lambda t: t["model.norm.weight"].put(3, np.inf),
            "model.norm.weight holds NaN or infinity",
        ),
        (lambda t: t[GATE].put(70, 1e7), "too large for Q8_0"),
        (lambda t: t.update({GATE: t[GATE].astype(np.int8)}), f"{GATE} is I8"),
        (lambda t: t.update({"model.layers.0.mlp.up_proj.bias": t[GATE]}), "bias has no place"),
        (lambda t: t.pop("lm_head.weight"), "lm_head.weight is missing"),
    ],
)
def test_bad_tensors(folder, cache, edit, message):
    edit_tensors(folder, edit)
    assert message in refusal(folder)
    assert not list(cache.glob("weights/*"))


@pytest.mark.usefixtures("cache")
def test_bad_shards(tmp_path):
    folder = write_model(tmp_path / "model", shards=3)
    (folder / "part-1.safetensors").write_bytes((folder / "part-0.safetensors").read_bytes())
    assert "is in two files" in refusal(folder)
    (folder / "part-1.safetensors").unlink()
    assert "part-1.safetensors" in refusal(folder)
    edit_json(folder / "model.safetensors.index.json", weight_map={GATE: "../other.safetensors"})
    assert "in the same folder" in refusal(folder)


def test_no_chat_template_is_refused_before_any_slow_work(folder, cache):
    edit_json(folder / "tokenizer_config.json", chat_template=None)
    assert "has no chat template" in refusal(folder)
    assert not list(cache.glob("weights/*"))


def test_names_and_options_that_are_no_model(tmp_path):
    assert "no such file" in refusal(tmp_path / "model.Q8_0.gguf")
    for name in (tmp_path / "absent", "", "x" * 5000, "a\0b", "~nobody-at-all/model"):
        assert "neither a folder nor a Hugging Face id" in refusal(name)
    assert "thread count" in refusal(SMOLLM, threads=0)


@pytest.mark.parametrize(
    "change",
    [{"rms_norm_eps": 2e-5}, {"rope_theta": 20000}, {"max_position_embeddings": 100}],
    ids=str,
)
def test_the_weights_digest_covers_the_hyperparameters(tiny, folder, change):
    edit_json(folder / "config.json", **change)
    with load_model(str(folder)) as changed:
        assert changed.weights != tiny.weights


def test_a_sliding_window_ends_the_context(folder):
    edit_json(folder / "config.json", model_type="mistral", sliding_window=128)
    with load_model(str(folder)) as model:
        assert model.context == 128


def test_the_newer_spelling_of_rope_is_the_same_model(tiny, folder):
    newer = {"rope_type": "default", "rope_theta": 10000}
    edit_json(folder / "config.json", rope_theta=5, rope_parameters=newer)
    with load_model(str(folder)) as same:
        assert same.weights == tiny.weights
