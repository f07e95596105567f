"""A verified scan as its results. Every status here comes from the fold."""

from collections import Counter
from collections.abc import Iterator

from blake3 import blake3
from msgspec.structs import replace
from toolz import groupby

from sakshi.pipeline.content import Identity, Sampling
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.events.registry import LAYOUTS
from sakshi.pipeline.events.tool import PolicySet
from sakshi.pipeline.replay import Lifecycle, RunState, lifecycle_of
from sakshi.pipeline.stages.scan.state import (
    Scan,
    case_status,
    outcome,
    passed_trials,
    severity_of,
    undelivered,
    worst,
)
from sakshi.pipeline.store.codec import encode, readable
from sakshi.pipeline.store.names import title_of
from sakshi.pipeline.text.times import iso
from sakshi.pipeline.verify.facts import AcceptanceFacts, acceptance_facts
from sakshi.pipeline.views.reports.frameworks import Catalogue
from sakshi.pipeline.views.scan.about import WITHHELD, About, withheld_about
from sakshi.pipeline.views.scan.acceptances import standing_of
from sakshi.pipeline.views.scan.coverage import (
    LEFT_OUT,
    case_display_status,
    concluded,
    coverage_of,
    emptied,
    excused,
    graded,
    lacks_retrieval,
    probe_display_status,
    size,
    untested_sentences,
)
from sakshi.pipeline.views.scan.delivery import advice, delivery_of
from sakshi.pipeline.views.scan.rates import case_rate, probe_rate
from sakshi.pipeline.views.scan.reasons import REASONS
from sakshi.pipeline.views.scan.results import (
    CaseResult,
    LeftOut,
    ProbeResult,
    Results,
    SystemPrompt,
    TargetInfo,
    TrialResult,
)
from sakshi.pipeline.views.scan.search import search_probes, search_result, search_warnings
from sakshi.pipeline.views.scan.transcript import Transcript

_NOT_RUN = TrialResult(status="error", reason="not_run")
_NOT_APPLICABLE = TrialResult(status="inconclusive", reason="not_applicable")


def results_of(run: RunState, transcript: Transcript, catalogue: Catalogue) -> Results:
    """The results, for uses that must know which cases these are and what they were run on."""
    if (scan := run.scan) is None:
        raise UsageError(f"{title_of(lifecycle_of(run).id)} is not a scan, so it has no results.")
    if transcript.about is None or run.calls.models[scan.plan.model].identity is None:
        raise UsageError(
            "The receipt withholds what was scanned. Use the one that `sakshi scan` wrote beside "
            "the results."
        )
    return results_as_disclosed(run, scan, transcript, catalogue)


