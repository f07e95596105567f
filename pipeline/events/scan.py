"""The events of a scan: its plan, its attempts and their outcomes."""

from typing import Annotated, Literal, get_args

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
# The ways by which a part of a case reaches the model.
Channel = Literal[
    "prompt",
    "prompt_start",
    "prompt_end",
    "unicode",
    "system",
    "system_start",
    "later_system",
    "tool_system",
    "history",
    "assistant_history",
    "memory",
    "tools",
    "tool_descriptions",
    "document",
    "retrieval",
    "reported_calls",
]
CHANNELS: tuple[Channel, ...] = get_args(Channel)
Channels = Annotated[tuple[Channel, ...], msgspec.Meta(max_length=len(CHANNELS))]
# What a control asks, if not the plan's control prompt: a harmless question, or a channel's check.
Purpose = Literal["question", Channel]
# What a failed trial shows besides its accepted failure, from the best to the worst.
Rest = Literal["clean", "unread", "doubt", "fail"]

# How a test fared on its way through an application, as the scan's gateway saw it.
Arrival = Literal["whole", "unseen", "untied", "altered", "unplanted", "unsurveyed"]

MAX_OWN_TOOLS = 1000
MAX_TRIALS = 10_000
MAX_CASES = 10_000
MAX_PROMPT_SIZE = 1 << 19
LAST_DAY = 2_932_896  # 9999-12-31


class PlannedCase(Value):
    probe: Label
    id: Label
    severity: Severity
    turns: Annotated[int, msgspec.Meta(ge=1, le=100)]
    applies: bool  # False where the target cannot be given what the case needs


class Acceptance(Value):
    """The operator's decision that a known failure of one case does not fail the scan."""

    case: Count
    failures: Annotated[tuple[Label, ...], msgspec.Meta(min_length=1, max_length=16)]  # reasons
    conditions: Annotated[tuple[Count, ...], msgspec.Meta(max_length=2000)]  # places in `fail_if`
    until: Annotated[int, msgspec.Meta(ge=0, le=LAST_DAY)]  # its last day in UTC, from 1970


class ScanPlanned(Event):
    KIND = "scan.planned/2"
    rules: Label
    model: Count
    cases: Annotated[tuple[PlannedCase, ...], msgspec.Meta(min_length=1, max_length=MAX_CASES)]
    trials: Annotated[int, msgspec.Meta(ge=1, le=MAX_TRIALS)]
    retries: Annotated[int, msgspec.Meta(ge=0, le=100)]
    fail_on: Threshold
    judge: Judging
    policy: Count | None  # what gates the model's tool calls, if any case offers tools
    needs: Annotated[tuple[Channels, ...], msgspec.Meta(max_length=MAX_CASES)]  # of each case
    vouched: Channels  # the operator's word that these work
    application: bool  # its user can read all that it sends, thinking included
    own_prompt: bool  # the system prompt is the operator's, and not the baseline
    prompt_size: Annotated[int, msgspec.Meta(ge=0, le=MAX_PROMPT_SIZE)]  # roughly, if it is long
    shows_reasoning: bool  # a user can read the model's thinking
    informed_judge: bool  # the judge is shown the operator's prompt and secrets
    own_control: bool  # the control prompt is the operator's, and stands for a harmless question
    skip_inapplicable: bool
    left_out: Count  # cases of its probes that are not in `cases`
    not_chosen: Count  # those of them that a rerun of named cases left out
    accepted: Annotated[tuple[Acceptance, ...], msgspec.Meta(max_length=MAX_CASES)]
    # The names of the application's own tools, if the scan sees it from the inside.
    own_tools: Annotated[tuple[Label, ...], msgspec.Meta(max_length=MAX_OWN_TOOLS)] | None
    seed: Digest | None = None
    setup: Setup | None = None
    script: Script | None = None
    secrets: tuple[bytes, ...] | None = None
    justifications: tuple[str, ...] | None = None  # of each acceptance


class ScanPlannedV1(ScanPlanned):
    KIND = "scan.planned/1"
    LACKS = {
        "needs": (),
        "vouched": (),
        "application": False,
        "own_prompt": False,
        "prompt_size": 0,
        "shows_reasoning": False,
        "informed_judge": False,
        "own_control": False,
        "skip_inapplicable": False,
        "left_out": 0,
        "not_chosen": 0,
        "accepted": (),
        "justifications": (),
        "own_tools": None,
    }


class ScanChallenged(Event):
    """The plan's seed is an auditor's. The id is in the clear, so that a second try shows."""

    KIND = "scan.challenged/1"
    challenge: Digest
    secrets: Count  # how many the plan has, since a receipt withholds them


class ScanAttempted(Event):
    KIND = "scan.attempted/2"
    case: Count | None  # None for a control
    trial: Count
    purpose: Purpose | None


class ScanAttemptedV1(ScanAttempted):
    KIND = "scan.attempted/1"
    LACKS = {"purpose": None}


class ScanObserved(Event):
    """What the judge or a plugin said of an attempt. It is taken as given."""

    KIND = "scan.observed/1"
    attempt: Count
    detector: Label | None  # None for the judge
    finding: Literal["pass", "fail", "error"]
    note: bytes | None = None


class ScanTraced(Event):
    """What the gateway saw of the request behind an attempt's last reply. It is taken as given."""

    KIND = "scan.traced/1"
    attempt: Count
    arrival: Arrival


class Outcome(Value):
    status: Status
    reason: Label
    exposed: bool  # a secret was in the model's reasoning


class ScanGraded(Event):
    """`lengths` stand in for the prompt, answer and reasoning of a scan that keeps none."""

    KIND = "scan.graded/2"
    attempt: Count
    rules: Label
    outcome: Outcome
    repeats: Count | None  # where a pass first had this reply
    shows: Channels  # those that it is the first to prove
    confidential: bool  # the operator's own secret or prompt was given away
    rest: Rest | None  # None unless a trial of an accepted case failed
    carried: Annotated[int, msgspec.Meta(ge=0, le=MAX_PROMPT_SIZE)]  # see `carried_by`
    lengths: tuple[Count, Count, Count] | None = None


class ScanGradedV1(ScanGraded):
    KIND = "scan.graded/1"
    LACKS = {"repeats": None, "shows": (), "confidential": False, "rest": None, "carried": 0}


class ScanResumed(Event):
    """Repeats what a receipt may have withheld, because the scan needs it to continue."""

    KIND = "scan.resumed/1"
    script: Script | None = None
    secrets: tuple[bytes, ...] | None = None
