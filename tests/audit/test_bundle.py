import warnings
from collections import Counter
from contextlib import closing
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

import sakshi as library
import sakshi as sk
from sakshi.adapters.audit import bundle as bundling
from sakshi.adapters.audit.checkpoints import read_ledger
from sakshi.adapters.receipts.verification_policy import verification_policy_of
from sakshi.adapters.reports.run import run_report
from sakshi.adapters.storage.location import open_store
from sakshi.pipeline.stages.broker.checking import Checker
from sakshi.pipeline.store.protocol import LEDGER, Repair
from sakshi.pipeline.store.record import Entry
from sakshi.pipeline.verify import log
from tests.audit.stores import agent, checkpoint, delete, saved, session, sql, states
from tests.support.cli import public_key, sakshi, verdict
from tests.support.reasoning import User

BUNDLE = Path("bundle.zip")


def members():
    with ZipFile(BUNDLE) as bundle:
        return {name: bundle.read(name) for name in bundle.namelist()}


def rezip(files):
    with ZipFile(BUNDLE, "w", ZIP_DEFLATED) as bundle, warnings.catch_warnings(action="ignore"):
        for name, data in files:
            bundle.writestr(name, data)


def test_an_auditor_checks_all_of_it_in_a_clean_home(scan, move_home):
    user = User()
    user.think("A private text of mine.")
    runs = [session(user), scan(), scan(leaks=True), agent()]
    key, kept = public_key(), checkpoint()
    sakshi("bundle")
    files, clean = members(), move_home()
    assert len(files) == 2 + 2 * len(runs)
    assert not any(b"private text" in data for data in files.values())
    verdict(BUNDLE, exits=3)
    found = verdict(BUNDLE, "--trust", key, *kept)
    assert states(found) == dict.fromkeys(runs, "sound")
    assert (found["kind"], found["audit"]["only_grew"], found["decisions_ok"]) == (
        "bundle",
        True,
        None,
    )
    assert "1 PASS, 1 FAIL" in sakshi("verify", BUNDLE, "--trust", key).stdout
    assert library.verify(BUNDLE, trust=key, checkpoint=kept[1], require="contained")
    verdict(BUNDLE, "--trust", key, "--require", "passed", exits=1)
    verdict(BUNDLE, "--trust", key, "--require", "derived", exits=3)
    verdict(BUNDLE, "--trust", key, "--recompute", exits=3)
    assert not clean.exists()


def test_disclosed_content_lets_every_decision_be_derived(scan):
    scan(), agent()
    sakshi("bundle", "--disclose", "all")
    assert verdict(BUNDLE, "--require", "derived,passed,contained")["decisions_ok"]


def test_a_run_that_is_left_out_is_named_with_its_verdict(scan):
    worse, better = scan(leaks=True), scan()
    sakshi("bundle", "results.receipt")
    assert members()[f"receipts/{better}.receipt"] == Path("results.receipt").read_bytes()
    found = verdict(BUNDLE)
    assert states(found) == {worse: "left_out", better: "sound"}
    assert found["audit"]["runs"][0]["outcome"] == "fail"
    assert "left out" in verdict(BUNDLE, "--require", "passed", exits=3)["reasons"][0]


def test_a_run_that_the_signer_took_back_is_caught_by_a_checkpoint():
    agent()
    roll_back = saved(LEDGER)
    hidden, kept = agent(), checkpoint()
    roll_back(), delete(hidden)
    sakshi("bundle")
    assert verdict(BUNDLE, *kept, exits=1)["check"] == 28


def test_damaged_runs_are_left_out_loudly_and_never_sealed():
    good, damaged, gone = agent(), agent(), agent()
    sql("DELETE FROM records WHERE run = RUN AND position = 2", bytes.fromhex(damaged))
    delete(gone)
    sakshi("bundle", damaged, exits=1)
    assert not BUNDLE.exists()
    assert sakshi("bundle", exits=1).stderr.count("Left out") == 2
    assert states(verdict(BUNDLE)) == {good: "sound", damaged: "left_out", gone: "left_out"}


@pytest.mark.parametrize("options", [(), ("--disclose", "all")])
def test_a_run_with_damaged_content_is_left_out_even_if_no_content_is_disclosed(options):
    user = User()
    user.think("A private text of mine.")  # no seal of it exists yet
    with closing(open_store()) as store:
        store.repair(*with_changed_text(store, bytes.fromhex(session(user))))
    assert "not what the record committed to" in sakshi("bundle", *options, exits=1).stderr
    with closing(open_store()) as store:
        [entry] = read_ledger(store)[0].runs.values()
    assert "seal" not in [noted.signed.purpose for noted in entry.latest]


@pytest.mark.parametrize("options", [(), ("--disclose", "all")])
def test_a_run_whose_content_refutes_a_decision_is_left_out(monkeypatch, options):
    policy = {"allow": ["refund"], "limits": {"refund": {"amount": {"max": 100}}}}
    with monkeypatch.context() as dishonest, sk.record("forged") as run:
        dishonest.setattr(Checker, "check_arguments", lambda *_: iter(()))
        sk.Broker(run, tools={"refund": lambda amount: None}, policy=policy).call(
            "refund", amount=5000
        )
    assert "Check 16" in sakshi("bundle", run.id, *options, exits=1).stderr
    assert not BUNDLE.exists()


def with_changed_text(store, run):
    head, size = store.head(run)
    entries = [
        Entry(each.record, tuple(o and o.replace(b"private", b"PRIVATE") for o in each.openings))
        for each in store.entries(run, 0, size)
    ]
    return run, Repair(size, head, size, enumerate(entries))


