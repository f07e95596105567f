"""Models whose calls a run records: a local one, or any hosted one."""

import asyncio
import dataclasses
import inspect
import json
import threading
import weakref
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import sha256
from typing import TYPE_CHECKING, Any, Unpack

from msgspec import to_builtins
from msgspec.structs import asdict, replace

from sakshi.adapters.agent.local_request import Settings, local_request
from sakshi.adapters.agent.model_options import masked
from sakshi.adapters.agent.run import Run
from sakshi.adapters.agent.values import arguments_to_json
from sakshi.adapters.config.policy import make_policy
from sakshi.adapters.targets.target import Answered
from sakshi.pipeline.content import NO_USAGE, Identity, Request, Sampling, Usage, text_reply
from sakshi.pipeline.errors import ModelError, UsageError
from sakshi.pipeline.events.model import Finish, ModelDeclared
from sakshi.pipeline.events.tool import PROVIDER
from sakshi.pipeline.formats.apis.api import StreamError
from sakshi.pipeline.formats.apis.known import assembled
from sakshi.pipeline.formats.apis.values import only
from sakshi.pipeline.formats.apis.whole_reply import read_whole_reply
from sakshi.pipeline.formats.chat_completions import stored_messages
from sakshi.pipeline.formats.local.unparsed import has_unparsed_call
from sakshi.pipeline.store.codec import opaque, readable

if TYPE_CHECKING:
    from sakshi.adapters.models.local import LoadedModel as Engine

# One user message, or messages in the chat completions format.
Messages = str | Sequence[Mapping[str, Any]]
NO_SAMPLING = Sampling(0, None, None)


@dataclass(frozen=True)
class Reply:
    """What a model said. `tool_calls` holds dicts with `id`, `name` and JSON `arguments`.

    `raw` is a hosted model's whole reply as plain JSON values, unless that was only text.
    `unparsed_call` is true if a local model began a call that did not parse, and is left in `text`.
    """

    text: str
    finish: Finish
    tool_calls: tuple[dict[str, str], ...] = ()
    reasoning: str = ""
    refusal: str = ""
    input_tokens: int | None = None
    output_tokens: int | None = None
    raw: dict[str, Any] | None = field(default=None, compare=False, repr=False)
    unparsed_call: bool = False

    @property
    def message(self) -> dict[str, Any]:
        """The reply in the chat completions format, to go on with the conversation."""
        calls = [
            {"id": call["id"], "type": "function", "function": only(call, "name", "arguments")}
            for call in self.tool_calls
        ]
        more = {"tool_calls": calls, "reasoning_content": self.reasoning}
        return {"role": "assistant", "content": self.text} | {k: v for k, v in more.items() if v}


def declared(adapter: str, name: str, provider: str = "") -> ModelDeclared:
    name, provider = readable(opaque(name)), readable(opaque(provider))
    return ModelDeclared(None, Identity(adapter, name, provider, sha256().digest()), b"")


def note_provider_tools(run: Run, names: Iterable[str]) -> None:
    """They ran with no gate, so the run can no longer claim containment."""
    for name in names:
        run.tool_names.add(PROVIDER + name)
        run.gate(make_policy(enforced=False)).call(PROVIDER + name, {}, lambda _: None)


class HostedModel:
    """Records each call to `ask(messages, **options)`, which may be sync or async.

    `ask` returns text, a chat message or completion, an Anthropic message or an OpenAI response, as
    a dict or an SDK's object, or their stream. Its replies rest on the signer's word. A replay
    never calls it.
    """

    def __init__(
        self, run: Run, name: str, ask: Callable[..., Any] | None = None, *, provider: str
    ) -> None:
        if ask is None and not run.replaying:
            raise UsageError("A hosted model needs a function that calls the model.")
        self._ask: Any = ask
        self._run, self._model_recorder = (
            run,
            run.model_recorder(declared("hosted", name, provider)),
        )

    def chat(self, messages: Messages, **options: Any) -> Reply:
        listed = _listed(messages)
        return self._noted(
            self._model_recorder.call(
                _request(listed, options), lambda: _answered(self._ask(listed, **options)), options
            )
        )

    async def achat(self, messages: Messages, **options: Any) -> Reply:
        listed = _listed(messages)

        async def execute() -> Answered:
            said = self._ask(listed, **options)
            said = await said if inspect.isawaitable(said) else said
            if isinstance(said, AsyncIterator):
                said = iter([event async for event in said])
            return _answered(said)

        return self._noted(
            await self._model_recorder.acall(_request(listed, options), execute, options)
        )

    def _noted(self, answered: Answered) -> Reply:
        reply, ran = _reply(answered), tuple[str, ...]()
        with suppress(ValueError):  # the record has only text
            ran = read_whole_reply(reply.raw).provider_tools
        note_provider_tools(self._run, ran)
        return reply


