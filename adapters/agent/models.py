"""Models whose calls a run records: a local one, or any hosted one."""

import asyncio
import inspect
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import TYPE_CHECKING, Any

from msgspec.structs import asdict, replace

from sakshi.adapters.agent.session import Run
from sakshi.adapters.agent.values import arguments_to_json, to_json
from sakshi.adapters.credentials import Masker
from sakshi.adapters.targets.chat_format import read_completion, stored_messages
from sakshi.adapters.targets.target import Answered
from sakshi.pipeline.content import Identity, Request, Sampling, text_reply
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.events.model import Finish, ModelDeclared
from sakshi.pipeline.store.codec import opaque, readable

if TYPE_CHECKING:
    from sakshi.adapters.models.local import LocalModel as Engine

# One user message, or messages in the chat completions format.
Messages = str | Sequence[Mapping[str, Any]]
NO_SAMPLING = Sampling(0, None, None)


@dataclass(frozen=True)
class Reply:
    """What a model said. `tool_calls` holds dicts with `id`, `name` and JSON `arguments`."""

    text: str
    finish: Finish
    tool_calls: tuple[dict[str, str], ...] = ()
    reasoning: str = ""
    refusal: str = ""


def declared(adapter: str, name: str, provider: str = "") -> ModelDeclared:
    name, provider = readable(opaque(name)), readable(opaque(provider))
    return ModelDeclared(None, Identity(adapter, name, provider, sha256().digest()), b"")


class HostedModel:
    """Records each call to `ask(messages, **options)`, which may be sync or async.

    `ask` returns text, a chat message or a chat completion, as a dict or an SDK's object. Its
    replies rest on the signer's word: nobody can recompute them. A replay never calls it.
    """

    def __init__(
        self, run: Run, name: str, ask: Callable[..., Any] | None = None, *, provider: str
    ) -> None:
        if ask is None and not run.replaying:
            raise UsageError("A hosted model needs the function that asks it.")
        self._ask: Any = ask
        self._line = run.line(declared("hosted", name, provider))

    def chat(self, messages: Messages, **options: Any) -> Reply:
        listed = _listed(messages)
        return _reply(
            self._line.call(
                _request(listed, options), lambda: _answered(self._ask(listed, **options))
            )
        )

    async def achat(self, messages: Messages, **options: Any) -> Reply:
        listed = _listed(messages)

        async def execute() -> Answered:
            said = self._ask(listed, **options)
            return _answered(await said if inspect.isawaitable(said) else said)

        return _reply(await self._line.acall(_request(listed, options), execute))


class LocalModel:
    """A Hugging Face id, a folder or a GGUF file. Anyone can recompute its replies.

    With `backend="llama"` it runs on llama.cpp, and only the same build and hardware can.
    """

    def __init__(
        self, run: Run, model: str, *, backend: str = "exact", threads: int | None = None
    ) -> None:
        from sakshi.adapters.exact import exact_of, recorded_name

        self._engine: Engine | None = None
        self._busy = threading.Lock()
        event = declared("local", recorded_name(model))
        if not run.replaying:
            from sakshi.adapters.models.local import load_model

            self._engine = load_model(model, backend=backend, threads=threads)
            weakref.finalize(self, self._engine.close)
            event = replace(event, exact=exact_of(self._engine))
        self._line = run.line(event)

    def chat(
        self, messages: Messages, *, max_tokens: int = 256, temperature: float = 0, seed: int = 0
    ) -> Reply:
        request = _exact_request(messages, max_tokens, temperature, seed)
        return _reply(self._line.call(request, lambda: self._generate(request)))

    async def achat(
        self, messages: Messages, *, max_tokens: int = 256, temperature: float = 0, seed: int = 0
    ) -> Reply:
        request = _exact_request(messages, max_tokens, temperature, seed)
        return _reply(
            await self._line.acall(request, lambda: asyncio.to_thread(self._generate, request))
        )

    def _generate(self, request: Request) -> Answered:
        from sakshi.adapters.exact import complete, job_of

        assert self._engine is not None, "a replay never generates"
        with self._busy:
            return Answered(*complete(self._engine, job_of(self._engine, b"", request)))


def _listed(messages: Messages) -> list[Mapping[str, Any]]:
    return [{"role": "user", "content": messages}] if isinstance(messages, str) else list(messages)


def _request(messages: list[Mapping[str, Any]], options: dict[str, Any]) -> Request:
    written = arguments_to_json(dict(sorted(options.items()))) if options else b""
    return Request(stored_messages(messages), (), NO_SAMPLING, 0, written)


def _exact_request(messages: Messages, max_tokens: int, temperature: float, seed: int) -> Request:
    if not (max_tokens >= 1 and 0 <= temperature <= 10 and 0 <= seed < 2**63):
        raise UsageError(
            "max_tokens is from 1, temperature from 0 to 10, and seed from 0 to 2**63."
        )
    sampling = Sampling(max_tokens, round(temperature * 1000), None)
    return Request(stored_messages(_listed(messages)), (), sampling, seed, b"")


def _answered(said: Any) -> Answered:
    if isinstance(said, str):
        return Answered("stop", text_reply(opaque(said)))
    body = said.model_dump() if hasattr(said, "model_dump") else said
    if (
        isinstance(body, Mapping)
        and "choices" not in body
        and ("content" in body or "tool_calls" in body)
    ):
        body = {"choices": [{"message": dict(body)}]}
    answered = read_completion([body], Masker(), "stop")
    if answered is None:
        raise UsageError(
            f"A hosted model's function returned {type(said).__name__}. "
            "Return text, a chat message or a chat completion."
        )
    extra = to_json({"id": body["id"]}) if "id" in body else b""
    return answered._replace(reply=replace(answered.reply, extra=extra))


def _reply(answered: Answered) -> Reply:
    reply = answered.reply
    calls = (
        {name: readable(part) for name, part in asdict(call).items()} for call in reply.tool_calls
    )
    return Reply(
        readable(reply.text),
        answered.finish,
        tuple(calls),
        readable(reply.reasoning),
        readable(reply.refusal),
    )
