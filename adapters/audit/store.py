"""Auditing the store, on every core, while others go on writing to it."""

import signal
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial
from itertools import chain
from multiprocessing import get_context

from msgspec.structs import replace

from sakshi.adapters.audit.checkpoints import has_ledger
from sakshi.adapters.audit.registers import damage_at_end, damage_in, is_register
from sakshi.adapters.cores import usable_cores
from sakshi.adapters.endless import REPAIR
from sakshi.adapters.home import open_store
from sakshi.adapters.sources import in_store
from sakshi.adapters.timestamps import read_stamp
from sakshi.adapters.upkeep.pending import pending_in
from sakshi.adapters.work_limit import allowed_budget
from sakshi.pipeline.answers import answered, refusal
from sakshi.pipeline.audit import Checkpoints, audit
from sakshi.pipeline.book import Book, Listing
from sakshi.pipeline.examine import Intact
from sakshi.pipeline.standing import Dated, Judged, Terms, absent, stand
from sakshi.pipeline.store.checks import Check, Violation
from sakshi.pipeline.store.protocol import LEDGER, Store
from sakshi.pipeline.trust import Trust
from sakshi.pipeline.verdict import Demands, Verdict

Batch = list[tuple[bytes, Listing | None, bool]]  # and whether the store was seen to have it
Known = dict[bytes, tuple[Listing | None, Judged]]  # each run, and what it was held to

_ROUNDS = 10
_NOTING_S = 0.2  # for a writer that is between two commits
_EVENTS_A_RUN_COSTS = 50  # its signature, and finding it
_EVENTS_A_BATCH = 20_000
_BATCHES_A_PROCESS = 4  # fewer do not pay for starting it


def audit_store(checkpoints: Checkpoints, demands: Demands, processes: int | None) -> Verdict:
    """An erasure or an import may be noted after the ledger was read, and look like damage.

    So the ledger is read again, and each run of which it now says something else.
    """
    known: Known = {}
    for _ in range(_ROUNDS):
        doubted = _doubted(known)
        verdict = _audit(checkpoints, demands, processes or usable_cores(), known)
        if all(doubted.get(run) is found for run, found in _doubted(known).items()):
            break
        time.sleep(_NOTING_S)
    return _with_remedy(_with_registers(verdict) if verdict.audit else verdict)


def _with_registers(verdict: Verdict) -> Verdict:
    """A store that no writer could go on with is not sound, even if its runs are."""
    with closing(open_store(create=False)) as store:
        chains = [each for each in store.heads() if len(each[0]) != 32]
        found = [(damage_in if is_register(c[0]) else damage_at_end)(store, c) for c in chains]
    if not (damage := tuple(filter(None, found))):
        return verdict
    reasons, check = (*verdict.reasons, *damage), verdict.check or Check.LEDGER.number
    return replace(verdict, ok=False, exit_code=1, integrity_ok=False, check=check, reasons=reasons)


def _with_remedy(verdict: Verdict) -> Verdict:
    is_damaged = verdict.integrity_ok is False
    return replace(verdict, reasons=(*verdict.reasons, REPAIR)) if is_damaged else verdict


def _erasing(store: Store) -> frozenset[bytes]:
    return frozenset(erasure.run for erasure in pending_in(store).erasures.values())


def _doubted(known: Known) -> dict[bytes, Judged]:
    doubtful = ("emptied", "unlisted")
    return {run: found for run, (_, found) in known.items() if found.standing.state in doubtful}


def _audit(checkpoints: Checkpoints, demands: Demands, processes: int, known: Known) -> Verdict:
    def judge_runs(_: Intact, book: Book, demands: Demands, dated: Sequence[Dated]) -> list[Judged]:
        # A run that has only its first record may be about to be listed.
        unlisted = (run for run, size in sizes.items() if run not in book.runs and size != 1)
        runs = [*book.runs, *sorted(unlisted)]
        due = [run for run in runs if run not in known or known[run][0] != book.runs.get(run)]
        judge = partial(_judged, Terms(demands, dated, has_vault=True, erasing=_erasing(store)))
        batches = list(_batches(sorted(due, key=lambda run: -sizes.get(run, 0)), sizes, book))
        weight = sum(sizes.get(run, 0) + _EVENTS_A_RUN_COSTS for run in due)
        workers = min(processes, len(batches), weight // (_EVENTS_A_BATCH * _BATCHES_A_PROCESS))
        done = _in_processes(judge, batches, workers) if workers > 1 else map(judge, batches)
        for found in chain.from_iterable(done):
            run = bytes.fromhex(found.standing.run)
            known[run] = book.runs.get(run), found
        return [known[run][1] for run in runs]

    with closing(open_store(create=False)) as store:
        sizes = store.sizes()  # before the ledger, so that each of these is in it
        if has_ledger(store):
            return audit(in_store(store, LEDGER), checkpoints, demands, judge_runs, False)
    if sizes or checkpoints:
        check = Check.CHECKPOINT if checkpoints else Check.LEDGER
        return refusal(Violation(check, "the store has no ledger"), demands)
    nothing = Verdict(ok=False, integrity_ok=None, exit_code=3, reasons=())
    return answered(nothing, [(None, "There is no store here to audit. Check SAKSHI_STORE.")])


def _batches(runs: list[bytes], sizes: dict[bytes, int], book: Book) -> Iterator[Batch]:
    batch: Batch = []
    weight = 0
    for run in runs:
        batch.append((run, book.runs.get(run), run in sizes))
        if (weight := weight + sizes.get(run, 0) + _EVENTS_A_RUN_COSTS) >= _EVENTS_A_BATCH:
            yield batch
            batch, weight = [], 0
    yield from filter(None, [batch])


def _in_processes(
    judge: "partial[list[Judged]]", batches: list[Batch], workers: int
) -> list[list[Judged]]:
    # A forked child would share this process's connections. Ctrl-C ends each without a traceback.
    quiet = signal.signal, (signal.SIGINT, signal.SIG_DFL)
    with ProcessPoolExecutor(workers, get_context("spawn"), *quiet) as pool:
        return list(pool.map(judge, batches))


def _judged(terms: Terms, batch: Batch) -> list[Judged]:
    with closing(open_store(create=False)) as store:
        return [judge_run(store, run, listing, terms, seen=seen) for run, listing, seen in batch]


def damage_terms() -> Terms:
    """For finding damage alone. A revoked signer's runs are as worth keeping as any."""
    return Terms(Demands(Trust(), partial(read_stamp, []), integrity_only=True), (), has_vault=True)


def judge_run(
    store: Store, run: bytes, listing: Listing | None, terms: Terms, *, seen: bool = False
) -> Judged:
    if listing and not (seen or store.runs(run.hex())):
        return absent(run, listing, "missing", "The ledger lists it, but it is not in the store.")
    return stand(run, listing, in_store(store, run), terms, allowed_budget())
