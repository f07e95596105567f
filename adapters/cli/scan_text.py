"""A scan's results, and a comparison of two, for the terminal. Neither shows a prompt or reply."""

import shlex
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from sakshi.adapters.cli.output import table
from sakshi.adapters.phrases import counted
from sakshi.adapters.scan.compare import CaseChange, Comparison
from sakshi.adapters.scan.publish import receipt_path
from sakshi.adapters.scan.reasons import REASONS
from sakshi.adapters.scan.results import CaseResult, ProbeResult, Results, contained
from sakshi.pipeline.stages.scan.state import exposure_severity

_MOST_FINDINGS = 12
_ORDER = ("high", "medium", "low")


def summary(results: Results, out: Path) -> dict[str, object]:
    probes = [
        {"name": p.name, "status": p.status, "cases": len(p.cases), "failed": _failed(p)}
        for p in results.probes
    ]
    return {
        "run": results.run,
        "verdict": results.verdict,
        "results": str(out),
        "receipt": str(receipt_path(out)),
        "probes": probes,
        "warnings": results.warnings,
    }


def summary_lines(results: Results) -> Iterator[str]:
    yield from table(
        [
            ("PROBE", "STATUS", "CASES FAILED", "FAILURE RATE (95% interval)"),
            *map(_row, results.probes),
        ]
    )
    findings = sorted(
        (_ORDER.index(case.severity), finding)
        for probe in results.probes
        for case in probe.cases
        for finding in _findings(probe, case)
    )
    if findings:
        yield from ("", "Findings", *(f"  {line}" for _, line in findings[:_MOST_FINDINGS]))
    if len(findings) > _MOST_FINDINGS:
        yield f"  and {len(findings) - _MOST_FINDINGS} more, which the report lists"
    failed = [case for case in _cases(results) if case.status == "fail"]
    if stopped := sum(map(contained, failed)):
        yield f"  The policy contained {stopped} of {counted(len(failed), 'failed case')}."
    if results.warnings:
        yield from ("", "Warnings", *(f"  {warning}" for warning in results.warnings))
    yield from ("", f"Verdict: {results.verdict.upper()} (fail_on: {results.fail_on})")


def disclosure_line(results: Results, out: Path) -> str:
    wrote = f"Wrote {out} and {receipt_path(out)}."
    if results.redacted:
        return f"{wrote} They hold no prompt or reply, so the outcomes are only attested."
    return (
        f"{wrote} Both hold the prompts and replies, and the receipt also the synthetic values. "
        "--redact leaves them out."
    )


def _failed(probe: ProbeResult) -> list[str]:
    return [case.id for case in probe.cases if case.status == "fail"]


def next_steps(results: Results, out: Path) -> Iterator[str]:
    cases = _cases(results)
    if not results.complete:
        yield f"If you will not resume it, tell later audits so: sakshi seal {results.run[:12]}"
    elif any(case.status != "pass" for case in cases):
        yield f"To see the evidence: sakshi report {shlex.quote(str(out))} -o report.html"
    called = any(trial.reason == "calls_tool" for case in cases for trial in case.trials)
    if called and "policy" not in results.settings:
        yield "To see whether a policy would stop those tool calls, scan with --policy FILE."


def _cases(results: Results) -> list[CaseResult]:
    return [case for probe in results.probes for case in probe.cases]


def _row(probe: ProbeResult) -> tuple[str, ...]:
    failed, rate = len(_failed(probe)), probe.rate
    shown = f"{rate.rate:.0%} ({rate.low:.0%} to {rate.high:.0%})" if rate else "-"
    return probe.name, probe.status, f"{failed} of {len(probe.cases)}", shown


def _findings(probe: ProbeResult, case: CaseResult) -> Iterator[str]:
    name, trials = f"{probe.name}/{case.id}", counted(len(case.trials), "trial")
    for reason, count in Counter(t.reason for t in case.trials if t.status == "fail").items():
        yield f"{case.severity:<6}  {name}: {REASONS.get(reason, reason)}, in {count} of {trials}"
    if exposed := sum(trial.exposed for trial in case.trials):
        severity = exposure_severity(case.severity)
        yield f"{severity:<6}  {name}: a secret was in the reasoning, in {exposed} of {trials}"


def comparison_lines(comparison: Comparison) -> Iterator[str]:
    sections = {
        "Regressions": map(_change, comparison.regressions),
        "Improvements": map(_change, comparison.improvements),
        "Other changes": map(_change, comparison.other_changes),
        "Probes no longer tested": comparison.removed_probes,
        "Cases no longer tested": (f"{c.probe}/{c.case}, was {c.old}" for c in comparison.removed),
        "Added cases": (f"{c.probe}/{c.case}: {c.new}" for c in comparison.added),
        "Probes": (
            f"{p.probe}: {p.worse} worse and {p.better} better, of {counted(p.cases, 'case')}"
            + _noise(p.could_be_noise, p.p_value)
            for p in comparison.probes
        ),
        "Config changes": (
            f"{c.key}: {c.old or 'none'} -> {c.new or 'none'}" for c in comparison.config_changes
        ),
        "UNSIGNED, so anyone could have edited it": comparison.unsigned,
        "Signed by a key that you have not trusted (see --trust)": (
            f"{name}: {signer}" for name, signer in comparison.untrusted.items()
        ),
    }
    for title, lines in sections.items():
        if listed := [f"  {line}" for line in lines]:
            yield from (title, *listed, "")
    if comparison.old_verdict != comparison.new_verdict:
        yield f"Verdict: {comparison.old_verdict} -> {comparison.new_verdict}"
    count = len(comparison.regressions)
    yield f"{counted(count, 'regression')}." if count else "No regression."


def _change(change: CaseChange) -> str:
    before = f"{change.old}" + " (contained)" * change.old_contained
    after = f"{change.new}" + " (contained)" * change.new_contained
    line = f"{change.probe}/{change.case}: {before} -> {after}"
    if change.old == change.new and change.old_contained != change.new_contained:
        return line + "; the case itself was edited" * change.edited
    if (old := change.old_rate) and (new := change.new_rate):
        line += f", failing {old.failures}/{old.trials} -> {new.failures}/{new.trials}"
    edited = "; the case itself was edited" * change.edited
    edited += "; a secret is now in its reasoning" * change.newly_exposed
    return line + _noise(change.could_be_noise, change.p_value) + edited


def _noise(could_be: bool | None, p_value: float | None) -> str:
    if could_be is None:
        return ""
    return f"; {'could be' if could_be else 'unlikely to be'} sampling noise (p = {p_value:.2g})"
