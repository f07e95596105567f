"""Reading config.json (specs/architectures.md, section 5.3).

An option that the model's code reads, and the engine does not implement, is refused. Any other has
no part in the logits.
"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from sakshi.adapters.models.families import describe
from sakshi.adapters.models.folder import read_json, unsupported
from sakshi.adapters.models.settings import Dimension, Factor, LayerCount, Positive, Settings
from sakshi.pipeline.engine.rope import Rope, longrope_magnitude
from sakshi.pipeline.engine.shape import Shape
from sakshi.pipeline.engine.tensors import Tensor

_ONLY: dict[str, object] = {
    "attention_bias": False,
    "attention_chunk_size": None,
    "attn_logit_softcapping": None,
    "decoder_sparse_step": 1,
    "dual_chunk_attention_config": None,
    "interpolate_factor": 1,
    "is_causal": True,
    "lm_head_bias": False,
    "mlp_bias": False,
    "mlp_only_layers": [],
    "per_layer_config": {},
    "quantization_config": None,
    "rope_interleaved": False,
    "transformers_weights": None,
    "use_bidirectional_attention": False,
    "use_mrope": False,
    "use_sliding_window": False,
}
"""Options of which the engine implements one value."""

_Scaling = Literal["default", "linear", "llama3", "yarn", "longrope", "su"]
_Divisors = tuple[Annotated[float, msgspec.Meta(ge=2**-10, le=1e30)], ...]
_One = Annotated[float, msgspec.Meta(ge=1, le=1)]
_Share = Annotated[float, msgspec.Meta(gt=0, le=1)]


class _Rope(msgspec.Struct, forbid_unknown_fields=True):
    rope_type: _Scaling | None = None
    type: _Scaling = "default"
    rope_theta: Factor | None = None
    partial_rotary_factor: _Share | None = None
    factor: Factor | None = None
    original_max_position_embeddings: Dimension | None = None
    low_freq_factor: Positive = 1.0
    high_freq_factor: Positive = 4.0
    beta_slow: Positive | None = None
    beta_fast: Positive | None = None
    truncate: bool = True
    short_factor: _Divisors = ()
    long_factor: _Divisors = ()
    attn_factor: _One = 1.0
    extrapolation_factor: _One = 1.0
    finetuned: bool = False

    def __post_init__(self) -> None:
        if self.low_freq_factor >= self.high_freq_factor:
            raise ValueError("low_freq_factor must be less than high_freq_factor")
        if (self.beta_slow or self.beta_fast) and (self.rope_type or self.type) != "yarn":
            raise ValueError("beta_slow and beta_fast are only for yarn")

    def resolved(self, theta: float, context: int, original: int | None = None) -> Rope:
        """The family sets its size."""
        plain = Rope(0, self.rope_theta or theta)
        scaled = replace(plain, factor=self.factor or 1.0)
        original = original or self.original_max_position_embeddings
        match self.rope_type or self.type:
            case "linear":
                return scaled
            case "llama3":
                low, high = self.low_freq_factor, self.high_freq_factor
                return replace(
                    scaled, scaling="llama3", context=original or 8192, low=low, high=high
                )
            case "yarn" if self.factor:
                scaled = replace(scaled, low=self.beta_slow or 1.0, high=self.beta_fast or 32.0)
                original = original or context
                return replace(scaled, scaling="yarn", context=original, truncate=self.truncate)
            case "longrope" | "su" if original and self.short_factor and self.long_factor:
                if self.factor not in (None, context / original):
                    raise ValueError("longrope's factor is not the ratio of its two contexts")
                divisors = self.long_factor if context > original else self.short_factor
                magnitude = longrope_magnitude(context, original)
                return replace(plain, divisors=divisors, magnitude=magnitude)
            case "default":
                return plain
        raise ValueError(f"its {self.rope_type or self.type} scaling lacks a factor or a context")


class _Llama(msgspec.Struct, kw_only=True):
    """Each family's defaults are those of its class in transformers."""

    vocab_size: Dimension
    hidden_size: Dimension
    intermediate_size: Dimension
    num_hidden_layers: LayerCount
    num_attention_heads: Dimension
    num_key_value_heads: Dimension | None = None
    head_dim: Dimension | None = None
    max_position_embeddings: Dimension = 2048
    rms_norm_eps: Positive = 1e-6
    tie_word_embeddings: bool = False
    sliding_window: Dimension | None = None
    layer_types: list[Literal["full_attention"]] = []
    partial_rotary_factor: _Share | None = None
    rope_theta: Factor = 10000.0
    rope_scaling: _Rope | None = None
    rope_parameters: _Rope | None = None

    @staticmethod
    def only() -> dict[str, object]:
        """The family's own options of one value. `auto_map` names code that may read any."""
        return {"hidden_act": "silu", "auto_map": None}

    def keys(self) -> dict[str, Any]:
        """The same settings as a GGUF file has them."""
        size = self.head_dim or self.hidden_size // self.num_attention_heads
        share = self.rotary().partial_rotary_factor or self.partial_rotary_factor or 1
        return {
            "block_count": self.num_hidden_layers,
            "context_length": self.max_position_embeddings,
            "embedding_length": self.hidden_size,
            "feed_forward_length": self.intermediate_size,
            "attention_head_count": self.num_attention_heads,
            "attention_head_count_kv": self.num_key_value_heads,
            "attention_key_length": size,
            "attention_layer_norm_rms_epsilon": self.rms_norm_eps,
            "attention_sliding_window": self.sliding_window,
            "rope_dimension_count": int(size * share),
        }

    def rotary(self) -> _Rope:
        if self.rope_scaling and self.rope_parameters:
            raise ValueError("it has both rope_scaling and rope_parameters")
        return self.rope_parameters or self.rope_scaling or _Rope()

    def rope(self) -> Rope:
        return self.rotary().resolved(self.rope_theta, self.max_position_embeddings)


