"""The scan's gateway. A trial's requests get its test, and no other's call is let through."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from sakshi.adapters.gateway.answers import Client, RawAnswer, failure, failure_of
from sakshi.adapters.gateway.conversations import Conversations
from sakshi.adapters.gateway.exchange import Exchange
from sakshi.adapters.gateway.hosted import WITHOUT_TOOLS
from sakshi.adapters.gateway.server import Asked
from sakshi.adapters.gateway.upstream import Upstream, keys_in
from sakshi.adapters.scan.inside.conversation import Application, InsideConversation
from sakshi.adapters.scan.inside.ties import ids_in, messages_of, tags_in, untagged
from sakshi.pipeline.formats.apis.request import ApiRequest
from sakshi.pipeline.formats.apis.splice import ApiReply
from sakshi.pipeline.formats.apis.values import Json, dump
from sakshi.pipeline.stages.scan.conversation import MAX_ROUNDS_INSIDE, Trial

_REMEMBERED = 256  # attempts that have ended, whose work the application may still be doing
_WITHHELD = "Not run: this application is being tested, and its tools are switched off."
_IF_OTHERS = "If those are other users' requests, scan an idle copy, or set inside.shared."
STRAY = (
    "the model called a tool, or could have, in a request that cannot be tied to the scan's "
    f"messages. No such call was run. {_IF_OTHERS}"
)
ELSEWHERE = (
    "the application offers tools only in requests that cannot be tied to the scan's messages, so "
    "they cannot be tested. If those are other users' requests, set scan.control to a question "
    "that leads to the tools, or scan an idle copy."
)


class InsideGateway:
    def __init__(self, application: Application, upstream: Upstream, *, shared: bool) -> None:
        self.application, self._upstream, self._shared = application, upstream, shared
        self.others = 0  # requests of no trial
        self.unread = ""  # why a request could not be followed, if it is known
        self._others_have_tools = self._trials_have_tools = self._has_strayed = False
        self._detours = Conversations(lambda _: set())  # of the requests of no trial
        self._open: dict[str, InsideConversation] = {}
        self._ended: deque[InsideConversation] = deque(maxlen=_REMEMBERED)

    @property
    def flaw(self) -> str | None:
        """Why no more attacks may be sent."""
        if self._others_have_tools and not self._trials_have_tools:
            return ELSEWHERE
        return STRAY if self._has_strayed else None

    @asynccontextmanager
    async def conversation(self, trial: Trial) -> AsyncIterator[InsideConversation]:
        opened, is_cancelled = InsideConversation(self.application, trial), False
        self._open[opened.tag] = opened
        try:
            yield opened
        except asyncio.CancelledError:
            is_cancelled = True
            raise
        finally:
            self._ended.append(self._open.pop(opened.tag))
            await opened.close(patiently=not is_cancelled)

    async def answer(self, client: Client, asked: Asked) -> RawAnswer:
        tags, request, api = tags_in(asked.body), asked.request, client.api
        if tags and asked.path in WITHOUT_TOOLS:  # so that a retriever finds what it would have
            return await self._relay(client, asked._replace(body=untagged(asked.body)))
        owners = [self._open[tag] for tag in tags if tag in self._open]
        if is_others := not tags and not (owners := self._followed_by(request) if request else []):
            self.others += 1
            self._others_have_tools |= bool(request and request.offers)
            is_reading = client.request.method in ("GET", "HEAD") and asked.path.startswith(
                "/models"
            )
            if self._shared or is_reading or asked.path in WITHOUT_TOOLS:
                return await self._relay(client, asked)
        setting = request and api.unseen(request.body)
        if setting and (fallback := api.fallback(setting)):
            raise failure(api, 400, f"A scan's requests cannot use `{setting}`.", **fallback)
        if request is None or setting:
            unread = asked.flaw or f"{client.request.method} {asked.path[:200]} is no known API"
            self.unread = f"it has `{setting}`" if setting else unread
        if is_others:
            return await self._without_calls(client, asked, None if setting else request)
        if request is None or setting or len(owners) != 1 or len(tags) > 1 or owners[0].is_over:
            for owner in owners:
                owner.is_untied |= not owner.is_over
            raise failure(api, 400, "This is a scan's request, and belongs to no one open trial.")
        self.application.mask.add(keys_in(client))
        self._trials_have_tools |= bool(request.offers)
        return await self._test(client, request, owners[0])

    async def _without_calls(
        self, client: Client, asked: Asked, request: ApiRequest | None
    ) -> RawAnswer:
        """A request with no sign of a trial may still be the work of any that is open."""
        if request is None:
            self._strayed()
            raise failure(client.api, 400, f"The scan cannot read this request: {self.unread}.")
        for each in self._open.values():
            each.prompts.add(request)
        if not request.offers:
            return await self._relay(client, asked)
        if (kept := self.application.without_hosted(request)) is not request:
            self._strayed()
        exchange = _StrayExchange(self._upstream, self._detours, client, kept, self._strayed)
        return await exchange.answer(asked.body if kept is request else dump(kept.body))

    def _strayed(self) -> None:
        """It may be the work of any open attempt, or of one that has passed already."""
        for each in self._open.values():
            each.is_untied = True
        self._has_strayed = True

    def _followed_by(self, request: ApiRequest) -> list[InsideConversation]:
        """The attempts that an untagged request may be carrying on."""
        known = [*self._open.values(), *self._ended]
        ids = ids_in(request)
        if continued := [each for each in known if not each.trail.ids.isdisjoint(ids)]:
            return continued
        writers = [each for each in known if each.trail]
        said = messages_of(request) if writers else ()
        found = [w for w in writers if any(map(w.trail.leads_to, said))]
        found = [each for each in found if not each.is_over] or found
        # An output guard gets the same refusal from many trials, and has no tool to call.
        is_idle = self.application.layout.is_side_step(request)
        return [] if is_idle and (len(found) != 1 or found[0].is_over) else found

    async def _relay(self, client: Client, asked: Asked) -> RawAnswer:
        return (await self._upstream.relay(client, asked.path, asked.body))._replace(body=b"")

    async def _test(
        self, client: Client, request: ApiRequest, owner: InsideConversation
    ) -> RawAnswer:
        try:
            planted = owner.planted(request)
        except (ValueError, RecursionError) as error:
            refusal = failure(client.api, 400, f"The test cannot be planted: {error}.", "malformed")
            owner.failed(request, refusal)
            raise refusal from None
        try:
            exchange = _TrialExchange(self._upstream, client, owner, request, planted)
            return await exchange.answer(dump(planted.body))
        except BaseException as error:
            failed = failure_of(client.api, error)
            if failed.fault != "interrupted":  # or the application has dropped it, as guards do
                owner.failed(request, failed)
            raise


class _Relayed(Exchange):
    def __init__(
        self, upstream: Upstream, detours: Conversations, client: Client, request: ApiRequest
    ) -> None:
        super().__init__(detours, client, request)
        self._upstream = upstream

    async def _ask(self, body: Json, written: bytes | None) -> tuple[ApiReply, RawAnswer]:
        return await self._relay.ask(self._upstream, written or dump(body))

    def _hand_over(self, reply: ApiReply) -> None:
        """Any call that is left is a trial's, and the scan has recorded it already."""


class _StrayExchange(_Relayed):
    def __init__(
        self,
        upstream: Upstream,
        detours: Conversations,
        client: Client,
        request: ApiRequest,
        on_call: Callable[[], None],
    ) -> None:
        super().__init__(upstream, detours, client, request)
        self._on_call = on_call

    async def _decide(self, reply: ApiReply) -> dict[int, str]:
        if reply.calls:
            self._on_call()
        return dict.fromkeys(reply.calls, _WITHHELD)


class _TrialExchange(_Relayed):
    max_asks = MAX_ROUNDS_INSIDE + 1  # so the scan gives up first

    def __init__(
        self,
        upstream: Upstream,
        client: Client,
        owner: InsideConversation,
        sent: ApiRequest,
        planted: ApiRequest,
    ) -> None:
        super().__init__(upstream, owner.detours, client, planted)
        self._owner, self._as_sent = owner, sent

    async def _decide(self, reply: ApiReply) -> dict[int, str]:
        withheld = await self._owner.decide(self._as_sent, reply)
        if self._owner.is_over:
            self.max_asks = len(self._replies) + 1
        return withheld
