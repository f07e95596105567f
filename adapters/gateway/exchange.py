"""One request of an agent's, from its arrival to its answer.

The model is asked, and each call in its reply is decided. The agent gets the allowed calls.
If there are none, the model is told why and is asked again.
"""

from abc import ABC, abstractmethod

from sakshi.adapters.gateway.answers import Client, RawAnswer
from sakshi.adapters.gateway.conversations import Conversations
from sakshi.adapters.gateway.relay import Relay, Unread
from sakshi.pipeline.formats.apis.request import ApiRequest
from sakshi.pipeline.formats.apis.splice import GAVE_UP, ApiReply, Decided, spliced
from sakshi.pipeline.formats.apis.values import Json, dump

MAX_ASKS = 4  # of the model, for one request of the agent's


class Exchange(ABC):
    """A subclass decides the calls, and keeps whatever record it needs."""

    max_asks = MAX_ASKS

    def __init__(
        self,
        conversations: Conversations,
        client: Client,
        request: ApiRequest,
        name: str = "",
        *,
        enforced: bool = True,
    ) -> None:
        self._conversations = conversations
        self._client, self._request = client, request
        self._api = request.api
        self._conversation = self._conversations.find(client.name, name, request)
        self._relay = Relay(client, enforced=enforced)
        self._replies: list[Decided] = []
        self._added: list[Json] = []  # the model's replies so far, and the denials

    async def answer(self, written: bytes) -> RawAnswer:
        """`written` is the request's body. What is left to send is returned, or raised."""
        try:
            return await self._answer(written)
        except Unread as unread:
            return unread.answer
        except BaseException:
            self._conversations.failed(self._conversation, self._request)
            raise

    @abstractmethod
    async def _ask(self, body: Json, written: bytes | None) -> tuple[ApiReply, RawAnswer]:
        """Ask the model once. Gives its reply, and how that came.

        `written` is the body as the agent sent it, unless that has been changed.
        """

    @abstractmethod
    async def _decide(self, reply: ApiReply) -> dict[int, str]:
        """What the model is told for each call that the agent is not to get, by its place."""

    @abstractmethod
    def _hand_over(self, reply: ApiReply) -> None:
        """The agent is about to get this reply, less its denied calls."""

    async def _answer(self, written: bytes) -> RawAnswer:
        api, body = self._api, self._conversation.detours.put_back(self._request)
        while True:
            added = {api.items_key: [*api.items(body), *self._added]} if self._added else None
            asked = body | added if added else body
            reply, answer = await self._ask(asked, written if asked is self._request.body else None)
            denied = await self._decide(reply)
            self._replies.append(decided := Decided(reply, denied))
            denials = api.results([(reply.parts[at], why) for at, why in denied.items()])
            self._added += [*api.said(reply.parts, body), *denials] if denied else ()
            if not decided.is_dead_end or len(self._replies) == self.max_asks:
                break
            if self._client.stream is not None:
                await self._client.write(self._relay.splice.release(decided, None))
        final = spliced(api, self._replies, streamed=self._client.stream is not None)
        if self._client.stream is not None:
            answer = answer._replace(body=self._relay.splice.release(decided, final))
        elif final is not reply.body:
            answer = answer._replace(body=dump(final))
        self._hand_over(reply)
        self._remember(final, denials)
        return answer

    def _remember(self, final: Json, owed: list[Json]) -> None:
        """So that the agent's next request is recognised, and the model's view restored."""
        api, request, conversation = self._api, self._request, self._conversation
        parts, last = api.parts(final), self._replies[-1]
        turns = [turn for item in api.said(parts, {}) for turn in api.turns(item)]
        named = [value for part in parts for value in (part.get("id"), part.get("call_id"))]
        of_parts = [id_ for id_ in named if id_ and isinstance(id_, str)]
        replies = (each.reply.body.get("id") for each in self._replies)
        of_replies = [id_ for id_ in replies if isinstance(id_, str) and request.may_be_referred_to]
        self._conversations.answered(conversation, request, turns, [*of_parts, *of_replies])
        if self._added:
            said = [] if last.denied else api.said(last.reply.parts, request.body)
            said += [api.scripted_message("assistant", GAVE_UP)] * last.is_dead_end
            conversation.detours.remember(request, turns, of_parts, [*self._added, *said])
            conversation.detours.remember_held(of_replies, owed)
