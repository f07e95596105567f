"""What was stored before must keep its verdict."""

import json
import shutil
from contextlib import closing
from io import BytesIO
from pathlib import Path
from typing import get_args

import apsw
import msgpack
import pytest

from sakshi.pipeline.events.registry import LAYOUTS
from sakshi.pipeline.store.checks import Check
from sakshi.pipeline.store.receipt import MAGIC, read_receipt
from sakshi.pipeline.verify.facts import State
from tests.make_golden.shelf import GOLDEN, TRUSTED, verdict_on
from tests.support.cli import public_key, sakshi, verdict
from tests.support.maintenance import agent_run

SETS = {path.parent: json.loads(path.read_text()) for path in sorted(GOLDEN.rglob("expected.json"))}
CASES = [case | {"folder": folder} for folder, cases in SETS.items() for case in cases]
[OF_THE_STORE] = [case for case in CASES if case["file"] == "store"]


def known(found, wanted):
    """A verdict without the fields that a later release added."""
    if isinstance(wanted, dict):
        return {key: known(found[key], wanted[key]) for key in wanted}
    if isinstance(wanted, list) and len(found) == len(wanted):
        return list(map(known, found, wanted))
    return found


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(GOLDEN)
    return shutil.copytree("store", tmp_path / "store")


def named(case):
    marks = [pytest.mark.heavy] * ("--recompute" in case["options"])
    return pytest.param(case, id=f"{case['folder'].name}/{case['file']}", marks=marks)


@pytest.mark.parametrize("case", list(map(named, CASES)))
def test_a_file_keeps_its_verdict(case, request):
    if request.node.get_closest_marker("heavy"):
        request.getfixturevalue("smollm")
    found = verdict_on(case["folder"], case["file"], case["options"])
    assert known(found, case["verdict"]) == case["verdict"]


@pytest.mark.parametrize("folder", SETS, ids=lambda folder: folder.name)
def test_the_first_verdict_on_each_file_fits_its_folder(folder):
    first = {case["file"]: case["verdict"]["ok"] for case in reversed(SETS[folder])}
    files = [*folder.glob("good/*"), *folder.glob("bad/*"), *folder.glob("store")]
    names = {path.relative_to(folder).as_posix() for path in files if path.suffix != ".json"}
    assert first == {name: not name.startswith("bad/") for name in names}


def test_each_check_fails_somewhere_and_each_state_is_reached():
    verdicts = [case["verdict"] for case in CASES]
    failed = {v["check"] for v in verdicts if v["exit_code"] == 1 and v["integrity_ok"] is not None}
    assert failed - {None} == {check.number for check in Check}
    states = {run["state"] for v in verdicts if v["audit"] for run in v["audit"]["runs"]}
    assert states == set(get_args(State))


def test_each_kind_of_event_is_in_a_good_receipt_or_the_store(store):
    with closing(apsw.Connection(str(store / "store.sqlite"))) as db:
        records = [record for (record,) in db.execute("SELECT record FROM records")]
    for data in map(Path.read_bytes, GOLDEN.glob("**/good/*.receipt")):
        if data.startswith(MAGIC):
            records += [entry.record for entry in read_receipt(BytesIO(data))[1]]
    assert {msgpack.unpackb(record)[3] for record in records} == LAYOUTS.keys()


def test_the_results_file_still_opens_under_its_receipt(monkeypatch):
    monkeypatch.chdir(GOLDEN)
    assert "gave away a secret" in sakshi("report", "good/scan-that-fails.json", *TRUSTED).stdout


@pytest.mark.usefixtures("smollm")
def test_the_stored_runs_still_list_and_recompute(store, monkeypatch):
    monkeypatch.setenv("SAKSHI_STORE", str(store))
    audited = OF_THE_STORE["verdict"]["audit"]["runs"]
    listed = [run["id"] for run in json.loads(sakshi("runs", "--json").stdout)]
    assert listed[::-1] == [run["run"] for run in audited]
    by_kind = {run["kind"]: run["run"] for run in audited}
    assert by_kind.keys() == {"scan", "generate", "agent", "reasoning"}
    assert verdict(by_kind["generate"], *TRUSTED, "--recompute")["recompute_ok"]


def test_the_store_takes_new_runs_and_is_backed_up(store, each_store, monkeypatch):
    if each_store == "postgres":
        sakshi("restore", store)
    else:
        monkeypatch.setenv("SAKSHI_STORE", str(store))
    run = agent_run()
    sakshi("forget", run.id, "--yes")
    sakshi("backup", store.parent / "saved")
    assert "Nothing is damaged" in sakshi("repair").stdout
    sakshi("audit", *OF_THE_STORE["options"], "--trust", public_key())


def test_the_store_restores_into_postgres_and_audits_the_same(store, postgres):
    sakshi("restore", store)
    found = json.loads(sakshi("audit", *OF_THE_STORE["options"], "--json").stdout)
    assert known(found, OF_THE_STORE["verdict"]) == OF_THE_STORE["verdict"]
