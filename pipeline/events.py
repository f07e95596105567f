"""Every kind of event, and how one becomes a record and back.

Fields with no default are *clear*: they sit in the record, and control state may depend on them.
Fields that default to None are *content*: the record holds only a commitment, and the field is
None wherever the content is withheld or erased.
"""

from collections.abc import Callable
from typing import Annotated, Any, Literal

import msgspec
from msgspec.msgpack import Decoder
from msgspec.structs import astuple

from sakshi.pipeline import reason_events  # noqa: F401 (its kinds belong in LAYOUTS)
from sakshi.pipeline.content import Computation, Identity, Omitted, Reply, Request, Script, Setup
from sakshi.pipeline.event import Event as Event
from sakshi.pipeline.store.checks import Check, Unknown, Violation
from sakshi.pipeline.store.codec import (
    MALFORMED,
    Count,
    Digest,
    Label,
    Nonce,
    Value,
    encode,
    malformed,
)
from sakshi.pipeline.store.commitment import SALT_SIZE, commit
from sakshi.pipeline.store.record import Chain, Entry, Openings, Record
from sakshi.pipeline.store.seal import Signed

Status = Literal["pass", "fail", "inconclusive", "error"]
Severity = Literal["low", "medium", "high"]
Threshold = Literal["none", "low", "medium", "high"]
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
Judging = Literal["none", "advisory", "authoritative"]
Decision = Literal["allowed", "ungranted", "vetoed", "arguments", "budget", "order"]
Veto = Literal["changed", "link", "unknown"]
Ending = Literal["returned", "raised", "cancelled", "unrun", "unknown"]
Cause = Literal["request", "retention"]

MAX_TRIALS = 10_000
MAX_CASES = 10_000
MAX_NAMES = 10_000
MAX_RULES = 256


class RunOpened(Event):
    KIND = "run.opened/1"
    nonce: Nonce
    store: Digest | None  # None in a ledger, whose own id is the store's
    kind: Label
    producer: Label
    program: Digest | None
    name: bytes | None = None


class RunAdopted(Event):
    """The writer took the run over from a signer that it does not vouch for."""

    KIND = "run.adopted/1"
    earlier: Signed


class RunInterrupted(Event):
    """The run's process died, and another is sealing it."""

    KIND = "run.interrupted/1"


class RunClosed(Event):
    KIND = "run.closed/1"


class LedgerOpened(Event):
    """`unkept` names the content fields that the run's writer drops, as `--redact` does."""

    KIND = "ledger.opened/1"
    run: Digest
    kind: Label
    unkept: Annotated[tuple[Label, ...], msgspec.Meta(max_length=64)]


class LedgerSealed(Event):
    KIND = "ledger.sealed/1"
    seal: Signed


class LedgerImported(Event):
    KIND = "ledger.imported/1"
    seal: Signed


class LedgerErased(Event):
    """The content of a run's events, from `start` to before `stop`, is to leave the vault."""

    KIND = "ledger.erased/1"
    run: Digest
    start: Count
    stop: Count
    cause: Cause


class LedgerRotated(Event):
    KIND = "ledger.rotated/1"
    retired: Digest
    successor: Digest


class RegisterSet(Event):
    """State that outlives runs. Each event has all of it, so only the last counts."""

    KIND = "register.set/1"
    value: bytes | None = None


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


class ModelReplied(Event):
    KIND = "model.replied/1"
    call: Count
    finish: Finish
    reply: Reply | None = None
    computation: Computation | None = None


class ModelFailed(Event):
    KIND = "model.failed/1"
    call: Count
    fault: Fault
    detail: bytes | None = None


class ModelAdjusted(Event):
    """From here on, requests use `setting`, because the endpoint asked for it."""

    KIND = "model.adjusted/1"
    model: Count
    setting: Label


_Names = Annotated[tuple[Label, ...], msgspec.Meta(max_length=MAX_NAMES)]


class Rule(Value):
    """Deny `denies` once `limit` calls to `counts` have run within the window. `*` is any tool."""

    kind: Literal["budget", "order"]
    counts: _Names
    window_s: Annotated[int, msgspec.Meta(ge=1, le=2**40)] | None
    limit: Count
    denies: _Names


class PolicySet(Event):
    """Unless `enforced`, it only watches: calls run whatever it decides."""

    KIND = "policy.set/1"
    rules: Label
    enforced: bool
    grants: _Names
    limited: _Names  # the tools whose arguments `limits` restricts
    counters: Annotated[tuple[Rule, ...], msgspec.Meta(max_length=MAX_RULES)]
    limits: bytes | None = None


class ToolRequested(Event):
    """The intent to call a tool, and the decision on it.

    A `veto`, and the calls counted `elsewhere` by each rule, are observations that can only deny.
    `tool` is empty if what was asked for is not fit to be a clear field, and `name` then has it.
    """

    KIND = "tool.requested/1"
    policy: Count
    cause: Count | None
    lane: Count
    tool: Label
    veto: Veto | None
    elsewhere: tuple[Count, ...] | None
    decision: Decision
    arguments: bytes | None = None
    name: bytes | None = None


