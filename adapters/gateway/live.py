"""A gateway that records a run: what it lets through, whichever model answers."""

from abc import ABC, abstractmethod

from sakshi.adapters.agent.recording import Recording
from sakshi.adapters.config.policy import LoadedPolicy
from sakshi.adapters.gateway.answers import Client, Failure, RawAnswer, failure
from sakshi.adapters.gateway.conversations import Conversations
from sakshi.adapters.gateway.gate import GatewayGate
from sakshi.adapters.gateway.gated_exchange import Parts
from sakshi.adapters.gateway.model_log import ModelLog
from sakshi.adapters.gateway.server import Asked
from sakshi.adapters.gateway.upstream import keys_in
from sakshi.adapters.serving.notes import note_once
from sakshi.adapters.system.credentials import settings_secrets
from sakshi.pipeline.events.model import ModelDeclared
from sakshi.pipeline.formats.apis.api import Api
from sakshi.pipeline.formats.apis.request import ApiRequest
from sakshi.pipeline.formats.apis.values import Json

_MAX_NAME = 200


class LiveGateway(ABC):
    def __init__(
        self, run: Recording, policy: LoadedPolicy, local: ModelDeclared | None = None
    ) -> None:
        self._mask = run.mask
        self.gate = gate = GatewayGate(run, policy)
        self._parts = Parts(ModelLog(run, local), gate, Conversations(gate.called_by))

    async def answer(self, client: Client, asked: Asked) -> RawAnswer:
        self._mask.add(keys_in(client))
        gate, request = self.gate, asked.request
        if request is None:
            return await self._answer_unread(client, asked)
        hosted = [offer.entry for offer in request.offers if offer.is_providers]
        self._mask.add(settings_secrets(hosted))  # such as the token of a remote MCP server
        if len(name := client.request.headers.get("Sakshi-Conversation", "")) > _MAX_NAME:
            why = f"A conversation's name has up to {_MAX_NAME} characters."
            raise self._refused(client, asked, 400, why)
        if misfit := gate.misfit_in(request):
            raise self._refused(client, asked, 400, misfit)
        return await self._exchange(client, asked, request, name)

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    def _host(self, api: Api) -> str: ...

    @abstractmethod
    async def _exchange(
        self, client: Client, asked: Asked, request: ApiRequest, conversation: str
    ) -> RawAnswer: ...

    @abstractmethod
    async def _answer_unread(self, client: Client, asked: Asked) -> RawAnswer:
        """A request to another path, or one that cannot be read."""

    def _refused(
        self, client: Client, asked: Asked, status: int, why: str, fallback: Json | None = None
    ) -> Failure:
        """On the record, so that an auditor sees it and a replay gives the same."""
        refusal = failure(client.api, status, why, **fallback or {})
        self._parts.log.failed(self._requested(client, asked), "rejected", refusal.answer)
        if not fallback:
            note_once(f"sakshi: {why}")
        return refusal

    def _requested(self, client: Client, asked: Asked) -> int:
        log, host = self._parts.log, self._host(client.api)
        if asked.request:
            return log.requested(asked.request, host, None, None)
        return log.requested_unread(client.request.method, asked.target, asked.body, host)


def is_listing(client: Client, path: str) -> bool:
    return client.request.method in ("GET", "HEAD") and path.split("/")[1] == "models"
