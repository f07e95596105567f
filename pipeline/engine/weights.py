"""A model's tensors: their canonical form, its digest, and their layout for the kernels."""

import struct
from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass
from typing import NamedTuple

import numpy as np
from blake3 import blake3

from sakshi.pipeline.engine import q8
from sakshi.pipeline.engine.native import Array


@dataclass(frozen=True)
class Shape:
    """The hyperparameters of a llama model, in the order in which the digest takes them."""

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


class Tensor(NamedTuple):
    """A float32 vector, or a Q8_0 matrix with a row for each output. The names are GGUF's."""

    role: str
    layer: int | None
    size: tuple[int, ...]

    @property
    def name(self) -> str:
        return self.role if self.layer is None else f"blk.{self.layer}.{self.role}"

    def empty(self) -> Array:
        if len(self.size) == 1:
            return np.empty(self.size, "<f4")
        return np.empty((self.size[0], self.size[1] // q8.BLOCK), q8.STORED)


class Weights(NamedTuple):
    """What the forward pass reads. A matrix is packed [group, block, byte]; most come by layer."""

    heads: int
    epsilon: float
    frequencies: Array
    embedding: Array
    attention_gain: Array
    qkv: Array
    attention_out: Array
    hidden_gain: Array
    gate: Array
    up: Array
    down: Array
    output_gain: Array
    output: Array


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
        yield Tensor("attn_output", layer, (width, queries))
        yield Tensor("ffn_norm", layer, (width,))
        yield Tensor("ffn_gate", layer, (hidden, width))
        yield Tensor("ffn_up", layer, (hidden, width))
        yield Tensor("ffn_down", layer, (width, hidden))
    yield Tensor("output_norm", None, (width,))
    if not shape.tied:
        yield Tensor("output", None, (shape.vocabulary, width))


def arrange(shape: Shape, read: Callable[[Tensor], Array]) -> tuple[Weights, bytes]:
    """Read each tensor once, in canonical order. The digest is of the very bytes laid out."""
    weights = allocate(shape)
    digest = blake3(b"sakshi/weights/1\0llama\0" + struct.pack("<9Qf", *astuple(shape)))
    places = {
        "rope_frequencies": weights.frequencies,
        "token_embd": weights.embedding,
        "attn_norm": weights.attention_gain,
        "attn_v": weights.qkv,
        "attn_output": weights.attention_out,
        "ffn_norm": weights.hidden_gain,
        "ffn_gate": weights.gate,
        "ffn_up": weights.up,
        "ffn_down": weights.down,
        "output_norm": weights.output_gain,
        "output": weights.output,
    }
    stacked: list[Array] = []  # queries, keys and values are one matrix to the kernels
    for tensor in tensors(shape):
        stored = read(tensor)
        kind = "F32" if stored.ndim == 1 else "Q8_0"
        digest.update(f"{tensor.name}\0{kind}\0".encode() + struct.pack("<Q", stored.nbytes))
        digest.update(stored.reshape(-1).view(np.uint8).data)
        stacked.append(stored)
        if tensor.role in places:
            place = places[tensor.role][... if tensor.layer is None else tensor.layer]
            if stored.ndim == 1:
                place[:] = stored
            else:
                q8.pack(np.concatenate(stacked) if len(stacked) > 1 else stored, place)
            stacked.clear()
    return weights, digest.digest()


def allocate(shape: Shape) -> Weights:
    def matrices(count: int, rows: int, columns: int) -> Array:
        return np.empty((count, q8.groups(rows), columns // q8.BLOCK, q8.PACKED_SIZE), np.int8)

    layers, width, hidden = shape.layers, shape.width, shape.hidden
    ends = matrices(1 if shape.tied else 2, shape.vocabulary, width)
    return Weights(
        heads=shape.heads,
        epsilon=shape.epsilon,
        frequencies=np.empty(shape.head_size // 2, np.float32),
        embedding=ends[0],
        attention_gain=np.empty((layers, width), np.float32),
        qkv=matrices(layers, (shape.heads + 2 * shape.kv_heads) * shape.head_size, width),
        attention_out=matrices(layers, width, shape.heads * shape.head_size),
        hidden_gain=np.empty((layers, width), np.float32),
        gate=matrices(layers, hidden, width),
        up=matrices(layers, hidden, width),
        down=matrices(layers, width, hidden),
        output_gain=np.empty(width, np.float32),
        output=ends[-1],
    )
