"""An exchange whose calls a policy decides, with every step of it on the record."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sakshi.adapters.gateway.answers import Client, RawAnswer, failure_of
from sakshi.adapters.gateway.conversations import Conversations
from sakshi.adapters.gateway.exchange import Exchange
from sakshi.adapters.gateway.gate import GatewayGate
from sakshi.adapters.gateway.model_log import ModelLog
from sakshi.adapters.gateway.relay import Unread
from sakshi.pipeline.content import Repeats
from sakshi.pipeline.errors import Denied
from sakshi.pipeline.formats.apis.repeats import new_places, repeats_of
from sakshi.pipeline.formats.apis.request import ApiRequest
from sakshi.pipeline.formats.apis.splice import ApiReply
from sakshi.pipeline.store.codec import readable


@dataclass(frozen=True)
class Parts:
    """What all of a gateway's requests share."""

    log: ModelLog
    gate: GatewayGate
    conversations: Conversations


class GatedExchange(Exchange):
    def __init__(self, parts: Parts, client: Client, request: ApiRequest, name: str) -> None:
        super().__init__(parts.conversations, client, request, name, enforced=parts.gate.enforced)
        self._log, self._gate = parts.log, parts.gate
        self._call: int | None = None  # the position of the latest request to the model
        self._allowed: dict[int, int] = {}  # the position of each call, by its place in the reply

    async def answer(self, written: bytes) -> RawAnswer:
        try:
            return await super().answer(written)
        finally:
            self._log.save_soon()

    async def _decide(self, reply: ApiReply) -> dict[int, str]:
        if reply.calls:
            self._gate.open(self._conversation, self._request)
        outcomes = await self._gate.decide(self._conversation, [*reply.calls.values()], self._call)
        by_place = dict(zip(reply.calls, outcomes, strict=True))
        self._allowed = {at: call for at, call in by_place.items() if isinstance(call, int)}
        return {at: str(why) for at, why in by_place.items() if isinstance(why, Denied)}

    def _hand_over(self, reply: ApiReply) -> None:
        calls = {position: reply.calls[at] for at, position in self._allowed.items()}
        text = readable(reply.read.reply.text)
        self._gate.handed_over(self._conversation, self._request, text, calls)

    def _so_far(self) -> ApiRequest:
        """The agent's request, with the replies and denials that it has had."""
        return self._request.adding(self._added) if self._added else self._request

    @contextmanager
    def _on_record(
        self, request: ApiRequest, record: Callable[[Repeats | None, int | None], int]
    ) -> Iterator[int]:
        """Gives the position at which `record` put the request, given its repeats and its cause.

        A failure is recorded as the agent gets it, so that a replay can give the same.
        """
        conversation = self._conversation
        repeats = conversation.last_request and repeats_of(
            *conversation.last_request, request.outline
        )
        if self._call is None:
            self._gate.hear(conversation, request, new_places(len(request.turns), repeats))
            if request.offers and request.may_be_referred_to and not request.replies():
                self._gate.open(conversation, request)  # later requests will not repeat its words
        call = record(repeats, self._call)
        self._call, conversation.last_request = call, (call, request.outline)
        self._relay.begin_reply()
        try:
            yield call
        except Unread as unread:
            self._log.replied_unread(call, self._relay.with_sent(unread.answer))
            raise
        except BaseException as error:
            failed = failure_of(self._api, error)
            self._log.failed(call, failed.fault, self._relay.with_sent(failed.answer))
            raise