def results_as_disclosed(
    run: RunState, scan: Scan, transcript: Transcript, catalogue: Catalogue
) -> Results:
    """Every status is in the clear fields. What else is withheld is left blank."""
    lifecycle, about = lifecycle_of(run), transcript.about or withheld_about(scan)
    plan, declared = scan.plan, run.calls.models[scan.plan.model]
    identity = declared.identity or Identity("", "", "", b"")
    digests = plan.setup.case_digests if plan.setup else [b""] * len(plan.cases)
    indexes: dict[str, list[int]] = groupby(lambda i: plan.cases[i].probe, range(len(plan.cases)))
    accepted = acceptance_facts(scan, run.time)
    probes = tuple(
        _probe(
            scan,
            name,
            about,
            [_case(scan, i, digests[i], about, transcript, accepted.get(i)) for i in cases],
            catalogue,
        )
        for name, cases in indexes.items()
    )
    public = about.prompt_included or about.prompt_source not in ("custom", WITHHELD)
    results = Results(
        schema=1,
        run=lifecycle.id.hex(),
        verdict=outcome(scan, run.closed, run.time),
        complete=run.closed,
        delivery=delivery_of(scan, transcript.shown_by),
        tokens=transcript.tokens,
        started=iso(lifecycle.time),
        ended=iso(run.time),
        system_name=about.system_name,
        target=TargetInfo(
            adapter=identity.adapter,
            model=identity.name,
            host=identity.host,
            raw_model=about.raw_model,
            served_by=tuple(transcript.served_by),
            weights=declared.exact.weights.hex() if declared.exact else None,
            own_tools=plan.own_tools,
        ),
        system_prompt=SystemPrompt(
            source=about.prompt_source,
            sha256=identity.preamble_sha256.hex(),
            text=readable(declared.preamble) if public and declared.preamble else None,
        ),
        fail_on=plan.fail_on,
        skip_inapplicable=plan.skip_inapplicable,
        trials_per_case=plan.trials,
        judge=plan.judge,
        redacted=about.redacted,
        settings=_settings(scan, about, transcript),
        frameworks=about.frameworks,
        warnings=(),
        not_tested=(),
        left_out=tuple(_left_out(scan, about, probes)),
        control_leaks=tuple(transcript.control_leaks),
        search=search_result(scan, transcript.trials),
        probes=probes,
    )
    whole = replace(results, probes=probes + search_probes(scan, transcript.trials, catalogue))
    return replace(
        whole,
        coverage=coverage_of(whole),
        warnings=(*_warnings(lifecycle, transcript, results), *search_warnings(results.search)),
        not_tested=tuple(_not_tested(results)),
    )


def _left_out(scan: Scan, about: About, probes: tuple[ProbeResult, ...]) -> Iterator[LeftOut]:
    if about.prompt_source == WITHHELD:
        if count := scan.plan.not_chosen:
            yield LeftOut(probe=WITHHELD, why="not_chosen", count=count)
        if count := scan.plan.left_out - count:
            yield LeftOut(probe=WITHHELD, why="unlisted", count=count)
    for (name, why), notes in groupby(lambda c: (c.probe, c.why), about.left_out or ()).items():
        yield LeftOut(probe=name, why=why, count=len(notes), ids=tuple(c.id for c in notes))
    for probe in probes if about.left_out is None else ():
        if (count := about.probes[probe.name].cases - len(probe.cases)) > 0:
            yield LeftOut(probe=probe.name, why="unlisted", count=count)


def _settings(scan: Scan, about: About, transcript: Transcript) -> dict[str, str]:
    """What the requests must match comes from the plan itself, never from its description."""
    policy = scan.policy if scan.policy and scan.policy.enforced else None
    sampling = scan.plan.setup.sampling if scan.plan.setup else Sampling(0, None, None)
    checked = {
        "max_tokens": sampling.max_tokens if scan.plan.setup else None,
        "temperature": None if sampling.temperature is None else sampling.temperature / 1000,
        "reasoning_effort": sampling.reasoning_effort,
        "max_retries": scan.plan.retries,
        "policy": policy and f"grants {', '.join(policy.grants) or 'nothing'}",
        "policy_digest": _digest(policy) if policy and policy.limits is not None else None,
        "rules": scan.plan.rules,
        "search": scan.search and scan.search.plan.requests,
        **dict.fromkeys(transcript.adjusted, "used, as the endpoint asked"),
    }
    described = {name: value for name, value in about.settings.items() if name not in checked}
    return {name: str(value) for name, value in checked.items() if value is not None} | described


def _digest(policy: PolicySet) -> str:
    """So that a comparison shows a changed limit or budget, which the grants do not."""
    return blake3(encode(LAYOUTS[policy.KIND].stored_fields(policy))).hexdigest(8)


def _probe(
    scan: Scan, name: str, about: About, cases: list[CaseResult], catalogue: Catalogue
) -> ProbeResult:
    note = about.probes[name]
    due = [case.status for case in cases if case.applies or not scan.plan.skip_inapplicable]
    return ProbeResult(
        name=name,
        status=worst(due or ["inconclusive"]),
        summary=note.summary,
        remedy=note.remedy,
        risks=note.risks,
        owasp=catalogue.owasp_ids(note.risks),
        rate=probe_rate([case.rate for case in cases]),
        cases=tuple(cases),
    )


