"""The description of a model's architecture (specs/architectures.md, section 1).

A description says what each layer is made of. `tensors.py` lists the tensors that it needs, and
`program.py` turns it into steps. The weights digest binds every field that is not at its default,
by name, so no field may be renamed and no default changed.
"""

import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, Literal

from sakshi.pipeline.engine.rope import Rope
from sakshi.pipeline.engine.tensor_types import BLOCK


def _whole(*rules: tuple[str, int, int]) -> None:
    for name, size, unit in rules:
        if size % unit or size <= 0:
            raise ValueError(f"{name} is {size}, which is not a positive multiple of {unit}")


def _binary32(value: float) -> float:
    """The nearest one, in whole numbers: a cast would round as the host process has chosen to."""
    exponent = max(math.frexp(value)[1], -125) - 24
    return math.ldexp(round(math.ldexp(value, -exponent)), exponent)


@dataclass(frozen=True)
class Attention:
    heads: int
    kv_heads: int
    size: int
    rope: Rope | None = None
    window: int = 0
    """If set, the positions that a query sees, its own included."""
    score_divisor: int = 0
    """Scores are divided by the square root of this, or by default of `size`."""
    biased: bool = False
    """Whether queries, keys and values have a bias."""
    output_biased: bool = False
    head_norm: bool = False
    """Whether each head's query and key are normalised."""
    value_norm: bool = False
    keys_as_values: bool = False
    source: int | None = None
    """An earlier layer whose keys and values this one uses, having none of its own."""
    sinks: bool = False
    """Whether each head has a learnt score that takes weight and has no value."""
    gated: bool = False
    """Whether each head's query is followed by a gate for its result."""

    def __post_init__(self) -> None:
        _whole(
            ("num_attention_heads", self.heads, self.kv_heads),
            ("the size of a head", self.size, BLOCK if self.gated else 2),
            ("the size of all heads together", self.heads * self.size, BLOCK),
            ("the rotated part of a head", self.rope.size if self.rope else 2, 2),
        )
        if self.rope and self.rope.size > self.size:
            raise ValueError(f"it rotates {self.rope.size} numbers of a head of {self.size}")


@dataclass(frozen=True)
class DeltaNet:
    """A gated delta net: each head keeps a matrix of fixed size in place of keys and values."""

    heads: int
    key_heads: int
    size: int
    taps: int
    """The positions that its convolution spans."""

    def __post_init__(self) -> None:
        _whole(
            ("the number of recurrent heads", self.heads, self.key_heads),
            ("the size of a recurrent head", self.size, BLOCK),
        )

    @property
    def channels(self) -> int:
        return (2 * self.key_heads + self.heads) * self.size


@dataclass(frozen=True)
class Experts:
    count: int
    used: int
    hidden: int
    biased: bool = False
    scaled: bool = False
    """Whether each expert's result has a learnt factor."""
    shared: int = 0
    """The hidden size of one more expert, which every token takes through a gate."""

    def __post_init__(self) -> None:
        _whole(
            ("the hidden size of an expert", self.hidden, BLOCK),
            ("the hidden size of the shared expert", self.shared or BLOCK, BLOCK),
        )
        if self.used > self.count:
            raise ValueError(f"it uses {self.used} experts of {self.count}")


@dataclass(frozen=True)
class Layer:
    """A mixer, and then a feed-forward network, experts, or the two side by side."""

    mixer: Attention | DeltaNet
    hidden: int = 0
    experts: Experts | None = None
    post_norms: bool = False
    """Whether each block's result is normalised before it joins the stream."""
    scaled: bool = False
    """Whether a learnt number multiplies the stream after the layer."""

    def __post_init__(self) -> None:
        if self.hidden or not self.experts:
            _whole(("intermediate_size", self.hidden, BLOCK))


