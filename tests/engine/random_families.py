"""GGUF files of every family, with random blocks that are the same on every machine."""

from collections.abc import Callable
from pathlib import Path

import gguf
import numpy as np

from tests.engine.gguf_file import finish
from tests.engine.random_gguf import add_tokenizer, random_blocks
from tests.engine.reference_families import describe, is_vector, stored_sizes

VOCABULARY = 300
COMMON = {
    "block_count": 2,
    "context_length": 2048,
    "embedding_length": 64,
    "feed_forward_length": 96,
    "attention.head_count": 4,
    "attention.head_count_kv": 2,
    "attention.key_length": 32,
    "attention.value_length": 32,
    "attention.layer_norm_rms_epsilon": 1e-5,
    "rope.freq_base": 1e4,
}
_YARN = {
    "rope.scaling.type": "yarn",
    "rope.scaling.factor": 16.0,
    "rope.scaling.original_context_length": 128,
}
_EXPERTS = {"expert_count": 7, "expert_used_count": 3, "expert_feed_forward_length": 32}
_GEMMA_4 = {
    "attention.sliding_window": 21,
    "attention.key_length_swa": 16,
    "attention.value_length_swa": 16,
    "rope.dimension_count_swa": 16,
    "rope.freq_base_swa": 100.0,
    "final_logit_softcapping": 3.0,
}
_QWEN_3_5 = {
    "block_count": 3,
    "full_attention_interval": 2,
    "rope.dimension_count": 8,
    "rope.dimension_sections": [2, 1, 1, 0],
    "ssm.conv_kernel": 4,
    "ssm.state_size": 32,
    "ssm.group_count": 2,
    "ssm.time_step_rank": 4,
    "ssm.inner_size": 128,
}
# fmt: off
TINY = {
    "llama with yarn": ("llama", _YARN),
    "smollm3": ("smollm3", {"block_count": 4}),
    "phi3": ("phi3", {
        "attention.head_count_kv": 4, "attention.sliding_window": 3, "rope.dimension_count": 24,
        "rope.scaling.original_context_length": 16, "rope.scaling.attn_factor": 1.19,
    }),
    "gemma3": ("gemma3", {
        "block_count": 6, "attention.sliding_window": 16, "attention.head_count_kv": 1,
        "rope.freq_base": 1e6, "rope.scaling.factor": 8.0,
    }),
    "gemma4": ("gemma4", _GEMMA_4 | {
        "block_count": 4, "attention.shared_kv_layers": 2, "embedding_length_per_layer_input": 32,
        "attention.sliding_window_pattern": [True, False] * 2,
        "feed_forward_length": [32, 32, 64, 64],
    }),
    "gemma4 with experts": ("gemma4", _GEMMA_4 | _EXPERTS | {
        "attention.shared_kv_layers": 0, "attention.head_count_kv": [2, 1],
        "attention.sliding_window_pattern": [True, False],
    }),
    "qwen3moe": ("qwen3moe", _EXPERTS | {"expert_count": 40, "expert_used_count": 17}),
    "gpt-oss": ("gpt-oss", _YARN | _EXPERTS | {
        "attention.sliding_window": 18, "rope.scaling.yarn_truncate": False,
    }),
    "qwen35": ("qwen35", _QWEN_3_5),
    "qwen35moe": ("qwen35moe", _QWEN_3_5 | _EXPERTS | {
        "block_count": 2, "expert_shared_feed_forward_length": 64, "ssm.state_size": 96,
        "ssm.group_count": 1, "ssm.time_step_rank": 2, "ssm.inner_size": 192, "ssm.conv_kernel": 2,
    }),
}
# fmt: on


def _mixed_type(name: str) -> str:
    """Each form of activations, side by side where matrices share an input."""
    if "_inp" in name:
        return "F32"
    return "Q4_0" if name.endswith(("_k", "up", "gate_exps", "down", "alpha")) else "Q8_0"


def write_family(
    path: Path,
    name: str,
    changes: dict | None = None,
    edit: Callable[[gguf.GGUFWriter], object] = lambda writer: None,
) -> Path:
    family, own = TINY[name]
    keys, random = COMMON | own | (changes or {}), np.random.RandomState(0)
    writer = gguf.GGUFWriter(path, family)
    for key, value in keys.items():
        set_key(writer, key, value)
    add_tokenizer(writer, VOCABULARY)
    for tensor, size in _sizes(family, keys).items():
        stored = tensor if tensor.endswith((".bias", ".scale", "ssm_a")) else f"{tensor}.weight"
        if is_vector(tensor, size):
            writer.add_tensor(stored, _vector(random, tensor, size).astype(np.float32))
            continue
        kind = gguf.GGMLQuantizationType[_mixed_type(tensor)]
        count = int(np.prod(size)) // gguf.GGML_QUANT_SIZES[kind][0]
        # So large that gpt-oss clamps some.
        spread = (4 if "exps" in tensor and family == "gpt-oss" else 1) / np.sqrt(size[-1])
        blocks = random_blocks(random, kind.name, count, spread)
        writer.add_tensor(stored, blocks.reshape(*size[:-1], -1), raw_dtype=kind)
    edit(writer)
    finish(writer)
    return path


def set_key(writer: gguf.GGUFWriter, key: str, value: object) -> None:
    writer.kv_data[0].pop(name := f"{writer.arch}.{key}", None)
    if type(value) is int:
        writer.add_uint32(name, value)
    else:
        writer.add_key_value(name, value, gguf.GGUFValueType.get_type(value))


def _vector(random: np.random.RandomState, name: str, size: tuple[int, ...]) -> np.ndarray:
    noise = random.randint(-255, 256, size) / 1024
    if name.startswith("rope"):
        return 3 + 8 * noise
    if name.endswith("ssm_a"):
        return noise / 2 - 0.13  # states that last from a few tokens to dozens
    return noise + 1 if "norm" in name or "scale" in name else noise * 3


def _sizes(family: str, keys: dict) -> dict[str, tuple[int, ...]]:
    layers, routed = range(keys["block_count"]), "expert_count" in keys
    present = {f"blk.{n}.layer_output_scale" for n in layers}
    present |= {f"blk.{n}.ffn_gate_inp" for n in layers if routed}
    pattern = keys.get("attention.sliding_window_pattern", [])
    present |= {f"blk.{n}.attn_v" for n, sliding in enumerate(pattern) if sliding or not routed}
    present |= set() if family.startswith(("gemma", "smol")) else {"output"}
    model, ropes = describe(family, keys, present, VOCABULARY)
    sizes, pairs = stored_sizes(model), (ropes["rope"]["size"] // 2,)
    if family == "gemma4":
        sizes["rope_freqs"] = pairs
    for n in layers:
        if family in ("gpt-oss", "qwen35", "qwen35moe"):
            sizes[f"blk.{n}.post_attention_norm"] = sizes.pop(f"blk.{n}.ffn_norm")
        if family == "phi3":
            hidden, width = sizes.pop(f"blk.{n}.ffn_gate")
            sizes[f"blk.{n}.ffn_up"] = (2 * hidden, width)
            sizes["rope_factors_long"] = sizes["rope_factors_short"] = pairs
    return sizes
