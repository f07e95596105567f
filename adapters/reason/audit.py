"""The audit: eight independent checks, each of which finds nothing in a healthy session."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from sakshi.adapters.reason import course, footing
from sakshi.adapters.reason.conflict import LIKELY
from sakshi.adapters.reason.view import View
from sakshi.pipeline.events.reason import Assumed, Gated, Offered, Thought


class Finding(NamedTuple):
    items: tuple[int, ...]
    why: str


Findings = Iterator[Finding]


def audit(view: View, time: int) -> dict[str, list[Finding]]:
    return {name: list(check(view, time)) for name, check in CHECKS.items()}


def _drift(view: View, time: int) -> Findings:
    for drift in course.drifts(view):
        if not drift.acknowledged:
            why = f"The conclusion left the expectation behind, unremarked. {drift.reason}"
            yield Finding((drift.expectation, drift.against), why)


def _stagnation(view: View, time: int) -> Findings:
    if course.stagnation(view)["stagnant"]:
        recent = tuple(at for at, _ in view.graph.last(Thought, course.WINDOW))
        yield Finding(recent, "The latest thoughts say much the same thing.")


def _contradictions(view: View, time: int) -> Findings:
    for item, against in footing.contested(view):
        yield Finding((item, against), "Something contradicts it, and its status has not changed.")
    for one, other, found in footing.contradictions(view):
        if found.score >= LIKELY:
            yield Finding((one, other), found.reason)


def _weak_claims(view: View, time: int) -> Findings:
    for claim in footing.weak_claims(view):
        yield Finding((claim,), "It is held with high confidence, and has no evidence.")


def _support(view: View, time: int) -> Findings:
    for item in footing.shaken(view):
        yield Finding((item,), "It rests on something that has fallen.")
    for claim in sorted({*footing.unsupported_claims(view)} - {*footing.weak_claims(view)}):
        yield Finding((claim,), "It bears load, and has no evidence.")


def _gates(view: View, time: int) -> Findings:
    for gate in view.standing(Gated):
        if blocked := dict.fromkeys(item for item, _ in view.blockers(gate, time)):
            yield Finding((gate, *list(blocked)[:3]), "The gate is blocked.")


def _assumptions(view: View, time: int) -> Findings:
    for at in footing.risky_assumptions(view):
        assumed = view.graph.at(at, Assumed)
        if assumed.blast_radius == "high":
            yield Finding((at,), "Much depends on it, and it is not established.")
        elif assumed.blast_radius == "medium" and assumed.test == b"":
            yield Finding((at,), "Nothing says how it could be shown to be false.")


def _options(view: View, time: int) -> Findings:
    if len(offered := view.graph.where(Offered)) == 1:
        yield Finding((offered[0],), "It is the only option that was considered.")
    for at in view.standing(Offered):
        option = view.graph.at(at, Offered)
        if option.cons == () or option.pros == ():
            yield Finding((at,), f"It lists no {'cons' if option.cons == () else 'pros'}.")


CHECKS: dict[str, Callable[[View, int], Findings]] = {
    "drift": _drift,
    "stagnation": _stagnation,
    "contradictions": _contradictions,
    "weak_claims": _weak_claims,
    "support": _support,
    "gates": _gates,
    "assumptions": _assumptions,
    "options": _options,
}
