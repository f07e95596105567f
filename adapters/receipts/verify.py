"""Verifying a receipt, a bundle or a stored run."""

import os
from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path

from msgspec.structs import replace
from returns.result import Failure

from sakshi.adapters.log.sources import disclosure_in, first_bytes, locate
from sakshi.adapters.receipts.chain_worker import ChainWorker
from sakshi.adapters.receipts.verification_policy import Names, each_of, verification_policy_of
from sakshi.adapters.receipts.vitnify_verify import is_json, verdict_on_file
from sakshi.adapters.system.install import require_whole
from sakshi.adapters.system.program_hash import Name, Program, program_hash
from sakshi.adapters.system.work_limit import allowed_budget
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.replay import RunState
from sakshi.pipeline.verify.log import Intact, Source, verify_log
from sakshi.pipeline.verify.run import (
    apply_policy,
    budget_for,
    rejection,
    verdict_on,
    verdict_on_disclosure,
)
from sakshi.pipeline.verify.run_audit import Recompute
from sakshi.pipeline.verify.verdict import Recomputed, Verdict

_ZIP = b"PK"


def verify(
    run_or_file: Name,
    *,
    trust: Names | None = None,
    integrity_only: bool = False,
    require: str | Iterable[str] = (),
    program: Program | None = None,
    recompute: bool = False,
    model: Name | None = None,
    threads: int | None = None,
    timestamp_root: Names = (),
    countersigned_by: Names = (),
    checkpoint: Names = (),
    challenge: Name | None = None,
    progress: Callable[[str], None] = lambda note: None,
) -> Verdict:
    """Check a receipt, ours or in the vitnify receipt format, a bundle, or a stored run by its id.

    `trust` holds public keys in hex, or trust files. Without it, this home's keys are trusted.
    `require` names more that must hold: "derived", "contained" or "passed". `program` is the
    source that the run must be bound to. `recompute` runs the recorded calls
    through the exact engine again, with `model` in place of the recorded name. An authority under
    a `timestamp_root` must have timestamped it, and each of `countersigned_by` countersigned it.
    A bundle's ledger must continue each `checkpoint`. Just one scan must answer `challenge`.

    A bad receipt gives a false verdict. Only bad arguments raise.
    """
    verify_policy = verification_policy_of(
        trust, integrity_only, require, timestamp_root, countersigned_by, challenge
    )
    if model is not None and not recompute:
        raise UsageError("A model is used only to recompute: add --recompute.")
    is_bundle, checkpoints = first_bytes(run_or_file).startswith(_ZIP), each_of(checkpoint)
    if checkpoints and not is_bundle:
        raise UsageError("--checkpoint applies only to a bundle. For a store, use `sakshi audit`.")
    if is_json(run_or_file):
        return verdict_on_file(run_or_file, verify_policy, program, recompute)
    if program is not None:
        verify_policy = replace(verify_policy, program=program_hash(program))
    again = recomputing(model, threads, progress) if recompute else None
    if is_bundle:
        from sakshi.adapters.receipts.bundle_verify import verify_bundle
        from sakshi.adapters.receipts.verification_policy import read_checkpoints

        return verify_bundle(Path(run_or_file), read_checkpoints(checkpoints), verify_policy, again)
    if (data := disclosure_in(run_or_file)) is not None:
        verdict = verdict_on_disclosure(data, verify_policy)
        alone = Recomputed(obstacle="one event is not enough to recompute from.")
        return (
            apply_policy(verdict, verify_policy, alone)
            if recompute and verdict.integrity_ok
            else verdict
        )
    with locate(run_or_file) as source:
        start = RunState(budget=budget_for(source, verify_policy, allowed_budget()))
        with closing(ChainWorker(run_or_file)) as worker:
            checked = verify_log(source, after=start, linker=worker.link_batch)
        if isinstance(checked, Failure):
            return rejection(checked.failure(), verify_policy)
        verdict = verdict_on(intact := checked.unwrap(), verify_policy)
        # The receipt names the model, and a signer who is refused may not have one downloaded.
        if again is None or verdict.authority_ok is False:
            return verdict
        return verdict_on(intact, verify_policy, again(source, intact))


def recomputing(
    model: Name | None, threads: int | None, progress: Callable[[str], None]
) -> Recompute:
    require_whole("Recomputing")

    def recompute(source: Source, intact: Intact) -> Recomputed:
        from sakshi.adapters.receipts.recompute import recompute_run

        name = None if model is None else os.fspath(model)
        return recompute_run(source, intact, name, threads, progress)

    return recompute
