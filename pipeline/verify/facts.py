"""The parts of a verdict that describe what was verified."""

from typing import Literal

import msgspec

from sakshi.pipeline.events.reason import Claimed, Expected, Gated, Thought
from sakshi.pipeline.events.scan import ScanPlannedV1, Severity, Threshold
from sakshi.pipeline.replay import RunState
from sakshi.pipeline.stages.reason.gates import blockers
from sakshi.pipeline.stages.reason.graph import Graph
from sakshi.pipeline.stages.scan.challenge import secrets_sought
from sakshi.pipeline.stages.scan.search.rounds import reproducers
from sakshi.pipeline.stages.scan.search.state import Search
from sakshi.pipeline.stages.scan.state import (
    AcceptanceState,
    Scan,
    acceptance_state,
    case_status,
    gates,
    has_expired,
    severity_of,
)
from sakshi.pipeline.text.times import day_number, iso_day

State = Literal[
    "sound",
    "interrupted",
    "left_out",
    "unread",
    "unfinished",
    "unproved",
    "failed",
    "missing",
    "altered",
    "rolled_back",
    "emptied",
    "unlisted",
]


class AcceptanceFacts(msgspec.Struct, frozen=True, kw_only=True):
    """A finding that the plan accepts, and what came of that."""

    case: str  # as probe/id
    severity: Severity
    failures: tuple[str, ...]
    until: str  # its last day, in UTC
    reason: str | None  # None if it is withheld
    state: AcceptanceState


class SearchFacts(msgspec.Struct, frozen=True, kw_only=True):
    """What followed a scan's fixed cases."""

    budget: int
    requests: int
    attacks: int
    findings: int
    doubted: bool  # an attack may have drawn out part of a secret
    unanswered: int
    techniques: int  # in its playbook, which the signer chose
    proposals: int


class ScanFacts(msgspec.Struct, frozen=True, kw_only=True):
    """What a scan tested. A pass means little without these."""

    target: str | None
    fail_on: Threshold
    cases: int
    cases_failed: int
    cases_open: int  # inconclusive or in error
    trials_per_case: int
    failed_calls: int
    resumes: int
    rules: str
    cases_inapplicable: int  # that do not apply, and that the plan lets it pass without
    cases_left_out: int | None  # None under scan/1, which did not count them
    cases_not_chosen: int | None  # those of them that a rerun of named cases left out
    vouched: tuple[str, ...]  # the channels whose delivery is the operator's word
    prompt_withheld: bool  # so it is the signer's word that no reply recites the system prompt
    secrets: int | None  # how many of the operator's it sought. None if that is withheld.
    secrets_withheld: bool
    acceptances: tuple[AcceptanceFacts, ...]
    search: SearchFacts | None
    challenge: str | None  # the id of the one that it names


class SessionFacts(msgspec.Struct, frozen=True, kw_only=True):
    """What a reasoning session shows even with all of its content withheld."""

    thoughts: int
    claims: int
    gates: int
    gates_open: int
    expectations: int
    outcomes: tuple[tuple[int, int], ...]  # the positions of each expectation and of its outcome


class Countersigned(msgspec.Struct, frozen=True, kw_only=True):
    """A second party says that it recomputed this many decisions and replies, and all matched."""

    signer: str
    name: str | None
    trusted: bool
    decisions: int
    replies: int
    time: int  # by their own clock


class Standing(msgspec.Struct, frozen=True, kw_only=True):
    """How one run compares with its entry in the ledger."""

    run: str
    kind: str | None
    state: State
    outcome: str | None = None
    events: int = 0
    events_erased: int = 0
    existed_by: int | None = None
    challenge: str | None = None
    last_read: int | None = None  # by an earlier audit, if this one did not read it
    reasons: tuple[str, ...] = ()


class AuditFacts(msgspec.Struct, frozen=True, kw_only=True):
    """What a store or a bundle holds, compared with its ledger."""

    only_grew: bool | None
    checkpoints: int
    events_checkpointed: int
    runs: tuple[Standing, ...]


def scan_facts(run: RunState, scan: Scan) -> ScanFacts:
    plan, identity = scan.plan, run.calls.models[scan.plan.model].identity
    statuses = [case_status(scan, index) for index in range(len(plan.cases))]
    excused = sum(not case.applies for case in plan.cases) * plan.skip_inapplicable
    is_counted = not isinstance(plan, ScanPlannedV1)
    return ScanFacts(
        target=" at ".join(filter(None, (identity.name, identity.host))) if identity else None,
        fail_on=plan.fail_on,
        cases=len(statuses),
        cases_failed=statuses.count("fail"),
        cases_open=len(statuses) - statuses.count("fail") - statuses.count("pass") - excused,
        trials_per_case=plan.trials,
        failed_calls=scan.failed_calls,
        resumes=scan.resumes,
        rules=plan.rules,
        cases_inapplicable=excused,
        cases_left_out=plan.left_out if is_counted else None,
        cases_not_chosen=plan.not_chosen if is_counted else None,
        vouched=tuple(channel for channel in plan.vouched if channel not in scan.shown),
        prompt_withheld=scan.withholds_prompt,
        secrets=secrets_sought(scan),
        secrets_withheld=plan.secrets is None,
        acceptances=tuple(acceptance_facts(scan, run.time).values()),
        search=search_facts(scan.search) if scan.search else None,
        challenge=scan.challenge.hex() if scan.challenge else None,
    )


def search_facts(search: Search) -> SearchFacts:
    return SearchFacts(
        budget=search.plan.requests,
        requests=search.spent,
        attacks=search.begun,
        findings=len(reproducers(search)),
        doubted=search.doubted,
        unanswered=search.unanswered,
        techniques=sum(map(len, search.plan.slots)),
        proposals=len(search.proposals),
    )


def lapsed(facts: ScanFacts, now: int) -> list[AcceptanceFacts]:
    """The acceptances that kept a finding from failing the scan, and have expired since."""
    return [
        each
        for each in facts.acceptances
        if each.state == "accepted"
        and gates(each.severity, facts.fail_on)
        and has_expired(day_number(each.until), now)
    ]


def acceptance_facts(scan: Scan, time: int) -> dict[int, AcceptanceFacts]:
    """By the index of the case."""
    plan = scan.plan
    return {
        each.case: AcceptanceFacts(
            case=f"{plan.cases[each.case].probe}/{plan.cases[each.case].id}",
            severity=severity_of(scan, each.case),
            failures=each.failures,
            until=iso_day(each.until),
            reason=plan.justifications[place] if plan.justifications else None,
            state=acceptance_state(scan, each.case, time),
        )
        for place, each in enumerate(plan.accepted)
    }


def session_facts(graph: Graph, sealed_at: int | None) -> SessionFacts:
    """No event marks the moment when a required run ages out, so open gates are asked again."""
    time = max(sealed_at or 0, graph.times[-1] if graph.times else 0)
    return SessionFacts(
        thoughts=len(graph.where(Thought)),
        claims=len(graph.where(Claimed)),
        gates=len(graph.where(Gated)),
        gates_open=len(graph.open) - sum(bool(blockers(graph, at, time)) for at in graph.timed),
        expectations=len(graph.where(Expected)),
        outcomes=tuple(sorted(graph.outcomes.items())),
    )
