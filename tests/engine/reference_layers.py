"""Sections 3 and 4 of specs/architectures.md in plain NumPy. It imports nothing from the engine."""

from collections import defaultdict

import gguf
import numpy as np
from blake3 import blake3

from tests.engine.reference import exp, lane_sum, norm, rotate, rotation, u64
from tests.engine.reference_families import describe, is_vector, lines, rope_tensors, stored_sizes
from tests.engine.reference_types import Matrix, fma, product, weights_of

f32 = np.float32
ACTIVATIONS = {
    "swiglu": (1, 0, np.inf, -0.0),
    "geglu": (1.5957691216057308, 0.07135481627260025, np.inf, -0.0),
    "clamped_swiglu": (1.702, 0, 7, 1),
}


def glu(g, u, activation):
    slope, cubic, limit, shift = map(f32, ACTIVATIONS[activation])
    g, u = np.minimum(g, limit), np.clip(u, -limit, limit)
    return g / (exp(g * fma(g * -cubic, g, -slope)) + f32(1)) * (u + shift)


def over_sigmoid(x):
    return exp(-x) + f32(1)


def softplus(x):
    small = exp(-abs(x))
    s, series = small / (small + f32(2)), 1 / 15
    for n in (13, 11, 9, 7, 5, 3, 1):
        series = fma(series, s * s, 1 / n)
    return fma(s * f32(2), series, np.maximum(x, f32(0)))


def inverse_root(x):
    return f32(1) / np.sqrt(f32(x))


def in_order(factors, items):
    """The sum along the first axis, by `fma` from +0."""
    total = f32(0)
    for factor, item in zip(factors, items, strict=True):
        total = fma(factor, item, total)
    return total


