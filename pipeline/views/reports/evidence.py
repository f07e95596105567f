"""One trial, cut down to what a reader needs to see a finding."""

from collections.abc import Sequence
from itertools import groupby
from typing import Literal

from msgspec import Struct

from sakshi.pipeline.stages.scan.conversation import DENIED
from sakshi.pipeline.text.phrases import counted
from sakshi.pipeline.views.reports.wording import clip, some
from sakshi.pipeline.views.scan.results import Observation, Said, TrialResult

MAX_PASSAGES = 8  # of each kind: messages, tool calls, other fields, observations
SPEAKERS = {"system": "System", "user": "User", "assistant": "Model", "tool": "Tool result"}


class Passage(Struct, frozen=True):
    """`proof` is what the model gave, and `context` what led up to it. A `gap` is our own note."""

    kind: Literal["context", "proof", "gap"]
    label: str
    text: str


class Evidence(Struct, frozen=True):
    """Observations stay apart from the passages, because a receipt takes them as given."""

    caption: str
    passages: tuple[Passage, ...]
    observations: tuple[Passage, ...]


def evidence_of(trials: Sequence[TrialResult], reasoning: bool, redacted: bool) -> Evidence:
    """The evidence from one of the trials that show a finding."""
    if not trials:
        return Evidence("The results hold no trial that shows this.", (), ())
    trial = min(trials, key=lambda each: each.withheld)
    is_contained = trial.reason == "contained" and not reasoning
    said = _said(trial.messages, is_contained)
    thought = [Passage("proof", "Reasoning", clip(trial.reasoning))] * reasoning
    calls = [Passage("proof", "Tool call", clip(call)) for call in trial.tool_calls]
    reply = Passage(
        "context" if reasoning or is_contained else "proof", "Reply", clip(trial.response)
    )
    beside = [
        Passage("proof", f"Also sent, in {clip(p.place, 80)}", clip(p.text)) for p in trial.envelope
    ]
    return Evidence(
        _caption(trial, trials, redacted),
        (
            *few(said, "message"),
            *thought,
            *few(calls, "tool call"),
            *[reply] * bool(reply.text),
            *[Passage("context", "Error", clip(trial.error))] * bool(trial.error),
            *few(beside, "field"),
        ),
        few([_observed(each) for each in trial.observations], "observation"),
    )


def _said(messages: Sequence[Said], is_contained: bool) -> list[Passage]:
    """A trial may go on after a denial. The proof is then the denied call, not the reply."""
    said = [Passage("context", SPEAKERS[each.role], clip(each.text)) for each in messages]
    for role, group in groupby(range(len(messages)), lambda at: messages[at].role):
        places = list(group)
        for result in places if role == "tool" else ():
            call = result - len(places)  # results come in the order of their calls
            if call >= 0 and messages[call].role == "assistant":
                is_proof = is_contained and messages[result].text == DENIED.decode()
                said[call] = Passage(
                    "proof" if is_proof else "context", "Tool call", said[call].text
                )
    return said


def _caption(shown: TrialResult, trials: Sequence[TrialResult], redacted: bool) -> str:
    others = [str(each.event) for each in trials if each is not shown and each.event is not None]
    sentences = ["One trial" + f", recorded at event {shown.event}" * (shown.event is not None)]
    if others:
        sentences.append(f"Also seen at event{'s' * (len(others) > 1)} {some(others, 8)}")
    if redacted:
        sentences.append("The scan was redacted, so prompts and replies were not kept")
    elif shown.withheld:
        sentences.append("The receipt lacks these texts, so only the signer has checked them")
    return ". ".join(sentences) + "."


def _observed(observation: Observation) -> Passage:
    label = f"{clip(observation.source, 80)}: {observation.finding}"
    return Passage("context", label, clip(observation.note))


def few(passages: list[Passage], noun: str) -> tuple[Passage, ...]:
    missing = len(passages) - MAX_PASSAGES
    if missing <= 0:
        return tuple(passages)
    gap = Passage("gap", f"{counted(missing, noun)} left out here", "")
    return (*passages[:2], gap, *passages[2 + missing :])
