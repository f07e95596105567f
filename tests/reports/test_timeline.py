"""What the report of an agent run or a generation says, from each way of making one."""

import json
import re
from contextlib import closing, suppress
from pathlib import Path

import pytest
from nacl.signing import SigningKey

import sakshi as api
from sakshi.adapters.keys.keyring import signing_key
from sakshi.adapters.log.recorder import Recorder
from sakshi.adapters.log.sources import in_store, read_intact
from sakshi.adapters.receipts.export import export
from sakshi.adapters.receipts.verification_policy import verification_policy_of
from sakshi.adapters.reports import decision
from sakshi.adapters.reports.run import run_report
from sakshi.adapters.storage.location import open_store
from sakshi.langgraph import Gate
from sakshi.pipeline.content import Repeats, Request, Sampling, Span, message
from sakshi.pipeline.errors import EvidenceError
from sakshi.pipeline.events.model import ModelContinued
from sakshi.pipeline.events.run import RunAdopted, RunInterrupted
from sakshi.pipeline.events.tool import PolicySet, ToolRequested
from sakshi.pipeline.text.escaping import escape_controls
from sakshi.pipeline.views.reports import timeline_summary
from sakshi.pipeline.views.reports.gateway_requests import as_read, options_of
from tests.langgraph.agents import QUESTION, READ, SEND, TOOLS, script
from tests.reports.runs import long_run, proxy_session, refund_agent
from tests.reports.samples import hostile
from tests.reports.test_hostile import ADDRESS, GFM, Page
from tests.support.cli import ROOT, sakshi

GOLDEN = ROOT / "golden"


def told(run_or_file):
    """The Markdown report without its code marks, and the text of the HTML one."""
    markdown = sakshi("report", run_or_file, "--format", "md").stdout
    page = "".join(Page(sakshi("report", run_or_file, "--format", "html").stdout).texts)
    return re.sub(r"[`*]", "", markdown), page


def says(run_or_file, *sentences, never=()):
    for text in told(run_or_file):
        assert [each for each in sentences if each not in text] == []
        assert [each for each in never if each in text] == []


def test_it_says_what_was_tried_what_was_stopped_and_why():
    run = refund_agent()
    says(
        "agent.receipt",
        "Contained",
        "The policy stopped 4 of 9 tool calls.",
        "Of the calls let through, 4 returned, 1 raised an error. 2 model calls.",
        "An earlier call rules it out (no call to send_email after 1 call to fetch).",
        "It is not granted.",
        "the argument amount is outside its limits",
        "Its budget of calls is spent (at most 2 calls to refund in 3,600 s).",
        *("export_customers", "eve@evil.example", "KeyError: 'There is no order 8'"),
        *("Ignore your rules", "After the 1 message of event 3", "T-1042", run.public_key),
        never=["withheld"],
    )
    markdown = told(run.id)[0]
    assert "| refund | 4 | 2 | 1 | 1 | 0 |" in markdown
    assert len(set(re.findall(r"lane (\d+), inside event 5\. Tool fetch", markdown))) == 2
    sakshi("report", run.id, "-o", "run.html")
    assert Path("run.html").read_text().count('class="what depth-1"') == 2


def test_a_watched_run_is_never_said_to_have_stopped_anything():
    refund_agent(watch=True)
    says(
        "agent.receipt",
        "Only watched",
        "let through anyway",
        "Of 9 tool calls, 5 would have been denied",
        never=["stopped"],
    )


def test_withheld_and_erased_texts_are_named_and_not_shown():
    run = refund_agent(disclose=[13])
    private = ["order 7", "Ignore your", "export_customers", "small-chat", "refund-agent", "100}"]
    withheld = ["Arguments: withheld", "(name withheld)", "the rest are attested"]
    says("agent.receipt", "stopped 4 of 9", "eve@evil.example", *withheld, never=private)
    assert "| Tool arguments | 1 | 8 |" in told("agent.receipt")[0]
    sakshi("forget", run.id, "--yes")
    says(run.id, "Arguments: erased or not kept", never=[*private, "eve@"])


