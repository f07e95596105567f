"""Bundles in each state, and a store that someone without the key has damaged."""

import shutil
from contextlib import closing
from io import BytesIO
from zipfile import ZIP_BZIP2, ZIP_DEFLATED, ZipFile

import apsw
from blake3 import blake3
from msgspec.structs import replace
from nacl.signing import SigningKey

from sakshi.adapters.audit.reading import LEDGER_FILE, receipt_name
from sakshi.pipeline.events import (
    LedgerOpened,
    LedgerRotated,
    LedgerSealed,
    RunClosed,
    RunInterrupted,
)
from sakshi.pipeline.store.checkpoint import Checkpoint, write_checkpoint
from sakshi.pipeline.store.endorsement import COUNTERSIGNATURE
from tests.make_golden.author import Author
from tests.make_golden.framing import STEP
from tests.make_golden.policies import Agent
from tests.make_golden.recorded import AUDITED
from tests.make_golden.shelf import GOLDEN, ROOTED, cases, expect, keep

# What is done to each of the store's first runs, and the state that it leaves.
DAMAGE = [
    ("DELETE FROM vault WHERE position = 1 AND run = RUN", "emptied"),
    ("DELETE FROM records WHERE position = 3 AND run = RUN", "altered"),
    ("DELETE FROM runs WHERE number = RUN", "missing"),
    ("UPDATE runs SET head = x'90' WHERE number = RUN", "altered"),
    ("UPDATE vault SET openings = x'01' WHERE position = 1 AND run = RUN", "altered"),
    ("UPDATE runs SET size = size - 1 WHERE number = RUN", "altered"),
]


def bundle(ledger, *runs, repeat=1, named=receipt_name, packing=ZIP_DEFLATED, **options):
    files = {named(run.id): run.receipt() for run in runs}
    listed = [(name, blake3(data).digest()) for name, data in files.items()]
    files[LEDGER_FILE] = ledger.receipt(attachments=listed * repeat, **options)
    with ZipFile(out := BytesIO(), "w", packing) as archive:
        archive.writestr("receipts/", b"")
        for name, data in files.items():
            archive.writestr(name, data)
    return out.getvalue()


def listing(run, kind="agent"):
    return Author("ledger").then(LedgerOpened(run.id, kind, ()), LedgerSealed(run.head()))


def states():
    start = Author("agent")
    noted, unknown = start.then(STEP), start.then().add_raw("agent.stepped/2", ())
    ledger, whole = listing(noted), noted.then(RunClosed())
    foreign = Author("agent", SigningKey.generate()).then(RunClosed())
    rotation = LedgerRotated(bytes(foreign.key.verify_key), bytes(start.key.verify_key))
    for name, data, exits, check, state in [
        ("a-rolled-back-run", bundle(ledger, start), 1, 29, "rolled_back"),
        ("a-forked-run", bundle(ledger, start.then(STEP, RunClosed())), 1, 29, "altered"),
        ("an-unknown-fork", bundle(ledger, unknown), 1, 29, "altered"),
        ("a-run-of-another-kind", bundle(listing(whole, "generate"), whole), 1, 29, "altered"),
        ("an-unlisted-run", bundle(Author("ledger"), whole), 1, 29, "unlisted"),
        ("a-retired-key", bundle(listing(foreign).then(rotation), foreign), 1, None, "failed"),
        ("an-unfinished-run", bundle(ledger, noted), 3, None, "unfinished"),
        ("an-unknown-event", bundle(listing(unknown), unknown), 3, None, "unproved"),
        ("no-run", bundle(ledger), 3, None, "left_out"),
    ]:
        keep(f"bad/bundle-with-{name}.zip", data, exits, check, states=[state])
    data = bundle(ledger, noted.then(RunInterrupted()))
    keep("good/bundle-with-an-interrupted-run.zip", data, 0, states=["interrupted"])
    keep("bad/bundle-that-lists-a-name-twice.zip", bundle(ledger, whole, repeat=2), 1, 27)
    keep("bad/bundle-packed-by-bzip2.zip", bundle(ledger, whole, packing=ZIP_BZIP2), 1, 27)
    data = bundle(ledger, whole, named=lambda _: "receipts/best.RECEIPT")
    keep("bad/bundle-with-a-misnamed-receipt.zip", data, 1, 27)
    keep("bad/bundle-with-no-ledger.zip", bundle(whole), 1, 29, run=None)
    garbled = ledger.then(LedgerSealed(replace(whole.head(), statement=b"")))
    keep("bad/bundle-with-a-garbled-note.zip", bundle(garbled, whole), 1, 2, run=None)
    data = bundle(ledger, whole, endorsements=[(COUNTERSIGNATURE, b"")])
    keep("bad/bundle-with-a-false-endorsement.zip", data, 1, 26)

    seen = ledger.then(LedgerSealed(whole.head()))
    (GOLDEN / "small-checkpoint.txt").write_text(write_checkpoint(Checkpoint(seen.seal(), ())))
    kept = "--checkpoint", "small-checkpoint.txt"
    keep("good/bundle-that-grew.zip", bundle(seen.then(rotation), whole), 0, options=kept)
    keep("good/bundle-at-its-checkpoint.zip", bundle(seen, whole), 0, options=kept)
    for name, other in ("rolled-back", ledger), ("rewritten", ledger.then(rotation)):
        keep(f"bad/bundle-of-a-{name}-ledger.zip", bundle(other, whole), 1, 28, kept)
    expect("good/bundle.zip", 1, 28, kept, only_grew=False)
    expect("good/bundle.zip", 1, options=["--require", "passed"])
    gated = Agent("read").then(RunClosed())
    data = bundle(ledger.then(LedgerOpened(gated.id, "agent", ())), gated)
    keep("good/bundle-of-one-run-in-two.zip", data, 0, states=["left_out", "sound"])
    expect("good/bundle-of-one-run-in-two.zip", 3, options=["--require", "contained"])
    expect("good/bundle.zip", 0, options=AUDITED[2:], timestamp_ok=None)
    expect("good/bundle-that-grew.zip", 3, options=["--require", "passed"])
    expect("good/bundle-that-grew.zip", 3, options=ROOTED, timestamp_ok=None)


def damaged_store():
    runs = next(case for case in cases if case["file"] == "store")["verdict"]["audit"]["runs"]
    found = [run["state"] for run in runs]
    folder = shutil.copytree(GOLDEN / "store", GOLDEN / "bad/store")
    with closing(apsw.Connection(str(folder / "store.sqlite"))) as db:
        for index, (statement, state) in enumerate(DAMAGE):
            number = "(SELECT number FROM runs WHERE id = ?)"
            db.execute(statement.replace("RUN", number), [bytes.fromhex(runs[index]["run"])])
            found[index] = state
    expect("bad/store", 1, 29, AUDITED, states=found, only_grew=False)


def make():
    states()
    damaged_store()
