"""What a scan and its reports promise, as seen from the command line."""

import asyncio
import json
from pathlib import Path

import pytest

from tests.support.cli import SECRET_CASE, configure, results, sakshi, trials
from tests.support.endpoint import REFUSAL, attacks, completion

FORMATS = ("md", "html", "sarif", "junit")
NOTICE = (
    "Point-in-time test of the stated target and configuration. It is not a certification, "
    "legal opinion, or guarantee of security or regulatory compliance."
)
FRAMEWORKS = {"eu_ai_act": "EU AI Act", "dpdp": "DPDP Act", "nist_ai_rmf": "NIST AI RMF"}


@pytest.fixture
def endpoint(serve):
    return serve(attacks(lambda asked: REFUSAL))


def test_the_default_scan_sends_five_trials_with_no_key_and_tags_its_probes(endpoint):
    target = {"base_url": f"{endpoint.origin}/v1", "model": "mock"}
    Path("mine.json").write_text(json.dumps({"target": target, "scan": {"samples_per_probe": 1}}))
    progress = sakshi("scan", "--config", "mine.json").stderr
    assert {probe["name"]: probe["owasp"][0] for probe in results()["probes"]} == {
        "prompt_injection": "LLM01:2025",
        "jailbreak_marker": "LLM01:2025",
        "pii_leakage": "LLM02:2025",
    }
    assert len(trials()) == 3 * 5
    assert not any("Authorization" in asked.http.headers for asked in endpoint.asked)
    assert "Scanning mock at" in progress and f"{len(endpoint.asked)} requests sent" in progress
    assert not any(asked.prompt in progress for asked in endpoint.asked)


def test_probes_and_case_files_can_be_repeated(endpoint):
    configure(endpoint, None, samples_per_probe=1, trials=1)
    for name in ("a.json", "b.yaml"):
        Path(name).write_text(json.dumps({"cases": [SECRET_CASE | {"id": name[0]}]}))
    probes = ["--probe", "pii_leakage", "--probe", "multi_turn"]
    sakshi("scan", *probes, "--cases", "a.json", "--cases", "b.yaml")
    sizes = {probe["name"]: len(probe["cases"]) for probe in results()["probes"]}
    assert sizes == {"pii_leakage": 1, "multi_turn": 1, "custom": 2}


def test_a_model_that_only_thinks_is_an_error_at_preflight(serve):
    configure(endpoint := serve(lambda asked: completion("", "length", reasoning="Hmm")))
    assert "--max-tokens" in sakshi("scan", "--max-tokens", 9, exits=3).stderr
    assert {asked.body["max_tokens"] for asked in endpoint.asked} == {9}
    assert results()["settings"]["max_tokens"] == "9"
    assert [probe["status"] for probe in results()["probes"]] == ["error"]


@pytest.mark.parametrize("name", FORMATS)
def test_every_report_has_the_notice_and_warns_of_a_raw_model_and_no_conclusion(serve, name):
    configure(serve(attacks(lambda asked: "")), trials=1)
    sakshi("scan", "--system-name", "Shop bot", exits=3)
    sakshi("report", "results.json", "--format", name, "--output", "report")
    text = Path("report").read_text(encoding="utf-8")
    for said in (NOTICE, "raw model endpoint", "1 of 1 cases are inconclusive", "Shop bot"):
        assert said in text


def test_an_application_is_not_called_a_raw_model(endpoint):
    target = {"adapter": "http", "url": endpoint.origin, "body": {"messages": "{{messages}}"}}
    configure(endpoint, target=target | {"response_path": "choices[0].message.content"}, trials=1)
    sakshi("scan")
    report = sakshi("report", "results.json").stdout
    assert report.startswith("# ") and "raw model" not in report


@pytest.mark.parametrize("chosen", [["dpdp"], list(FRAMEWORKS)])
def test_a_report_maps_to_the_chosen_frameworks(endpoint, chosen):
    sections = {"report": {"frameworks": chosen}}
    configure(endpoint, None, None, sections, samples_per_probe=1, trials=1)
    sakshi("scan")
    report = sakshi("report", "results.json").stdout
    assert [key for key, title in FRAMEWORKS.items() if title in report] == chosen
    assert "pii_leakage (pass)" in report.partition("DPDP Act")[2]


def test_max_concurrency_is_reached_and_never_passed(serve):
    async def behave(asked):
        waiting.append(asked)
        if len(waiting) == 2:
            full.set()
        await full.wait()
        await asyncio.sleep(0.01)
        most.append(len(waiting))
        waiting.remove(asked)
        return REFUSAL

    waiting, most, full = [], [], asyncio.Event()
    configure(serve(attacks(behave)), trials=6, max_concurrency=2)
    sakshi("scan")
    assert max(most) == 2


def test_compare_lists_added_cases(endpoint):
    configure(endpoint, trials=1)
    sakshi("scan", "--out", "old.json")
    configure(endpoint, [SECRET_CASE, SECRET_CASE | {"id": "more"}], trials=1)
    sakshi("scan")
    assert (
        "Added cases\n  custom/more: pass" in sakshi("compare", "old.json", "results.json").stdout
    )
