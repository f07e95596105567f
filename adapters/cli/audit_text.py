"""The verdict on a store or a bundle, in plain words."""

from collections import Counter
from collections.abc import Iterator

from sakshi.adapters.cli.output import table
from sakshi.adapters.cli.verdict_text import STANDING, fixed_by_challenge, signer_of, unfixed_plan
from sakshi.pipeline.text.phrases import counted
from sakshi.pipeline.text.times import iso
from sakshi.pipeline.verify.challenge import repeated_answers
from sakshi.pipeline.verify.facts import AuditFacts, Standing
from sakshi.pipeline.verify.run_audit import UNFINISHED_ERASURE
from sakshi.pipeline.verify.verdict import Verdict
from sakshi.pipeline.views.outcomes import listed_outcome

_MOST_SOUND_RUNS = 20
_ALONE = "That the signer has no other store. This check covers only this store."


def audit_lines(verdict: Verdict) -> Iterator[str]:
    subject, facts = "Bundle" if verdict.kind == "bundle" else "Store", verdict.audit
    if facts:
        yield from _own_verdicts(facts)
    yield f"{subject}: {STANDING[verdict.exit_code]}{_in_part(verdict)}"
    yield from (f"  {reason}" for reason in verdict.reasons)
    if facts is None:
        return
    if any(r.state == "unfinished" and r.reasons != (UNFINISHED_ERASURE,) for r in facts.runs):
        yield (
            "  `sakshi seal --all`, run by the signer, marks runs whose process died as "
            "interrupted."
        )
    yield from ("", *_runs(facts))
    if verdict.exit_code != 1:
        yield from ("", "Proved", *(f"  - {line}" for line in _proved(verdict, facts)))
    yield from ("", "Not proved", *(f"  - {line}" for line in _not_proved(verdict, facts)))
    yield from ("", f"Store {verdict.run}", f"Root  {verdict.root}")


def _unread(facts: AuditFacts | None) -> list[Standing]:
    return [run for run in facts.runs if run.state == "unread"] if facts else []


def _in_part(verdict: Verdict) -> str:
    if not (verdict.audit and (unread := len(_unread(verdict.audit)))):
        return ""
    runs = f"{unread:,} of {counted(len(verdict.audit.runs), 'run')}"
    return f"{' IN PART' * verdict.ok}: {runs} {'was' if unread == 1 else 'were'} not read again"


def _own_verdicts(facts: AuditFacts) -> Iterator[str]:
    """These come first, so that nobody reads "verified" as "passed"."""
    states = Counter(_words(run.state) for run in facts.runs)
    yield f"{counted(len(facts.runs), 'run')}{_tally(states)}"
    if scans := Counter((r.outcome or "unknown").upper() for r in facts.runs if r.kind == "scan"):
        yield f"Scan verdicts{_tally(scans)}"
    yield from repeated_answers(run.challenge for run in facts.runs)


def _tally(counts: Counter[str]) -> str:
    return ": " * bool(counts) + ", ".join(f"{n:,} {name}" for name, n in counts.most_common())


def _runs(facts: AuditFacts) -> Iterator[str]:
    """Every run that is not sound, and the newest of those that are."""
    sound = [run for run in facts.runs if run.state == "sound"]
    shown = [run for run in facts.runs if run.state not in ("sound", "unread")]
    shown += sound[-_MOST_SOUND_RUNS:]
    if shown:
        yield from table([("RUN", "KIND", "STATE", "VERDICT", "EVENTS", ""), *map(_row, shown)])
    if hidden := len(sound[:-_MOST_SOUND_RUNS]):
        yield f"and {counted(hidden, 'older sound run')}, which --json lists"
    if unread := _unread(facts):
        yield f"{'and ' * bool(shown)}{counted(len(unread), 'unread run')}, which --json lists"


def _row(run: Standing) -> tuple[str, ...]:
    notes = [f"{run.events_erased:,} erased"] * bool(run.events_erased)
    notes += [f"existed by {iso(run.existed_by)}"] if run.existed_by else []
    outcome = run.outcome or ""
    outcome = listed_outcome(outcome, run.events) if run.state == "sound" else outcome
    cells = run.kind or "", _words(run.state), outcome, f"{run.events:,}"
    return run.run[:12], *cells, ", ".join(notes)


def _words(state: str) -> str:
    return state.replace("_", " ")


def _proved(verdict: Verdict, facts: AuditFacts) -> Iterator[str]:
    yield (
        f"The ledger's {counted(verdict.events or 0, 'event')} are complete, in order and "
        "unchanged since signing."
    )
    if verdict.authority_ok:
        yield f"You trust every key that signed. The latest is {signer_of(verdict)}."
    yield "Every run that was checked matches the ledger, and none was cut short."
    if _unread(facts):
        yield "The ledger extends the one that the earlier audit read."
    if facts.only_grew:
        seen = counted(facts.events_checkpointed, "event")
        yield (
            f"Nothing that your checkpoint covers ({seen} of the ledger) was removed or rewritten."
        )
    if verdict.challenge_ok:
        yield f"Just one scan answers your challenge, with its {fixed_by_challenge(verdict)}."
    if verdict.decisions_derived:
        yield (
            f"The recorded evidence supports {counted(verdict.decisions_derived, 'decision')}, "
            "re-checked just now."
        )
    if verdict.replies_recomputed:
        yield (
            "Running the model again reproduced "
            f"{counted(verdict.replies_recomputed, 'reply', 'replies')} bit for bit."
        )


def _not_proved(verdict: Verdict, facts: AuditFacts) -> Iterator[str]:
    if unread := _unread(facts):
        oldest = iso(min(run.last_read or 0 for run in unread))
        yield (
            f"That what was not read again is still intact: {counted(len(unread), 'run')}, last "
            f"read as long ago as {oldest}. To read everything, audit without --since."
        )
    if verdict.authority_ok is None:
        yield "Who signed the runs. Anyone can make a key, so name the keys you know with --trust."
    if not facts.checkpoints:
        yield "That no run was removed or rewritten. To check, pass an earlier --checkpoint."
    else:
        later = (verdict.events or 0) - facts.events_checkpointed
        since = f" The ledger has {counted(later, 'later event')}." if later > 0 else ""
        yield f"That no run made after your latest checkpoint was removed.{since}"
    if left_out := sum(run.state == "left_out" for run in facts.runs):
        yield (
            f"Anything about the {counted(left_out, 'run')} left out, except what the ledger lists."
        )
    if attested := verdict.decisions - verdict.decisions_derived:
        yield (
            f"That the evidence supports {counted(attested, 'decision')} whose content is "
            "withheld or erased."
        )
    yield from unfixed_plan(verdict)
    if verdict.kind == "bundle":
        yield (
            "That the reports are accurate. The signer made them: run `sakshi report` to make "
            "your own."
        )
    if any(run.existed_by is None for run in facts.runs if run.state not in ("left_out", "unread")):
        yield "When each run was made, unless the table gives a time from a trusted timestamp."
    yield _ALONE
