"""A GGUF file's hyperparameters and tensors, checked against each other and made canonical."""

from typing import Annotated, Literal

import msgspec
import numpy as np

from sakshi.adapters.models.config import Dimension, Factor, Positive
from sakshi.adapters.models.folder import unreadable, unsupported
from sakshi.adapters.models.gguf_file import Gguf, TensorInfo
from sakshi.pipeline.engine.abi import Array
from sakshi.pipeline.engine.rope import Rope, frequencies
from sakshi.pipeline.engine.tensor_types import TENSOR_TYPES
from sakshi.pipeline.engine.weights import Shape, Tensor, tensors

_ARCHITECTURES = ("llama", "qwen2", "qwen3", "smollm3")
_DIVISORS = "rope_freqs.weight"
"""How a file gives Llama 3's scaling."""


class _Options(msgspec.Struct, forbid_unknown_fields=True):
    """The keys under the architecture's name, with each dot as an underscore."""

    context_length: Dimension
    embedding_length: Dimension
    feed_forward_length: Dimension
    block_count: Dimension
    attention_head_count: Dimension
    attention_layer_norm_rms_epsilon: Positive
    attention_head_count_kv: Dimension | None = None
    attention_key_length: Dimension | None = None
    attention_value_length: Dimension | None = None
    attention_sliding_window: Annotated[int, msgspec.Meta(ge=0)] = 0
    rope_dimension_count: Dimension | None = None
    rope_freq_base: Factor = 10000.0
    rope_scaling_type: Literal["none", "linear"] = "linear"
    rope_scaling_factor: Factor | None = None
    rope_scale_linear: Factor = 1.0
    expert_count: Literal[0] = 0
    expert_used_count: Literal[0] = 0
    attention_causal: Literal[True] = True
    # These have no part in the logits.
    attention_layer_norm_epsilon: float = 0.0
    pooling_type: int = 0
    vocab_size: int = 0
    rope_scaling_original_context_length: int = 0
    rope_scaling_finetuned: bool = False


class GgufWeights:
    """A file's tensors. Making one checks every tensor's name, type, size and place."""

    def __init__(self, file: Gguf) -> None:
        self._tensors, path = file.tensors, file.paths[0]
        given = file.options.get("general.architecture")
        self._architecture = given.decode(errors="replace") if isinstance(given, bytes) else ""
        try:
            self.shape, self._rope = self._interpret(file)
            self._check()
        except ValueError as error:
            raise unsupported(path, error) from None

    def kind(self, tensor: Tensor) -> str:
        return self._tensors[_name(tensor)].kind

    def kinds(self) -> list[str]:
        """The types of the matrices, the embedding's first."""
        matrices = (tensor for tensor in tensors(self.shape) if len(tensor.size) == 2)
        return list(dict.fromkeys(map(self.kind, matrices)))

    def read(self, tensor: Tensor) -> Array:
        if tensor.role == "rope_frequencies":
            return self._frequencies(tensor)
        stored = _read(self._tensors[_name(tensor)], tensor)
        if self._architecture.startswith("qwen") or tensor.role not in ("attn_q", "attn_k"):
            return stored
        # llama.cpp rotates neighbours, where the canonical order pairs a head's two halves.
        rows = np.arange(len(stored)).reshape(-1, self.shape.head_size // 2, 2).swapaxes(1, 2)
        return stored.view(np.uint8)[rows.reshape(-1)].view(stored.dtype)

    def _frequencies(self, tensor: Tensor) -> Array:
        plain = frequencies(self.shape.head_size, self._rope)
        if _DIVISORS not in self._tensors:
            return plain
        divisors = _read(stored := self._tensors[_DIVISORS], tensor)
        if not (divisors >= 2**-10).all():  # a rotation's turns must fit an integer
            raise unreadable(stored.path, f"{_DIVISORS} holds a NaN, or too small a number")
        divided: Array = plain / divisors
        return divided

    def _interpret(self, file: Gguf) -> tuple[Shape, Rope]:
        if (name := self._architecture) not in _ARCHITECTURES:
            raise ValueError(
                f"its architecture is {name!r}, not one of {', '.join(_ARCHITECTURES)}"
            )
        given = {
            key.partition(".")[2].replace(".", "_"): v.decode() if isinstance(v, bytes) else v
            for key, v in file.options.items()
            if key.startswith(f"{name}.")
        }
        o, embedding = msgspec.convert(given, _Options), file.tensors.get("token_embd.weight")
        if embedding is None or len(embedding.size) != 2 or not embedding.size[0]:
            raise ValueError("it has no matrix token_embd.weight")
        head_size = o.attention_key_length or o.embedding_length // o.attention_head_count
        for part in ("attention_value_length", "rope_dimension_count"):
            if getattr(o, part) not in (None, head_size):
                raise ValueError(f"its {part} is not the size of a head, {head_size}")
        shape = Shape(
            vocabulary=embedding.size[0],
            context=min(o.context_length, o.attention_sliding_window or o.context_length),
            layers=o.block_count,
            width=o.embedding_length,
            hidden=o.feed_forward_length,
            heads=o.attention_head_count,
            kv_heads=o.attention_head_count_kv or o.attention_head_count,
            head_size=head_size,
            tied="output.weight" not in file.tensors,
            epsilon=o.attention_layer_norm_rms_epsilon,
            biased=name == "qwen2",
            head_norm=name == "qwen3",
            unrotated=tuple(range(3, o.block_count, 4)) if name == "smollm3" else (),
        )
        factor = o.rope_scaling_factor or o.rope_scale_linear
        return shape, Rope(o.rope_freq_base, factor if o.rope_scaling_type == "linear" else 1.0)

    def _check(self) -> None:
        unused = dict(self._tensors)
        for tensor in tensors(self.shape):
            if (stored := unused.pop(name := _name(tensor), None)) is None:
                if name == _DIVISORS:
                    continue
                raise ValueError(f"{name} is missing")
            allowed = TENSOR_TYPES if len(tensor.size) == 2 else ["F32"]
            if stored.kind not in allowed:
                raise ValueError(f"{name} is {stored.kind}, not one of {', '.join(allowed)}")
            if stored.size != tensor.size:
                raise ValueError(
                    f"{name} is {stored.size}, but the metadata makes it {tensor.size}"
                )
            if len(tensor.size) == 2 and tensor.size[1] % TENSOR_TYPES[stored.kind].columns:
                raise ValueError(f"the rows of {name} are not whole blocks of {stored.kind}")
            if tensor.length(stored.kind) > stored.room:
                raise unreadable(stored.path, f"{name} is cut short, or overlaps another tensor")
            if stored.room - tensor.length(stored.kind) > stored.padding:
                raise unreadable(stored.path, f"{name} takes more room than {stored.kind} needs")
        if unused:
            raise ValueError(f"{min(unused)} has no place in a {self._architecture} model")


def _name(tensor: Tensor) -> str:
    if tensor.role == "rope_frequencies":
        return _DIVISORS
    return tensor.name if tensor.role.endswith(".bias") else f"{tensor.name}.weight"


def _read(stored: TensorInfo, tensor: Tensor) -> Array:
    """A copy, and not a mapping: the file may change after its bytes are hashed."""
    array = tensor.empty(stored.kind)
    try:
        with stored.path.open("rb") as file:
            file.seek(stored.start)
            if file.readinto(array.view(np.uint8).data) == array.nbytes:
                return array
    except OSError as error:
        raise unreadable(stored.path, error.strerror) from None
    raise unreadable(stored.path, "it is cut short")
