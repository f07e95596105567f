"""Reading config.json. An option that the engine does not implement is refused, never ignored."""

from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from sakshi.adapters.models.folder import read_json, unsupported
from sakshi.pipeline.engine.rope import Rope
from sakshi.pipeline.engine.weights import Shape

Dimension = Annotated[int, msgspec.Meta(ge=1, le=2**24)]
Factor = Annotated[float, msgspec.Meta(ge=1, le=1e30)]
Positive = Annotated[float, msgspec.Meta(gt=0, le=1e30)]

_CLASSES = {
    "llama": "LlamaForCausalLM",
    "mistral": "MistralForCausalLM",
    "qwen2": "Qwen2ForCausalLM",
    "qwen3": "Qwen3ForCausalLM",
    "smollm3": "SmolLM3ForCausalLM",
}
_ONLY = {
    "attention_bias": False,
    "hidden_act": "silu",
    "mlp_bias": False,
    "partial_rotary_factor": 1.0,
    "rope_interleaved": False,
    "use_mrope": False,
    "use_sliding_window": False,
}
"""Options of which the engine implements one value."""

_WITHOUT_EFFECT = {
    "attention_dropout",
    "bos_token_id",
    "dtype",
    "eos_token_id",  # read with the tokenizer
    "initializer_range",
    "is_llama_config",
    "max_window_layers",
    "model_type",
    "pad_token_id",
    "pretraining_tp",
    "tokenizer_class",
    "torch_dtype",
    "transformers.js_config",
    "transformers_version",
    "unsloth_fixed",
    "unsloth_version",
    "use_cache",
}
"""Options that say how the model was trained or saved, and have no part in its logits."""


class _Rope(msgspec.Struct, forbid_unknown_fields=True):
    rope_type: Literal["default", "linear", "llama3"] | None = None
    type: Literal["default", "linear", "llama3"] = "default"
    rope_theta: Factor | None = None
    factor: Factor = 1.0
    original_max_position_embeddings: Dimension = 8192
    low_freq_factor: Positive = 1.0
    high_freq_factor: Positive = 4.0

    def __post_init__(self) -> None:
        if self.low_freq_factor >= self.high_freq_factor:
            raise ValueError("low_freq_factor must be less than high_freq_factor")

    def resolved(self, theta: float) -> Rope:
        theta = self.rope_theta or theta
        match self.rope_type or self.type:
            case "linear":
                return Rope(theta, self.factor)
            case "llama3":
                context = self.original_max_position_embeddings
                return Rope(
                    theta, self.factor, context, self.low_freq_factor, self.high_freq_factor
                )
        return Rope(theta)


class _Llama(msgspec.Struct, forbid_unknown_fields=True):
    """The defaults are those of Hugging Face's LlamaConfig."""

    vocab_size: Dimension
    hidden_size: Dimension
    intermediate_size: Dimension
    num_hidden_layers: Dimension
    num_attention_heads: Dimension
    num_key_value_heads: Dimension | None = None
    head_dim: Dimension | None = None
    max_position_embeddings: Dimension = 2048
    rms_norm_eps: Positive = 1e-6
    tie_word_embeddings: bool = False
    sliding_window: Dimension | None = None
    """Within its window a model attends as any other, so the context ends there."""
    layer_types: list[Literal["full_attention"]] = []
    rope_theta: Factor = 10000.0
    rope_scaling: _Rope | None = None
    rope_parameters: _Rope | None = None


def read_config(folder: Path) -> tuple[Shape, Rope]:
    path = folder / "config.json"
    try:
        return _interpret(read_json(path))
    except ValueError as error:
        raise unsupported(path, error) from None


def _interpret(options: dict[str, Any]) -> tuple[Shape, Rope]:
    if not isinstance(kind := options.get("model_type"), str) or kind not in _CLASSES:
        raise ValueError(f"its architecture is {kind!r}, not one of {', '.join(_CLASSES)}")
    if kind.startswith("qwen"):  # it gives a window's size even when it uses none
        options.pop("sliding_window", None)
    for name, only in (_ONLY | {"architectures": [_CLASSES[kind]]}).items():
        if (value := options.pop(name, None)) not in (None, only):
            raise ValueError(f"{name} is {value!r}, and only {only!r} is supported")
    if kind == "mistral":
        options.setdefault("sliding_window", 4096)
    rotated = []
    if kind == "smollm3":
        options.pop("no_rope_layer_interval", None)
        rotated = msgspec.convert(options.pop("no_rope_layers", None), list[Literal[0, 1]])
        if len(rotated) != options.get("num_hidden_layers"):
            raise ValueError("no_rope_layers does not have one entry for each layer")
    remaining = {
        name: value
        for name, value in options.items()
        if name not in _WITHOUT_EFFECT and not name.startswith("_")
    }
    llama = msgspec.convert(remaining, _Llama)
    if llama.rope_scaling and llama.rope_parameters:
        raise ValueError("it has both rope_scaling and rope_parameters")
    shape = Shape(
        vocabulary=llama.vocab_size,
        context=min(context := llama.max_position_embeddings, llama.sliding_window or context),
        layers=llama.num_hidden_layers,
        width=llama.hidden_size,
        hidden=llama.intermediate_size,
        heads=llama.num_attention_heads,
        kv_heads=llama.num_key_value_heads or llama.num_attention_heads,
        head_size=llama.head_dim or llama.hidden_size // llama.num_attention_heads,
        tied=llama.tie_word_embeddings,
        epsilon=llama.rms_norm_eps,
        biased=kind == "qwen2",
        head_norm=kind == "qwen3",
        unrotated=tuple(layer for layer, flag in enumerate(rotated) if not flag),
    )
    rope = llama.rope_parameters or llama.rope_scaling or _Rope()
    return shape, rope.resolved(llama.rope_theta)
