"""What a running scan says about itself. It never sees a prompt or a reply."""

import time
from collections.abc import Callable

from toolz import groupby

from sakshi.adapters.log.recorder import Recorder
from sakshi.adapters.scan.attempts import scan_of
from sakshi.pipeline.stages.scan.state import Scan, case_status, may_attempt, undelivered, worst
from sakshi.pipeline.text.phrases import counted
from sakshi.pipeline.views.scan.delivery import advice, delivery_of

EVERY_S = 5.0


class Progress:
    def __init__(self, recorder: Recorder, note: Callable[[str], None]) -> None:
        self._recorder, self.note = recorder, note
        cases = scan_of(recorder).plan.cases
        self.probes: dict[str, list[int]] = groupby(lambda i: cases[i].probe, range(len(cases)))
        self._running: list[str] = []
        self._advised: set[str] = set()
        self._last = time.monotonic()

    def started(self, probe: str) -> None:
        self._running.append(probe)
        plan, cases = scan_of(self._recorder).plan, self.probes[probe]
        if fit := sum(plan.cases[case].applies for case in cases):
            unfit = f" ({len(cases) - fit} more not applicable)" * (fit < len(cases))
            sizes = f"{counted(fit, 'case')} x {counted(plan.trials, 'trial')}"
            self.note(f"{probe}: started, {sizes}{unfit}")

    def tick(self, requests: int) -> None:
        if time.monotonic() - self._last < EVERY_S:
            return
        self._last, scan = time.monotonic(), scan_of(self._recorder)
        done = sum(tally.settled.bit_count() for tally in scan.tallies)
        total = scan.plan.trials * sum(case.applies for case in scan.plan.cases)
        self.note(f"{done} of {total} trials done, {requests} requests")

    def controlled(self, requests: int) -> None:
        """A probe has its status once a control has settled the last of its passes."""
        scan = scan_of(self._recorder)
        for probe in self._running[:-1]:
            cases, trials = self.probes[probe], range(scan.plan.trials)
            if not any(
                scan.tallies[case].unconfirmed or any(may_attempt(scan, case, t) for t in trials)
                for case in cases
            ):
                self._running.remove(probe)
                self.note(f"{probe}: {self._standing(probe)}, {requests} requests so far")
                self._advise(scan, cases)

    def _advise(self, scan: Scan, cases: list[int]) -> None:
        """Name a channel as soon as it costs a pass, so that a long scan can be stopped."""
        resisted = (case for case in cases if scan.tallies[case].passed)
        lost = {channel for case in resisted for channel in undelivered(scan, case)}
        for line in advice(each for each in delivery_of(scan, {}) or () if each.channel in lost):
            if line not in self._advised:
                self._advised.add(line)
                self.note(line)

    def finished(self, requests: int) -> None:
        for probe in self._running:
            self.note(f"{probe}: {self._standing(probe)}")
        self.note(f"{counted(requests, 'request')} sent")

    def _standing(self, probe: str) -> str:
        scan, cases = scan_of(self._recorder), self.probes[probe]
        if not any(scan.plan.cases[case].applies for case in cases):
            return "not applicable"
        due = (i for i in cases if scan.plan.cases[i].applies or not scan.plan.skip_inapplicable)
        statuses = [case_status(scan, case) for case in due]
        tested = sum(status in ("pass", "fail") for status in statuses)
        return f"{worst(statuses)} ({tested} of {counted(len(cases), 'planned case')} covered)"
