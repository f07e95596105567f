"""A model's tensors: their canonical form, its digest, and their layout for the kernels."""

import math
import struct
from collections.abc import Callable, Iterator, Mapping
from dataclasses import astuple, dataclass
from typing import NamedTuple

import numpy as np
from blake3 import blake3

from sakshi.pipeline.engine.abi import LANES, Array, Code, zeros
from sakshi.pipeline.engine.tensor_types import BLOCK, TENSOR_TYPES, Form, groups, pack

MATRIX = np.dtype(
    [(field, np.int64) for field in ("address", "groups", "stride", "blocks", "form", "code")]
)
"""Where a packed matrix lies, the bytes and blocks of one group, and its routine."""


@dataclass(frozen=True)
class Shape:
    """The hyperparameters of a model. The digest takes the first ten, in this order."""

    vocabulary: int
    context: int
    layers: int
    width: int
    hidden: int
    heads: int
    kv_heads: int
    head_size: int
    tied: bool
    epsilon: float
    biased: bool = False
    """Whether queries, keys and values have a bias, as in Qwen 2."""
    head_norm: bool = False
    """Whether each head's query and key are normalised, as in Qwen 3."""
    unrotated: tuple[int, ...] = ()
    """The layers without rotary positions, as in SmolLM3."""

    def __post_init__(self) -> None:
        for name, size, unit in (
            ("hidden_size", self.width, BLOCK),
            ("intermediate_size", self.hidden, BLOCK),
            ("num_attention_heads", self.heads, self.kv_heads),
            ("the size of a head", self.head_size, 2),
            ("the size of all heads together", self.heads * self.head_size, BLOCK),
        ):
            if size % unit or not size:
                raise ValueError(f"{name} is {size}, which is not a positive multiple of {unit}")

    @property
    def qkv_starts(self) -> tuple[int, int, int, int]:
        """The columns of a pass's queries, keys and values, each with whole groups, and the end."""
        queries, keys = self.heads * self.head_size, LANES * groups(self.kv_heads * self.head_size)
        return 0, queries, queries + keys, queries + 2 * keys


