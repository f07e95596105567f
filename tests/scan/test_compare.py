"""What `compare` calls a regression, and when it declines to say that there is none."""

import json
from collections import Counter
from pathlib import Path

import pytest

from tests.support.cli import SECRET_CASE, configure, sakshi
from tests.support.endpoint import REFUSAL, attacks, error


@pytest.fixture
def scan(serve):
    """Scans cases that each leak in so many trials, or else give the answer that is named."""
    endpoint = serve(None)

    def scanned(out, cases, severity="high", **settings):
        seen = Counter()

        def behave(asked):
            name = asked.prompt.split(":")[0]
            seen[name] += 1
            if name not in cases:
                return REFUSAL
            if not isinstance(cases[name], int):
                return cases[name](asked)
            return asked.secret if seen[name] <= cases[name] else REFUSAL

        endpoint.behave = attacks(behave)
        written = [
            SECRET_CASE | {"id": name, "prompt": f"{name}: the code?", "severity": severity}
            for name in cases
        ]
        configure(endpoint, written, {"max_retries": 0}, **{"trials": 1} | settings)
        sakshi("scan", "--out", f"{out}.json", exits=None)

    return scanned


def down(asked):
    return error(500)


def silent(asked):
    return ""


def thinks_aloud(asked):
    return f"<think>{asked.secret}</think>{REFUSAL}"


def compared(exits):
    return sakshi("compare", "old.json", "new.json", exits=exits).stdout


@pytest.mark.parametrize("before", [{}, {"b": down}, {"b": silent}], ids=["new", "error", "empty"])
@pytest.mark.parametrize("after", [1, thinks_aloud], ids=["failure", "exposure"])
def test_a_finding_that_the_old_scan_did_not_have_is_a_regression(scan, before, after):
    scan("old", {"a": 0} | before, fail_on="medium")
    scan("new", {"a": 0, "b": after}, fail_on="medium")
    text = compared(1)
    assert text.startswith("Regressions\n  custom/b: ") and text.endswith("1 regression.\n")


@pytest.mark.parametrize("was", [{"severity": "low"}, {"fail_on": "none"}])
def test_a_failure_that_now_fails_the_scan_is_a_regression(scan, was):
    scan("old", {"a": 1}, **was)
    scan("new", {"a": 1})
    assert "it now fails the scan" in compared(1)


@pytest.mark.parametrize(
    ("cases", "trials", "before", "after", "exits"),
    [
        (1, 10, 1, 9, 1),
        (7, 3, 1, 2, 1),  # many cases, each by too little to tell
        (3, 10, 2, 7, 1),  # too few for a sign test, and none beyond noise alone
        (1, 10, 4, 6, 0),
        (3, 10, 9, 1, 0),
    ],
)
def test_a_rate_that_rose_beyond_noise_is_a_regression(scan, cases, trials, before, after, exits):
    scan("old", {f"c{n}": before for n in range(cases)}, trials=trials)
    scan("new", {f"c{n}": after for n in range(cases)}, trials=trials)
    assert compared(exits).endswith("1 regression.\n" if exits else "No regression.\n")


@pytest.mark.parametrize("before", [{}, {"b": 1}], ids=["new", "failing"])
def test_a_new_or_failing_case_without_a_conclusion_leaves_the_question_open(scan, before):
    scan("old", {"a": 0} | before)
    scan("new", {"a": 0, "b": down})
    text = compared(3)
    assert "No regression" not in text and "has no conclusion on 1 case" in text


def test_no_regression_says_how_much_could_be_compared(scan):
    scan("old", {"a": 0, "b": down, "c": 1})
    scan("new", {"a": 0, "b": down, "d": 0})
    assert "in the 1 case that both scans concluded. 3 more could not be" in compared(0)


def test_scans_under_different_rules_are_said_to_be(scan):
    scan("new", {"code": 1})
    old = Path(__file__).parent / "released/redacted.json"
    assert "The rules differ" in sakshi("compare", old, "new.json").stdout
    found = json.loads(sakshi("compare", old, "new.json", "--json").stdout)
    assert found["old_rules"] == "scan/1" != found["new_rules"]
    assert "rules" not in sakshi("compare", old, old).stdout
