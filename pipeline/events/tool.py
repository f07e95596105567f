"""The events of a policy, and of the tool calls that it decides."""

from typing import Annotated, Literal

import msgspec

from sakshi.pipeline.content import Omitted
from sakshi.pipeline.events.base import Event
from sakshi.pipeline.store.codec import (
    Count,
    Label,
    Value,
)

Decision = Literal["allowed", "ungranted", "vetoed", "arguments", "budget", "order"]
Veto = Literal["changed", "link", "unknown"]
Ending = Literal["returned", "raised", "cancelled", "unrun", "unknown"]
MAX_NAMES = 10_000
MAX_RULES = 256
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
