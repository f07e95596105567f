"""`viveka_state`: what is sought, what is believed, and what that rests on."""

from collections.abc import Sequence
from itertools import combinations

from sakshi.adapters.reason.citations import cite
from sakshi.adapters.reason.draft import Draft
from sakshi.adapters.reason.gating import match_runs, sole_requirement
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.events import reason as events
from sakshi.pipeline.events.base import Event
from sakshi.pipeline.events.reason import Level, Standing
from sakshi.pipeline.stages.reason.graph import BELIEFS, NodeKind
from sakshi.pipeline.stages.reason.step import GROUNDS, MARKABLE
from sakshi.pipeline.store.codec import opaque
from sakshi.pipeline.views.reason.conflict import LIKELY, conflict
from sakshi.pipeline.views.reason.gate_status import WHY, gate_status
from sakshi.pipeline.views.reason.session import ToolOutput, filled
from sakshi.pipeline.views.reason.statements import parse
from sakshi.pipeline.views.reason.words import overlap

_EXPLANATIONS = (
    "By mechanism: step by step, what makes it true?",
    "By evidence: which observations would be surprising if it were false?",
    "By elimination: what is the best rival account, and why does that fail?",
)
_UNMATCHED = (
    "No gate requires a run of this kind and target, so none changed. If the target is withheld, "
    "cite the run's id, or the receipt that the run itself wrote."
)
_CONTRADICTED = (
    "Does it weaken or refute the claim? Say so with update_claim_status. No gate that rests on "
    "the claim opens until this evidence is answered."
)
_SUPPORTABLE: tuple[NodeKind, ...] = (
    *BELIEFS,
    "option",
    "thought",
    "gate",
    "requirement",
    "challenge",
)


def set_objective(draft: Draft, *, text: str) -> ToolOutput:
    earlier = draft.objective()
    reply = _added(draft, events.Framed("objective", opaque(text)))
    if earlier is not None:
        draft.add(events.Marked(earlier, "superseded"))
        reply |= {
            "replaced": draft.brief(earlier),
            "note": 'For a new problem, use sessionId "new".',
        }
    return reply


def add_constraint(draft: Draft, *, text: str) -> ToolOutput:
    return _added(draft, events.Framed("constraint", opaque(text)))


def add_claim(
    draft: Draft,
    *,
    text: str,
    claim_type: str = "",
    confidence: Level = "medium",
    status: Standing = "untested",
    load_bearing: bool = True,
    rests_on: Sequence[str] = (),
) -> ToolOutput:
    claim = events.Claimed(confidence, status, load_bearing, opaque(text), opaque(claim_type))
    return _added(draft, claim, rests_on) | {"status": status, "confidence": confidence}


def add_assumption(
    draft: Draft,
    *,
    text: str,
    blast_radius: Level = "medium",
    falsification_test: str = "",
    rests_on: Sequence[str] = (),
) -> ToolOutput:
    assumed = events.Assumed(blast_radius, opaque(text), opaque(falsification_test))
    return _added(draft, assumed, rests_on) | {"blastRadius": blast_radius}


def add_option(
    draft: Draft,
    *,
    text: str,
    pros: Sequence[str] = (),
    cons: Sequence[str] = (),
    rests_on: Sequence[str] = (),
) -> ToolOutput:
    offered = events.Offered(opaque(text), tuple(map(opaque, pros)), tuple(map(opaque, cons)))
    return _added(draft, offered, rests_on)


def add_evidence(
    draft: Draft,
    *,
    text: str = "",
    source_type: str = "",
    source: str = "",
    reliability: Level | None = None,
    run: str = "",
    receipt: str = "",
    rests_on: Sequence[str] = (),
    claim_id: str | None = None,
    target_id: str | None = None,
    gate_id: str | None = None,
    relation: str = "supports",
) -> ToolOutput:
    if run and receipt:
        raise UsageError("Give run or receipt, not both.")
    if not (text or run or receipt):
        raise UsageError("add_evidence needs text, or a run or receipt to cite.")
    citation, names = cite(draft.context, run or receipt) if run or receipt else (None, None)
    if citation:
        contained = ", with every failure contained" * bool(
            citation.worst and not citation.worst_uncontained
        )
        said = f"A verified {citation.kind} run, whose verdict is {citation.outcome}{contained}"
        text = text or said
        source, source_type = source or run or receipt, source_type or citation.kind
        proven = citation.trusted and citation.derived and citation.complete
        reliability = reliability or ("high" if proven else "low")
    described = opaque(text), opaque(source_type), opaque(source)
    evidenced = events.Evidenced(reliability or "medium", citation, *described, names)
    reply = _added(draft, evidenced, rests_on)
    evidence = draft.graph.where(events.Evidenced)[-1]
    if citation:
        gates = [gate_status(draft, gate, draft.time) for gate in match_runs(draft)[-3:]]
        reply |= filled({"cites": draft.describe(evidence)["cites"], "gates": gates})
        if not gates and any(need.demand for _, need in draft.graph.all(events.Required)):
            reply["note"] = _UNMATCHED
    if claim_id or target_id or gate_id:
        targets = {"claim_id": claim_id, "target_id": target_id, "gate_id": gate_id}
        reply |= link_evidence(draft, evidence_id=draft.id(evidence), relation=relation, **targets)
    return reply


