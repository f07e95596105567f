"""What aiohttp reads and throws away: 1xx responses, trailers and chunk extensions."""

import asyncio
import re
from contextvars import ContextVar
from functools import partial
from typing import Any

import aiohttp
from aiohttp.client_proto import ResponseHandler

_KEPT = 64 << 10  # bytes of each end of an answer
_INTERIM = re.compile(rb"(?:HTTP/1\.[01] 1[0-9]{2}[^\r\n]*\r?\n(?:[^\r\n]+\r?\n)*\r?\n)+")
_LAST_CHUNK = re.compile(
    rb"\r\n0+(?![0-9A-Fa-f])([^\r\n]*\r\n(?:[\w-]+:[^\r\n]*\r\n){0,128})\r\n\Z"
)
_EXTENSION = re.compile(rb"\r\n[0-9A-Fa-f]{1,8};([^\r\n]*)")


class Tap:
    """The two ends of the answer to the next request that this task makes."""

    def __init__(self) -> None:
        self._head, self._tail = bytearray(), bytearray()
        _current.set(self)

    def add(self, data: bytes) -> None:
        self._head += data[: _KEPT - len(self._head)]
        self._tail += data
        del self._tail[:-_KEPT]

    def discarded(self, *, chunked: bool) -> str:
        interim = _INTERIM.match(self._head)
        has_trailers = chunked and not self._tail.endswith(b"\r\n0\r\n\r\n")
        last = _LAST_CHUNK.search(self._tail) if has_trailers else None
        found = (interim[0] if interim else b"") + (last[1] if last else b"")
        for end in (self._head, self._tail) if chunked else ():
            found += b"\n".join([b"", *_EXTENSION.findall(end)])
        return found.decode(errors="replace").strip()


_current: ContextVar[Tap | None] = ContextVar("tap", default=None)


class _TappedHandler(ResponseHandler):
    _tap: Tap | None = None

    def set_response_params(self, **params: Any) -> None:
        self._tap = _current.get()
        super().set_response_params(**params)

    def data_received(self, data: bytes) -> None:
        if self._tap:
            self._tap.add(data)
        super().data_received(data)


class TappedConnector(aiohttp.TCPConnector):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        handler: type[ResponseHandler] = _TappedHandler
        self._factory = partial(handler, loop=asyncio.get_running_loop())
