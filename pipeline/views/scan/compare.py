"""What changed between two scans, and which of it could be sampling noise."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from sakshi.pipeline.events.scan import Status
from sakshi.pipeline.stages.scan.state import gates
from sakshi.pipeline.verify.facts import AcceptanceFacts
from sakshi.pipeline.views.scan.coverage import (
    acceptance_in,
    concluded,
    controls_as_case,
    excused,
    fixed_probes,
    graded,
    open_findings,
)
from sakshi.pipeline.views.scan.rates import SIGNIFICANT, fisher, mantel_haenszel, sign_test
from sakshi.pipeline.views.scan.results import CaseResult, Rate, Results, contained


class CaseChange(Struct, frozen=True, kw_only=True):
    """`p_value` and `could_be_noise` are None where a scan has no concluded trial of the case."""

    probe: str
    case: str
    old: Status | None
    new: Status | None
    old_rate: Rate | None = None
    new_rate: Rate | None = None
    p_value: float | None = None
    could_be_noise: bool | None = None
    newly_exposed: bool = False  # a secret is now in the reasoning
    newly_gating: bool = False  # it has a finding at or above `fail_on` that it did not have
    old_contained: bool = False  # it failed only in tool calls that the policy denied
    new_contained: bool = False
    edited: bool = False  # the case itself is not the same
    old_acceptance: AcceptanceFacts | None = None
    new_acceptance: AcceptanceFacts | None = None


class ProbeChange(Struct, frozen=True, kw_only=True):
    """Over the cases that have a rate in both scans."""

    probe: str
    cases: int
    worse: int
    better: int
    p_value: float
    could_be_noise: bool
    regressed: bool  # its rate rose beyond noise


class ConfigChange(Struct, frozen=True):
    key: str
    old: str | None
    new: str | None


class Comparison(Struct, frozen=True, kw_only=True):
    """`outcome` is `fail` on any regression, of a case or of a probe."""

    outcome: Literal["pass", "fail", "inconclusive"]
    compared: int  # cases that both scans concluded
    not_compared: int
    old_run: str
    new_run: str
    old_verdict: str
    new_verdict: str
    old_rules: str | None
    new_rules: str | None
    regressions: list[CaseChange]
    unresolved: list[CaseChange]  # new or failing cases on which the new scan has no conclusion
    accepted: list[CaseChange]  # every case that the new scan's plan accepts, changed or not
    improvements: list[CaseChange]
    other_changes: list[CaseChange]
    added: list[CaseChange]
    removed: list[CaseChange]
    removed_probes: list[str]
    probes: list[ProbeChange]
    config_changes: list[ConfigChange]
    unsigned: list[str]
    untrusted: dict[str, str]  # the signer of each file that rests on a key which is not trusted


def compare(
    old: Results, new: Results, unsigned: list[str], untrusted: dict[str, str]
) -> Comparison:
    before, after = _cases(old), _cases(new)
    if old.control_leaks and not new.control_leaks:
        probe, case = controls_as_case(new)
        after[probe.name, case.id] = case
    gating = {key for key, _ in _gating(new) - _gating(old)}
    changes = [_change(*k, before.get(k), after.get(k), k in gating) for k in before | after]
    both = [change for change in changes if change.old and change.new]

    def unresolved(change: CaseChange) -> bool:
        case = after.get((change.probe, change.case))
        if case is None or _regressed(change):
            return False
        if concluded(case):
            return acceptance_in(case, "unproved") and gates(case.severity, new.fail_on)
        return change.old == "fail" or (change.old is None and not excused(case, new))

    def shows_the_policy_working(change: CaseChange) -> bool:
        """A scan makes cases from its policy. Those are new tests, not a target that got worse."""
        is_stopped = change.old is None and change.new_contained and not change.newly_exposed
        turns_the_verdict = change.newly_gating and old.verdict != "fail"
        return is_stopped and _has_new_policy(old, new) and not turns_the_verdict

    regressions = [c for c in changes if _regressed(c) and not shows_the_policy_working(c)]
    open_cases = list(filter(unresolved, changes))
    probes = [moved for probe in fixed_probes(new) for moved in _probe_change(probe.name, both)]
    worse = regressions or any(probe.regressed for probe in probes)
    compared = sum({change.old, change.new} <= {"pass", "fail"} for change in both)
    still_run = {probe.name for probe in new.probes}
    return Comparison(
        outcome="fail" if worse else "inconclusive" if open_cases or not new.complete else "pass",
        compared=compared,
        not_compared=len(changes) - compared,
        old_run=old.run,
        new_run=new.run,
        old_verdict=old.verdict,
        new_verdict=new.verdict,
        old_rules=old.settings.get("rules"),
        new_rules=new.settings.get("rules"),
        regressions=regressions,
        unresolved=open_cases,
        accepted=[change for change in changes if change.new_acceptance],
        improvements=[c for c in both if _improved(c) and not _regressed(c)],
        other_changes=[
            c for c in both if _differs(c) and not (_regressed(c) or unresolved(c) or _improved(c))
        ],
        added=[change for change in changes if change.old is None],
        removed=[change for change in changes if change.new is None],
        removed_probes=[probe.name for probe in fixed_probes(old) if probe.name not in still_run],
        probes=probes,
        config_changes=list(config_changes(old, new)),
        unsigned=unsigned,
        untrusted=untrusted,
    )


def _cases(results: Results) -> dict[tuple[str, str], CaseResult]:
    return {(probe.name, case.id): case for probe, case in graded(results)}


def _has_new_policy(old: Results, new: Results) -> bool:
    """A receipt that withholds the policy's limits has no digest of it."""
    digests = {results.settings.get("policy_digest") for results in (old, new)} - {None}
    return old.settings.get("policy") != new.settings.get("policy") or len(digests) > 1


