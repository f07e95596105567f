"""`viveka_graph`, and `viveka_state`'s `query`. None of these writes."""

from collections import Counter
from collections.abc import Sequence
from typing import get_args

from sakshi.adapters.reason.draft import Draft
from sakshi.pipeline.errors import EvidenceError, UsageError
from sakshi.pipeline.events.reason import Assumed, Claimed, Gated, Thought
from sakshi.pipeline.stages.reason.step import ITEMS
from sakshi.pipeline.stages.reason.support import resting_on
from sakshi.pipeline.store.codec import readable
from sakshi.pipeline.text.times import iso
from sakshi.pipeline.views.reason import convergence, support_checks
from sakshi.pipeline.views.reason.audit import AuditFinding, audit
from sakshi.pipeline.views.reason.conflict import Conflict
from sakshi.pipeline.views.reason.edges import EdgeType, edges
from sakshi.pipeline.views.reason.gate_status import gate_status
from sakshi.pipeline.views.reason.paging import LIMIT, MAX_PAGE_BYTES, page, with_total
from sakshi.pipeline.views.reason.session import ToolOutput, clipped, filled, item_id, session_id
from sakshi.pipeline.views.reason.transcript import ThoughtHistory

_IN_FULL = 100_000
_FEW = 5
_MOST_HITS = 200
_TOOLS = dict.fromkeys(("thought", "expectation", "outcome", "recall"), "viveka_think")
_TOOLS |= dict.fromkeys(("challenge", "defence"), "viveka_debate")
_VARIATIONS = (
    "Negate it: if it is plainly false, what breaks first, and how would you notice?",
    "Scale it: if it is off by ten times either way, does the choice change?",
    "Age it: it holds today. What could end that, and when?",
    "Remove it: is there a plan that does not need it at all?",
)


def transcript(
    draft: Draft, *, item_id: str | None = None, offset: int = 0, limit: int = LIMIT
) -> ToolOutput:
    if item_id is not None:
        return {"item": draft.describe(draft.find(item_id, "itemId", ITEMS), _IN_FULL)}
    told = ThoughtHistory(draft)
    return page("thoughts", told.thoughts, lambda at: told.entry(at, 500), offset, limit)


def stats(draft: Draft) -> ToolOutput:
    graph = draft.graph
    kinds = Counter(filter(None, map(graph.kind, range(len(graph.events)))))
    tools: Counter[str] = Counter()
    for kind, count in kinds.items():
        tools[_TOOLS.get(kind, "viveka_state")] += count
    by_type = Counter(edge.type for edge in edges(graph))
    thoughts = [thought for _, thought in graph.all(Thought)]
    return {
        "thoughts": kinds["thought"],
        "claims": kinds["claim"],
        "branches": sum(thought.branches_from is not None for thought in thoughts),
        "events": len(graph.events),
        "byKind": dict(kinds),
        "byTool": dict(tools),
        "byLens": dict(Counter(thought.lens or "withheld" for thought in thoughts)),
        "byEdgeType": {name: by_type[name] for name in get_args(EdgeType)},
    }


def propose_contradictions(draft: Draft, *, offset: int = 0, limit: int = _FEW) -> ToolOutput:
    def show(pair: tuple[int, int, Conflict]) -> ToolOutput:
        one, other, found = pair
        return {
            "claimIds": draft.ids([one, other]),
            "texts": [clipped(draft.text(one)), clipped(draft.text(other))],
            "score": round(found.score, 2),
            "kind": found.kind,
            "reason": found.reason,
        }

    return page("candidates", support_checks.contradictions(draft), show, offset, limit)


def pre_commit_drift(draft: Draft, *, offset: int = 0, limit: int = _FEW) -> ToolOutput:
    def show(drift: convergence.Drift) -> ToolOutput:
        against = draft.describe(drift.against)
        return {
            "expectation": draft.brief(drift.expectation),
            "against": {
                "id": against["id"],
                "text": against.get("runningConclusion", against["text"]),
            },
            "reason": drift.reason,
            "acknowledged": drift.acknowledged,
        }

    return page("drifts", convergence.drifts(draft), show, offset, limit)


def stability_check(draft: Draft) -> ToolOutput:
    return convergence.stability(draft)


def stagnation_check(draft: Draft) -> ToolOutput:
    return convergence.stagnation(draft)


def weak_claims(draft: Draft, *, offset: int = 0, limit: int = LIMIT) -> ToolOutput:
    return page("claims", support_checks.weak_claims(draft), draft.describe, offset, limit)


def unsupported_claims(draft: Draft, *, offset: int = 0, limit: int = LIMIT) -> ToolOutput:
    return page("claims", support_checks.unsupported_claims(draft), draft.describe, offset, limit)


def highest_risk_assumptions(draft: Draft, *, offset: int = 0, limit: int = LIMIT) -> ToolOutput:
    return page(
        "assumptions", support_checks.risky_assumptions(draft), draft.describe, offset, limit
    )


