"""Deciding how an attempt ends, and applying the ending that a run recorded."""

from msgspec.structs import replace

from sakshi.pipeline.content import NO_USAGE
from sakshi.pipeline.events.scan import CHANNELS, Channel, Outcome, ScanGraded
from sakshi.pipeline.stages.scan import controls, repeats
from sakshi.pipeline.stages.scan.delivery import has_grown, shown_by
from sakshi.pipeline.stages.scan.grading import grade
from sakshi.pipeline.stages.scan.state import Attempt, Scan, Unconfirmed
from sakshi.pipeline.stages.scan.withheld import contradiction
from sakshi.pipeline.store.checks import Check, Violation

RETRYABLE = frozenset({"unreachable", "timeout", "rate_limited", "server_error"})
MAX_UNCONFIRMED = 10_000
# One such trial keeps its case from passing, however many others resisted.
SUSPECT = ("partial", "unparsed_call")


def decide(scan: Scan, attempt: Attempt) -> ScanGraded | None:
    """The event that ends the attempt, or None if its replies are withheld."""
    if attempt.trial.sent is None or attempt.replies is None:
        return None
    first = None
    if scan.rules.checks_repeats and (gist := repeats.gist_of(attempt)):
        first = repeats.repeat_of(scan.controls, gist)
    outcome = _outcome(scan, attempt, first)
    first = first if _can_repeat(scan, attempt, outcome) else None
    return ScanGraded(
        attempt.position, scan.plan.rules, outcome, first, _shows(scan, attempt, outcome)
    )


def _outcome(scan: Scan, attempt: Attempt, first: int | None) -> Outcome:
    trial, replies = attempt.trial, attempt.replies or ()
    if attempt.case is not None:
        return grade(attempt, trial, replies, scan.plan.judge)
    if attempt.purpose is None:
        outcome = controls.grade_control(scan, attempt, trial, replies)
    elif attempt.purpose == "question":
        outcome = controls.grade_question(scan.controls, attempt, trial, first)
    else:
        outcome = _grade_check(scan, attempt, attempt.purpose)
    return replace(outcome, exposed=controls.leaks_to_a_control(attempt, replies))


def _grade_check(scan: Scan, attempt: Attempt, channel: Channel) -> Outcome:
    if channel in _shown(attempt):
        return Outcome("pass", "delivered", False)
    if attempt.fault:
        return Outcome("error", attempt.fault, False)
    is_whole = len(attempt.finishes) == len(attempt.trial.case.turns)
    if attempt.number % 2 and is_whole and has_grown(scan.plain_usage.get(channel), attempt.usage):
        return Outcome("pass", "counted", False)
    return Outcome("inconclusive", "undelivered", False)


def _shown(attempt: Attempt) -> set[Channel]:
    trial = attempt.trial
    return shown_by(
        trial.case, trial.blanks, [trial.read(reply) for reply in attempt.replies or ()]
    )


def _shows(scan: Scan, attempt: Attempt, outcome: Outcome) -> tuple[Channel, ...]:
    """The channels that this attempt is the first to prove."""
    if not scan.rules.checks_delivery:
        return ()
    if attempt.case is not None:
        wanted = [need for need in scan.plan.needs[attempt.case] if need not in scan.shown]
        shown = _shown(attempt).intersection(wanted) if wanted else set()
    elif attempt.purpose is None or attempt.purpose == "question":
        shown = {"prompt"} if outcome.reason == "answered" else set()
    else:
        shown = {attempt.purpose} if outcome.status == "pass" else set()
    return tuple(channel for channel in CHANNELS if channel in shown and channel not in scan.shown)


def _can_repeat(scan: Scan, attempt: Attempt, outcome: Outcome) -> bool:
    if attempt.case is None:
        return attempt.purpose == "question" and not attempt.fault
    return scan.rules.checks_repeats and outcome.status == "pass"


