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
    roots = {case["verdict"]["root"] for case in EXPECTED.values()}
    assert len(runs) >= 4
    for run in runs:
        found = verdict(run, *TRUST)
        assert found["root"] in roots
        assert found["decisions_ok"] or verdict(run, *TRUST, "--recompute")["recompute_ok"]
