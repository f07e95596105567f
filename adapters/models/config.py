"""Reading config.json. An option that the engine does not implement is refused, never ignored."""

from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from sakshi.adapters.models.folder import read_json
from sakshi.pipeline.engine.q8 import BLOCK
from sakshi.pipeline.engine.rope import Rope
from sakshi.pipeline.engine.weights import Shape
from sakshi.pipeline.errors import ModelError

Count = Annotated[int, msgspec.Meta(ge=1, le=2**24)]
Factor = Annotated[float, msgspec.Meta(ge=1, le=1e30)]
Positive = Annotated[float, msgspec.Meta(gt=0, le=1e30)]

_ONLY = {
    "architectures": ["LlamaForCausalLM"],
    "attention_bias": False,
    "hidden_act": "silu",
    "mlp_bias": False,
    "partial_rotary_factor": 1.0,
    "rope_interleaved": False,
    "sliding_window": None,
}
"""Options of which the engine implements one value."""

_WITHOUT_EFFECT = {
    "attention_dropout",
    "bos_token_id",
    "dtype",
    "eos_token_id",  # read with the tokenizer
    "initializer_range",
    "is_llama_config",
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
    original_max_position_embeddings: Count = 8192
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

    vocab_size: Count
    hidden_size: Count
    intermediate_size: Count
    num_hidden_layers: Count
    num_attention_heads: Count
    num_key_value_heads: Count | None = None
    head_dim: Count | None = None
    max_position_embeddings: Count = 2048
    rms_norm_eps: Positive = 1e-6
    tie_word_embeddings: bool = False
    rope_theta: Factor = 10000.0
    rope_scaling: _Rope | None = None
    rope_parameters: _Rope | None = None


def read_config(folder: Path) -> tuple[Shape, Rope]:
    path = folder / "config.json"
    try:
        return _interpret(read_json(path))
    except ValueError as error:
        raise ModelError(
            f"The exact engine cannot run {path}: {error}. Use a plain llama model, "
            "or serve this one and reach it through an OpenAI-compatible endpoint."
        ) from None


def _interpret(options: dict[str, Any]) -> tuple[Shape, Rope]:
    if (kind := options.get("model_type")) != "llama":
        raise ValueError(f"its architecture is {kind!r}, and only 'llama' is supported")
    for name, only in _ONLY.items():
        if (value := options.pop(name, None)) not in (None, only):
            raise ValueError(f"{name} is {value!r}, and only {only!r} is supported")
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
        context=llama.max_position_embeddings,
        layers=llama.num_hidden_layers,
        width=llama.hidden_size,
        hidden=llama.intermediate_size,
        heads=llama.num_attention_heads,
        kv_heads=llama.num_key_value_heads or llama.num_attention_heads,
        head_size=llama.head_dim or llama.hidden_size // llama.num_attention_heads,
        tied=llama.tie_word_embeddings,
        epsilon=llama.rms_norm_eps,
    )
    for name, size, unit in (
        ("hidden_size", shape.width, BLOCK),
        ("intermediate_size", shape.hidden, BLOCK),
        ("num_attention_heads", shape.heads, shape.kv_heads),
        ("the size of a head", shape.head_size, 2),
        ("the size of all heads together", shape.heads * shape.head_size, BLOCK),
    ):
        if size % unit or not size:
            raise ValueError(f"{name} is {size}, which is not a positive multiple of {unit}")
    rope = llama.rope_parameters or llama.rope_scaling or _Rope()
    return shape, rope.resolved(llama.rope_theta)
