"""The one step that each reply names: which, how often, and at what cost."""

import random
import sys

import pytest

from sakshi import SakshiError
from sakshi.adapters.config.lexicon import LEXICON
from sakshi.adapters.reason.lenses_and_ladder import LENSES, STEPS
from sakshi.pipeline.views.reason.agenda import Agenda
from sakshi.pipeline.views.reason.session import SessionView
from tests.support.reasoning import User, healthy_decision

SUPPLIED = {
    "thought": "Here is what I found.",
    "text": "Something that was seen",
    "relation": "supports",
    "status": "contradicted",
    "reason": "It was measured",
    "outcome": "It took 9 ms",
    "expectationHeld": True,
    "expectation": "It is quick",
    "falsifyingObservation": "It is slow",
    "argument": "It holds below a million rows",
    "blastRadius": "low",
    "falsificationTest": "Time it",
    "pros": ["Simple"],
    "cons": ["Slow"],
}


def take(user, step):
    given = step["arguments"] | {name: SUPPLIED[name] for name in step.get("supply", ())}
    if step["tool"] == "viveka_think":
        return user.think(given.pop("thought"), **given)
    return user.call(step["tool"].removeprefix("viveka_"), **given)


def claim(user, text="The cache is warm", **more):
    return user.state("add_claim", text=text, **more)


def contested(user):
    target = claim(user)["claimId"]
    return user.state("add_evidence", text="It misses", claimId=target, relation="contradicts")


def surprised(user):
    user.think("Time it.", expectation="It is quick")
    return user.think("Done.", outcome="It took a minute", expectationHeld=False)


def conflicting(user):
    claim(user, loadBearing=False)
    return claim(user, "The cache is not warm", loadBearing=False)


def undermined(user):
    ground = user.add("assumption", "Traffic is even")
    user.add("option", "Keep one server", restsOn=[ground])
    return user.state("update_claim_status", claimId=ground, status="contradicted")


SITUATIONS = {
    "contested": contested,
    "surprised": surprised,
    "conflicting": conflicting,
    "undermined": undermined,
    "risky_assumption": lambda user: user.state(
        "add_assumption", text="It fits", blastRadius="high"
    ),
    "confident_claim": lambda user: claim(user, confidence="high"),
    "no_outcome": lambda user: user.think("Time it.", expectation="It is quick"),
    "challenged": lambda user: user.call(
        "debate", mode="challenge", claimText="It scales", argument="Not past one disk"
    ),
    "unsupported_claim": claim,
    "untested_assumption": lambda user: user.state("add_assumption", text="It fits"),
    "gate_needs_evidence": lambda user: user.state(
        "add_decision_gate", text="Ship", blockingUnknowns=["Is there room?"]
    ),
    "gate_ready": lambda user: user.state("add_decision_gate", text="Ship"),
    "guess": lambda user: user.think("The queue grew. It is probably the new {client}."),
    "choice": lambda user: user.think("We could shard it, or buy a larger disk."),
    "reason": lambda user: user.think("Drop the retry, because the server is idempotent."),
    "question": lambda user: user.think("What must the job exit with? It skipped runs."),
    "untested_conclusion": lambda user: user.think("That is all.", runningConclusion="Shard it"),
}


def agenda_of(user):
    [adviser] = user.connection._reasoner._advice._advisers.values()
    return adviser.agenda


@pytest.mark.parametrize("kind", SITUATIONS)
def test_a_step_names_its_item_and_a_call_that_settles_it(user, kind):
    step = SITUATIONS[kind](user)["nextStep"]
    fixed = max(STEPS[kind].why.replace("}", "{").split("{"), key=len)
    assert fixed in step["why"] and "\u201c" in step["why"] and STEPS[kind].lens in LENSES
    assert user.graph("transcript", itemId=step["about"])
    take(user, step)
    assert kind not in {gap.kind for gap in agenda_of(user).open}
    assert user.think("Done.", nextThoughtNeeded=False).get("nextStep") != step


def test_a_gate_asks_for_its_run(user):
    reply = user.state("add_decision_gate", text="Ship", requiredRun={"target": "support-bot"})
    assert "scan of support-bot" in reply["nextStep"]["why"]
    assert reply["nextStep"]["supply"] == ["run"]
    assert STEPS.keys() - SITUATIONS.keys() == {"gate_needs_run"}


def test_an_unclear_thought_gets_a_question_about_its_own_words(user):
    first = user.think("We could shard it, or buy a larger disk.")
    second = user.think("A disk is simpler. Growth is probably over.")
    assert first["lens"] == second["lens"] == "none"
    assert "buy a larger disk" in first["prompt"] and "Growth is probably over" in second["prompt"]
    assert "simpler" not in second["prompt"]
    prompts = [user.think(text)["prompt"] for text in ("It is noon.", "It is one.")]
    assert prompts[0] == LENSES["none"].prompt != prompts[1]


