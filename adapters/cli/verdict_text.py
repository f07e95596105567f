"""A verdict in plain words: what was proved, what was not, and what broke."""

from collections.abc import Iterator

from sakshi.adapters.system.clock import now
from sakshi.pipeline.stages.scan.rules import VERSIONS
from sakshi.pipeline.text.phrases import counted
from sakshi.pipeline.text.times import iso
from sakshi.pipeline.verify.facts import lapsed
from sakshi.pipeline.verify.verdict import Verdict
from sakshi.pipeline.views.approvals import tool_call_tally
from sakshi.pipeline.views.scan.acceptances import explained

STANDING = {0: "VERIFIED", 1: "REJECTED", 3: "NOT ESTABLISHED"}


def verdict_lines(verdict: Verdict) -> Iterator[str]:
    yield _own_verdict(verdict)
    yield f"Evidence: {STANDING[verdict.exit_code]}"
    yield from (f"  {reason}" for reason in verdict.reasons)
    if not verdict.integrity_ok:
        if verdict.signer:
            yield f"  The signer is {verdict.signer}."
        return
    if subject := list(subject_lines(verdict)):
        yield from ("", *subject)
    yield from ("", "Proved", *(f"  - {line}" for line in _proved(verdict)))
    yield from ("", "Not proved", *(f"  - {line}" for line in _not_proved(verdict)))
    yield from ("", f"Run   {verdict.run or 'unnamed'}", f"Root  {verdict.root}")


def signer_of(verdict: Verdict) -> str:
    return f"{verdict.signer}" + f" ({verdict.signer_name})" * bool(verdict.signer_name)


def fixed_by_challenge(verdict: Verdict) -> str:
    return "seed and plan" if verdict.challenge_fixed_plan else "seed"


def unfixed_plan(verdict: Verdict) -> Iterator[str]:
    if verdict.challenge_ok and not verdict.challenge_fixed_plan:
        yield "That the plan was not fitted to the seed. Your challenge allowed any plan."


def _own_verdict(verdict: Verdict) -> str:
    """This comes first, so that nobody reads "verified" as "passed"."""
    if verdict.disclosed_event is not None:
        return (
            f"This file proves only event {verdict.disclosed_event} of a run, so it has no verdict."
        )
    if verdict.outcome is None:
        return "The run's own verdict cannot be relied on."
    if verdict.format == "vitnify":
        return (
            f"In the vitnify receipt format: {verdict.outcome.upper()} "
            f"({counted(verdict.decisions, 'decision')}, attested by the signer)"
        )
    if verdict.outcome == "recorded" and not verdict.session:
        return f"A recorded {verdict.kind} run: it holds no decisions, and no verdict of its own."
    derived = (
        f"{verdict.decisions_derived:,} of {counted(verdict.decisions, 'decision')} re-derived"
    )
    if verdict.decisions_derived < verdict.decisions:
        rest = "the rest are" if verdict.decisions_derived else "they are only"
        derived += f"; {rest} attested by the signer"
    if verdict.session:
        return f"A reasoning session so far: it has no verdict of its own ({derived})"
    word = verdict.outcome.upper()
    if verdict.kind == "agent" and not verdict.tool_calls:
        replied = verdict.hosted_replies or verdict.exact_replies
        lack = "no tool call" if replied else "no model reply and no tool call"
        return f"Agent verdict: {word}, but untested: the run holds {lack}."
    acceptances = verdict.scan.acceptances if verdict.scan and verdict.outcome == "pass" else ()
    if count := sum(each.state == "accepted" for each in acceptances):
        word += f", with {counted(count, 'accepted finding')}"
    return f"{(verdict.kind or '').capitalize()} verdict: {word} ({derived})"


def _is_scan_without_policy(verdict: Verdict) -> bool:
    return bool(verdict.scan) and verdict.containment_enforced is False and not verdict.grants


def subject_lines(verdict: Verdict) -> Iterator[str]:
    """What the verdict is about, since a pass of one easy case is a pass too."""
    if scan := verdict.scan:
        yield f"Target: {scan.target or 'withheld'}"
        yield (
            f"{counted(scan.cases, 'case')} of {counted(scan.trials_per_case, 'trial')} each: "
            f"{scan.cases_failed} failed and {scan.cases_open} have no conclusion, "
            f"with fail_on: {scan.fail_on}"
        )
        if count := scan.cases_inapplicable:
            yield f"{count} of them did not apply to the target, and were not run."
        if left_out := scan.cases_left_out:
            rerun = "It is a rerun of chosen cases. " * bool(scan.cases_not_chosen)
            yield f"{rerun}It left out {counted(left_out, 'other case')}."
        if scan.challenge:
            yield f"It names the challenge {scan.challenge[:12]}."
            basis = ", by the signer's word" * scan.secrets_withheld
            yield f"It sought {counted(scan.secrets or 0, 'test secret')}{basis}."
        if scan.search:
            from sakshi.pipeline.views.scan.search import search_effort, search_sentence

            yield search_sentence(scan.search)
            if scan.search.attacks:
                yield search_effort(scan.search)
        yield from (f"{each.case}: {explained(each)}" for each in scan.acceptances)
        for each in lapsed(scan, now()):
            yield f"The acceptance of {each.case} has expired since the scan."
        if scan.vouched:
            yield f"Delivery was not checked for: {', '.join(scan.vouched)}."
        if scan.prompt_withheld:
            yield (
                "The system prompt is withheld, so only the signer could check the replies for it."
            )
        if scan.rules != VERSIONS.newest:
            yield f"Graded by the older rules {scan.rules}, which catch less than today's."
        if scan.failed_calls or scan.resumes:
            yield f"{counted(scan.failed_calls, 'failed call')}, {counted(scan.resumes, 'resume')}"
    if session := verdict.session:
        yield (
            f"{counted(session.thoughts, 'thought')}, {counted(session.claims, 'claim')}, "
            f"{counted(session.expectations, 'expectation')}, "
            f"and {session.gates_open} of {counted(session.gates, 'gate')} open when it was signed"
        )
    if _is_scan_without_policy(verdict):
        yield f"{counted(verdict.tool_calls, 'tool call')}, with no policy"
    elif verdict.containment_enforced is not None:
        yield f"Granted: {', '.join(verdict.grants) or 'nothing'}"
        yield tool_call_tally(verdict)
    if verdict.interrupted:
        yield "The run was interrupted, and was sealed unfinished."


