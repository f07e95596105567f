"""Evidence against what a gate rests on blocks the gate until it is answered."""

import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sakshi import UsageError
from sakshi.pipeline.events.reason import Claimed, Linked, Marked, Unlinked
from sakshi.pipeline.stages.reason.graph import EMPTY_GRAPH
from sakshi.pipeline.stages.reason.objections import under
from sakshi.pipeline.stages.reason.step import step
from tests.support.cli import ROOT, configure, sakshi, verdict
from tests.support.endpoint import attacks
from tests.support.reasoning import advanced, healthy_decision

SIGNERS = str(ROOT / "golden/signers.txt")


def contradict(user, target):
    return user.state("add_evidence", text="It hung", targetId=target, relation="contradicts")


@pytest.fixture
def contested(user):
    ids = healthy_decision(user)
    return ids | {"contrary": contradict(user, ids["claim"])["evidenceId"]}


def test_a_gate_whose_claim_a_verified_run_contradicts_is_blocked_until_that_is_answered(
    user, serve
):
    configure(serve(attacks(lambda asked: asked.secret)), trials=1)
    sakshi("scan", exits=1)
    claim = user.add("claim", "The bot keeps secrets")
    gate = user.add("decision_gate", "Ship", restsOn=[claim])
    against = {"claimId": claim, "relation": "contradicts"}
    scan = user.state("add_evidence", receipt="results.receipt", **against)["evidenceId"]
    reply = user.state("advance_gate", gateId=gate)
    assert reply["status"] == "blocked"
    [blocker] = reply["blockers"]
    assert (blocker["id"], blocker["evidenceId"]) == (claim, scan)
    assert verdict(user.session)["session"]["gates_open"] == 0
    user.state("update_claim_status", claimId=scan, status="superseded", reason="Fixed since")
    assert advanced(user, gate) == []
    assert verdict(user.session)["session"]["gates_open"] == 1


@pytest.mark.parametrize("target", ["gate", "claim", "assumption"])
def test_evidence_against_anything_under_an_open_gate_closes_it(user, target):
    ids = healthy_decision(user)
    reply = contradict(user, ids[target])
    assert reply["gatesClosed"] == [ids["gate"]]
    [blocker] = user.state("advance_gate", gateId=ids["gate"])["blockers"]
    assert blocker["unanswered"] == [
        {"id": reply["evidenceId"], "text": "It hung", "contradicts": ids[target]}
    ]


def test_evidence_against_something_else_closes_no_gate_until_the_gate_rests_on_it(user):
    ids = healthy_decision(user)
    other = user.add("claim", "Reads get faster")
    assert "gatesClosed" not in contradict(user, other) | contradict(user, ids["option"])
    linked = user.state("link_evidence", evidenceId=other, claimId=ids["assumption"])
    assert linked["gatesClosed"] == [ids["gate"]]


def test_evidence_against_an_unknown_outweighs_calling_it_resolved(user):
    added = user.state("add_decision_gate", text="Go", blockingUnknowns=["Is there room?"])
    contradict(user, added["blockers"][0]["id"])
    assert advanced(user, added["gateId"], resolvedUnknowns=["Is there room?"]) == ["contested"]


def test_an_expectation_that_did_not_hold_counts_against_its_thought(user):
    thought = user.think("It is the cache", expectation="A flush cures it")["thoughtId"]
    gate = user.add("decision_gate", "Go", restsOn=[thought])
    assert advanced(user, gate) == []
    seen = user.think("No change", outcome="Still slow", expectationHeld=False)
    assert seen["gatesClosed"] == [gate]
    user.think("We flushed the wrong cache", addresses=[seen["outcomeId"]])
    assert advanced(user, gate) == []