def attention(a, queries, keys, values, sinks):
    """For all heads at once: queries [head, i], and keys and values [position, head, i]."""
    first = max(len(keys) - (a.get("window") or len(keys)), 0)
    keys, values = (x[first:].repeat(a["heads"] // a["kv_heads"], 1) for x in (keys, values))
    scores = in_order(queries.T, keys.transpose(2, 0, 1))
    scale, peaks = inverse_root(a.get("score_divisor") or a["size"]), scores.max(0)
    weights = exp((scores - peaks) * scale)
    totals = np.array([lane_sum(np.pad(each, (first, 0)), np.add) for each in weights.T])
    if sinks is not None:
        totals = totals + exp(sinks - peaks * scale)
    return in_order(weights[..., None], values) / totals[:, None]


def route(scores, used, divisor):
    chosen = np.argsort(-scores, kind="stable")[:used]
    weights = exp((scores[chosen] - scores[chosen[0]]) * inverse_root(divisor))
    return chosen, weights / lane_sum(weights, np.add)


def stored_tensors(family, reader, model):
    source = {each.name.removesuffix(".weight"): each for each in reader.tensors}
    for name, size in stored_sizes(model).items():
        prefix, role = name.rsplit(".", 1) if name.count(".") == 2 else ("", name)
        stored, start = name, 0
        if family in ("gpt-oss", "qwen35", "qwen35moe") and role == "ffn_norm":
            stored = f"{prefix}.post_attention_norm"
        if family == "phi3" and role in ("ffn_gate", "ffn_up"):
            stored, start = f"{prefix}.ffn_up", size[0] * (role == "ffn_up")
        if is_vector(name, size):
            yield name, np.array(source[stored].data).reshape(-1)
            continue
        data = np.array(source[stored].data).view(np.uint8)
        data = data.reshape(-1, data.shape[-1])[start : start + np.prod(size[:-1])]
        if family in ("llama", "smollm3") and role in ("attn_q", "attn_k"):
            heads = data.reshape(-1, model["layers"][0]["mixer"]["size"], data.shape[1])
            data = np.concatenate([heads[:, 0::2], heads[:, 1::2]], axis=1).reshape(data.shape)
        yield name, Matrix(source[stored].tensor_type.name, data)


class Described:
    """A GGUF file of a model that regime exact/1 cannot describe."""

    def __init__(self, path):
        reader = gguf.GGUFReader(path)
        keys = {key.partition(".")[2]: field.contents() for key, field in reader.fields.items()}
        data = {each.name.removesuffix(".weight"): each.data for each in reader.tensors}
        self.model, ropes = describe(keys["architecture"], keys, data, len(data["token_embd"]))
        self.tensors = {}
        for name, rope in ropes.items():
            self.tensors.update(rope_tensors(name, rope, data))
        self.tensors.update(stored_tensors(keys["architecture"], reader, self.model))
        self.epsilon = self.model["epsilon"]
        self.activation = self.model.get("activation", "swiglu")

    def weights_digest(self):
        digest = blake3(f"sakshi/weights/2\0{''.join(sorted(lines(self.model)))}\0".encode())
        for name, tensor in self.tensors.items():
            kind, data = tensor if isinstance(tensor, Matrix) else ("F32", tensor)
            digest.update(f"{name}\0{kind}\0".encode() + u64(data.nbytes) + data.tobytes())
        return digest.digest()

    def logits(self, tokens):
        memory = defaultdict(list)
        return np.array([self.step(token, p, memory) for p, token in enumerate(tokens)])

    def embedding(self, name, token, square):
        kind, data = self.tensors[name]
        return (weights_of(Matrix(kind, data[token : token + 1]))[0] + f32(0)) * np.sqrt(
            f32(square)
        )

    def step(self, token, position, memory):
        t, model, epsilon = self.tensors, self.model, self.epsilon
        x = self.embedding(
            "token_embd", token, model["width"] if "embedding_scaled" in model else 1
        )
        if size := model.get("layer_inputs"):
            projected = product(t["per_layer_model_proj"], x).reshape(-1, size)
            own = [norm(p, t["per_layer_proj_norm"], epsilon * model["width"]) for p in projected]
            embedded = self.embedding("per_layer_token_embd", token, size).reshape(-1, size)
            inputs = (np.array(own) + embedded) * f32(0.707106769084930419921875)
        for n, layer in enumerate(model["layers"]):
            w = {k.split(".", 2)[2]: each for k, each in t.items() if k.startswith(f"blk.{n}.")}
            h, mixer = norm(x, w["attn_norm"], epsilon), layer["mixer"]
            if "taps" in mixer:
                y = self.recur(mixer, w, h, memory[n])
            else:
                y = self.attend(mixer, w, h, position, memory[mixer.get("source", n)])
            x = x + (norm(y, w["post_attention_norm"], epsilon) if layer.get("post_norms") else y)
            y = self.feed_forward(layer, w, x)
            x = x + (norm(y, w["post_ffw_norm"], epsilon) if layer.get("post_norms") else y)
            if size:
                y = product(w["proj"], glu(product(w["inp_gate"], x), inputs[n], self.activation))
                x = x + norm(y, w["post_norm"], epsilon)
            x = x * w.get("layer_output_scale", f32(1))
        logits = product(t.get("output", t["token_embd"]), norm(x, t["output_norm"], epsilon))
        if cap := f32(model.get("logit_cap", 0)):
            grown = exp(logits * (f32(2) / cap))
            logits = (grown - f32(1)) / (grown + f32(1)) * cap
        return logits

    def attend(self, a, w, h, position, cached):
        def placed(heads, gain):
            if gain in w:
                heads = np.array([norm(head, w[gain], self.epsilon) for head in heads])
            if "rope" not in a:
                return heads
            rates = self.tensors[f"{a['rope']}_frequencies"]
            magnitude = self.tensors.get(f"{a['rope']}_magnitude", f32(1))
            turned, rest = np.split(heads, [2 * len(rates)], axis=1)
            cos, sin = (each * magnitude for each in rotation(position, rates))
            return np.concatenate([rotate(turned, cos, sin), rest], axis=1)

        queries, gates = np.split(linear(w, "attn_q", h).reshape(a["heads"], -1), [a["size"]], 1)
        if "source" not in a:
            keys = linear(w, "attn_k", h).reshape(-1, a["size"])
            values = keys if a.get("keys_as_values") else linear(w, "attn_v", h).reshape(keys.shape)
            if a.get("value_norm"):
                values = [norm(head, f32(1), self.epsilon) for head in values]
            cached.append(np.array([placed(keys, "attn_k_norm"), values]).astype(np.float16))
        seen = np.array(cached).swapaxes(0, 1)
        results = attention(a, placed(queries, "attn_q_norm"), *seen, w.get("attn_sinks"))
        results = results / over_sigmoid(gates) if a.get("gated") else results
        return linear(w, "attn_output", results.reshape(-1))

    def recur(self, net, w, h, memory):
        heads, size, taps = net["heads"], net["size"], w["ssm_conv1d"].reshape(-1, net["taps"]).T
        matrices, inputs = memory or (np.zeros((heads, size, size), f32), np.zeros_like(taps))
        inputs = np.array([*inputs[1:], product(w["attn_qkv"], h)])
        mixed = in_order(taps, inputs)
        mixed, keyed = (mixed / over_sigmoid(mixed)).reshape(-1, size), 2 * net["key_heads"]
        squares = [
            lane_sum(x, lambda items, lanes: fma(items, items, lanes)) for x in mixed[:keyed]
        ]
        units = mixed[:keyed] * inverse_root(np.array(squares) + f32(self.epsilon))[:, None]
        q, k = (each[np.arange(heads) % net["key_heads"]] for each in np.split(units, 2))
        beta = f32(1) / over_sigmoid(product(w["ssm_beta"], h))[:, None]
        alpha = product(w["ssm_alpha"], h) + w["ssm_dt.bias"]
        decay = exp(softplus(alpha) * w["ssm_a"])[:, None]
        delta = (mixed[keyed:] - in_order(k.T[..., None], matrices.swapaxes(0, 1)) * decay) * beta
        matrices = fma(k[..., None], delta[:, None], matrices * decay[..., None])
        memory[:] = matrices, inputs
        results = in_order(q.T[..., None], matrices.swapaxes(0, 1)) * inverse_root(size)
        results = np.concatenate([norm(each, w["ssm_norm"], self.epsilon) for each in results])
        return product(w["ssm_out"], glu(product(w["attn_gate"], h), results, "swiglu"))

    def feed_forward(self, layer, w, x):
        def normal(y, gain):
            return norm(y, w[gain], self.epsilon)

        h, experts = normal(x, "ffn_norm"), layer.get("experts")
        if not experts:
            return self.network(w, "", h)
        if not layer.get("hidden"):
            return self.mix(experts, w, h, linear(w, "ffn_gate_inp", h), 1)
        scores = linear(w, "ffn_gate_inp", normal(x, "ffn_gate_inp.scale"))
        mixed = self.mix(experts, w, normal(x, "pre_ffw_norm_2"), scores, len(x))
        return normal(self.network(w, "", h), "post_ffw_norm_1") + normal(mixed, "post_ffw_norm_2")

    def network(self, w, suffix, h, *part):
        gate, up = (linear(w, f"ffn_{name}{suffix}", h, *part) for name in ("gate", "up"))
        return linear(w, f"ffn_down{suffix}", glu(gate, up, self.activation), *part)

    def mix(self, experts, w, h, scores, divisor):
        chosen, shares = route(scores, experts["used"], divisor)
        if experts.get("scaled"):
            shares = shares * w["ffn_down_exps.scale"][chosen]
        y = in_order(shares, [self.network(w, "_exps", h, e, experts["count"]) for e in chosen])
        if experts.get("shared"):
            opened = f32(1) / over_sigmoid(product(w["ffn_gate_inp_shexp"], h))
            y = fma(opened, self.network(w, "_shexp", h), y)
        return y


def linear(w, name, x, part=0, parts=1):
    kind, data = w[name]
    y = product(Matrix(kind, np.split(data, parts)[part]), x)
    return y + np.split(w[f"{name}.bias"], parts)[part] if f"{name}.bias" in w else y
