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
from sakshi.adapters.audit.registers import damage_at_end, damage_in
from sakshi.adapters.log.erasure.pending import pending_in
from sakshi.adapters.log.sources import in_store
from sakshi.adapters.log.system_logs import REPAIR
from sakshi.adapters.receipts.timestamps import read_stamp
from sakshi.adapters.storage.location import open_store
from sakshi.adapters.system.cores import usable_cores
from sakshi.adapters.system.work_limit import allowed_budget
from sakshi.pipeline.stages.ledger.index import LedgerEntry, LedgerIndex
from sakshi.pipeline.store.checks import Check, Violation
from sakshi.pipeline.store.names import is_register, is_run
from sakshi.pipeline.store.protocol import LEDGER, Store
from sakshi.pipeline.store.saved_audit import SavedAudit
from sakshi.pipeline.verify.audit import Checkpoints, audit
from sakshi.pipeline.verify.continuing import compared, runs_read, saved_audit, unread
from sakshi.pipeline.verify.log import Intact
from sakshi.pipeline.verify.run import refusal, with_answers
from sakshi.pipeline.verify.run_audit import (
    AuditedRun,
    AuditOptions,
    LedgerTimestamp,
    absent_run,
    audit_run,
)
from sakshi.pipeline.verify.trust import Trust
from sakshi.pipeline.verify.verdict import Verdict, VerificationPolicy

RunBatch = list[tuple[bytes, LedgerEntry | None, bool]]  # and whether the store was seen to have it
AuditedRuns = dict[bytes, tuple[LedgerEntry | None, AuditedRun]]  # each run, and its ledger entry

_ROUNDS = 10
_NOTING_S = 0.2  # for a writer that is between two commits
_EVENTS_A_RUN_COSTS = 50  # its signature, and finding it
_EVENTS_A_BATCH = 20_000
_BATCHES_A_PROCESS = 4  # fewer do not pay for starting it


def audit_store(
    checkpoints: Checkpoints,
    verify_policy: VerificationPolicy,
    processes: int | None,
    earlier: SavedAudit | None = None,
    *,
    skipping: bool = False,
) -> tuple[Verdict, SavedAudit | None]:
    """The verdict, and what a later audit may continue from.

    The store must extend what `earlier` read. With `skipping`, unchanged runs are left unread.

    An erasure or an import may be noted after the ledger was read, and look like damage.
    So the ledger is read again, and each run of which it now says something else.
    """
    known: AuditedRuns = {}
    processes = processes or usable_cores()
    for _ in range(_ROUNDS):
        suspect = _suspect(known)
        verdict = _audit(checkpoints, verify_policy, processes, known, earlier, skipping)
        if all(suspect.get(run) is found for run, found in _suspect(known).items()):
            break
        time.sleep(_NOTING_S)
    verdict = _with_remedy(_with_registers(verdict) if verdict.audit else verdict)
    runs = [found for _, found in known.values()]
    return verdict, saved_audit(verdict, runs, earlier, verify_policy.now)


def _with_registers(verdict: Verdict) -> Verdict:
    """A store that no writer could go on with is not sound, even if its runs are."""
    with closing(open_store(create=False)) as store:
        chains = [each for each in store.heads() if not is_run(each[0])]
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


def _suspect(known: AuditedRuns) -> dict[bytes, AuditedRun]:
    doubtful = ("emptied", "unlisted")
    return {run: found for run, (_, found) in known.items() if found.standing.state in doubtful}


