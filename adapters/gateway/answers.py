"""What the agent is sent, and the answers that are passed on or recorded without being read."""

import asyncio
import base64
import json
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import msgspec
from aiohttp import web

from sakshi.adapters.serving.listener import PING_S, STALLED_S, is_stopping
from sakshi.pipeline.errors import Denied, SakshiError, UsageError
from sakshi.pipeline.events.model import Fault
from sakshi.pipeline.formats import sse
from sakshi.pipeline.formats.apis.api import Api
from sakshi.pipeline.formats.apis.values import Json, dump

JSON = "application/json"
_RETRY = "x-should-retry"  # the providers' clients obey it
MAX_ANSWER = 8 << 20  # of a body that is recorded as it is


class _Stored(msgspec.Struct, omit_defaults=True):
    status: int
    type: str
    text: str | None = None
    base64: str | None = None
    retry: str | None = None


class RawAnswer(NamedTuple):
    status: int
    content_type: str
    body: bytes
    headers: Mapping[str, str] = {}

    def stored(self) -> bytes:
        stored = _Stored(self.status, self.content_type, retry=self.headers.get(_RETRY))
        if len(self.body) <= MAX_ANSWER:
            try:
                stored.text = self.body.decode()
            except UnicodeDecodeError:
                stored.base64 = base64.b64encode(self.body).decode()
        return dump(msgspec.to_builtins(stored))

    @staticmethod
    def from_stored(data: bytes) -> "RawAnswer":
        """A ValueError if it is none, or if its body was too large to keep."""
        stored = msgspec.convert(json.loads(data), _Stored)
        if (stored.text, stored.base64) == (None, None) or not 200 <= stored.status < 600:
            raise ValueError("its body was too large to record")
        if not (stored.type.isascii() and stored.type.isprintable()):
            raise ValueError("its content type is no header")
        body = stored.text.encode() if stored.text else base64.b64decode(stored.base64 or "")
        headers = {_RETRY: stored.retry} if stored.retry in ("true", "false") else {}
        return RawAnswer(stored.status, stored.type, body, headers)

    def error(self) -> Json:
        """Its error object, as a stream would carry it."""
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            if isinstance(error := json.loads(self.body)["error"], dict):
                return error
        said = self.body[:500].decode(errors="replace")
        return {"type": "api_error", "message": f"The upstream answered {self.status}: {said}"}


class Failure(Exception):  # noqa: N818
    """Ends one request, and is what its client gets."""

    def __init__(self, answer: RawAnswer, fault: Fault = "rejected") -> None:
        self.answer, self.fault = answer, fault
        self.may_have_run = answer.status >= 500  # whether the model may have begun its reply


def failure(
    api: Api, status: int, message: str, fault: Fault = "rejected", **more: object
) -> Failure:
    """An error of our own, in the API's shape."""
    body = api.error(status, f"sakshi: {message}")
    return Failure(RawAnswer(status, JSON, dump(body | {"error": body["error"] | more})), fault)


def failure_of(api: Api, error: BaseException) -> Failure:
    match error:
        case Failure():
            return error
        case Denied():
            return failure(api, 403, str(error))
        case UsageError():
            return failure(api, 400, str(error))
        case SakshiError():
            return failure(api, 503, f"It cannot be recorded, so it is withheld. {error}")
        case _ if is_stopping(error):
            return failure(api, 503, "The gateway is stopping. Try again later.", "interrupted")
    return failure(api, 504, "The request ended before its reply did.", "interrupted")


class Client:
    """The agent's end of one request."""

    def __init__(self, request: web.Request, api: Api, name: str) -> None:
        self.request, self.api, self.name = request, api, name
        self.stream: web.StreamResponse | None = None
        self._pinging: asyncio.Task[None] | None = None

    def begin(self, content_type: str, headers: Mapping[str, str] = {}, status: int = 200) -> None:
        """Send the body in pieces."""
        if self.stream is None:
            self.stream = web.StreamResponse(status=status, headers=headers)
            self.stream.headers.setdefault("Content-Type", content_type)

    def keep_alive(self) -> None:
        """So that a stream outlasts the time for which its calls are held."""
        self._pinging = self._pinging or asyncio.create_task(self._ping())

    async def _ping(self) -> None:
        with suppress(ConnectionError, TimeoutError):
            while True:
                await asyncio.sleep(PING_S)
                if self.stream is not None:
                    await self.write(b": ping\n\n")

    async def write(self, data: bytes) -> None:
        assert self.stream is not None, "it has begun"
        if data:
            try:
                await self.stream.prepare(self.request)
                async with asyncio.timeout(STALLED_S):
                    await self.stream.write(data)
            except ConnectionError:  # aiohttp's own kind would be taken for the upstream's
                raise ConnectionResetError from None

    def as_sent(self, answer: RawAnswer) -> RawAnswer:
        """Once a stream has begun, its status cannot change, so an error becomes an event."""
        if self.stream is not None and not self.stream.prepared and answer.status >= 400:
            self.stream = None
        if self.stream is None or answer.status < 400:
            return answer
        event = self.api.numbered(self.api.error_event(answer.error()), 0)
        return RawAnswer(200, sse.CONTENT_TYPE, self.api.written(event))

    async def finish(self, answer: RawAnswer) -> web.StreamResponse:
        if self.stream is None:
            response = web.Response(status=answer.status, body=answer.body, headers=answer.headers)
            response.headers.setdefault("Content-Type", answer.content_type)
            return response
        with suppress(ConnectionError, TimeoutError):
            await self.write(answer.body)
        return self.stream

    def stop_pinging(self) -> None:
        if self._pinging:
            self._pinging.cancel()
