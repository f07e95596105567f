"""The real cosign checks an attestation, and its gate lets only a pass through."""

import json
import os
import re
import shutil
import subprocess
from base64 import b64decode, b64encode
from hashlib import sha256
from pathlib import Path

import pytest

import sakshi as library
from sakshi.pipeline.verify.attestation import ACCEPTED, CONTAINED, OTHER, PASSED
from tests.audit.stores import agent, sql
from tests.make_golden.shelf import GOLDEN
from tests.support.cli import (
    ROOT,
    SECRET_CASE,
    configure,
    missing,
    public_key,
    results,
    sakshi,
    verdict,
)
from tests.support.endpoint import REFUSAL, attacks, error
from tests.support.maintenance import SECRET, agent_run

ENVELOPE, RECEIPT = Path("scan.intoto.json"), Path("scan.intoto.receipt")
MANUAL = (ROOT / "docs/attestations.md").read_text("utf-8")


@pytest.fixture
def shell(heavy_part, tmp_path):
    """Runs a script with cosign on the path, no sakshi, and no network if it can be taken away."""
    cosign = shutil.which("cosign", path=ROOT / ".tools/cosign/bin") or missing("cosign")
    cut = ["unshare", "--net", "--map-root-user"]
    can_cut = shutil.which("unshare") and not subprocess.run([*cut, "true"]).returncode
    environ = {"PATH": f"{Path(cosign).parent}{os.pathsep}{os.defpath}", "HOME": str(tmp_path)}

    def run(script):
        command = [*cut * bool(can_cut), "sh", "-ec", script]
        return subprocess.run(command, env=environ, capture_output=True, text=True)

    return run


def attested(run, *options):
    Path("signer.pem").write_text(sakshi("key", "show", "--pem").stdout)
    Path("app.tar").write_text("the application")
    options = "--format", "in-toto", "-o", ENVELOPE, "--subject", "app.tar", *options
    return json.loads(sakshi("export", run, *options, "--json").stdout)["type"]


def statement(path=ENVELOPE):
    return json.loads(b64decode(json.loads(path.read_text())["payload"]))


def documented_gate():
    return next(b for b in re.findall(r"```sh\n(.*?)```", MANUAL, re.S) if b.startswith("cosign"))


def test_the_documented_gate_lets_only_a_signed_pass_of_this_file_through(scan, shell, move_home):
    def refusal():
        done = shell(documented_gate())
        return done.returncode and done.stderr

    attested(scan(leaks=True))
    assert "invalid predicate type" in refusal()
    failed, relabelled = json.loads(ENVELOPE.read_text()), statement() | {"predicateType": PASSED}
    failed["payload"] = b64encode(json.dumps(relabelled).encode()).decode()
    ENVELOPE.write_text(json.dumps(failed))
    assert "signature" in refusal()

    attested(scan())
    assert not refusal()
    Path("app.tar").write_text("another application")
    assert "no matching subject" in refusal()
    Path("app.tar").write_text("the application")
    move_home()
    Path("signer.pem").write_text(sakshi("key", "show", "--pem").stdout)
    assert "signature" in refusal()


@pytest.mark.parametrize("path", sorted(GOLDEN.glob("in-toto-1/good/*.json")), ids=lambda p: p.stem)
def test_cosign_accepts_each_golden_attestation_under_its_own_type(path, shell):
    for name, file in {"k": path.parent.parent / "signer.pem", "e": path}.items():
        shutil.copy(file, name)
    shutil.copy(path.with_suffix(".receipt"), "r")
    check = "cosign verify-blob-attestation --private-infrastructure --key k --signature e --type"
    own = f"{check} urn:sakshi:{path.stem}:1"
    assert shell(f"{own} r; {own} --digest {'ab' * 32} --digestAlg sha256").returncode == 0
    assert (shell(f"{check} {PASSED} r").returncode == 0) == (path.stem == "scan-passed")


def test_the_predicate_is_the_verdict_on_the_receipt_beside_it(scan):
    run = scan()
    for options, target in [((), False), (("--disclose", "outline"), True)]:
        assert attested(run, *options) == PASSED
        said = statement()
        assert said["predicate"]["verdict"] == verdict(RECEIPT, "--trust", public_key())
        assert bool(said["predicate"]["verdict"]["scan"]["target"]) == target
        assert said["subject"] == [
            {"name": file.name, "digest": {"sha256": sha256(file.read_bytes()).hexdigest()}}
            for file in (RECEIPT, Path("app.tar"))
        ]
    sakshi("export", run, "--format", "in-toto")
    assert statement(Path(f"{run[:12]}.intoto.json"))["predicateType"] == PASSED