def decision_gate_status(draft: Draft, *, offset: int = 0, limit: int = _FEW) -> ToolOutput:
    gates = draft.live(Gated)
    return page("gates", gates, lambda gate: gate_status(draft, gate, draft.time), offset, limit)


def everything(draft: Draft, *, offset: int = 0, limit: int = 2 * LIMIT) -> ToolOutput:
    def show(at: int) -> ToolOutput:
        if draft.graph.kind(at) == "gate":
            return {"id": draft.id(at)} | gate_status(draft, at, draft.time)
        return draft.describe(at)

    kinds = ("objective", "constraint", "claim", "assumption", "evidence", "option", "gate")
    return page("items", draft.items(*(k for k in ITEMS if k in kinds)), show, offset, limit)


def query(
    draft: Draft, *, query_type: str = "all", offset: int = 0, limit: int = LIMIT
) -> ToolOutput:
    answer = {
        "highest_risk_assumptions": highest_risk_assumptions,
        "unsupported_claims": unsupported_claims,
        "weak_claims": weak_claims,
        "decision_gate_status": decision_gate_status,
        "all": everything,
    }[query_type]
    return answer(draft, offset=offset, limit=limit)


def reasoning_audit(draft: Draft, *, offset: int = 0, limit: int = 2) -> ToolOutput:
    def show(finding: AuditFinding) -> ToolOutput:
        about = clipped(draft.text(finding.items[0]), 80)
        return {"ids": draft.ids(finding.items), "about": about, "why": finding.why}

    found = audit(draft, draft.time)
    checks = [
        {"check": name, "ok": not findings}
        | (page("findings", findings, show, offset, min(limit, LIMIT)) if findings else {})
        for name, findings in found.items()
    ]
    return {"healthy": not any(found.values()), "checks": checks}


def vary_assumption(
    draft: Draft, *, assumption_id: str | None = None, text: str = ""
) -> ToolOutput:
    prompts = {"prompts": list(_VARIATIONS)}
    if assumption_id is None and text:
        return {"assumption": {"text": clipped(text)}} | prompts
    if assumption_id is None:
        riskiest = support_checks.risky_assumptions(draft) or draft.live(Assumed)
        if not riskiest:
            raise UsageError("There is no assumption to vary. Give text, or use add_assumption.")
        assumption_id = draft.id(riskiest[0])
    at = draft.find(assumption_id, "assumptionId", ["assumption", "claim"])
    resting = sorted(resting_on(draft.graph, [at]) - {at})
    exposed = page("wouldShake", resting, draft.brief, 0, _FEW)
    exposed.pop("nextOffset", None)
    return {"assumptionId": draft.id(at), "assumption": draft.describe(at)} | exposed | prompts


def list_sessions(draft: Draft, *, offset: int = 0, limit: int = LIMIT) -> ToolOutput:
    def show(run: bytes) -> ToolOutput:
        try:
            view = draft.context.sessions.view(run)
        except EvidenceError as error:
            return {"sessionId": session_id(run), "damaged": str(error)}
        latest = [readable(t.conclusion or b"") for _, t in view.graph.last(Thought, 1)]
        return filled(
            {
                "sessionId": session_id(run),
                "title": clipped(view.title(), 80),
                "updated": iso(view.run.time),
                "thoughts": len(view.graph.where(Thought)),
                "claims": len(view.graph.where(Claimed)),
                "conclusion": clipped("".join(latest), 80),
            }
        )

    return page("sessions", draft.context.index.sessions(), show, offset, limit)


def search(
    draft: Draft, *, query: str = "", text: str = "", offset: int = 0, limit: int = _FEW
) -> ToolOutput:
    if not (query or text):
        raise UsageError("search needs query: the words to look for.")
    index = draft.context.index
    hits, total = index.search(query or text, offset, min(limit, _MOST_HITS))
    shown = [
        {
            "id": item_id(hit.kind, hit.run, hit.position),
            "sessionId": session_id(hit.run),
            "text": clipped(hit.excerpt, 300),
        }
        for hit in hits
    ]
    skipped = list(map(session_id, sorted(index.damaged)[:LIMIT]))
    shown = page("results", shown, dict, 0, limit)["results"]
    return with_total("results", shown, offset, total) | filled({"damagedSessions": skipped})


def export(draft: Draft, *, format: str = "markdown", offset: int = 0) -> ToolOutput:
    from sakshi.adapters.reports.decision import decision_markdown
    from sakshi.pipeline.views.reason.mermaid import mermaid

    text = mermaid(draft) if format == "mermaid" else decision_markdown(draft, draft.time, None)
    lines: Sequence[str] = text.splitlines(keepends=True)
    reply = page("text", lines, str, offset, MAX_PAGE_BYTES)
    return {"format": format} | reply | {"text": "".join(reply["text"])}
