"""An audit that continues from a saved one: what it skips, what it says, and what it refuses."""

import shutil
from pathlib import Path

import msgpack
import pytest
from nacl.signing import VerifyKey

import sakshi as library
from sakshi.adapters.audit import store as auditing
from tests.audit.stores import agent, audit, checkpoint, delete, saved, session, sql, states
from tests.support.cli import public_key, sakshi
from tests.support.reasoning import User

SAVE, SINCE = ("--save", "last.audit"), ("--since", "last.audit")


@pytest.fixture
def reads(monkeypatch):
    """The runs whose records an audit reads."""
    found, real = [], auditing.in_store

    def watched(store, run):
        found.extend([run.hex()] * (len(run) == 32))
        return real(store, run)

    monkeypatch.setattr(auditing, "in_store", watched)
    return found


@pytest.fixture
def user():
    yield (connected := User())
    connected.connection.close()


def test_it_reads_only_what_changed_and_claims_nothing_of_the_rest(each_store, reads, user):
    old, erased = agent(), agent()
    user.think("First")
    whole = audit(*SAVE)
    assert (whole["integrity_ok"], whole["containment_enforced"]) == (True, True)
    new = agent()
    user.think("Second")
    sakshi("forget", erased, "--yes")
    reads.clear()
    found = audit(*SINCE, *SAVE)
    changed = [erased, session(user), new]
    assert states(found) == {old: "unread"} | dict.fromkeys(changed, "sound")
    assert set(reads) == set(changed)
    answers = "integrity_ok", "decisions_ok", "containment_enforced", "complete"
    assert [found[name] for name in answers] == [None] * 4
    assert found["tool_calls"] == 6

    again = audit(*SINCE, *SAVE)
    assert set(states(again).values()) == {"unread"}
    times = {run["run"]: run["last_read"] for run in again["audit"]["runs"]}
    assert times[old] == found["audit"]["runs"][0]["last_read"] < times[new]
    said = sakshi("audit", *SINCE).stdout
    assert "VERIFIED IN PART: 4 of 4 runs were not read again" in said
    assert "still intact" in said.partition("Not proved")[2]


def test_damage_inside_an_unread_run_is_left_for_a_whole_audit_and_is_never_called_sound():
    run = agent()
    audit(*SAVE)
    sql("DELETE FROM vault WHERE run = RUN AND position = 2", bytes.fromhex(run))
    assert states(audit(*SINCE)) == {run: "unread"}
    assert states(audit(exits=1)) == {run: "emptied"}


def test_damage_that_a_whole_audit_found_fails_each_later_one_until_it_is_repaired():
    run, other = agent(), agent()
    sakshi("backup", "whole")
    audit(*SAVE)
    sql("DELETE FROM vault WHERE run = RUN AND position = 2", bytes.fromhex(run))
    new = agent()
    assert states(audit(*SAVE, exits=1)) == {run: "emptied", other: "sound", new: "sound"}
    for _ in range(2):
        found = states(audit(*SINCE, *SAVE, exits=1))
        assert found == {run: "emptied", other: "unread", new: "sound"}
    sakshi("repair", "whole")
    assert states(audit(*SINCE, *SAVE))[run] == "sound"
    assert set(states(audit(*SINCE)).values()) == {"unread"}


def test_a_whole_audit_does_not_replace_the_proof_of_a_rollback():
    agent()
    roll_back, regretted = saved(b"ledger"), agent()
    audit(*SAVE)
    delete(regretted)
    roll_back()
    assert audit(*SAVE, exits=1)["check"] == audit(*SINCE, exits=1)["check"] == 28
    Path("last.audit").unlink()
    audit(*SAVE)


def test_a_run_that_has_gone_is_missed_and_a_first_audit_that_fails_is_not_saved():
    run = agent()
    audit(*SAVE)
    delete(run)
    for _ in range(2):
        assert states(audit(*SINCE, *SAVE, exits=1)) == {run: "missing"}
    audit("--save", "new.audit", exits=1)
    assert not Path("new.audit").exists()


