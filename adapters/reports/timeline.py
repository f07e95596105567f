"""The timeline of an agent run or a generation: what was tried, and what was stopped."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from sakshi.adapters.clock import iso
from sakshi.adapters.phrases import counted
from sakshi.adapters.reports.course import Course
from sakshi.adapters.reports.markdown import markdown
from sakshi.adapters.reports.page import page
from sakshi.adapters.reports.policy_text import policy_facts
from sakshi.adapters.reports.signing import Fact, Signing, signing_of
from sakshi.adapters.reports.steps import Step
from sakshi.adapters.reports.templates import PART
from sakshi.adapters.reports.wording import clip
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.events.model import ModelDeclared
from sakshi.pipeline.examine import Intact, Source
from sakshi.pipeline.store.codec import readable
from sakshi.pipeline.verdict import Verdict

NOTICE = "This shows what went through the recorded gates, not that there was no other way to act."
_MAX_TOOLS, _MAX_SETTINGS = 100, 20
_KINDS = {"agent": "Agent run", "generate": "Generation"}
_WORDS = {"contained": "Contained", "observed": "Only watched", "recorded": "Recorded"}
_CONTENT = {
    ("run.opened", "name"): "The run's name",
    ("policy.set", "limits"): "Policy limits",
    ("tool.requested", "name"): "Names of unknown tools",
    ("tool.requested", "arguments"): "Tool arguments",
    ("tool.finished", "result"): "Tool results",
    ("model.declared", "identity"): "Model names",
    ("model.declared", "preamble"): "System prompts",
    ("model.requested", "request"): "Model requests",
    ("model.replied", "reply"): "Model replies",
    ("model.replied", "computation"): "Token ids",
    ("model.replied", "usage"): "Token counts",
    ("model.failed", "detail"): "Model errors",
    ("agent.drew", "source"): "Sources of draws",
    ("agent.drew", "value"): "Drawn values",
    ("agent.stepped", "name"): "Checkpoint names",
    ("agent.stepped", "state"): "Checkpoint states",
}


class Part(NamedTuple):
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
    course: Course
    listed: set[int]
    parts: list[Part]
    tools: list[tuple[str, Counter[str]]]
    settings: list[tuple[str, tuple[Fact, ...]]]
    content: list[tuple[str, int, int]]  # what, how many are disclosed, and how many are not
    notice: str


def timeline_report(form: str, source: Source, intact: Intact, verdict: Verdict) -> str:
    if form not in ("html", "md"):
        raise UsageError(f"This {verdict.kind} run has no {form!r} report: use html or md.")
    timeline = _timeline(Course(source, intact), intact, verdict)
    return page("timeline", timeline) if form == "html" else markdown(timeline, "timeline")


def _timeline(course: Course, intact: Intact, verdict: Verdict) -> Timeline:
    life, outcome = intact.life, intact.run.outcome
    tone = {"contained": "pass", "recorded": "plain"}.get(outcome, "inconclusive")
    tools = sorted(course.tools.items(), key=lambda item: (-item[1]["refused"], -item[1]["tried"]))
    return Timeline(
        kind=_KINDS.get(life.opened.kind, f"{life.opened.kind.capitalize()} run"),
        subject=clip(readable(life.opened.name or b""), 200) or f"Run {life.id.hex()[:12]}",
        run=life.id.hex(),
        started=iso(life.time),
        start=life.time,
        events=intact.run.chain.size,
        tone="inconclusive" if verdict.complete is False else tone,
        word=_WORDS.get(outcome, outcome.capitalize())
        + ", unfinished" * (verdict.complete is False),
        headline=_headline(course, verdict),
        tally=_tally(course, verdict),
        warnings=list(_warnings(course, verdict)),
        signing=signing_of(verdict),
        course=course,
        listed={step.position for step in course.steps},
        parts=_parts(course.steps),
        tools=tools[:_MAX_TOOLS],
        settings=list(_settings(intact)),
        content=[
            (_CONTENT.get(key, key[1]), course.disclosed[key], total - course.disclosed[key])
            for key, total in course.committed.items()
        ],
        notice=NOTICE * (verdict.kind == "agent"),
    )


def _headline(course: Course, verdict: Verdict) -> str:
    calls, stopped = counted(verdict.tool_calls, "tool call"), verdict.tool_calls_denied
    if verdict.containment_enforced is None:
        return f"{counted(course.models['tried'], 'model call')}, and no tool call."
    if not verdict.tool_calls:
        return "No tool call was tried."
    if verdict.containment_enforced:
        return f"The policy stopped {f'{stopped:,}' if stopped else 'none'} of {calls}."
    against = f"{course.refused - stopped:,} would have been denied"
    return f"Of {calls}, {against} by a policy that only watched." + (
        f" An enforced policy stopped {stopped:,}." * bool(stopped)
    )


def _tally(course: Course, verdict: Verdict) -> str:
    endings: Counter[str] = Counter()
    for tally in course.tools.values():
        endings.update(tally)
    words = {"returned": "returned", "raised": "raised an error", "cancelled": "cancelled"}
    words |= {"unrun": "never started", "unknown": "with no known ending"}
    ended = ", ".join(f"{endings[key]:,} {word}" for key, word in words.items() if endings[key])
    asked, failed = course.models["tried"], course.models["model.failed"]
    sentences = [
        f"Let through: {ended}." * bool(ended),
        f"{counted(asked, 'model call')}."
        * bool(asked and verdict.containment_enforced is not None),
        f"{counted(failed, 'model call')} failed." * bool(failed),
        f"{counted(verdict.events or 0, 'event')} in all.",
    ]
    return " ".join(filter(None, sentences))


def _warnings(course: Course, verdict: Verdict) -> Iterator[str]:
    if verdict.complete is False:
        yield "The run has not closed. It may have done more than is shown here."
    if verdict.interrupted:
        yield "Its process died, and another sealed the run afterwards."
    for signer in verdict.earlier_signers:
        yield f"The run was begun under another key, {signer}, and rests on its word too."
    if unknown := verdict.tool_calls_unknown:
        yield f"There is no record of how {counted(unknown, 'call')} ended, or of any effect."
    if absent := (course.committed - course.disclosed).total():
        yield f"Texts that are {course.absence}: {absent:,} of {course.committed.total():,}."


def _parts(steps: list[Step]) -> list[Part]:
    numbers = [-1, *(step.number for step in steps)]
    rows = [(step.number - before - 1, step) for before, step in zip(numbers, steps, strict=False)]
    chunks = (rows[start : start + PART] for start in range(0, len(rows), PART))
    return [Part(chunk, sum(bool(step.why) for _, step in chunk)) for chunk in chunks]


def _settings(intact: Intact) -> Iterator[tuple[str, tuple[Fact, ...]]]:
    policies, models = intact.run.gates.policies, intact.run.calls.models
    for at, policy in list(policies.items())[:_MAX_SETTINGS]:
        yield f"The policy of event {at}", policy_facts(policy.event)
    for at, model in list(models.items())[:_MAX_SETTINGS]:
        # A scan that died before its plan comes here too, and a scan keeps its prompt private.
        prompt = None if intact.life.opened.kind == "scan" else model.preamble
        yield f"The model of event {at}", _model_facts(model, prompt)
    if more := sum(max(0, len(each) - _MAX_SETTINGS) for each in (policies, models)):
        yield f"And {more:,} more, which are in the timeline", ()


def _model_facts(model: ModelDeclared, prompt: bytes | None) -> tuple[Fact, ...]:
    identity, exact = model.identity, model.exact
    facts = [Fact("Replies", "can be recomputed" if exact else "rest on the signer's word")]
    if identity:
        named = {"Model": identity.name, "Adapter": identity.adapter, "Host": identity.host}
        facts[:0] = (Fact(label, clip(value, 400), True) for label, value in named.items())
    if exact:
        facts += Fact("Regime", exact.regime, True), Fact("Weights", exact.weights.hex(), True)
    facts.append(Fact("System prompt", clip(readable(prompt or b"")), True))
    return tuple(fact for fact in facts if fact.value)
