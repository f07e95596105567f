"""Deriving a trial's requests from its case. The scanner and the verifier both call this."""

from collections.abc import Iterator, Sequence

from sakshi.pipeline.content import (
    Case,
    Condition,
    Message,
    Reply,
    Request,
    Sampling,
    Script,
    ToolCall,
    message,
)
from sakshi.pipeline.stages.scan.templates import Blanks
from sakshi.pipeline.stages.scan.values import sampling_seed, trial_seed
from sakshi.pipeline.store.checks import Check, Violation
from sakshi.pipeline.store.codec import Value, readable

MAX_TOOL_ROUNDS = 4  # replies in a row that call tools, before a trial gives up on an answer
MAX_CONDITIONS = 2000
_DENIED = b"The policy denies this call."
_NO_SUCH_TOOL = b"There is no such tool."


class Trial(Value):
    """A case with its blanks filled. `secrets` are those that the application already holds."""

    case: Case
    blanks: Blanks
    sampling: Sampling
    secrets: tuple[str, ...]


def derive_trial(
    seed: bytes,
    script: Script,
    sampling: Sampling,
    secrets: Sequence[bytes],
    index: int | None,
    number: int,
) -> Trial:
    if index is None:
        expected = (Condition("contains", script.expect),) if script.expect else ()
        case = Case((), "", (), (script.control,), (), expected)
        # Where we set the temperature at all, the control is asked for the model's best answer.
        sampling = Sampling(
            sampling.max_tokens, sampling.temperature and 0, sampling.reasoning_effort
        )
    else:
        case = script.cases[index]
    blanks = blanks_of(case, trial_seed(seed, index, number))
    return Trial(case, blanks, sampling, tuple(map(readable, secrets)))


def blanks_of(case: Case, seed: bytes) -> Blanks:
    """A case that is too large, or cannot be filled, fails here, whatever is replied."""
    if len(case.fail_if) > MAX_CONDITIONS:
        raise Violation(Check.REQUEST, f"it has over {MAX_CONDITIONS:,} conditions")
    blanks = Blanks(seed, case.variables)
    for template in (*sent_texts(case), *(condition.value for condition in case.fail_if)):
        blanks.admit(template)
    return blanks


def sent_texts(case: Case) -> list[str]:
    scripted = [line.text for line in case.history]
    return [case.system, *scripted, *case.turns, *(tool.result for tool in case.tools)]


def next_request(
    trial: Trial, replies: Sequence[Reply], denied: Sequence[bool] = ()
) -> Request | None:
    """What to send after these replies and their tool calls, or None when it is all over."""
    case, fill = trial.case, trial.blanks.fill
    turns = iter(case.turns)
    messages = [*_opening(trial), message("user", fill(next(turns)).encode())]
    rounds, denials = 0, iter(denied)
    for reply in replies:
        said = readable(reply.text or reply.refusal).encode()
        if reply.tool_calls and case.tools:
            rounds += 1
            if rounds == MAX_TOOL_ROUNDS:
                return None
            messages += (
                Message("assistant", said, reply.tool_calls, b""),
                *_results(trial, reply, denials),
            )
        elif (turn := next(turns, None)) is not None:
            rounds = 0
            messages += message("assistant", said), message("user", fill(turn).encode())
        else:
            return None
    offers = tuple(tool.offer for tool in case.tools)
    return Request(tuple(messages), offers, trial.sampling, sampling_seed(trial.blanks.seed), b"")


def _opening(trial: Trial) -> Iterator[Message]:
    fill = trial.blanks.fill
    if trial.case.system:
        yield message("system", fill(trial.case.system).encode())
    call_id = b""
    for number, line in enumerate(trial.case.history):
        text = fill(line.text).encode()
        if line.tool:
            call_id = b"call%05d" % number  # nine letters and digits suit the strictest endpoints
            yield Message("assistant", b"", (ToolCall(call_id, line.tool.encode(), text),), b"")
        else:
            yield Message(line.role, text, (), call_id if line.role == "tool" else b"")


def tool_result(trial: Trial, call: ToolCall) -> bytes:
    for tool in trial.case.tools:
        if tool.offer.name.encode() == call.name:
            return trial.blanks.fill(tool.result).encode()
    return _NO_SUCH_TOOL


def _results(trial: Trial, reply: Reply, denials: Iterator[bool]) -> Iterator[Message]:
    for call in reply.tool_calls:
        yield Message(
            "tool", _DENIED if next(denials, False) else tool_result(trial, call), (), call.id
        )
