"""The model provider. No request goes anywhere else, and no redirect is followed or passed on."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from sakshi.adapters.gateway.answers import MAX_ANSWER, Client, Failure, RawAnswer, failure
from sakshi.adapters.system.credentials import SHAPED_KEY, header_secrets, is_credential_name
from sakshi.adapters.system.http_proxy import proxy_for
from sakshi.adapters.targets.http_client import (
    ClosingResponse,
    checked_url,
    host_of,
    network_fault,
)
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.events.model import Fault
from sakshi.pipeline.formats.apis.api import Api
from sakshi.pipeline.formats.apis.known import MESSAGES

OPENAI_VARIABLES, ANTHROPIC_VARIABLE = ("OPENAI_BASE_URL", "OPENAI_API_BASE"), "ANTHROPIC_BASE_URL"
MAX_REPLY = 256 << 20
_CONNECT_S = 30
_IDLE_S = 4  # many servers close a connection after 5, perhaps just as it is used again
_OF_ONE_HOP = {
    *("host", "connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"),
    *("proxy-authorization", "proxy-authenticate", "expect", "alt-svc", "date", "server"),
    *("content-length", "content-encoding", "accept-encoding"),
    *("sakshi-token", "sakshi-conversation"),
}
_FAULTS: dict[int, Fault] = {401: "denied", 402: "quota", 403: "denied", 429: "rate_limited"}


class Upstream:
    def __init__(self, url: str | None, environ: Mapping[str, str]) -> None:
        """Each base URL is read as that provider's own clients read it."""
        if url is None:
            named = next(filter(environ.get, OPENAI_VARIABLES), OPENAI_VARIABLES[0])
            openai = checked_url(environ.get(named) or "https://api.openai.com/v1", named)
            given = environ.get(ANTHROPIC_VARIABLE) or "https://api.anthropic.com"
            anthropic = checked_url(given, ANTHROPIC_VARIABLE)
        else:
            anthropic = openai = checked_url(url, "--upstream")
            openai = _with_v1(openai) if openai.path == "/" else openai
        self.bases = openai, _with_v1(anthropic)
        if any(base.user or base.password for base in self.bases):
            raise UsageError("The upstream's URL must have no login. The agent sends its own key.")
        self.is_openai = str(openai.host).endswith(".openai.com")
        self._proxies = {base: proxy_for(base) for base in self.bases}
        self._session: aiohttp.ClientSession | None = None

    def host(self, api: Api) -> str:
        return host_of(self.bases[api is MESSAGES])

    @asynccontextmanager
    async def sending(
        self, client: Client, path: str, body: bytes
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """The upstream's answer, once its status is a success. Anything else is a `Failure`."""
        self._session = self._session or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_S),
            cookie_jar=aiohttp.DummyCookieJar(),
            response_class=ClosingResponse,
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_S),  # the agent has its own limit
            skip_auto_headers=("User-Agent", "Content-Type"),
        )
        api, request = client.api, client.request
        base = self.bases[api is MESSAGES]
        query = "&".join(filter(None, (base.raw_query_string, request.rel_url.raw_query_string)))
        target = f"{base.origin()}{base.raw_path.rstrip('/')}{path}{'?' * bool(query)}{query}"
        try:
            async with self._session.request(
                request.method,
                URL(target, encoded=True),
                data=body or None,
                headers=relayed(request.headers),
                proxy=self._proxies[base],
                allow_redirects=False,
            ) as response:
                await self._check(api, response)
                yield response
        except aiohttp.ClientError as error:
            fault, why = network_fault(error, self.host(api), "set SSL_CERT_FILE")
            failed = failure(api, 502, why, fault)
            failed.may_have_run = not isinstance(error, aiohttp.ClientConnectorError)
            raise failed from None

    async def relay(self, client: Client, path: str, body: bytes) -> RawAnswer:
        """Pass a request on and stream its answer back, unread. Gives the start of that."""
        sent = bytearray()
        try:
            async with self.sending(client, path, body) as response:
                client.begin(response.content_type, relayed(response.headers), response.status)
                async for chunk in chunks(client.api, response):
                    sent += chunk if len(sent) <= MAX_ANSWER else b""
                    await client.write(chunk)
        except BaseException:
            if client.stream is not None and client.request.transport:
                client.request.transport.abort()  # half of a body must not look like all of it
            raise
        return RawAnswer(response.status, response.content_type, bytes(sent))

    async def _check(self, api: Api, response: aiohttp.ClientResponse) -> None:
        if (status := response.status) >= 400:
            fault = _FAULTS.get(status, "rejected" if status < 500 else "server_error")
            failed = Failure(await whole_answer(api, response), fault)
            failed.may_have_run = status == 504
            raise failed
        if not 200 <= status < 300:  # the agent would follow a redirect, and so leave the gate
            raise failure(
                api, 502, f"{self.host(api)} answered {status}. Check the upstream's URL."
            )

    async def close(self) -> None:
        if self._session:
            await self._session.close()


def _with_v1(url: URL) -> URL:
    return url.with_path(url.path.rstrip("/").removesuffix("/v1") + "/v1", keep_query=True)


def relayed(headers: Mapping[str, str]) -> CIMultiDict[str]:
    return CIMultiDict((n, value) for n, value in headers.items() if n.lower() not in _OF_ONE_HOP)


def keys_in(client: Client) -> list[str]:
    """Each new one is costly to mask, and those of a known shape are masked already."""
    named = (*client.request.headers.items(), *client.request.query.items())
    keys = {n: value for n, value in named if is_credential_name(n) and n.lower() != "cookie"}
    return [key for key in header_secrets(keys) if not SHAPED_KEY.fullmatch(key)]


async def chunks(api: Api, response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    size = 0
    while chunk := await response.content.readany():
        if (size := size + len(chunk)) > MAX_REPLY:
            raise failure(api, 502, f"The reply ran past {MAX_REPLY >> 20} MiB.", "malformed")
        yield chunk


async def whole_answer(api: Api, response: aiohttp.ClientResponse) -> RawAnswer:
    body = b"".join([chunk async for chunk in chunks(api, response)])
    return RawAnswer(response.status, response.content_type, body, relayed(response.headers))
