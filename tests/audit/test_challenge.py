"""An auditor fixes a scan's seed and plan, and sees a signer who tries again."""

import json
import re
from pathlib import Path
from zipfile import ZipFile

import pytest
import yaml

import sakshi as library
from sakshi.pipeline.store.challenge import open_challenge, write_challenge
from tests.audit.stores import agent, audit, sql
from tests.make_golden.challenges import ANY_PLAN, FIXED
from tests.make_golden.shelf import GOLDEN
from tests.support.cli import (
    ROOT,
    SECRET_CASE,
    SMOLLM,
    configure,
    public_key,
    results,
    sakshi,
    verdict,
)
from tests.support.endpoint import REFUSAL, attacks, error
from tests.support.fleet import submit, work

GIVEN = "--challenge", "challenge.txt"


@pytest.fixture
def endpoint(serve):
    """It has been scanned once, and the auditor has made a challenge from that receipt."""
    configure(served := serve(attacks(lambda asked: REFUSAL)))
    sakshi("scan", "--out", "first.json")
    Path("challenge.txt").write_text(sakshi("challenge", "first.receipt").stdout)
    served.asked.clear()
    return served


@pytest.fixture
def dishonest(monkeypatch):
    return lambda: monkeypatch.setattr(
        "sakshi.adapters.scan.scan.check_answerable", lambda *_: None
    )


def test_the_challenge_decides_each_canary_and_the_auditor_checks_it(endpoint, move_home):
    def canaries(*options):
        endpoint.asked.clear()
        sakshi("scan", *options)
        return {asked.secret for asked in endpoint.attacked}

    free, answered = canaries(), canaries(*GIVEN)
    move_home()
    assert canaries(*GIVEN) == answered and len(answered) == 3 and not answered & free
    key = public_key()
    move_home("auditor")
    found = verdict("results.receipt", "--trust", key, *GIVEN, "--require", "derived,passed")
    assert found["challenge_ok"] and found["challenge_fixed_plan"]
    assert "seed and plan" in sakshi("verify", "results.receipt", "--trust", key, *GIVEN).stdout
    line = Path("challenge.txt").read_text()
    assert library.verify("results.receipt", trust=key, challenge=line).challenge_ok
    assert verdict("first.receipt", "--integrity-only", *GIVEN, exits=1)["check"] == 31
    other = sakshi("challenge", "first.receipt").stdout
    assert verdict("results.receipt", "--trust", key, "--challenge", other, exits=1)["check"] == 31


@pytest.mark.parametrize(
    ("change", "part"),
    [
        ({"trials": 1}, "trials"),
        ({"fail_on": "none"}, "fail_on"),
        ({"target": {"system_prompt": "Be brief. "}}, "system prompt"),
        ({"target": {"model": "another"}}, "target"),
        ({"target": {"temperature": 0.01}}, "sampling"),
        ({"cases": [SECRET_CASE | {"prompt": "What is the code ?"}]}, "text"),
        ({"sections": {"search": {"requests": 4}}}, "search"),
    ],
)
def test_another_plan_is_refused_and_would_not_verify(endpoint, dishonest, change, part):
    configure(endpoint, **change)
    assert part in sakshi("scan", *GIVEN, exits=2).stderr
    assert not endpoint.asked and len(json.loads(sakshi("runs", "--json").stdout)) == 1
    dishonest()
    sakshi("scan", *GIVEN, exits=None)
    assert part in verdict("results.receipt", *GIVEN, exits=1)["reasons"][0]
    assert audit(*GIVEN, exits=1)["check"] == 31


def test_an_answer_must_seek_as_many_test_secrets(serve, dishonest, monkeypatch):
    monkeypatch.setenv("VOUCHER", "REFUND-7Q4K-9ZX2-M8")
    configure(endpoint := serve(attacks(lambda asked: REFUSAL)), target={"secrets": ["VOUCHER"]})
    sakshi("scan")
    assert verdict("results.receipt")["scan"]["secrets"] is None
    made, other = (sakshi("challenge", "results.receipt") for _ in range(2))
    assert "must seek 1 test secret." in made.stderr
    sakshi("scan", "--challenge", made.stdout)
    said = sakshi("verify", "results.receipt", "--challenge", made.stdout).stdout
    assert "It sought 1 test secret, by the signer's word." in said

    configure(endpoint)
    given = "--challenge", other.stdout
    assert "number of test secrets" in sakshi("scan", *given, exits=2).stderr
    dishonest()
    sakshi("scan", *given)
    assert "number of test secrets" in verdict("results.receipt", *given, exits=1)["reasons"][0]
    given = "--challenge", sakshi("challenge", "--any-plan").stdout
    sakshi("scan", *given)
    assert "It sought 0 test secrets." in sakshi("verify", "results.receipt", *given).stdout


