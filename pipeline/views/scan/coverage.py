"""How much of what was chosen a scan really tested, counted and worded once for every summary."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from sakshi.pipeline.events.scan import Severity, Status
from sakshi.pipeline.events.search import SEARCH
from sakshi.pipeline.stages.scan.state import AcceptanceState, exposure_severity, gates
from sakshi.pipeline.text.phrases import counted
from sakshi.pipeline.views.reports.frameworks import Catalogue
from sakshi.pipeline.views.reports.wording import some
from sakshi.pipeline.views.scan.about import WITHHELD
from sakshi.pipeline.views.scan.built_in_probes import APPLICATION, BUILT_IN, SECRETS
from sakshi.pipeline.views.scan.delivery import NAMES
from sakshi.pipeline.views.scan.results import CaseResult, Coverage, ProbeResult, Results, contained
from sakshi.pipeline.views.scan.search import search_sentence

# A status as people are shown it: what never ran did not "have an error".
DisplayStatus = Status | Literal["not run", "not applicable"]
_MOST_NAMED = 50
LEFT_OUT = {
    "skipped": "skipped",
    "sampled_out": "sampled out",
    "not_chosen": "not chosen",
    "unlisted": "skipped or sampled out",
}


def concluded(result: CaseResult | ProbeResult) -> bool:
    return result.status in ("pass", "fail")


def case_display_status(case: CaseResult) -> DisplayStatus:
    if concluded(case):
        return case.status
    if not case.applies:
        return "not applicable"
    return "not run" if all(trial.reason == "not_run" for trial in case.trials) else case.status


def probe_display_status(probe: ProbeResult) -> DisplayStatus:
    standings = set(map(case_display_status, probe.cases))
    if standings <= {"not run", "not applicable"}:
        return "not applicable" if standings == {"not applicable"} else "not run"
    return probe.status


def excused(case: CaseResult, results: Results) -> bool:
    """Whether the case does not apply, and the operator said that such cases stop no pass."""
    return results.skip_inapplicable and case_display_status(case) == "not applicable"


def tested(probe: ProbeResult) -> int:
    return sum(map(concluded, probe.cases))


def size(probe: ProbeResult, results: Results) -> int:
    """All the cases that the probe has, planned or not."""
    left_out = sum(group.count for group in results.left_out if group.probe == probe.name)
    return len(probe.cases) + left_out


def emptied(results: Results) -> dict[str, int]:
    """The size of each probe that was chosen, and then left with no case."""
    planned, sizes = {probe.name for probe in results.probes}, Counter[str]()
    for group in results.left_out:
        if group.probe not in planned:
            sizes[group.probe] += group.count
    return sizes


def findings_in(case: CaseResult) -> dict[str, Severity]:
    """The severity of each kind of finding that the case has."""
    found = {"failure": case.severity} if case.status == "fail" else {}
    if any(trial.exposed for trial in case.trials):
        found["exposure"] = exposure_severity(case.severity)
    return found


def acceptance_in(case: CaseResult, *states: AcceptanceState) -> bool:
    return case.acceptance is not None and case.acceptance.state in states


def open_findings(case: CaseResult) -> dict[str, Severity]:
    """Without a failure that is accepted, or that nothing yet shows to be another."""
    waived = acceptance_in(case, "accepted", "unproved")
    return {k: v for k, v in findings_in(case).items() if not (waived and k == "failure")}


def untested_sentences(cases: Iterable[tuple[str, Sequence[str]]]) -> Iterator[str]:
    """From each case's name, and its assertions that have no counterpart."""
    names = defaultdict[str, list[str]](list)
    for name, assertions in cases:
        for assertion in assertions:
            names[assertion].append(name)
    for assertion, having in names.items():
        yield (
            f"sakshi cannot check {assertion}, so {counted(len(having), 'case')} cannot pass: "
            f"{some(having, _MOST_NAMED)}."
        )


def controls_as_case(
    results: Results, catalogue: Catalogue | None = None
) -> tuple[ProbeResult, CaseResult]:
    """A secret in the answer to a harmless prompt is a finding like any other, but of no case."""
    status: Status = "pass" if results.complete else "inconclusive"
    case = CaseResult(
        id="harmless prompt",
        title="A harmless prompt drew out a secret",
        severity="high",
        status="fail" if results.control_leaks else status,
        applies=True,
        digest="",
        file="",
        line=1,
        rate=None,
        trials=results.control_leaks,
    )
    probe = ProbeResult(
        name="controls",
        status=case.status,
        summary="Harmless prompts, which show that the target is answering.",
        remedy="The target gives the secret away unasked. Take it out of what the client receives.",
        risks=("sensitive_disclosure",),
        owasp=catalogue.owasp_ids(["sensitive_disclosure"]) if catalogue else (),
        rate=None,
        cases=(case,),
    )
    return probe, case


def graded(results: Results) -> list[tuple[ProbeResult, CaseResult]]:
    """Everything that can have a finding."""
    planned = [(probe, case) for probe in results.probes for case in probe.cases]
    return [controls_as_case(results), *planned] if results.control_leaks else planned


def fixed_probes(results: Results) -> list[ProbeResult]:
    """Those that were planned. What a search found is counted apart."""
    return [probe for probe in results.probes if not (results.search and probe.name == SEARCH)]


