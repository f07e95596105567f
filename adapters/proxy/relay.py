"""One client's connection to one server.

A request is checked, and waits if its tool's definition has not been seen lately. Its intent is
appended, and it joins the outbox. Once a turn of the loop, one sync covers all the intents there,
and only then does the server get them. Replies are matched to requests, recorded, and filtered.
"""

import asyncio
import os
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache

from sakshi.adapters.cli.output import note
from sakshi.adapters.proxy import messages as rpc
from sakshi.adapters.proxy import methods, replies
from sakshi.adapters.proxy.catalogue import Catalogue
from sakshi.adapters.proxy.gate import Gate
from sakshi.adapters.proxy.headers import Headers, check_mirrors
from sakshi.adapters.proxy.messages import Json, Members, Refused, dump, part, raw, value_of
from sakshi.adapters.proxy.methods import Ask
from sakshi.adapters.proxy.peers import Client, Connect, Server
from sakshi.pipeline.errors import Denied, SakshiError, UsageError
from sakshi.pipeline.events import Ending

MAX_PENDING = 1024
_MAX_PAGES = 1000
# Some clients never read stderr, and repeats would fill the pipe.
_note_once = lru_cache(maxsize=256)(note)


@dataclass(slots=True, eq=False)
class _Request:
    message: Json
    key: str  # its id as text: some peers take 1 and "1" for the same
    headers: Headers | None = None
    ask: Ask | None = None
    call: int | None = None
    definition: Json | None = None
    sent: bool = False


@dataclass(slots=True)
class _Listing:
    """The proxy's own reading of the list of tools, and the calls that wait for it."""

    meta: Json
    waiting: list[_Request] = field(default_factory=list)
    tools: list[Json] = field(default_factory=list)
    key: str = ""
    pages: int = 0


class Relay:
    _server: Server

    def __init__(self, gate: Gate, catalogue: Catalogue, client: Client) -> None:
        self._gate, self._catalogue, self._client = gate, catalogue, client
        self._pending: dict[str, _Request] = {}
        self._cancelled: dict[str, None] = {}  # ids that the server may yet answer
        self._outbox: list[_Request | Json] = []
        self._listing: _Listing | None = None
        self.shook_hands = False
        self.ended: asyncio.Future[str] = asyncio.get_running_loop().create_future()

    async def open(self, connect: Connect) -> None:
        self._server = await connect(self)

    @property
    def busy(self) -> bool:
        return any(r.message["method"] != methods.LISTEN for r in self._pending.values())

    async def drain(self) -> None:
        await self._server.drain()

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
        if len(self._pending) >= MAX_PENDING:
            raise Refused(rpc.INTERNAL, "Too many requests are waiting.", message["id"])
        self._pending[key] = request
        self._decide(request, listed=False)

    def _decide(self, request: _Request, *, listed: bool) -> None:
        message, gate, veto = request.message, self._gate, None
        try:
            ask = request.ask = methods.ask_of(message, gate.permits)
            if ask and ask.tool is not None and gate.permits(ask.name, None):
                request.definition = self._catalogue.definition(ask.tool)
                if request.definition is None and not listed:
                    return self._list_for(request)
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
            if len(self._cancelled) > MAX_PENDING:
                del self._cancelled[next(iter(self._cancelled))]
            self._post(message)

    def _list_for(self, request: _Request) -> None:
        if self._listing is None or not any(map(self._is_pending, self._listing.waiting)):
            meta = part(request.message, "params", "_meta")
            self._listing = _Listing({k: v for k, v in meta.items() if k.startswith(rpc.META)})
            self._ask_page(self._listing, {})
        self._listing.waiting = [*filter(self._is_pending, self._listing.waiting), request]

    def _ask_page(self, listing: _Listing, params: Json) -> None:
        listing.key, listing.pages = f"sakshi-{os.urandom(8).hex()}", listing.pages + 1
        params |= {"_meta": listing.meta} if listing.meta else {}
        self._post({"jsonrpc": "2.0", "id": listing.key, "method": methods.LIST, "params": params})

    def _take_page(self, listing: _Listing, reply: Members) -> None:
        result = part(value_of(reply, "result"))
        listing.tools += replies.granted(methods.LIST, result, self._gate)
        if (cursor := result.get("nextCursor")) and listing.pages < _MAX_PAGES:
            return self._ask_page(listing, {"cursor": cursor})
        self._listing, waiting = None, list(filter(self._is_pending, listing.waiting))
        self._catalogue.forget()
        try:
            self._catalogue.learn(listing.tools)
        except SakshiError as error:
            return self._unrecorded(waiting, error)
        for request in waiting:
            if "error" in reply and self._gate.enforced:  # the server's reason says more than ours
                self._answer(request, rpc.joined(reply | {"id": raw(request.message["id"])}))
            else:
                self._decide(request, listed=True)
        return None

    def from_server(self, data: bytes, about: str | None = None) -> None:
        found = rpc.members(data)
        kinds = found.keys() & {"method", "result", "error"}
        if len(kinds) != 1 or rpc.lookalikes(found, rpc.ENVELOPE):
            _note_once("sakshi: dropped a line from the server that is not a JSON-RPC message.")
        elif "method" in found:
            self._announce(found, about)
        else:
            self._reply(found, about or str(value_of(found, "id")))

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
        return self._answer(request, rpc.joined(reply | {"id": raw(request.message["id"])}))

    def lost(self, request: str, why: str, *, sent: bool = True) -> None:
        if self._listing and request == self._listing.key:
            self._take_page(self._listing, rpc.members(rpc.error_reply(None, rpc.CLOSED, why)))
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
        del self._pending[request.key]
        if request.call is not None:
            # In a later round of a call, the earlier ones have run.
            continued = part(request.message, "params").keys() & {"requestState", "inputResponses"}
            self._gate.end(request.call, ending if request.sent or continued else "unrun")

    def _answer(self, request: _Request, data: bytes) -> None:
        del self._pending[request.key]
        self._client.deliver(data, request.key, True)


def _token(request: _Request) -> object:
    return part(request.message, "params", "_meta").get("progressToken")
