"""Verifying a receipt, a bundle or a stored run."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

from msgspec.structs import replace
from returns.result import Failure

from sakshi.adapters.agent.program import Name, Program, program_hash
from sakshi.adapters.demands import Names, demands_of, each_of
from sakshi.adapters.sources import disclosure_in, first_bytes, locate
from sakshi.adapters.vitnify.reading import is_json, verdict_on_file
from sakshi.adapters.work_limit import allowed_budget
from sakshi.pipeline.answers import (
    budget_for,
    held_to,
    rejection,
    verdict_on,
    verdict_on_disclosure,
)
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.examine import Intact, Source, examine
from sakshi.pipeline.replay import Run
from sakshi.pipeline.standing import Recompute
from sakshi.pipeline.verdict import Recomputed, Verdict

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
    progress: Callable[[str], None] = lambda note: None,
) -> Verdict:
    """Check a receipt, ours or in the vitnify receipt format, a bundle, or a stored run by its id.

    `trust` holds public keys in hex, or trust files. Without it, this home's keys are trusted.
    `require` names more that must hold: "derived", "contained" or "passed". `program` is the
    source that the run must be bound to. `recompute` runs the recorded calls
    through the exact engine again, with `model` in place of the recorded name. An authority under
    a `timestamp_root` must have timestamped it, and each of `countersigned_by` countersigned it.
    A bundle's ledger must continue each `checkpoint`.

    A bad receipt gives a false verdict. Only bad arguments raise.
    """
    demands = demands_of(trust, integrity_only, require, timestamp_root, countersigned_by)
    if model is not None and not recompute:
        raise UsageError("A model is used only to recompute: add --recompute.")
    is_bundle, checkpoints = first_bytes(run_or_file).startswith(_ZIP), each_of(checkpoint)
    if checkpoints and not is_bundle:
        raise UsageError("A checkpoint is held against a bundle, or against a store by `audit`.")
    if is_json(run_or_file):
        return verdict_on_file(run_or_file, demands, program, recompute)
    if program is not None:
        demands = replace(demands, program=program_hash(program))
    again = recomputing(model, threads, progress) if recompute else None
    if is_bundle:
        from sakshi.adapters.audit.checkpoints import read_checkpoints
        from sakshi.adapters.audit.reading import verify_bundle

        return verify_bundle(Path(run_or_file), read_checkpoints(checkpoints), demands, again)
    if (data := disclosure_in(run_or_file)) is not None:
        verdict = verdict_on_disclosure(data, demands)
        alone = Recomputed(obstacle="one event is not enough to recompute from.")
        return held_to(verdict, demands, alone) if recompute and verdict.integrity_ok else verdict
    with locate(run_or_file) as source:
        examined = examine(source, after=Run(budget=budget_for(source, demands, allowed_budget())))
        if isinstance(examined, Failure):
            return rejection(examined.failure(), demands)
        verdict = verdict_on(intact := examined.unwrap(), demands)
        # The receipt names the model, and a signer who is refused may not have one downloaded.
        if again is None or verdict.authority_ok is False:
            return verdict
        return verdict_on(intact, demands, again(source, intact))


def recomputing(
    model: Name | None, threads: int | None, progress: Callable[[str], None]
) -> Recompute:
    def recompute(source: Source, intact: Intact) -> Recomputed:
        from sakshi.adapters.recompute import recompute_run

        name = None if model is None else os.fspath(model)
        return recompute_run(source, intact, name, threads, progress)

    return recompute
