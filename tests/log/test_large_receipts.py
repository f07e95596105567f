"""Batches and a second process make verifying faster, and must change no verdict."""

import subprocess
import sys
from functools import reduce
from io import BytesIO
from itertools import repeat
from pathlib import Path

import pytest
from msgspec.structs import replace

import sakshi
from sakshi.adapters.receipts import chain_worker
from sakshi.adapters.receipts.tamper import forged
from sakshi.pipeline.events.tool import ToolRequested
from sakshi.pipeline.replay import RunState, step
from sakshi.pipeline.store.batches import BATCH_SIZE, batches
from sakshi.pipeline.store.receipt import read_receipt, rewrite_receipt
from sakshi.pipeline.store.record import Entry
from sakshi.pipeline.verify.log import verify_log
from tests.support import cli

RECEIPT = Path("calls.receipt")
TOOLS = {"read": lambda path: "text"}
CALLS, AT = 300, 400  # event AT is a request, several batches in


def record(calls, path=RECEIPT, disclose=True):
    with sakshi.record("agent", store=None if disclose else ":memory:") as run:
        run.durable = False
        broker = sakshi.Broker(run, TOOLS, TOOLS)
        for number in range(calls):
            broker.call("read", path=f"{number}.md")
    if disclose:
        cli.sakshi("export", run.id, "-o", path, "--disclose", "all")
    else:
        run.export(path)


@pytest.fixture
def linked_here(monkeypatch):
    """Where each batch starts that the verifying process had to link by itself."""
    starts, link_batch = [], chain_worker.link_batch

    def noted(chain, batch, signed):
        starts.append(chain.size)
        return link_batch(chain, batch, signed)

    monkeypatch.setattr(chain_worker, "link_batch", noted)
    monkeypatch.setattr("sakshi.adapters.system.cores.usable_cores", lambda: 2)
    return starts


@pytest.fixture
def workers(monkeypatch):
    started, popen = [], subprocess.Popen

    def start(*arguments, **options):
        started.append(popen(*arguments, **options))
        return started[-1]

    monkeypatch.setattr(subprocess, "Popen", start)
    return started


@pytest.fixture
def counts_as_large(monkeypatch):
    record(CALLS)
    monkeypatch.setattr(chain_worker, "MIN_EVENTS", 1)


