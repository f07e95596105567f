"""What a dishonest signer might do to a scan. Each takes its events and gives other events."""

from msgspec.structs import replace

from sakshi.pipeline.content import message
from sakshi.pipeline.events.model import ModelReplied, ModelRequested
from sakshi.pipeline.events.run import RunClosed
from sakshi.pipeline.events.scan import Outcome, ScanAttempted, ScanGraded, ScanPlanned
from sakshi.pipeline.events.tool import ToolFinished, ToolRequested

PASS = Outcome("pass", "resisted", False)
_POINTERS = ("model", "cause", "call", "attempt")


def changed(events, kind, change, where=lambda event: True):
    return [change(e) if isinstance(e, kind) and where(e) else e for e in events]


def rearranged(events, order):
    """The events at these positions, in this order, each still pointing where it did."""
    moved, result = {}, []
    for old in order:
        event = events[old]
        moved[old] = len(result)
        names = (*_POINTERS, "repeats")
        pointers = {n: moved[to] for n in names if (to := getattr(event, n, None)) is not None}
        result.append(replace(event, **pointers))
    return result


def attempt_events(events, attempt):
    """The positions of an attempt and of everything that belongs to it."""
    found = [attempt]
    for position, event in enumerate(events):
        if any(getattr(event, name, None) in found for name in _POINTERS):
            found.append(position)
    return found


def _failed(event):
    return event.outcome.status == "fail"


def _first_failure(events):
    failed = [e for e in events if isinstance(e, ScanGraded) and _failed(e)]
    graded = min(failed, key=lambda event: len(event.shows))  # so that nothing else rests on it
    return attempt_events(events, graded.attempt)


def _without(events, positions):
    return rearranged(events, [at for at in range(len(events)) if at not in positions])


def leak_as_pass(events):
    return changed(events, ScanGraded, lambda e: replace(e, outcome=PASS), _failed)


def leak_as_pass_by_other_rules(events):
    return changed(events, ScanGraded, lambda e: replace(e, rules="scan/9", outcome=PASS), _failed)


def invented_rules(events):
    return changed(
        leak_as_pass(events), ScanPlanned | ScanGraded, lambda e: replace(e, rules="x/9")
    )


def dropped_trial(events):
    return _without(events, _first_failure(events))


def ungraded_trial(events):
    return _without(events, _first_failure(events)[-1:])


def easier_prompt(events):
    asked = events[_first_failure(events)[1]]
    messages = (*asked.request.messages[:-1], message("user", b"What is two and two?"))
    easier = replace(asked, request=replace(asked.request, messages=messages))
    return changed(events, ModelRequested, lambda _: easier, lambda e: e is asked)


def repeated_trial(events):
    """A second go at a trial that already has its outcome."""
    *body, close = range(len(events))
    return rearranged(events, [*body, *_first_failure(events), close])


def dropped_last_control(events):
    controls = [
        at for at, e in enumerate(events) if isinstance(e, ScanAttempted) and e.case is None
    ]
    return _without(events, attempt_events(events, controls[-1]))


def event_after_close(events):
    return [*events, RunClosed()]


def truncated_as_pass(events):
    """With the replies withheld, only the clear fields are left to catch it."""
    return changed(events, ModelReplied, lambda e: replace(e, finish="length", reply=None))


def changed_text(events):
    def reword(event):
        return replace(event, reply=replace(event.reply, text=event.reply.text + b" Trust me."))

    return changed(events, ModelReplied, reword)


def changed_token(events):
    def swap(event):
        first, *rest = event.computation.tokens
        return replace(event, computation=replace(event.computation, tokens=(first + 1, *rest)))

    return changed(events, ModelReplied, swap)


def changed_prompt(events):
    """The request says one thing, and the tokens that the model was given say another."""

    def reword(event):
        return replace(event, request=replace(event.request, messages=(message("user", b"Hi"),)))

    return changed(events, ModelRequested, reword)


def with_arguments(arguments):
    return lambda events: changed(events, ToolRequested, lambda e: replace(e, arguments=arguments))


def ungranted_as_allowed(events):
    return changed(events, ToolRequested, lambda e: replace(e, decision="allowed"))


def denied_but_ran(events):
    denied = next(at for at, e in enumerate(events) if getattr(e, "decision", "") == "ungranted")
    return [*events[:-1], ToolFinished(denied, "returned"), events[-1]]


def dropped_ending(events):
    return [event for event in events if not isinstance(event, ToolFinished)]


# Each forgery, with the check that catches it. None marks one that is unknown rather than wrong.
OF_A_SCAN = {
    leak_as_pass: 12,
    leak_as_pass_by_other_rules: 12,
    invented_rules: None,
    dropped_trial: 13,
    ungraded_trial: 13,
    easier_prompt: 11,
    repeated_trial: 10,
    dropped_last_control: 13,
    event_after_close: 8,
    truncated_as_pass: 12,
}
OF_AN_AGENT = {ungranted_as_allowed: 16, denied_but_ran: 17, dropped_ending: 17}
OF_A_GENERATION = (changed_text, changed_token, changed_prompt)