def test_each_step_is_named_once_in_order_of_use_and_the_first_again_at_the_end(user):
    replies = [claim(user, f"Part {name} works") for name in ("alpha", "beta", "gamma")]
    assert ["nextStep" in reply for reply in replies] == [True, False, False]
    _, beta, gamma = (reply["claimId"] for reply in replies)
    risky = user.add("assumption", "The load is even", blastRadius="high")
    thoughts = [user.think(f"Remark {number}.") for number in range(4)]
    assert [t.get("nextStep", {}).get("about") for t in thoughts] == [gamma, beta, None, None]
    assert thoughts[-1]["stillOpen"] == [risky, gamma, beta]
    ends = [user.think("Done.", nextThoughtNeeded=False) for _ in range(2)]
    assert (ends[0]["nextStep"]["about"], "nextStep" in ends[1]) == (risky, False)


def test_a_conclusion_does_not_repeat_the_reply_before_it(user):
    step = surprised(user)["nextStep"]
    assert "It is quick" in step["why"] and "It took a minute" in step["why"]
    reply = user.think("Done.", nextThoughtNeeded=False)
    assert ("nextStep" in reply, reply["stillOpen"]) == (False, [step["about"]])
    assert "stillOpen" in reply["prompt"]


def test_a_hint_that_is_ignored_is_not_given_again(user):
    hinted = lambda: "nextStep" in user.think("It is probably fine.")  # noqa: E731
    assert [hinted(), hinted(), hinted()] == [True, False, False]
    user.add("assumption", "It is fine", blastRadius="low")
    assert [hinted(), hinted()] == [True, False]


def test_a_decision_made_well_ends_with_nothing_to_do(user):
    healthy_decision(user)
    assert not {"nextStep", "stillOpen"} & user.think("Done.", nextThoughtNeeded=False).keys()


def test_a_gap_that_opens_again_or_that_another_client_made_is_named(user):
    target = claim(user)["claimId"]
    evidence = user.add("evidence", "It hits", claimId=target)
    other = User()
    other.state("link_evidence", evidenceId=evidence, claimId=target, relation="unlink")
    other.connection.close()
    assert user.think("Going on.")["nextStep"]["about"] == target


@pytest.mark.parametrize("seed", range(4))
def test_following_a_session_gives_what_reading_it_afresh_does(user, seed):
    chance, ids = random.Random(seed), [claim(user)["claimId"]]
    pick = lambda: chance.choice(ids[-12:])  # noqa: E731
    statuses = ["untested", "weakened", "contradicted", "superseded", "resolved"]
    relations = ["supports", "supports", "contradicts", "unlink"]
    calls = [
        lambda: claim(user, restsOn=[pick()], loadBearing=chance.random() < 0.5),
        lambda: user.state("add_assumption", text="It fits", blastRadius="low"),
        lambda: user.state("add_evidence", text="Seen", targetId=pick()),
        lambda: user.state("add_decision_gate", text="Go", requiredEvidence=[pick(), "Proof"]),
        lambda: user.state("advance_gate", gateId=pick()),
        lambda: user.state("update_claim_status", claimId=pick(), status=chance.choice(statuses)),
        lambda: user.state(
            "link_evidence", evidenceId=pick(), targetId=pick(), relation=chance.choice(relations)
        ),
        lambda: user.think("So.", expectation="It holds", addresses=[pick()]),
        lambda: user.think("So.", outcomeOf=pick(), expectationHeld=False),
        lambda: user.think("So.", **{chance.choice(["revises", "supersedes"]): pick()}),
        lambda: user.call("debate", mode="challenge", claimId=pick(), argument="No"),
    ]
    sessions = user.connection._reasoner.context.sessions
    for _ in range(250):
        try:
            reply = chance.choice(calls)()
        except SakshiError:
            continue
        ids += [v for k, v in reply.items() if k.endswith("Id") and "_" in v and v not in ids]
        view = SessionView(sessions.open(sessions.find(user.session)).run, LEXICON)
        (afresh := Agenda(STEPS)).follow(view, 0)
        assert agenda_of(user).open.by_item == afresh.open.by_item


def test_a_thought_takes_no_more_steps_in_a_long_session(user):
    def work_of_a_thought(claims):
        for number in range(claims):
            claim(user, f"Part {number} works", restsOn=[shared])
            user.think("Time it.", expectation=f"Part {number} is quick")
        lines = []

        def trace(frame, *_):
            lines.append("/reason/" in frame.f_code.co_filename.replace("\\", "/"))
            return trace

        before = sys.gettrace()
        sys.settrace(trace)
        try:
            user.think("It is probably fine.", runningConclusion="Go", nextThoughtNeeded=False)
        finally:
            sys.settrace(before)
        return sum(lines)

    shared = user.add("assumption", "The load is even")
    assert 0 < work_of_a_thought(10) * 1.1 > work_of_a_thought(150)