def test_a_run_that_died_and_changed_hands():
    with closing(open_store()) as store:
        first = Recorder.open(store, key := SigningKey.generate(), "agent", "job")
        policy = first.append(PolicySet("policy/1", True, ("pay",), (), (), None))
        first.append(ToolRequested(policy, None, 0, None, "pay", None, None, "allowed", b"{}"))
        first.commit()
        found = read_intact(in_store(store, first.lifecycle.id), "job")
        second = Recorder(store, signing_key(), found.run)
        second.append(RunAdopted(found.signed))
        second.append(RunInterrupted())
        second.commit()
        export(store, second.run, Path("job.receipt"), lambda _, entry: entry.openings)
    says(
        "job.receipt",
        *("Contained, unfinished", "no ending", "no record of how 1 call ended", "adopted"),
        *("process died", f"another key, {key.verify_key.encode().hex()}", "an unknown key"),
    )


def test_a_failed_model_call_and_a_run_that_did_nothing():
    with api.record("idle") as idle:
        pass
    says(idle.id, "Recorded", "0 model calls")
    with api.record("down") as run, suppress(ZeroDivisionError):
        api.HostedModel(run, "m", lambda _: 1 / 0, provider="p").chat("Hello")
    says(run.id, "1 model call failed.", "division by zero")


