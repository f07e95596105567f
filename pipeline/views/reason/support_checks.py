"""Support checks: which of a session's claims and assumptions lack evidence or have lost it."""

from sakshi.pipeline.events.reason import Assumed, Claimed, Evidenced
from sakshi.pipeline.stages.reason.gates import LEVELS
from sakshi.pipeline.stages.reason.graph import Graph
from sakshi.pipeline.views.reason.conflict import Conflict
from sakshi.pipeline.views.reason.conflict_candidates import candidates
from sakshi.pipeline.views.reason.session import SessionView


def unsupported_claims(view: SessionView) -> list[int]:
    return [at for at in view.graph.where(Claimed) if is_unsupported(view.graph, at)]


def is_unsupported(graph: Graph, claim: int) -> bool:
    """A claim bears load if it was said to, or if anything rests on it."""
    return (
        bool(graph.at(claim, Claimed).load_bearing or graph.carries.get(claim))
        and not graph.fallen(claim)
        and graph.status(claim) != "resolved"
        and not graph.evidence(claim)
    )


def weak_claims(view: SessionView) -> list[int]:
    unsupported = unsupported_claims(view)
    return [at for at in unsupported if view.graph.at(at, Claimed).confidence == "high"]


def risky_assumptions(view: SessionView) -> list[int]:
    """Those that are still open, by blast radius and then by how much rests on them."""
    graph = view.graph

    def risk(at: int) -> tuple[int, int]:
        return LEVELS.index(graph.at(at, Assumed).blast_radius), len(graph.carries.get(at, ()))

    doubtful = [at for at in view.live(Assumed) if is_doubtful(graph, at)]
    return sorted(doubtful, key=risk, reverse=True)


def is_doubtful(graph: Graph, assumption: int) -> bool:
    status = graph.status(assumption)
    return status == "weakened" or (status == "untested" and not graph.evidence(assumption))


def shaken(view: SessionView) -> list[int]:
    """A gate speaks for its requirements, so they are not listed."""
    graph = view.graph
    return sorted(
        at for at in graph.shaken if graph.kind(at) != "requirement" and not graph.fallen(at)
    )


def contradictions(view: SessionView) -> list[tuple[int, int, Conflict]]:
    graph = view.graph
    beliefs = sorted([*view.live(Claimed), *view.live(Assumed)])
    known = [at for at in beliefs if getattr(graph.events[at], "text", None)]
    return candidates(
        {at: view.text(at) for at in known if graph.status(at) != "resolved"}, view.lexicon
    )


def contested(view: SessionView) -> list[tuple[int, int]]:
    """Items that stand as they did, each with something unanswered that is linked against it."""
    graph = view.graph
    return [
        (item, max(linked))
        for item, sources in sorted(graph.against.items())
        if (linked := [at for at in sources if graph.kind(at) != "outcome"])  # that one is drift
        and graph.status(item) in ("untested", "supported")
        and not isinstance(graph.events[item], Evidenced)
    ]
