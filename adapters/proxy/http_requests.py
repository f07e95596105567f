"""HTTP requests to one server. Its headers and its OAuth token go to no other origin."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
from yarl import URL

from sakshi.adapters.proxy.bearer import Bearer, UnauthorizedError
from sakshi.adapters.serving.notes import note_once
from sakshi.adapters.system.http_proxy import proxy_for
from sakshi.adapters.targets.http_client import within_origin
from sakshi.pipeline.formats import sse

BROKEN = (aiohttp.ClientError, TimeoutError, ValueError, UnauthorizedError)
_MAX_REDIRECTS = 5


def why_broken(error: Exception) -> tuple[str, bool]:
    """What to say, as the error's text may quote the URL, and whether the request may have run."""
    if isinstance(error, UnauthorizedError):
        note_once(f"sakshi: {error}")
        return str(error), False
    why = f"The exchange with the server broke: {type(error).__name__}."
    return why, not isinstance(error, aiohttp.ClientConnectorError)


class HttpRequests:
    def __init__(self, url: URL, headers: Mapping[str, str], bearer: Bearer | None) -> None:
        self._url, self._bearer = url, bearer
        self._http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            headers={"accept": f"application/json, {sse.CONTENT_TYPE}", **headers},
            timeout=aiohttp.ClientTimeout(sock_connect=30),
            proxy=proxy_for(url),
        )

    async def close(self) -> None:
        await self._http.close()

    @asynccontextmanager
    async def ask(
        self, verb: str, headers: Mapping[str, str], url: URL | None = None, **options: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """A request that is refused for its token has not run, so it is sent once more."""
        bearer, url = self._bearer, _with_login(url, self._url) if url else self._url
        token = await bearer.token() if bearer else None
        for is_last in (False, True):
            sent = {**headers, "authorization": f"Bearer {token}"} if token else headers
            async with self._within_origin(verb, url, sent, options) as response:
                challenge = ", ".join(response.headers.getall("www-authenticate", ()))
                refused = response.status in (401, 403) and (token or challenge) and not is_last
                if (
                    bearer
                    and refused
                    and (token := await bearer.replacement(token, response.status, challenge))
                ):
                    continue
                yield response
                return

    @asynccontextmanager
    async def _within_origin(
        self, verb: str, url: URL, headers: Mapping[str, str], options: dict[str, Any]
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        options = options | {"headers": headers, "allow_redirects": False}
        for left in range(_MAX_REDIRECTS, -1, -1):
            async with self._http.request(verb, url, **options) as response:
                if not left or (moved := _redirected(url, response)) is None:
                    yield response
                    return
                url = moved


def _redirected(url: URL, response: aiohttp.ClientResponse) -> URL | None:
    """Credentials and calls stay within the origin, and a POST is never turned into a GET."""
    statuses = (301, 302, 303, 307, 308) if response.method == "GET" else (307, 308)
    location = response.headers.get("location") if response.status in statuses else None
    moved = within_origin(url, location, or_https=True)
    return moved and _with_login(moved, url)


def _with_login(url: URL, of: URL) -> URL:
    return url.with_user(of.user).with_password(of.password)