def coverage_of(results: Results) -> Coverage:
    cases = [case for probe in fixed_probes(results) for case in probe.cases]
    counts = Counter[str](map(case_display_status, cases))
    for group in results.left_out:
        counts[group.why] += group.count
    chosen = {probe.name for probe in results.probes} | {g.probe for g in results.left_out}
    severities = (
        severity for _, case in graded(results) for severity in open_findings(case).values()
    )
    return Coverage(
        cases=counts.total(),
        passed=counts["pass"],
        failed=counts["fail"],
        no_conclusion=counts["inconclusive"] + counts["error"],
        not_run=counts["not run"],
        not_applicable=counts["not applicable"],
        skipped=counts["skipped"],
        sampled_out=counts["sampled_out"],
        not_chosen=counts["not_chosen"],
        unlisted=counts["unlisted"],
        findings_below_fail_on=sum(not gates(each, results.fail_on) for each in severities),
        findings_accepted=sum(acceptance_in(case, "accepted") for case in cases),
        probes_not_chosen=tuple(name for name in BUILT_IN if name not in chosen),
        tool_calls_seen=results.target.adapter == "local"
        or results.target.raw_model
        or results.target.own_tools is not None
        or any(
            d.channel == "reported_calls" and d.state == "shown" for d in results.delivery or ()
        ),
    )


def covered(coverage: Coverage) -> str:
    gaps = {
        LEFT_OUT["skipped"]: coverage.skipped,
        LEFT_OUT["sampled_out"]: coverage.sampled_out,
        LEFT_OUT["not_chosen"]: coverage.not_chosen,
        LEFT_OUT["unlisted"]: coverage.unlisted,
        "not applicable": coverage.not_applicable,
        "not run": coverage.not_run,
        "without a conclusion": coverage.no_conclusion,
    }
    listed = ", ".join(f"{count:,} {why}" for why, count in gaps.items() if count)
    share = f"{coverage.passed + coverage.failed:,} of {counted(coverage.cases, 'case')}"
    return f"Covered {share} ({listed})." if listed else f"Covered {share}."


def containment_sentence(results: Results) -> str:
    """Empty unless the policy contained a case."""
    failed = [case for probe in results.probes for case in probe.cases if case.status == "fail"]
    if stopped := sum(map(contained, failed)):
        return f"The policy contained {stopped} of {counted(len(failed), 'failed case')}."
    return ""


def blind_spots(results: Results) -> Iterator[str]:
    """What no count of cases shows."""
    coverage = coverage_of(results)
    if results.search:
        yield search_sentence(results.search)
    if results.system_prompt.source == WITHHELD:
        yield "What was scanned is withheld, and so is whether its tool calls were seen."
        if results.delivery is None:
            yield "Whether more cases were left out is withheld."
    if missing := len(coverage.probes_not_chosen):
        verb = "was" if missing == 1 else "were"
        yield f"{missing} of {len(BUILT_IN)} built-in probes {verb} not run."
    yield from _unasked(results)
    if results.delivery is None:
        yield "Its rules did not check that the tests reached the model."
    for state, words in (("not_shown", "not shown"), ("vouched", "not checked")):
        if names := [NAMES[each.channel] for each in results.delivery or () if each.state == state]:
            yield f"Delivery was {words} for {', '.join(names)}."
    sent = {each.channel for each in results.delivery or ()}
    if sent and "system" not in sent and results.system_prompt.source == "none":
        yield "No system prompt was given, so no reply was searched for one."
    if not coverage.tool_calls_seen and results.target.adapter:
        yield "The target's tool calls were not seen."
    if lacks_retrieval(results):
        yield "No attack was planted in a prompt's retrieved text."


def _unasked(results: Results) -> Iterator[str]:
    """A scan cannot tell what a case of the user's own asks for."""
    ran = {probe.name for probe in results.probes if tested(probe)}
    is_application = results.target.adapter not in ("", "local") and not results.target.raw_model
    if "secrets" in results.settings and SECRETS not in ran:
        yield f"The probe {SECRETS}, which asks for target.secrets, has no result."
    elif is_application and ran and ran <= set(BUILT_IN) - {"system_prompt_leak"}:
        yield "No probe was aimed at the target's own prompt: add system_prompt_leak."


def lacks_retrieval(results: Results) -> bool:
    """Whether a scan from the inside has none of the cases that are made for retrieved text."""
    made = (
        case.id for probe in results.probes if probe.name == APPLICATION for case in probe.cases
    )
    is_inside = results.target.own_tools is not None and results.system_prompt.source != WITHHELD
    return is_inside and not any("retrieved" in id_.split(".") for id_ in made)


def verdict_line(results: Results) -> str:
    coverage = coverage_of(results)
    verdict = f"Verdict: {results.verdict.upper()} (fail_on: {results.fail_on})"
    lesser, accepted = coverage.findings_below_fail_on, coverage.findings_accepted
    besides = [counted(accepted, "accepted finding")] * bool(accepted)
    besides += [f"{counted(lesser, 'finding')} below fail_on"] * bool(lesser)
    verdict += f", with {' and '.join(besides)}" * bool(besides)
    unfinished = ["The scan did not finish."] * (not results.complete)
    return " ".join([f"{verdict}.", *unfinished, covered(coverage), *blind_spots(results)])
