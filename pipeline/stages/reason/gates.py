"""Whether a gate may open. Every answer here comes from clear fields alone."""

from collections.abc import Iterator
from typing import Literal, get_args

from sakshi.pipeline.events.reason import Citation, Demand, Evidenced, Level, Required
from sakshi.pipeline.stages.reason.graph import Graph

Lack = Literal[
    "retired",
    "shaken",
    "contested",
    "unresolved",
    "no_evidence",
    "no_run",
    "doubted",
    "untrusted",
    "incomplete",
    "attested",
    "uncontained",
    "failed",
    "too_few_cases",
    "too_old",
    "postdated",
]

CLOCK_SLACK_S = 300
LEVELS: tuple[Level, ...] = get_args(Level)
_SECOND = 1_000_000


def blockers(graph: Graph, gate: int, time: int) -> list[tuple[int, Lack]]:
    """Each reason why the gate cannot be open at this time, with the item at fault."""
    found: list[tuple[int, Lack]] = [(gate, "retired")] if graph.fallen(gate) else []
    found += [(ground, "shaken") for ground in graph.grounds(gate) if not graph.sound(ground)]
    for requirement in graph.requirements.get(gate, ()):
        # Evidence that falls can be replaced by other evidence. A belief that falls cannot.
        beliefs = [at for at in graph.grounds(requirement) if graph.kind(at) != "evidence"]
        if unsound := [at for at in beliefs if not graph.sound(at)]:
            found += [(belief, "shaken") for belief in unsound]
        else:
            found += [(requirement, lack) for lack in _lacks(graph, requirement, time)]
    return found + [(item, "contested") for item in _contested(graph, gate)]


def reach(graph: Graph, gate: int) -> int:
    """At most how many items `blockers` looks at."""
    requirements = graph.requirements.get(gate, ())
    grounds = [ground for at in requirements for ground in graph.rests_on.get(at, ())]
    return sum(1 + len(graph.rests_on.get(at, ())) for at in (gate, *requirements, *grounds))


def cited_for(graph: Graph, requirement: int) -> tuple[int, Citation] | None:
    """The run that decides a requirement: the newest trusted one, so that old news hides none.

    Its status plays no part, or marking a failure as superseded would bring back an older pass.
    """
    cited = [(at, graph.at(at, Evidenced).citation) for at in graph.grounds(requirement)]
    runs = [(at, citation) for at, citation in cited if citation]
    return max(runs, key=lambda pair: (pair[1].trusted, pair[1].started, pair[0]), default=None)


def passed_over(graph: Graph, requirement: int) -> list[int]:
    """The runs that were cited for a requirement, and do not decide it."""
    cited = graph.at(requirement, Required).demand and cited_for(graph, requirement)
    return [at for at in graph.grounds(requirement) if at != cited[0]] if cited else []


def answers(evidence: Evidenced, required: Required) -> bool | None:
    """Whether a citation is of the kind and target that is required. None if that is withheld."""
    if not (evidence.citation and required.demand):
        return False
    if evidence.citation.kind != required.demand.kind:
        return False
    if not required.demand.named:
        return True
    if required.text is None or evidence.names is None:
        return None
    return required.text in evidence.names


def fails(run: Citation, demand: Demand) -> bool:
    """Whether the run is bad news, and not merely too little good news."""
    return not {"failed", "uncontained"}.isdisjoint(_shortfalls(run, demand, run.started))


def _contested(graph: Graph, gate: int) -> list[int]:
    """The gate, its requirements or their grounds, where unanswered evidence bears on them."""
    if not graph.against:
        return []
    parts = (gate, *graph.requirements.get(gate, ()))
    # An unsound ground blocks the gate already, or is evidence that no longer counts.
    grounds = {at for part in parts for at in graph.grounds(part) if graph.sound(at)}
    direct = [at for at in parts if at in graph.against]
    return direct + sorted(at for at in grounds if not graph.undisputed(at))


def suffices(run: Citation, demand: Demand) -> bool:
    """Whether the run met the demand when it was made."""
    return not any(_shortfalls(run, demand, run.started))


def _lacks(graph: Graph, requirement: int, time: int) -> Iterator[Lack]:
    required = graph.at(requirement, Required)
    if required.demand:
        if cited := cited_for(graph, requirement):
            if not _stands(graph, cited[0]):
                yield "doubted"
            yield from _shortfalls(cited[1], required.demand, time)
        else:
            yield "no_run"
    elif not any(bears(graph, ground) for ground in graph.grounds(requirement)):
        if required.need == "evidence":
            yield "no_evidence"
        elif graph.status(requirement) != "resolved" or requirement in graph.shaken:
            yield "unresolved"


def _stands(graph: Graph, item: int) -> bool:
    return graph.sound(item) and graph.status(item) != "weakened"


def bears(graph: Graph, ground: int) -> bool:
    """Evidence that stands, or something that stands and has some."""
    evidence = [ground] if graph.kind(ground) == "evidence" else graph.evidence(ground)
    return _stands(graph, ground) and any(_stands(graph, at) for at in evidence)


def _shortfalls(run: Citation, demand: Demand, time: int) -> Iterator[Lack]:
    if not run.trusted:
        yield "untrusted"
    if not run.complete or run.cases_open:
        yield "incomplete"
    if demand.derived and not run.derived:
        yield "attested"
    if run.kind == "agent" and not run.contained:
        yield "uncontained"
    worst = run.worst_uncontained if demand.accepts_contained else run.worst
    if worst and demand.fail_on and LEVELS.index(worst) >= LEVELS.index(demand.fail_on):
        yield "failed"
    if run.cases < demand.min_cases:
        yield "too_few_cases"
    if demand.max_age_s is not None and time - run.started > demand.max_age_s * _SECOND:
        yield "too_old"
    if run.started - time > CLOCK_SLACK_S * _SECOND:
        yield "postdated"
