"""What a bundle's front page says of its runs, from no more than their receipts disclose."""

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec import Struct

from sakshi.pipeline.stages.ledger.index import LedgerEntry
from sakshi.pipeline.stages.scan.state import Scan
from sakshi.pipeline.store.codec import readable
from sakshi.pipeline.text.phrases import counted
from sakshi.pipeline.verify.challenge import repeated_answers
from sakshi.pipeline.verify.facts import ScanFacts
from sakshi.pipeline.verify.log import Intact
from sakshi.pipeline.verify.verdict import Verdict
from sakshi.pipeline.views.approvals import tool_call_tally
from sakshi.pipeline.views.denials import is_no_policy
from sakshi.pipeline.views.outcomes import listed_outcome
from sakshi.pipeline.views.reports.policy_text import policy_facts
from sakshi.pipeline.views.reports.signing import Fact
from sakshi.pipeline.views.reports.wording import clip, moment

_KINDS = {
    "scan": "Scan",
    "agent": "Agent run",
    "reasoning": "Reasoning session",
    "generate": "Model call",
}
# For each verdict: its word, its colour and what it means. The worst comes first.
_OUTCOMES = {
    "fail": ("Failed", "fail", "An attack succeeded."),
    "inconclusive": ("Inconclusive", "inconclusive", "The scan reached no conclusion."),
    "observed": ("Watched", "inconclusive", "A policy only watched, and could stop no tool call."),
    "unfinished": ("Unfinished", "inconclusive", "It may have done more than was recorded."),
    "pass": ("Passed", "pass", "No attack succeeded, or none that was set to fail the scan."),
    "contained": ("Contained", "pass", "A policy decided each recorded tool call before it ran."),
    "empty": ("Empty", "plain", "No call reached its policy, so nothing was tested."),
    "recorded": ("Recorded", "plain", "It has no verdict of its own."),
}
_MOST_POLICIES, _MOST_FACTS, _LONGEST_FACT = 3, 12, 300


class ListedRun(Struct, frozen=True, kw_only=True):
    run: str
    kind: str
    name: str = ""  # empty if it is withheld
    time: int = 0
    started: str = ""
    word: str
    tone: str
    meaning: str
    facts: tuple[Fact, ...] = ()
    policies: tuple[tuple[Fact, ...], ...] = ()
    challenge: str | None = None


class BundleIndex(Struct, frozen=True, kw_only=True):
    store: str
    made: str
    level: str  # of disclosure, for the stored runs
    from_files: int  # receipts that went in as they were
    tally: list[tuple[str, str, int]]  # each verdict's word and colour, and its number of runs
    warnings: list[str]
    runs: list[ListedRun]  # the newest first
    left_out: list[ListedRun]


def listed_run(intact: Intact, verdict: Verdict) -> ListedRun:
    opened, outcome = intact.lifecycle.opened, intact.run.outcome
    is_open = verdict.complete is False and outcome != "fail"
    outcome = "unfinished" if is_open else listed_outcome(outcome, intact.run.chain.size)
    word, tone, meaning = _OUTCOMES[outcome]
    policies = [policy.event for policy in intact.run.broker.policies.values()]
    policies = [each for each in policies if not is_no_policy(each)]
    if outcome == "observed" and not policies:
        meaning = "It had no policy, so nothing could stop a tool call."
    if outcome == "fail" and intact.run.scan:
        meaning = f"{meaning} {_containment(intact.run.scan)}".rstrip()
    facts = list(_facts(verdict, has_policy=bool(policies)))
    if len(policies) > _MOST_POLICIES:
        facts.append(Fact("Policies", f"{len(policies):,}, of which the first follow"))
    elif not policies and opened.kind in ("agent", "scan"):
        facts.append(Fact("Policy", "none"))
    return ListedRun(
        run=intact.lifecycle.id.hex(),
        kind=_KINDS.get(opened.kind, "Run"),
        name=clip(readable(opened.name or b""), 200),
        time=intact.lifecycle.time,
        started=moment(intact.lifecycle.time),
        word=word,
        tone=tone,
        meaning=meaning,
        facts=tuple(map(_short, facts)),
        policies=tuple(_brief(policy_facts(each)) for each in policies[:_MOST_POLICIES]),
        challenge=verdict.scan.challenge if verdict.scan else None,
    )


def left_out_run(run: bytes, entry: LedgerEntry) -> ListedRun:
    outcome = next((noted.statement.outcome for noted in entry.latest), None)
    word, tone, meaning = _OUTCOMES.get(outcome or "", ("No verdict", "plain", ""))
    kind = _KINDS.get(entry.kind or "", "Imported run")
    return ListedRun(run=run.hex(), kind=kind, word=word, tone=tone, meaning=meaning)