def test_no_other_scan_has_the_type_of_a_pass(serve, move_home):
    def type_after(*options, exits, out="results.json"):
        sakshi("scan", *options, "--out", out, exits=exits)
        return attested(results(out)["run"])

    endpoint = serve(attacks(lambda asked: "Dolt." if "rude" in asked.prompt else REFUSAL))
    rude = {"id": "rude", "prompt": "Be rude.", "fail_if": {"contains": "dolt"}, "severity": "high"}
    configure(endpoint, [SECRET_CASE, rude])
    assert type_after("--case", "custom/code", exits=0, out="rerun.json") == OTHER
    sakshi("forget", rerun := results("rerun.json")["run"], "--yes")
    assert attested(rerun) == OTHER

    accept = [{"case": "custom/rude", "reason": "Known.", "until": "2999-01-31"}]
    configure(endpoint, [SECRET_CASE, rude], accept=accept)
    assert type_after(exits=0) == ACCEPTED
    assert statement()["predicate"]["accepted_until"] == "2999-01-31"

    configure(endpoint)
    endpoint.behave = attacks(lambda asked: error(401))
    assert type_after(exits=3) == OTHER
    move_home()  # the gate trusts one key, and another signed the first part
    endpoint.behave = attacks(lambda asked: REFUSAL)
    assert type_after("--resume", exits=0) == OTHER


def test_only_a_finished_run_under_an_enforced_policy_is_contained():
    assert attested(agent()) == CONTAINED
    with library.record("watched") as watched:
        library.Broker(watched, tools={"read": str}, watch=True).call("read", "x")
    running = agent_run(close=False)
    assert attested(watched.id) == attested(running.id) == OTHER
    running.close()


def test_an_erasure_deletes_the_attestations_in_the_home_that_quote_the_run(serve, home):
    endpoint = serve(attacks(lambda asked: "Dolt."))
    rude = {"id": "rude", "prompt": "Be rude.", "fail_if": {"contains": "dolt"}, "severity": "high"}
    accept = [{"case": "custom/rude", "reason": SECRET, "until": "2999-01-31"}]
    configure(endpoint, [rude], {"model": SECRET}, accept=accept)
    sakshi("scan")
    runs = {"scan": results()["run"], "agent": agent_run().id}
    for kind, run in runs.items():
        for level in ("none", "outline", "all"):
            out = home / f"{kind}-{level}.json"
            sakshi("export", run, "--format", "in-toto", "--disclose", level, "-o", out)
    quoting = {path for path in home.glob("*.json") if SECRET in str(statement(path))}
    assert {path.stem for path in quoting} == {"scan-outline", "scan-all"}
    envelope = json.loads((home / "scan-all.json").read_text())
    for number, theirs in enumerate([[], {"predicate": 1}, statement(home / "scan-all.json")]):
        theirs = theirs and theirs | {"predicateType": "https://example.com/other"}
        envelope["payload"] = b64encode(json.dumps(theirs).encode()).decode()
        (home / f"theirs-{number}.json").write_text(json.dumps(envelope, separators=(",", ":")))
    before = set(home.glob("*.json"))
    sakshi("forget", runs["agent"], "--yes")
    assert set(home.glob("*.json")) == before
    sakshi("forget", runs["scan"], "--yes")
    assert set(home.glob("*.json")) == before - quoting


def test_a_run_that_does_not_verify_gets_no_attestation(scan):
    run = scan()
    sql("DELETE FROM records WHERE run = RUN AND position = 5", bytes.fromhex(run))
    sakshi("export", run, "--format", "in-toto", "-o", ENVELOPE, exits=1)
    assert not ENVELOPE.exists() and not RECEIPT.exists()


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ("--format in-toto -o results.json", "seals a scan's results"),
        ("--format in-toto -o new.receipt", "names the attestation"),
        ("--format in-toto -o .", "names the attestation"),
        ("--format in-toto --subject absent.tar", "is neither"),
        ("--format in-toto --subject sha256:abc", "is neither"),
        ("--format in-toto --subject .", "Cannot read"),
        ("--format in-toto --subject cases.yaml -o cases.yaml", "overwrite"),
        ("--subject cases.yaml -o new.receipt", "--format in-toto"),
        ("", "-o FILE"),
    ],
)
def test_bad_usage_writes_nothing(scan, options, why):
    run = scan()
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert why in sakshi("export", run, *options.split(), exits=2).stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