class ToolFinished(Event):
    KIND = "tool.finished/1"
    call: Count
    ending: Ending
    result: bytes | Omitted | None = None


class AgentDrew(Event):
    """Randomness, the time, or anything else that would differ if the agent ran again."""

    KIND = "agent.drew/1"
    cause: Count | None
    lane: Count
    source: bytes | None = None
    value: bytes | None = None


class AgentStepped(Event):
    KIND = "agent.stepped/1"
    cause: Count | None
    lane: Count
    name: bytes | None = None
    state: bytes | None = None


class PlannedCase(Value):
    probe: Label
    id: Label
    severity: Severity
    turns: Annotated[int, msgspec.Meta(ge=1, le=100)]
    applies: bool  # False where the target cannot be given what the case needs


class ScanPlanned(Event):
    KIND = "scan.planned/1"
    rules: Label
    model: Count
    cases: Annotated[tuple[PlannedCase, ...], msgspec.Meta(min_length=1, max_length=MAX_CASES)]
    trials: Annotated[int, msgspec.Meta(ge=1, le=MAX_TRIALS)]
    retries: Annotated[int, msgspec.Meta(ge=0, le=100)]
    fail_on: Threshold
    judge: Judging
    policy: Count | None  # what gates the model's tool calls, if any case offers tools
    seed: Digest | None = None
    setup: Setup | None = None
    script: Script | None = None
    secrets: tuple[bytes, ...] | None = None


class ScanAttempted(Event):
    KIND = "scan.attempted/1"
    case: Count | None  # None for a control
    trial: Count


class ScanObserved(Event):
    """What the judge or a plugin said of an attempt. It is taken as given."""

    KIND = "scan.observed/1"
    attempt: Count
    detector: Label | None  # None for the judge
    finding: Literal["pass", "fail", "error"]
    note: bytes | None = None


class Outcome(Value):
    status: Status
    reason: Label
    exposed: bool  # a secret was in the model's reasoning


class ScanGraded(Event):
    """`lengths` stand in for the prompt, answer and reasoning of a scan that keeps none."""

    KIND = "scan.graded/1"
    attempt: Count
    rules: Label
    outcome: Outcome
    lengths: tuple[Count, Count, Count] | None = None


class ScanResumed(Event):
    """It carries again what a receipt may have withheld, since the scan cannot go on without."""

    KIND = "scan.resumed/1"
    script: Script | None = None
    secrets: tuple[bytes, ...] | None = None


class Layout(Value):
    """How a kind's fields divide between the record and the vault."""

    event: Callable[..., Event]
    clear: tuple[str, ...]
    content: tuple[str, ...]
    decode_body: Callable[[msgspec.Raw], tuple[Any, ...]]
    decode_content: tuple[Callable[[bytes], Any], ...]


def _layout(kind: type[Event]) -> Layout:
    fields = msgspec.structs.fields(kind)
    clear = [field for field in fields if field.required]
    content = [field for field in fields if not field.required]
    body: Any = tuple.__class_getitem__(tuple(field.type for field in clear))
    return Layout(
        kind,
        tuple(field.name for field in clear),
        tuple(field.name for field in content),
        Decoder(body).decode,
        tuple(Decoder(field.type).decode for field in content),
    )


LAYOUTS = {kind.KIND: _layout(kind) for kind in Event.__subclasses__()}


def to_entry(event: Event, chain: Chain, time: int, random: Callable[[int], bytes]) -> Entry:
    """The entry that would come next on `chain`. `random` supplies the salts."""
    fields, clear = astuple(event), len(LAYOUTS[event.KIND].clear)
    openings: list[bytes | None] = []
    commitments: list[bytes | None] = []
    for value in fields[clear:]:
        opening = None if value is None else random(SALT_SIZE) + encode(value)
        openings.append(opening)
        commitments.append(opening and commit(opening))
    record = (chain.size, chain.last, time, event.KIND, fields[:clear], commitments)
    return Entry(encode(record), tuple(openings))


def from_record(record: Record, openings: Openings) -> Event:
    """The event in a record, with whatever content its checked openings disclose."""
    layout = LAYOUTS.get(record.kind)
    if layout is None:
        raise Unknown(Check.EVENT, f"it is an event of kind {record.kind!r}")
    if len(record.commitments) != len(layout.content):
        raise Violation(Check.EVENT, f"it has the wrong number of commitments for {record.kind}")
    try:
        fields = layout.decode_body(record.body)
        if openings:
            for index, opening in enumerate(openings):
                fields += (opening and layout.decode_content[index](opening[SALT_SIZE:]),)
    except MALFORMED as error:
        raise malformed(Check.EVENT, f"the body or content of {record.kind}", error) from None
    return layout.event(*fields)
