"""A gateway that relays to a model's provider."""

from functools import partial

from sakshi.adapters.agent.recording import Recording
from sakshi.adapters.config.policy import LoadedPolicy
from sakshi.adapters.gateway.answers import Client, RawAnswer, failure_of
from sakshi.adapters.gateway.gated_exchange import GatedExchange, Parts
from sakshi.adapters.gateway.live import LiveGateway, is_listing
from sakshi.adapters.gateway.provider_tools import ProviderTools
from sakshi.adapters.gateway.relay import Unread
from sakshi.adapters.gateway.server import Asked
from sakshi.adapters.gateway.upstream import Upstream
from sakshi.adapters.system.credentials import url_secrets
from sakshi.pipeline.formats.apis.api import Api
from sakshi.pipeline.formats.apis.known import APIS
from sakshi.pipeline.formats.apis.request import ApiRequest
from sakshi.pipeline.formats.apis.splice import ApiReply
from sakshi.pipeline.formats.apis.values import Json, dump

# What these paths answer can make no agent run a tool, and they make the provider run none.
WITHOUT_TOOLS = (
    *("/embeddings", "/moderations", "/rerank", "/images/generations", "/images/edits"),
    *("/audio/speech", "/audio/transcriptions", "/audio/translations"),
    *("/messages/count_tokens", "/responses/input_tokens", "/responses/compact"),
)


class HostedGateway(LiveGateway):
    def __init__(self, run: Recording, policy: LoadedPolicy, upstream: Upstream) -> None:
        parts = (part for base in upstream.bases for part in url_secrets(str(base)))
        run.mask = run.mask.including(part for part in parts if len(part) >= 16)
        super().__init__(run, policy)
        self._upstream = upstream

    async def close(self) -> None:
        await self._upstream.close()

    def _host(self, api: Api) -> str:
        return self._upstream.host(api)

    async def _exchange(
        self, client: Client, asked: Asked, request: ApiRequest, conversation: str
    ) -> RawAnswer:
        if self.gate.enforced and (setting := request.api.unseen(request.body)):
            why = f"With `{setting}`, some tool calls could not be decided, so it is refused."
            raise self._refused(client, asked, 400, why, request.api.fallback(setting))
        exchange = _HostedExchange(self._parts, client, request, conversation, self._upstream)
        return await exchange.answer(asked.body)

    async def _answer_unread(self, client: Client, asked: Asked) -> RawAnswer:
        method, path, log = client.request.method, asked.path, self._parts.log
        if self.gate.enforced and not (is_listing(client, path) or path in WITHOUT_TOOLS):
            if asked.flaw:
                raise self._refused(
                    client, asked, 400, f"The request cannot be read: {asked.flaw}."
                )
            why = f"{method} {path[:200]} is refused while a policy is enforced. The gateway can "
            raise self._refused(client, asked, 404, f"{why}decide calls in {', '.join(APIS)}.")
        call = self._requested(client, asked)
        try:
            answer = await self._upstream.relay(client, path, asked.body)
        except BaseException as error:
            failed = failure_of(client.api, error)
            log.failed(call, failed.fault, failed.answer)
            raise
        log.replied_unread(call, answer)
        return answer._replace(body=b"")


class _HostedExchange(GatedExchange):
    def __init__(
        self, parts: Parts, client: Client, request: ApiRequest, name: str, upstream: Upstream
    ) -> None:
        super().__init__(parts, client, request, name)
        self._upstream = upstream

    async def _ask(self, body: Json, written: bytes | None) -> tuple[ApiReply, RawAnswer]:
        request, relay, upstream = self._so_far(), self._relay, self._upstream
        record = partial(self._log.requested, request, upstream.host(self._api))
        tools, call = ProviderTools(self._gate, self._conversation, self._request), None
        try:
            with self._on_record(request, record) as call:
                allowed = await tools.allowed_in(body)
                sent = written if written and allowed is body else dump(allowed)
                reply, answer = await relay.ask(upstream, sent)
                self._log.replied(call, reply)
                tools.record(reply)
        except BaseException as error:
            if call is not None and not isinstance(error, Unread):
                may_have_run = failure_of(self._api, error).may_have_run
                tools.record_failure(relay.splice.parts_so_far, may_have_run=may_have_run)
            raise
        return reply, answer
