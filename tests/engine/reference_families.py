"""Sections 1, 2 and 5 of specs/architectures.md, for GGUF files that fuse nothing but Phi's.

A description is nested dicts, without the fields that are at their defaults.
"""

import math
import struct
from decimal import Context, Decimal, localcontext

import numpy as np

from tests.engine.reference import TURN


def describe(family, k, names, vocabulary):
    """From the keys under the family's name and the tensors' names: the model, and its ropes."""
    count, width, heads = k["block_count"], k["embedding_length"], k["attention.head_count"]
    size, context = k.get("attention.key_length", width // heads), k["context_length"]
    if k.get("rope.scaling.type") == "yarn":
        context = max(context, min(int(k["rope.scaling.factor"] * _original(k)), 2**24))
    window = k.get("attention.sliding_window", 0)
    window *= window < context
    ropes = {"rope": {"size": k.get("rope.dimension_count", size), "keys": k}}
    local = {"size": k.get("rope.dimension_count_swa", ropes["rope"]["size"]), "keys": {}}
    local["keys"]["rope.freq_base"] = k.get("rope.freq_base_swa", 10000)
    model = {"vocabulary": vocabulary, "context": context, "width": width, "layers": []}
    model |= {"epsilon": k["attention.layer_norm_rms_epsilon"], "tied": "output" not in names}
    experts = {"count": k.get("expert_count"), "used": k.get("expert_used_count")}
    experts["hidden"] = k.get("expert_feed_forward_length")
    for n in range(count - k.get("nextn_predict_layers", 0)):
        kv_heads, hidden = (
            value[n] if isinstance(value := k.get(key), list) else value
            for key in ("attention.head_count_kv", "feed_forward_length")
        )
        a = {"heads": heads, "kv_heads": kv_heads, "size": size, "rope": "rope"}
        layer = {"mixer": a, "hidden": hidden}
        if family == "smollm3" and n % 4 == 3:
            del a["rope"]
        if family == "phi3":
            a["window"] = window
            longer = context > _original(k)
            ropes["rope"]["divisors"] = "rope_factors_long" if longer else "rope_factors_short"
        if family in ("gemma3", "gemma4", "qwen3moe", "qwen35", "qwen35moe"):
            a["head_norm"], layer["post_norms"] = True, family.startswith("gemma")
        if family == "gemma3" and n % 6 != 5:
            a |= {"window": window, "rope": "rope_swa"}
        if family == "gemma4":
            sliding = k["attention.sliding_window_pattern"][n]
            own, a["score_divisor"] = count - k["attention.shared_kv_layers"], 1
            ropes["rope"]["divisors"] = "rope_freqs"
            if sliding:
                a |= {"window": window, "rope": "rope_swa", "size": k["attention.key_length_swa"]}
            if n < own:
                a |= {"value_norm": True, "keys_as_values": f"blk.{n}.attn_v" not in names}
            else:
                a["source"] = own - 1 - sliding
            layer["scaled"] = f"blk.{n}.layer_output_scale" in names
            if f"blk.{n}.ffn_gate_inp" in names:
                layer["experts"] = experts | {"scaled": True}
        if family in ("qwen3moe", "qwen35moe", "gpt-oss"):
            shared = k.get("expert_shared_feed_forward_length", 0)
            layer["experts"] = experts | {"biased": family == "gpt-oss", "shared": shared}
            del layer["hidden"]
        if family == "gpt-oss":
            a |= {"biased": True, "output_biased": True, "sinks": True}
            a["window"], model["activation"] = window * (n % 2 == 0), "clamped_swiglu"
        if family.startswith("qwen35"):
            a["gated"] = True
            if (n + 1) % k["full_attention_interval"]:
                sizes = ("time_step_rank", "group_count", "state_size", "conv_kernel")
                fields = ("heads", "key_heads", "size", "taps")
                layer["mixer"] = {f: k[f"ssm.{key}"] for f, key in zip(fields, sizes, strict=True)}
        model["layers"].append(layer)
    if family.startswith("gemma"):
        ropes["rope_swa"] = local
        model |= {"activation": "geglu", "embedding_scaled": True}
        model["logit_cap"] = k.get("final_logit_softcapping", 0)
        model["layer_inputs"] = k.get("embedding_length_per_layer_input", 0)
    return model, ropes


def _original(k):
    return k.get("rope.scaling.original_context_length") or k["context_length"]


def lines(value, path=""):
    """What the weights digest takes of a description."""
    if isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            if each or key == "source":
                yield from lines(each, f"{path}.{key}".lstrip("."))
    elif isinstance(value, float):
        yield f"{path}={struct.pack('>f', value).hex()}\n"
    else:
        yield f"{path}={value if isinstance(value, str) else int(value)}\n"


def rope_tensors(name, rope, vectors):
    k, size = rope["keys"], rope["size"]
    yarn, result = k.get("rope.scaling.type") == "yarn", []
    with localcontext(Context(prec=50)):
        theta, factor = Decimal(k["rope.freq_base"]), Decimal(k.get("rope.scaling.factor", 1))
        if yarn:
            original = _original(k)
            start, end = (
                size * (original / (Decimal(turns) * Decimal(TURN))).ln() / (2 * theta.ln())
                for turns in (32, 1)
            )
            if k.get("rope.scaling.yarn_truncate", True):
                start, end = Decimal(math.floor(start)), Decimal(math.ceil(end))
            start, end = max(start, Decimal(0)), min(end, Decimal(size - 1))
        for i in range(size // 2):
            kept = Decimal(0)
            if yarn:
                kept = 1 - min(max((i - start) / max(end - start, Decimal("0.001")), 0), 1)
            f = (theta.ln() * -2 / size * i).exp()
            result.append(float(f * (kept + (1 - kept) / factor)))
        magnitude = Decimal(k.get("rope.scaling.attn_factor", 1))
        magnitude *= 1 + factor.ln() / 10 if yarn else 1
    divisors = vectors.get(rope.get("divisors"), np.float32(1))
    yield f"{name}_frequencies", np.array(result, np.float32) / divisors
    if yarn or magnitude != 1:
        yield f"{name}_magnitude", np.array([float(magnitude)], np.float32)


def stored_sizes(model):
    """Each tensor but the ropes', in canonical order, with its size in a file."""
    width, inputs, count = model["width"], model.get("layer_inputs"), len(model["layers"])
    sizes = {"token_embd": (model["vocabulary"], width)}
    if inputs:
        sizes["per_layer_token_embd"] = (model["vocabulary"], inputs * count)
        sizes |= {"per_layer_model_proj": (inputs * count, width), "per_layer_proj_norm": (inputs,)}
    for n, layer in enumerate(model["layers"]):
        own = {"attn_norm": (width,)} | _mixer_sizes(layer["mixer"], width)
        own |= {"post_attention_norm": (width,)} if layer.get("post_norms") else {}
        own |= {"ffn_norm": (width,)} | _network_sizes("", layer.get("hidden"), width)
        if (e := layer.get("experts")) and layer.get("hidden"):
            norms = ("post_ffw_norm_1", "pre_ffw_norm_2", "post_ffw_norm_2", "ffn_gate_inp.scale")
            own |= dict.fromkeys(norms, (width,))
        if e:
            matrices = {"ffn_gate_inp": (e["count"], width)}
            matrices |= _network_sizes("_exps", e["hidden"], width, e["count"])
            own |= matrices
            own |= {f"{name}.bias": size[:-1] for name, size in matrices.items() if e.get("biased")}
            own |= {"ffn_down_exps.scale": (e["count"],)} if e.get("scaled") else {}
            if e.get("shared"):
                own["ffn_gate_inp_shexp"] = (1, width)
                own |= _network_sizes("_shexp", e["shared"], width)
        own |= {"post_ffw_norm": (width,)} if layer.get("post_norms") else {}
        if inputs:
            own |= {"inp_gate": (inputs, width), "proj": (width, inputs), "post_norm": (width,)}
        own |= {"layer_output_scale": (1,)} if layer.get("scaled") else {}
        sizes |= {f"blk.{n}.{role}": size for role, size in own.items()}
    sizes["output_norm"] = (width,)
    return sizes if model["tied"] else sizes | {"output": sizes["token_embd"]}


def is_vector(name, size):
    return len(size) == 1 or name.endswith((".bias", "conv1d"))


def _network_sizes(suffix, hidden, width, *stack):
    sizes = {"gate": (hidden, width), "up": (hidden, width), "down": (width, hidden)}
    return {f"ffn_{name}{suffix}": (*stack, *size) for name, size in sizes.items() if hidden}


def _mixer_sizes(m, width):
    heads, size = m["heads"], m["size"]
    if "taps" in m:
        channels = (2 * m["key_heads"] + heads) * size
        sizes = {"attn_qkv": (channels, width), "attn_gate": (heads * size, width)}
        sizes |= dict.fromkeys(("ssm_beta", "ssm_alpha"), (heads, width))
        sizes |= {"ssm_conv1d": (channels, m["taps"]), "ssm_dt.bias": (heads,), "ssm_a": (heads,)}
        return sizes | {"ssm_norm": (size,), "ssm_out": (width, heads * size)}
    parts = "q" if "source" in m else "qk" if m.get("keys_as_values") else "qkv"
    rows = {"q": heads * size * (2 if m.get("gated") else 1)}
    sizes = {f"attn_{part}": (rows.get(part, m["kv_heads"] * size), width) for part in parts}
    sizes |= {f"{name}.bias": each[:1] for name, each in sizes.items() if m.get("biased")}
    sizes |= {f"attn_{part}_norm": (size,) for part in parts[:2] if m.get("head_norm")}
    sizes |= {"attn_sinks": (heads,)} if m.get("sinks") else {}
    sizes["attn_output"] = (width, heads * size)
    return sizes | ({"attn_output.bias": (width,)} if m.get("output_biased") else {})
