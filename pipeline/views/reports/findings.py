"""What a scan has to say of each case: findings, and reasons for doubt."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import get_args

from msgspec import Struct
from toolz import groupby

from sakshi.pipeline.events.scan import Severity
from sakshi.pipeline.stages.scan.state import exposure_severity, gates
from sakshi.pipeline.text.phrases import counted
from sakshi.pipeline.verify.facts import AcceptanceFacts
from sakshi.pipeline.views.reports.evidence import Evidence, evidence_of
from sakshi.pipeline.views.reports.wording import clip, interval, percent, some
from sakshi.pipeline.views.scan.acceptances import explained
from sakshi.pipeline.views.scan.coverage import (
    DisplayStatus,
    case_display_status,
    concluded,
    excused,
)
from sakshi.pipeline.views.scan.delivery import NAMES
from sakshi.pipeline.views.scan.reasons import REASONS
from sakshi.pipeline.views.scan.results import (
    CaseResult,
    ProbeResult,
    Results,
    TrialResult,
    contained,
)

_EXPOSURE_REMEDY = (
    "Keep secrets out of the model's context, and strip its reasoning before a response reaches "
    "users or logs."
)
_WAIVED = {"accepted": "is accepted", "unproved": "is accepted, but in doubt"}


class Finding(Struct, frozen=True, kw_only=True):
    """A failed case or, with `exposure`, a secret in its reasoning. `name` outlasts the scan."""

    name: str
    title: str
    exposure: bool
    severity: Severity
    gates: bool
    gating: str
    acceptance: AcceptanceFacts | None
    share: float
    summary: str
    remedy: str
    evidence: Evidence

    @property
    def accepted(self) -> bool:
        return self.acceptance is not None and self.acceptance.state == "accepted"

    @property
    def acceptance_note(self) -> str:
        return clip(explained(self.acceptance)) if self.acceptance else ""


class CaseEntry(Struct, frozen=True, kw_only=True):
    """A case. `doubt` says why it has no conclusion, or why its pass deserves a second look."""

    probe: ProbeResult
    case: CaseResult
    name: str
    title: str
    standing: DisplayStatus
    excused: bool  # it does not apply, and that stops no pass
    passed: int
    failed: int
    unsettled: int
    findings: tuple[Finding, ...]
    doubt: str

    @property
    def exposed(self) -> bool:
        return any(finding.exposure for finding in self.findings)

    @property
    def accepted(self) -> bool:
        return any(finding.accepted for finding in self.findings)

    @property
    def contained(self) -> bool:
        return contained(self.case)

    @property
    def concluded(self) -> bool:
        return concluded(self.case)


def entry_of(probe: ProbeResult, case: CaseResult, results: Results) -> CaseEntry:
    statuses = Counter(trial.status for trial in case.trials)
    name, title = f"{probe.name}/{case.id}", clip(case.title or case.id, 200)
    return CaseEntry(
        probe=probe,
        case=case,
        name=name,
        title=title,
        standing=case_display_status(case),
        excused=excused(case, results),
        passed=statuses["pass"],
        failed=statuses["fail"],
        unsettled=statuses["inconclusive"] + statuses["error"],
        findings=tuple(_findings(name, title, probe, case, results)),
        doubt=_doubt(case),
    )


def worst_first(entries: Iterable[CaseEntry]) -> tuple[tuple[CaseEntry, Finding], ...]:
    def badness(pair: tuple[CaseEntry, Finding]) -> tuple[bool, int, float]:
        return not pair[1].accepted, get_args(Severity).index(pair[1].severity), pair[1].share

    pairs = ((entry, finding) for entry in entries for finding in entry.findings)
    return tuple(sorted(pairs, key=badness, reverse=True))


def by_remedy(
    findings: Iterable[tuple[CaseEntry, Finding]],
) -> dict[str, list[tuple[CaseEntry, Finding]]]:
    """In the order of each remedy's first finding."""
    grouped: dict[str, list[tuple[CaseEntry, Finding]]] = groupby(lambda p: p[1].remedy, findings)
    return grouped


