"""Hugging Face's safetensors, checked against the config and turned into canonical tensors."""

import re
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
import numpy as np
from safetensors import SafetensorError, safe_open

from sakshi.adapters.models.config import Checkpoint, checkpoint_type
from sakshi.adapters.models.folder import unreadable, weight_files
from sakshi.adapters.models.places import Place, places
from sakshi.pipeline.engine import q8
from sakshi.pipeline.engine.abi import Array
from sakshi.pipeline.engine.tensors import Tensor
from sakshi.pipeline.errors import ModelError

_NAMES = {
    "token_embd": "model.embed_tokens",
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_q.bias": "self_attn.q_proj",
    "attn_k.bias": "self_attn.k_proj",
    "attn_v.bias": "self_attn.v_proj",
    "attn_q_norm": "self_attn.q_norm",
    "attn_k_norm": "self_attn.k_norm",
    "attn_output": "self_attn.o_proj",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
    "ffn_gate_inp": "mlp.gate",
    "ffn_gate_exps": "mlp.experts.{}.gate_proj",
    "ffn_up_exps": "mlp.experts.{}.up_proj",
    "ffn_down_exps": "mlp.experts.{}.down_proj",
    "attn_qkv": "self_attn.qkv_proj",
    "ffn_gate_up": "mlp.gate_up_proj",
    "output_norm": "model.norm",
    "output": "lm_head",
}
_GEMMA_NAMES = {
    "post_attention_norm": "post_attention_layernorm",
    "ffn_norm": "pre_feedforward_layernorm",
    "post_ffw_norm": "post_feedforward_layernorm",
}
_FUSED = {"attn_qkv": ("attn_q", "attn_k", "attn_v"), "ffn_gate_up": ("ffn_gate", "ffn_up")}
_SLICE = 2**17
"""Weights quantised at a time: few enough to stay in the CPU's cache."""


class SafetensorsFiles:
    """A model's weight files. Making one checks every tensor's name, type and size."""

    def __init__(self, folder: Path, checkpoint: Checkpoint) -> None:
        self._folder, self._gemma = folder, checkpoint.family == "gemma3"
        self._places: dict[Tensor, Place] = {}
        self._files: dict[str, tuple[Any, str]] = {}
        for path in weight_files(folder):
            try:
                # A mapped file would stay in memory, and end the process if it were cut short.
                file = safe_open(path, framework="numpy", backend="pread")
            except (OSError, SafetensorError) as error:
                raise unreadable(path, error) from None
            for stored in file.keys():  # noqa: SIM118  (it is no dict)
                name = _text_name(stored) if checkpoint.with_images else stored
                if name and self._files.setdefault(name, (file, stored)) != (file, stored):
                    raise self._refusal(f"{name} is in two files")
        self._check(checkpoint)

    def read(self, tensor: Tensor) -> Array:
        place, stored = self._places[tensor], tensor.empty(checkpoint_type(tensor))
        for number, part in enumerate(np.split(stored, tensor.stack)):
            name = place.name.format(number)
            self._convert(name, self._tensor(name)[place.start : place.start + len(part)], part)
        if stored.ndim == 1 and self._gemma:  # its gains are stored less one
            stored += 1
        return stored

    def _convert(self, name: str, source: Any, stored: Array) -> None:
        if "d" not in (stored.dtype.names or ()):
            stored.view("<f4")[:] = self._finite(name, source.astype(np.float32))
            return
        step = max(1, _SLICE // source.shape[1])
        for start in range(0, len(stored), step):
            rows = self._finite(name, source[start : start + step].astype(np.float32))
            stored[start : start + step] = q8.quantise(rows).view(stored.dtype)
        if not np.isfinite(stored["d"].view(np.float16)).all():
            raise self._refusal(f"{name} has weights too large for Q8_0")

    def _name(self, role: str, layer: int | None) -> str:
        prefix = "" if layer is None else f"model.layers.{layer}."
        names = _NAMES | _GEMMA_NAMES if self._gemma else _NAMES
        return f"{prefix}{names[role]}.{role.partition('.')[2] or 'weight'}"

    def _check(self, checkpoint: Checkpoint) -> None:
        # Old checkpoints carry RoPE's frequencies, which their own library ignores too.
        unused = {name for name in self._files if not name.endswith("rotary_emb.inv_freq")}
        fused = _FUSED if checkpoint.family == "phi3" else {}
        for tensor, place in places(checkpoint.shape, self._name, fused, lambda _: True):
            self._places[tensor], wanted = place, place.size[-len(tensor.size) :]
            for name in map(place.name.format, range(tensor.stack)):
                if name not in self._files:
                    raise self._refusal(f"{name} is missing")
                unused.discard(name)
                file, stored = self._files[name]
                found = file.get_slice(stored)
                if (kind := found.get_dtype()) not in ("F32", "F16", "BF16"):
                    raise self._refusal(
                        f"{name} is {kind}, and only F32, F16 and BF16 are supported"
                    )
                if (size := tuple(found.get_shape())) != wanted:
                    raise self._refusal(f"{name} is {size}, but config.json makes it {wanted}")
        if (output := "lm_head.weight") in unused:
            pair = (output, "model.embed_tokens.weight")
            if not np.array_equal(*map(self._tensor, pair)):
                raise self._refusal(f"config.json ties {output} to the embedding, but they differ")
            unused.remove(output)
        if unused:
            raise self._refusal(f"{min(unused)} has no place in the model that config.json gives")

    def _tensor(self, name: str) -> Any:
        file, stored = self._files[name]
        try:
            return file.get_tensor(stored)
        except (OSError, SafetensorError) as error:
            raise unreadable(self._folder, error) from None

    def _finite(self, name: str, numbers: Array) -> Array:
        if not np.isfinite(numbers).all():
            raise self._refusal(f"{name} holds NaN or infinity")
        return numbers

    def _refusal(self, reason: str) -> ModelError:
        return ModelError(
            f"The weights in {self._folder} cannot be used: {reason}. "
            "Download the model again, or choose a plain, unquantised model."
        )


def _text_name(name: str) -> str:
    """What the text model alone calls a tensor, or nothing if it is for images."""
    if re.match(r"(model\.)?(vision_tower|multi_modal_projector)\.", name):
        return ""
    return name.removeprefix("language_model.").replace("model.language_model.", "model.")
