"""specs/arithmetic.md in plain NumPy, section by section. It imports nothing from the engine."""

import itertools
import math
import struct
from collections.abc import Sequence
from decimal import Context, Decimal, localcontext
from pathlib import Path

import gguf
import numpy as np
from blake3 import blake3

from tests.engine.float_llama import head_size, read_folder
from tests.engine.reference_types import ROUNDER, Matrix, fma, product, weights_of

f32, f64 = np.float32, np.float64
TURN = 6.283185307179586
LAYER = {
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_q.bias": "self_attn.q_proj.bias",
    "attn_k.bias": "self_attn.k_proj.bias",
    "attn_v.bias": "self_attn.v_proj.bias",
    "attn_q_norm": "self_attn.q_norm",
    "attn_k_norm": "self_attn.k_norm",
    "attn_output": "self_attn.o_proj",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
}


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


def heads_of(w, name, h, size, epsilon):
    y, bias, gain = product(w[name], h), w[f"{name}.bias"], w.get(f"{name}_norm")
    heads = (y if bias is None else y + bias).reshape(-1, size)
    return heads if gain is None else np.array([norm(head, gain, epsilon) for head in heads])


def sample(logits, temperature, seed, k, top_k=0, top_p=10**6, min_p=0, allowed=True):
    logits = np.where(allowed, logits, f32(-np.inf))
    if temperature == 0:
        return int(logits.argmax())
    weights = exp((logits - logits.max()) * (f32(1000) / f32(temperature))) * f32(2**30)
    weights = weights.astype(np.int64)
    ranked = np.argsort(-weights, kind="stable")
    kept = weights[ranked].tolist()[: top_k or None]
    total, sums = sum(kept), itertools.accumulate(kept)
    kept = kept[: next(n for n, part in enumerate(sums, 1) if part * 10**6 >= top_p * total)]
    weights[ranked[sum(weight * 10**6 >= min_p * 2**30 for weight in kept) :]] = 0
    running = np.cumsum(weights)
    bits = int.from_bytes(blake3(b"sakshi/draw/1\0" + u64(seed, k)).digest()[:8], "little")
    target = min(math.floor(bits // 2**11 / 2**53 * int(running[-1])), running[-1] - 1)
    return int((running > target).argmax())


def u64(*numbers):
    return np.array(numbers, "<u8").tobytes()


def u32(*numbers):
    return np.array(numbers, "<u4").tobytes()


def names_of(config):
    """Every tensor that a model may have, in canonical order, with its Hugging Face name."""
    names = {"token_embd": "embed_tokens"}
    for layer in range(config["num_hidden_layers"]):
        names |= {f"blk.{layer}.{ours}": f"layers.{layer}.{hf}" for ours, hf in LAYER.items()}
    return (
        names
        | {"output_norm": "norm"}
        | ({} if config["tie_word_embeddings"] else {"output": "lm_head"})
    )


def from_folder(folder):
    config, source = read_folder(folder)
    tensors, q8_0 = {"rope_frequencies": frequencies(config)}, gguf.GGMLQuantizationType.Q8_0
    for name, found in (
        (ours, source[hf]) for ours, hf in names_of(config).items() if hf in source
    ):
        tensors[name] = found if found.ndim == 1 else Matrix("Q8_0", gguf.quantize(found, q8_0))
    return config, tensors


def from_gguf(path):
    reader = gguf.GGUFReader(path)
    source = {tensor.name.removesuffix(".weight"): tensor for tensor in reader.tensors}
    given = {key.partition(".")[2]: field.contents() for key, field in reader.fields.items()}
    config = {
        "vocab_size": len(source["token_embd"].data),
        "max_position_embeddings": given["context_length"],
        "num_hidden_layers": given["block_count"],
        "hidden_size": given["embedding_length"],
        "intermediate_size": given["feed_forward_length"],
        "num_attention_heads": given["attention.head_count"],
        "num_key_value_heads": given["attention.head_count_kv"],
        "head_dim": (size := given["attention.key_length"]),
        "tie_word_embeddings": "output" not in source,
        "rms_norm_eps": given["attention.layer_norm_rms_epsilon"],
        "rope_theta": given["rope.freq_base"],
        "rope_scaling": {"factor": given.get("rope.scaling.factor", 1)},
    }
    divisors = source["rope_freqs"].data if "rope_freqs" in source else f32(1)
    tensors = {"rope_frequencies": frequencies(config) / divisors}
    for name in (name for name in names_of(config) if name in source):
        data, kind = np.array(source[name].data), source[name].tensor_type.name
        if given["architecture"] == "llama" and name.endswith(("attn_q", "attn_k")):
            heads = data.reshape(-1, size, data.shape[1])
            data = np.concatenate([heads[:, 0::2], heads[:, 1::2]], axis=1).reshape(data.shape)
        tensors[name] = data if data.ndim == 1 else Matrix(kind, data.view(np.uint8))
    return config, tensors


class Reference:
    def __init__(self, path: Path) -> None:
        self.config, self.tensors = from_folder(path) if path.is_dir() else from_gguf(path)

    def logits(self, tokens: Sequence[int]) -> np.ndarray:
        cache: dict[int, list] = {}
        return np.array([self.step(token, p, cache) for p, token in enumerate(tokens)])

    def step(self, token: int, position: int, cache: dict[int, list]) -> np.ndarray:
        t, size, epsilon = self.tensors, head_size(self.config), self.config["rms_norm_eps"]
        turn = rotation(position, t["rope_frequencies"])
        kind, embedding = t["token_embd"]
        x = f32(0) + weights_of(Matrix(kind, embedding[token : token + 1]))[0]
        for layer in range(self.config["num_hidden_layers"]):
            w = {name: t.get(f"blk.{layer}.{name}") for name in LAYER}
            h = norm(x, w["attn_norm"], epsilon)
            q, k, v = (heads_of(w, f"attn_{part}", h, size, epsilon) for part in "qkv")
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
            kind, data = tensor if isinstance(tensor, Matrix) else ("F32", tensor)
            digest.update(f"{name}\0{kind}\0".encode() + u64(data.nbytes) + data.tobytes())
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
