"""A llama in float64, written from the architecture. It shares no code with the engine."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
import numpy as np
from safetensors.numpy import load_file

Rounding = Callable[[np.ndarray], np.ndarray]


def unrounded(numbers: np.ndarray) -> np.ndarray:
    return numbers


def through_q8_0(matrix: np.ndarray) -> np.ndarray:
    """A matrix as it comes back from Q8_0, by llama.cpp's own Python package."""
    kind = gguf.GGMLQuantizationType.Q8_0
    return gguf.dequantize(gguf.quantize(matrix, kind), kind)


def read_folder(folder: Path) -> tuple[dict, dict[str, np.ndarray]]:
    """A model's config, and its tensors in float32."""
    tensors = {
        name.removeprefix("model.").removesuffix(".weight"): tensor.astype(np.float32)
        for path in folder.glob("*.safetensors")
        for name, tensor in load_file(path).items()
    }
    return json.loads((folder / "config.json").read_text()), tensors


def head_size(config: dict) -> int:
    return config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]


def rope_frequencies(config: dict) -> np.ndarray:
    size, scaling = head_size(config), config.get("rope_scaling") or {}
    plain = config["rope_theta"] ** (-np.arange(0, size, 2) / size)
    slowed = plain / scaling.get("factor", 1)
    if scaling.get("rope_type") != "llama3":
        return slowed
    turns = scaling["original_max_position_embeddings"] * plain / (2 * np.pi)
    kept = np.interp(turns, [scaling["low_freq_factor"], scaling["high_freq_factor"]], [0, 1])
    return kept * plain + (1 - kept) * slowed


def float_logits(
    folder: Path, tokens: Sequence[int], weights: Rounding = through_q8_0
) -> np.ndarray:
    """The logits after each token."""
    config, tensors = read_folder(folder)
    count, size = len(tokens), head_size(config)
    turn = np.exp(1j * np.outer(np.arange(count), rope_frequencies(config)))
    future = np.triu(np.full((count, count), -np.inf), 1)

    def linear(x, name):
        return x @ weights(tensors[name]).astype(np.float64).T + tensors.get(f"{name}.bias", 0)

    def norm(x, name):
        return x / np.sqrt((x**2).mean(-1, keepdims=True) + config["rms_norm_eps"]) * tensors[name]

    def heads(x):
        return x.reshape(count, -1, size).swapaxes(0, 1)

    def rotated(x):
        pairs = (x[..., : size // 2] + 1j * x[..., size // 2 :]) * turn
        return np.concatenate([pairs.real, pairs.imag], axis=-1)

    x = weights(tensors["embed_tokens"][list(tokens)]).astype(np.float64)
    for layer in (f"layers.{number}." for number in range(config["num_hidden_layers"])):
        normal = norm(x, layer + "input_layernorm")
        q, k, v = (heads(linear(normal, f"{layer}self_attn.{part}_proj")) for part in "qkv")
        if config["model_type"] == "qwen3":
            q, k = norm(q, layer + "self_attn.q_norm"), norm(k, layer + "self_attn.k_norm")
        k, v = (np.repeat(part, len(q) // len(k), axis=0) for part in (rotated(k), v))
        scores = rotated(q) @ k.swapaxes(1, 2) / np.sqrt(size) + future
        attention = np.exp(scores - scores.max(-1, keepdims=True))
        mixed = attention @ v / attention.sum(-1, keepdims=True)
        x = x + linear(mixed.swapaxes(0, 1).reshape(count, -1), layer + "self_attn.o_proj")
        normal = norm(x, layer + "post_attention_layernorm")
        gate, up = linear(normal, layer + "mlp.gate_proj"), linear(normal, layer + "mlp.up_proj")
        x = x + linear(gate * (1 + np.tanh(gate / 2)) / 2 * up, layer + "mlp.down_proj")
    return linear(norm(x, "norm"), "embed_tokens" if config["tie_word_embeddings"] else "lm_head")
