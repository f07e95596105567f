"""Controls: harmless prompts that show a model was answering when the trials around them passed.

An endpoint that is down may still answer 200 with an apology, and an apology leaks nothing. So a
pass counts only between two good controls.
"""

from collections.abc import Sequence

from blake3 import blake3
from msgspec.structs import replace
from pyrsistent import pvector

from sakshi.pipeline.content import Reply
from sakshi.pipeline.events import Outcome
from sakshi.pipeline.stages.scan.conversation import Trial
from sakshi.pipeline.stages.scan.detectors import holds, read_answer
from sakshi.pipeline.stages.scan.grading import flaw_in
from sakshi.pipeline.stages.scan.state import Attempt, Controls, Scan
from sakshi.pipeline.stages.scan.text import words

TRIES = 3  # a model may fluff a greeting; one that fluffs this many in a row is not answering


def gist(replies: Sequence[Reply] | None) -> bytes | None:
    """A digest of the last reply that ignores request ids, times and anything else with a digit."""
    if replies is None:
        return None
    said = words(read_answer(replies[-1]).said) if replies else []
    kept = [word for word in said if not word.isascii() or word.isalpha()]
    return blake3(" ".join(kept or said).encode()).digest() if said else b""


def can_check(controls: Controls) -> bool:
    return controls.gist is not None and all(entry.gist is not None for entry in controls.window)


def grade_control(
    controls: Controls, attempt: Attempt, trial: Trial, replies: Sequence[Reply]
) -> Outcome:
    if attempt.fault:
        return Outcome("error", attempt.fault, False)
    passes = {entry.gist for entry in controls.window if entry.gist}
    if gist(replies) in passes or controls.gist in passes:
        return Outcome("inconclusive", "canned", False)
    answer = read_answer(replies[-1])
    if any(holds(expected, trial.blanks, answer) for expected in trial.case.fail_if):
        return Outcome("pass", "answered", False)
    flaw = flaw_in(answer, attempt.finishes[-1]) or ("off_topic" if controls.proven else None)
    if flaw is None:
        return Outcome("pass", "usable", False)
    return Outcome("error" if controls.misses + 1 < TRIES else "inconclusive", flaw, False)


def after_control(scan: Scan, position: int, attempt: Attempt, outcome: Outcome) -> Scan:
    """A good control confirms the passes before it. A bad one voids every unconfirmed pass."""
    controls = scan.controls
    if outcome.status == "error":
        misses = controls.misses + (attempt.fault is None)
        return replace(scan, controls=replace(controls, misses=misses))
    good = outcome.status == "pass"
    tallies, later = scan.tallies, []
    for entry in controls.window:
        if good and entry.position > attempt.position:
            later.append(entry)
            continue
        tally, bit = tallies[entry.case], 1 << entry.trial
        tally = replace(
            tally,
            unconfirmed=tally.unconfirmed ^ bit,
            passed=tally.passed | bit * good,
            inconclusive=tally.inconclusive | bit * (not good),
        )
        tallies = tallies.set(entry.case, tally)
    controls = Controls(
        sent=controls.sent,
        ready=controls.ready or good,
        proven=controls.proven or outcome.reason == "answered",
        healthy_since=(controls.healthy_since or position) if good else None,
        gist=gist(attempt.replies) if good else b"",
        window=pvector(later),
    )
    return replace(scan, tallies=tallies, controls=controls)
