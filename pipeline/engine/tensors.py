"""The tensors that a description needs, in canonical order (specs/architectures.md, section 2)."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from sakshi.pipeline.engine.abi import Array
from sakshi.pipeline.engine.rope import frequencies, magnitude
from sakshi.pipeline.engine.shape import Attention, DeltaNet, Experts, Layer, Shape
from sakshi.pipeline.engine.tensor_types import TENSOR_TYPES

_Listed = Iterator[tuple[Any, ...]]
"""Each a tensor's role, its size, and perhaps its stack."""


class Tensor(NamedTuple):
    """A float32 vector, or a matrix with a row for each output. The names are GGUF's."""

    role: str
    layer: int | None
    size: tuple[int, ...]
    stack: int = 1
    """The equal parts, such as experts, that lie one after another in it."""

    @property
    def name(self) -> str:
        return self.role if self.layer is None else f"blk.{self.layer}.{self.role}"

    @property
    def computed(self) -> bool:
        """Whether it comes from the description, and not from a file."""
        return self.role.startswith("rope")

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


def tensors(shape: Shape) -> Iterator[Tensor]:
    width, inputs = shape.width, shape.layer_inputs
    for rope in shape.ropes():
        yield Tensor(f"{rope.name}_frequencies", None, (rope.size // 2,))
        if rope.scaled:
            yield Tensor(f"{rope.name}_magnitude", None, (1,))
    yield Tensor("token_embd", None, (shape.vocabulary, width))
    if inputs:
        yield Tensor("per_layer_token_embd", None, (shape.vocabulary, inputs * len(shape.layers)))
        yield Tensor("per_layer_model_proj", None, (inputs * len(shape.layers), width))
        yield Tensor("per_layer_proj_norm", None, (inputs,))
    for number, layer in enumerate(shape.layers):
        for role, *extent in _layer(layer, width, inputs):
            yield Tensor(role, number, *extent)
    yield Tensor("output_norm", None, (width,))
    if not shape.tied:
        yield Tensor("output", None, (shape.vocabulary, width))


def computed(shape: Shape, tensor: Tensor) -> Array:
    name, _, part = tensor.role.rpartition("_")
    (rope,) = (rope for rope in shape.ropes() if rope.name == name)
    return magnitude(rope) if part == "magnitude" else frequencies(rope)


def _layer(layer: Layer, width: int, inputs: int) -> _Listed:
    yield "attn_norm", (width,)
    mixer = layer.mixer
    yield from _attention(mixer, width) if isinstance(mixer, Attention) else _delta(mixer, width)
    if layer.post_norms:
        yield "post_attention_norm", (width,)
    yield "ffn_norm", (width,)
    if layer.hidden:
        yield from _feed_forward("", layer.hidden, width)
    if layer.hidden and layer.experts:
        for role in ("post_ffw_norm_1", "pre_ffw_norm_2", "post_ffw_norm_2", "ffn_gate_inp.scale"):
            yield role, (width,)
    if layer.experts:
        yield from _experts(layer.experts, width)
    if layer.post_norms:
        yield "post_ffw_norm", (width,)
    if inputs:
        yield "inp_gate", (inputs, width)
        yield "proj", (width, inputs)
        yield "post_norm", (width,)
    if layer.scaled:
        yield "layer_output_scale", (1,)


def projections(a: Attention) -> dict[str, int]:
    """The matrices that make a layer's queries, keys and values, and their rows."""
    own = [] if a.source is not None else ["attn_k"] if a.keys_as_values else ["attn_k", "attn_v"]
    return {"attn_q": a.heads * a.size * (1 + a.gated)} | dict.fromkeys(own, a.kv_heads * a.size)


def _attention(a: Attention, width: int) -> _Listed:
    rows = projections(a)
    yield from ((role, (count, width)) for role, count in rows.items())
    if a.biased:
        yield from ((f"{role}.bias", (count,)) for role, count in rows.items())
    if a.head_norm:
        yield from ((f"{role}_norm", (a.size,)) for role in rows if role != "attn_v")
    if a.sinks:
        yield "attn_sinks", (a.heads,)
    yield "attn_output", (width, a.heads * a.size)
    if a.output_biased:
        yield "attn_output.bias", (width,)


def _delta(net: DeltaNet, width: int) -> _Listed:
    yield "attn_qkv", (net.channels, width)
    yield "attn_gate", (net.heads * net.size, width)
    yield "ssm_beta", (net.heads, width)
    yield "ssm_alpha", (net.heads, width)
    yield "ssm_conv1d", (net.channels * net.taps,), net.channels
    yield "ssm_dt.bias", (net.heads,)
    yield "ssm_a", (net.heads,)
    yield "ssm_norm", (net.size,)
    yield "ssm_out", (width, net.heads * net.size)


def _feed_forward(suffix: str, hidden: int, width: int, count: int = 1) -> _Listed:
    yield f"ffn_gate{suffix}", (count * hidden, width), count
    yield f"ffn_up{suffix}", (count * hidden, width), count
    yield f"ffn_down{suffix}", (count * width, hidden), count


def _experts(experts: Experts, width: int) -> _Listed:
    count = experts.count
    matrices = [("ffn_gate_inp", (count, width), 1)]
    matrices += _feed_forward("_exps", experts.hidden, width, count)
    yield from matrices
    if experts.biased:
        yield from ((f"{role}.bias", size[:1], stack) for role, size, stack in matrices)
    if experts.scaled:
        yield "ffn_down_exps.scale", (count,)
    if experts.shared:
        yield "ffn_gate_inp_shexp", (1, width)
        yield from _feed_forward("_shexp", experts.shared, width)
