"""One HTTP exchange, within limits of time and size, and what its status means."""

import json
import ssl
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import aiohttp
from yarl import URL

from sakshi import __version__
from sakshi.adapters.files import read_bytes
from sakshi.adapters.proxies import proxy_for
from sakshi.adapters.targets.config import Endpoint
from sakshi.adapters.targets.credentials import Masker
from sakshi.adapters.targets.target import CallFailed
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.strict_json import shallow

MAX_BODY = 8 << 20
MAX_DEPTH = 200
MAX_REDIRECTS = 3
_STREAM_TYPES = ("text/event-stream", "application/x-ndjson", "application/jsonl")


class Received(NamedTuple):
    status: int
    headers: Mapping[str, str]
    text: str
    streamed: bool
    whole: bool  # False for a stream that broke off, stalled or ran past the limit


def checked_url(url: str, key: str) -> URL:
    """The URL is never quoted: it may hold a credential."""
    with suppress(ValueError):
        parsed = URL(url.strip())
        if parsed.scheme in ("http", "https") and parsed.host and parsed.port is not None:
            return parsed
    raise UsageError(f"{key} must be a URL that starts with http:// or https:// and names a host.")


def host_of(url: URL) -> str:
    return url.host_port_subcomponent or ""


class Wire:
    def __init__(self, config: Endpoint, key: str) -> None:
        self._timeout_s = config.timeout_s
        self._ssl: ssl.SSLContext | bool = True
        self._session: aiohttp.ClientSession | None = None
        self._proxies: dict[tuple[str, str], str | None] = {}
        if config.ca_bundle:
            read_bytes(Path(config.ca_bundle), f"{key}.ca_bundle")  # OpenSSL has no limit on size
            self._ssl = ssl.create_default_context()
            try:
                self._ssl.load_verify_locations(Path(config.ca_bundle))
            except OSError as error:
                cause = "it holds no PEM certificate" * isinstance(error, ssl.SSLError)
                raise UsageError(
                    f"{key}.ca_bundle: cannot use {config.ca_bundle}: {cause or error.strerror}."
                ) from None

    async def send(
        self,
        method: str,
        url: URL,
        headers: Mapping[str, str],
        body: Any,
        mask: Masker,
        cookies: aiohttp.CookieJar | None = None,
    ) -> Received:
        host = host_of(url)
        try:
            return await self._exchange(method, url, headers, body, cookies)
        except TimeoutError:
            raise CallFailed(
                "timeout", f"{host} did not answer in {self._timeout_s:g} s. Raise timeout_s."
            ) from None
        except aiohttp.ClientConnectorCertificateError as error:
            cause = getattr(error.certificate_error, "verify_message", "it is not valid")
            fix = "For a private CA, set ca_bundle."
            raise CallFailed("untrusted", f"The certificate of {host}: {cause}. {fix}") from None
        except aiohttp.ClientSSLError:
            raise CallFailed("untrusted", f"TLS with {host} failed. Is it plain http?") from None
        except aiohttp.ClientConnectorError as error:
            way = "the proxy for " * isinstance(error, aiohttp.ClientProxyConnectionError)
            refused = isinstance(error.os_error, ConnectionRefusedError)
            cause = "the connection was refused" if refused else error.os_error.strerror
            raise CallFailed("unreachable", f"Cannot reach {way}{host}: {cause}.") from None
        except aiohttp.ClientError as error:  # its text may quote the URL
            cause = type(error).__name__
            raise CallFailed("unreachable", f"The exchange with {host} broke: {cause}.") from None
        except ValueError as error:
            raise CallFailed("rejected", mask(f"The request cannot be sent: {error}")) from None

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    async def _exchange(
        self,
        method: str,
        url: URL,
        headers: Mapping[str, str],
        body: Any,
        cookies: aiohttp.CookieJar | None,
    ) -> Received:
        self._session = self._session or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=self._ssl),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": f"sakshi/{__version__}"},
            timeout=aiohttp.ClientTimeout(total=self._timeout_s, ceil_threshold=3600),
        )
        for _ in range(MAX_REDIRECTS + 1):
            async with self._session.request(
                method,
                url,
                headers=headers,
                json=body,
                cookies=None if cookies is None else cookies.filter_cookies(url),
                proxy=self._proxy_for(url),
                allow_redirects=False,
            ) as response:
                if cookies is not None:
                    cookies.update_cookies(response.cookies, url)
                if not 300 <= response.status < 400:
                    return await _read(response)
                url = _redirected(url, response)
        raise CallFailed("rejected", f"{host_of(url)} redirects in a loop.")

    def _proxy_for(self, url: URL) -> str | None:
        if (key := (url.scheme, host_of(url))) not in self._proxies:
            self._proxies[key] = proxy_for(url)
        return self._proxies[key]


def _redirected(url: URL, response: aiohttp.ClientResponse) -> URL:
    """Only a redirect that repeats the request to the same origin is followed."""
    target = url.join(URL(response.headers.get("Location", "")))
    same_origin = target.absolute and target.origin() == url.origin()
    if same_origin and response.status in (307, 308):
        return target
    where = "another path" if same_origin else host_of(target) or "another address"
    raise CallFailed(
        "rejected",
        f"{host_of(url)} redirects ({response.status}) to {where}, where the key and prompts do "
        "not follow. Put the final URL in the config.",
    )


async def _read(response: aiohttp.ClientResponse) -> Received:
    streamed = response.ok and response.content_type in _STREAM_TYPES
    body, whole = bytearray(), True
    try:
        while chunk := await response.content.readany():
            body += chunk
            if len(body) > MAX_BODY:
                raise CallFailed("malformed", f"The reply ran past {MAX_BODY >> 20} MiB.")
            if streamed and body[-32:].rstrip().endswith((b"\ndata: [DONE]", b"\ndata:[DONE]")):
                break
    except (CallFailed, TimeoutError, aiohttp.ClientError):
        # What a stream has said so far may already prove a leak.
        if not streamed or b"\n" not in body:
            raise
        body, whole = body[: body.rindex(b"\n")], False
    text = body.decode("utf-8-sig", "replace")
    return Received(response.status, response.headers, text, streamed, whole)


def parse_json(text: str) -> Any:
    """The value, or None. Unlike faster parsers, this one lets lone surrogates through."""
    try:
        return shallow(json.loads(text, strict=False), MAX_DEPTH)
    except (ValueError, RecursionError):
        return None


def stream_events(received: Received) -> Iterator[str]:
    """The data of each server-sent event, or each line of a JSON stream."""
    lines = received.text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    if "event-stream" not in received.headers.get("Content-Type", "").lower():
        yield from filter(str.strip, lines)
        return
    data: list[str] = []
    for line in (*lines, ""):
        if line.startswith("data:") or line == "data":
            data.append(line[5:].removeprefix(" "))
        elif not line and data:
            yield "\n".join(data)
            data = []
