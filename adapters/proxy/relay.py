"""One client's connection to one server.

A request is checked, and waits if its tool's definition has not been seen lately. Its intent is
appended, and it joins the outbox. Once a turn of the loop, one sync covers all the intents there,
and only then does the server get them. Replies are matched to requests, recorded, and filtered.
"""

import asyncio
from collections import OrderedDict
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from sakshi.adapters.cli.output import note
from sakshi.adapters.proxy import messages as rpc
from sakshi.adapters.proxy import methods, replies
from sakshi.adapters.proxy.catalogue import Catalogue
from sakshi.adapters.proxy.gate import Gate
from sakshi.adapters.proxy.headers import Headers, check_mirrors
from sakshi.adapters.proxy.listing import PATIENCE_S, Listing
from sakshi.adapters.proxy.messages import Json, Members, Refused, dump, part, raw, value_of
from sakshi.adapters.proxy.methods import Ask
from sakshi.adapters.proxy.peers import Client, Connect, Server
from sakshi.pipeline.errors import Denied, SakshiError, UsageError
from sakshi.pipeline.events.tool import Ending

MAX_ACTIVE = 1024  # further requests are held, undecided, until one of these ends
MAX_HELD = 16_384
# Some clients never read stderr, and repeats would fill the pipe.
_note_once = lru_cache(maxsize=256)(note)


@dataclass(slots=True, eq=False)
class _Request:
    message: Json
    key: str
    headers: Headers | None = None
    ask: Ask | None = None
    call: int | None = None
    definition: Json | None = None
    sent: bool = False


