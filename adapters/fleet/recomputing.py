"""A recomputation as a job: `verify --recompute`, with the worker's own models alone."""

from io import BytesIO

import msgspec
from msgspec.structs import replace
from returns.result import Failure

from sakshi.adapters.demands import demands_of
from sakshi.adapters.fleet.jobs import HaltedError, Outcome, RecomputeInput
from sakshi.adapters.fleet.queue import Taken
from sakshi.adapters.fleet.site import Site
from sakshi.adapters.models.local import LocalModel
from sakshi.adapters.recompute import recompute_with
from sakshi.adapters.sources import in_store
from sakshi.adapters.work_limit import allowed_budget
from sakshi.pipeline.answers import budget_for, rejection, verdict_on
from sakshi.pipeline.errors import ModelError
from sakshi.pipeline.events.model import Exact
from sakshi.pipeline.examine import Source, examine
from sakshi.pipeline.replay import Run
from sakshi.pipeline.store.receipt import read_receipt
from sakshi.pipeline.trust import Trust
from sakshi.pipeline.verdict import Demands


def run_recompute(site: Site, taken: Taken, job: RecomputeInput) -> Outcome:
    def load(_: str, exact: Exact) -> LocalModel:
        wanted = exact.regime, exact.weights, exact.tokenizer
        for model in site.models.values():
            if (model.regime, model.weights, model.tokenizer) == wanted:
                return model
        raise ModelError(
            f"the worker has no model with its weights ({exact.weights.hex()[:12]}), tokenizer and "
            "regime. Start the workers with that --model."
        )

    def go_on(_: str) -> None:
        if site.halt.is_set():
            raise HaltedError

    source: Source = (
        in_store(site.store, job.run)
        if job.run
        else lambda: read_receipt(BytesIO(job.receipt or b""))
    )
    demands = _demands(job)
    examined = examine(source, after=Run(budget=budget_for(source, demands, allowed_budget())))
    if isinstance(examined, Failure):
        verdict = rejection(examined.failure(), demands)
    else:
        intact = examined.unwrap()
        if (verdict := verdict_on(intact, demands)).authority_ok is not False:
            verdict = verdict_on(intact, demands, recompute_with(source, intact, load, go_on))
    outcome = Outcome(
        exit_code=verdict.exit_code,
        summary=" ".join(verdict.reasons) or f"Replies recomputed: {verdict.replies_recomputed}.",
        verdict=msgspec.to_builtins(verdict),
    )
    with site.queue.holding(taken.job):
        if verdict.run:
            site.queue.bind(taken.job, bytes.fromhex(verdict.run))
        site.queue.finish(taken.job, outcome)
    return outcome


def _demands(job: RecomputeInput) -> Demands:
    ours = demands_of(None, job.integrity_only, job.require)
    added = Trust(revoked=ours.trust.revoked) if job.pinned else ours.trust
    return replace(ours, trust=job.trust | added, pinned=job.pinned)