def _audit(
    checkpoints: Checkpoints,
    verify_policy: VerificationPolicy,
    processes: int,
    known: AuditedRuns,
    earlier: SavedAudit | None,
    skipping: bool,
) -> Verdict:
    def audit_runs(
        ledger: Intact,
        index: LedgerIndex,
        verify_policy: VerificationPolicy,
        dated: Sequence[LedgerTimestamp],
    ) -> list[AuditedRun]:
        # A run that has only its first record may be about to be listed.
        unlisted = (run for run, size in sizes.items() if run not in index.runs and size != 1)
        runs = [*index.runs, *sorted(unlisted)]
        erasing, before = _erasing(store), runs_read(earlier, ledger, index)
        due = []
        for run in runs:
            entry = index.runs.get(run)
            if run in known and known[run][0] == entry:
                continue
            head = None if run in erasing else heads.get(run)
            if since and (skipped := unread(before.get(run), since, entry, head, verify_policy)):
                known[run] = entry, skipped
            else:
                due.append(run)
        options = AuditOptions(verify_policy, dated, has_vault=True, erasing=erasing)
        audit_batch = partial(_audit_batch, options)
        batches = list(_batches(sorted(due, key=lambda run: -sizes.get(run, 0)), sizes, index))
        weight = sum(sizes.get(run, 0) + _EVENTS_A_RUN_COSTS for run in due)
        workers = min(processes, len(batches), weight // (_EVENTS_A_BATCH * _BATCHES_A_PROCESS))
        done = (
            _in_processes(audit_batch, batches, workers)
            if workers > 1
            else map(audit_batch, batches)
        )
        for found in chain.from_iterable(done):
            run = bytes.fromhex(found.standing.run)
            if run in before:
                found = compared(found, before[run].prefix, in_store(store, run))
            known[run] = index.runs.get(run), found
        return [known[run][1] for run in runs]

    since = earlier.ledger if earlier else None
    with closing(open_store(create=False)) as store:
        sizes = store.sizes()  # before the ledger, so that each of these is in it
        heads = {name: (head, size) for name, head, size in store.heads()} if skipping else {}
        if has_ledger(store):
            source = in_store(store, LEDGER)
            return audit(source, checkpoints, verify_policy, audit_runs, False, since)
    if sizes or checkpoints or earlier:
        check = Check.CHECKPOINT if checkpoints or earlier else Check.LEDGER
        return refusal(Violation(check, "the store has no ledger"), verify_policy)
    nothing = Verdict(ok=False, integrity_ok=None, exit_code=3, reasons=())
    return with_answers(nothing, [(None, "There is no store here to audit. Check SAKSHI_STORE.")])


def _batches(runs: list[bytes], sizes: dict[bytes, int], index: LedgerIndex) -> Iterator[RunBatch]:
    batch: RunBatch = []
    weight = 0
    for run in runs:
        batch.append((run, index.runs.get(run), run in sizes))
        if (weight := weight + sizes.get(run, 0) + _EVENTS_A_RUN_COSTS) >= _EVENTS_A_BATCH:
            yield batch
            batch, weight = [], 0
    yield from filter(None, [batch])


def _in_processes(
    audit_batch: "partial[list[AuditedRun]]", batches: list[RunBatch], workers: int
) -> list[list[AuditedRun]]:
    # A forked child would share this process's connections. Ctrl-C ends each without a traceback.
    quiet = signal.signal, (signal.SIGINT, signal.SIG_DFL)
    with ProcessPoolExecutor(workers, get_context("spawn"), *quiet) as pool:
        return list(pool.map(audit_batch, batches))


def _audit_batch(options: AuditOptions, batch: RunBatch) -> list[AuditedRun]:
    with closing(open_store(create=False)) as store:
        return [
            audit_stored_run(store, run, ledger_entry, options, seen=seen)
            for run, ledger_entry, seen in batch
        ]


def damage_only_options() -> AuditOptions:
    """For finding damage alone. A revoked signer's runs are as worth keeping as any."""
    return AuditOptions(
        VerificationPolicy(Trust(), partial(read_stamp, []), integrity_only=True),
        (),
        has_vault=True,
    )


def audit_stored_run(
    store: Store,
    run: bytes,
    ledger_entry: LedgerEntry | None,
    options: AuditOptions,
    *,
    seen: bool = False,
) -> AuditedRun:
    if ledger_entry and not (seen or store.runs(run.hex())):
        return absent_run(
            run, ledger_entry, "missing", "The ledger lists it, but it is not in the store."
        )
    return audit_run(run, ledger_entry, in_store(store, run), options, allowed_budget())
