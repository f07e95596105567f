import warnings
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

import sakshi as library
from sakshi.adapters.audit import bundle as bundling
from sakshi.pipeline.store.protocol import LEDGER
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


def test_a_live_run_that_is_noted_while_it_is_bundled_is_not_called_rolled_back(monkeypatch):
    user, caught_up, thoughts = User(), bundling.caught_up, ["Two.", "Three."]
    user.think("One.")

    def after_another_checkpoint(*given, **named):
        if thoughts:
            user.think(thoughts.pop())
            checkpoint()
        return caught_up(*given, **named)

    monkeypatch.setattr(bundling, "caught_up", after_another_checkpoint)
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
