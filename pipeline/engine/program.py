"""From a description to the steps of its forward pass (specs/architectures.md, section 4)."""

from collections.abc import Collection, Sequence
from itertools import accumulate

import numpy as np

from sakshi.pipeline.engine import steps
from sakshi.pipeline.engine.abi import LANES, PAGE, STRIP, TILE, UNSETTLED, Array, padded, zeros
from sakshi.pipeline.engine.shape import Attention, DeltaNet, Experts, Layer, Shape
from sakshi.pipeline.engine.steps import ACTIVATIONS, Step
from sakshi.pipeline.engine.tensor_types import BLOCK, FORMS, Activations, Form
from sakshi.pipeline.engine.tensors import projections
from sakshi.pipeline.engine.weights import MATRIX, Weights

_NO_VECTOR, _NO_ROWS, _ONE = zeros((0,)), zeros((0, 0)), np.ones(1, np.float32)
_ROOT_HALF = np.array([0.707106769084930419921875], np.float32)


class Program:
    """The steps, with their buffers. Kernels never allocate, so all of it is made here."""

    def __init__(self, shape: Shape, weights: Weights, rows: int, threads: int) -> None:
        self._shape, self._weights, self._rows, self._threads = shape, weights, rows, threads
        self.steps: list[Step] = []
        self.narrowed = 0
        """The first step that takes only the rows that need logits."""
        self._do = self.steps.append
        self._buffers: dict[object, Array] = {}
        self._quantised: dict[object, Activations] = {}
        # A tied embedding is listed twice.
        self._table, self._listed = np.zeros(len(weights.matrices) + 1, MATRIX), 0
        self._number: int | None = None
        self._stream, self._update = self._floats("stream", shape.width), _NO_ROWS
        self._rotations: dict[str, Array] = {}
        self._layer_inputs = _NO_ROWS
        self.logits = self._forward()

    def _forward(self) -> Array:
        shape = self._shape
        self._embed("token_embd", shape.width if shape.embedding_scaled else 1, self._stream)
        self._rotate()
        if shape.layer_inputs:
            self._embed_for_layers()
        last_cached = max([*shape.cached(False), *shape.cached(True), *shape.recurrent()])
        for self._number, layer in enumerate(shape.layers):
            mixer = layer.mixer
            self._update = (
                self._attend(mixer) if isinstance(mixer, Attention) else self._recur(mixer)
            )
            if layer.post_norms:
                self._norm_in_place(self._update, "post_attention_norm")
            if self._number == last_cached:
                self._narrow(more_layers=last_cached + 1 < len(shape.layers))
            self._update = self._feed_forward(layer)
            if layer.post_norms:
                self._norm_in_place(self._update, "post_ffw_norm")
            if shape.layer_inputs:
                self._update = self._take_layer_input(self._number)
            if layer.scaled:
                self._add_update(self._vector("layer_output_scale"))
        self._number = None
        output = ["token_embd" if shape.tied else "output"]
        # With spare lanes, since rows a power of two apart would evict one another.
        logits = self._project(output, self._norm("output_norm", output), "logits", spare=LANES)
        if shape.logit_cap:
            self._do(steps.Cap(logits, shape.logit_cap))
        return logits

    def _embed(self, name: str, square: int, out: Array) -> None:
        self._do(steps.Embed(self._matrices([name]), self._weights.dequantisers[name], square, out))

    def _rotate(self) -> None:
        for rope in self._shape.ropes():
            out = self._rotations[rope.name] = self._buffer(
                rope.name, self._rows, 2, rope.size // 2
            )
            magnitude = self._vector(f"{rope.name}_magnitude", _ONE)
            self._do(steps.Rotations(self._vector(f"{rope.name}_frequencies"), magnitude, out))

    def _embed_for_layers(self) -> None:
        shape, matrix = self._shape, ["per_layer_model_proj"]
        own = self._project(matrix, self._quantise(self._stream, matrix), "layer inputs")
        gain = self._vector("per_layer_proj_norm")
        self._do(steps.NormInPlace(own, gain, shape.epsilon * shape.width))
        embedded = self._floats("layer embeddings", own.shape[1])
        self._embed("per_layer_token_embd", shape.layer_inputs, embedded)
        self._do(steps.Add(own, embedded, _ROOT_HALF))
        self._layer_inputs = own

    def _narrow(self, more_layers: bool) -> None:
        """No later step fills a cache, so a token whose logits are not wanted is done."""

        def keep(numbers: Array) -> Array:
            out = zeros(numbers.shape)
            if len(out):
                self._do(steps.Keep(numbers.reshape(len(out), -1), out.reshape(len(out), -1)))
            return out

        self._stream, self._update = keep(self._stream), keep(self._update)
        self._layer_inputs = keep(self._layer_inputs)
        if more_layers:
            self._rotations = {name: keep(each) for name, each in self._rotations.items()}
        self.narrowed = len(self.steps)

    def _attend(self, a: Attention) -> Array:
        shape, roles, inner = self._shape, list(projections(a)), a.heads * a.size
        starts, cached = self._starts(roles), shape.cached(bool(a.window))
        spare = a.kv_heads * a.size * a.keys_as_values + LANES
        qkv = self._project(roles, self._norm("attn_norm", roles), "qkv", spare)
        owner = self._number if a.source is None else a.source
        before = sum(each.kv_heads for number, each in cached.items() if number < (owner or 0))
        stride = a.size * (1 + a.gated)
        heads = steps.Heads(qkv, a.heads, a.kv_heads, stride, int(a.window > 0), before)
        self._do(
            steps.Store(
                heads,
                stored=a.kv_heads if a.source is None else 0,
                key_start=starts[1],
                value_start=starts[min(2, len(roles))],
                keys_as_values=a.keys_as_values,
                query_gain=self._vector("attn_q_norm", _NO_VECTOR),
                key_gain=self._vector("attn_k_norm", _NO_VECTOR),
                value_gain=np.ones(a.size * a.value_norm, np.float32),
                epsilon=shape.epsilon,
                rotations=self._rotations[a.rope.name] if a.rope else zeros((self._rows, 2, 0)),
            )
        )
        seen = min(a.window + TILE + PAGE, shape.context) if a.window else shape.context
        own = (
            self._buffer("queries", self._threads, TILE, padded(a.size)),
            self._buffer("scores", self._threads, TILE, padded(seen) + LANES),
            self._buffer("ends", self._threads, LANES, kind=np.int64),
            self._buffer("sinks", self._threads, LANES * a.sinks),
        )
        results, sinks = self._floats("attended", inner), self._vector("attn_sinks", _NO_VECTOR)
        self._do(steps.Attend(heads, a.window, a.score_divisor or a.size, sinks, *own, results))
        if not a.gated:
            return self._project(["attn_output"], self._quantise(results, ["attn_output"]))
        out = self._activations("mixed", inner, ["attn_output"])
        self._do(steps.Modulate(qkv, a.size, a.size, results, 0, True, ACTIVATIONS["swiglu"], out))
        return self._project(["attn_output"], out)

    def _recur(self, net: DeltaNet) -> Array:
        roles, inner = ["attn_qkv", "attn_gate", "ssm_beta", "ssm_alpha"], net.heads * net.size
        inputs = self._project(roles, self._norm("attn_norm", roles), "qkv")
        _, gate_start, beta_start, alpha_start, _ = self._starts(roles)
        earlier = (each for n, each in self._shape.recurrent().items() if n < (self._number or 0))
        results, longest = self._floats("attended", inner), net.taps + UNSETTLED + self._rows
        self._do(
            steps.Recur(
                inputs,
                beta_start,
                alpha_start,
                net.key_heads,
                first_state=sum(each.heads for each in earlier),
                taps=self._vector("ssm_conv1d").reshape(-1, net.taps).T.copy(),
                bias=self._vector("ssm_dt.bias"),
                rate=self._vector("ssm_a"),
                epsilon=self._shape.epsilon,
                own_inputs=self._buffer("history", self._threads, longest, 3 * net.size + LANES),
                own_heads=self._buffer("heads", self._threads, 4, padded(net.size, STRIP)),
                own_matrix=self._buffer("matrix", self._threads, strip_rows(net), STRIP),
                out=results,
            )
        )
        self._norm_in_place(results, "ssm_norm")
        out, swiglu = self._activations("mixed", inner, ["ssm_out"]), ACTIVATIONS["swiglu"]
        self._do(steps.Modulate(inputs, gate_start, inner, results, 0, False, swiglu, out))
        return self._project(["ssm_out"], out)

    def _feed_forward(self, layer: Layer) -> Array:
        dense, experts = ["ffn_gate", "ffn_up"], ["ffn_gate_exps", "ffn_up_exps"]
        if not layer.experts:
            return self._dense("", self._norm("ffn_norm", dense), layer.hidden)
        if layer.hidden:
            update = self._dense("", self._norm("ffn_norm", dense), layer.hidden)
            self._norm_in_place(update, "post_ffw_norm_1")
            router = ["ffn_gate_inp"]
            scores = self._project(router, self._norm("ffn_gate_inp.scale", router), "router")
            inputs = self._norm("pre_ffw_norm_2", experts)
            mixed = self._mix(layer.experts, inputs, scores, self._shape.width, _NO_ROWS)
            self._norm_in_place(mixed, "post_ffw_norm_2")
            self._do(steps.Add(update, mixed, _ONE))
            return update
        size = layer.experts.shared
        router = ["ffn_gate_inp", "ffn_gate_inp_shexp"][: 2 if size else 1]
        others = ["ffn_gate_shexp", "ffn_up_shexp"] if size else []
        inputs = self._norm("ffn_norm", router + experts + others)
        shared = self._dense("_shexp", inputs, size) if size else _NO_ROWS
        return self._mix(layer.experts, inputs, self._project(router, inputs, "router"), 1, shared)

    def _dense(self, suffix: str, inputs: Activations, hidden: int) -> Array:
        self._do(gate := self._gate(suffix, inputs, hidden, 1))
        return self._project([f"ffn_down{suffix}"], gate.out)

    def _gate(self, suffix: str, inputs: Activations, hidden: int, used: int) -> steps.Gate:
        roles = [f"ffn_gate{suffix}", f"ffn_up{suffix}"]
        biases = np.stack([self._vector(f"{role}.bias", _NO_VECTOR) for role in roles])
        own = self._buffer("gated", self._threads, self._rows, 2 * BLOCK)
        out = self._activations("hidden", hidden, [f"ffn_down{suffix}"], used)
        activation = ACTIVATIONS[self._shape.activation]
        return steps.Gate(self._matrices(roles), biases, activation, inputs, own, out)

    def _mix(
        self, experts: Experts, inputs: Activations, scores: Array, divisor: int, shared: Array
    ) -> Array:
        rows, used, width = self._rows, experts.used, self._shape.width
        routing = steps.Routing(
            chosen=self._buffer("chosen", rows, used, kind=np.int64),
            shares=self._floats("shares", padded(used)),
            places=self._buffer("places", rows, used, kind=np.int64),
            batches=self._buffer("batches", experts.count, 3, kind=np.int64),
        )
        self._do(steps.Route(scores, divisor, routing))
        self._do(steps.Group(routing, self._buffer("counts", 2, experts.count, kind=np.int64)))
        gathered = self._activations("gathered", width, ["ffn_gate_exps", "ffn_up_exps"], used)
        self._do(steps.Gather(routing, inputs, gathered))
        gate = self._gate("_exps", gathered, experts.hidden, used)
        self._do(steps.ExpertGate(routing, gate))
        results, down = self._buffer("results", rows * used, width), ["ffn_down_exps"]
        bias = self._vector("ffn_down_exps.bias", _NO_VECTOR)
        project = steps.Project(self._matrices(down), gate.out, bias, results)
        self._do(steps.ExpertProject(routing, project))
        scales, out = self._vector("ffn_down_exps.scale", _NO_VECTOR), self._floats("mix", width)
        column = self._starts(["ffn_gate_inp"])[1]
        self._do(steps.Mix(routing, results, scales, shared, scores, column, out))
        return out

    def _take_layer_input(self, number: int) -> Array:
        size, activation = self._shape.layer_inputs, ACTIVATIONS[self._shape.activation]
        self._add_update(_ONE)
        gates = self._project(["inp_gate"], self._quantise(self._stream, ["inp_gate"]), "gates")
        out, values = self._activations("hidden", size, ["proj"]), self._layer_inputs
        self._do(steps.Modulate(gates, 0, size, values, number * size, False, activation, out))
        self._norm_in_place(update := self._project(["proj"], out), "post_norm")
        return update

    def _add_update(self, factor: Array) -> None:
        self._do(steps.Add(self._stream, self._update, factor))
        self._update = _NO_ROWS

    def _norm(self, gain: str, takers: Sequence[str]) -> Activations:
        out, epsilon = self._activations("normal", self._shape.width, takers), self._shape.epsilon
        self._do(steps.Norm(self._stream, self._update, self._vector(gain), epsilon, out))
        self._update = _NO_ROWS
        return out

    def _norm_in_place(self, numbers: Array, gain: str) -> None:
        self._do(steps.NormInPlace(numbers, self._vector(gain), self._shape.epsilon))

    def _quantise(self, numbers: Array, takers: Sequence[str]) -> Activations:
        out = self._activations("mixed", numbers.shape[1], takers)
        self._do(steps.Quantise(numbers, out))
        return out

    def _project(
        self, roles: Sequence[str], inputs: Activations, name: str = "update", spare: int = 0
    ) -> Array:
        starts, biases = self._starts(roles), [self._vector(f"{r}.bias", _NO_VECTOR) for r in roles]
        bias = zeros((starts[-1],)) if any(map(len, biases)) else _NO_VECTOR
        for start, each in zip(starts, biases, strict=False):
            bias[start : start + len(each)] = each
        out = self._floats(name, starts[-1] + padded(spare))
        self._do(steps.Project(self._matrices(roles), inputs, bias, out))
        return out

    def _starts(self, roles: Sequence[str]) -> list[int]:
        """The column at which each matrix's product starts, and where the last ends."""
        return list(accumulate((LANES * self._described(roles)["groups"]).tolist(), initial=0))

    def _name(self, role: str) -> str:
        return role if self._number is None else f"blk.{self._number}.{role}"

    def _matrices(self, roles: Sequence[str]) -> Array:
        """Side by side with the last step's, so that they come into the CPU's cache together."""
        start, self._listed = self._listed, self._listed + len(roles)
        self._table[start : self._listed] = self._described(roles)
        return self._table[start : self._listed]

    def _described(self, roles: Sequence[str]) -> Array:
        return np.array([self._weights.matrices[self._name(role)] for role in roles], MATRIX)

    def _vector(self, role: str, default: Array | None = None) -> Array:
        vectors, name = self._weights.vectors, self._name(role)
        return vectors[name] if default is None else vectors.get(name, default)

    def _buffer(self, name: str, *size: int, kind: type = np.float32) -> Array:
        """Layers share a buffer of one name and size, so that it stays in the CPU's cache."""
        if (name, size) not in self._buffers:
            self._buffers[name, size] = zeros(size, kind)
        return self._buffers[name, size]

    def _floats(self, name: str, columns: int) -> Array:
        return self._buffer(name, self._rows, columns)

    def _activations(
        self, name: str, columns: int, takers: Sequence[str], each: int = 1
    ) -> Activations:
        given = self._rows * each, columns, frozenset(self._described(takers)["form"].tolist())
        if (name, given) not in self._quantised:
            self._quantised[name, given] = activations(*given)
        return self._quantised[name, given]


def activations(rows: int, columns: int, forms: Collection[Form]) -> Activations:
    wide, narrow, plain = (
        zeros((rows * (form in forms), columns // BLOCK, FORMS[form].itemsize), np.uint8)
        for form in Form
    )
    return wide, narrow, plain


def strip_rows(net: DeltaNet) -> int:
    """A head's matrix is stored a strip at a time, as so many rows of `STRIP` numbers."""
    return net.size * padded(net.size, STRIP) // STRIP
