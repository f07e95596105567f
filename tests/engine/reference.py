"""specs/arithmetic.md in plain NumPy, section by section. It imports nothing from the engine."""

import math
import struct
from collections.abc import Sequence
from decimal import Context, Decimal, localcontext
from pathlib import Path

import gguf
import numpy as np
from blake3 import blake3

from tests.engine.float_llama import head_size, read_folder

f32, f64 = np.float32, np.float64
TURN = 6.283185307179586
ROUNDER = f32(12582912)
LAYER = {
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_output": "self_attn.o_proj",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
}


def fma(a, b, c):
    """The product is exact in float64. Rounding the sum to odd keeps float32's rounding right."""
    a, b, c = (np.asarray(x, f32).astype(f64) for x in (a, b, c))
    product = a * b
    total = np.asarray(product + c)
    part = total - product
    lost = (product - (total - part)) + (c - part)
    nudge = np.isfinite(total) & (lost != 0) & (total.view(np.int64) % 2 == 0)
    return np.where(nudge, np.nextafter(total, np.copysign(np.inf, lost)), total).astype(f32)


def lane_sum(items, add):
    lanes = np.zeros(16, f32)
    for start in range(0, len(items), 16):
        some = items[start : start + 16]
        lanes[: len(some)] = add(some, lanes[: len(some)])
    for half in (8, 4, 2, 1):
        lanes = lanes[:half] + lanes[half:]
    return lanes[0]


def exp(x):
    x = np.clip(x, f32(-64), f32(64))
    n = fma(x, 1.44269502162933349609375, ROUNDER) - ROUNDER
    r = fma(n, 0.000212194441701285541057586669921875, fma(n, -0.693359375, x))
    p = 1 / 720
    for c in (1 / 120, 1 / 24, 1 / 6, 1 / 2, 1, 1):
        p = fma(p, r, c)
    return np.ldexp(p, np.nan_to_num(n).astype(np.int32))


def norm(x, gain, epsilon):
    squares = lane_sum(x, lambda items, lanes: fma(items, items, lanes))
    return x * (f32(1) / np.sqrt(squares / f32(len(x)) + f32(epsilon))) * gain


def blocks_of(matrix):
    """The scales and integers of Q8_0 bytes [row, byte]."""
    blocks = matrix.reshape(len(matrix), -1, 34)
    return blocks[..., :2].copy().view("<f2")[..., 0].astype(f32), blocks[..., 2:].view(np.int8)


def product(matrix, x):
    scales, ints = blocks_of(matrix)
    y = np.zeros(len(matrix), f32)
    for block, inputs in enumerate(x.reshape(-1, 32)):
        m, a = np.abs(inputs).max(), np.zeros(32)
        if not np.isfinite(m):
            t = f32(np.nan)
        elif m < 2.0**-100:
            t = f32(0)
        else:
            t, a = m / f32(32639), fma(inputs, f32(32639) / m, ROUNDER) - ROUNDER
        y = fma(ints[:, block] @ a.astype(np.int64), scales[:, block] * t, y)
    return y


