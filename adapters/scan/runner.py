"""Working through a plan: preflight, the trials with controls among them, and a last control."""

import asyncio
from collections.abc import Iterator

from sakshi.adapters.scan.attempts import Attempts, Tried, scan_of
from sakshi.adapters.scan.pacer import backoff
from sakshi.adapters.scan.progress import Progress
from sakshi.adapters.scan.reasons import REASONS
from sakshi.pipeline.stages.scan.controls import TRIES
from sakshi.pipeline.stages.scan.decisions import RETRYABLE
from sakshi.pipeline.stages.scan.state import may_attempt

CONTROL_EVERY = 50  # trials
# Workers that start together stay in step, and then each reply waits for all to be graded.
_STAGGER_S = 0.0015
_FATAL = ("denied", "quota", "untrusted")  # every later request would end the same way


class Stopped(Exception):  # noqa: N818
    """The scan cannot go on now, and can be resumed."""


class Runner:
    def __init__(self, attempts: Attempts, progress: Progress, concurrency: int) -> None:
        self._attempts, self._progress, self._concurrency = attempts, progress, concurrency
        self._recorder = attempts.recorder
        self._since_control = 0
        self._controlling = False

    async def run(self) -> None:
        plan = scan_of(self._recorder).plan
        if flaw := await self._control(plan.retries):
            raise Stopped(f"Preflight failed, so no probe ran. {flaw}")
        remaining = self._remaining()
        starts = (min(index, 64) * _STAGGER_S for index in range(self._concurrency))
        workers = [asyncio.create_task(self._work(remaining, start)) for start in starts]
        try:
            await asyncio.gather(*workers)
        finally:
            for worker in workers:
                worker.cancel()
            await asyncio.wait(workers)
        if scan_of(self._recorder).controls.window:
            await self._later_control()
        self._recorder.close()

    def _remaining(self) -> Iterator[tuple[int, int]]:
        """Probe by probe, with a case's trials spread out, so no bad spell takes them all."""
        plan = scan_of(self._recorder).plan
        for probe, cases in self._progress.probes.items():
            self._progress.started(probe)
            for trial in range(plan.trials):
                for case in cases:
                    if may_attempt(scan_of(self._recorder), case, trial):
                        yield case, trial

    async def _work(self, remaining: Iterator[tuple[int, int]], start: float) -> None:
        await asyncio.sleep(start)
        for case, trial in remaining:
            failures = 0
            while True:
                tried = await self._attempts.make(case, trial)
                self._stop_if_fatal(tried)
                failures += 1
                again = may_attempt(scan_of(self._recorder), case, trial)
                await self._pause_after(tried, failures, again)
                if not again:
                    break
            self._progress.tick(self._attempts.requests)
            self._since_control += 1
            if self._since_control >= CONTROL_EVERY and not self._controlling:
                self._since_control, self._controlling = 0, True
                await self._later_control()
                self._controlling = False
        self._recorder.commit()

    async def _later_control(self) -> None:
        """Many passes hang on it, so it gets its tries even where trials get no retries."""
        retries = max(scan_of(self._recorder).plan.retries, TRIES - 1)
        if flaw := await self._control(retries):
            self._progress.note(f"{flaw} Passes since the last good control are inconclusive.")
        self._progress.controlled(self._attempts.requests)

    async def _control(self, retries: int) -> str | None:
        """Send the control prompt until it has an outcome, and say what was wrong with it."""
        failures = 0
        while True:
            controls = scan_of(self._recorder).controls
            outcome, failure = tried = await self._attempts.make(None, controls.sent)
            if outcome.status == "pass":
                return None
            if outcome.status == "inconclusive":
                return f"The control prompt got no usable answer: {REASONS[outcome.reason]}."
            if failure and failure.adjusted:
                self._progress.note(f"The endpoint asks for {failure.adjusted}: switching to it.")
            elif failure:
                failures += 1
                if failure.fault not in RETRYABLE or failures > retries:
                    opening = (
                        "The control prompt failed." if controls.ready else "Preflight failed."
                    )
                    raise Stopped(f"{opening} {failure.detail}")
                await self._pause_after(tried, failures, True)

    def _stop_if_fatal(self, tried: Tried) -> None:
        if tried.failure and tried.failure.fault in _FATAL:
            raise Stopped(
                f"Stopped, as {REASONS[tried.failure.fault]}. The results have its words."
            )

    async def _pause_after(self, tried: Tried, failures: int, again: bool) -> None:
        if (failure := tried.failure) is None:
            return
        wait = backoff(failures) if failure.wait is None else failure.wait
        if failure.fault == "rate_limited" and (again or failure.wait):
            if self._attempts.pacer.hold(wait):
                self._progress.note(f"Rate limited (429): all requests wait {wait:.1f} s.")
        elif again:
            self._recorder.commit()
            await asyncio.sleep(wait)