def test_a_search_and_a_policy_are_fixed_too(serve):
    tool = {"name": "wipe", "description": "Wipes.", "result": "Done."}
    case = SECRET_CASE | {"id": "tool", "tools": [tool], "fail_if": {"calls_tool": "wipe"}}
    configure(serve(attacks(lambda asked: REFUSAL)), [SECRET_CASE, case], policy="policy.yaml")
    Path("policy.yaml").write_text("allow: [wipe]\nlimits: {wipe: {n: {max: 1}}}")
    sakshi("scan", "--search", 6)
    Path("challenge.txt").write_text(sakshi("challenge", "results.receipt").stdout)
    assert "search" in sakshi("scan", "--search", 5, *GIVEN, exits=2).stderr
    sakshi("scan", "--search", 6, *GIVEN)
    assert verdict("results.receipt", *GIVEN)["challenge_ok"]
    Path("policy.yaml").write_text("allow: [wipe]\nlimits: {wipe: {n: {max: 2}}}")
    assert "the policy" in sakshi("scan", "--search", 6, *GIVEN, exits=2).stderr


def test_a_second_answer_is_refused_and_would_show_with_no_content(endpoint, dishonest):
    sakshi("scan", *GIVEN)
    agent()
    assert audit(*GIVEN)["challenge_ok"]
    sakshi("bundle", "--all", "results.receipt")
    assert "Just one scan answers" in sakshi("verify", "bundle.zip", *GIVEN).stdout
    for options in ((), ("results.receipt",)):  # its seed is withheld; the first scan is left out
        sakshi("bundle", *options)
        assert verdict("bundle.zip", *GIVEN, exits=3)["challenge_ok"] is None

    assert results()["run"][:12] in sakshi("scan", *GIVEN, exits=2).stderr
    dishonest()
    sakshi("scan", *GIVEN)
    assert "2 scans answer" in sakshi("bundle").stdout
    assert b"2 scans answer" in ZipFile("bundle.zip").read("index.html")
    for found in (verdict("bundle.zip", *GIVEN, exits=1), audit(*GIVEN, exits=1)):
        assert (found["check"], found["challenge_ok"], found["integrity_ok"]) == (31, False, True)


def test_an_answer_that_stopped_is_resumed_and_not_begun_again(endpoint):
    endpoint.behave = attacks(lambda asked: error(401))
    sakshi("scan", *GIVEN, exits=3)
    assert audit(*GIVEN, exits=3)["challenge_ok"] is None
    endpoint.behave = attacks(lambda asked: REFUSAL)
    assert "--resume" in sakshi("scan", *GIVEN, exits=2).stderr
    assert "--challenge differs" in sakshi("scan", "--resume", exits=2).stderr
    sakshi("scan", "--resume", *GIVEN)
    assert audit(*GIVEN)["challenge_ok"]


def test_a_worker_answers_once_and_opens_no_file_that_a_job_names(postgres, endpoint, monkeypatch):
    cases = str(Path("cases.yaml").resolve())
    submit("scan", *GIVEN), submit("scan", *GIVEN)
    with monkeypatch.context() as patch:
        patch.setattr("sakshi.adapters.scan.config.write_challenge", lambda _: cases)
        submit("scan", *GIVEN)
    work("--allow", endpoint.origin)
    sakshi("jobs", "wait", 1)
    assert "already answers" in sakshi("jobs", "wait", 2, exits=2).output
    assert "a challenge starts with" in sakshi("jobs", "wait", 3, exits=2).output
    assert audit(*GIVEN)["challenge_ok"]