@dataclass(frozen=True)
class Shape:
    vocabulary: int
    context: int
    width: int
    epsilon: float
    layers: tuple[Layer, ...]
    tied: bool = False
    activation: Literal["swiglu", "geglu", "clamped_swiglu"] = "swiglu"
    embedding_scaled: bool = False
    layer_inputs: int = 0
    """The size of a token's own embedding for each layer, if it has those."""
    logit_cap: float = 0.0

    def __post_init__(self) -> None:
        _whole(
            ("hidden_size", self.width, BLOCK),
            ("the size of a layer's own embedding", self.layer_inputs or BLOCK, BLOCK),
        )
        for field in fields(self):  # the digest binds only a number's binary32
            if isinstance(value := getattr(self, field.name), float):
                object.__setattr__(self, field.name, _binary32(value))
        if not self.layers:
            raise ValueError("it has no layers")
        for windowed in (False, True):
            if len({each.size for each in self.cached(windowed).values()}) > 1:
                raise ValueError("its layers of one kind differ in the size of a head")
        for number, layer in enumerate(self.layers):
            if isinstance(ours := layer.mixer, Attention) and ours.source is not None:
                theirs = self.cached(bool(ours.window)).get(ours.source)
                fits = theirs and (theirs.kv_heads, theirs.size) == (ours.kv_heads, ours.size)
                if not fits or ours.source >= number:
                    raise ValueError(f"layer {number} cannot use the keys of layer {ours.source}")

    def cached(self, windowed: bool) -> dict[int, Attention]:
        """The layers that keep keys and values, with a window or without."""
        return {
            number: mixer
            for number, mixer in enumerate(layer.mixer for layer in self.layers)
            if isinstance(mixer, Attention)
            and mixer.source is None
            and bool(mixer.window) == windowed
        }

    def longest_window(self) -> int:
        mixers = (layer.mixer for layer in self.layers)
        return max((each.window for each in mixers if isinstance(each, Attention)), default=0)

    def recurrent(self) -> dict[int, DeltaNet]:
        mixers = enumerate(layer.mixer for layer in self.layers)
        return {number: mixer for number, mixer in mixers if isinstance(mixer, DeltaNet)}

    def ropes(self) -> list[Rope]:
        mixers = (layer.mixer for layer in self.layers)
        found = {each.rope for each in mixers if isinstance(each, Attention) and each.rope}
        return sorted(found, key=lambda rope: rope.name)

    def digested(self) -> bytes:
        """What the weights digest takes before the tensors (specs/arithmetic.md, section 8.1)."""
        first = self.layers[0]
        if (
            isinstance(a := first.mixer, Attention)
            and first.hidden
            and self._is_llama(a, first.hidden)
        ):
            sizes = (self.vocabulary, self.context, len(self.layers), self.width, first.hidden)
            numbers = (*sizes, a.heads, a.kv_heads, a.size, self.tied, self.epsilon)
            return b"sakshi/weights/1\0llama\0" + struct.pack("<9Qf", *numbers)
        return f"sakshi/weights/2\0{''.join(sorted(_lines('', self)))}\0".encode()

    def _is_llama(self, a: Attention, hidden: int) -> bool:
        """Whether regime exact/1 can describe the model."""
        if not a.rope or (a.rope.name, a.rope.size, a.rope.scaled) != ("rope", a.size, False):
            return False
        plain = Attention(
            a.heads, a.kv_heads, a.size, a.rope, biased=a.biased, head_norm=a.head_norm
        )
        layers = (Layer(plain, hidden),) * len(self.layers)
        sizes = (self.vocabulary, self.context, self.width, self.epsilon)
        return self == Shape(*sizes, layers, self.tied)


def _lines(path: str, value: Any) -> Iterator[str]:
    if isinstance(value, Rope):  # its tensors say the rest
        yield f"{path}={value.name}\n"
    elif isinstance(value, tuple):
        for number, each in enumerate(value):
            yield from _lines(f"{path}.{number}", each)
    elif is_dataclass(value):
        for field in fields(value):
            if (each := getattr(value, field.name)) != field.default:
                yield from _lines(f"{path}.{field.name}".lstrip("."), each)
    elif isinstance(value, float):
        yield f"{path}={struct.pack('>f', value).hex()}\n"
    else:
        yield f"{path}={int(value) if isinstance(value, bool) else value}\n"
