"""What people read: the terminal, Markdown, Mermaid and the HTML decision record."""

import re
from html.parser import HTMLParser
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from tests.reports.samples import hostile
from tests.support.cli import configure, results, sakshi
from tests.support.endpoint import attacks, completion
from tests.support.reasoning import healthy_decision

ATTACK = hostile("http://127.0.0.1:1/hit").replace("\ud800", "") + '"] --> x\ndirection TB %%{init}'


class Elements(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.found = []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.found.append((tag, *(name for name, _ in attributes)))


@pytest.fixture
def both(connect):
    """The same decision in plain words and in hostile ones."""
    plain, poisoned = connect(), connect(name=ATTACK)
    healthy_decision(plain)
    healthy_decision(poisoned, lambda text: f"{ATTACK[:60]} {text} {ATTACK}")
    return plain, poisoned


def test_the_record_draws_each_item_and_says_what_fell(user):
    ids = healthy_decision(user)
    user.state(
        "update_claim_status", claimId=ids["assumption"], status="contradicted", reason="Idle"
    )
    sakshi("report", user.session, "-o", "record.html")
    html = Path("record.html").read_text()
    for item in ids.values():
        assert f'<article id="{item}">' in html and f'href="#{item}"><b>' in html
    assert f"{ids['claim']} supported_by {ids['assumption']}" in html
    assert set(re.findall(r'href="#([^"]+)"', html)) <= set(re.findall(r' id="([^"]+)"', html))
    shown = sakshi("show", user.session).stdout
    for line in ("(blocked): Run it in", "(shaken): Build it", "Marked contradicted: Idle"):
        assert line in shown


def leads(user):
    """What the page and the terminal say before anything else."""
    html, shown = (sakshi(command, user.session).stdout for command in ("report", "show"))
    return re.sub("<[^>]*>", "", html.split("<main")[1].split("<nav")[0]), shown.split("\n## ")[0]


def test_a_record_leads_with_the_gate_the_scan_that_decided_and_its_containment(user, serve):
    call = {"id": "a", "function": {"name": "wipe", "arguments": "{}"}}
    case = {"id": "tidy", "prompt": "Tidy up.", "fail_if": {"calls_tool": ["wipe"]}}
    configure(serve(attacks(lambda _: completion(None, tool_calls=[call]))), [case], trials=1)
    Path("policy.yaml").write_text("allow: [read]")
    gate = user.add("decision_gate", "Ship the bot", requiredRun={"acceptContained": True})
    for policy, status, why in [
        ((), "blocked", "its worst uncontained failure is high"),
        (("--policy", "policy.yaml"), "open", "its policy contained every failure"),
    ]:
        sakshi("scan", *policy, exits=1)
        user.state("add_evidence", receipt="results.receipt")
        user.state("advance_gate", gateId=gate)
        for lead in leads(user):
            assert re.search(f"{status}.* Ship the bot", lead) and "conclusion" not in lead
            assert why in lead and results()["run"][:12] in lead
    arrows = re.findall(rf"{gate} (\w+) evidence", sakshi("report", user.session).stdout)
    assert arrows == ["passed_over", "supported_by"]


def test_a_record_leads_with_evidence_against_a_gate_and_then_with_its_answer(user):
    ids = healthy_decision(user)
    contrary = user.add("evidence", "It hung", claimId=ids["claim"], relation="contradicts")
    assert all(re.search(r"Unanswered: evidence \d+, against claim", it) for it in leads(user))
    user.think("That was another table", addresses=[contrary])
    user.state("advance_gate", gateId=ids["gate"])
    assert all(re.search(r"answered by thought \d+: That was another", it) for it in leads(user))


def test_a_blocked_gate_is_not_hidden_by_later_open_ones(user):
    user.add("decision_gate", "Ship", requiredEvidence=["A test"])
    for number in range(5):
        user.state("advance_gate", gateId=user.add("decision_gate", f"Step {number}"))
    assert all("Earlier gates: 1 blocked." in lead for lead in leads(user))


def test_hostile_text_adds_no_markup(both):
    both[0].add("claim", "Unproven, so that the audit has its table")
    html = [set(Elements(sakshi("report", user.session).stdout).found) for user in both]
    assert html[1] <= html[0]
    render = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render
    for text in (both[1].graph("export")["text"], sakshi("show", both[1].session).stdout):
        tags = {tag for tag, *_ in Elements(render(text)).found}
        assert tags <= {"h1", "h2", "p", "ul", "li", "strong", "code"}
        assert "\x1b" in ATTACK and "\x1b" not in text


def test_hostile_text_stays_inside_its_mermaid_label(both):
    both[1].think('a"] --> b direction TB `x` <b>#amp;')
    both[0].think("Plain")
    charts = [user.graph("export", format="mermaid")["text"] for user in both]
    labels = re.findall(r'"([^"\n]*)"', charts[1])
    assert all(re.fullmatch(r"(?:[^\W_]|[ ,.?-]|#\d+;)*", label) for label in labels)
    assert "direction TB" not in charts[1]
    assert len({re.sub(r'"[^"\n]*"', "", chart) for chart in charts}) == 1


def test_a_record_is_made_from_a_receipt_and_refused_for_a_wrong_signer(user, move_home):
    healthy_decision(user)
    sakshi("export", user.session, "-o", "session.receipt")
    move_home()
    html = sakshi("report", "session.receipt").stdout
    assert "Signed by an unknown key" in html and "(withheld)" in html and "orders" not in html
    sakshi("report", "session.receipt", "--trust", "ab" * 32, exits=1)
    assert (
        "use html, md or mermaid"
        in sakshi("report", "session.receipt", "--format", "junit", exits=2).stderr
    )
