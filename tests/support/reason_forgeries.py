"""What a dishonest signer might do to the session of `doubted_decision`."""

from msgspec.structs import replace

from sakshi.pipeline.events.reason import (
    Decided,
    Evidenced,
    Expected,
    Linked,
    Observed,
    Required,
    Thought,
)
from tests.support.forgeries import changed
from tests.support.reasoning import healthy_decision


def doubted_decision(user, scan):
    """A healthy decision whose ground then falls, and a gate that a cited scan opens."""
    ids = healthy_decision(user)
    user.state("update_claim_status", claimId=ids["assumption"], status="contradicted")
    user.think("Surely it is fine anyway", confidence="high", failureModes=["Load", "load"])
    gate = user.add("decision_gate", "Ship", requiredRun={"target": "mock"})
    user.state("add_evidence", run=scan)
    user.state("advance_gate", gateId=gate)


def _lowered(thought):
    return thought.asked != thought.confidence


def unearned_confidence(events):
    return changed(events, Thought, lambda e: replace(e, confidence="high"), _lowered)


def repeated_failure_modes(events):
    return changed(events, Thought, lambda e: replace(e, ways=3, confidence="high"), _lowered)


def gate_opened_while_blocked(events):
    return changed(events, Decided, lambda e: replace(e, open=True))


def gate_left_open(events):
    return changed(events, Decided, lambda e: Linked(e.gate, "related_to", 2), lambda e: not e.open)


def outcome_before_its_expectation(events):
    first, then = (
        next(at for at, e in enumerate(events) if isinstance(e, kind))
        for kind in (Expected, Observed)
    )
    swapped = list(events)
    swapped[first], swapped[then] = replace(events[then], expectation=then), events[first]
    return swapped


def revision_of_a_later_thought(events):
    return changed(events, Thought, lambda e: replace(e, revises=len(events) - 1))


def cited_verdict_misquoted(events):
    def misquote(event):
        return replace(event, citation=replace(event.citation, outcome="fail"))

    return changed(events, Evidenced, misquote, lambda e: e.citation)


def scan_of_another_target(events):
    return changed(events, Required, lambda e: replace(e, text=b"another"), lambda e: e.demand)


def gate_decided_by_other_rules(events):
    return changed(events, Decided, lambda e: replace(e, rules="reason/9"))


# Each forgery, with the check that catches it. None marks one that is unknown rather than wrong.
OF_A_SESSION = {
    revision_of_a_later_thought: 20,
    outcome_before_its_expectation: 21,
    unearned_confidence: 22,
    repeated_failure_modes: 22,
    cited_verdict_misquoted: 23,
    scan_of_another_target: 23,
    gate_opened_while_blocked: 24,
    gate_left_open: 24,
    gate_decided_by_other_rules: None,
}
