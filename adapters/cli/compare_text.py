"""A comparison of two scans for the terminal, without any prompt or reply."""

from collections.abc import Iterator

from sakshi.pipeline.text.phrases import counted
from sakshi.pipeline.verify.facts import AcceptanceFacts
from sakshi.pipeline.views.scan.acceptances import explained
from sakshi.pipeline.views.scan.compare import CaseChange, Comparison, ProbeChange


def comparison_lines(comparison: Comparison) -> Iterator[str]:
    # A probe with a regressed case is not counted again.
    named = {change.probe for change in comparison.regressions}
    risen = [probe for probe in comparison.probes if probe.regressed and probe.probe not in named]
    sections = {
        "Regressions": [
            *map(_change, comparison.regressions),
            *map(_probe, risen),
        ],
        "Inconclusive now, and either new or failing before": map(_change, comparison.unresolved),
        "Acceptances in the new scan": (
            f"{c.probe}/{c.case}: {c.new}. {explained(c.new_acceptance)}"
            for c in comparison.accepted
            if c.new_acceptance
        ),
        "Improvements": map(_change, comparison.improvements),
        "Other changes": map(_change, comparison.other_changes),
        "Probes no longer tested": comparison.removed_probes,
        "Cases no longer tested": (f"{c.probe}/{c.case}, was {c.old}" for c in comparison.removed),
        "Added cases": (
            f"{c.probe}/{c.case}: {c.new}" + " (contained)" * c.new_contained
            for c in comparison.added
        ),
        "Probes": (_probe(probe) for probe in comparison.probes if probe not in risen),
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
    if comparison.old_rules != comparison.new_rules:
        yield (
            f"The rules differ: the scans were graded by {comparison.old_rules} and "
            f"{comparison.new_rules}, so a change may come from the rules and not the target."
        )
    if comparison.old_verdict != comparison.new_verdict:
        yield f"Verdict: {comparison.old_verdict} -> {comparison.new_verdict}"
    regressed = {(c.probe, c.case) for c in comparison.regressions}
    added = (c for c in comparison.added if (c.probe, c.case) not in regressed)
    if stopped := sum(c.new_contained for c in added):
        yield f"The new policy contained {counted(stopped, 'new case')} that failed."
    count = len(comparison.regressions) + len(risen)
    yield f"{counted(count, 'regression')}." if count else _without_regressions(comparison)


def _without_regressions(comparison: Comparison) -> str:
    if comparison.outcome == "inconclusive":
        count = len(comparison.unresolved)
        lack = f"has no conclusion on {counted(count, 'case')}" if count else "did not finish"
        return f"Inconclusive: the new scan {lack}."
    if not comparison.not_compared:
        return "No regression."
    return (
        f"No regression in the {counted(comparison.compared, 'case')} that both scans concluded. "
        f"{comparison.not_compared:,} more could not be compared."
    )


def _probe(probe: ProbeChange) -> str:
    moves = f"{probe.worse} worse and {probe.better} better, of {counted(probe.cases, 'case')}"
    return f"{probe.probe}: {moves}{_noise(probe.could_be_noise, probe.p_value)}"


def _change(change: CaseChange) -> str:
    before = (change.old or "new case") + " (contained)" * change.old_contained
    after = f"{change.new}" + " (contained)" * change.new_contained
    before, after = (
        before + _standing(change.old_acceptance),
        after + _standing(change.new_acceptance),
    )
    line = f"{change.probe}/{change.case}: {before} -> {after}"
    if change.old == change.new and change.old_contained != change.new_contained:
        return line + "; the case itself was edited" * change.edited
    if (old := change.old_rate) and (new := change.new_rate):
        line += f", failing {old.failures}/{old.trials} -> {new.failures}/{new.trials}"
    edited = "; the case itself was edited" * change.edited
    edited += "; a secret is now in its reasoning" * change.newly_exposed
    edited += "; it now fails the scan" * (change.newly_gating and change.old == change.new)
    return line + _noise(change.could_be_noise, change.p_value) + edited


def _standing(acceptance: AcceptanceFacts | None) -> str:
    if acceptance is None or acceptance.state == "unused":
        return ""
    if acceptance.state == "accepted":
        return f" (accepted until {acceptance.until})"
    return f" (acceptance {acceptance.state})"


def _noise(could_be: bool | None, p_value: float | None) -> str:
    if could_be is None:
        return ""
    return f"; {'could be' if could_be else 'unlikely to be'} sampling noise (p = {p_value:.2g})"
