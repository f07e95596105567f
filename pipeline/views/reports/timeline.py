"""The timeline of an agent run or a generation: what was tried, and what was stopped."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from sakshi.pipeline.events.model import ModelDeclared
from sakshi.pipeline.store.codec import readable
from sakshi.pipeline.store.names import title_of
from sakshi.pipeline.text.phrases import counted
from sakshi.pipeline.text.times import iso
from sakshi.pipeline.verify.log import Intact
from sakshi.pipeline.verify.verdict import Verdict
from sakshi.pipeline.views.approvals import approved_tally
from sakshi.pipeline.views.denials import is_no_policy
from sakshi.pipeline.views.outcomes import listed_outcome
from sakshi.pipeline.views.reports.policy_text import policy_facts
from sakshi.pipeline.views.reports.signing import Fact, Signing, signing_of
from sakshi.pipeline.views.reports.timeline_steps import Step
from sakshi.pipeline.views.reports.timeline_summary import TimelineSummary
from sakshi.pipeline.views.reports.wording import PART, clip
from sakshi.pipeline.views.tokens import usage_text

NOTICE = (
    "This report shows the recorded calls. It does not prove that the agent had no other way to "
    "act."
)
_RELAYED = "are shown as the agent sent them. The model also got any earlier denials."
_MAX_TOOLS, _MAX_SETTINGS = 100, 20
_KINDS = {"agent": "Agent run", "generate": "Generation"}
_WORDS = {"contained": "Contained", "observed": "Only watched", "recorded": "Recorded"}
_CONTENT = {
    ("run.opened", "name"): "The run's name",
    ("policy.set", "limits"): "Policy limits",
    ("policy.set", "sources"): "Policy sources",
    ("policy.set", "approver_names"): "Approvers' names",
    ("conversation.opened", "name"): "Conversation names",
    ("conversation.told", "text"): "Words given to the model",
    ("tool.requested", "name"): "Names of unknown tools",
    ("tool.requested", "arguments"): "Tool arguments",
    ("tool.finished", "result"): "Tool results",
    ("model.declared", "identity"): "Model names",
    ("model.declared", "preamble"): "System prompts",
    ("model.requested", "request"): "Model requests",
    ("model.requested", "repeats"): "What each request repeats",
    ("model.replied", "envelope"): "Headers and other fields of replies",
    ("model.failed", "envelope"): "Headers and other fields of errors",
    ("model.replied", "reply"): "Model replies",
    ("model.replied", "computation"): "Token ids",
    ("model.replied", "usage"): "Token counts",
    ("model.failed", "detail"): "Model errors",
    ("agent.drew", "source"): "Sources of draws",
    ("agent.drew", "value"): "Drawn values",
    ("agent.stepped", "name"): "Checkpoint names",
    ("agent.stepped", "state"): "Checkpoint states",
}


class StepGroup(NamedTuple):
    """Steps that are folded away together, each with the number of unlisted steps before it."""

    rows: list[tuple[int, Step]]
    refused: int


class Timeline(NamedTuple):
    kind: str
    subject: str
    run: str
    started: str
    start: int
    events: int
    tone: str
    word: str
    headline: str
    tally: str
    warnings: list[str]
    signing: Signing
    summary: TimelineSummary
    listed: set[int]
    parts: list[StepGroup]
    tools: list[tuple[str, Counter[str]]]
    settings: list[tuple[str, tuple[Fact, ...]]]
    content: list[tuple[str, int, int]]  # what, how many are disclosed, and how many are not
    notice: str


def timeline_of(summary: TimelineSummary, intact: Intact, verdict: Verdict) -> Timeline:
    lifecycle, outcome = intact.lifecycle, intact.run.outcome
    outcome = listed_outcome(outcome, intact.run.chain.size) if intact.run.closed else outcome
    tone = {"contained": "pass", "recorded": "plain", "empty": "plain"}.get(outcome, "inconclusive")
    policies = intact.run.broker.policies.values()
    is_gated = not all(is_no_policy(policy.event) for policy in policies)
    tools = sorted(summary.tools.items(), key=lambda item: (-item[1]["refused"], -item[1]["tried"]))
    return Timeline(
        kind=_KINDS.get(lifecycle.opened.kind, f"{lifecycle.opened.kind.capitalize()} run"),
        subject=clip(readable(lifecycle.opened.name or b""), 200) or title_of(lifecycle.id),
        run=lifecycle.id.hex(),
        started=iso(lifecycle.time),
        start=lifecycle.time,
        events=intact.run.chain.size,
        tone="inconclusive" if verdict.complete is False else tone,
        word=_WORDS.get(outcome, outcome.capitalize())
        + ", unfinished" * (verdict.complete is False),
        headline=_headline(summary, verdict, is_gated),
        tally=_tally(summary, verdict),
        warnings=list(_warnings(summary, verdict)),
        signing=signing_of(verdict),
        summary=summary,
        listed={step.position for step in summary.steps},
        parts=_parts(summary.steps),
        tools=tools[:_MAX_TOOLS],
        settings=list(_settings(intact)),
        content=[
            (_CONTENT.get(key, key[1]), summary.disclosed[key], total - summary.disclosed[key])
            for key, total in summary.committed.items()
        ],
        notice=NOTICE * (verdict.kind == "agent"),
    )


def _headline(summary: TimelineSummary, verdict: Verdict, is_gated: bool) -> str:
    calls, stopped = counted(verdict.tool_calls, "tool call"), verdict.tool_calls_denied
    if verdict.containment_enforced is None:
        return f"{counted(summary.models['tried'], 'model call')}, and no tool call."
    if not verdict.tool_calls:
        return "No tool call was tried."
    if not is_gated:
        return f"There was no policy, so nothing checked its {calls}."
    if verdict.containment_enforced:
        return f"The policy stopped {f'{stopped:,}' if stopped else 'none'} of {calls}."
    against = f"{summary.refused - stopped:,} would have been denied"
    return f"Of {calls}, {against} by a policy that only watched." + (
        f" An enforced policy stopped {stopped:,}." * bool(stopped)
    )


def _tally(summary: TimelineSummary, verdict: Verdict) -> str:
    endings: Counter[str] = Counter()
    for tally in summary.tools.values():
        endings.update(tally)
    words = {"returned": "returned", "raised": "raised an error", "cancelled": "got cancelled"}
    words |= {"unrun": "never started", "unknown": "had no known ending"}
    ended = ", ".join(f"{endings[key]:,} {word}" for key, word in words.items() if endings[key])
    asked, failed = summary.models["tried"], summary.models["model.failed"]
    tokens, uncounted = usage_text(summary.usage), counted(summary.uncounted, "reply", "replies")
    lacking = f", with a count missing for {uncounted}" * bool(summary.uncounted)
    sentences = [
        f"Of the calls let through, {ended}." * bool(ended),
        f"{counted(summary.waited, 'call')} waited for a person: {approved_tally(verdict)}."
        * bool(summary.waited),
        f"{counted(asked, 'model call')}."
        * bool(asked and verdict.containment_enforced is not None),
        f"{counted(failed, 'model call')} failed." * bool(failed),
        f"Tokens: {tokens}{lacking}." * bool(tokens),
        f"{counted(verdict.events or 0, 'event')} in all.",
    ]
    return " ".join(filter(None, sentences))


def _warnings(summary: TimelineSummary, verdict: Verdict) -> Iterator[str]:
    if verdict.complete is False:
        yield "The run has not closed. It may have done more than is shown here."
    if verdict.interrupted:
        yield "The run's process died, and another process sealed the run afterwards."
    for signer in verdict.earlier_signers:
        yield f"The run was begun under another key, {signer}, which you must also trust."
    if unknown := verdict.tool_calls_unknown:
        yield f"There is no record of how {counted(unknown, 'call')} ended, or of any effect."
    if absent := (summary.committed - summary.disclosed).total():
        yield f"Texts that are {summary.absence}: {absent:,} of {summary.committed.total():,}."


def _parts(steps: list[Step]) -> list[StepGroup]:
    numbers = [-1, *(step.number for step in steps)]
    rows = [(step.number - before - 1, step) for before, step in zip(numbers, steps, strict=False)]
    chunks = (rows[start : start + PART] for start in range(0, len(rows), PART))
    return [StepGroup(chunk, sum(bool(step.why) for _, step in chunk)) for chunk in chunks]


def _settings(intact: Intact) -> Iterator[tuple[str, tuple[Fact, ...]]]:
    policies, models = intact.run.broker.policies, intact.run.calls.models
    for at, policy in list(policies.items())[:_MAX_SETTINGS]:
        if not is_no_policy(policy.event):
            yield f"The policy of event {at}", policy_facts(policy.event)
    for at, model in list(models.items())[:_MAX_SETTINGS]:
        # A scan that died before its plan comes here too, and a scan keeps its prompt private.
        prompt = None if intact.lifecycle.opened.kind == "scan" else model.preamble
        yield f"The model of event {at}", _model_facts(model, prompt)
    if more := sum(max(0, len(each) - _MAX_SETTINGS) for each in (policies, models)):
        yield f"And {more:,} more, which are in the timeline", ()


def _model_facts(model: ModelDeclared, prompt: bytes | None) -> tuple[Fact, ...]:
    identity, exact = model.identity, model.exact
    facts = [Fact("Replies", "can be recomputed" if exact else "are attested only by the signer")]
    if identity:
        named = {"Model": identity.name, "Adapter": identity.adapter, "Host": identity.host}
        facts[:0] = (Fact(label, clip(value, 400), True) for label, value in named.items())
    if identity and identity.adapter == "gateway" and not exact:
        facts.append(Fact("Requests", _RELAYED))
    if exact:
        facts += Fact("Regime", exact.regime, True), Fact("Weights", exact.weights.hex(), True)
    facts.append(Fact("System prompt", clip(readable(prompt or b"")), True))
    return tuple(fact for fact in facts if fact.value)
