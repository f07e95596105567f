"""Checking recorded replies without generating them (specs/arithmetic.md, section 9)."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice

from sakshi.pipeline.engine.jobs import Generation, Job
from sakshi.pipeline.engine.reply import ActiveReply, Backend, ModelInfo
from sakshi.pipeline.engine.schemas import GrammarError
from sakshi.pipeline.engine.stops import StopFinder
from sakshi.pipeline.errors import ModelError

_READ_AHEAD = 32
"""Calls in hand at once: enough to fill a pass even when each adds only a few tokens."""


def recompute(
    model: ModelInfo, scheduler: Backend, calls: Iterable[tuple[Job, Generation]]
) -> Iterator[str | None]:
    """For each call in order, None if it holds, or a sentence that names the first difference."""
    unread = iter(calls)
    pending: deque[tuple[ActiveReply | str | ModelError, Generation]] = deque()
    while True:
        for job, recorded in islice(unread, _READ_AHEAD - len(pending)):
            pending.append((_start(model, scheduler, job, recorded), recorded))
        if not pending:
            return
        check, recorded = pending.popleft()
        if isinstance(check, ModelError):
            raise check
        while isinstance(check, ActiveReply) and check.outcome is None:
            scheduler.step()
        outcome = check.outcome if isinstance(check, ActiveReply) else check
        if not isinstance(outcome, Generation):
            yield outcome
        elif (length := len(outcome.tokens)) < len(recorded.tokens):
            yield f"Token {length} of the reply finishes the grammar, but the reply goes on."
        elif outcome.stopped is not recorded.stopped:
            said, found = ("cut off", "is") if outcome.stopped else ("stopped", "is not")
            yield f"The reply is recorded as {said}, but its grammar {found} finished."
        elif outcome.digest != recorded.digest:
            yield "The tokens are the model's, but the recorded digest is not that of this call."
        else:
            yield None


def _start(
    model: ModelInfo, scheduler: Backend, job: Job, recorded: Generation
) -> ActiveReply | str | ModelError:
    if fault := model.fault_in(job) or _fault_in_reply(model, job, recorded):
        return fault
    try:
        reply = ActiveReply(model, job, recorded.tokens)
    except GrammarError as error:
        return str(error)
    except ModelError as error:  # which says nothing of the call, and must hide no earlier verdict
        return error
    scheduler.add(reply)
    return reply


def _fault_in_reply(model: ModelInfo, job: Job, recorded: Generation) -> str | None:
    """What is wrong with a reply whatever the logits and the grammar are."""
    if fault := model.fault_in_tokens("reply", recorded.tokens):
        return fault
    length, context = len(recorded.tokens), model.context
    if length > job.max_tokens:
        return f"The reply has {length} tokens, but the job allows {job.max_tokens}."
    if length > model.room(job):
        total = len(job.prompt) + length
        return f"The prompt and reply have {total} tokens, but the model's context is {context}."
    stops, ending = StopFinder(model.spelling, job.stop), None
    for number, token in enumerate(recorded.tokens):
        if ending:
            return f"Token {number} of the reply {ending}, but the reply goes on."
        if token in model.stop_tokens:
            ending = "is a stop token"
        elif stops.add(token) is not None:
            ending = "completes a stop sequence"
    if ending and recorded.stopped is not True:
        return f"The reply is recorded as cut off, but its last token {ending}."
    if ending or (job.grammar and recorded.stopped is True):
        return None
    if recorded.stopped is not False:
        nor = " and completes no stop sequence" if job.stop else ""
        return f"The reply is recorded as stopped, but its last token is not a stop token{nor}."
    if length < model.room(job):
        return f"The reply ends after {length} tokens, with no stop token and before its limit."
    return None
