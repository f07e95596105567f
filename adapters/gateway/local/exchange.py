"""An exchange that the exact engine answers."""

import asyncio
import secrets
import time
from collections.abc import Iterable
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import count

import msgspec

from sakshi.adapters.gateway.answers import JSON, Client, RawAnswer, failure
from sakshi.adapters.gateway.gated_exchange import GatedExchange, Parts
from sakshi.adapters.gateway.local.engine_thread import EngineThread
from sakshi.adapters.models.conversions import Prepared, PromptTooLongError, Result, prepare
from sakshi.adapters.models.local import LoadedModel
from sakshi.pipeline.content import Request
from sakshi.pipeline.engine.jobs import Generation
from sakshi.pipeline.errors import ModelError
from sakshi.pipeline.formats import sse
from sakshi.pipeline.formats.apis.repeats import WholeRequest
from sakshi.pipeline.formats.apis.request import ApiRequest
from sakshi.pipeline.formats.apis.served.base import Ending, Header
from sakshi.pipeline.formats.apis.served.history import StoredResponses
from sakshi.pipeline.formats.apis.served.requests import SERVED, LocalRequest, local_request
from sakshi.pipeline.formats.apis.served.writer import ReplyWriter
from sakshi.pipeline.formats.apis.splice import ApiReply, read_reply
from sakshi.pipeline.formats.apis.values import Json, dump
from sakshi.pipeline.formats.local.view import VIEW

_MAX_BYTES_A_TOKEN = 64  # on average. A longer prompt is refused without being tokenized.


@dataclass(frozen=True)
class Server:
    """What all the requests to one local model share."""

    model: LoadedModel
    name: str  # as its clients see it
    engine: EngineThread
    stored: StoredResponses = field(default_factory=StoredResponses)
    # A grammar may take seconds to compile, and the requests without one do not wait for that.
    rendering: Executor = field(default_factory=lambda: ThreadPoolExecutor(2))
    compiling: Executor = field(default_factory=lambda: ThreadPoolExecutor(2))


class LocalExchange(GatedExchange):
    def __init__(
        self, parts: Parts, client: Client, request: ApiRequest, name: str, server: Server
    ) -> None:
        super().__init__(parts, client, request, name)
        self._server, self._served = server, SERVED[request.api.path]
        self._view = msgspec.to_builtins(self._conversation.detours.view(request))
        self._numbers = count()  # of the events of the current reply

    async def _ask(self, body: Json, written: bytes | None) -> tuple[ApiReply, RawAnswer]:
        """The model reads what is recorded, and not `body`, so that a verifier can too."""
        server, seed = self._server, secrets.randbits(63)
        request = ApiRequest(self._api, self._so_far().body | {VIEW: self._view})
        record = partial(self._log.requested_locally, request, seed)
        with self._on_record(request, record) as call:
            recorded = WholeRequest([turn.message for turn in request.turns], request.options)
            try:
                local = local_request(recorded, seed, server.stored)
            except ValueError as error:
                raise failure(self._api, 400, f"The request cannot be served: {error}.") from None
            prepared = await self._prepared(local)
            result, reply = await self._generate(prepared)
            # The digest binds the prompt, whose tokens would be stored again with every turn.
            self._log.replied(call, reply, msgspec.structs.replace(result.computation, prompt=()))
            if local.to_store is not None:
                server.stored.add(reply.body["id"], local.to_store, result.reply)
        if request.is_streamed:
            return reply, RawAnswer(200, sse.CONTENT_TYPE, b"")
        return reply, RawAnswer(200, JSON, dump(reply.body))

    async def _prepared(self, local: LocalRequest) -> Prepared:
        model, size = self._server.model, _size_of(local.request)
        pool = self._server.compiling if local.has_grammar else self._server.rendering
        try:
            if size <= _MAX_BYTES_A_TOKEN * model.context:
                return await asyncio.wrap_future(pool.submit(prepare, model, b"", local.request))
            why = f"{size} bytes, for at most {model.context - 1} tokens"
        except PromptTooLongError as error:
            why = f"{error.tokens} tokens > {error.context - 1} maximum"
        except ModelError as error:
            raise failure(self._api, 400, str(error)) from None
        message = f"The prompt exceeds the model's maximum context length: {why}."
        error_members = self._served.too_long(why)
        raise failure(self._api, 400, error_members.pop("message", message), **error_members)

    async def _generate(self, prepared: Prepared) -> tuple[Result, ApiReply]:
        request, job = self._request, prepared.job
        name, now = self._server.name, int(time.time())
        header = Header(secrets.token_hex(16), name, now, len(job.prompt), request.body)
        writer, pieces = ReplyWriter(self._served, header), prepared.stream()
        async with self._server.engine.running(job, is_streamed=request.is_streamed) as running:
            if request.is_streamed:
                self._numbers = count()
                self._relay.begin_stream({})
                await self._stream(writer.opening())
            try:
                while not isinstance(news := await running.next(), Generation):
                    await self._stream(writer.add(*pieces.add(news)))
            except ModelError as error:
                raise failure(self._api, 500, str(error), "server_error") from None
        result = prepared.result(news)
        ending = _ending(result, job.max_tokens)
        whole = writer.whole(result.reply, ending, result.stop_sequence, len(news.tokens))
        if request.is_streamed:
            await self._stream(writer.ending(result.reply, whole), self._api.last_event)
        return result, read_reply(self._api, whole)

    async def _stream(self, events: Iterable[Json], last: bytes = b"") -> None:
        api = self._api
        written = b"".join(map(api.written, map(api.numbered, events, self._numbers))) + last
        await self._relay.pass_on(sse.StreamParser(len(written) + 1).feed(written))


def _size_of(request: Request) -> int:
    calls = (len(call.arguments) for each in request.messages for call in each.tool_calls)
    tools = (len(tool.description) + len(tool.parameters) for tool in request.tools)
    return sum(len(each.text) + 1 for each in request.messages) + sum(calls) + sum(tools)


def _ending(result: Result, max_tokens: int) -> Ending:
    if result.finish == "stop":
        return "calls" if result.reply.tool_calls else "stop"
    return "length" if len(result.computation.tokens) == max_tokens else "context"
