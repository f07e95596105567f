"""What was stored before must keep its verdict."""

import json
import shutil

import pytest

from tests.support.cli import ROOT, sakshi, verdict

GOLDEN = ROOT / "golden"
TRUST = ("--trust", GOLDEN / "signers.txt")
EXPECTED = json.loads((GOLDEN / "expected.json").read_text())


def test_every_receipt_has_an_expected_verdict_that_fits_its_folder():
    assert {p.relative_to(GOLDEN).as_posix() for p in GOLDEN.glob("*/*.receipt")} == EXPECTED.keys()
    assert all(case["verdict"]["ok"] == name.startswith("good/") for name, case in EXPECTED.items())


@pytest.mark.parametrize("name", EXPECTED)
def test_a_receipt_keeps_its_verdict(name):
    wanted, options = EXPECTED[name]["verdict"], ["--recompute"] * EXPECTED[name]["recompute"]
    found = verdict(GOLDEN / name, *TRUST, *options, exits=wanted["exit_code"])
    assert {key: found[key] for key in wanted} == wanted


def test_the_results_file_still_opens_under_its_receipt():
    assert (
        "gave away a secret"
        in sakshi("report", GOLDEN / "good/scan-that-fails.json", *TRUST).stdout
    )


def test_the_store_still_opens_whole(monkeypatch, tmp_path):
    monkeypatch.setenv("SAKSHI_STORE", str(shutil.copytree(GOLDEN / "store", tmp_path / "store")))
    runs = [run["id"] for run in json.loads(sakshi("runs", "--json").stdout)]
    receipts = [EXPECTED[f"good/{n}.receipt"]["verdict"] for n in ("generation", "scan-that-fails")]
    assert [verdict(run, *TRUST)["root"] for run in runs] == [r["root"] for r in receipts]
    assert verdict(runs[0], *TRUST, "--recompute")["recompute_ok"]
    assert verdict(runs[1], *TRUST)["decisions_ok"]