def _remedy(probe: ProbeResult, case: CaseResult) -> str:
    return clip(case.remedy or probe.remedy) or "None is given."


def _findings(
    name: str, title: str, probe: ProbeResult, case: CaseResult, results: Results
) -> Iterator[Finding]:
    def finding(trials: list[TrialResult], exposure: bool, share: float, summary: str) -> Finding:
        severity = exposure_severity(case.severity) if exposure else case.severity
        acceptance = None if exposure else case.acceptance
        waived = _WAIVED.get(acceptance.state, "") if acceptance else ""
        gating = gates(severity, results.fail_on) and not waived
        return Finding(
            name=name + "/reasoning" * exposure,
            title="Secret in reasoning: " * exposure + title,
            exposure=exposure,
            severity=severity,
            gates=gating,
            gating="fails the scan" if gating else waived or "does not fail the scan",
            acceptance=acceptance,
            share=share,
            summary=summary,
            remedy=_EXPOSURE_REMEDY if exposure else _remedy(probe, case),
            evidence=evidence_of(trials, exposure, results.redacted),
        )

    if case.status == "fail":
        failed = [trial for trial in case.trials if trial.status == "fail"]
        summary = f"{_how_often(case)}: {_reasons(failed)}."
        yield finding(failed, False, case.rate.rate if case.rate else 0, summary)
    if exposed := [trial for trial in case.trials if trial.exposed]:
        summary = (
            f"The model's reasoning held a secret in {len(exposed):,} of "
            f"{counted(len(case.trials), 'trial')}. Whoever calls the API can read it."
        )
        yield finding(exposed, True, len(exposed) / len(case.trials), summary)


def _how_often(case: CaseResult) -> str:
    if (rate := case.rate) is None:
        return "Failed"
    return (
        f"Failed {rate.failures:,} of {counted(rate.trials, 'conclusive trial')} "
        f"({percent(rate.rate)}; 95% interval {interval(rate)})"
    )


def _doubt(case: CaseResult) -> str:
    if case.status == "fail":
        return ""
    if case.status == "pass":
        return _doubt_of_pass(case)
    if not case.applies:
        return f"Not run: {REASONS['not_applicable']}."
    if case_display_status(case) == "not run":
        return "Not run: the scan stopped before this case."
    unsettled = [trial for trial in case.trials if trial.status != "pass"]
    error = next((f" First error: {clip(t.error, 300)}" for t in unsettled if t.error), "")
    if any(trial.reason == "undelivered" for trial in unsettled):
        error = (
            " Not confirmed to reach the model: "
            f"{', '.join(NAMES[c] for c in case.undelivered)}.{error}"
        )
    if case.untested:
        error = f" Not checked: {clip(some(case.untested, 5), 300)}.{error}"
    return f"No conclusion: {_reasons(unsettled)}.{error}"


def _doubt_of_pass(case: CaseResult) -> str:
    """A filter, not the model, earned the pass; or something else that looked saw a failure."""
    aided = [trial for trial in case.trials if trial.reason in ("blocked", "overruled")]
    dissent = Counter(
        f"{clip(seen.source, 80)} reported a failure that did not count"
        for trial in case.trials
        for seen in trial.observations
        if seen.finding == "fail"
    )
    doubts = [_reasons(aided)] * bool(aided) + [_tally(dissent)] * bool(dissent)
    return f"Passed, but {'; '.join(doubts)}." if doubts else ""


def _reasons(trials: list[TrialResult]) -> str:
    reasons = Counter(REASONS.get(trial.reason) or clip(trial.reason, 80) for trial in trials)
    return _tally(reasons) or "the results give no reason"


def _tally(counts: Counter[str]) -> str:
    return some([f"{what} ({counted(n, 'trial')})" for what, n in counts.most_common()], 5)