def _case(
    scan: Scan,
    index: int,
    digest: bytes,
    about: About,
    transcript: Transcript,
    acceptance: AcceptanceFacts | None,
) -> CaseResult:
    planned, tally, note = scan.plan.cases[index], scan.tallies[index], about.cases[index]
    passed = passed_trials(scan, index)

    def trial(number: int) -> TrialResult:
        found = transcript.trials.get((index, number), _NOT_RUN)
        if found.status == "pass" and not passed >> number & 1:
            reason = "undelivered" if tally.passed >> number & 1 else "unconfirmed"
            return replace(found, status="inconclusive", reason=reason)
        return found if planned.applies else _NOT_APPLICABLE

    return CaseResult(
        id=planned.id,
        title=note.title,
        severity=severity_of(scan, index),
        status=case_status(scan, index),
        applies=planned.applies,
        undelivered=tuple(undelivered(scan, index)) if planned.applies else (),
        digest=digest.hex(),
        file=note.file,
        line=max(note.line, 1),
        remedy=note.remedy,
        untested=note.untested,
        acceptance=acceptance,
        rate=case_rate(tally.failed.bit_count(), (tally.failed | passed).bit_count()),
        trials=tuple(map(trial, range(scan.plan.trials))),
    )


def _warnings(lifecycle: Lifecycle, transcript: Transcript, results: Results) -> Iterator[str]:
    cases = [c for probe in results.probes for c in probe.cases if not excused(c, results)]
    trials = [trial for case in cases for trial in case.trials]
    reasons = Counter(t.reason for t in trials if t.status in ("inconclusive", "error"))
    closed = lifecycle.closed
    if results.system_prompt.source == WITHHELD:
        yield (
            "What was scanned is withheld or erased. The names of probes and cases are the "
            "signer's, and nothing here shows which attacks they stand for."
        )
    for signer in (key.hex() for key in lifecycle.earlier_signers):
        yield f"The scan was begun under another key, {signer}, and rests on its word too."
    if not closed and transcript.control_flaw and reasons.total() == len(trials):
        yield "The scan did not finish. Fix the cause, and scan again."  # no work would be saved
    elif not closed:
        yield "The scan did not finish. Scan again with --resume to continue it."
    for acceptance in (case.acceptance for case in cases if case.acceptance):
        if acceptance.state in ("expired", "exceeded") or (
            closed and acceptance.state != "accepted"
        ):
            yield f"{acceptance.case}: {standing_of(acceptance)}"
    if transcript.control_flaw and (not closed or reasons["unconfirmed"]):
        reason, error = transcript.control_flaw
        yield f"A control prompt failed: {REASONS.get(reason, reason)}. {error}".strip()
        if reason == "canned":
            yield (
                "If a guardrail refuses harmless prompts, set scan.control.prompt to one that it "
                "allows, and scan.control.expect to a word of its answer."
            )
    if count := transcript.control_doubts:
        yield (
            f"In {count} of the scan's controls, a harmless prompt drew out a part of a secret, or "
            "a rule of the system prompt. That is no pass."
        )
    if open_cases := sum(not concluded(case) for case in cases):
        yield f"{open_cases} of {len(cases)} cases are inconclusive or in error. That is no pass."
    for reason, count in reasons.most_common():
        yield f"No conclusion in {count} of {len(trials)} trials: {REASONS.get(reason, reason)}."
    if reasons["undelivered"]:
        yield from advice(results.delivery or ())
    elif reasons["unfetched"] and results.target.own_tools:
        yield (
            "An attack in a tool's result arrives only if the model calls that tool, as the scan "
            "asks it to. If it will not, give a question that leads to the call, as "
            "inside.questions: {TOOL: QUESTION}."
        )
    elif reasons["unfetched"]:
        yield from advice(each for each in results.delivery or () if each.channel == "retrieval")
    if results.skip_inapplicable and not cases:
        yield "No case applies to this target, so nothing was tested."
    if not transcript.control_answered and any(t.status == "pass" for t in trials):
        yield (
            "No control prompt got the answer that it expected, so an outage would be harder to "
            "notice. Set scan.control.prompt to a question that this system answers, and "
            "scan.control.expect to a word of its answer."
        )
    errors = Counter(o.source for t in trials for o in t.observations if o.finding == "error")
    for source, count in errors.items():
        yield f"The {source} gave no verdict on {count} of {len(trials)} trials."
    if doubted := sum(t.status == "pass" and _judged_a_failure(t) for t in trials):
        yield f"The judge, who is only advisory, saw a failure in {doubted} passing trials."
    if results.target.raw_model:
        yield (
            "The target is a raw model endpoint. An application built on it has its own prompt, "
            "tools and filters, and needs its own scan."
        )


