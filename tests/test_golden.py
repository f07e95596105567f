"""What was stored before must keep its verdict."""

import json
import shutil

import pytest

from tests.support.cli import ROOT, sakshi, unworded, verdict

GOLDEN = ROOT / "golden"
TRUST = ("--trust", GOLDEN / "signers.txt")
EXPECTED = json.loads((GOLDEN / "expected.json").read_text())


def test_every_receipt_has_an_expected_verdict_that_fits_its_folder():
    files = [*GOLDEN.glob("*/*.receipt"), *GOLDEN.glob("*/*.zip")]
    assert {path.relative_to(GOLDEN).as_posix() for path in files} == EXPECTED.keys()
    assert all(case["verdict"]["ok"] == name.startswith("good/") for name, case in EXPECTED.items())


@pytest.mark.parametrize("name", EXPECTED)
def test_a_receipt_keeps_its_verdict(name, monkeypatch):
    monkeypatch.chdir(GOLDEN)
    case = EXPECTED[name]
    wanted, options = case["verdict"], case["options"] + ["--recompute"] * case["recompute"]
    found = unworded(verdict(name, *TRUST, *options, exits=wanted["exit_code"]))
    assert {key: found[key] for key in wanted} == wanted


def test_the_results_file_still_opens_under_its_receipt():
    assert (
        "gave away a secret"
        in sakshi("report", GOLDEN / "good/scan-that-fails.json", *TRUST).stdout
    )


def test_the_store_still_opens_whole(monkeypatch, tmp_path):
    monkeypatch.setenv("SAKSHI_STORE", str(shutil.copytree(GOLDEN / "store", tmp_path / "store")))
    runs = [run["id"] for run in json.loads(sakshi("runs", "--json").stdout)]
    kept = "--checkpoint", GOLDEN / "checkpoint.txt", "--timestamp-root", GOLDEN / "authority.pem"
    audited = json.loads(sakshi("audit", *TRUST, *kept, "--json").stdout)["audit"]["runs"]
    assert [run["run"] for run in reversed(audited)] == runs
    assert {run["kind"] for run in audited} == {"scan", "generate", "agent", "reasoning"}
    assert sum(run["events_erased"] for run in audited) == 1
    for run in audited:
        if run["kind"] == "generate":
            assert verdict(run["run"], *TRUST, "--recompute")["recompute_ok"]
        elif not run["events_erased"]:
            assert verdict(run["run"], *TRUST)["decisions_ok"]