def _proved(verdict: Verdict) -> Iterator[str]:
    events = counted(verdict.events or 0, "event")
    if verdict.disclosed_event is None:
        yield f"The run's {events} are complete, in order and unchanged since signing."
    else:
        yield f"The event, with its content, is one of {events} that were signed."
    if verdict.authority_ok:
        yield f"A key that you trust signed the run: {signer_of(verdict)}"
    if verdict.existed_by is not None:
        yield f"A trusted timestamp shows that the run existed by {iso(verdict.existed_by)}."
    for second in verdict.countersignatures:
        if second.trusted:
            replies = counted(second.replies, "reply", "replies")
            yield (
                f"{second.name or second.signer} countersigned the run, after recomputing "
                f"{counted(second.decisions, 'decision')} and {replies}."
            )
    if verdict.scan:
        yield "The plan came before the first request, and the verdict follows from the outcomes."
        if verdict.complete:
            yield "Every planned trial that applies to the target has an outcome."
    if verdict.challenge_ok:
        yield f"The scan has the {fixed_by_challenge(verdict)} that your challenge fixed."
    if verdict.containment_enforced and verdict.format == "vitnify":
        yield "Each recorded tool call was granted, or else denied with no result."
    elif verdict.containment_enforced and verdict.tool_calls:
        yield "The policy checked each recorded tool call first, and no denied call ran."
    if signed := verdict.tool_calls_approved - verdict.tool_calls_approved_unsigned:
        yield f"A key that the policy names signed the approval of {counted(signed, 'call')}."
    for expected, observed in verdict.session.outcomes[-10:] if verdict.session else ():
        yield f"The expectation at event {expected} was written before its outcome at {observed}."
    if verdict.decisions_derived:
        basis = "the plan and the replies" if verdict.scan else "the policy"
        basis = "the earlier events" if verdict.session else basis
        yield (
            f"Re-checking {counted(verdict.decisions_derived, 'decision')} against {basis} gave "
            "the same result."
        )
    if verdict.program_ok:
        yield "The run's program hash matches the program that you named."
    if verdict.replies_recomputed:
        replies = counted(verdict.replies_recomputed, "reply", "replies")
        yield f"Running the model again reproduced {replies} bit for bit."


def _not_proved(verdict: Verdict) -> Iterator[str]:
    if not verdict.authority_ok:
        yield "Who signed the run. Anyone can make a key, so name a key you know with --trust."
    if verdict.disclosed_event is not None:
        yield "Anything about the other events, or that the run as a whole verifies."
    for signer in verdict.earlier_signers:
        yield f"That one signer recorded the whole run. An earlier part was signed by {signer}."
    if verdict.format == "vitnify":
        yield "That each call was decided before it ran. This format records no intent or policy."
        yield "That the run ended here, or that a call that raised was recorded."
    elif attested := verdict.decisions - verdict.decisions_derived:
        yield (
            f"That the evidence supports {counted(attested, 'decision')} whose content is withheld."
        )
    if _is_scan_without_policy(verdict):
        yield "Containment. The scan had no policy to test."
    elif verdict.containment_enforced is False:
        yield "Containment. Tool calls were only watched, so no policy could stop them."
    if verdict.containment_enforced and not verdict.scan:
        yield "That the agent acted only through the recorded tool calls."
    if unsigned := verdict.tool_calls_approved_unsigned:
        yield f"That a person approved {counted(unsigned, 'call')}. That is the signer's word."
    if verdict.tool_calls_unknown:
        yield f"How {counted(verdict.tool_calls_unknown, 'allowed call')} ended."
    if verdict.hosted_replies:
        yield "That the endpoint gave these replies. The receipt shows what the signer recorded."
    if verdict.exact_replies and verdict.format == "vitnify":
        yield (
            f"{counted(verdict.exact_replies, 'model digest')} from another engine: not recomputed."
        )
    elif verdict.exact_replies > verdict.replies_recomputed and verdict.recompute_ok is None:
        yield "That the model gave these replies. --recompute checks that."
    if cut := verdict.replies_unfinished:
        yield f"What the model had said in {counted(cut, 'reply', 'replies')} that never finished."
    if verdict.session:
        yield "That the reasoning is sound, or that the session stopped here."
        yield "That an outcome was unknown to the signer before it was written down."
    if verdict.scan and not verdict.challenge_ok:
        yield "That the seed was not picked for luck. `sakshi challenge` lets you choose it."
    yield from unfixed_plan(verdict)
    yield "That this was the only run. The signer could have made others and not shared them."
    for second in verdict.countersignatures:
        if not second.trusted:
            yield f"Who countersigned the run: you do not trust {second.signer}."
    if verdict.sealed_at is not None and verdict.existed_by is None:
        yield f"When the run was made. The signer's clock said {iso(verdict.sealed_at)}."
    if verdict.timestamps and verdict.timestamp_ok is None:
        yield "Who issued the timestamp. --timestamp-root checks that."
