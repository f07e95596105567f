"""Adding gates, feeding them evidence and asking them to open."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from sakshi.adapters.reason.citations import model_of
from sakshi.adapters.reason.draft import Draft
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.events.reason import Decided, Demand, Evidenced, Gated, Marked, Need, Required
from sakshi.pipeline.stages.reason.gates import answers, blockers, fails, suffices
from sakshi.pipeline.stages.reason.rules import RULES
from sakshi.pipeline.stages.reason.step import GROUNDS
from sakshi.pipeline.store.codec import opaque
from sakshi.pipeline.views.reason.gate_status import gate_status, wanted
from sakshi.pipeline.views.reason.session import ToolOutput, clipped, parse_id

_DAY_S = 86_400


def add_decision_gate(
    draft: Draft,
    *,
    text: str,
    required_evidence: Sequence[str] = (),
    blocking_unknowns: Sequence[str] = (),
    required_run: dict[str, Any] | None = None,
    rests_on: Sequence[str] = (),
) -> ToolOutput:
    if required_run == {}:
        raise UsageError('requiredRun is empty. Give its target or kind ("scan"), or leave it out.')
    gate = draft.add_resting(Gated(opaque(text)), rests_on)
    for named in required_evidence:
        _require(draft, gate, "evidence", named, "requiredEvidence")
    for named in blocking_unknowns:
        _require(draft, gate, "unknown", named, "blockingUnknowns")
    if required_run is not None:
        draft.add(_run_required(gate, **required_run))
        match_runs(draft)
    return gate_status(draft, gate, draft.time)


def advance_gate(
    draft: Draft,
    *,
    gate_id: str,
    resolved_unknowns: Sequence[str] = (),
    reason: str = "",
) -> ToolOutput:
    gate = draft.find(gate_id, "gateId", ["gate"])
    for named in resolved_unknowns:
        draft.add(Marked(_unknown(draft, gate, named), "resolved", opaque(reason) or None))
    for requirement in draft.graph.requirements.get(gate, ()):  # an older release linked none
        _hold_other_failures(draft, requirement)
    blocked = blockers(draft.graph, gate, draft.time)
    if blocked or not draft.blockers(gate, draft.time):  # the fold cannot derive a loss of trust
        draft.add(Decided(RULES, gate, not blocked))
    dropped = {"ignored": ["reason"]} if reason and not resolved_unknowns else {}
    return gate_status(draft, gate, draft.time) | dropped


def match_runs(draft: Draft) -> list[int]:
    """Put each cited run before every gate that asks for one, bad news too. Returns those gates."""
    for gate in sorted(draft.graph.open):  # age closes none by itself, and a new run opens none
        if blockers(draft.graph, gate, draft.time):
            draft.add(Decided(RULES, gate, False))
    graph, touched = draft.graph, set()
    cited = [(at, evidence) for at, evidence in graph.all(Evidenced) if evidence.citation]
    for requirement, required in graph.all(Required):
        for at, evidence in cited:
            if _reaches(evidence, required) and at not in graph.rests_on.get(requirement, ()):
                draft.link(requirement, "supported_by", at)
                touched.add(requirement)
    for requirement in sorted(touched):
        _hold_other_failures(draft, requirement)
    return sorted({graph.at(requirement, Required).gate for requirement in touched})


def _hold_other_failures(draft: Draft, requirement: int) -> None:
    """Where a gate names no model, one model's pass must not hide another's failure.

    The fold cannot tell models apart, since their names may be withheld. So each such failure is
    linked against the requirement, and a newer pass of the same model answers it.
    """
    graph, by_model = draft.graph, defaultdict(list)
    if (demand := graph.at(requirement, Required).demand) is None:
        return
    for at in graph.grounds(requirement):
        evidence = graph.at(at, Evidenced)
        if (run := evidence.citation) and run.trusted and evidence.names:
            by_model[model_of(evidence.names)].append((run.started, at, run))
    if len(by_model) < 2:
        return
    for runs in by_model.values():
        passed = None
        for _, at, run in sorted(runs, reverse=True):
            linked = requirement in graph.objections.get(at, ())
            if passed is None and suffices(run, demand):
                passed = at
            elif passed is not None and at in graph.against.get(requirement, ()):
                draft.link(passed, "addresses", at)
            elif passed is None and fails(run, demand) and not linked:
                draft.link(at, "contradicts", requirement)


def _reaches(evidence: Evidenced, required: Required) -> bool:
    """A run that withholds its target may be of any, so only its failure counts."""
    if (answer := answers(evidence, required)) is not None:
        return answer
    return bool(evidence.citation and required.demand and fails(evidence.citation, required.demand))


def sole_requirement(draft: Draft, gate: int, evidence: int) -> int:
    """The requirement that evidence given to a gate must be meant for."""
    graph = draft.graph
    runs = [at for at in graph.requirements.get(gate, ()) if graph.at(at, Required).demand]
    if runs and graph.at(evidence, Evidenced).citation:
        if evidence not in graph.grounds(runs[0]):
            raise UsageError(
                f"That is not the run that {draft.id(gate)} requires: "
                f"{clipped(wanted(draft, runs[0]))}. For another requirement, give its targetId."
            )
        return runs[0]
    lacking = blockers(graph, gate, draft.time)
    for sought in ("no_evidence", "unresolved"):
        if len(found := [item for item, lack in lacking if lack == sought]) == 1:
            return found[0]
        if found:
            raise UsageError(
                f"Say which requirement it meets, in targetId: {_listed(draft, found)}"
            )
    raise UsageError(
        f"{draft.id(gate)} is not waiting for evidence. Cited runs are linked to it automatically."
    )


def _require(draft: Draft, gate: int, need: Need, named: str, field: str) -> None:
    """`named` is a description, or the id of an item that is to meet it."""
    item = draft.find(named, field, GROUNDS) if parse_id(named) else None
    text = named if item is None else draft.text(item)
    requirement = draft.add(Required(gate, need, None, opaque(text)))
    if item is not None:
        draft.link(requirement, "supported_by", item)


def _run_required(
    gate: int,
    kind: str = "scan",
    target: str = "",
    fail_on: Any = "high",
    accept_contained: bool = False,
    max_age_days: int | None = None,
    min_cases: int = 0,
    rederived: bool = True,
) -> Required:
    if kind == "agent" and min_cases:
        raise UsageError("requiredRun.minCases is for a scan: an agent run has no cases.")
    demand = Demand(
        kind="scan" if kind == "scan" else "agent",
        named=bool(target),
        derived=rederived,
        fail_on=fail_on if kind == "scan" else None,
        accepts_contained=accept_contained and kind == "scan",
        min_cases=min_cases,
        max_age_s=None if max_age_days is None else max_age_days * _DAY_S,
    )
    return Required(gate, "run", demand, opaque(target.strip()))


def _unknown(draft: Draft, gate: int, named: str) -> int:
    required = draft.graph.requirements.get(gate, ())
    unknowns = [at for at in required if draft.graph.at(at, Required).need == "unknown"]
    for at in unknowns:
        if named.strip().casefold() in (draft.id(at), draft.text(at).strip().casefold()):
            return at
    raise UsageError(
        f"resolvedUnknowns: {clipped(named, 60)!r} is not an unknown of this gate. "
        f"It has: {_listed(draft, unknowns) or 'none'}."
    )


def _listed(draft: Draft, items: Sequence[int]) -> str:
    return "; ".join(f"{draft.id(at)} ({clipped(draft.text(at), 50)})" for at in items[:10])