def frequencies(config):
    scaling, size, result = config.get("rope_scaling") or {}, head_size(config), []
    with localcontext(Context(prec=50)):
        for i in range(size // 2):
            f, kept = (Decimal(config["rope_theta"]).ln() * -2 / size * i).exp(), Decimal(0)
            if scaling.get("rope_type") == "llama3":
                low, high = (Decimal(scaling[f"{end}_freq_factor"]) for end in ("low", "high"))
                turns = f * scaling["original_max_position_embeddings"] / Decimal(TURN)
                kept = min(max((turns - low) / (high - low), 0), 1)
            result.append(float(f * (kept + (1 - kept) / Decimal(scaling.get("factor", 1)))))
    return np.array(result, f32)


def rotation(position, rope_frequencies):
    turns = position * rope_frequencies.astype(f64) / TURN
    angle, c, s = (turns - np.floor(turns + 0.5)) * TURN, 1, 1
    for n in range(24, 0, -2):
        c = 1 - angle * angle / (n * (n - 1)) * c
        s = 1 - angle * angle / (n * (n + 1)) * s
    return c.astype(f32), (angle * s).astype(f32)


def rotate(heads, cos, sin):
    a, b = np.split(heads, 2, axis=-1)
    return np.concatenate([a * cos - b * sin, a * sin + b * cos], axis=-1)


def attention(query, keys, values):
    score = np.zeros(len(keys), f32)
    for i in range(len(query)):
        score = fma(query[i], keys[:, i], score)
    weight = exp((score - score.max()) * (f32(1) / np.sqrt(f32(len(query)))))
    total = np.zeros(len(query), f32)
    for j in range(len(keys)):
        total = fma(weight[j], values[j], total)
    return total / lane_sum(weight, np.add)


def sample(logits, temperature, seed, k):
    if temperature == 0:
        return int(logits.argmax())
    weights = exp((logits - logits.max()) * (f32(1000) / f32(temperature))) * f32(2**30)
    running = np.cumsum(weights.astype(np.int64))
    bits = int.from_bytes(blake3(b"sakshi/draw/1\0" + u64(seed, k)).digest()[:8], "little")
    target = min(math.floor(bits // 2**11 / 2**53 * int(running[-1])), running[-1] - 1)
    return int((running > target).argmax())


def u64(*numbers):
    return np.array(numbers, "<u8").tobytes()


def u32(*numbers):
    return np.array(numbers, "<u4").tobytes()


class Reference:
    def __init__(self, folder: Path) -> None:
        self.config, source = read_folder(folder)
        names = {"token_embd": "embed_tokens"}
        for layer in range(self.config["num_hidden_layers"]):
            names |= {f"blk.{layer}.{ours}": f"layers.{layer}.{hf}" for ours, hf in LAYER.items()}
        names["output_norm"] = "norm"
        if not self.config["tie_word_embeddings"]:
            names["output"] = "lm_head"
        self.tensors = {"rope_frequencies": frequencies(self.config)}
        for name, tensor in ((ours, source[hf]) for ours, hf in names.items()):
            q8_0 = gguf.GGMLQuantizationType.Q8_0
            self.tensors[name] = tensor if tensor.ndim == 1 else gguf.quantize(tensor, q8_0)

    def logits(self, tokens: Sequence[int]) -> np.ndarray:
        cache: dict[int, list] = {}
        return np.array([self.step(token, p, cache) for p, token in enumerate(tokens)])

    def step(self, token: int, position: int, cache: dict[int, list]) -> np.ndarray:
        t, size, epsilon = self.tensors, head_size(self.config), self.config["rms_norm_eps"]
        turn = rotation(position, t["rope_frequencies"])
        scales, ints = blocks_of(t["token_embd"][token : token + 1])
        x = f32(0) + (scales[..., None] * ints).reshape(-1)
        for layer in range(self.config["num_hidden_layers"]):
            w = {name: t[f"blk.{layer}.{name}"] for name in LAYER}
            h = norm(x, w["attn_norm"], epsilon)
            q, k, v = (product(w[f"attn_{part}"], h).reshape(-1, size) for part in "qkv")
            cache.setdefault(layer, []).append(np.array([rotate(k, *turn), v]).astype(np.float16))
            keys, values = np.array(cache[layer]).transpose(1, 2, 0, 3)
            results = [
                attention(u, keys[head // (len(q) // len(k))], values[head // (len(q) // len(k))])
                for head, u in enumerate(rotate(q, *turn))
            ]
            x = x + product(w["attn_output"], np.concatenate(results))
            h = norm(x, w["ffn_norm"], epsilon)
            g = product(w["ffn_gate"], h)
            x = x + product(w["ffn_down"], g / (exp(-g) + f32(1)) * product(w["ffn_up"], h))
        return product(t.get("output", t["token_embd"]), norm(x, t["output_norm"], epsilon))

    def weights_digest(self) -> bytes:
        names = "vocab_size max_position_embeddings num_hidden_layers hidden_size intermediate_size"
        names += " num_attention_heads num_key_value_heads"
        digest = blake3(b"sakshi/weights/1\0llama\0" + u64(*map(self.config.get, names.split())))
        digest.update(u64(head_size(self.config), self.config["tie_word_embeddings"]))
        digest.update(struct.pack("<f", self.config["rms_norm_eps"]))
        for name, tensor in self.tensors.items():
            kind = b"F32" if tensor.ndim == 1 else b"Q8_0"
            digest.update(name.encode() + b"\0" + kind + b"\0" + u64(tensor.nbytes))
            digest.update(tensor.tobytes())
        return digest.digest()

    def generate(self, prompt, max_tokens, temperature, seed, stops):
        """The tokens, whether they stopped, and the model digest."""
        digest = blake3(b"sakshi/generation/1\0exact/1\0" + self.weights_digest())
        digest.update(u64(max_tokens, temperature, seed, len(prompt)) + u32(*prompt))
        limit = min(max_tokens, self.config["max_position_embeddings"] - len(prompt))
        cache, reply = {}, []
        for position, token in enumerate(prompt[:-1]):
            self.step(token, position, cache)
        while len(reply) < limit and not set(reply) & stops:
            logits = self.step([*prompt, *reply][-1], len(prompt) + len(reply) - 1, cache)
            reply.append(sample(logits, temperature, seed, len(reply)))
            digest.update(blake3(logits.astype("<f4").tobytes()).digest() + u32(reply[-1]))
        return tuple(reply), reply[-1] in stops, digest.digest()
