"""Listening for HTTP: on loopback unless there are tokens, and only under our own names."""

import asyncio
import ipaddress
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.log import server_logger
from yarl import URL

from sakshi.adapters.serving.tokens import Tokens
from sakshi.pipeline.errors import UsageError

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]
PING_S = 15
STALLED_S = 60  # how long a client may leave a stream unread
_FINISH_S = 2  # for the requests in flight, once the server is asked to stop
_STOPPING = "the server is stopping"
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


@dataclass(frozen=True)
class Listener:
    host: str
    port: int
    names: frozenset[str]  # what Host and Origin may say
    tokens: Tokens

    @classmethod
    def at(cls, address: str, names: Collection[str], tokens: Tokens) -> "Listener":
        host, _, port = address.rpartition(":")
        host = host.strip("[]").lower() or "127.0.0.1"
        if not (port.isascii() and port.isdigit() and len(port) < 6 and int(port) < 65536):
            raise UsageError("--listen takes PORT or HOST:PORT, such as 8000.")
        local = host == "localhost"
        with suppress(ValueError):
            local = ipaddress.ip_address(host).is_loopback
        if not local and not tokens:
            raise UsageError("To listen beyond this machine, give --token too.")
        return cls(host, int(port), frozenset({host, *_LOOPBACK, *map(str.lower, names)}), tokens)

    @asynccontextmanager
    async def serving(self, route: str, handle: Handler, max_body: int) -> AsyncIterator[URL]:
        """Gives the server's address. A handler is cancelled when its client leaves.

        At the end, one that does not finish soon is cancelled too, and may then still answer.
        """
        app, in_flight = web.Application(client_max_size=max_body), _InFlight(handle)
        app.router.add_route("*", route, in_flight.handle)
        app.on_shutdown.append(in_flight.end)
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=1)
        server_logger.addFilter(_is_our_fault)
        await runner.setup()
        try:
            await web.TCPSite(runner, self.host, self.port).start()
            yield URL.build(scheme="http", host=self.host, port=runner.addresses[0][1])
        finally:
            await runner.cleanup()

    def foreign_header(self, request: web.Request) -> tuple[int, str] | None:
        """The status with which to refuse a request, and the header that is to blame.

        A web page can make a browser call this machine, but under the page's own name.
        """
        if not self._is_ours(f"http://{request.headers.get('host', '')}"):
            return 421, "Host"
        if not all(map(self._is_ours, request.headers.getall("origin", ()))):
            return 403, "Origin"
        return None

    def is_at(self, url: str) -> bool:
        """Whether a request to this URL would come back here."""
        return self._is_ours(url) and url.startswith("http") and URL(url).port == self.port

    def _is_ours(self, url: str) -> bool:
        with suppress(ValueError):
            return URL(url).host in self.names
        return False


class _InFlight:
    def __init__(self, handle: Handler) -> None:
        self._handle = handle
        self._tasks: set[asyncio.Task[Any]] = set()

    async def handle(self, request: web.Request) -> web.StreamResponse:
        task = asyncio.current_task()
        assert task is not None, "each request has its own"
        self._tasks.add(task)
        try:
            return await self._handle(request)
        finally:
            self._tasks.discard(task)

    async def end(self, _: web.Application) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=_FINISH_S)
        for task in self._tasks:
            task.cancel(_STOPPING)


def is_stopping(error: BaseException) -> bool:
    """Whether this cancels a handler because its server is stopping. Its client is still there."""
    return isinstance(error, asyncio.CancelledError) and error.args == (_STOPPING,)


def _is_our_fault(record: logging.LogRecord) -> bool:
    """aiohttp logs a malformed request with a traceback, which may quote a header."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))
