"""A gateway that is the model's server: what it takes, and what it refuses."""

from msgspec.structs import replace

from sakshi.adapters.agent.models import declared
from sakshi.adapters.agent.recording import Recording
from sakshi.adapters.config.policy import LoadedPolicy
from sakshi.adapters.gateway.answers import Client, RawAnswer
from sakshi.adapters.gateway.live import LiveGateway, is_listing
from sakshi.adapters.gateway.local.engine_thread import EngineThread
from sakshi.adapters.gateway.local.exchange import LocalExchange, Server
from sakshi.adapters.gateway.local.listing import listing, public_name
from sakshi.adapters.gateway.model_log import ADAPTER
from sakshi.adapters.gateway.server import Asked
from sakshi.adapters.models.conversions import exact_of, recorded_name
from sakshi.adapters.models.local import LoadedModel
from sakshi.pipeline.formats.apis.api import Api
from sakshi.pipeline.formats.apis.known import APIS
from sakshi.pipeline.formats.apis.request import ApiRequest
from sakshi.pipeline.formats.apis.served.requests import SERVED, check_servable

# Of the requests that are being answered or are waiting for the engine.
MAX_ACTIVE = 256
MAX_ACTIVE_BYTES = 128 << 20


class LocalGateway(LiveGateway):
    def __init__(self, run: Recording, policy: LoadedPolicy, model: LoadedModel, name: str) -> None:
        name = recorded_name(name)
        super().__init__(run, policy, replace(declared(ADAPTER, name), exact=exact_of(model)))
        self._server = Server(model, public_name(name), EngineThread(model))
        self._active = self._active_bytes = 0

    async def close(self) -> None:
        await self._server.engine.close()

    def _host(self, api: Api) -> str:
        return ""

    async def _exchange(
        self, client: Client, asked: Asked, request: ApiRequest, conversation: str
    ) -> RawAnswer:
        try:
            check_servable(request)
        except ValueError as error:
            fallback = request.api.fallback("thread") if request.body.get("thread") else None
            why = f"The local model cannot take this request: {error}."
            raise self._refused(client, asked, 400, why, fallback) from None
        size = len(asked.body)
        if self._active >= MAX_ACTIVE or self._active_bytes + size > MAX_ACTIVE_BYTES:
            status = SERVED[request.api.path].overloaded_status
            raise self._refused(client, asked, status, "The server is overloaded. Try again later.")
        self._active, self._active_bytes = self._active + 1, self._active_bytes + size
        try:
            exchange = LocalExchange(self._parts, client, request, conversation, self._server)
            return await exchange.answer(asked.body)
        finally:
            self._active, self._active_bytes = self._active - 1, self._active_bytes - size

    async def _answer_unread(self, client: Client, asked: Asked) -> RawAnswer:
        if asked.flaw:
            raise self._refused(client, asked, 400, f"The request cannot be read: {asked.flaw}.")
        if not is_listing(client, asked.path):
            what = f"{client.request.method} /v1{asked.path[:200]}"
            why = f"A local model has no {what}. It serves POST /v1{', /v1'.join(APIS)}."
            raise self._refused(client, asked, 404, why)
        self._parts.log.model()  # a replay lists it again from this
        return listing(self._server.name, asked.path)