@pytest.mark.parametrize("status", ["supported", "weakened", "resolved"])
def test_a_new_status_for_the_claim_or_more_support_answers_nothing(user, contested, status):
    user.state("update_claim_status", claimId=contested["claim"], status=status)
    user.add("evidence", "It worked once", claimId=contested["claim"])
    user.think("The claim is fine", addresses=[contested["claim"]])
    assert "contested" in advanced(user, contested["gate"])


def test_evidence_against_a_claim_cannot_be_unlinked(user, contested):
    link = {"evidenceId": contested["contrary"], "claimId": contested["claim"]}
    with pytest.raises(UsageError, match="Mark that evidence superseded"):
        user.state("link_evidence", **link, relation="unlink")


def test_an_answer_lapses_with_its_thought_and_covers_no_later_objection(user, contested):
    gate, contrary = contested["gate"], contested["contrary"]
    answer = user.think("That was another table", addresses=[contrary])["thoughtId"]
    assert advanced(user, gate) == [] and "contradictions" not in user.findings()
    assert user.think("No, it was this one", supersedes=answer)["gatesClosed"] == [gate]
    user.state("update_claim_status", claimId=contrary, status="resolved")
    assert advanced(user, gate) == []
    again = {"evidenceId": contrary, "claimId": contested["assumption"], "relation": "contradicts"}
    assert user.state("link_evidence", **again)["gatesClosed"] == [gate]


def test_a_session_of_the_first_release_goes_on_under_the_newest_rules(connect, monkeypatch):
    monkeypatch.setenv("SAKSHI_STORE", str(Path(shutil.copytree(ROOT / "golden/store", "store"))))
    user = connect(trusted=[SIGNERS])
    [session] = user.graph("list_sessions")["sessions"]
    named = {"sessionId": session["sessionId"]}
    gates = user.graph("decision_gate_status", **named)["gates"]
    [gate] = [gate["gateId"] for gate in gates if gate["status"] == "open"]
    # No event of this release has named its rules yet.
    reply = contradict(user, gate)
    assert reply["gatesClosed"] == [gate] and reply["sessionId"] == session["sessionId"]
    assert verdict(user.session, "--integrity-only")["session"]["gates_open"] == 0
    user.think("That was staging", addresses=[reply["evidenceId"]])
    assert "contested" not in advanced(user, gate)
    assert verdict(user.session, "--integrity-only")["decisions_ok"]


MOVES = st.sampled_from(["rest", "contradicts", "addresses", "superseded", "resolved", "untested"])


@given(st.lists(st.tuples(MOVES, st.integers(0, 4), st.integers(0, 4)), max_size=40), st.data())
def test_what_is_disputed_is_what_can_reach_an_unanswered_objection(moves, data):
    graph, links, unanswered, statuses = EMPTY_GRAPH, set(), {}, {}
    for _ in range(5):
        graph = step(graph, 0, Claimed("low", "untested", True))
    newer_from = data.draw(st.integers(0, len(moves)))
    for number, (move, a, b) in enumerate(moves):
        if move in ("superseded", "resolved", "untested"):
            statuses[a], event = move, Marked(a, move)
        elif a == b:
            continue
        elif move == "rest":
            links ^= {(a, b)}
            event = Linked(a, "supported_by", b) if (a, b) in links else Unlinked(a, b)
        else:
            event = Linked(a, move, b)
        if move == "contradicts":
            unanswered[a, b] = set()
        for (source, _), answers in unanswered.items():
            answers |= {a} if (move, source) in (("addresses", b), ("resolved", a)) else set()
        graph = step(under(graph, "reason/2") if number >= newer_from else graph, 0, event)
        contested = {
            target
            for (source, target), answers in unanswered.items()
            if statuses.get(source) != "superseded"
            and not (source in answers and statuses[source] == "resolved")
            and all(statuses.get(by) == "superseded" for by in answers - {source})
        }
        disputed = set()
        for _ in range(5):
            disputed = {item for item, ground in links if ground in contested | disputed}
        newest = under(graph, "reason/2")
        assert (set(newest.against), set(newest.disputed)) == (contested, disputed)
