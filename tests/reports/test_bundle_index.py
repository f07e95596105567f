"""A bundle's first page, in real Chromium."""

from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname
from zipfile import ZipFile

import sakshi as api
from tests.audit.stores import agent, session
from tests.reports.runs import refund_agent
from tests.reports.test_browser import CONTRAST, SCREENS
from tests.support.cli import ROOT, configure, results, sakshi
from tests.support.endpoint import attacks
from tests.support.maintenance import agent_run

HOSTILE = "<img src=x onerror=alert(1)>\u202e" + "W" * 300


def opened(tab, *options):
    sakshi("bundle", *options)
    with ZipFile("bundle.zip") as bundle:
        assert bundle.namelist()[0] == "index.html"
        bundle.extractall("bundle")
    tab.open("about:blank")
    tab.open(Path("bundle/index.html").resolve().as_uri())
    return tab.run("[...document.querySelectorAll('.run')].map(each => each.innerText)")


def test_each_run_is_told_in_words_and_links_to_its_files(tab, user, serve):
    configure(serve(attacks(lambda asked: asked.secret)))
    sakshi("scan", "--system-name", "Support bot", exits=1)
    refund_agent()
    agent(HOSTILE)
    user.think("A thought.")
    session(user)
    running = agent_run(close=False)
    unfinished, reasoning, hostile, refunds, scan = opened(tab, "--disclose", "outline")
    running.close()
    for text in ("Support bot", "UTC", "Failed", "mock at", "1 case of 3 trials each: 1 failed"):
        assert text in scan
    assert "Limits on" in refunds and "not disclosed" not in refunds
    assert all(text in hostile for text in ("<img src=x", "Contained", "3 tool calls, 1 denied"))
    assert "1 thought" in reasoning
    assert "Unfinished" in unfinished and "Contained" not in unfinished
    assert "pip install ./verifier" in tab.run("document.querySelector('#check').innerText")
    assert len(tab.requests) == 1 and tab.run("document.images.length") == 0

    for link in map(urlparse, tab.run("[...document.links].map(each => each.href)")):
        assert Path(url2pathname(link.path)).is_file()
        assert not link.fragment or tab.run(f"!!document.getElementById('{link.fragment}')")
    for width, scheme in SCREENS:
        tab.emulate(width, scheme)
        assert tab.run("document.documentElement.scrollWidth") <= width
        assert tab.run(CONTRAST) >= 4.5


def test_it_says_what_is_withheld_and_what_was_left_out(tab, serve):
    configure(serve(attacks(lambda asked: asked.secret)))
    sakshi("scan", exits=1)
    [listed] = opened(tab, run := agent("A private name"))
    assert listed.startswith(f"Agent run {run[:12]}")
    page = tab.run("document.body.innerText")
    assert "--disclose outline" in page and "A private name" not in page
    assert "left out 1 run, and the ledger says that 1 of them failed" in page
    assert results()["run"][:12] in tab.run("document.querySelector('#left-out').innerText")


def test_it_says_what_a_policy_contained_and_which_run_had_none(tab):
    sakshi(
        "key", "trust", api.verify(receipt := ROOT / "golden/good/scan-contained.receipt").signer
    )
    sakshi("import", receipt)
    with api.record("ungated") as run:
        api.Broker(run, tools={"pay": lambda: "Paid."}, allow=[], watch=True).call("pay")
    scan, ungated = sorted(opened(tab, "--disclose", "outline"), key=lambda run: "ungated" in run)
    assert "The policy contained 1 of 1 failed case." in scan
    assert "It had no policy" in ungated and "denied" not in ungated