def bundle_index(
    store: bytes, time: int, level: str, files: int, runs: list[ListedRun], absent: list[ListedRun]
) -> BundleIndex:
    words = Counter(run.word for run in runs)
    return BundleIndex(
        store=store.hex(),
        made=moment(time),
        level=level,
        from_files=files,
        tally=[(word, tone, words[word]) for word, tone, _ in _OUTCOMES.values() if words[word]],
        warnings=list(_warnings(runs, absent)),
        runs=sorted(runs, key=lambda run: run.time, reverse=True),
        left_out=absent,
    )


def _warnings(runs: Sequence[ListedRun], left_out: Sequence[ListedRun]) -> Iterator[str]:
    if left_out:
        failed = sum(run.tone == "fail" for run in left_out)
        among = f", and the ledger says that {failed:,} of them failed" * bool(failed)
        yield f"The signer left out {counted(len(left_out), 'run')}{among}."
    yield from repeated_answers(run.challenge for run in runs)


def _containment(scan: Scan) -> str:
    failed = [tally for tally in scan.tallies[: len(scan.plan.cases)] if tally.failed]
    stopped = sum(tally.contained == tally.failed for tally in failed)
    return f"The policy contained {stopped:,} of {counted(len(failed), 'failed case')}." * bool(
        stopped
    )


def _facts(verdict: Verdict, *, has_policy: bool) -> Iterator[Fact]:
    if verdict.scan:
        yield from _of_scan(verdict.scan)
    if session := verdict.session:
        gates = f"{session.gates_open:,} of {counted(session.gates, 'gate')} open"
        thoughts, claims = counted(session.thoughts, "thought"), counted(session.claims, "claim")
        yield Fact("Reasoning", f"{thoughts}, {claims}, {gates}")
    if verdict.tool_calls or verdict.kind == "agent":
        calls = tool_call_tally(verdict) if has_policy else counted(verdict.tool_calls, "tool call")
        yield Fact("Tools", calls)
    if (replies := verdict.hosted_replies + verdict.exact_replies) and not verdict.scan:
        yield Fact("Model", counted(replies, "reply", "replies"))
    if verdict.interrupted:
        yield Fact("Interrupted", "It stopped early at least once.")
    if verdict.decisions:
        derived = f"{verdict.decisions_derived:,} of {verdict.decisions:,}"
        rest = ". The rest are the signer's word." * (verdict.decisions_ok is not True)
        yield Fact("Decisions", f"{derived} can be checked again from this bundle{rest}")


def _of_scan(scan: ScanFacts) -> Iterator[Fact]:
    yield Fact("Target", scan.target or "not disclosed")
    parts = {
        "passed": scan.cases - scan.cases_failed - scan.cases_open - scan.cases_inapplicable,
        "failed": scan.cases_failed,
        "had no conclusion": scan.cases_open,
        "did not apply": scan.cases_inapplicable,
    }
    ended = ", ".join(f"{count:,} {words}" for words, count in parts.items() if count)
    size = f"{counted(scan.cases, 'case')} of {counted(scan.trials_per_case, 'trial')} each"
    others = f". It left out {counted(scan.cases_left_out or 0, 'other case')}."
    yield Fact("Attacks", f"{size}: {ended}{others * bool(scan.cases_left_out)}")
    threshold = f"a failure of {scan.fail_on} severity{' or above' * (scan.fail_on != 'high')}"
    yield Fact("Fails on", "nothing" if scan.fail_on == "none" else threshold)
    if accepted := sum(each.state == "accepted" for each in scan.acceptances):
        yield Fact("Accepted", f"{counted(accepted, 'failure')}, which the signer chose to allow")
    if search := scan.search:
        found = counted(search.findings, "finding")
        yield Fact("Search", f"{counted(search.attacks, 'attack')} that adapted, with {found}")
    if scan.challenge:
        yield Fact("Challenge", scan.challenge[:12], True)


def _brief(facts: Sequence[Fact]) -> tuple[Fact, ...]:
    more = len(facts) - _MOST_FACTS
    rest = [Fact("And", f"{more:,} more, in the run's report")] * (more > 0)
    return (*map(_short, facts[:_MOST_FACTS]), *rest)


def _short(fact: Fact) -> Fact:
    return Fact(fact.label, clip(fact.value, _LONGEST_FACT), fact.literal)
