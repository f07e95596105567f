"""A server that is reached over streamable HTTP, in either era of the protocol."""

import asyncio
from collections.abc import AsyncIterator, Coroutine, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import aiohttp
from yarl import URL

from sakshi.adapters.proxies import proxy_for
from sakshi.adapters.proxy import messages as rpc
from sakshi.adapters.proxy.headers import SESSION, VERSION, mirrors
from sakshi.adapters.proxy.lines import Lines
from sakshi.adapters.proxy.messages import Json, part, value_of
from sakshi.adapters.proxy.peers import Inbox

_STREAM = "text/event-stream"
_BROKEN = (aiohttp.ClientError, TimeoutError, ValueError)
_BRIEFLY = aiohttp.ClientTimeout(total=10)
_MAX_RESUMES = 3


@dataclass
class _Stream:
    about: str | None
    last_event: str | None = None
    retry_s: float = 1.0
    answered: bool = False


class Remote:
    def __init__(self, url: URL, headers: Mapping[str, str], inbox: Inbox) -> None:
        self._url, self._inbox = url, inbox
        self._http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            headers={"accept": f"application/json, {_STREAM}", **headers},
            timeout=aiohttp.ClientTimeout(sock_connect=30),
            proxy=proxy_for(url),
        )
        self._session: dict[str, str] = {}  # the headers that a handshake settled
        self._tasks: set[asyncio.Task[None]] = set()
        self._requests: dict[str, tuple[asyncio.Task[None], bool]] = {}
        self._ahead: asyncio.Task[None] | None = None

    @classmethod
    async def start(cls, url: URL, headers: Mapping[str, str], inbox: Inbox) -> Self:
        return cls(url, headers, inbox)

    def send(self, message: Json, definition: Json | None = None) -> None:
        method, modern = message.get("method"), rpc.version_of(message) is not None
        if method == rpc.CANCELLED and "id" not in message:
            task, modern = self._requests.get(str(message["params"]["requestId"]), (None, False))
            if task:
                task.cancel()
            if modern:  # hanging up is how it is said
                return
        key = str(message["id"]) if method and "id" in message else None
        headers = mirrors(message, definition) if modern else None
        task = self._spawn(self._post(message, key, headers, self._ahead if method else None))
        if key is not None:
            self._requests[key] = task, modern
            task.add_done_callback(lambda done: self._forget(key, done))
        if method in ("initialize", "notifications/initialized"):  # nothing may overtake these
            self._ahead = task

    async def drain(self) -> None:
        while len(self._tasks) > 4096:
            await asyncio.wait(self._tasks, return_when=asyncio.FIRST_COMPLETED)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        if SESSION in self._session:
            with suppress(*_BROKEN):
                async with asyncio.timeout(1), self._ask("DELETE", self._session):
                    pass
        await self._http.close()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task

    def _forget(self, key: str, done: asyncio.Task[None]) -> None:
        if self._requests.get(key, (None,))[0] is done:
            del self._requests[key]

    def _ask(self, verb: str, headers: Mapping[str, str], **options: Any) -> Any:
        """Credentials and calls never follow a redirect."""
        return self._http.request(
            verb, self._url, headers=headers, allow_redirects=False, **options
        )

    async def _post(
        self,
        message: Json,
        key: str | None,
        mirrored: dict[str, str] | None,
        ahead: asyncio.Task[None] | None,
    ) -> None:
        if ahead and not ahead.done():
            await asyncio.wait([ahead])
        opening = message.get("method") == "initialize"
        headers = {"content-type": "application/json"} | (mirrored or self._session)
        stream, sent, why = _Stream(key), True, "The server's reply ended before its answer."
        limit = {} if key is not None else {"timeout": _BRIEFLY}
        try:
            async with self._ask("POST", headers, data=rpc.dump(message), **limit) as response:
                if opening and SESSION in response.headers:
                    self._session[SESSION] = response.headers[SESSION]
                if response.status == 404 and SESSION in headers:
                    return self._inbox.end("The server has ended the session.")
                if response.status >= 300:
                    why = f"The server answered HTTP {response.status}."
                if key is not None:
                    await self._read(response, stream, opening)
        except _BROKEN as error:  # its text may quote the URL
            sent = not isinstance(error, aiohttp.ClientConnectorError)
            why = f"The exchange with the server broke: {type(error).__name__}."
        if message.get("method") == "notifications/initialized" and SESSION in self._session:
            self._spawn(self._follow(_Stream(None, retry_s=0)))
        if key is not None and stream.last_event and not mirrored:
            await self._follow(stream)
        if key is not None and not stream.answered:
            self._inbox.lost(key, why, sent=sent)
        return None

    async def _follow(self, stream: _Stream) -> None:
        """Take up a stream that broke off, or hold open the one for what belongs to no request."""
        failures = 0
        while not stream.answered and (stream.about is None or failures < _MAX_RESUMES):
            await asyncio.sleep(min(stream.retry_s * 2 ** min(failures, 5), 30))
            before, stream.retry_s = stream.last_event, stream.retry_s or 1.0
            headers = self._session | ({"last-event-id": before} if before else {})
            failures += 1
            with suppress(*_BROKEN):
                async with self._ask("GET", headers) as response:
                    if 300 <= response.status < 500 and response.status != 409:
                        return
                    if response.ok:
                        failures = failures if stream.about else 0
                        await self._read(response, stream, False)
            failures = failures if stream.last_event == before else 0

    async def _read(self, response: aiohttp.ClientResponse, stream: _Stream, opening: bool) -> None:
        streamed = response.content_type == _STREAM
        async for data in _events(response, stream) if streamed else _whole(response):
            found, kind = rpc.read_server(data)
            final = kind in ("result", "error")
            if not response.ok and not (final and "code" in part(value_of(found, "error"))):
                return
            version = part(value_of(found, "result")).get("protocolVersion") if opening else None
            if isinstance(version, str):
                self._session[VERSION] = version
            self._inbox.from_server(data, stream.about)
            if final and stream.about is not None:
                stream.answered = True
                return
            await self._inbox.client_caught_up()


async def _whole(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > rpc.MAX_MESSAGE:
            return
    if body:
        yield bytes(body)


async def _events(response: aiohttp.ClientResponse, stream: _Stream) -> AsyncIterator[bytes]:
    """The data of each server-sent event. aiohttp's own line reader stops at a short limit."""
    lines, data, event = Lines(), bytearray(), stream.last_event
    async for chunk in response.content.iter_any():
        for line in lines.feed(chunk):
            name, colon, value = line.removesuffix(b"\r").partition(b":")
            if name == b"data" and len(data) <= rpc.MAX_MESSAGE:
                data += value + b"\n"
            elif name == b"id":
                event = value.strip().decode(errors="replace")
            elif name == b"retry" and value.strip().isdigit():
                stream.retry_s = max(int(value.strip()[:9]) / 1000, 0.05)
            elif not name and not colon:
                whole, data, stream.last_event = bytes(data).strip(), bytearray(), event
                if whole:
                    yield whole