@pytest.fixture
def folds(monkeypatch):
    """How often each run, by its id, has been folded from its start. Not the ledger."""
    counts, run_stages = Counter(), log.run_stages

    def counted(before, links):
        after = run_stages(before, links)
        if before.chain.size == 0 and after.lifecycle.opened.kind not in ("ledger", "register"):
            counts[after.lifecycle.id.hex()] += 1
        return after

    monkeypatch.setattr(log, "run_stages", counted)
    return counts


@pytest.mark.parametrize("disclose", [False, True])
def test_each_run_is_folded_once_and_again_if_its_content_is_withheld(scan, folds, disclose):
    user = User()
    user.think("One.")
    runs = [session(user), agent(), scan()]
    for named in ([], [*runs[:2], "results.receipt"]):
        folds.clear()
        with closing(open_store()) as store:
            assert (
                bundling.write_bundle(store, named, BUNDLE, "all" if disclose else "none", None)
                == []
            )
        as_a_file = {runs[2]: 1} if named else {}
        assert folds == dict.fromkeys(runs, 1 if disclose else 2) | as_a_file


def test_a_report_folds_its_run_once(folds):
    run = agent()
    folds.clear()
    sakshi("report", run, "-o", "run.html")
    assert folds == {run: 1}


@pytest.mark.parametrize("options", [(), ("--disclose", "all")])
def test_each_report_is_the_one_that_its_receipt_gives(scan, options):
    user = User()
    user.think("One.")
    runs = [session(user), agent(), scan(leaks=True)]
    sakshi("bundle", *options)
    for run in runs:
        Path("one.receipt").write_bytes(members()[f"receipts/{run}.receipt"])
        report = run_report("one.receipt", "html", verification_policy_of(None))
        assert members()[f"reports/{run}.html"].decode() == report


@pytest.mark.parametrize("from_file", [False, True])
def test_a_run_that_changes_after_its_fold_is_not_bundled(scan, monkeypatch, from_file):
    run, note_latest_heads = scan(), bundling.note_latest_heads

    def after_a_change(store, *given, **named):
        store.erase(bytes.fromhex(run), 0, 3)
        Path("results.receipt").write_bytes(b"Something else")
        return note_latest_heads(store, *given, **named)

    monkeypatch.setattr(bundling, "note_latest_heads", after_a_change)
    name = "results.receipt" if from_file else run
    assert "changed while" in sakshi("bundle", name, "--disclose", "all", exits=1).stderr
    assert not BUNDLE.exists()


def test_a_live_run_that_is_noted_while_it_is_bundled_is_not_called_rolled_back(monkeypatch):
    user, note_latest_heads, thoughts = User(), bundling.note_latest_heads, ["Two.", "Three."]
    user.think("One.")

    def after_another_checkpoint(*given, **named):
        if thoughts:
            user.think(thoughts.pop())
            checkpoint()
        return note_latest_heads(*given, **named)

    monkeypatch.setattr(bundling, "note_latest_heads", after_another_checkpoint)
    sakshi("bundle")
    assert states(verdict(BUNDLE, "--checkpoint", "kept.txt")) == {session(user): "sound"}


def test_a_stale_or_foreign_receipt_is_refused(move_home):
    user = User()
    user.think("One.")
    sakshi("export", user.session, "-o", "old.receipt")
    user.think("Two.")
    checkpoint()
    assert "has grown" in sakshi("bundle", "old.receipt", exits=2).stderr
    sakshi("bundle", "old.receipt", "-o", "old.receipt", exits=2)
    move_home(), agent()
    assert "does not list" in sakshi("bundle", "old.receipt", exits=2).stderr


def test_every_file_is_covered():
    agent(), agent()
    sakshi("bundle")
    files = members()
    rezip([("reports/", b""), *reversed(files.items())])
    verdict(BUNDLE)
    for name in files:
        others = [(other, data) for other, data in files.items() if other != name]
        for changed in (
            others,
            [*others, (name, files[name] + b" ")],
            [(name, b"first"), *files.items()],
            [*files.items(), (f"../{name}", b"added")],
        ):
            rezip(changed)
            assert verdict(BUNDLE, exits=1)["integrity_ok"] is False


def test_a_file_with_no_name_is_refused():
    agent()
    sakshi("bundle")
    with ZipFile("bundle.zip", "a") as bundle, bundle.open(ZipInfo(""), "w"):
        pass
    assert "was added" in verdict("bundle.zip", exits=1)["reasons"][0]


@pytest.mark.slow
def test_a_zip_that_unpacks_to_too_much_is_refused_unread():
    rezip([("ledger.receipt", bytes(257 << 20))])
    assert "unpacks" in verdict(BUNDLE, exits=1)["reasons"][0]


def test_a_zip_that_lists_too_much_is_refused_unread():
    rezip((f"{number:060000}", b"") for number in range(600))
    assert "list of files" in verdict(BUNDLE, exits=1)["reasons"][0]


@pytest.fixture
def written():
    agent()
    sakshi("bundle")
    return BUNDLE.read_bytes(), members()


@given(data=st.data())
def test_a_changed_byte_fails_or_changes_no_file(written, data):
    whole, files = written
    at = data.draw(st.integers(0, len(whole) - 1) | st.integers(len(whole) - 500, len(whole) - 1))
    BUNDLE.write_bytes(
        whole[:at] + bytes([whole[at] ^ data.draw(st.integers(1, 255))]) + whole[at + 1 :]
    )
    assert not library.verify(BUNDLE) or members() == files


def test_a_mistyped_bundle_is_not_blamed_on_its_checkpoint():
    said = sakshi("verify", "bundel.zip", "--checkpoint", "checkpoint.txt", exits=2).stderr
    assert "Cannot read bundel.zip" in said
    said = sakshi("verify", "abcd1234", "--checkpoint", "checkpoint.txt", exits=2).stderr
    assert "applies only to a bundle" in said
