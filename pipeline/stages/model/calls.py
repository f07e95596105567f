"""Track each model call from its request to its reply."""

from collections.abc import Mapping
from hashlib import sha256

from sakshi.pipeline.content import Computation, Message, Request, Usage, message
from sakshi.pipeline.events.base import Event
from sakshi.pipeline.events.model import (
    ModelAdjusted,
    ModelDeclared,
    ModelFailed,
    ModelReplied,
    ModelRequested,
)
from sakshi.pipeline.events.run import RunClosed
from sakshi.pipeline.store.checks import Check, Violation
from sakshi.pipeline.store.codec import Value
from sakshi.pipeline.work import charge

# These bound a verifier's memory, and the cost of copying the two mappings below.
MAX_MODELS = 256
MAX_OPEN_CALLS = 4096


class Calls(Value):
    models: Mapping[int, ModelDeclared]  # by position
    open: dict[int, int]  # the model of each unanswered request, by position; never mutated
    hosted: int  # replies that rest on the signer's word
    exact: int  # replies that can be recomputed


NO_CALLS = Calls({}, {}, 0, 0)


def step(calls: Calls, position: int, event: Event) -> Calls:
    match event:
        case ModelRequested():
            return _requested(calls, position, event)
        case ModelReplied() | ModelFailed():
            return _answered(calls, event)
        case ModelDeclared():
            return _declared(calls, position, event)
        case ModelAdjusted(model=model) if model not in calls.models:
            raise Violation(Check.MODEL_CALL, f"event {model} declared no model")
        case RunClosed() if calls.open:
            raise Violation(Check.MODEL_CALL, f"request {min(calls.open)} was never answered")
    return calls


def as_sent(preamble: bytes, request: Request) -> tuple[Message, ...]:
    """The messages that reach the model: many accept just one system message, so it is shared."""
    if not preamble:
        return request.messages
    if request.messages and request.messages[0].role == "system":
        first, *rest = request.messages
        return (message("system", preamble + b"\n\n" + first.text), *rest)
    return (message("system", preamble), *request.messages)


def _declared(calls: Calls, position: int, event: ModelDeclared) -> Calls:
    if len(calls.models) >= MAX_MODELS:
        raise Violation(Check.MODEL_CALL, f"it declares more than {MAX_MODELS} models")
    identity, preamble = event.identity, event.preamble
    if identity and preamble is not None and sha256(preamble).digest() != identity.preamble_sha256:
        raise Violation(Check.MODEL_CALL, "the system prompt does not have its declared hash")
    return Calls({**calls.models, position: event}, calls.open, calls.hosted, calls.exact)


def _requested(calls: Calls, position: int, event: ModelRequested) -> Calls:
    if event.model not in calls.models:
        raise Violation(Check.MODEL_CALL, f"event {event.model} declared no model")
    if len(calls.open) >= MAX_OPEN_CALLS:
        raise Violation(Check.MODEL_CALL, f"more than {MAX_OPEN_CALLS} requests are open at once")
    charge(40 * len(calls.open))  # for this copy, and for the one at its answer
    return Calls(calls.models, calls.open | {position: event.model}, calls.hosted, calls.exact)


def _answered(calls: Calls, event: ModelReplied | ModelFailed) -> Calls:
    still_open = calls.open.copy()
    model = still_open.pop(event.call, None)
    if model is None:
        raise Violation(Check.MODEL_CALL, f"event {event.call} is not an open request")
    if isinstance(event, ModelFailed):
        return Calls(calls.models, still_open, calls.hosted, calls.exact)
    exact = calls.models[model].exact is not None
    if exact and event.computation and event.usage:
        _check_usage(event.usage, event.computation)
    return Calls(calls.models, still_open, calls.hosted + (not exact), calls.exact + exact)


def _check_usage(usage: Usage, computation: Computation) -> None:
    # A gateway leaves the prompt out, and recomputing then checks its count.
    prompt = [(usage.input, computation.prompt)] if computation.prompt else []
    for stated, tokens in *prompt, (usage.output, computation.tokens):
        if stated not in (None, len(tokens)):
            detail = f"its usage counts {stated} tokens where its computation has {len(tokens)}"
            raise Violation(Check.MODEL_CALL, detail)