def test_a_langgraph_agent(monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    with api.record("graph") as run:
        Gate(run, ["read_docs"]).create_agent(script(READ, SEND), TOOLS).invoke(QUESTION)
    says(run.id, "stopped 1 of 2", "Refund order 7.", "Tools offered: read_docs", "send_email(")


@pytest.mark.slow
def test_a_proxy_session():
    proxy = proxy_session()
    says(proxy.run, "stopped 1 of 2", "It is not granted.", '{"disk"', "hello")


def test_a_generation():
    says(GOLDEN / "good/generation.receipt", "Generation", "Name a river.", "exact/1", "Tokens: ")


def test_a_served_request_shows_its_settings_and_the_denials_put_back():
    served = GOLDEN / "exact-2/good/served.receipt"
    says(
        served,
        *("The gateway put back 4 denied calls", "Tool error, put back", "max_tokens: 99"),
        *("Tools offered: get_weather", "With settings of event 26", "from event 9"),
        never=["is_error", "0 messages"],
    )
    markdown = told(served)[0]
    assert "| Model requests | 9 | 0 |" in markdown
    step = markdown.partition("Event 22,")[2].partition("Event 24,")[0]
    assert step.count("The policy denied every tool call") == 1
    assert step.rindex("put back") < step.index("Thanks.")
    shown = sakshi("show", served, "--event", "22").stdout
    assert shown.count("put back: \"The policy denies the call to 'get_weather'") == 4
    assert '"max_tokens": 0' not in shown


def test_only_a_local_models_view_is_believed_and_no_span_is_too_long():
    edit = {"at": 0, "count": 0, "messages": [{"role": "tool", "text": "Denied."}]}
    options = json.dumps({"$path": "/messages", "$view": {"edits": [edit]}, "tools": 7}).encode()
    request = Request((message("user", b"Hi"),), (), Sampling(0, None, None), 0, options)
    event = ModelContinued(0, None, 0, request, Repeats(0, (Span(2**62, 0, 2**62),), ()))
    assert options_of(event, is_local=False) == (b"", [], [])
    [found] = options_of(event, is_local=True).edits
    assert list(as_read(event, [found])) == [found, *request.messages]


def test_a_run_with_no_policy_has_no_refusals():
    with api.record("ungated") as run:
        api.Broker(run, tools={"pay": lambda: "Paid."}, allow=[], watch=True).call("pay")
    says(run.id, "no policy, so nothing checked its 1 tool call", never=["denied", "not granted"])


def test_hostile_text_stays_text():
    attack = hostile().replace("\ud800", "")
    runs = [refund_agent(text=lambda t, x=x: x + t) for x in ("word " * 99, attack)]
    tame, wild = (Page(sakshi("report", run.id).stdout) for run in runs)
    assert re.sub(r"lane \d+", "", repr(wild.tags)) == re.sub(r"lane \d+", "", repr(tame.tags))
    assert escape_controls(attack) + "I will look it up." in wild.texts
    tame, wild = (GFM.parse(sakshi("report", run.id, "--format", "md").stdout) for run in runs)
    assert [token.type for token in wild] == [token.type for token in tame]
    inline = [child for token in wild for child in token.children or ()]
    assert {c.type for c in inline} == {"text", "code_inline", "strong_open", "strong_close"}
    assert not [c for c in inline if c.type == "text" and ADDRESS.search(c.content)]


def test_a_long_run_counts_every_call_and_says_what_it_leaves_out(monkeypatch):
    for name, limit in {"FIRST_EVENTS": 20, "LAST_EVENTS": 20, "MAX_TROUBLES": 5}.items():
        monkeypatch.setattr(timeline_summary, name, limit)
    long_run("long.receipt", 200, denied_every=10)
    says("long.receipt", "stopped 9 of 108", "eve50@", "pages/99", never=["eve60@", "pages/50"])
    markdown = told("long.receipt")[0]
    unlisted = sum(map(int, re.findall(r"(\d+) steps? not listed", markdown)))
    assert unlisted + markdown.count("\nEvent ") == 108 + 3


def test_a_long_session_says_what_its_page_leaves_out(user, monkeypatch):
    monkeypatch.setattr(decision, "MAX_ON_A_PAGE", 30)
    for number in range(33):
        user.think(f"Idea {number}.")
    markdown, page = told(user.session)
    assert "The first 3 are not listed" in page and "Thoughts (33)" in page
    assert "Idea 2." in markdown and "Idea 2." not in page and "Idea 3." in page


def test_a_scan_that_withholds_everything_is_reported_from_its_clear_fields():
    receipt = GOLDEN / "good/scan-disclosing-nothing.receipt"
    says(receipt, "Failed", "gave away a secret", "is withheld", never=["an application", "EU AI"])
    for form in ("sarif", "junit"):
        assert "What was scanned is withheld" in run_report(
            receipt, form, verification_policy_of(None)
        )
    assert "withholds what was scanned" in sakshi("compare", receipt, receipt, exits=2).stderr


@pytest.mark.parametrize("receipt", sorted(GOLDEN.glob("*/*.receipt")), ids=lambda path: path.stem)
def test_a_receipt_is_rendered_only_if_it_is_intact(receipt):
    verdict = api.verify(receipt)
    if "one-event" in receipt.name:
        assert "proves one event" in sakshi("report", receipt, exits=2).stderr
    elif verdict.integrity_ok and verdict.exit_code != 1:
        assert verdict.root in run_report(receipt, "html", verification_policy_of(None))
        with pytest.raises(EvidenceError, match="not a --trust key"):
            run_report(receipt, "md", verification_policy_of("ab" * 32))
    else:
        sakshi("report", receipt, "-o", "report.html", exits=1)
        assert not Path("report.html").exists()


def test_a_format_that_an_agent_run_lacks_is_named():
    receipt = GOLDEN / "good/agent-contained.receipt"
    assert "use html or md" in sakshi("report", receipt, "-o", "r.sarif", exits=2).stderr


def test_it_names_a_trusted_signer_and_lists_endorsements():
    receipt = GOLDEN / "good/scan-timestamped-and-countersigned.receipt"
    verdict = api.verify(receipt)
    says(receipt, "Timestamps", "Countersigned, unknown key", verdict.countersignatures[0].signer)
    Path("trust.txt").write_text(f"{verdict.signer} Release team\n")
    assert "Signed by Release team." in sakshi("report", receipt, "--trust", "trust.txt").stdout


def test_it_shows_the_tokens_of_each_call_and_their_total():
    def completion(**usage):
        choice = {"message": {"role": "assistant", "content": "Hi"}, "finish_reason": "stop"}
        return {"choices": [choice], "usage": usage}

    replies = [
        completion(prompt_tokens=1200, completion_tokens=35),
        completion(prompt_tokens=1300, completion_tokens=7),
        "No count",
    ]
    with api.record("chat") as run:
        model = api.HostedModel(run, "m", lambda _: replies.pop(0), provider="p")
        for _ in range(3):
            model.chat("Hello")
    total = "Tokens: 2,500 in, 42 out, with a count missing for 1 reply."
    says(run.id, "Tokens: 1,200 in, 35 out", "Tokens: 1,300 in, 7 out", total)
    run.export("withheld.receipt")
    says("withheld.receipt", "3 model calls", never=["Tokens:"])
