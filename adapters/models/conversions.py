"""Between model events and a local model. Recording and recomputing share these conversions."""

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from blake3 import blake3

from sakshi.pipeline.content import (
    Computation,
    Message,
    Reply,
    Request,
    Sampling,
    ToolCall,
    ToolOffer,
)
from sakshi.pipeline.engine.jobs import MILLION, Generation, Job
from sakshi.pipeline.engine.regimes import REGIMES
from sakshi.pipeline.errors import ModelError, NoAnswerError
from sakshi.pipeline.events.model import Exact, Finish
from sakshi.pipeline.formats.apis.values import dump
from sakshi.pipeline.formats.local.control_tokens import Guard
from sakshi.pipeline.formats.local.grammar import grammar_of
from sakshi.pipeline.formats.local.options import Thinking, read_request
from sakshi.pipeline.formats.local.reader import Piece, Reader
from sakshi.pipeline.formats.local.styles import Style, opened_by
from sakshi.pipeline.formats.local.template_input import Conversation, thinking_variables
from sakshi.pipeline.formats.local.unparsed import UNPARSED_CALL
from sakshi.pipeline.stages.model.calls import as_sent
from sakshi.pipeline.store.codec import opaque, readable

if TYPE_CHECKING:
    from sakshi.adapters.models.local import LoadedModel


class PromptTooLongError(ModelError):
    """The prompt leaves no room for a reply."""

    def __init__(self, tokens: int, context: int) -> None:
        super().__init__(
            f"The prompt has {tokens} tokens, which leaves no room for a reply in the model's "
            f"context of {context}: it must be shorter."
        )
        self.tokens, self.context = tokens, context


class Result(NamedTuple):
    finish: Finish
    reply: Reply
    computation: Computation
    stop_sequence: str | None


class ReplyStream:
    """The reasoning and text that are certain so far: each is a prefix of the result's."""

    def __init__(self, model: "LoadedModel", reader: Reader) -> None:
        self._text, self._reader = model.text_stream(), reader

    def add(self, tokens: Sequence[int]) -> Piece:
        return self._reader.add(self._text.add(tokens))


@dataclass(frozen=True)
class Prepared:
    """A request as a job, and the way to read its reply."""

    model: "LoadedModel"
    job: Job
    reader: Callable[[], Reader]

    def stream(self) -> ReplyStream:
        return ReplyStream(self.model, self.reader())

    def result(self, generation: Generation) -> Result:
        read = self.reader().finish(self.model.text(generation.tokens))
        calls = tuple(
            ToolCall(_call_id(generation, number), call.name.encode(), dump(call.arguments))
            for number, call in enumerate(read.calls)
        )
        library = self.model.grammar_library.encode() if self.job.grammar else b""
        extra = UNPARSED_CALL if read.unparsed_call else b""
        return Result(
            "stop" if generation.stopped else "length",
            Reply(opaque(read.text), opaque(read.reasoning), b"", calls, library, extra),
            Computation(self.job.prompt, generation.tokens, generation.digest),
            read.stop,
        )


def exact_of(model: "LoadedModel") -> Exact:
    return Exact(model.regime, model.weights, model.tokenizer, model.conditions)


def prepare(
    model: "LoadedModel", preamble: bytes, request: Request, regime: str | None = None
) -> Prepared:
    """Under the model's own regime, unless an older one is named. Any thread may call this."""
    messages, sampling = as_sent(preamble, request), request.sampling
    job = partial(
        Job,
        max_tokens=sampling.max_tokens,
        temperature=sampling.temperature or 0,
        seed=request.seed,
    )
    if REGIMES[regime or model.regime].is_plain:
        prompt = _plain_prompt(model, messages, request)
        return Prepared(model, job(prompt), partial(Reader, Style((), None)))
    asked, style = read_request(request), model.chat.style
    options = asked.options
    stretches = _prompt_text(model, messages, request, options.thinking)
    if len(prompt := model.chat.encode_apart(stretches)) >= model.context:
        raise PromptTooLongError(len(prompt), model.context)
    made = job(
        prompt,
        top_k=options.top_k,
        top_p=round(options.top_p * MILLION),
        min_p=round(options.min_p * MILLION),
        stop=options.stop,
        grammar=grammar_of(style, asked, stretches[-1], model.chat.added),
    )
    model.check(made)
    tools = None if options.tool_choice == "none" else asked.tools
    opened, is_json = opened_by(style, stretches[-1]), options.schema is not None
    return Prepared(model, made, partial(Reader, style, opened, tools, made.stop, is_json=is_json))


