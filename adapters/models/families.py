"""The families of models, each as the description of its layers (specs/architectures.md, 5).

To add a family, describe it here. If it needs a new kind of step, that goes in `steps.py`.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, NamedTuple

import msgspec

from sakshi.adapters.models.settings import Count, Dimension, Factor, Positive, Settings
from sakshi.pipeline.engine.rope import Rope
from sakshi.pipeline.engine.shape import Attention, DeltaNet, Experts, Layer, Shape

_Describe = Callable[..., Shape]
"""Makes a `Shape` from its layers, and whatever else is the family's own."""


def _llama(s: Settings, shape: _Describe, **features: Any) -> Shape:
    """Within its window such a model attends as any other, so its context ends there."""
    s.only("rope_dimension_count", s.head_size)
    layer = Layer(_attention(s, "rope_freqs", **features), s.size("feed_forward_length"))
    context = min(s.context, s.count("attention_sliding_window") or s.context)
    return shape([layer] * s.layers, context=context)


def _smollm3(s: Settings, shape: _Describe) -> Shape:
    attention, hidden = _attention(s), s.size("feed_forward_length")
    return shape(
        Layer(attention if rotated else replace(attention, rope=None), hidden)
        for rotated in s.pattern("attention_rope_pattern", 4)
    )


def _phi3(s: Settings, shape: _Describe) -> Shape:
    """One set of LongRoPE's factors serves every position, so none depends on what follows."""
    s.unused |= {"rope_factors_long", "rope_factors_short"}
    factors = "rope_factors_long" if s.context > s.original_context else "rope_factors_short"
    if s.has("rope_factors_long") != s.has("rope_factors_short"):
        raise ValueError("it has only one of rope_factors_long and rope_factors_short")
    attention = _attention(s, factors, window=_window(s))
    return shape([Layer(attention, s.size("feed_forward_length"))] * s.layers)


def _gemma3(s: Settings, shape: _Describe) -> Shape:
    usual = s.width // s.heads if s.layers == 62 else s.head_size  # no GGUF file says so of 27B
    divisor = s.size("query_pre_attn_scalar", usual)
    full = _attention(s, head_norm=True, score_divisor=0 if divisor == s.head_size else divisor)
    local = replace(full, window=_window(s), rope=_local_rope(s))
    slides, hidden = s.count("attention_sliding_window"), s.size("feed_forward_length")
    return _gemma(
        s,
        shape,
        (
            Layer(local if sliding and slides else full, hidden, post_norms=True)
            for sliding in s.pattern("attention_sliding_window_pattern", 6)
        ),
    )


def _gemma4(s: Settings, shape: _Describe) -> Shape:
    local_size = s.size("attention_key_length_swa")
    s.only("attention_value_length_swa", local_size)
    if not s.has("rope_freqs"):
        raise ValueError("rope_freqs.weight is missing")
    full = s.rope(s.size("rope_dimension_count", s.head_size), "rope_freqs")
    local = _local_rope(s)
    own, window = s.layers - s.count("attention_shared_kv_layers"), _window(s)
    experts = _experts(s, scaled=True) if s.count("expert_count") else None
    sharing = range(max(own, 0), s.layers)
    s.unused |= {f"blk.{n}.attn_{part}" for n in sharing for part in ("k", "v", "k_norm")}
    kv_heads = s.each("attention_head_count_kv", Dimension, s.heads)
    hidden, layers = s.each("feed_forward_length", Dimension), []
    for n, sliding in enumerate(s.flags("attention_sliding_window_pattern")):
        has_values = s.has(f"blk.{n}.attn_v") or s.has(f"blk.{n}.attn_qkv")
        attention = Attention(
            s.heads,
            kv_heads[n],
            *((local_size, local, window or s.context) if sliding else (s.head_size, full, 0)),
            score_divisor=1,
            head_norm=True,
            value_norm=n < own,
            keys_as_values=n < own and not has_values,
            source=None if n < own else own - 1 - sliding,
        )
        routed = experts if s.has(f"blk.{n}.ffn_gate_inp") else None
        scaled = s.has(f"blk.{n}.layer_output_scale")
        layers.append(Layer(attention, hidden[n], routed, post_norms=True, scaled=scaled))
    return _gemma(s, shape, layers, layer_inputs=s.count("embedding_length_per_layer_input"))


def _qwen3_moe(s: Settings, shape: _Describe) -> Shape:
    return shape([Layer(_attention(s, head_norm=True), experts=_experts(s))] * s.layers)


def _gpt_oss(s: Settings, shape: _Describe) -> Shape:
    full = _attention(s, biased=True, output_biased=True, sinks=True)
    s.only("rope_freq_base_swa", full.rope and full.rope.theta)
    s.size("attention_sliding_window")
    local, experts = replace(full, window=_window(s)), _experts(s, biased=True)
    pattern = s.pattern("attention_sliding_window_pattern", 2)
    layers = (Layer(local if sliding else full, experts=experts) for sliding in pattern)
    return shape(layers, activation="clamped_swiglu")


