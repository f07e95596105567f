"""A gateway that is the model's server: what it takes, and what it refuses."""

from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from sakshi.adapters.agent.models import declared
from sakshi.adapters.agent.recording import Recording
from sakshi.adapters.config.policy import LoadedPolicy
from sakshi.adapters.gateway.answers import JSON, Client, RawAnswer
from sakshi.adapters.gateway.live import LiveGateway, is_listing
from sakshi.adapters.gateway.local.engine_thread import EngineThread
from sakshi.adapters.gateway.local.exchange import LocalExchange, Server
from sakshi.adapters.gateway.model_log import ADAPTER
from sakshi.adapters.gateway.server import Asked
from sakshi.adapters.models.conversions import exact_of, recorded_name
from sakshi.adapters.models.local import LoadedModel
from sakshi.pipeline.formats.apis.api import Api
from sakshi.pipeline.formats.apis.known import APIS
from sakshi.pipeline.formats.apis.request import ApiRequest
from sakshi.pipeline.formats.apis.served.requests import SERVED, check_servable
from sakshi.pipeline.formats.apis.values import Json, dump

# Of the requests that are being answered or are waiting for the engine.
MAX_ACTIVE = 256
MAX_ACTIVE_BYTES = 128 << 20


class LocalGateway(LiveGateway):
    def __init__(self, run: Recording, policy: LoadedPolicy, model: LoadedModel, name: str) -> None:
        super().__init__(run, policy)
        self._model, self._recorded_name = model, recorded_name(name)
        is_path = Path(self._recorded_name).is_absolute()
        self._name = Path(name).resolve().name if is_path else name  # clients learn no folder
        self._engine = EngineThread(model)
        self._active = self._active_bytes = 0

    @cached_property
    def _server(self) -> Server:
        event = replace(declared(ADAPTER, self._recorded_name), exact=exact_of(self._model))
        position = self._parts.log.declare(event)
        return Server(self._model, self._name, position, self._engine)

    async def close(self) -> None:
        await self._engine.close()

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
            what = f"{client.request.method} {asked.path[:200]}"
            why = f"A local model has no {what}. It serves POST {', '.join(APIS)}."
            raise self._refused(client, asked, 404, why)
        is_one = asked.path.rstrip("/") != "/models"
        answer = RawAnswer(200, JSON, dump(self._entry() if is_one else self._list()))
        self._parts.log.replied_unread(self._requested(client, asked), answer)
        return answer

    def _entry(self) -> Json:
        """With the members that OpenAI's clients want, and those that Anthropic's do."""
        openai = {"object": "model", "created": 0, "owned_by": "sakshi"}
        anthropic = {
            "type": "model",
            "display_name": self._name,
            "created_at": "1970-01-01T00:00:00Z",
        }
        return {"id": self._name, "max_input_tokens": self._model.context - 1} | openai | anthropic

    def _list(self) -> Json:
        page = {"has_more": False, "first_id": self._name, "last_id": self._name}
        return {"object": "list", "data": [self._entry()]} | page
