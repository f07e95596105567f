"""A recomputation as a job: `verify --recompute`, with the worker's own models alone."""

from io import BytesIO

import msgspec
from msgspec.structs import replace
from returns.result import Failure

from sakshi.adapters.fleet.jobs import HaltedError, JobOutcome, RecomputeInput
from sakshi.adapters.fleet.queue import ClaimedJob
from sakshi.adapters.fleet.worker_context import WorkerContext
from sakshi.adapters.log.sources import in_store
from sakshi.adapters.models.local import LoadedModel
from sakshi.adapters.receipts.recompute import recompute_with
from sakshi.adapters.receipts.verification_policy import verification_policy_of
from sakshi.adapters.system.work_limit import allowed_budget
from sakshi.pipeline.engine.regimes import same_backend
from sakshi.pipeline.errors import ModelError
from sakshi.pipeline.events.model import Exact
from sakshi.pipeline.replay import RunState
from sakshi.pipeline.store.receipt import read_receipt
from sakshi.pipeline.verify.log import Source, verify_log
from sakshi.pipeline.verify.run import budget_for, rejection, verdict_on
from sakshi.pipeline.verify.trust import Trust
from sakshi.pipeline.verify.verdict import VerificationPolicy


def run_recompute(context: WorkerContext, taken: ClaimedJob, job: RecomputeInput) -> JobOutcome:
    def load(_: str, exact: Exact) -> LoadedModel:
        for model in context.models.values():
            is_same = (model.weights, model.tokenizer) == (exact.weights, exact.tokenizer)
            if is_same and same_backend(model.regime, exact.regime):
                return model
        raise ModelError(
            f"the worker has no model with its weights ({exact.weights.hex()[:12]}), tokenizer and "
            "regime. Start the workers with that --model."
        )

    def go_on(_: str) -> None:
        if context.halt.is_set():
            raise HaltedError

    source: Source = (
        in_store(context.store, job.run)
        if job.run
        else lambda: read_receipt(BytesIO(job.receipt or b""))
    )
    verify_policy = _verify_policy(job)
    checked = verify_log(
        source, after=RunState(budget=budget_for(source, verify_policy, allowed_budget()))
    )
    if isinstance(checked, Failure):
        verdict = rejection(checked.failure(), verify_policy)
    else:
        intact = checked.unwrap()
        if (verdict := verdict_on(intact, verify_policy)).authority_ok is not False:
            verdict = verdict_on(intact, verify_policy, recompute_with(source, intact, load, go_on))
    outcome = JobOutcome(
        exit_code=verdict.exit_code,
        summary=" ".join(verdict.reasons) or f"Replies recomputed: {verdict.replies_recomputed}.",
        verdict=msgspec.to_builtins(verdict),
    )
    with context.queue.holding(taken.job):
        if verdict.run:
            context.queue.bind(taken.job, bytes.fromhex(verdict.run))
        context.queue.finish(taken.job, outcome)
    return outcome


def _verify_policy(job: RecomputeInput) -> VerificationPolicy:
    ours = verification_policy_of(None, job.integrity_only, job.require)
    added = Trust(revoked=ours.trust.revoked) if job.pinned else ours.trust
    return replace(ours, trust=job.trust | added, pinned=job.pinned)