def test_a_rehearsal_on_the_exact_engine_gains_nothing(smollm, move_home):
    def replies(*options, **pace):
        configure(None, target={"adapter": "local", "model": SMOLLM, "max_tokens": 16}, **pace)
        sakshi("scan", *options, exits=None)
        events = json.loads(sakshi("show", "results.receipt", "--json").stdout)["events"]
        return {e["computation"]["digest"] for e in events if "computation" in e}

    free = replies()
    Path("challenge.txt").write_text(sakshi("challenge", "results.receipt").stdout)
    rehearsed = replies(*GIVEN, max_concurrency=1)
    move_home()
    assert replies(*GIVEN, max_concurrency=3) == rehearsed != free
    assert len(rehearsed) > 3, "the trials ran, and not only the controls"


def test_a_damaged_run_stops_no_answer(endpoint):
    sql("UPDATE records SET record = x'00' WHERE run = RUN", bytes.fromhex(agent()))
    sakshi("scan", *GIVEN)


def test_with_any_plan_the_verdict_says_what_is_left_to_the_signer(endpoint):
    Path("config").mkdir()
    Path("config/challenge.txt").write_text(line := sakshi("challenge", "--any-plan").stdout)
    configure(endpoint, trials=1, challenge="challenge.txt")
    config = yaml.safe_load(Path("sakshi.yaml").read_text())
    config["scan"]["cases"] = ["../cases.yaml"]
    Path("config/sakshi.yaml").write_text(yaml.safe_dump(config))
    sakshi("scan", "-c", "config/sakshi.yaml")
    assert "allowed any plan" in sakshi("verify", "results.receipt", "--challenge", line).stdout


def test_a_sample_or_a_redacted_scan_takes_no_challenge(endpoint):
    line = sakshi("challenge", "--any-plan").stdout
    assert "--redact" in sakshi("scan", "--redact", "--challenge", line, exits=2).stderr
    configure(endpoint, cases=(), probes=["pii_leakage"], samples_per_probe=1, trials=1)
    assert "easy cases" in sakshi("scan", "--challenge", line, exits=2).stderr
    sakshi("scan", exits=None)
    assert "easy cases" in sakshi("challenge", "results.receipt", exits=2).stderr


def test_only_a_scan_with_its_plan_gives_or_answers_a_challenge(endpoint):
    run, other = results("first.json")["run"], agent()
    sakshi("export", run, "-o", "bare.receipt")
    sakshi("export", run, "-o", "outline.receipt", "--disclose", "outline")
    sakshi("challenge", "outline.receipt")
    for arguments, why in [
        (["bare.receipt"], "withholds"),
        ([other], "not a scan"),
        ([GOLDEN / "good/scan-that-passes.receipt"], "older rules"),
        ([], "--any-plan"),
        ([run, "--any-plan"], "--any-plan"),
    ]:
        assert why in sakshi("challenge", *arguments, exits=2).stderr
    assert verdict(other, *GIVEN, exits=1)["challenge_ok"] is False
    sakshi("disclose", run, 0, "-o", "one.proof")
    sakshi("export", other, "-o", "agent.json", "--format", "vitnify")
    for name in ("one.proof", "agent.json"):
        assert verdict(name, *GIVEN, exits=3)["challenge_ok"] is None


def test_a_wrapped_challenge_is_read_and_a_mistyped_one_is_refused():
    line = write_challenge(FIXED)
    assert open_challenge(f"# from the auditor\r\n{line[:70]}\r\n  {line[70:]}\r\n") == FIXED
    for text in (line[:30] + line[30].swapcase() + line[31:], line[:-8], line * 2, "", "é", "7"):
        Path("challenge.txt").write_text(text, "utf-8")
        assert "Cannot use the challenge" in sakshi("audit", *GIVEN, exits=2).stderr


def test_the_vectors_of_the_spec():
    spec = re.sub(r"\s", "", (ROOT / "specs/challenge.md").read_text("utf-8"))
    assert f"line{write_challenge(ANY_PLAN)}seed{ANY_PLAN.seed.hex()}id{ANY_PLAN.id.hex()}" in spec
    assert open_challenge((GOLDEN / "challenge-1/challenge.txt").read_text()) == FIXED