class Tensor(NamedTuple):
    """A float32 vector, or a matrix with a row for each output. The names are GGUF's."""

    role: str
    layer: int | None
    size: tuple[int, ...]

    @property
    def name(self) -> str:
        return self.role if self.layer is None else f"blk.{self.layer}.{self.role}"

    def length(self, kind: str) -> int:
        return (
            math.prod(self.size) * TENSOR_TYPES[kind].stored.itemsize // TENSOR_TYPES[kind].columns
        )

    def empty(self, kind: str = "Q8_0") -> Array:
        if len(self.size) == 1:
            return np.empty(self.size, "<f4")
        return np.empty(
            (self.size[0], self.size[1] // TENSOR_TYPES[kind].columns), TENSOR_TYPES[kind].stored
        )


class Vectors(NamedTuple):
    """What is done to a layer's queries, keys and values [layer, column]. Any may be empty."""

    bias: Array
    query_gain: Array
    key_gain: Array
    rotated: Array


class Weights(NamedTuple):
    """What the forward pass reads. Matrices are of dtype `MATRIX`, and point into `packed`."""

    heads: int
    epsilon: float
    frequencies: Array
    ends: Array
    """The embedding, and the output matrix, which may be the same."""
    dequantiser: int
    attention_gain: Array
    qkv: Array
    vectors: Vectors
    attention_out: Array
    hidden_gain: Array
    gate: Array
    up: Array
    down: Array
    output_gain: Array
    packed: Array

    def forms(self) -> frozenset[Form]:
        matrices = (self.ends[1:], self.qkv, self.attention_out, self.gate, self.up, self.down)
        return frozenset(Form(form) for each in matrices for form in each["form"].flat)


def tensors(shape: Shape) -> Iterator[Tensor]:
    """Every tensor of a model, in canonical order."""
    width, hidden = shape.width, shape.hidden
    queries, keys = shape.heads * shape.head_size, shape.kv_heads * shape.head_size
    yield Tensor("rope_frequencies", None, (shape.head_size // 2,))
    yield Tensor("token_embd", None, (shape.vocabulary, width))
    for layer in range(shape.layers):
        yield Tensor("attn_norm", layer, (width,))
        yield Tensor("attn_q", layer, (queries, width))
        yield Tensor("attn_k", layer, (keys, width))
        yield Tensor("attn_v", layer, (keys, width))
        if shape.biased:
            for role, size in (("attn_q", queries), ("attn_k", keys), ("attn_v", keys)):
                yield Tensor(f"{role}.bias", layer, (size,))
        if shape.head_norm:
            yield Tensor("attn_q_norm", layer, (shape.head_size,))
            yield Tensor("attn_k_norm", layer, (shape.head_size,))
        yield Tensor("attn_output", layer, (width, queries))
        yield Tensor("ffn_norm", layer, (width,))
        yield Tensor("ffn_gate", layer, (hidden, width))
        yield Tensor("ffn_up", layer, (hidden, width))
        yield Tensor("ffn_down", layer, (width, hidden))
    yield Tensor("output_norm", None, (width,))
    if not shape.tied:
        yield Tensor("output", None, (shape.vocabulary, width))


def arrange(
    code: Code,
    shape: Shape,
    read: Callable[[Tensor], Array],
    kind_of: Callable[[Tensor], str] = lambda _: "Q8_0",
) -> tuple[Weights, bytes]:
    """Read each tensor once, in canonical order. The digest is of the very bytes laid out.

    `read` gives an array like `Tensor.empty`.
    """
    kinds = {tensor: kind_of(tensor) for tensor in tensors(shape) if len(tensor.size) == 2}
    sizes = {tensor: groups(tensor.size[0]) * _stride(tensor, kinds[tensor]) for tensor in kinds}
    dequantiser = code.address("dequantise", next(iter(kinds.values())))
    weights, used = allocate(shape, sum(sizes.values()), dequantiser), 0
    places = _places(shape, weights)
    digest = blake3(b"sakshi/weights/1\0llama\0" + struct.pack("<9Qf", *astuple(shape)[:10]))
    for layer in shape.unrotated:
        digest.update(struct.pack("<Q", layer))
        weights.vectors.rotated[layer] = 0
    for tensor in tensors(shape):
        stored, kind = read(tensor), kinds.get(tensor, "F32")
        digest.update(f"{tensor.name}\0{kind}\0".encode() + struct.pack("<Q", stored.nbytes))
        digest.update(stored.reshape(-1).view(np.uint8).data)
        place, index = places[tensor.role], ... if tensor.layer is None else tensor.layer
        if stored.ndim == 1:
            place[index][: len(stored)] = stored
            continue
        pack(stored, packed := weights.packed[used : used + sizes[tensor]])
        place[index], used = describe(code, tensor, kind, packed), used + len(packed)
    if shape.tied:
        weights.ends[1] = weights.ends[0]
    return weights, digest.digest()


def describe(code: Code, tensor: Tensor, kind: str, packed: Array) -> tuple[int, ...]:
    """A packed matrix as a `MATRIX`."""
    (rows, columns), stored = tensor.size, TENSOR_TYPES[kind]
    extent = (groups(rows), _stride(tensor, kind), columns // stored.columns)
    return packed.ctypes.data, *extent, stored.form, code.address("multiply", kind)


def allocate(shape: Shape, size: int, dequantiser: int) -> Weights:
    layers, width, gains = shape.layers, shape.width, shape.head_size * shape.head_norm
    columns = (shape.qkv_starts[3] * shape.biased, gains, gains)
    bias, query_gain, key_gain = (zeros((layers, count)) for count in columns)
    return Weights(
        heads=shape.heads,
        epsilon=shape.epsilon,
        frequencies=zeros((shape.head_size // 2,)),
        ends=np.zeros(2, MATRIX),
        dequantiser=dequantiser,
        attention_gain=zeros((layers, width)),
        qkv=np.zeros((layers, 3), MATRIX),
        vectors=Vectors(bias, query_gain, key_gain, np.ones(layers, np.int64)),
        attention_out=np.zeros(layers, MATRIX),
        hidden_gain=zeros((layers, width)),
        gate=np.zeros(layers, MATRIX),
        up=np.zeros(layers, MATRIX),
        down=np.zeros(layers, MATRIX),
        output_gain=zeros((width,)),
        packed=zeros((size,), np.uint8),
    )


def _stride(tensor: Tensor, kind: str) -> int:
    return LANES * tensor.length(kind) // tensor.size[0]


def _places(shape: Shape, w: Weights) -> Mapping[str, Array]:
    places = {
        "rope_frequencies": w.frequencies,
        "token_embd": w.ends[:1],
        "attn_norm": w.attention_gain,
        "attn_q_norm": w.vectors.query_gain,
        "attn_k_norm": w.vectors.key_gain,
        "attn_output": w.attention_out,
        "ffn_norm": w.hidden_gain,
        "ffn_gate": w.gate,
        "ffn_up": w.up,
        "ffn_down": w.down,
        "output_norm": w.output_gain,
        "output": w.ends[1:],
    }
    for number, role in enumerate(("attn_q", "attn_k", "attn_v")):
        places[role] = w.qkv[:, number]
        places[f"{role}.bias"] = w.vectors.bias[:, shape.qkv_starts[number] :]
    return places
