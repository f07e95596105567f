"""The work of verifying is bounded by the size of what is verified."""

import json
from pathlib import Path

import pytest
import re2
from msgspec.structs import replace
from nacl.signing import SigningKey

import sakshi as library
from sakshi.adapters.keys import signing_key
from sakshi.pipeline.events.registry import to_entry
from sakshi.pipeline.events.run import RunClosed
from sakshi.pipeline.events.tool import PolicySet, ToolFinished, ToolRequested
from sakshi.pipeline.examine import seal_of
from sakshi.pipeline.store.receipt import write_receipt
from sakshi.pipeline.store.record import link
from sakshi.pipeline.store.seal import sign
from tests.limits.capped import capped
from tests.make_golden.author import Author
from tests.support.authority import Authority
from tests.support.cli import public_key, sakshi, verdict

OTHER = bytes(SigningKey(bytes(32)).verify_key).hex()


def policy(*patterns):
    limits = {"tool": {f"x{at}": {"pattern": each} for at, each in enumerate(patterns)}}
    return PolicySet("policy/1", True, ("tool",), ("tool",), (), json.dumps(limits).encode())


def write_unchecked(events, name="costly.receipt"):
    """A signed agent run, which no writer of ours would accept."""
    author = Author("agent")
    chain, entries = author.run.chain, list(author.entries)
    for event in (*events, RunClosed()):
        entries.append(to_entry(event, chain, 1, bytes))
        chain, _ = link(chain, entries[-1])
    seal = seal_of(replace(author.run, chain=chain), (), 1, bytes(16))
    seal = replace(seal, closed=True, outcome="contained", grants=("tool",))
    Path(name).write_bytes(b"".join(write_receipt(sign(seal, signing_key()), entries)))
    return name


def large_programs():
    return [policy(*("[^a]{1000}" * 20 + f"{n}-{m}" for m in range(20))) for n in range(30)]


def slow_compiling():
    return [policy("a{0,1000}" * 200)]


def slow_matching():
    call = ToolRequested(
        1, None, 0, "tool", None, None, "allowed", b'{"x0": "%s"}' % (b"ab" * 10**5)
    )
    ending = ToolFinished(2, "returned", b"")
    return [policy("(?:[ab]*a" + "[ab]{1000}" * 50 + "c|[ab]*)"), call, ending]


@pytest.mark.parametrize("events", [large_programs, slow_compiling, slow_matching])
def test_a_costly_receipt_is_not_established(events):
    said = capped("verify", write_unchecked(events()), exits=3, cpu_s=15, memory=1 << 30)
    assert "more work" in said or "too large" in said


@pytest.mark.parametrize("command", ["verify", "import", "report", "countersign"])
@pytest.mark.parametrize("revoked", [False, True])
def test_a_refused_signer_is_refused_before_any_costly_work(command, revoked, monkeypatch):
    receipt, compiled, compile_ = write_unchecked(large_programs()), [], re2.compile
    Path("trust.txt").write_text(f"revoked {public_key()}\n" * revoked + f"{OTHER}\n")
    monkeypatch.setattr(re2, "compile", lambda *given: compiled.append(1) or compile_(*given))
    said = sakshi(command, receipt, "--trust", "trust.txt", exits=1).output
    assert ("revoked" if revoked else "not a --trust key") in said
    assert len(compiled) <= 3


def test_a_revoked_signer_gets_the_whole_bound_if_a_timestamp_comes_first(tmp_path):
    receipt = write_unchecked([policy(*("[^a]{1000}" * 20 + str(n) for n in range(4)))])
    Path("trust.txt").write_text(f"{public_key()}\nrevoked {public_key()} since 2200-01-01\n")
    with Authority(tmp_path / "authority") as authority:
        asked = receipt, "--trust", "trust.txt", "--timestamp-root", authority.root
        assert verdict(*asked, exits=1)["integrity_ok"] is None
        sakshi("timestamp", receipt, "--authority", authority.url)
    verdict(*asked)


def test_a_revoked_signers_run_is_still_backed_up():
    sakshi("import", write_unchecked([policy(*("[^a]{1000}" * 20 + str(n) for n in range(4)))]))
    revoked = public_key()
    sakshi("key", "rotate")
    sakshi("key", "revoke", revoked)
    sakshi("audit", exits=1)
    sakshi("backup", "saved")


def test_the_runs_of_a_bundle_share_one_allowance():
    for number in range(40):
        costly = policy("[^a]{1000}" * 40, "[^b]{1000}" * 40, str(number), *map(str, range(64)))
        sakshi("import", write_unchecked([costly]))
    sakshi("audit")
    sakshi("bundle", "--disclose", "all")
    states = [run["state"] for run in verdict("bundle.zip", exits=3)["audit"]["runs"]]
    assert (states[0], states[-1]) == ("sound", "unproved")


def test_ordinary_patterns_earn_more_than_they_cost():
    patterns = {"text": "(?s).{1,1000}", "path": "(?:[^/]{1,255}/)*[^/]{1,255}", "id": r"\w{8}"}
    limits = {name: {"pattern": pattern} for name, pattern in patterns.items()}
    Path("policy.yaml").write_text(json.dumps({"allow": ["note"], "limits": {"note": limits}}))
    with library.record("agent", store=":memory:") as run:
        tools = {"note": lambda text, path, id: None}
        broker, left = library.Broker(run, policy="policy.yaml", tools=tools), []
        for _ in range(3):
            broker.call("note", text="é" * 1000, path="a/" * 100 + "b", id="abcdefgh")
            left.append(run.recorder.run.budget.left)
    assert left == sorted(left)