def link_evidence(
    draft: Draft,
    *,
    evidence_id: str,
    claim_id: str | None = None,
    target_id: str | None = None,
    gate_id: str | None = None,
    relation: str = "supports",
) -> ToolOutput:
    evidence = draft.find(evidence_id, "evidenceId", GROUNDS)
    named = filled({"claimId": claim_id, "targetId": target_id, "gateId": gate_id})
    if not named:
        raise UsageError("link_evidence needs claimId, or targetId for another kind of item.")
    targets = [draft.find(item, field, _SUPPORTABLE) for field, item in named.items()]
    linked = [_link(draft, evidence, relation, target) for target in targets]
    reply = {"evidenceId": draft.id(evidence), "relation": relation, "linkedTo": draft.ids(linked)}
    if relation == "contradicts":
        reply["prompt"] = _CONTRADICTED
    return reply


def _link(draft: Draft, evidence: int, relation: str, target: int) -> int:
    graph = draft.graph
    if (
        relation == "supports"
        and graph.kind(target) == "gate"
        and graph.kind(evidence) == "evidence"
    ):
        target = sole_requirement(draft, target, evidence)
    if relation == "supports" and evidence in graph.grounds(target):
        return target
    if relation == "unlink" and evidence not in graph.grounds(target):
        held = graph.requirements.get(target, ())  # a gate may rest on it through one of these
        target = next((at for at in held if evidence in graph.grounds(at)), target)
    event = graph.events[target]
    if target == evidence:
        raise UsageError("An item cannot be linked to itself.")
    if isinstance(event, events.Required) and event.demand:
        raise UsageError(
            f"{draft.id(target)} is met only by a verified run of its target, which is linked "
            "when it is cited. Use add_evidence with run or receipt."
        )
    if relation == "unlink":
        if evidence in graph.against.get(target, ()) and evidence not in graph.grounds(target):
            raise UsageError(f"{draft.id(evidence)} cannot be unlinked. {WHY['contested']}")
        if evidence not in graph.grounds(target):
            raise UsageError(f"{draft.id(target)} does not rest on {draft.id(evidence)}.")
        draft.add(events.Unlinked(target, evidence))
    elif relation == "supports":
        draft.link(target, "supported_by", evidence)
    else:
        draft.link(evidence, "contradicts" if relation == "contradicts" else "related_to", target)
    return target


def update_claim_status(
    draft: Draft, *, claim_id: str, status: Standing, reason: str = ""
) -> ToolOutput:
    item = draft.find(claim_id, "claimId", MARKABLE)
    event, earlier = draft.graph.events[item], draft.graph.status(item)
    if isinstance(event, events.Required) and event.need != "unknown":
        raise UsageError(f"{claim_id} is met by evidence, not by a status. Use link_evidence.")
    draft.add(events.Marked(item, status, opaque(reason) or None))
    reply = {"claimId": draft.id(item), "status": status, "previousStatus": earlier}
    if status == "supported" and not draft.graph.evidence(item):
        reply["note"] = "No valid evidence is linked to it, so it still counts as unsupported."
    return reply


def verify_claim(draft: Draft, *, claim_id: str, explanations: Sequence[str] = ()) -> ToolOutput:
    claim = draft.find(claim_id, "claimId", BELIEFS)
    reply: ToolOutput = {"claimId": draft.id(claim), "k": len(_EXPLANATIONS)}
    if not explanations:
        prompt = "Explain it in each way, apart from the others. Then call again with explanations."
        return reply | {"prompt": prompt, "explanationPrompts": list(_EXPLANATIONS)}
    if len(explanations) != len(_EXPLANATIONS):
        raise UsageError(f"explanations takes {len(_EXPLANATIONS)}, not {len(explanations)}.")
    draft.add(events.Explained(claim, tuple(map(opaque, explanations))))
    findings = []
    for (first, one), (second, other) in combinations(enumerate(explanations, start=1), 2):
        if (
            found := conflict(parse(one, draft.lexicon), parse(other, draft.lexicon))
        ).score >= LIKELY:
            findings.append(f"{first} and {second} may conflict. {found.reason}")
        elif overlap(draft.lexicon.keywords(one), draft.lexicon.keywords(other)) >= 0.7:
            findings.append(f"{first} and {second} are nearly the same, so they count as one.")
    prompt = "Can all three be true at once? If the account shifts with each telling, weaken it."
    return reply | {"findings": findings, "prompt": prompt}


def _added(draft: Draft, event: Event, rests_on: Sequence[str] = ()) -> ToolOutput:
    position = draft.add_resting(event, rests_on)
    return {f"{draft.graph.kind(position)}Id": draft.id(position)}