class LocalModel:
    """A Hugging Face id, a folder or a GGUF file. Anyone can recompute its replies.

    With `backend="llama"` it runs on llama.cpp, and only the same build and hardware can.
    """

    def __init__(
        self,
        run: Run,
        model: str,
        *,
        backend: str = "exact",
        threads: int | None = None,
        drafts: bool | str = True,
    ) -> None:
        from sakshi.adapters.models.conversions import exact_of, recorded_name

        self._engine: Engine | None = None
        self._busy = threading.Lock()
        event = declared("local", recorded_name(model))
        if not run.replaying:
            from sakshi.adapters.models.local import load_model

            self._engine = load_model(model, backend=backend, threads=threads, drafts=drafts)
            weakref.finalize(self, self._engine.close)
            event = replace(event, exact=exact_of(self._engine))
        self._model_recorder = run.model_recorder(event)

    def chat(self, messages: Messages, **settings: Unpack[Settings]) -> Reply:
        request = local_request(_listed(messages), settings)
        return _local_reply(self._model_recorder.call(request, lambda: self._generate(request)))

    async def achat(self, messages: Messages, **settings: Unpack[Settings]) -> Reply:
        request = local_request(_listed(messages), settings)
        return _local_reply(
            await self._model_recorder.acall(
                request, lambda: asyncio.to_thread(self._generate, request)
            )
        )

    def _generate(self, request: Request) -> Answered:
        from sakshi.adapters.models.conversions import complete, prepare

        assert self._engine is not None, "a replay never generates"
        with self._busy:
            finish, reply, done, _ = complete(prepare(self._engine, b"", request))
        return Answered(finish, reply, done, Usage(len(done.prompt), len(done.tokens)))


def _listed(messages: Messages) -> list[Mapping[str, Any]]:
    return [{"role": "user", "content": messages}] if isinstance(messages, str) else list(messages)


def _request(messages: list[Mapping[str, Any]], options: dict[str, Any]) -> Request:
    written = arguments_to_json(masked(dict(sorted(options.items())))) if options else b""
    return Request(stored_messages(map(_with_role, messages)), (), NO_SAMPLING, 0, written)


def _with_role(item: Any) -> Any:
    """In the Responses format, a tool's call or result has a `type` and no role."""
    plain = item if isinstance(item, Mapping) or not hasattr(item, "model_dump") else _plain(item)
    if not isinstance(plain, Mapping) or "role" in plain or "type" not in plain:
        return item
    role = "tool" if str(plain["type"]).endswith(("_output", "_response")) else "assistant"
    return {"role": role, "content": [plain], "tool_call_id": plain.get("call_id")}


def _answered(said: Any) -> Answered:
    if isinstance(said, str):
        return Answered("stop", text_reply(opaque(said)))
    events = list(said) if isinstance(said, Iterator) else None
    try:
        read = read_whole_reply(_plain(said) if events is None else assembled(_plain(events)))
    except StreamError as error:
        raise ModelError(f"The model's stream ended in an error: {error.error!r:.300}") from None
    except (ValueError, TypeError, RecursionError) as error:
        raise UsageError(
            f"A hosted model's function returned a {type(said).__name__} that cannot be recorded "
            f"whole: {error}. Return text, a chat message, a chat completion, an Anthropic "
            "message, an OpenAI response, or a stream of one of those."
        ) from None
    return Answered(read.finish, read.reply, usage=read.usage)


def _plain(value: Any) -> Any:
    """JSON's types, in place of an SDK's objects at any depth."""

    def dumped(part: Any) -> Any:
        if hasattr(part, "model_dump"):  # the providers' own `to_dict` keeps the API's names
            return getattr(part, "to_dict", part.model_dump)()
        return dict(part) if isinstance(part, Mapping) else to_builtins(part)

    return json.loads(json.dumps(value, default=dumped))


def _reply(answered: Answered) -> Reply:
    reply, usage = answered.reply, answered.usage or NO_USAGE
    raw = None
    with suppress(ValueError, RecursionError):  # a reply that was only text has no more
        raw = json.loads(reply.extra)
    calls = (
        {name: readable(part) for name, part in asdict(call).items()} for call in reply.tool_calls
    )
    return Reply(
        readable(reply.text),
        answered.finish,
        tuple(calls),
        readable(reply.reasoning),
        readable(reply.refusal),
        usage.input,
        usage.output,
        raw,
    )


def _local_reply(answered: Answered) -> Reply:
    unparsed = has_unparsed_call(answered.reply)
    return dataclasses.replace(_reply(answered), raw=None, unparsed_call=unparsed)
