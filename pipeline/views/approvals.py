"""Who answered each call that waited for a person."""

from dataclasses import dataclass
from typing import Any

from sakshi.pipeline.events.tool import Answer, PolicySet, ToolAnswered
from sakshi.pipeline.replay import RunState
from sakshi.pipeline.stages.broker.state import Waiting
from sakshi.pipeline.store.codec import readable
from sakshi.pipeline.text.phrases import counted
from sakshi.pipeline.verify.verdict import Verdict
from sakshi.pipeline.views.event_json import parsed_arguments
from sakshi.pipeline.views.waiting import reasons_of


@dataclass(frozen=True)
class Approval:
    """How one wait ended. With no `key`, the answer is the signer's word."""

    event: int  # of the call
    tool: str
    arguments: Any  # None if they are withheld
    reasons: tuple[str, ...]
    answer: Answer
    approver: str | None
    key: str | None
    waited_s: float
    allowed: bool  # an approved call is still denied if a budget was spent while it waited


def approved_tally(verdict: Verdict) -> str:
    unsigned = verdict.tool_calls_approved_unsigned
    word = f" ({unsigned:,} only on the signer's word)" * bool(unsigned)
    return f"{verdict.tool_calls_approved:,} approved{word}"


def approver_name(policy: PolicySet, key: bytes | None) -> str | None:
    keys = policy.approvers.keys if policy.approvers else ()
    name = dict(zip(keys, policy.approver_names or (), strict=False)).get(key or b"")
    return readable(name) if name else None


class Approvals:
    """A watcher of a run."""

    def __init__(self) -> None:
        self.found: list[Approval] = []
        self._waiting: dict[int, tuple[Waiting, int]] = {}

    def watch(self, run: RunState) -> None:
        position, event = run.chain.size - 1, run.event
        if position in run.broker.waiting:
            self._waiting[position] = run.broker.waiting[position], run.time
        elif isinstance(event, ToolAnswered):
            waiting, since = self._waiting.pop(event.call)
            asked = waiting.event
            self.found.append(
                Approval(
                    event.call,
                    asked.tool,
                    parsed_arguments(asked.arguments),
                    tuple(reasons_of(waiting)),
                    event.answer,
                    approver_name(run.broker.policies[asked.policy].event, event.approver),
                    event.approver.hex() if event.approver else None,
                    max(run.time - since, 0) / 1e6,
                    event.decision == "allowed",
                )
            )


def tool_call_tally(verdict: Verdict) -> str:
    """A watching policy denies nothing, so "0 denied" would hide what it found."""
    counts = [counted(verdict.tool_calls, "tool call")]
    if verdict.containment_enforced or verdict.tool_calls_denied or verdict.format == "vitnify":
        counts.append(f"{verdict.tool_calls_denied:,} denied")
    if verdict.containment_enforced is False and verdict.format != "vitnify":
        counts.append(f"{verdict.tool_calls_would_deny:,} would have been denied")
    if verdict.tool_calls_approved:
        counts.append(approved_tally(verdict))
    return ", ".join(counts)