def takes_tools(model: "LoadedModel") -> bool:
    """Whether its template shows a tool, a call and a result."""
    messages = (
        Message("user", b"a", (), b""),
        Message("assistant", b"", (ToolCall(b"1", b"f", b"{}"),), b""),
        Message("tool", b"b", (), b"1"),
    )
    tool = ToolOffer("f", "c", '{"type": "object", "properties": {}}')
    try:
        _prompt_text(model, messages, Request((), (tool,), Sampling(1, 0, None), 0, b""), None)
    except NoAnswerError:
        raise
    except ModelError:
        return False
    return True


def _plain_prompt(
    model: "LoadedModel", messages: Sequence[Message], request: Request
) -> tuple[int, ...]:
    if request.options or request.tools or any(m.tool_calls or m.role == "tool" for m in messages):
        raise ModelError("Its regime has no tools, and only max_tokens, temperature and seed.")
    return model.prompt_tokens([{"role": m.role, "content": readable(m.text)} for m in messages])


def _prompt_text(
    model: "LoadedModel", messages: Sequence[Message], request: Request, thinking: Thinking
) -> list[str]:
    template, style = model.chat.template, model.chat.style
    effort = request.sampling.reasoning_effort
    settings = thinking_variables(template.source, style, thinking, effort)
    conversation = Conversation(template.source, style, messages, request)
    given = json.dumps(conversation.variables(lambda value: value), ensure_ascii=False)
    guard = Guard(model.chat.control_tokens, template.spelled + given)
    text = template.render(**conversation.variables(guard.marked), **settings)
    if conversation.has_tools:
        conversation.check_nothing_is_dropped(lambda probed: template.render(**probed, **settings))
    return guard.stretches(text)


def _call_id(generation: Generation, number: int) -> bytes:
    digest = blake3(b"sakshi/call/1\0" + generation.digest + number.to_bytes(8, "little"))
    return b"call_" + digest.hexdigest()[:24].encode()


def complete(prepared: Prepared, show: Callable[[Piece], object] | None = None) -> Result:
    """`show` is given the reply's reasoning and text piece by piece, as they are made."""
    if show is None:
        return prepared.result(prepared.model.reply(prepared.job))
    stream, seen, reasoning, text = prepared.stream(), 0, 0, 0

    def watch(tokens: Sequence[int]) -> None:
        nonlocal seen, reasoning, text
        piece, seen = stream.add(tokens[seen:]), len(tokens)
        reasoning, text = reasoning + len(piece.reasoning), text + len(piece.text)
        if any(piece):
            show(piece)

    result = prepared.result(prepared.model.reply(prepared.job, watch))
    reply = result.reply
    show(Piece(readable(reply.reasoning)[reasoning:], readable(reply.text)[text:]))
    return result


def recorded_name(model: str) -> str:
    """A file or folder is recorded by its full path, so that it is found from anywhere.

    A file's link is not followed: the other parts of a split model lie beside the link.
    """
    path = os.path.expanduser(model)  # noqa: PTH111  (these never raise, however odd the name)
    if os.path.isfile(path):  # noqa: PTH113
        return os.path.abspath(path)  # noqa: PTH100
    return os.path.realpath(path) if os.path.isdir(path) else model  # noqa: PTH112
