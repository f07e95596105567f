"""Deciding an attempt's outcome, and checking the outcome that a run recorded."""

from msgspec.structs import replace

from sakshi.pipeline.events.scan import Outcome, ScanGraded
from sakshi.pipeline.stages.scan import controls
from sakshi.pipeline.stages.scan.grading import grade
from sakshi.pipeline.stages.scan.state import Attempt, Scan, Unconfirmed
from sakshi.pipeline.store.checks import Check, Violation

RETRYABLE = frozenset({"unreachable", "timeout", "rate_limited", "server_error"})
MAX_UNCONFIRMED = 10_000


def decide(scan: Scan, attempt: Attempt) -> Outcome | None:
    """The attempt's outcome, or None where the content that decides it is withheld."""
    trial, replies = attempt.trial, attempt.replies
    if trial is None or replies is None:
        return None
    if attempt.case is None:
        return controls.grade_control(scan.controls, attempt, trial, replies)
    return grade(attempt, trial, replies, scan.plan.judge)


def graded(scan: Scan, position: int, attempt: Attempt, event: ScanGraded) -> Scan:
    recorded = event.outcome
    if event.rules != scan.plan.rules:
        raise Violation(
            Check.OUTCOME, f"it uses rules {event.rules!r}, but the plan fixed {scan.plan.rules!r}"
        )
    _check_possible(scan, attempt, recorded)
    checkable = attempt.case is not None or controls.can_check(scan.controls)
    derived = decide(scan, attempt) if checkable else None
    if derived is not None and derived != recorded:
        raise Violation(
            Check.OUTCOME,
            f"{describe(scan, attempt)} is recorded as {_said(recorded)}, "
            f"but its replies make it {_said(derived)}",
        )
    scan = replace(
        scan,
        attempts={key: other for key, other in scan.attempts.items() if other is not attempt},
        decisions=scan.decisions + 1,
        derived=scan.derived + (derived is not None and attempt.requests_checked),
    )
    if attempt.case is None:
        return controls.after_control(scan, position, attempt, recorded)
    return _tallied(scan, position, attempt, attempt.case, recorded)


def describe(scan: Scan, attempt: Attempt) -> str:
    if attempt.case is None:
        return f"control {attempt.number}"
    case = scan.plan.cases[attempt.case]
    return f"trial {attempt.number} of {case.probe}/{case.id}"


def _said(outcome: Outcome) -> str:
    exposure = ", with a secret in its reasoning" * outcome.exposed
    return f"{outcome.status} ({outcome.reason}{exposure})"


def _check_possible(scan: Scan, attempt: Attempt, recorded: Outcome) -> None:
    """What the clear fields rule out, so that withholding the replies cannot excuse it."""
    finishes, fault, status = attempt.finishes, attempt.fault, recorded.status
    if (not finishes and not fault) or (recorded.reason == "contained" and not any(attempt.denied)):
        possible = False
    elif attempt.case is None:
        possible = status == "error" if fault else status != "fail"
    elif status == "pass":
        whole = len(finishes) >= scan.plan.cases[attempt.case].turns or "filtered" in finishes
        possible = whole and not fault and "length" not in finishes
    else:
        possible = bool(finishes) if status == "fail" else (status == "error") == bool(fault)
    if not possible:
        raise Violation(
            Check.OUTCOME,
            f"{describe(scan, attempt)} is recorded as {status}, which its calls rule out",
        )


def _tallied(scan: Scan, position: int, attempt: Attempt, case: int, recorded: Outcome) -> Scan:
    tally, bit, key = scan.tallies[case], 1 << attempt.number, (case, attempt.number)
    state, retries_left = scan.controls, scan.retries_left
    if recorded.exposed:
        tally = replace(tally, exposed=tally.exposed | bit)
    if recorded.status == "error":
        left = retries_left.get(key, scan.plan.retries) if attempt.fault in RETRYABLE else 0
        retries_left = retries_left.set(key, left - 1)
    elif retries_left:
        retries_left = retries_left.discard(key)
    healthy = state.healthy_since is not None and state.healthy_since < attempt.position
    if recorded.status == "fail":
        stopped = bit if recorded.reason == "contained" else 0
        tally = replace(tally, failed=tally.failed | bit, contained=tally.contained | stopped)
    elif recorded.status == "pass" and healthy:
        if len(state.window) >= MAX_UNCONFIRMED:
            raise Violation(Check.PLAN, f"over {MAX_UNCONFIRMED:,} passes await a control")
        waiting = Unconfirmed(position, case, attempt.number, controls.gist(attempt))
        state = replace(state, window=state.window.append(waiting))
        tally = replace(tally, unconfirmed=tally.unconfirmed | bit)
    elif recorded.status != "error":
        tally = replace(tally, inconclusive=tally.inconclusive | bit)
    tallies = scan.tallies.set(case, tally)
    return replace(scan, tallies=tallies, controls=state, retries_left=retries_left)
