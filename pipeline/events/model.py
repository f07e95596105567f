"""The events of a model call, in a scan, an agent's run or a generation."""

from typing import Literal

from sakshi.pipeline.content import Computation, Envelope, Identity, Repeats, Reply, Request, Usage
from sakshi.pipeline.events.base import Event
from sakshi.pipeline.store.codec import (
    Count,
    Digest,
    Label,
    Value,
)

Finish = Literal["stop", "length", "filtered"]
Fault = Literal[
    "unreachable",
    "timeout",
    "rate_limited",
    "server_error",
    "denied",
    "quota",
    "untrusted",
    "rejected",
    "malformed",
    "interrupted",
]


class Conditions(Value):
    """What else decides llama.cpp's bits. Under any others, its replies are not comparable."""

    build: Label
    hardware: Label
    settings: Label
    threads: Count


class Exact(Value):
    """What decides the bits of a local model. The exact engine's depend on no conditions."""

    regime: Label
    weights: Digest
    tokenizer: Digest
    conditions: Conditions | None


class ModelDeclared(Event):
    """A model that the run will call. Its `preamble` opens the system message of every request."""

    KIND = "model.declared/1"
    exact: Exact | None  # None for a hosted model, which cannot be recomputed
    identity: Identity | None = None
    preamble: bytes | None = None


class ModelRequested(Event):
    """`cause` is the attempt or tool call that it serves. `lane` numbers its thread or task."""

    KIND = "model.requested/1"
    model: Count
    cause: Count | None
    lane: Count
    request: Request | None = None


class ModelContinued(ModelRequested):
    """A request that holds only what it does not repeat."""

    KIND = "model.continued/1"
    repeats: Repeats | None = None


class ModelReplied(Event):
    KIND = "model.replied/2"
    call: Count
    finish: Finish
    reply: Reply | None = None
    computation: Computation | None = None
    usage: Usage | None = None
    envelope: Envelope | None = None


class ModelRepliedV1(ModelReplied):
    KIND = "model.replied/1"
    LACKS = {"usage": None, "envelope": None}


class ModelFailed(Event):
    KIND = "model.failed/2"
    call: Count
    fault: Fault
    detail: bytes | None = None
    envelope: Envelope | None = None


class ModelFailedV1(ModelFailed):
    KIND = "model.failed/1"
    LACKS = {"envelope": None}


class ModelAdjusted(Event):
    """From here on, requests use `setting`, because the endpoint asked for it."""

    KIND = "model.adjusted/1"
    model: Count
    setting: Label