def test_saving_overwrites_no_other_file():
    agent()
    kept = checkpoint()
    before = Path("kept.txt").read_bytes()
    assert "not a saved audit" in sakshi("audit", *kept, "--save", "kept.txt", exits=2).stderr
    assert not sakshi("audit", "--save", ".", exits=2).stdout
    assert Path("kept.txt").read_bytes() == before


@pytest.mark.parametrize(("later", "state"), [(0, "rolled_back"), (1, "altered"), (3, "altered")])
def test_an_open_run_must_extend_what_was_read_though_no_ledger_says_so(user, later, state):
    user.think("First")
    roll_back = saved(run := session(user))
    user.think("Regretted")
    user.think("Also regretted")
    audit(*SAVE)
    roll_back()
    other = User()
    for number in range(later):
        other.think(f"Instead {number}", sessionId=run)
    other.connection.close()
    assert states(audit()) == {run: "sound"}
    assert states(audit(*SINCE, exits=1)) == {run: state}


@pytest.mark.parametrize(("later", "cause"), [(0, "rolled back"), (2, "rewritten")])
def test_a_rewritten_history_is_rejected(later, cause):
    agent()
    roll_back, regretted = saved(b"ledger"), agent()
    audit(*SAVE)
    delete(regretted)
    roll_back()
    for _ in range(later):
        agent()
    audit()
    found = audit(*SINCE, exits=1)
    assert (found["check"], cause in found["reasons"][0]) == (28, True)
    assert "unread" not in states(found).values()


def test_another_store_or_none_is_rejected(monkeypatch, tmp_path):
    agent()
    audit(*SAVE)
    monkeypatch.setenv("SAKSHI_STORE", str(tmp_path / "other"))
    assert audit(*SINCE, exits=1)["check"] == 28
    run = agent()
    found = audit(*SINCE, exits=1)
    assert ("a different one" in found["reasons"][0], states(found)) == (True, {run: "sound"})


def test_a_changed_file_is_refused():
    agent()
    audit(*SAVE)
    data = Path("last.audit").read_bytes()
    flipped = (data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :] for at in range(0, len(data), 7))
    for bad in (*flipped, *(data[:at] for at in range(0, len(data), 23)), data + b"\0"):
        Path("last.audit").write_bytes(bad)
        assert "Cannot continue from" in sakshi("audit", *SINCE, exits=2).stderr
    assert "Cannot read" in sakshi("audit", "--since", "absent", exits=2).stderr


def test_the_signer_of_the_runs_cannot_write_it_for_the_auditor(home, monkeypatch, tmp_path):
    agent()
    audit(*SAVE)
    signer = "--trust", public_key()
    monkeypatch.setenv("SAKSHI_STORE", str(shutil.copytree(home, tmp_path / "copy")))
    monkeypatch.setenv("SAKSHI_HOME", str(tmp_path / "auditor"))
    assert "not your key" in sakshi("audit", *SINCE, *signer, exits=2).stderr
    audit(*SAVE, *signer)
    assert set(states(audit(*SINCE, *signer)).values()) == {"unread"}


def test_a_run_is_read_again_if_its_signer_is_not_trusted_now():
    run = agent()
    audit(*SAVE, "--integrity-only")
    assert states(audit(*SINCE, "--trust", "ab" * 32, exits=1)) == {run: "failed"}


def test_an_unfinished_run_is_read_every_time():
    run = library.record("open")
    for _ in range(2):
        assert states(audit(*SINCE * Path("last.audit").exists(), *SAVE, exits=3)) == {
            run.id: "unfinished"
        }
    run.close()
    assert states(audit(*SINCE)) == {run.id: "sound"}


def test_the_file_is_as_specified():
    run, found = agent(), audit(*SAVE)
    magic, _, rest = Path("last.audit").read_bytes().partition(b"\n")
    VerifyKey(rest[:32]).verify(b"sakshi/audit/1\0" + rest[96:], rest[32:96])
    ledger, [(prefix, _, *said)] = msgpack.unpackb(rest[96:])
    assert magic == b"sakshi-audit-1"
    assert ledger == [bytes.fromhex(found["run"]), found["events"], bytes.fromhex(found["root"])]
    assert (prefix[0].hex(), said[:3]) == (run, [True, [rest[:32]], "agent"])
