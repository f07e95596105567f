"""The text settings of released models' `config.json`, and smaller models with their features."""

SLIDING, FULL, LINEAR = "sliding_attention", "full_attention", "linear_attention"
VOCABULARY, CONTEXT = 512, 256
WINDOW, ORIGINAL_CONTEXT = 24, 32
"""So short that a test of a few dozen tokens passes both."""


def _model(kind: str, layers: int, width: int, hidden: int, heads: int, kv_heads: int, **rest):
    return {
        "model_type": kind,
        "num_hidden_layers": layers,
        "hidden_size": width,
        "intermediate_size": hidden,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "rms_norm_eps": 1e-6,
        "max_position_embeddings": 131072,
        "tie_word_embeddings": True,
    } | rest


def _gemma_3(*sizes: int, **rest) -> dict:
    rotary = {"rope_theta": 1e6, "rope_local_base_freq": 1e4, "sliding_window_pattern": 6}
    head = {"head_dim": 256, "query_pre_attn_scalar": 256}
    return _model("gemma3_text", *sizes, vocab_size=262144, **rotary, **head, **rest)


def _gemma_4(layers: int, *sizes: int, period: int, **rest) -> dict:
    proportional = {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}
    shared = {
        "vocab_size": 262144,
        "head_dim": 256,
        "global_head_dim": 512,
        "final_logit_softcapping": 30.0,
        "layer_types": ([SLIDING] * (period - 1) + [FULL]) * (layers // period),
        "rope_parameters": {
            FULL: proportional,
            SLIDING: {"rope_type": "default", "rope_theta": 1e4},
        },
        "hidden_size_per_layer_input": 0,
        "num_kv_shared_layers": 0,
    }
    return _model("gemma4_text", layers, *sizes, **shared) | rest


def _qwen_3_5(kind: str, layers: int, *sizes: int, **rest) -> dict:
    rotary = {"rope_type": "default", "rope_theta": 1e7, "partial_rotary_factor": 0.25}
    shared = {
        "vocab_size": 248320,
        "head_dim": 256,
        "attn_output_gate": True,
        "full_attention_interval": 4,
        "layer_types": [LINEAR, LINEAR, LINEAR, FULL] * (layers // 4),
        "linear_conv_kernel_dim": 4,
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
        "linear_num_key_heads": 16,
        "linear_num_value_heads": 32,
        "mtp_num_hidden_layers": 1,
        "rope_parameters": rotary | {"mrope_interleaved": True, "mrope_section": [11, 11, 10]},
    }
    return _model(kind, layers, *sizes, **shared) | rest


def _longrope(pairs: int) -> dict:
    """The factors are not the released ones, but rise as those do."""
    short, long = ([1 + top * (n / pairs) ** 2 for n in range(pairs)] for top in (1.75, 60))
    return {"type": "longrope", "short_factor": short, "long_factor": long}


_PHI = {
    "rms_norm_eps": 1e-5,
    "rope_theta": 1e4,
    "rope_scaling": _longrope(48),
    "original_max_position_embeddings": 4096,
    "sliding_window": 262144,
}
_PER_LAYER = {"hidden_size_per_layer_input": 256, "vocab_size_per_layer_input": 262144}
_KEYS_AS_VALUES = {"attention_k_eq_v": True, "sliding_window": 1024}
_YARN = {"rope_type": "yarn", "factor": 32.0, "beta_fast": 32.0, "beta_slow": 1.0}

# fmt: off
RELEASED = {
    "SmolLM3-3B": _model(
        "smollm3", 36, 2048, 11008, 16, 4, vocab_size=128256, rope_theta=5e6,
        no_rope_layer_interval=4, no_rope_layers=[1, 1, 1, 0] * 9,
    ),
    "Phi-3.5-mini": _model(
        "phi3", 32, 3072, 8192, 32, 32, vocab_size=32064, tie_word_embeddings=False, **_PHI
    ),
    "Phi-4-mini": _model(
        "phi3", 32, 3072, 8192, 24, 8, vocab_size=200064, partial_rotary_factor=0.75, **_PHI
    ),
    "gemma-3-1b": _gemma_3(26, 1152, 6912, 4, 1, sliding_window=512),
    "gemma-3-4b": _gemma_3(
        34, 2560, 10240, 8, 4, sliding_window=1024,
        rope_scaling={"rope_type": "linear", "factor": 8.0},
    ),
    "gemma-4-E2B": _gemma_4(
        35, 1536, 6144, 8, 1, period=5, sliding_window=512, num_kv_shared_layers=20,
        use_double_wide_mlp=True, **_PER_LAYER,
    ),
    "gemma-4-26B-A4B": _gemma_4(
        30, 2816, 2112, 16, 8, period=6, num_global_key_value_heads=2, enable_moe_block=True,
        num_experts=128, top_k_experts=8, moe_intermediate_size=704, **_KEYS_AS_VALUES,
    ),
    "gemma-4-31B": _gemma_4(
        60, 5376, 21504, 32, 16, period=6, num_global_key_value_heads=4, **_KEYS_AS_VALUES
    ),
    "Qwen3-30B-A3B": _model(
        "qwen3_moe", 48, 2048, 6144, 32, 4, vocab_size=151936, head_dim=128, rope_theta=1e6,
        num_experts=128, num_experts_per_tok=8, moe_intermediate_size=768, norm_topk_prob=True,
        tie_word_embeddings=False,
    ),
    "Qwen3.5-4B": _qwen_3_5("qwen3_5_text", 32, 2560, 9216, 16, 4),
    "Qwen3.5-35B-A3B": _qwen_3_5(
        "qwen3_5_moe_text", 40, 2048, 512, 16, 2, num_experts=256, num_experts_per_tok=8,
        moe_intermediate_size=512, shared_expert_intermediate_size=512, tie_word_embeddings=False,
    ),
    "gpt-oss-20b": _model(
        "gpt_oss", 24, 2880, 2880, 64, 8, vocab_size=201088, head_dim=64, rms_norm_eps=1e-5,
        num_local_experts=32, num_experts_per_tok=4, swiglu_limit=7.0, attention_bias=True,
        sliding_window=128, layer_types=[SLIDING, FULL] * 12, rope_theta=150000.0,
        rope_scaling=_YARN | {"truncate": False, "original_max_position_embeddings": 4096},
        tie_word_embeddings=False,
    ),
}
# fmt: on

_FEW_LAYERS = {
    "smollm3": {"num_hidden_layers": 4, "no_rope_layers": [1, 1, 1, 0]},
    "gemma3_text": {"num_hidden_layers": 6},
    "gemma4_text": {"layer_types": [SLIDING, FULL]},
    "qwen3_5_text": {"layer_types": [LINEAR, LINEAR, LINEAR, FULL]},
    "qwen3_5_moe_text": {"layer_types": [LINEAR, LINEAR, LINEAR, FULL]},
    "gpt_oss": {"layer_types": [SLIDING, FULL]},
}
"""The fewest that hold every kind of layer. llama.cpp fixes the pattern in most families."""

_TINY = {
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_attention_heads": 4,
    "head_dim": 32,
    "query_pre_attn_scalar": 32,
    "global_head_dim": 64,
    "num_global_key_value_heads": 1,
    "hidden_size_per_layer_input": 32,
    "moe_intermediate_size": 96,
    "shared_expert_intermediate_size": 64,
    "num_experts": 8,
    "num_experts_per_tok": 3,
    "top_k_experts": 3,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}


def shortened(name: str) -> dict:
    """A released model's widths, with few layers, experts, tokens and positions."""
    released = RELEASED[name]
    config = released | {"num_hidden_layers": 2} | _FEW_LAYERS.get(released["model_type"], {})
    if config.get("num_kv_shared_layers"):
        config |= {"layer_types": [SLIDING, SLIDING, FULL, SLIDING, FULL]}
        config |= {"num_kv_shared_layers": 2}
    if "layer_types" in config:
        config["num_hidden_layers"] = len(config["layer_types"])
    if config["model_type"] == "gpt_oss":
        # YaRN's factor is the ratio of the two contexts.
        scaling = {"factor": 8.0, "original_max_position_embeddings": ORIGINAL_CONTEXT}
        config["rope_scaling"] = config["rope_scaling"] | scaling
    fewer = {
        "vocab_size": VOCABULARY,
        "vocab_size_per_layer_input": VOCABULARY,
        "max_position_embeddings": CONTEXT,
        "original_max_position_embeddings": ORIGINAL_CONTEXT,
        "num_experts": 12,
        "num_local_experts": 6,
    }
    if config["model_type"] != "phi3":  # whose window is longer than its context
        fewer["sliding_window"] = WINDOW
    return _where_set(config, fewer)


def tiny(name: str) -> dict:
    config = _where_set(shortened(name), _TINY)
    grouped = config["num_key_value_heads"] < RELEASED[name]["num_attention_heads"]
    config["num_key_value_heads"] = 2 if grouped else 4
    if config["model_type"] == "phi3":
        config["rope_scaling"] = _longrope(int(32 * config.get("partial_rotary_factor", 1)))
    if "mtp_num_hidden_layers" in config:
        config["rope_parameters"] = config["rope_parameters"] | {"mrope_section": [2, 1, 1]}
    return config


def _where_set(config: dict, changes: dict) -> dict:
    return config | {key: value for key, value in changes.items() if config.get(key)}