def _qwen35(s: Settings, shape: _Describe, *, routed: bool) -> Shape:
    attention = _attention(s, head_norm=True, gated=True)
    _check_sections(s, attention.rope.size // 2 if attention.rope else 0)
    sizes = ("time_step_rank", "group_count", "state_size", "conv_kernel")
    net = DeltaNet(*(s.size(f"ssm_{name}") for name in sizes))
    s.only("ssm_inner_size", net.heads * net.size)
    recurrent = s.pattern("attention_recurrent_layers", s.size("full_attention_interval", 4))
    count = max(s.layers - s.count("nextn_predict_layers"), 0)  # the rest only draft
    s.unused |= {f"blk.{n}" for n in range(count, s.layers)}
    if routed:
        experts = _experts(s, shared=s.size("expert_shared_feed_forward_length"))
        layer = Layer(net, experts=experts)
    else:
        layer = Layer(net, s.size("feed_forward_length"))
    return shape(layer if flag else replace(layer, mixer=attention) for flag in recurrent[:count])


class Family(NamedTuple):
    describe: Callable[[Settings, _Describe], Shape]
    interleaved: bool = False
    """Whether a GGUF file has the two members of each rotated pair side by side."""
    renamed: Mapping[str, str] = {}
    fused: Mapping[str, tuple[str, ...]] = {}
    """Tensors of the file that hold several of ours, one after another."""


_LATE_NORM = {"ffn_norm": "post_attention_norm"}
FAMILIES = {
    "llama": Family(_llama, interleaved=True),
    "qwen2": Family(partial(_llama, biased=True)),
    "qwen3": Family(partial(_llama, head_norm=True)),
    "smollm3": Family(_smollm3, interleaved=True),
    "phi3": Family(_phi3, fused={"ffn_up": ("ffn_gate", "ffn_up")}),
    "gemma3": Family(_gemma3),
    "gemma4": Family(_gemma4),
    "qwen3moe": Family(_qwen3_moe),
    "gpt-oss": Family(_gpt_oss, renamed=_LATE_NORM),
    "qwen35": Family(partial(_qwen35, routed=False), renamed=_LATE_NORM),
    "qwen35moe": Family(partial(_qwen35, routed=True), renamed=_LATE_NORM),
}
"""By GGUF's name for the architecture."""
FIRST_FAMILIES = ("llama", "qwen2", "qwen3")
"""Those of `exact/1`, whose files must load as they did."""


def describe(family: str, s: Settings, vocabulary: int, tied: bool) -> Shape:
    def shape(layers: Iterable[Layer], context: int = s.context, **own: Any) -> Shape:
        epsilon = s.get("attention_layer_norm_rms_epsilon", Positive)
        return Shape(vocabulary, context, s.width, epsilon, tuple(layers), tied, **own)

    described = FAMILIES[family].describe(s, shape)
    if not any(layer.experts for layer in described.layers):
        s.only("expert_count", 0)
        s.only("expert_used_count", 0)
    s.refuse_unread()
    return described


def _attention(s: Settings, divisors: str = "", **features: Any) -> Attention:
    rope = s.rope(s.size("rope_dimension_count", s.head_size), divisors)
    kv_heads = s.size("attention_head_count_kv", s.heads)
    return Attention(s.heads, kv_heads, s.head_size, rope, **features)


def _window(s: Settings) -> int:
    window = s.count("attention_sliding_window")
    return window if window < s.context else 0


def _local_rope(s: Settings) -> Rope:
    s.only("rope_scaling_attn_factor", 1)
    size = s.size("rope_dimension_count_swa", s.size("rope_dimension_count", s.head_size))
    return Rope(size, s.get("rope_freq_base_swa", Factor, 10000.0), name="rope_swa")


def _experts(s: Settings, **features: Any) -> Experts:
    sizes = ("expert_count", "expert_used_count", "expert_feed_forward_length")
    count, used, hidden = map(s.size, sizes)
    return Experts(count, used, hidden, **features)


def _gemma(s: Settings, shape: _Describe, layers: Iterable[Layer], **own: Any) -> Shape:
    cap = s.get("final_logit_softcapping", Annotated[float, msgspec.Meta(ge=0, le=1e30)], 0.0)
    return shape(layers, activation="geglu", embedding_scaled=True, logit_cap=cap, **own)


def _check_sections(s: Settings, pairs: int) -> None:
    """Pairs take turns among an image's three axes, which in text all hold the position."""
    sections = s.get("rope_dimension_sections", tuple[Count, Count, Count, Count])
    turns = (pair % (sum(sections) or 1) for pair in range(pairs))
    if any(turn >= 3 * sections[turn % 3] for turn in turns):
        raise ValueError(f"its rope_dimension_sections, {sections}, leave a pair with no position")