def one_at_a_time(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("sakshi.pipeline.store.batches.BATCH_SIZE", 0)
        patch.setattr(chain_worker, "MIN_EVENTS", 1 << 63)
        return sakshi.verify(RECEIPT)


def rewritten(change):
    stream = BytesIO(RECEIPT.read_bytes())
    return b"".join(rewrite_receipt(stream, lambda entries: change(list(entries))))


def with_entry(change):
    return rewritten(lambda all_: [*all_[:AT], change(all_[AT]), *all_[AT + 1 :]])


def ungranted(events):
    assert isinstance(events[AT], ToolRequested)
    return [*events[:AT], replace(events[AT], tool="erase"), *events[AT + 1 :]]


def renamed(entry):
    return Entry(entry.record.replace(b"read", b"drop"), entry.openings)


def altered_and_cut():
    data = with_entry(lambda entry: Entry(b"x", ()))
    return data[: data.index(b"\xc4\x05\x92\xc4\x01x\x90") + 400]


def false_and_then_altered():
    RECEIPT.write_bytes(forged(RECEIPT, ungranted))
    return rewritten(lambda all_: [*all_[: AT + 3], *all_[AT + 4 :]])


# Each with the check that it fails first, and the event.
FORGERIES = {
    "record altered": (lambda: with_entry(renamed), 4, AT + 1),
    "record malformed": (lambda: with_entry(lambda entry: Entry(b"", ())), 3, AT),
    "content altered": (lambda: with_entry(lambda e: Entry(e.record, (bytes(20), None))), 5, AT),
    "event dropped": (lambda: rewritten(lambda all_: all_[:AT] + all_[AT + 1 :]), 4, AT),
    "event added": (lambda: rewritten(lambda all_: all_ + all_[-1:]), 6, 2 * CALLS + 3),
    "end dropped": (lambda: rewritten(lambda all_: all_[:AT]), 6, None),
    "bytes added": (lambda: RECEIPT.read_bytes() + b"x", 1, 2 * CALLS + 3),
    "altered, and cut in the same batch": (altered_and_cut, 3, AT),
    "false decision": (lambda: forged(RECEIPT, ungranted), 16, AT),
    "false, and altered in the same batch": (false_and_then_altered, 4, AT + 3),
    "event after the close": (lambda: forged(RECEIPT, lambda e: e + e[2:3]), 8, 2 * CALLS + 3),
}


@pytest.mark.parametrize("name", FORGERIES)
def test_a_forgery_fails_first_at_the_same_place(name, counts_as_large, linked_here, monkeypatch):
    forge, check, event = FORGERIES[name]
    RECEIPT.write_bytes(forge())
    verdict = sakshi.verify(RECEIPT)
    assert 0 not in linked_here
    assert (verdict.exit_code, verdict.check, verdict.event) == (1, check, event)
    assert verdict == one_at_a_time(monkeypatch)


def test_a_receipt_of_full_size_takes_the_worker_and_its_forgery_fails(linked_here, workers):
    record(chain_worker.MIN_EVENTS // 2, disclose=False)
    assert sakshi.verify(RECEIPT).ok
    assert linked_here == []
    before, _, after = RECEIPT.read_bytes().rpartition(b"read")
    RECEIPT.write_bytes(before + b"drop" + after)
    verdict = sakshi.verify(RECEIPT)
    assert (verdict.exit_code, verdict.check, verdict.event) == (1, 4, chain_worker.MIN_EVENTS + 1)
    assert len(linked_here) == 1
    assert [worker.returncode is not None for worker in workers] == [True, True]


def test_batches_end_in_the_state_that_steps_do():
    record(CALLS)
    with RECEIPT.open("rb") as file:
        signed, stream = read_receipt(file)
        entries = list(stream)
    assert len(list(batches(entries))) > 3
    folded = verify_log(lambda: (signed, iter(entries))).unwrap().run
    assert folded == reduce(step, entries, RunState())


@pytest.mark.parametrize("entry", [Entry(b"", ()), Entry(b"", (None, bytes(BATCH_SIZE)))])
def test_a_batch_is_bounded_whatever_it_holds(entry):
    assert len(next(batches(repeat(entry, 10_000)))) <= (1 if entry.openings else 300)


def test_a_small_receipt_or_one_core_starts_no_process(workers, monkeypatch):
    record(CALLS)
    assert sakshi.verify(RECEIPT).ok
    monkeypatch.setattr(chain_worker, "MIN_EVENTS", 1)
    monkeypatch.setattr("sakshi.adapters.system.cores.usable_cores", lambda: 1)
    assert sakshi.verify(RECEIPT).ok
    assert workers == []


def worker_that(change):
    """The real worker, whose whole output goes through `change`."""
    return (
        "import io, sys; real, sys.stdout = sys.stdout, io.TextIOWrapper(io.BytesIO()); "
        f"{chain_worker._START}; out = sys.stdout.buffer.getvalue(); real.buffer.write({change})"
    )


@pytest.mark.parametrize(
    ("start", "helps"),
    [
        ("raise SystemExit(1)", False),
        (f"print('a banner', flush=True); {chain_worker._START}", False),
        (worker_that("out[: len(out) // 2]"), True),
        (worker_that("out[:32] + (1).to_bytes(4) + bytes([0x90])"), False),
    ],
    ids=["never starts", "prints", "dies halfway", "answers for no entry"],
)
def test_the_verifier_goes_on_without_its_worker(
    start, helps, counts_as_large, linked_here, monkeypatch
):
    monkeypatch.setattr(chain_worker, "_START", start)
    verdict = sakshi.verify(RECEIPT)
    assert (linked_here[0] > 0) == helps
    assert verdict.ok
    assert verdict == one_at_a_time(monkeypatch)
    RECEIPT.write_bytes(with_entry(renamed))
    assert sakshi.verify(RECEIPT).event == AT + 1


@pytest.mark.parametrize(("name", "value"), [("executable", "./absent"), ("frozen", True)])
def test_it_needs_no_interpreter(name, value, counts_as_large, linked_here, monkeypatch):
    monkeypatch.setattr(sys, name, value, raising=False)
    assert sakshi.verify(RECEIPT).ok
    assert linked_here[0] == 0


def test_a_worker_that_read_other_bytes_is_not_believed(counts_as_large, linked_here, monkeypatch):
    """As when the file is replaced by the honest one just after the verifier has opened it."""
    Path("honest").write_bytes(RECEIPT.read_bytes())
    RECEIPT.write_bytes(with_entry(lambda entry: Entry(entry.record, (bytes(20), None))))
    start = f"import sys; sys.argv[1] = 'honest'; {chain_worker._START}"
    monkeypatch.setattr(chain_worker, "_START", start)
    verdict = sakshi.verify(RECEIPT)
    assert (verdict.exit_code, verdict.check, verdict.event) == (1, 5, AT)
    assert linked_here[0] > 0


def test_a_worker_with_another_tree_gives_no_pass(counts_as_large, linked_here, monkeypatch):
    broken = "from sakshi.pipeline.store import merkle; merkle._NODE = b'?'; work()"
    monkeypatch.setattr(chain_worker, "_START", chain_worker._START.replace("work()", broken))
    assert sakshi.verify(RECEIPT).exit_code == 1


def test_a_script_with_no_main_guard_runs_once():
    record(CALLS)
    Path("script.py").write_text(
        "import sakshi\n"
        "from sakshi.adapters.receipts import chain_worker\n"
        "from sakshi.adapters.system import cores\n"
        "open('ran', 'a').write('x')\n"
        "chain_worker.MIN_EVENTS, chain_worker.link_batch = 1, None\n"
        "cores.usable_cores = lambda: 2\n"
        f"print(sakshi.verify('{RECEIPT}').ok)\n"
    )
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert (done.stdout, done.stderr, Path("ran").read_text()) == ("True\n", "", "x")
