"""The bytes, a run's life and its model calls: checks 1 to 9, 14, 18 and 19."""

from hashlib import sha256

from msgspec import Raw
from msgspec.structs import replace

from sakshi.adapters.agent.program import program_hash
from sakshi.adapters.writer import opening
from sakshi.pipeline.content import Identity, text_reply
from sakshi.pipeline.events import (
    AgentStepped,
    Conditions,
    Exact,
    ModelAdjusted,
    ModelDeclared,
    ModelFailed,
    ModelReplied,
    ModelRequested,
    RunAdopted,
    RunClosed,
    RunInterrupted,
)
from sakshi.pipeline.store.codec import encode
from sakshi.pipeline.store.commitment import commit
from sakshi.pipeline.store.disclosure import Disclosure, write_disclosure
from sakshi.pipeline.store.merkle import leaf_hash, node_hash
from sakshi.pipeline.store.receipt import MAGIC, write_receipt
from sakshi.pipeline.store.record import Entry
from sakshi.pipeline.store.seal import signature_of
from tests.make_golden.author import Author
from tests.make_golden.shelf import GOLDEN, expect, keep

HOSTED = ModelDeclared(None, Identity("openai", "m", "a.example", sha256(b"").digest()), b"")
STEP = AgentStepped(None, 0, b"step", b"{}")


def files():
    run = Author("agent").then(STEP, RunClosed())
    data, (first, second, last) = run.receipt(), run.entries

    moved = Entry(b"\x96\x02" + second.record[2:], ())
    garbled = replace(run.seal(), statement=b"", signature=signature_of("seal", b"", run.key))

    def holding(*entries, seal=None):
        return b"".join(write_receipt(seal or run.seal(), entries))

    for name, changed, check, event in [
        ("another-version", MAGIC + b"\x02" + data[len(MAGIC) + 1 :], 1, None),
        ("head-for-a-seal", holding(*run.entries, seal=run.head()), 1, None),
        ("frame-that-is-no-bin", MAGIC + b"\x01\x90", 1, None),
        ("seal-that-is-none", holding(*run.entries, seal=garbled), 2, None),
        ("bytes-after-the-end", data + b"\x00", 1, 3),
        ("too-many-endorsements", run.receipt([("x", b"")] * 65), 1, 3),
        ("record-that-is-none", holding(first, Entry(b"\x90", ()), last), 3, 1),
        ("record-with-bytes-left", holding(first, Entry(second.record + b"\x00", ())), 3, 1),
        ("dropped-record", holding(first, last), 4, 1),
        ("record-at-another-position", holding(first, moved), 4, 1),
        ("too-few-openings", holding(first, Entry(second.record, second.openings[:1])), 5, 1),
        ("dropped-last-record", holding(first, second), 6, None),
        ("record-past-the-seal", holding(*run.then(STEP).entries), 6, 3),
        ("seal-of-another-root", run.receipt(root=bytes(32)), 6, None),
        ("seal-of-another-run", run.receipt(run=bytes(32)), 6, None),
        ("seal-misstates-the-grants", run.receipt(grants=("read",)), 14, None),
        ("seal-misstates-the-program", run.receipt(program=bytes(32)), 14, None),
        ("seal-misstates-the-close", run.receipt(closed=False), 14, None),
    ]:
        keep(f"bad/{name}", changed, 1, check, event=event)
    keep("bad/unknown-algorithms", run.receipt(algorithms="sha3+ml-dsa"), 3, 2)


def shapes():
    run, blank, salted = Author("agent"), (None, None), bytes(16) + encode("text")
    run.then().add_raw("agent.stepped/2", ()).bad("unknown-event", 7, unknown=True)
    for name, *record in [
        ("field-too-many", (None, 0, 0), blank),
        ("commitment-too-few", (None, 0), (None,)),
        ("bool-for-a-count", (None, False), blank),
        ("float-for-a-count", (None, 0.0), blank),
        ("negative-count", (None, -1), blank),
        ("str-for-bytes", (None, 0), (commit(salted), None), (salted, None)),
    ]:
        run.then().add_raw("agent.stepped/1", *record).bad(name, 7)
    run.then(HOSTED, ModelRequested(1, None, 0)).bad("unlisted-word", 7, ModelFailed(2, "bored"))
    run.add_raw("agent.stepped/1", Raw(b"\xdc\x00\x02\xd0\x00\xcd\x00\x01"), blank)
    run.add_raw(
        "agent.stepped/1", (None, 0), (commit(nil := bytes(16) + b"\xc0"), None), (nil, None)
    )
    run.then(RunClosed()).good("wide-integers-and-nil-content")


