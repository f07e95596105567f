"""A whole scan: from a config to its two files."""

import asyncio
import signal
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AsyncExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from sakshi.adapters.keys.keyring import signing_key
from sakshi.adapters.log.recorder import Recorder
from sakshi.adapters.log.sources import read_own
from sakshi.adapters.scan.challenged import check_answerable
from sakshi.adapters.scan.config import Config
from sakshi.adapters.scan.plan import Privacy
from sakshi.adapters.scan.prepare import PreparedScan, prepared_scan
from sakshi.adapters.scan.publish import Publisher, check_out, receipt_path
from sakshi.adapters.scan.resume import reopen
from sakshi.adapters.storage.location import open_store
from sakshi.pipeline.errors import SakshiError, UsageError
from sakshi.pipeline.events.run import RunInterrupted
from sakshi.pipeline.store.protocol import Store
from sakshi.pipeline.views.scan.results import Results

T = TypeVar("T")
_SAVE_EVERY_S = 10.0


@dataclass(frozen=True, kw_only=True)
class ScanJob:
    config: Config
    config_path: Path
    out: Path
    environ: Mapping[str, str]
    privacy: Privacy
    resume: bool = False


@dataclass(frozen=True, repr=False)  # asyncio.run takes the repr of its result
class Scanned:
    results: Results
    stopped: str | None  # why it ended early
    signal: int | None
    case_file: Path | None = None  # with what its search found


def scan(job: ScanJob, note: Callable[[str], None]) -> Scanned:
    check_out(job.out)
    return asyncio.run(_scan(job, note))


async def _scan(job: ScanJob, note: Callable[[str], None]) -> Scanned:
    async with AsyncExitStack() as stack:
        ready = await stack.enter_async_context(
            prepared_scan(job.config, job.config_path, job.environ, job.privacy, note)
        )
        store = stack.enter_context(closing(open_store()))
        recorder = _start(store, job, ready)
        stack.callback(recorder.release)
        earlier = _filed_results(job.out, note) if job.resume else None
        run, publisher = recorder.lifecycle.id, Publisher(recorder, job.out, earlier)
        if recorder.run.closed:
            note("That scan had finished, so there is nothing to resume.")
            if earlier and earlier.complete:  # the files stay under the key that signed them
                return Scanned(earlier, None, None)
            read_own(store, run)
            return Scanned(publisher.publish(), None, None)
        publisher.publish()  # so that even a kill leaves something to resume from
        running = asyncio.create_task(ready.run(recorder, note))
        with _cancelled_by_signals(running) as signals:
            try:
                if stopped := await _saving_meanwhile(running, publisher):
                    recorder.append(RunInterrupted())  # it stopped by itself, so needs no `seal`
            except asyncio.CancelledError:
                stopped = "Interrupted."
            if not recorder.run.closed:
                recorder.commit(sync=True)
            results = publisher.publish()
            found = _case_file(recorder, results, job.out)
            return Scanned(results, stopped, next(iter(signals), None), found)


def _case_file(recorder: Recorder, results: Results, out: Path) -> Path | None:
    if results.redacted or not (results.search and results.search.findings and recorder.run.scan):
        return None
    from sakshi.adapters.scan.search.case_file import write_case_file

    return write_case_file(recorder.run.scan, results.run, out)


def _start(store: Store, job: ScanJob, ready: PreparedScan) -> Recorder:
    """The run, with its plan on disk."""
    key, plan, redacted = signing_key(), ready.plan, ready.redacted
    if job.resume and ready.inside and ready.inside.flaw:
        raise UsageError(f"Cannot resume. {ready.inside.flaw}")
    if job.resume:
        recorder = reopen(store, key, receipt_path(job.out), plan, redacted)
    else:
        check_answerable(store, plan)
        recorder = Recorder.open(store, key, "scan", plan.about.system_name, redacted)
        ready.record_plan(recorder)
    if not recorder.run.closed:
        recorder.commit(sync=True)
    return recorder


def _filed_results(out: Path, note: Callable[[str], None]) -> Results | None:
    from sakshi.adapters.receipts.verification_policy import verification_policy_of
    from sakshi.adapters.scan.results_file import open_results

    with suppress(SakshiError):  # a kill may have come between the two files
        results, receipt = open_results(str(out), verification_policy_of(None))
        if receipt is not None and not receipt.authority_ok:
            note(f"{out} was signed with a key that is not this home's: see `sakshi verify`.")
        return results
    return None


async def _saving_meanwhile(running: asyncio.Task[T], publisher: Publisher) -> T:
    """Rewrite the files now and then, since a CI job that is killed loses its store too."""
    interval = _SAVE_EVERY_S
    try:
        while not (await asyncio.wait([running], timeout=interval))[0]:
            started = time.monotonic()
            publisher.publish()
            interval = max(_SAVE_EVERY_S, 50 * (time.monotonic() - started))
    finally:
        running.cancel()
        await asyncio.wait([running])
    return running.result()


@contextmanager
def _cancelled_by_signals(task: asyncio.Task[T]) -> Iterator[list[int]]:
    loop, received = asyncio.get_running_loop(), list[int]()

    def handle(number: int, _: object) -> None:
        if not received:
            loop.call_soon_threadsafe(task.cancel)
        received.append(number)

    before = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