class _Mistral(_Llama, kw_only=True):
    sliding_window: Dimension | None = 4096


class _Qwen(_Llama, kw_only=True):
    sliding_window: Any = None

    def keys(self) -> dict[str, Any]:
        """It gives a window's size even when it uses none."""
        return super().keys() | {"attention_sliding_window": None}


class _SmolLm3(_Qwen, kw_only=True):
    max_position_embeddings: Dimension = 32768
    tie_word_embeddings: bool = True
    rope_theta: Factor = 2e6
    no_rope_layer_interval: Dimension = 4
    no_rope_layers: list[Literal[0, 1]] | None = None

    def keys(self) -> dict[str, Any]:
        pattern = self.no_rope_layers or self.no_rope_layer_interval
        return super().keys() | {"attention_rope_pattern": pattern}


class _Phi3(_Llama, kw_only=True):
    max_position_embeddings: Dimension = 4096
    original_max_position_embeddings: Dimension = 4096
    rms_norm_eps: Positive = 1e-5

    @staticmethod
    def only() -> dict[str, object]:
        """Its `auto_map` names copies of transformers' own classes."""
        return {"hidden_act": "silu"}

    def rope(self) -> Rope:
        contexts = self.max_position_embeddings, self.original_max_position_embeddings
        return self.rotary().resolved(self.rope_theta, *contexts)


class _Qwen3Moe(_Qwen, kw_only=True):
    max_position_embeddings: Dimension = 32768
    num_experts: Dimension | None = None
    num_local_experts: Dimension | None = None
    num_experts_per_tok: Dimension
    moe_intermediate_size: Dimension
    norm_topk_prob: bool = False

    def keys(self) -> dict[str, Any]:
        if not self.norm_topk_prob:
            raise ValueError("norm_topk_prob is False, and only True is supported")
        return super().keys() | {
            "expert_count": self.num_experts or self.num_local_experts,
            "expert_used_count": self.num_experts_per_tok,
            "expert_feed_forward_length": self.moe_intermediate_size,
        }


class _LocalRope(msgspec.Struct, forbid_unknown_fields=True):
    rope_type: Literal["default"] = "default"
    rope_theta: Factor = 10000.0


class _TwoRopes(msgspec.Struct, forbid_unknown_fields=True):
    full_attention: _Rope
    sliding_attention: _LocalRope