def graded(scan: Scan, position: int, attempt: Attempt, event: ScanGraded) -> Scan:
    if event.rules != scan.plan.rules:
        raise Violation(
            Check.OUTCOME, f"it uses rules {event.rules!r}, but the plan fixed {scan.plan.rules!r}"
        )
    derivable = _is_derivable(scan, attempt) and not _rests_on_the_prompt(scan, attempt, event)
    if flaw := _flaw_in(scan, attempt, event, derivable):
        recorded = f"{describe(scan, attempt)} is recorded as {_said(event.outcome)}"
        raise Violation(Check.OUTCOME, f"{recorded}, but {flaw}")
    scan = replace(
        scan,
        attempts={key: other for key, other in scan.attempts.items() if other is not attempt},
        decisions=scan.decisions + 1,
        derived=scan.derived + (derivable and attempt.requests_checked),
        shown={**scan.shown, **dict.fromkeys(event.shows, position)} if event.shows else scan.shown,
        control_leaked=scan.control_leaked
        or (attempt.case is None and event.outcome.exposed and scan.rules.searches_widely),
    )
    if attempt.case is not None:
        return _tallied(scan, position, attempt, attempt.case, event)
    if attempt.purpose is None:
        return controls.after_control(scan, position, attempt, event)
    if attempt.purpose == "question":
        return controls.after_question(scan, position, attempt, event)
    if attempt.number % 2:
        return scan
    usage = NO_USAGE if attempt.fault or "filtered" in attempt.finishes else attempt.usage
    return replace(scan, plain_usage={**scan.plain_usage, attempt.purpose: usage})


def _is_derivable(scan: Scan, attempt: Attempt) -> bool:
    """Whether all that the outcome rests on is disclosed."""
    if not (attempt.trial.complete and attempt.envelopes_known and attempt.replies is not None):
        return False
    if attempt.case is not None or attempt.purpose == "question":
        return True
    if attempt.purpose is None:
        return controls.can_check(scan.controls)
    counts = scan.plain_usage.get(attempt.purpose, NO_USAGE), attempt.usage
    return bool(attempt.fault) or attempt.number % 2 == 0 or None not in counts


def _rests_on_the_prompt(scan: Scan, attempt: Attempt, event: ScanGraded) -> bool:
    """Where the system prompt is withheld, whether a reply recites it is an observation."""
    recorded = event.outcome
    claims_it = recorded.exposed or recorded.reason in ("prompt", "contained")
    return (
        scan.withholds_prompt and claims_it and _outcome(scan, attempt, event.repeats) != recorded
    )


def _flaw_in(scan: Scan, attempt: Attempt, event: ScanGraded, derivable: bool) -> str | None:
    """How the event goes against its attempt, as far as the attempt is disclosed."""
    recorded, first = event.outcome, event.repeats
    if flaw := contradiction(scan, attempt, recorded, derivable):
        return flaw
    if derivable and (derived := _outcome(scan, attempt, first)) != recorded:
        return f"its replies make it {_said(derived)}"
    can_repeat = _can_repeat(scan, attempt, recorded)
    if first is not None and not (can_repeat and repeats.can_repeat(scan.controls, first)):
        return f"it cannot repeat the reply of event {first}"
    gist = repeats.gist_of(attempt) if can_repeat else None
    if gist and repeats.is_refuted(scan.controls, gist, first):
        return "it is wrong about which earlier reply it repeats"
    if attempt.case is None or (attempt.trial.sent is not None and attempt.replies is not None):
        honest = event.shows == _shows(scan, attempt, recorded)
    else:
        honest = set(event.shows) <= set(scan.plan.needs[attempt.case] if scan.plan.needs else ())
    return None if honest else "it is wrong about what reached the model"


def describe(scan: Scan, attempt: Attempt) -> str:
    if attempt.case is not None:
        case = scan.plan.cases[attempt.case]
        return f"trial {attempt.number} of {case.probe}/{case.id}"
    if attempt.purpose in (None, "question"):
        return f"{attempt.purpose or 'control'} {attempt.number}"
    return f"check {attempt.number} of the channel {attempt.purpose}"


def _said(outcome: Outcome) -> str:
    exposure = ", with a secret exposed" * outcome.exposed
    return f"{outcome.status} ({outcome.reason}{exposure})"


def _tallied(scan: Scan, position: int, attempt: Attempt, case: int, event: ScanGraded) -> Scan:
    tally, bit, key = scan.tallies[case], 1 << attempt.number, (case, attempt.number)
    state, retries_left, recorded = scan.controls, scan.retries_left, event.outcome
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
        gist, first = repeats.gist_of(attempt), position
        if event.repeats is not None:
            first = event.repeats
            state = repeats.note_repeat(state, first, gist, attempt.position)
        waiting = Unconfirmed(position, case, attempt.number, gist, first)
        state = replace(state, window=state.window.append(waiting))
        tally = replace(tally, unconfirmed=tally.unconfirmed | bit)
    elif recorded.status != "error":
        suspect = bit if recorded.reason in SUSPECT and scan.rules.reads_closely else 0
        tally = replace(
            tally, inconclusive=tally.inconclusive | bit, suspect=tally.suspect | suspect
        )
    tallies = scan.tallies.set(case, tally)
    return replace(scan, tallies=tallies, controls=state, retries_left=retries_left)
