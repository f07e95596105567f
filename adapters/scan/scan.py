"""A whole scan: from a config to its two files."""

import asyncio
import signal
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AsyncExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from sakshi.adapters.agent.intents import Intents
from sakshi.adapters.home import open_store
from sakshi.adapters.keys import signing_key
from sakshi.adapters.recorder import Recorder
from sakshi.adapters.scan.attempts import Attempts
from sakshi.adapters.scan.config import Config
from sakshi.adapters.scan.masks import Private
from sakshi.adapters.scan.observers import Detectors, Judge
from sakshi.adapters.scan.pacer import Pacer
from sakshi.adapters.scan.plan import Plan, Privacy, make_plan
from sakshi.adapters.scan.progress import Progress
from sakshi.adapters.scan.publish import Publisher, receipt_path
from sakshi.adapters.scan.results import Results
from sakshi.adapters.scan.resume import reopen
from sakshi.adapters.scan.runner import Runner, Stopped
from sakshi.adapters.scan.selection import select
from sakshi.adapters.sources import read_own
from sakshi.adapters.targets.choose import open_target
from sakshi.adapters.targets.credentials import variable
from sakshi.pipeline.errors import SakshiError, UsageError
from sakshi.pipeline.store.codec import readable
from sakshi.pipeline.store.protocol import Store

# Every content field that can hold a prompt or a reply, or quote one.
REDACTED = frozenset(
    {"script", "preamble", "secrets", "request", "reply", "computation", "detail", "note"}
    | {"arguments", "name", "result"}
)
_CONCURRENCY = {"local": 32}  # the engine gains from a wide batch, and no one else feels it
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


def scan(job: ScanJob, note: Callable[[str], None]) -> Scanned:
    if job.out.is_dir() or receipt_path(job.out) == job.out:
        raise UsageError(f"--out names the results file, such as results.json, not {job.out}.")
    return asyncio.run(_scan(job, note))


async def _scan(job: ScanJob, note: Callable[[str], None]) -> Scanned:
    config = job.config
    async with AsyncExitStack() as stack:
        selection = select(config.scan, job.config_path, bool(config.target.secrets))
        detectors = Detectors(chosen.case for chosen in selection.cases)
        with _blamed_on(job.config_path):
            secrets = [variable(job.environ, n, "target.secrets") for n in config.target.secrets]
            if judge := Judge(config.judge, job.environ) if config.judge else None:
                stack.push_async_callback(judge.target.close)
            target = open_target(config.target, job.environ, secrets, note)
            stack.push_async_callback(target.close)
        plan = make_plan(config, selection, target.traits, secrets, job.privacy)
        store = stack.enter_context(closing(open_store()))
        recorder = _start(store, job, plan)
        earlier = _filed_results(job.out, note) if job.resume else None
        run, publisher = recorder.life.id, Publisher(recorder, job.out, earlier)
        if recorder.run.closed:
            note("That scan had finished, so there is nothing to resume.")
            if earlier and earlier.complete:  # the files stay under the key that signed them
                return Scanned(earlier, None, None)
            read_own(store, run)
            return Scanned(publisher.publish(), None, None)
        publisher.publish()  # so that even a kill leaves something to resume from
        where = f" at {target.traits.host}" * bool(target.traits.host)
        note(f"Scanning {target.traits.name}{where}, as run {run.hex()[:12]}")
        for signer in recorder.life.earlier_signers:
            note(
                f"Its first part was signed by {signer.hex()}. A verifier must trust that key too."
            )
        for notice in plan.notices:
            note(notice)

        preamble, pacer = plan.declared.preamble or b"", Pacer(config.scan.max_requests_per_s)
        intents = (
            Intents(recorder, plan.policy, plan.tool_names, plan.planned.policy)
            if plan.policy
            else None
        )
        attempts = Attempts(
            recorder, target, preamble, pacer, detectors, judge, intents, job.privacy.redact
        )
        progress = Progress(recorder, note)
        concurrency = config.scan.max_concurrency or _CONCURRENCY.get(config.target.adapter, 4)
        running = asyncio.create_task(Runner(attempts, progress, concurrency).run())
        stopped = None
        with _cancelled_by_signals(running) as signals:
            try:
                await _saving_meanwhile(running, publisher)
            except Stopped as stop:
                stopped = Private(readable(preamble), secrets).mask(str(stop))
            except asyncio.CancelledError:
                stopped = "Interrupted."
            if not recorder.run.closed:
                recorder.commit(sync=True)
            progress.finished(attempts.requests)
            return Scanned(publisher.publish(), stopped, next(iter(signals), None))


def _start(store: Store, job: ScanJob, plan: Plan) -> Recorder:
    """The run, with its plan on disk."""
    key, unkept = signing_key(), REDACTED if job.privacy.redact else ()
    if job.resume:
        recorder = reopen(store, key, receipt_path(job.out), plan, unkept)
    else:
        recorder = Recorder.open(store, key, "scan", plan.about.system_name, unkept)
        recorder.append(plan.declared)
        if plan.policy:
            recorder.append(plan.policy.event)
        recorder.append(plan.planned)
    if not recorder.run.closed:
        recorder.commit(sync=True)
    return recorder


def _filed_results(out: Path, note: Callable[[str], None]) -> Results | None:
    from sakshi.adapters.scan.reading import open_results
    from sakshi.adapters.verify import demands_of

    with suppress(SakshiError):  # a kill may have come between the two files
        results, receipt = open_results(str(out), demands_of(None))
        if receipt is not None and not receipt.authority_ok:
            note(f"{out} rests on a key that is not this home's: see `sakshi verify`.")
        return results
    return None


async def _saving_meanwhile(running: asyncio.Task[None], publisher: Publisher) -> None:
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
    running.result()


@contextmanager
def _cancelled_by_signals(task: asyncio.Task[None]) -> Iterator[list[int]]:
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


@contextmanager
def _blamed_on(config: Path) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{config}: {error}") from None