class _Gemma3(_Llama, kw_only=True):
    vocab_size: Dimension = 262208
    num_attention_heads: Dimension = 8
    num_key_value_heads: Dimension | None = 4
    head_dim: Dimension | None = 256
    max_position_embeddings: Dimension = 131072
    tie_word_embeddings: bool = True
    sliding_window: Dimension | None = 4096
    sliding_window_pattern: Dimension = 6
    layer_types: list[Literal["full_attention", "sliding_attention"]] = []  # type: ignore[assignment]
    query_pre_attn_scalar: Dimension = 256
    final_logit_softcapping: Positive | None = None
    rope_theta: Factor = 1e6
    rope_local_base_freq: Factor = 10000.0
    rope_parameters: _TwoRopes | None = None  # type: ignore[assignment]

    @staticmethod
    def only() -> dict[str, object]:
        return {"hidden_activation": "gelu_pytorch_tanh", "auto_map": None}

    def keys(self) -> dict[str, Any]:
        listed, both = [k == "sliding_attention" for k in self.layer_types], self.rope_parameters
        return super().keys() | {
            "attention_sliding_window_pattern": listed or self.sliding_window_pattern,
            "query_pre_attn_scalar": self.query_pre_attn_scalar,
            "final_logit_softcapping": self.final_logit_softcapping,
            "rope_freq_base_swa": (
                both.sliding_attention.rope_theta if both else self.rope_local_base_freq
            ),
        }

    def rotary(self) -> _Rope:
        if self.rope_scaling or not self.rope_parameters:
            return super().rotary()
        return self.rope_parameters.full_attention


_CLASSES: dict[str, tuple[str, str, type[_Llama]]] = {
    "llama": ("LlamaForCausalLM", "llama", _Llama),
    "mistral": ("MistralForCausalLM", "llama", _Mistral),
    "qwen2": ("Qwen2ForCausalLM", "qwen2", _Qwen),
    "qwen3": ("Qwen3ForCausalLM", "qwen3", _Qwen),
    "qwen3_moe": ("Qwen3MoeForCausalLM", "qwen3moe", _Qwen3Moe),
    "smollm3": ("SmolLM3ForCausalLM", "smollm3", _SmolLm3),
    "phi3": ("Phi3ForCausalLM", "phi3", _Phi3),
    "gemma3_text": ("Gemma3ForCausalLM", "gemma3", _Gemma3),
}
"""For each `model_type`: its class in transformers, its family, and its options."""
_ONLY_AS_GGUF = ("gemma4", "gpt_oss", "qwen3_5")


class Checkpoint(NamedTuple):
    family: str
    shape: Shape
    with_images: bool
    """Whether the text model lies inside one that also sees images."""


def checkpoint_type(tensor: Tensor) -> str:
    """What a checkpoint's matrix becomes. Rounding a router's would change its choices."""
    return "F32" if tensor.role == "ffn_gate_inp" else "Q8_0"


def read_config(folder: Path) -> Checkpoint:
    path = folder / "config.json"
    try:
        return _interpret(read_json(path))
    except ValueError as error:
        raise unsupported(path, error) from None


def _interpret(options: dict[str, Any]) -> Checkpoint:
    if with_images := options.get("model_type") == "gemma3":
        options = _text_options(options)
    if not isinstance(kind := options.get("model_type"), str) or kind not in _CLASSES:
        if str(kind).startswith(_ONLY_AS_GGUF):
            raise ValueError(f"the engine reads a {kind!r} model only from a GGUF file")
        raise ValueError(f"its architecture is {kind!r}, not one of {', '.join(_CLASSES)}")
    name, family, layout = _CLASSES[kind]
    for option, only in (_ONLY | layout.only() | {"architectures": [name]}).items():
        if (value := options.get(option)) not in (None, only):
            raise ValueError(f"{option} is {value!r}, and only {only!r} is supported")
    config = msgspec.convert(options, layout)
    keys = {key: value for key, value in config.keys().items() if value is not None}
    settings = Settings(keys, rope=config.rope())
    shape = describe(family, settings, config.vocab_size, config.tie_word_embeddings)
    return Checkpoint(family, shape, with_images)


def _text_options(options: dict[str, Any]) -> dict[str, Any]:
    if options.pop("architectures", None) not in (None, [name := "Gemma3ForConditionalGeneration"]):
        raise ValueError(f"its architectures are not [{name!r}]")
    text = msgspec.convert(options.pop("text_config", None), dict[str, Any])
    return text | options | {"model_type": "gemma3_text"}
