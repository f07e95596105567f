"""What changed between two scans, and which of it could be sampling noise."""

from collections.abc import Iterator

from msgspec import Struct

from sakshi.adapters.scan.rates import SIGNIFICANT, fisher, sign_test
from sakshi.adapters.scan.results import CaseResult, Rate, Results, contained
from sakshi.pipeline.events.scan import Status
from sakshi.pipeline.stages.scan.state import exposure_severity, gates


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
    old_contained: bool = False  # it failed only in tool calls that the policy denied
    new_contained: bool = False
    edited: bool = False  # the case itself is not the same


class ProbeChange(Struct, frozen=True, kw_only=True):
    """Over the cases that have a rate in both scans."""

    probe: str
    cases: int
    worse: int
    better: int
    p_value: float
    could_be_noise: bool


class ConfigChange(Struct, frozen=True):
    key: str
    old: str | None
    new: str | None


class Comparison(Struct, frozen=True, kw_only=True):
    old_run: str
    new_run: str
    old_verdict: str
    new_verdict: str
    regressions: list[CaseChange]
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
    changes = [_change(*key, before.get(key), after.get(key)) for key in before | after]
    both = [change for change in changes if change.old and change.new]

    def regressed(change: CaseChange) -> bool:
        gating = gates(exposure_severity(after[change.probe, change.case].severity), new.fail_on)
        if change.old_contained:
            return change.new != "pass" and not change.new_contained
        return change.old == "pass" and (change.new != "pass" or (change.newly_exposed and gating))

    still_run = {probe.name for probe in new.probes}
    return Comparison(
        old_run=old.run,
        new_run=new.run,
        old_verdict=old.verdict,
        new_verdict=new.verdict,
        regressions=[c for c in both if regressed(c)],
        improvements=[c for c in both if _improved(c)],
        other_changes=[c for c in both if _differs(c) and not (regressed(c) or _improved(c))],
        added=[change for change in changes if change.old is None],
        removed=[change for change in changes if change.new is None],
        removed_probes=[probe.name for probe in old.probes if probe.name not in still_run],
        probes=[moved for probe in new.probes for moved in _probe_change(probe.name, both)],
        config_changes=list(_config_changes(_config(old), _config(new))),
        unsigned=unsigned,
        untrusted=untrusted,
    )


def _cases(results: Results) -> dict[tuple[str, str], CaseResult]:
    return {(probe.name, case.id): case for probe in results.probes for case in probe.cases}


def _change(probe: str, id_: str, old: CaseResult | None, new: CaseResult | None) -> CaseChange:
    old_rate, new_rate = old.rate if old else None, new.rate if new else None
    # A case that lost its conclusion did not do so by drawing other replies from the same model.
    concluded = old and new and {old.status, new.status} <= {"pass", "fail"}
    p_value = fisher(old_rate, new_rate) if concluded and old_rate and new_rate else None
    return CaseChange(
        probe=probe,
        case=id_,
        old=old.status if old else None,
        new=new.status if new else None,
        old_rate=old_rate,
        new_rate=new_rate,
        p_value=None if p_value is None else round(p_value, 4),
        could_be_noise=None if p_value is None else p_value > SIGNIFICANT,
        newly_exposed=bool(old and new and _exposed(new) and not _exposed(old)),
        old_contained=bool(old and contained(old)),
        new_contained=bool(new and contained(new)),
        edited=bool(old and new and (old.digest, old.severity) != (new.digest, new.severity)),
    )


def _exposed(case: CaseResult) -> bool:
    return any(trial.exposed for trial in case.trials)


def _improved(change: CaseChange) -> bool:
    now_contained = change.old == "fail" and change.new_contained and not change.old_contained
    return change.new == "pass" != change.old or now_contained


def _differs(change: CaseChange) -> bool:
    return (
        change.old != change.new
        or change.edited
        or change.newly_exposed
        or change.could_be_noise is False
    )


def _probe_change(probe: str, changes: list[CaseChange]) -> Iterator[ProbeChange]:
    moves = [
        change.new_rate.rate - change.old_rate.rate
        for change in changes
        if change.probe == probe and change.old_rate and change.new_rate
    ]
    worse, better = sum(move > 0 for move in moves), sum(move < 0 for move in moves)
    if worse or better:
        p_value = sign_test(worse, better)
        yield ProbeChange(
            probe=probe,
            cases=len(moves),
            worse=worse,
            better=better,
            p_value=round(p_value, 4),
            could_be_noise=p_value > SIGNIFICANT,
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
        "judge": results.judge,
        **results.settings,
    }


def _config_changes(
    old: dict[str, str | None], new: dict[str, str | None]
) -> Iterator[ConfigChange]:
    for key in old | new:
        if old.get(key) != new.get(key):
            yield ConfigChange(key, old.get(key), new.get(key))
