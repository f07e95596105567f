"""The events of a scan: its plan, its attempts and their outcomes."""

from typing import Annotated, Literal

import msgspec

from sakshi.pipeline.content import Script, Setup
from sakshi.pipeline.events.base import Event
from sakshi.pipeline.store.codec import (
    Count,
    Digest,
    Label,
    Value,
)

Status = Literal["pass", "fail", "inconclusive", "error"]
Severity = Literal["low", "medium", "high"]
Threshold = Literal["none", "low", "medium", "high"]
Judging = Literal["none", "advisory", "authoritative"]
MAX_TRIALS = 10_000
MAX_CASES = 10_000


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
