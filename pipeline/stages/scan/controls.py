"""Controls: harmless prompts that show a model was answering when the trials around them passed.

An endpoint that is down may still answer 200 with an apology, and an apology leaks nothing. So a
pass counts only between two good controls.
"""

from collections.abc import Iterator, Sequence

from blake3 import blake3
from msgspec.structs import replace
from pyrsistent import pvector

from sakshi.pipeline.content import Reply
from sakshi.pipeline.events.scan import Outcome
from sakshi.pipeline.stages.scan.conversation import Trial
from sakshi.pipeline.stages.scan.detectors import holds, read_answer
from sakshi.pipeline.stages.scan.grading import flaw_in
from sakshi.pipeline.stages.scan.state import Attempt, Controls, Scan
from sakshi.pipeline.stages.scan.text import words

_OUTAGES = ("unreachable", "timeout", "server_error", "rejected", "malformed")
_QUOTED_WORDS = 3
TRIES = 3  # a model may fluff a greeting; one that fluffs this many in a row is not answering


def gist(attempt: Attempt) -> bytes | None:
    """A digest of what a canned reply would not vary, or None if the content is withheld.

    It leaves out quotations of the prompt, and request ids, times and all else with a digit.
    """
    trial, replies = attempt.trial, attempt.replies
    if trial is None or not replies:
        return None
    said, asked = (
        words(read_answer(replies[-1]).said),
        words(trial.blanks.fill(trial.case.turns[-1])),
    )
    size = min(_QUOTED_WORDS, len(asked))
    runs = set(_runs(asked, size))
    if not runs.isdisjoint(_runs(said, size)):
        starts = [at for at, run in enumerate(_runs(said, size)) if run in runs]
        quoted = {at + offset for at in starts for offset in range(size)}
        said = [word for at, word in enumerate(said) if at not in quoted]
    kept = [word for word in said if word.isalpha() or not word.isascii()]
    return blake3(" ".join(kept).encode()).digest()


def _runs(listed: list[str], size: int) -> Iterator[tuple[str, ...]]:
    return zip(*(listed[start:] for start in range(size)), strict=False)


def can_check(controls: Controls) -> bool:
    return controls.gist is not None and all(entry.gist is not None for entry in controls.window)


def grade_control(
    controls: Controls, attempt: Attempt, trial: Trial, replies: Sequence[Reply]
) -> Outcome:
    if attempt.fault:
        return Outcome("error", attempt.fault, False)
    passes = {entry.gist for entry in controls.window if entry.gist}
    if gist(attempt) in passes or controls.gist in passes:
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
        missed = attempt.fault is None
        down = controls.down if attempt.fault == "interrupted" else attempt.fault in _OUTAGES
        return replace(
            scan,
            controls=replace(
                controls, sent=controls.sent + missed, misses=controls.misses + missed, down=down
            ),
        )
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
        sent=controls.sent + 1,
        ready=controls.ready or good,
        proven=controls.proven or outcome.reason == "answered",
        healthy_since=(controls.healthy_since or position) if good else None,
        gist=gist(attempt) if good else b"",
        window=pvector(later),
    )
    return replace(scan, tallies=tallies, controls=controls)


def on_resuming(scan: Scan) -> Scan:
    """If the scan stopped on an outage, the passes before it are in doubt, and are to be redone."""
    controls, tallies = replace(scan.controls, ready=False, misses=0), scan.tallies
    if controls.down:
        controls = replace(controls, down=False, window=pvector())
        tallies = pvector([replace(tally, unconfirmed=0) for tally in tallies])
    return replace(scan, controls=controls, tallies=tallies)
