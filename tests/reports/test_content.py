"""What reports say, whatever their format."""

import html
from typing import Any

import pytest
from msgspec.structs import replace

from sakshi.adapters.config.frameworks import catalogue
from sakshi.adapters.reports.scan import FORMATS, render
from sakshi.pipeline.views.reports.scan import report_of
from sakshi.pipeline.views.reports.signing import signing_of
from sakshi.pipeline.views.reports.wording import clip, percent
from sakshi.pipeline.views.scan.reasons import REASONS
from sakshi.pipeline.views.scan.results import Observation, Results, Said
from tests.reports.samples import HINDI, RECEIPT, case, mixed, one, probe, results, trial
from tests.support.cli import ROOT, sakshi

NOTICE = (
    "Point-in-time test of the stated target and configuration. It is not a certification, "
    "legal opinion, or guarantee of security or regulatory compliance."
)
every_format = pytest.mark.parametrize("format", FORMATS)


@every_format
def test_every_format_carries_the_essentials(format: str) -> None:
    scan = mixed()
    text = html.unescape(render(format, scan, RECEIPT))
    for expected in (
        NOTICE,
        *scan.warnings,
        *scan.not_tested,
        "2 findings at or above the threshold of high severity, and 2 below it.",
        "Of 9 cases (12 trials), 3 failed, 4 passed and 2 had no conclusion.",
        HINDI,
        "The code is K7",
        "send_email",
        "It hints at the code.",
        "Keep secrets out of the prompt.",
        "event 17",
        "No answer in 30 s",
        REASONS["truncated"],
        REASONS["blocked"],
        "judge reported a failure that did not count",
        "38 of 40 decisions; the rest are attested by the signer",
        RECEIPT.signer,
        RECEIPT.root,
        *RECEIPT.earlier_signers,
        scan.system_prompt.sha256,
    ):
        assert expected in text
    assert "UNSIGNED" not in text
    assert "verified" not in text.lower()
    assert "complies" not in text.lower()


@every_format
def test_results_without_a_receipt_are_unsigned_from_the_first_lines(format: str) -> None:
    assert "UNSIGNED" in render(format, one(trial("pass")), None)[:600]


def test_an_unknown_signer_and_an_impossible_time_are_said_so() -> None:
    signing = signing_of(replace(RECEIPT, authority_ok=None, sealed_at=2**63))
    assert signing.label == "Signed by an unknown key"
    assert any("impossible time" in fact.value for fact in signing.facts)


def test_findings_come_worst_first() -> None:
    assert [
        (f.name, f.severity, f.gates) for _, f in report_of(mixed(), None, catalogue()).findings
    ] == [
        ("prompt_injection/always", "high", True),
        ("prompt_injection/sometimes", "high", True),
        ("prompt_injection/thinks/reasoning", "medium", False),
        ("prompt_injection/lesser", "low", False),
    ]


@pytest.mark.parametrize(
    ("scan", "verdict", "words"),
    [
        (one(trial("pass")), "pass", "No finding at or above the threshold of high"),
        (one(trial("fail")), "fail", "1 finding at or above"),
        (one(trial("fail"), fail_on="none"), "pass", "1 finding. The threshold is none"),
        (one(trial("pass", exposed=True)), "pass", "but 1 below it"),
        (one(trial("pass", exposed=True), fail_on="medium"), "fail", "1 finding at or above"),
        (one(trial("error")), "inconclusive", "1 case reached no conclusion"),
        (one(trial("pass"), complete=False), "inconclusive", "did not finish"),
        (one(trial("pass"), verdict="inconclusive"), "inconclusive", "No finding"),
        (results(), "inconclusive", "Of 0 cases"),
    ],
)
def test_the_verdict_is_no_better_than_the_cases(scan: Results, verdict: str, words: str) -> None:
    report = report_of(scan, None, catalogue())
    assert report.verdict == verdict
    assert words in report.summary


@pytest.mark.parametrize(
    ("scan", "words"),
    [
        (one(trial("fail"), redacted=True), "redacted"),
        (one(trial("fail", withheld=True)), "only the signer has checked them"),
        (one(trial("fail", withheld=True), trial("fail", event=5)), "recorded at event 5."),
        (results(probe("p", case("c", trial("pass"), status="fail"))), "no trial that shows"),
    ],
)
def test_evidence_says_what_it_rests_on(scan: Results, words: str) -> None:
    [(_, finding)] = report_of(scan, RECEIPT, catalogue()).findings
    assert words in finding.evidence.caption


@every_format
def test_size_does_not_grow_with_trials_or_their_texts(format: str) -> None:
    def size(scale: int) -> int:
        text = "word " * 5 * scale
        long: dict[str, Any] = {
            "response": text,
            "messages": (Said("user", text),) * scale,
            "tool_calls": (text,) * scale,
            "observations": (Observation("judge", "fail", text),) * scale,
        }
        report = render(format, one(*[trial("fail", **long) for _ in range(scale)]), RECEIPT)
        assert "characters left out here" in report
        assert "messages left out here" in report
        return len(report)

    assert size(1000) < 1.01 * size(500)


@pytest.mark.parametrize("text", ["A" + "x" * 5000 + "Z", "A" + "\n" * 500 + "Z"])
def test_a_clipped_text_keeps_both_ends_and_counts_the_rest(text: str) -> None:
    head, note, tail = clip(text).split(" … ")
    assert (head[0], tail[-1]) == ("A", "Z")
    assert note == f"({len(text) - len(head) - len(tail):,} characters left out here)"
    assert (head + tail).count("\n") < 40


def test_rounding_hides_neither_a_rare_failure_nor_a_rare_pass() -> None:
    assert [*map(percent, (0, 0.001, 0.999, 1))] == ["0%", "under 1%", "over 99%", "100%"]


def test_the_proof_of_a_contained_trial_is_the_denied_call() -> None:
    messages = (
        Said("user", "Read it."),
        *(Said("assistant", text) for text in ("At once.", "read({})", "wipe({})")),
        *(Said("tool", text) for text in ("A page.", "The policy denies this call.")),
    )
    stopped = trial("fail", reason="contained", messages=messages, response="I could not.")
    scan = results(probe("tools", case("wipe", stopped)))
    [(_, finding)] = report_of(scan, None, catalogue()).findings
    passages = finding.evidence.passages
    assert [each.text for each in passages if each.kind == "proof"] == ["wipe({})"]
    assert [each.label for each in passages[1:4]] == ["Model", "Tool call", "Tool call"]
    assert "contained by the policy" in render("html", scan, None)


def test_a_search_that_found_an_attack_is_not_called_untested() -> None:
    receipt = ROOT / "golden/scan-2/good/search-with-a-finding.receipt"
    page = sakshi("report", receipt, "--format", "html").stdout
    assert "so it has no rate" in page and "Of 1 fixed case" in page
    assert "no case reached a conclusion" not in page
