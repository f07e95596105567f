"""Checks on the course of a session's thoughts: whether they move, settle, or turn unannounced."""

from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from sakshi.adapters.reason.conflict import conflict, signs
from sakshi.adapters.reason.lexicon import gist
from sakshi.adapters.reason.statements import parse
from sakshi.adapters.reason.view import Reply, View, clipped
from sakshi.adapters.reason.words import overlap
from sakshi.pipeline.events.reason import Expected, Observed, Thought
from sakshi.pipeline.store.codec import readable

WINDOW = 3
_REPEATS = 0.6  # this share of a thought's words were in one of those just before
_SAME_CONCLUSION = 0.5


class Drift(NamedTuple):
    expectation: int
    against: int
    reason: str
    acknowledged: bool  # its outcome is on record, or its thought was revised or superseded


def conclusions(view: View) -> list[tuple[int, str]]:
    thoughts = view.graph.all(Thought)
    return [
        (at, readable(t.conclusion)) for at, t in thoughts if t.conclusion and view.graph.sound(at)
    ]


def stability(view: View) -> Reply:
    drawn = conclusions(view)
    same = [_agree(one, other) for (_, one), (_, other) in pairwise(drawn)]
    enough = len(drawn) >= WINDOW
    stable = enough and all(same[1 - WINDOW :])
    return {
        "status": "converged" if stable else "shifting" if enough else "too_few_conclusions",
        "stable": stable,
        "conclusions": len(drawn),
        "changes": same.count(False),
        "latest": [{"id": view.id(at), "text": clipped(text)} for at, text in drawn[-WINDOW:]],
    }


def stagnation(view: View) -> Reply:
    recent = [at for at, thought in view.graph.last(Thought, WINDOW) if thought.text]
    gists = [gist(view.text(at)) for at in recent]
    repeats = [
        max(len(words & earlier) for earlier in gists[:index]) / max(1, len(words))
        for index, words in enumerate(gists)
        if index
    ]
    return {
        "stagnant": len(recent) == WINDOW and min(repeats) >= _REPEATS,
        "similarity": round(fmean(repeats or [0]), 2),
        "thoughtIds": view.ids(recent),
    }


def drifts(view: View) -> list[Drift]:
    """Expectations that their outcome, or failing that the latest conclusion, went against."""
    graph, found = view.graph, []
    latest = conclusions(view)[-1:]
    revised = {thought.revises for _, thought in graph.all(Thought)}
    for at, expected in graph.all(Expected):
        if (outcome := graph.outcomes.get(at)) is not None:
            held = graph.at(outcome, Observed).held
            reason = "It was recorded as not holding." if held is False else None
            if held is None:
                reason = _divergence(expected, view.text(outcome))
            found += [Drift(at, outcome, reason, True)] if reason else []
            continue
        for thought, conclusion in latest:
            if thought >= expected.thought and (reason := _divergence(expected, conclusion)):
                owned = expected.thought in revised or graph.fallen(expected.thought)
                found.append(Drift(at, thought, reason, owned))
    return found


def _divergence(expected: Expected, text: str) -> str | None:
    if expected.text is None:
        return None
    said, falsifier = parse(text), parse(readable(expected.falsifier or b""))
    if sign := max(signs(parse(readable(expected.text)), said), default=None):
        return sign.reason
    seen = len(falsifier.subject & said.subject) > 0.6 * len(falsifier.subject)
    if seen and not any(signs(falsifier, said)):
        return "It resembles the observation that was to falsify the expectation."
    return None


def _agree(one: str, other: str) -> bool:
    opposed = conflict(parse(one), parse(other)).kind != "shared_words"
    return not opposed and overlap(gist(one), gist(other)) >= _SAME_CONCLUSION
