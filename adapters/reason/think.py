"""`viveka_think`: record a thought, and hand back a lens's prompt."""

from collections.abc import Sequence

from sakshi.adapters.reason.draft import Draft
from sakshi.adapters.reason.lenses_and_ladder import LENS_CUES, LENSES
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.events.reason import Expected, Level, Observed, Recalled, Thought
from sakshi.pipeline.stages.reason.confidence import WAYS_FOR_HIGH, distinct_ways, granted
from sakshi.pipeline.stages.reason.rules import RULES
from sakshi.pipeline.stages.reason.step import ITEMS
from sakshi.pipeline.store.codec import opaque
from sakshi.pipeline.views.reason.lenses import detect
from sakshi.pipeline.views.reason.session import ToolOutput, filled, parse_id
from sakshi.pipeline.views.reason.words import stems


def think(
    draft: Draft,
    *,
    thought: str,
    thought_number: int,
    total_thoughts: int,
    next_thought_needed: bool,
    lens: str | None = None,
    confidence: Level | None = None,
    failure_modes: Sequence[str] = (),
    running_conclusion: str = "",
    expectation: str = "",
    falsifying_observation: str = "",
    outcome: str = "",
    outcome_of: str | None = None,
    expectation_held: bool | None = None,
    revises: str | None = None,
    supersedes: str | None = None,
    supersede_reason: str = "",
    branch_from: str | None = None,
    branch_id: str = "",
    addresses: Sequence[str] = (),
    related_to: Sequence[str] = (),
) -> ToolOutput:
    moves = {"revises": revises, "supersedes": supersedes, "branchFrom": branch_from}
    revised, superseded, forked = (
        None if named is None else draft.find(named, field, ["thought"])
        for field, named in moves.items()
    )
    if supersede_reason and supersedes is None:
        raise UsageError("supersedeReason needs supersedes: the thought that this one replaces.")
    addressed = [draft.find(named, "addresses", ITEMS) for named in addresses]
    settles = bool(outcome or outcome_of or expectation_held is not None)
    settled = _open_expectation(draft, outcome_of) if settles else None
    joined = draft.join(thought)
    related = [_related(draft, named) for named in related_to]

    detected = None
    if lens is None:
        lens, detected = detect(stems(thought), LENS_CUES)
    modes = tuple(map(opaque, failure_modes))
    ways = distinct_ways(modes)
    kept = granted(confidence, ways)
    total = max(total_thoughts, thought_number)
    recorded = Thought(
        rules=RULES,
        joined=joined,
        number=thought_number,
        total=total,
        more=next_thought_needed,
        revises=revised,
        supersedes=superseded,
        branches_from=forked,
        asked=confidence,
        ways=ways,
        confidence=kept,
        text=opaque(thought),
        lens=lens,
        detected=detected,
        conclusion=opaque(running_conclusion) or None,
        failure_modes=modes if modes or confidence == "high" else None,
        branch=opaque(branch_id) or None,
        reason=opaque(supersede_reason) or None,
    )
    position = draft.add(recorded)
    reply: ToolOutput = {
        "thoughtId": draft.id(position),
        "thoughtNumber": thought_number,
        "totalThoughts": total,
        "nextThoughtNeeded": next_thought_needed,
        "lens": lens,
        "prompt": LENSES[lens].prompt,
        "nextLenses": list(LENSES[lens].next),
        "confidence": kept,
        "branchId": branch_id,
    }
    if detected is not None:
        reply["detectedLens"] = {"lens": lens, "confidence": detected / 100, "autoSelected": True}
    if kept != confidence:
        reply["confidenceNote"] = (
            f"Kept at {kept}: high needs {WAYS_FOR_HIGH} distinct failureModes, and this has "
            f"{ways}. Revise it with more to raise it."
        )
    if settled is not None:
        observed = Observed(settled, expectation_held, opaque(outcome or thought))
        reply |= {"outcomeId": draft.id(draft.add(observed)), "expected": draft.brief(settled)}
    if expectation or falsifying_observation:
        expected = Expected(
            position, opaque(expectation or thought), opaque(falsifying_observation)
        )
        reply["expectationId"] = draft.id(draft.add(expected))
    for target in addressed:
        draft.link(position, "addresses", target)
    for target in related:
        draft.link(position, "related_to", target)
    return filled(reply)


def _open_expectation(draft: Draft, named: str | None) -> int:
    graph = draft.graph
    waiting = {at: event.thought for at, event in graph.all(Expected) if at not in graph.outcomes}
    found = list(waiting)
    if named is not None:
        item = draft.find(named, "outcomeOf", ["expectation", "thought"])
        found = [at for at, thought in waiting.items() if item in (at, thought)]
    if len(found) == 1:
        return found[0]
    if not waiting:
        raise UsageError(
            "outcome: no expectation is waiting for one. State `expectation` in an earlier "
            "thought. An outcome is written once, and cannot be changed."
        )
    listed = ", ".join(draft.ids(list(waiting)[-5:]))
    raise UsageError(f"outcomeOf must name an expectation that has no outcome yet: {listed}.")


def _related(draft: Draft, named: str) -> int:
    """An item of another session is copied in, so that this one stands alone."""
    item = parse_id(named)
    if item is None or draft.run_id.hex().startswith(item.session):
        return draft.find(named, "relatedTo", ITEMS)
    sessions = draft.context.sessions
    other = sessions.view(sessions.find(item.session))
    position = other.find(named, "relatedTo", ITEMS)
    return draft.add(Recalled(other.run_id, position, opaque(other.text(position))))