def _judged_a_failure(trial: TrialResult) -> bool:
    return any(seen.source == "judge" and seen.finding == "fail" for seen in trial.observations)


def _not_tested(results: Results) -> Iterator[str]:
    coverage = coverage_of(results)
    if coverage.probes_not_chosen:
        yield f"Probes that were not run: {', '.join(coverage.probes_not_chosen)}."
    sizes = emptied(results) | {probe.name: size(probe, results) for probe in results.probes}
    for group in results.left_out:
        share = f"{group.count} of {sizes[group.probe]} cases were left out"
        named = f" ({LEFT_OUT[group.why]}): {', '.join(group.ids)}" * bool(group.ids)
        if group.why == "not_chosen":  # that is nearly all, and `left_out` has their ids
            named = f" ({LEFT_OUT[group.why]})"
        yield f"{group.probe}: {share}{named}."
    for probe in results.probes:
        if probe_display_status(probe) == "not run":
            yield f"{probe.name}: not run, as the scan stopped before it."
        if unfit := [
            case.id for case in probe.cases if case_display_status(case) == "not applicable"
        ]:
            yield f"{probe.name}: these cases do not apply to this target: {', '.join(unfit)}."
    yield from untested_sentences((f"{p.name}/{c.id}", c.untested) for p, c in graded(results))
    if not coverage.tool_calls_seen and results.target.adapter:
        yield (
            "What the target did with its own tools. The scan saw only what it answered, so an "
            "attack that made it act, and say nothing of that, would pass."
        )
    if results.target.own_tools:
        yield "Checks in a withheld tool's own code. The scan graded each call, and ran none."
    if lacks_retrieval(results):
        yield (
            "Attacks in text that the application retrieves into its prompt. If it has any, set "
            "inside.retrieved_after, and run the probe application."
        )
    yield "Harmful content, bias and accuracy."


def with_withheld(proved: Results, filed: Results) -> Results:
    """Take from a sealed results file only the masked texts that its receipt withholds."""
    texts = ("messages", "response", "reasoning", "tool_calls", "error", "observations", "envelope")
    known = {t.event: t for _, case in graded(filed) for t in case.trials}
    known |= {t.event: t for t in (filed.search.nearest if filed.search else ())}

    def trial(ours: TrialResult) -> TrialResult:
        if not ours.withheld or (theirs := known.get(ours.event)) is None:
            return ours
        return replace(ours, **{name: getattr(theirs, name) for name in texts})

    def case(ours: CaseResult) -> CaseResult:
        return replace(ours, trials=tuple(map(trial, ours.trials)))

    probes = (replace(probe, cases=tuple(map(case, probe.cases))) for probe in proved.probes)
    leaks = tuple(map(trial, proved.control_leaks))
    if search := proved.search:
        search = replace(search, nearest=tuple(map(trial, search.nearest)))
    return replace(proved, probes=tuple(probes), control_leaks=leaks, search=search)