def lives():
    agent, session = Author("agent"), Author("reasoning")
    agent.bad("opened-twice", 8, opening("agent", "", None))
    Author("generate").bad("event-of-another-family", 8, STEP)
    keep("bad/interrupted-and-open", agent.then(RunInterrupted()).receipt(), 3, complete=False)
    session.bad("closed-session", 8, RunClosed())
    session.bad("interrupted-session", 8, RunInterrupted())
    agent.bad("adoption-of-another-prefix", 6, STEP, RunAdopted(agent.head()))
    agent.bad("adoption-never-signed", 2, RunAdopted(replace(agent.head(), signature=bytes(64))))
    for name, first, exits in ("never-opened", STEP, 1), ("unknown-run", opening("x", "", None), 3):
        run = agent.then()
        run.run, run.entries = type(agent.run)(), ()
        run.add(first)
        seal = agent.seal(run=run.run.chain.last, root=run.run.chain.root)
        keep(f"bad/{name}", b"".join(write_receipt(seal, run.entries)), exits, 8, run=None)


def model_calls():
    run, asked = Author("generate").then(HOSTED), ModelRequested(1, None, 0)
    replied = ModelReplied(2, "stop", text_reply(b"Hello."))
    run.bad("preamble-of-another-digest", 9, replace(HOSTED, preamble=b"Be kind."))
    run.bad("request-to-no-model", 9, ModelRequested(0, None, 0))
    run.bad("adjustment-of-no-model", 9, ModelAdjusted(0, "max_completion_tokens"))
    run.bad("second-reply", 9, asked, replied, replied)
    run.bad("closed-over-a-request", 9, asked, RunClosed())
    exact = Exact("llama.cpp/1", bytes(32), bytes(32), Conditions("b", "h", "s", 2))
    run.add(asked, replied, ModelAdjusted(1, "max_completion_tokens"), ModelDeclared(exact))
    run.add(ModelRequested(5, None, 0), ModelReplied(6, "length"))
    run.add(asked, RunInterrupted(), ModelFailed(8, "interrupted"), RunClosed())
    run.good("interrupted-generation", hosted_replies=1, exact_replies=1, interrupted=True)
    expect("good/interrupted-generation", 3, options=["--recompute"], recompute_ok=None)


def programs():
    (GOLDEN / "program.txt").write_text("The source of an agent.\n")
    run = Author("agent", program=program_hash(GOLDEN / "program.txt")).then(RunClosed())
    run.good("bound-to-a-program", options=["--program", "program.txt"], program_ok=True)
    expect("good/bound-to-a-program", 1, 18, ["--program", "signers.txt"])
    expect("good/interrupted-generation", 3, options=["--program", "program.txt"])


def disclosures():
    run = Author("agent").then(STEP, STEP)
    *earlier, entry = run.entries
    whole = Disclosure(run.seal(), entry, (node_hash(*(leaf_hash(e.record) for e in earlier)),))
    keep("good/one-event-under-a-seal", data := write_disclosure(whole), 0)
    keep("bad/one-event-of-another-version", data[:17] + b"\x02" + data[18:], 1, 1)
    part = replace(whole, entry=Entry(entry.record, (entry.openings[0], None)))
    keep("bad/one-event-in-part", write_disclosure(part), 1, 5)
    for name, size in ("past-the-signed-size", 2), ("with-too-short-a-proof", 7):
        data = write_disclosure(replace(whole, signed=run.seal(size=size)))
        keep(f"bad/one-event-{name}", data, 1, 19)


def make():
    for part in files, shapes, lives, model_calls, programs, disclosures:
        part()
