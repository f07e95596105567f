"""The kinds of step that a forward pass is made of. Each has a kernel of its own.

A step names its weights and its buffers, which have a row for each token. An empty array stands for
something that the model lacks. Arrays named `own` have a part for each thread.
"""

from typing import Annotated, NamedTuple, TypeAlias

import numpy as np

from sakshi.pipeline.engine.abi import Array, Floats, Floats3, Ints2, Vector
from sakshi.pipeline.engine.tensor_types import Activations
from sakshi.pipeline.engine.weights import MATRIX

Matrices: TypeAlias = Annotated[Array, MATRIX, 1]


class Activation(NamedTuple):
    """The constants of `glu` (specs/architectures.md, section 3.1)."""

    slope: float
    cubic: float
    limit: float
    shift: float


ACTIVATIONS = {
    "swiglu": Activation(1.0, 0.0, np.inf, -0.0),
    "geglu": Activation(1.5957691216057308, 0.07135481627260025, np.inf, -0.0),
    "clamped_swiglu": Activation(1.702, 0.0, 7.0, 1.0),
}


class Embed(NamedTuple):
    """out = the token's row of the table, times the square root of `square`."""

    table: Matrices
    dequantiser: int
    square: int
    out: Floats


class Keep(NamedTuple):
    """Copy the rows that need logits, so that later steps can leave out the rest."""

    numbers: Floats
    out: Floats


class Add(NamedTuple):
    """numbers = (numbers + other) * factor"""

    numbers: Floats
    other: Floats
    factor: Vector


class Norm(NamedTuple):
    """Add any update to the stream, and normalise the stream for a product."""

    stream: Floats
    update: Floats
    gain: Vector
    epsilon: float
    out: Activations


class NormInPlace(NamedTuple):
    """Normalise each stretch of a row that is as long as the gain."""

    numbers: Floats
    gain: Vector
    epsilon: float


class Quantise(NamedTuple):
    numbers: Floats
    out: Activations


class Modulate(NamedTuple):
    """out = glu(gates, values), or with `sigmoid` the values times the gates' sigmoid."""

    gates: Floats
    gate_start: int
    run: int
    """After this many gates, as many columns are skipped."""
    values: Floats
    value_start: int
    sigmoid: int
    activation: Activation
    out: Activations


class Cap(NamedTuple):
    logits: Floats
    cap: float


class Project(NamedTuple):
    """The products with some matrices side by side, each in whole groups, and then a bias."""

    matrices: Matrices
    inputs: Activations
    bias: Vector
    out: Floats


class Gate(NamedTuple):
    """The hidden layer of a feed-forward network, from its matrices `gate` and `up`."""

    matrices: Matrices
    biases: Floats
    activation: Activation
    inputs: Activations
    own: Floats3
    out: Activations


class Rotations(NamedTuple):
    """The cosines and sines of each token's position."""

    frequencies: Vector
    magnitude: Vector
    out: Floats3


class Heads(NamedTuple):
    """Where a layer's heads lie: in a row of `qkv`, and in the key-value cache."""

    qkv: Floats
    query_count: int
    kv_count: int
    query_stride: int
    cache: int
    first_cached: int


class Store(NamedTuple):
    """Normalise and rotate queries and keys, and put keys and values in the cache."""

    heads: Heads
    stored: int
    """How many key-value heads are the layer's own."""
    key_start: int
    value_start: int
    keys_as_values: int
    query_gain: Vector
    key_gain: Vector
    value_gain: Vector
    epsilon: float
    rotations: Floats3


class Attend(NamedTuple):
    heads: Heads
    window: int
    score_divisor: int
    sinks: Vector
    own_queries: Floats3
    own_scores: Floats3
    own_ends: Ints2
    own_sinks: Floats
    out: Floats


class Routing(NamedTuple):
    """Which tokens go to which experts. Each choice of each token has a place, by expert."""

    chosen: Ints2
    """[row, choice]: the expert."""
    shares: Floats
    places: Ints2
    """[row, choice]"""
    batches: Ints2
    """[batch, 3]: an expert that has tokens, its first place, and their count."""


class Route(NamedTuple):
    """Choose each token's experts by their scores, over the square root of `divisor`."""

    scores: Floats
    divisor: int
    routing: Routing


class Group(NamedTuple):
    """Give the choices their places."""

    routing: Routing
    counts: Ints2


class Gather(NamedTuple):
    """Copy each token's activations to its places."""

    routing: Routing
    inputs: Activations
    out: Activations


class ExpertGate(NamedTuple):
    routing: Routing
    gate: Gate


class ExpertProject(NamedTuple):
    routing: Routing
    project: Project


class Mix(NamedTuple):
    """Add up each token's experts, and any shared one, whose gate is a column of `scores`."""

    routing: Routing
    results: Floats
    scales: Vector
    shared: Floats
    scores: Floats
    gate_column: int
    out: Floats


class Recur(NamedTuple):
    """A gated delta net. A row of `inputs` starts with the channels to convolve."""

    inputs: Floats
    beta_start: int
    alpha_start: int
    key_heads: int
    first_state: int
    taps: Floats
    """[tap, channel]"""
    bias: Vector
    rate: Vector
    epsilon: float
    own_inputs: Floats3
    own_heads: Floats3
    own_matrix: Floats3
    out: Floats


Step: TypeAlias = tuple[object, ...]
USUAL = (Embed, Keep, Norm, Quantise, Project, Gate, Rotations, Store, Attend)
"""What nearly every model takes."""
