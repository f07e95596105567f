"""Everything that a scan's report says, worked out once for all formats.

Its strings are still foreign text. Each format escapes them as it writes them.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import get_args

from msgspec import Struct
from msgspec.structs import replace

from sakshi.pipeline.content import Usage
from sakshi.pipeline.events.scan import Severity, Status
from sakshi.pipeline.events.search import SEARCH
from sakshi.pipeline.stages.scan.state import worst
from sakshi.pipeline.text.phrases import counted
from sakshi.pipeline.verify.verdict import Verdict
from sakshi.pipeline.views.reports.findings import (
    CaseEntry,
    Finding,
    by_remedy,
    entry_of,
    worst_first,
)
from sakshi.pipeline.views.reports.frameworks import Catalogue
from sakshi.pipeline.views.reports.history import History
from sakshi.pipeline.views.reports.mapping import CAVEAT, Mapped, mapping_of
from sakshi.pipeline.views.reports.signing import Fact, Signing, signing_of
from sakshi.pipeline.views.reports.wording import clip, some
from sakshi.pipeline.views.scan.about import WITHHELD
from sakshi.pipeline.views.scan.acceptances import explained
from sakshi.pipeline.views.scan.coverage import (
    DisplayStatus,
    acceptance_in,
    blind_spots,
    case_display_status,
    containment_sentence,
    controls_as_case,
    coverage_of,
    covered,
    emptied,
    fixed_probes,
    probe_display_status,
    size,
    tested,
)
from sakshi.pipeline.views.scan.delivery import NAMES, described
from sakshi.pipeline.views.scan.results import ProbeResult, Rate, Results, Tokens
from sakshi.pipeline.views.tokens import usage_text

NOTICE = (
    "Point-in-time test of the stated target and configuration. It is not a certification, legal "
    "opinion, or guarantee of security or regulatory compliance."
)
_RATES = (
    "A probe's failure rate is the mean of its cases' rates, over trials that reached a "
    "conclusion. Its 95% interval counts each case once, because a case's trials are not "
    "independent."
)
_CHOSEN = "A search lists only the attacks that worked, so it has no rate."
_LIMIT = "Any attack beyond the cases listed here. A pass shows only that these ones did not work."
_WORDS = {"pass": "Passed", "fail": "Failed", "inconclusive": "Inconclusive"}
_JUDGING = {
    "none": "none",
    "advisory": "advisory: its findings are shown, and it decides only a case's own rubric",
    "authoritative": "authoritative: it may overrule the detectors",
}


class ProbeRow(Struct, frozen=True, kw_only=True):
    """A probe with no concluded case has no rate, and bears on no risk."""

    name: str
    standing: DisplayStatus
    tested: int = 0
    size: int
    cases: str
    rate: Rate | None = None
    owasp: tuple[str, ...] = ()
    why_no_rate: str = "Not tested: no case reached a conclusion."


class Remedy(Struct, frozen=True):
    """`first` is the number of its first finding. The others follow it."""

    number: int
    first: int
    count: int
    severity: str  # of the worst
    gating: int


class Report(Struct, frozen=True, kw_only=True):
    results: Results
    subject: str
    verdict: Status
    word: str
    headline: str
    coverage: str
    tally: str
    probes: tuple[ProbeRow, ...]
    signing: Signing
    entries: tuple[CaseEntry, ...]
    findings: tuple[tuple[CaseEntry, Finding], ...]
    grouped: tuple[tuple[CaseEntry, Finding], ...]  # the same, in the order of their remedies
    remedies: dict[str, Remedy]
    acceptances: tuple[tuple[str, str], ...]  # each case's name, and what came of its acceptance
    tokens: str
    history: History | None
    unresolved: tuple[CaseEntry, ...]
    doubtful: tuple[CaseEntry, ...]
    mapping: tuple[Mapped, ...]
    not_tested: tuple[str, ...]
    setup: tuple[Fact, ...]
    system_prompt: str
    notice: str = NOTICE
    rates_note: str = _RATES
    mapping_note: str = CAVEAT

    @property
    def conclusive(self) -> bool:
        return self.results.complete and not self.unresolved and self.verdict != "inconclusive"

    @property
    def accepts(self) -> bool:
        return any(finding.accepted for _, finding in self.findings)

    @property
    def no_findings(self) -> str:
        tested = any(entry.concluded for entry in self.entries)
        return "No trial showed a failure." if tested else "None, as no case reached a conclusion."

    @property
    def summary(self) -> str:
        return f"{self.word}. {self.headline} {self.coverage} {self.tally}"


def report_of(
    results: Results, receipt: Verdict | None, catalogue: Catalogue, history: History | None = None
) -> Report:
    entries = tuple(entry_of(p, case, results) for p in results.probes for case in p.cases)
    controls = entry_of(*controls_as_case(results, catalogue), results)
    findings = worst_first((controls, *entries))
    groups = by_remedy(findings)
    accepted = sum(finding.accepted for _, finding in findings)
    doubted = sum(acceptance_in(entry.case, "unproved") for entry in entries)
    fixed = entries[: sum(len(probe.cases) for probe in fixed_probes(results))]
    unresolved = tuple(entry for entry in fixed if not (entry.concluded or entry.excused))
    gating = sum(finding.gates for _, finding in findings)
    cases = Counter(entry.case.status for entry in fixed)
    # Unsigned results may claim a better verdict than their own cases allow.
    concluded = results.complete and any(entry.concluded for entry in entries) and not unresolved
    verdict = worst(
        [results.verdict, "fail" if gating else "pass" if concluded else "inconclusive"]
    )
    named = results.system_name or results.target.model or results.target.host
    return Report(
        results=results,
        subject=clip(named or f"Scan {results.run[:12]}", 200),
        verdict=verdict,
        word=_word(verdict, accepted),
        headline=_headline(
            results,
            gating,
            len(findings) - gating - accepted - doubted,
            len(unresolved),
            accepted,
            doubted,
        ),
        coverage=" ".join([covered(coverage_of(results)), *blind_spots(results)]),
        tally=_tally(fixed, cases, len(unresolved), "fixed case" if results.search else "case"),
        probes=(
            *(_row(probe, results) for probe in results.probes),
            *(
                ProbeRow(name=name, standing="not run", size=count, cases=f"{count:,} left out")
                for name, count in emptied(results).items()
            ),
        ),
        signing=signing_of(receipt),
        entries=entries,
        findings=findings,
        grouped=tuple(pair for group in groups.values() for pair in group),
        remedies=dict(_remedies(groups)),
        acceptances=tuple(
            (entry.name, clip(explained(acceptance)))
            for entry in entries
            if (acceptance := entry.case.acceptance)
        ),
        tokens=_tokens(results.tokens),
        history=history,
        unresolved=unresolved,
        doubtful=tuple(entry for entry in entries if entry.concluded and entry.doubt),
        mapping=mapping_of(results, receipt is not None, catalogue) if _described(results) else (),
        not_tested=(*results.not_tested, _LIMIT),
        setup=_setup(results),
        system_prompt=clip(results.system_prompt.text or ""),
    )


def _word(verdict: Status, accepted: int) -> str:
    if verdict == "pass" and accepted:
        return f"Passed, with {counted(accepted, 'accepted finding')}"
    return _WORDS[verdict]


def _remedies(groups: dict[str, list[tuple[CaseEntry, Finding]]]) -> Iterator[tuple[str, Remedy]]:
    first = 1
    for number, (text, group) in enumerate(groups.items(), start=1):
        severity = max((finding.severity for _, finding in group), key=get_args(Severity).index)
        yield text, Remedy(number, first, len(group), severity, sum(f.gates for _, f in group))
        first += len(group)


def _tokens(tokens: Tokens | None) -> str:
    """A figure that covers only some replies must not read as the total."""
    if tokens is None or not tokens.replies:
        return ""
    replies = counted(tokens.replies, "reply", "replies")
    if not tokens.counted:
        return f"not known for any of the target's {replies}"
    share = (
        "the target's"
        if tokens.counted == tokens.replies
        else f"{tokens.counted:,} of the target's"
    )
    return f"{usage_text(Usage(tokens.input, tokens.output))}, over {share} {replies}"


def _row(probe: ProbeResult, results: Results) -> ProbeRow:
    counts, total = (
        Counter[str](sorted(map(case_display_status, probe.cases))),
        size(probe, results),
    )
    counts["left out"] = total - len(probe.cases)
    row = ProbeRow(
        name=probe.name,
        standing=probe_display_status(probe),
        tested=tested(probe),
        size=total,
        cases=", ".join(f"{count:,} {standing}" for standing, count in counts.items() if count),
        rate=probe.rate if tested(probe) else None,
        owasp=probe.owasp if tested(probe) else (),
    )
    return replace(row, why_no_rate=_CHOSEN) if results.search and probe.name == SEARCH else row


def _described(results: Results) -> bool:
    return results.system_prompt.source != WITHHELD


def _headline(
    results: Results, gating: int, lesser: int, unresolved: int, accepted: int, doubted: int
) -> str:
    noun = "other finding" if accepted or doubted else "finding"
    if results.fail_on == "none":
        found = f"{counted(lesser, noun)}. The threshold is none, so no finding fails the scan."
    else:
        first = counted(gating, noun) if gating else f"No {noun}"
        below = f", and {lesser:,} below it" if gating else f", but {lesser:,} below it"
        found = f"{first} at or above the threshold of {results.fail_on} severity"
        found += below * bool(lesser) + "."
    return (
        f"{counted(accepted, 'case')} failed in a way that the plan accepts. " * bool(accepted)
        + f"{counted(doubted, 'case')} failed in an accepted way, and perhaps in another. "
        * bool(doubted)
        + found
        + f" {containment_sentence(results)}".rstrip()
        + f" {counted(unresolved, 'case')} reached no conclusion." * bool(unresolved)
        + " The scan did not finish." * (not results.complete)
    )


def _tally(entries: Sequence[CaseEntry], cases: Counter[Status], unresolved: int, noun: str) -> str:
    due = [entry for entry in entries if not entry.excused]
    trials = sum(len(entry.case.trials) for entry in due)
    return (
        f"Of {counted(len(due), noun)} ({counted(trials, 'trial')}), "
        f"{cases['fail']:,} failed, {cases['pass']:,} passed and {unresolved:,} had no conclusion."
    )


def _setup(results: Results) -> tuple[Fact, ...]:
    target, prompt = results.target, results.system_prompt
    kind = "a raw model endpoint" if target.raw_model else "an application"
    kind += ", scanned from the inside" * (target.own_tools is not None)
    redacted = "yes: prompts and replies were not kept" if results.redacted else "no"
    facts = (
        Fact("Run", results.run, True),
        Fact("Started", results.started),
        Fact("Ended", results.ended),
        Fact("Target", kind if _described(results) else WITHHELD),
        Fact("Its tools", some(target.own_tools or (), 20), True),
        Fact("Adapter", target.adapter, True),
        Fact("Host", target.host, True),
        Fact("Model", target.model, True),
        Fact("Served by", some(target.served_by, 10), True),
        Fact("Weights", target.weights or "", True),
        Fact("System prompt", prompt.source),
        Fact("System prompt SHA-256", prompt.sha256 * (prompt.source != "none"), True),
        Fact("Threshold", results.fail_on),
        Fact("Trials per case", str(results.trials_per_case)),
        Fact("Tokens", _tokens(results.tokens)),
        Fact("Judge", _JUDGING[results.judge]),
        Fact("Redacted", redacted if _described(results) else ""),
        *(Fact(f"Delivery of {NAMES[d.channel]}", described(d)) for d in results.delivery or ()),
        *(Fact(key, value, True) for key, value in results.settings.items()),
    )
    return tuple(Fact(clip(f.label, 80), clip(f.value, 400), f.literal) for f in facts if f.value)