class Relay:
    _server: Server

    def __init__(self, gate: Gate, catalogue: Catalogue, client: Client) -> None:
        self._gate, self._catalogue, self._client = gate, catalogue, client
        self._pending: dict[str, _Request] = {}
        self._cancelled: dict[str, None] = {}  # ids that the server may yet answer
        self._outbox: list[_Request | Json] = []
        self._held = OrderedDict[str, _Request]()
        self._listing: Listing | None = None
        self._unlisted: dict[str, _Request] = {}  # the calls that wait for the listing
        self.shook_hands = False
        self.ended: asyncio.Future[str] = asyncio.get_running_loop().create_future()

    async def open(self, connect: Connect) -> None:
        self._server = await connect(self)

    @property
    def busy(self) -> bool:
        return any(r.message["method"] != methods.LISTEN for r in self._pending.values())

    async def drain(self) -> None:
        await self._server.drain()
        while len(self._held) >= MAX_HELD // 2:
            await asyncio.sleep(0.01)

    def from_client(self, message: Json, headers: Headers | None = None) -> None:
        """Take a message from `read_client`. Raises `Refused` for a request with no place here."""
        if "method" in message and "id" in message:
            return self._request(_Request(message, str(message["id"]), headers))
        method = message.get("method")
        if method == rpc.CANCELLED:
            return self._cancel(message)
        if method is None or method in methods.NOTIFICATIONS:
            return self._post(message)
        if self._gate.permits(methods.METHOD + method, None):
            return self._post(message)
        return _note_once(f"sakshi: dropped the client's {method[:80]!r}, which is not granted.")

    def _request(self, request: _Request) -> None:
        message, key = request.message, request.key
        if key in self._pending or key in self._cancelled:
            raise Refused(rpc.INVALID_REQUEST, "That id is still in use.", message["id"])
        if self.ended.done():
            raise Refused(rpc.CLOSED, self.ended.result(), message["id"])
        if len(self._held) >= MAX_HELD:
            raise Refused(rpc.INTERNAL, "Too many requests are waiting.", message["id"])
        self._pending[key] = self._held[key] = request
        self._release()

    def _release(self) -> None:
        while self._held and len(self._pending) - len(self._held) < MAX_ACTIVE:
            self._decide(self._held.popitem(last=False)[1], listed=False)

    def _decide(self, request: _Request, *, listed: bool) -> None:
        message, gate, veto = request.message, self._gate, None
        try:
            ask = request.ask = methods.ask_of(message, gate.permits)
            if ask and ask.tool is not None and gate.permits(ask.name, None):
                if not listed and self._catalogue.is_stale(ask.tool):
                    return self._list_for(request)
                request.definition = self._catalogue.definition(ask.tool)
                veto = self._catalogue.veto(ask.tool)
            if request.headers is not None:
                check_mirrors(request.headers, message, request.definition)
            if gate.enforced:
                methods.narrow(message, gate.permits)
            if ask:
                request.call = gate.admit(ask, part(message, "params"), veto)
        except Denied as denial:
            _note_once(f"sakshi: {denial}")
            return self._answer(request, replies.denied(message, denial))
        except Refused as refusal:
            return self._answer(request, refusal.reply(message["id"]))
        except UsageError as error:
            return self._fail(request, rpc.INVALID_PARAMS, str(error))
        except SakshiError as error:
            return self._unrecorded([request], error)
        return self._post(request)

    def _post(self, item: _Request | Json) -> None:
        if not self._outbox:
            asyncio.get_running_loop().call_soon(self.flush)
        self._outbox.append(item)

    def flush(self) -> None:
        """Sync and forward now, rather than at the end of this turn of the loop."""
        items, self._outbox = self._outbox, []
        if self.ended.done():
            return
        if gated := [r for r in items if isinstance(r, _Request) and r.call is not None]:
            try:
                self._gate.sync()
            except SakshiError as error:
                self._unrecorded(gated, error)
        for item in items:
            if not isinstance(item, _Request):
                self._server.send(item)
            elif self._is_pending(item):
                item.sent = True
                self._server.send(item.message, item.definition)

    def _cancel(self, message: Json) -> None:
        request = self._pending.get(str(part(message, "params").get("requestId")))
        if request is None:
            return
        self._drop(request, "cancelled")
        self._client.deliver(b"", request.key, True)
        if request.sent:
            self._cancelled[request.key] = None
            if len(self._cancelled) > MAX_ACTIVE:
                del self._cancelled[next(iter(self._cancelled))]
            self._post(message)

    def _list_for(self, request: _Request) -> None:
        if self._listing is None or not self._unlisted:
            self._listing = Listing(request.message)
            self._post(self._listing.first_page())
            asyncio.get_running_loop().call_later(PATIENCE_S, self._overdue, self._listing)
        self._unlisted[request.key] = request

    def _overdue(self, listing: Listing) -> None:
        """The listing stays open, so that a list which is only late is pinned all the same."""
        if listing is self._listing and listing.tools is None and self._unlisted:
            with suppress(SakshiError):
                self._catalogue.learn_no_list(lasting=True)
            for request in self._take_unlisted() if self._catalogue.has_no_list else ():
                self._decide(request, listed=True)

    def _take_page(self, listing: Listing, reply: Members, *, lost: bool = False) -> None:
        result = part(value_of(reply, "result"))
        if more := listing.next_page(result, replies.granted(methods.LIST, result, self._gate)):
            return self._post(more)
        self._listing, waiting, catalogue = None, self._take_unlisted(), self._catalogue
        catalogue.forget()
        try:
            if listing.tools is not None:
                catalogue.learn(listing.tools)
            elif not lost:
                code = part(value_of(reply, "error")).get("code")
                catalogue.learn_no_list(lasting=code in (None, rpc.NO_METHOD))
        except SakshiError as error:
            return self._unrecorded(waiting, error)
        for request in waiting:
            if "error" in reply and self._gate.enforced and not catalogue.has_no_list:
                self._answer_with(request, reply)  # the server's reason says more than ours
            else:
                self._decide(request, listed=True)
        return None

    def _take_unlisted(self) -> list[_Request]:
        waiting, self._unlisted = self._unlisted, {}
        return list(waiting.values())

    def from_server(self, data: bytes, about: str | None = None) -> None:
        found, kind = rpc.read_server(data)
        request_id, meant = value_of(found, "id"), "jsonrpc" in found
        key = about or rpc.key_of(request_id)
        if kind == "method":
            self._announce(found, about)
        elif kind == "error" and meant and about is None and request_id is None:
            self._client.deliver(rpc.joined(found), None, False)  # about a line it could not read
        elif kind:
            self._reply(found, key)
        else:
            large = len(data) > rpc.MAX_MESSAGE
            why = f"The server sent a line that is {'too large' if large else 'not JSON-RPC'}."
            _note_once(f"sakshi: {why} It was dropped.")
            if meant and "method" not in found:  # no better reply will follow
                self.lost(key, why)

    async def client_caught_up(self) -> None:
        await self._client.drain()

    def _announce(self, found: Members, about: str | None) -> None:
        method, params = value_of(found, "method"), part(value_of(found, "params"))
        if method == replies.TOOLS_CHANGED:
            self._catalogue.forget()
        elif method == "notifications/resources/updated":
            if not methods.may_read(params.get("uri"), self._gate.permits):
                return
        elif method == "notifications/progress" and about is None:
            token = params.get("progressToken")
            about = next((r.key for r in self._pending.values() if _token(r) == token), None)
        subscription = part(params, "_meta").get(replies.SUBSCRIPTION)
        about = about if subscription is None else str(subscription)
        self._client.deliver(rpc.joined(found), about, False)

    def _reply(self, reply: Members, key: str) -> None:
        if self._listing and key == self._listing.key:
            return self._take_page(self._listing, reply)
        self._cancelled.pop(key, None)
        request = self._pending.get(key)
        if request is None or not request.sent:
            return None
        method, gate = request.message["method"], self._gate
        if request.ask and request.call is not None:
            gate.answered(request.call, request.ask, reply)
        elif "result" in reply and (method in methods.LISTS or method in methods.OPENINGS):
            self.shook_hands |= method == "initialize"
            try:
                result = part(value_of(reply, "result"))
                reply["result"] = raw(replies.shown(method, result, gate, self._catalogue))
            except SakshiError as error:
                return self._unrecorded([request], error)
        return self._answer_with(request, reply)

    def lost(self, request: str, why: str, *, sent: bool = True) -> None:
        if self._listing and request == self._listing.key:
            reply = rpc.members(rpc.error_reply(None, rpc.CLOSED, why))
            self._take_page(self._listing, reply, lost=True)
        elif pending := self._pending.get(request):
            pending.sent &= sent
            self._fail(pending, rpc.CLOSED, why)

    def tick(self) -> None:
        """Tell the client to list the tools again, once a change has been accepted."""
        with suppress(SakshiError):
            if not self._catalogue.release_accepted():
                return
            notice: Json = {"jsonrpc": "2.0", "method": replies.TOOLS_CHANGED}
            if self.shook_hands:
                self._client.deliver(dump(notice), None, False)
            for request in self._pending.values():
                if part(request.message, "params", "notifications").get("toolsListChanged"):
                    notice["params"] = {"_meta": {replies.SUBSCRIPTION: request.message["id"]}}
                    self._client.deliver(dump(notice), request.key, False)

    def end(self, why: str) -> None:
        """Answer all that is pending. Nothing more reaches the server."""
        if not self.ended.done():
            self.ended.set_result(why)
            for request in list(self._pending.values()):
                self._fail(request, rpc.CLOSED, why)

    async def close(self, why: str) -> None:
        self.end(why)
        await self._server.close()

    def _is_pending(self, request: _Request) -> bool:
        return self._pending.get(request.key) is request

    def _unrecorded(self, requests: list[_Request], error: SakshiError) -> None:
        _note_once(f"sakshi: {error}")
        for request in filter(self._is_pending, requests):
            self._fail(request, rpc.INTERNAL, "sakshi cannot record this, so it has refused it.")

    def _fail(self, request: _Request, code: int, text: str) -> None:
        self._drop(request, "unknown")
        self._client.deliver(rpc.error_reply(request.message["id"], code, text), request.key, True)

    def _drop(self, request: _Request, ending: Ending) -> None:
        self._forget(request)
        if request.call is not None:
            # In a later round of a call, the earlier ones have run.
            continued = part(request.message, "params").keys() & {"requestState", "inputResponses"}
            self._gate.end(request.call, ending if request.sent or continued else "unrun")

    def _answer(self, request: _Request, data: bytes) -> None:
        self._forget(request)
        self._client.deliver(data, request.key, True)

    def _answer_with(self, request: _Request, reply: Members) -> None:
        self._answer(request, rpc.joined(reply | {"id": raw(request.message["id"])}))

    def _forget(self, request: _Request) -> None:
        del self._pending[request.key]
        self._held.pop(request.key, None)
        self._unlisted.pop(request.key, None)
        if self._held:
            asyncio.get_running_loop().call_soon(self._release)


def _token(request: _Request) -> object:
    return part(request.message, "params", "_meta").get("progressToken")