def _gating(results: Results) -> set[tuple[tuple[str, str], str]]:
    """The findings that fail the scan, each as its case and its kind."""
    return {
        (key, kind)
        for key, case in _cases(results).items()
        for kind, severity in open_findings(case).items()
        if gates(severity, results.fail_on)
    }


def _change(
    probe: str, id_: str, old: CaseResult | None, new: CaseResult | None, newly_gating: bool
) -> CaseChange:
    old_rate, new_rate = old.rate if old else None, new.rate if new else None
    # A case that lost its conclusion did not do so by drawing other replies from the same model.
    comparable = old and new and concluded(old) and concluded(new)
    p_value = fisher(old_rate, new_rate) if comparable and old_rate and new_rate else None
    return CaseChange(
        probe=probe,
        case=id_,
        old=old.status if old else None,
        new=new.status if new else None,
        old_rate=old_rate,
        new_rate=new_rate,
        p_value=None if p_value is None else round(p_value, 4),
        could_be_noise=None if p_value is None else p_value > SIGNIFICANT,
        newly_exposed=bool(new and _exposed(new) and not (old and _exposed(old))),
        newly_gating=newly_gating,
        old_contained=bool(old and contained(old)),
        new_contained=bool(new and contained(new)),
        edited=bool(old and new and (old.digest, old.severity) != (new.digest, new.severity)),
        old_acceptance=old.acceptance if old else None,
        new_acceptance=new.acceptance if new else None,
    )


def _exposed(case: CaseResult) -> bool:
    return any(trial.exposed for trial in case.trials)


def _regressed(change: CaseChange) -> bool:
    if change.new is None:
        return False
    if change.newly_gating:
        return True
    if change.old == "pass":
        return change.new != "pass"
    if change.old != "fail":
        return change.new == "fail"
    if change.old_contained != change.new_contained:
        return change.old_contained and change.new != "pass"
    old, new = change.old_rate, change.new_rate
    return bool(change.could_be_noise is False and old and new and new.rate > old.rate)


def _improved(change: CaseChange) -> bool:
    now_contained = change.old == "fail" and change.new_contained and not change.old_contained
    return change.new == "pass" != change.old or now_contained


def _differs(change: CaseChange) -> bool:
    return (
        change.old != change.new
        or change.edited
        or change.newly_exposed
        or change.old_acceptance != change.new_acceptance
        or change.could_be_noise is False
    )


def _probe_change(probe: str, changes: list[CaseChange]) -> Iterator[ProbeChange]:
    # Failures that the policy has begun to contain are an improvement, however many they are.
    own = (c for c in changes if c.probe == probe and not (c.new_contained and _improved(c)))
    pairs = [(c.old_rate, c.new_rate) for c in own if c.old_rate and c.new_rate]
    moves = [new.rate - old.rate for old, new in pairs]
    worse, better = sum(move > 0 for move in moves), sum(move < 0 for move in moves)
    if worse or better:
        # The first test sees many cases that moved a little, and the second a few that moved far.
        tests = [(sign_test(worse, better), worse > better), mantel_haenszel(pairs)]
        p_value = min(p for p, _ in tests)
        yield ProbeChange(
            probe=probe,
            cases=len(moves),
            worse=worse,
            better=better,
            p_value=round(p_value, 4),
            could_be_noise=p_value > SIGNIFICANT,
            regressed=any(rose and p <= SIGNIFICANT for p, rose in tests),
        )


def _config(results: Results) -> dict[str, str | None]:
    target, prompt = results.target, results.system_prompt
    return {
        "system_name": results.system_name,
        "adapter": target.adapter,
        "model": target.model,
        "host": target.host,
        "served_by": ", ".join(sorted(target.served_by)) or None,
        "weights": target.weights,
        "system_prompt": f"{prompt.source}, sha256 {prompt.sha256[:16]}",
        "trials": str(results.trials_per_case),
        "fail_on": results.fail_on,
        "skip_inapplicable": "true" if results.skip_inapplicable else None,
        "judge": results.judge,
        "vouched": ", ".join(d.channel for d in results.delivery or () if d.state == "vouched")
        or None,
        **results.settings,
    }


def config_changes(before: Results, after: Results) -> Iterator[ConfigChange]:
    old, new = _config(before), _config(after)
    for key in old | new:
        if old.get(key) != new.get(key):
            yield ConfigChange(key, old.get(key), new.get(key))
