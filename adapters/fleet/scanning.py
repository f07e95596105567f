"""A scan as a job.

A run begins in the transaction that names it in the job, so a job never has two at once. It closes
in the one that seals it and ends the job, so a worker with another key finds it open to adopt.
"""

import asyncio
from contextlib import AsyncExitStack, chdir
from pathlib import Path

from sakshi.adapters.config.frameworks import catalogue
from sakshi.adapters.fleet.job_files import job_folder
from sakshi.adapters.fleet.jobs import HaltedError, JobOutcome, ScanInput
from sakshi.adapters.fleet.queue import ClaimedJob
from sakshi.adapters.fleet.submit import with_paths
from sakshi.adapters.fleet.worker_context import WorkerContext
from sakshi.adapters.keys.keyring import own_keys, signing_key
from sakshi.adapters.log.erasure.retention import enforce_retention
from sakshi.adapters.log.recorder import Recorder, seal
from sakshi.adapters.log.sealing import seal_interrupted
from sakshi.adapters.log.sources import in_store, read_intact
from sakshi.adapters.scan.challenged import check_answerable
from sakshi.adapters.scan.plan import Privacy
from sakshi.adapters.scan.prepare import PreparedScan, prepared_scan
from sakshi.adapters.scan.publish import attachment, transcribed
from sakshi.adapters.scan.resume import changes, is_erased, take_up
from sakshi.adapters.targets.config import TargetConfig
from sakshi.adapters.targets.target import Target
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.events.run import RunClosed, RunInterrupted
from sakshi.pipeline.replay import RunState
from sakshi.pipeline.store.codec import encode
from sakshi.pipeline.store.names import title_of
from sakshi.pipeline.verify.log import Intact
from sakshi.pipeline.views.scan.build_results import results_of
from sakshi.pipeline.views.scan.coverage import verdict_line
from sakshi.pipeline.views.scan.results import EXIT_CODES

_HALT_CHECK_S = 0.05


class _LeftOpen(Recorder):
    finished = False

    def close(self) -> None:
        self.finished = True


def run_scan(context: WorkerContext, taken: ClaimedJob, job: ScanInput) -> JobOutcome:
    def carried(name: str) -> str:
        if name not in job.files:
            raise UsageError("The job names a file that it does not carry.")
        return name

    enforce_retention(
        context.store, signing_key(), opening=True
    )  # which cannot be done inside a transaction
    context.allowlist.check(with_paths(job.config, carried))
    recorder, stopped = asyncio.run(_scan(context, taken, job))
    recorder.run, transcript = transcribed(recorder)  # without what the store did not keep
    _check_not_erased(recorder.run)
    if recorder.finished:
        recorder.watch = transcript.watch
        recorder.append(RunClosed())
    elif stopped:
        recorder.append(RunInterrupted())  # so that it needs no `seal`
    results = results_of(recorder.run, transcript, catalogue())
    attachments, summary = [attachment(results)], verdict_line(results)
    with context.queue.holding(taken.job) as cancelled:
        if not (recorder.finished or stopped or cancelled):
            raise HaltedError
        recorder.commit()
        outcome = JobOutcome(
            exit_code=EXIT_CODES[results.verdict],
            summary=f"{summary} {stopped}" if stopped else summary,
            seal=encode(seal(context.store, recorder.key, recorder.run, attachments)),
        )
        context.queue.finish(taken.job, outcome, cancelled=cancelled and not recorder.finished)
    return outcome


async def _scan(
    context: WorkerContext, taken: ClaimedJob, job: ScanInput
) -> tuple[_LeftOpen, str | None]:
    privacy = Privacy(include_system_prompt=job.include_system_prompt, redact=job.redact)
    name, target = Path(job.config_name), _local_target(context, job.config.target)
    async with AsyncExitStack() as stack:
        with job_folder(job.files) as folder, chdir(folder):  # so that results name files alike
            ready = await stack.enter_async_context(
                prepared_scan(
                    job.config, name, context.allowlist.environ, privacy, context.note, target
                )
            )
        recorder = _continued(context, taken, ready) if taken.run else _begun(context, taken, ready)
        running = asyncio.create_task(ready.run(recorder, context.note))
        while not (running.done() or context.halt.is_set()):
            await asyncio.wait([running], timeout=_HALT_CHECK_S)
        running.cancel()
        await asyncio.wait([running])
        return recorder, None if running.cancelled() else running.result()


def _begun(context: WorkerContext, taken: ClaimedJob, ready: PreparedScan) -> _LeftOpen:
    key, name = signing_key(), ready.plan.about.system_name
    check_answerable(context.store, ready.plan)
    with context.queue.holding(taken.job):
        recorder = _LeftOpen.open(context.store, key, "scan", name, ready.redacted)
        ready.record_plan(recorder)
        recorder.commit()
        context.queue.bind(taken.job, recorder.lifecycle.id)
    return recorder


def _continued(context: WorkerContext, taken: ClaimedJob, ready: PreparedScan) -> _LeftOpen:
    """Its commit moves the run on, after which an earlier worker's appends are refused."""
    stored = read_intact(in_store(context.store, taken.run or b""), "The job's run")
    if stored.run.closed:
        raise UsageError("The job's run was closed by something other than a worker.")
    _check_not_erased(stored.run)
    if stored.run.scan and stored.run.scan.plan.rules != ready.plan.planned.rules:
        return _begun_again(context, taken, ready, stored)
    for change in changes(stored.run, ready.plan):
        raise UsageError(f"Cannot resume the job's run: {change} differs on this worker.")
    recorder = _LeftOpen(context.store, signing_key(), stored.run, ready.redacted)
    take_up(recorder, stored, ready.plan)
    with context.queue.holding(taken.job):
        recorder.commit()
    return recorder


def _begun_again(
    context: WorkerContext, taken: ClaimedJob, ready: PreparedScan, stored: Intact
) -> _LeftOpen:
    """Only the release that began a scan writes by its rules, so its run is given up."""
    context.note(
        f"{title_of(stored.lifecycle.id)} was started by another release, so the scan starts again."
    )
    if stored.signed.signer in own_keys():
        with context.queue.holding(taken.job):
            seal_interrupted(context.store, signing_key(), stored.run)
    return _begun(context, taken, ready)


def _check_not_erased(run: RunState) -> None:
    if run.scan and is_erased(run):
        raise UsageError(
            "The job's run was erased, so it cannot finish. `sakshi seal` marks it as interrupted."
        )


def _local_target(context: WorkerContext, config: TargetConfig) -> Target | None:
    if config.adapter != "local":
        return None
    if (model := context.models.get(config.model or "")) is None:
        raise UsageError(f"target needs a worker started with --model {config.model}.")
    from sakshi.adapters.targets.local import LocalTarget

    return LocalTarget(config, context.note, model)
