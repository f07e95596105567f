"""The gateway's front door: who may call, and reading what they ask."""

import asyncio
import json
from typing import NamedTuple, Protocol
from urllib.parse import unquote

from aiohttp import web

from sakshi.adapters.gateway.answers import Client, Failure, RawAnswer, failure, failure_of
from sakshi.adapters.serving.listener import Listener, is_stopping
from sakshi.adapters.serving.notes import note_once
from sakshi.adapters.serving.tokens import client_with
from sakshi.pipeline.errors import SakshiError
from sakshi.pipeline.formats.apis.known import APIS, CHAT, MESSAGES
from sakshi.pipeline.formats.apis.request import ApiRequest
from sakshi.pipeline.formats.apis.values import object_of
from sakshi.pipeline.strict_json import TOO_DEEP, has_more_values

MAX_REQUEST = 64 << 20
MAX_VALUES = 5_000_000


class Asked(NamedTuple):
    path: str  # below the base URL, and still encoded
    target: str  # with its query
    body: bytes
    request: ApiRequest | None = None
    flaw: str = ""  # why a request to one of the APIs is not read


class Gateway(Protocol):
    async def answer(self, client: Client, asked: Asked) -> RawAnswer:
        """What is left to send, after whatever it has streamed."""


async def handle(listener: Listener, gateway: Gateway, request: web.Request) -> web.StreamResponse:
    name, path = _client_and_path(listener, request)
    is_anthropics = "anthropic-version" in request.headers
    client = Client(request, APIS.get(path, MESSAGES if is_anthropics else CHAT), name or "")
    try:
        _admit(listener, client, name, path)
        answer = await gateway.answer(client, await _read(client, path))
    except (Failure, SakshiError, asyncio.CancelledError) as error:
        if isinstance(error, asyncio.CancelledError) and not is_stopping(error):
            raise
        if isinstance(error, SakshiError):
            note_once(f"sakshi: {error}")
        answer = failure_of(client.api, error).answer
        return await client.finish(client.as_sent(answer))
    except (ConnectionError, TimeoutError):  # the agent has gone, or has stopped reading
        if request.transport:
            request.transport.abort()
        return client.stream or web.Response(status=499)
    finally:
        client.stop_pinging()
    return await client.finish(answer)


def _client_and_path(listener: Listener, request: web.Request) -> tuple[str | None, str]:
    """The agent's key is the provider's, so our token has its own header, or leads the path."""
    path, token = request.rel_url.raw_path, request.headers.get("Sakshi-Token", "")
    if listener.tokens and not token:
        token, slash, rest = path.removeprefix("/").partition("/")
        token, path = unquote(token), slash + rest
    path = path.removeprefix("/v1") if path.startswith("/v1/") else path
    return client_with(listener.tokens, f"Bearer {token}"), path or "/"


def _admit(listener: Listener, client: Client, name: str | None, path: str) -> None:
    api, request = client.api, client.request
    if foreign := listener.foreign_header(request):
        raise failure(api, foreign[0], f"That {foreign[1]} header needs --host.")
    if name is None:
        why = "The gateway needs its token, in the header Sakshi-Token or as /TOKEN/v1 in the URL."
        raise failure(api, 401, why)
    if {".", ".."} & set(unquote(path).replace("\\", "/").split("/")) or path[0] != "/":
        raise failure(api, 400, "The path leads out of the upstream's base URL.")
    if request.headers.get("Upgrade", "").lower() == "websocket":
        raise failure(api, 426, "The gateway does not relay WebSockets. Use HTTP.")


async def _read(client: Client, path: str) -> Asked:
    request = client.request
    try:
        if (request.content_length or 0) > MAX_REQUEST:
            raise web.HTTPRequestEntityTooLarge(MAX_REQUEST, request.content_length or 0)
        body = await request.read()
    except web.HTTPRequestEntityTooLarge:
        raise failure(client.api, 413, f"A request has up to {MAX_REQUEST >> 20} MiB.") from None
    except web.RequestPayloadError:
        raise failure(client.api, 400, "The request's body cannot be decoded.") from None
    query = request.rel_url.raw_query_string
    asked = Asked(path, f"{path}?{query}" if query else path, body)
    if path not in APIS or request.method != "POST":
        return asked
    try:
        if has_more_values(body, MAX_VALUES):
            raise ValueError(f"it has over {MAX_VALUES:,} values")
        return asked._replace(request=ApiRequest(client.api, object_of(json.loads(body), "it")))
    except RecursionError:
        return asked._replace(flaw=TOO_DEEP)
    except ValueError as error:
        return asked._replace(flaw=str(error))
