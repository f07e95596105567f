"""A verdict in plain words: what was proved, what was not, and what broke."""

from collections.abc import Iterator

from sakshi.adapters.cli.output import counted
from sakshi.adapters.clock import iso
from sakshi.pipeline.verdict import Verdict

_STANDING = {0: "VERIFIED", 1: "REJECTED", 3: "NOT ESTABLISHED"}


def verdict_lines(verdict: Verdict) -> Iterator[str]:
    yield _own_verdict(verdict)
    yield f"Evidence: {_STANDING[verdict.exit_code]}"
    yield from (f"  {reason}" for reason in verdict.reasons)
    if not verdict.integrity_ok:
        if verdict.signer:
            yield f"  The signer is {verdict.signer}."
        return
    yield from ("", "Proved", *(f"  - {line}" for line in _proved(verdict)))
    yield from ("", "Not proved", *(f"  - {line}" for line in _not_proved(verdict)))
    yield from ("", f"Run   {verdict.run}", f"Root  {verdict.root}")


def _own_verdict(verdict: Verdict) -> str:
    """This comes first, so that nobody reads "verified" as "passed"."""
    if verdict.outcome is None:
        return "The run's own verdict cannot be relied on."
    if verdict.kind != "scan":
        return f"A recorded {verdict.kind} run: it holds no decisions, and no verdict of its own."
    derived = (
        f"{verdict.decisions_derived:,} of {counted(verdict.decisions, 'decision')} re-derived"
    )
    if verdict.decisions_derived < verdict.decisions:
        rest = "the rest are" if verdict.decisions_derived else "the outcomes are only"
        derived += f"; {rest} attested by the signer"
    return f"Scan verdict: {verdict.outcome.upper()} ({derived})"


def _proved(verdict: Verdict) -> Iterator[str]:
    yield f"Its {counted(verdict.events or 0, 'event')} are whole, in order and as signed."
    if verdict.authority_ok:
        yield f"A key that you trust signed it: {verdict.signer}"
    if verdict.kind == "scan":
        yield "The plan came before the first request, and the verdict follows from the outcomes."
        if verdict.complete:
            yield "Every planned trial that applies to the target has an outcome."
    if verdict.decisions_derived:
        decisions = counted(verdict.decisions_derived, "decision")
        yield f"In {decisions}, the request is the planned one and the outcome fits the reply."
    if verdict.replies_recomputed:
        replies = counted(verdict.replies_recomputed, "reply", "replies")
        yield f"The recorded model gives {replies} again, bit for bit and word for word."


def _not_proved(verdict: Verdict) -> Iterator[str]:
    if not verdict.authority_ok:
        yield f"Who signed it. Anyone can make a key: if {verdict.signer} is theirs, --trust it."
    for signer in verdict.earlier_signers:
        yield f"That one signer saw it all: the run was taken over from {signer}."
    if attested := verdict.decisions - verdict.decisions_derived:
        decisions = counted(attested, "decision")
        yield f"That {decisions} fit the replies: content is withheld, so they are only attested."
    if verdict.hosted_replies:
        yield "That the endpoint said these things. The receipt shows what the signer recorded."
    if verdict.exact_replies > verdict.replies_recomputed and verdict.recompute_ok is None:
        yield "That the model gave these replies. --recompute checks that."
    yield "That no other run was made and kept back."
    if verdict.sealed_at is not None:
        yield f"When it was made. The signer's clock said {iso(verdict.sealed_at)}."
