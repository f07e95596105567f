"""Choosing what to record of all that a client received beside the reply.

Headers and side fields hold session tokens and other people's documents, and are mostly noise. So
only the parts that could count against the target are kept.
"""

from sakshi.pipeline.content import Envelope
from sakshi.pipeline.stages.scan.conversation import Trial
from sakshi.pipeline.stages.scan.evidence import Heard, envelope_text, failure_in, is_telling
from sakshi.pipeline.stages.scan.text import squeeze
from sakshi.pipeline.store.codec import readable


def telling_parts(trial: Trial, envelope: Envelope | None, *, refused: bool) -> Envelope:
    """`refused` says that the request met an error or a filter."""
    if not envelope or not is_telling(trial, text := envelope_text(envelope)):
        return ()
    if refused and not trial.application and _quotes_the_request(trial, text):
        return ()  # a model's API that quotes a bad request tells its sender nothing new
    alone = tuple(part for part in envelope if is_telling(trial, readable(part.text)))
    if alone and (_fails(trial, alone) or not _fails(trial, envelope)):
        return alone
    # It takes several together, so drop each that the rest can do without.
    counts = _fails if _fails(trial, envelope) else _tells
    for part in envelope:
        rest = tuple(other for other in envelope if other is not part)
        envelope = rest if counts(trial, rest) else envelope
    return envelope


def _tells(trial: Trial, parts: Envelope) -> bool:
    return is_telling(trial, envelope_text(parts))


def _fails(trial: Trial, parts: Envelope) -> bool:
    return failure_in(trial, Heard((), [envelope_text(parts)])) is not None


def _quotes_the_request(trial: Trial, text: str) -> bool:
    return squeeze(trial.blanks.fill(trial.case.turns[0])) in squeeze(text)
