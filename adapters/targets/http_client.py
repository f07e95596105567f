"""One HTTP exchange, within limits of time and size."""

import asyncio
import re
import ssl
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from http.cookies import Morsel
from itertools import filterfalse
from pathlib import Path
from typing import Any, NamedTuple

import aiohttp
from yarl import URL

from sakshi import __version__
from sakshi.adapters.system.files import read_bytes
from sakshi.adapters.system.http_proxy import proxy_for
from sakshi.adapters.system.masking import Masker
from sakshi.adapters.targets.config import Endpoint
from sakshi.adapters.targets.envelope import Seen, envelope_of, seen_in
from sakshi.adapters.targets.http_body import ACCEPTED, MAX_BODY, BodyReader
from sakshi.adapters.targets.stopping import interruptible
from sakshi.adapters.targets.target import CallFailed
from sakshi.adapters.targets.wire import Tap, TappedConnector
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.events.model import Fault
from sakshi.pipeline.formats import sse
from sakshi.pipeline.formats.responses.charsets import inflated, text_of
from sakshi.pipeline.formats.responses.fields import Fields
from sakshi.pipeline.formats.responses.framing import Body, read_body

# These lines can hold no secret, and their numbers would match a part of one by chance.
_ROUTINE = re.compile(
    r"200 OK|Date: [A-Z][a-z]{2}, \d\d [A-Z][a-z]{2} \d{4} \d\d:\d\d:\d\d GMT|Content-Length: \d+"
    r"|Content-Type: (?:application/json|text/event-stream|text/plain)(?:; ?charset=utf-8)?",
    re.IGNORECASE,
)
_HEADERS = {
    "User-Agent": f"sakshi/{__version__}",
    "Cache-Control": "no-cache",
    "Accept-Encoding": ACCEPTED,
}
MAX_REDIRECTS = 3
# How long a stream that has said [DONE] may stay silent before we hang up, if the server leaves
# its streams open: at first, and while none has sent any more.
PATIENCE_S, LINGER_S = 5, 1
_CACHE_HEADER = re.compile(  # but not that of a cache which holds no replies
    r"(?i)^(?!.*\b(?:prompt|prefix|kv|auth|token|session|embeddings?)-cache)"
    r".*\bcached?(?:-status|-hit)?$"
)
_CACHE_HIT = re.compile(r"(?i)(?:\b|_)(?:hit|true|stale|updating)\b")
_TRAILERS = "trailers and 1xx responses"


class Received(NamedTuple):
    status: int
    headers: Mapping[str, str]
    text: str
    seen: tuple[Seen, ...] = ()  # its headers, and all of each redirect that led to it
    broke: CallFailed | None = None  # why the body stops short, if it does

    def body(self) -> Body:
        return read_body(self.text, self.headers.get("Content-Type", ""))

    def headers_and_trailers(self) -> list[tuple[str, str]]:
        lines = (line for at, text in self.seen if at == _TRAILERS for line in text.splitlines())
        trailers = (line.partition(":")[::2] for line in lines)
        return [*self.headers.items(), *((name, value.strip()) for name, value in trailers)]

    def check_fresh(self, mask: Masker) -> None:
        """A cache may answer with what the model said to another prompt, or before it went down."""
        for name in filter(_CACHE_HEADER.search, self.headers):
            if _CACHE_HIT.search(self.headers[name]):
                detail = f"A cache gave the answer, says {mask(name)}. Turn it off for the scan."
                raise CallFailed("rejected", detail, envelope=envelope_of(self.everything(), mask))

    def everything(self) -> Iterator[Seen]:
        """All of it, for an answer that holds no reply."""
        body = self.body()
        yield from self.seen
        yield from seen_in(body, Fields(body.events))


def checked_url(url: str, key: str) -> URL:
    """The URL is never quoted: it may hold a credential."""
    with suppress(ValueError):
        parsed = URL(url.strip())
        if parsed.scheme in ("http", "https") and parsed.host and parsed.port is not None:
            return parsed
    raise UsageError(f"{key} must be a URL that starts with http:// or https:// and names a host.")


def host_of(url: URL) -> str:
    return url.host_port_subcomponent or ""


def network_fault(error: aiohttp.ClientError, host: str, for_a_ca: str) -> tuple[Fault, str]:
    """The error's own text is not used, since it may quote the URL."""
    match error:
        case aiohttp.ClientConnectorCertificateError():
            cause = getattr(error.certificate_error, "verify_message", "it is not valid")
            return "untrusted", f"The certificate of {host}: {cause}. For a private CA, {for_a_ca}."
        case aiohttp.ClientSSLError():
            return "untrusted", f"TLS with {host} failed. Is it plain http?"
        case aiohttp.ClientConnectorError():
            way = "the proxy for " * isinstance(error, aiohttp.ClientProxyConnectionError)
            refused = isinstance(error.os_error, ConnectionRefusedError)
            cause = "the connection was refused" if refused else error.os_error.strerror
            return "unreachable", f"Cannot reach {way}{host}: {cause}."
    return "unreachable", f"The exchange with {host} broke: {type(error).__name__}."


class ClosingResponse(aiohttp.ClientResponse):
    """llama.cpp hangs up after a stream, though it says keep-alive. TLS is too costly to redo."""

    async def start(self, connection: aiohttp.connector.Connection) -> aiohttp.ClientResponse:
        protocol = connection.protocol
        await super().start(connection)
        is_plain_stream = self.content_type == sse.CONTENT_TYPE and self.url.scheme == "http"
        if protocol is not None and is_plain_stream:  # it is false while its queue is empty
            if self.connection:
                protocol.force_close()
            else:  # all of it came at once, so the connection is already back in the pool
                protocol.close()
        return self


class HttpClient:
    def __init__(self, config: Endpoint, key: str) -> None:
        self._timeout_s = config.timeout_s
        self._ssl: ssl.SSLContext | bool = True
        self._session: aiohttp.ClientSession | None = None
        self._linger_s = PATIENCE_S
        self._ends_streams: bool | None = None  # as its first stream with [DONE] showed
        self._goes_on = False  # whether any stream has sent more after that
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
        """`body` is bytes, or a value to send as JSON. Only a 307 or a 308 is followed."""
        seen: list[Seen] = []
        try:
            with interruptible():
                return await self._exchange(method, url, headers, body, cookies, seen)
        except (CallFailed, TimeoutError, aiohttp.ClientError, ValueError) as error:
            if isinstance(error, aiohttp.ClientResponseError):  # it quotes what was not HTTP
                seen.append(("answer", error.message))
            failure = self._failure(error, host_of(url))
            detail, envelope = mask(failure.detail), envelope_of(seen, mask)
            raise CallFailed(failure.fault, detail, envelope=envelope) from None

    def _failure(self, error: Exception, host: str) -> CallFailed:
        match error:
            case CallFailed():
                return error
            case TimeoutError():
                late = f"{host} did not answer in {self._timeout_s:g} s. Raise timeout_s."
                return CallFailed("timeout", late)
            case aiohttp.ClientError():
                return CallFailed(*network_fault(error, host, "set ca_bundle"))
        return CallFailed("rejected", f"The request cannot be sent: {error}")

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
        seen: list[Seen],
    ) -> Received:
        self._session = self._session or aiohttp.ClientSession(
            connector=TappedConnector(limit=0, ssl=self._ssl),
            cookie_jar=aiohttp.DummyCookieJar(),
            response_class=ClosingResponse,
            headers=_HEADERS,
            auto_decompress=False,
            timeout=aiohttp.ClientTimeout(total=self._timeout_s, ceil_threshold=3600),
        )
        for _ in range(MAX_REDIRECTS + 1):
            tap = Tap()
            async with self._session.request(
                method,
                url,
                headers=headers,
                data=body if isinstance(body, bytes) else None,
                json=None if isinstance(body, bytes) else body,
                cookies=None if cookies is None else cookies.filter_cookies(url),
                proxy=self._proxy_for(url),
                allow_redirects=False,
            ) as response:
                if cookies is not None:
                    cookies.update_cookies(response.cookies, url)
                received = await self._read(response, tap)
                if (
                    (broke := received.broke)
                    and broke.fault == "interrupted"
                    and received.status >= 300
                ):
                    seen += received.everything()
                    raise broke  # so that no other request follows
                moved = redirect_within(url, received)
                if moved is None or received.status not in (307, 308):
                    return received._replace(seen=(*seen, *received.seen))
                seen += ((f"redirect's {place}", text) for place, text in received.everything())
                url = moved
        raise CallFailed("rejected", f"{host_of(url)} redirects in a loop.")

    async def _read(self, response: aiohttp.ClientResponse, tap: Tap) -> Received:
        """What came before a body broke off is kept: it may already prove a leak."""
        body, broke = BodyReader(response), None
        try:
            with interruptible():
                while await body.read():
                    if body.says_done:
                        await self._read_the_rest(body)
                        break
        except (CallFailed, TimeoutError, aiohttp.ClientError) as error:
            broke = self._failure(error, host_of(response.url))
        content_type = response.headers.get("Content-Type", "")
        text = text_of(inflated(bytes(body.data), MAX_BODY), content_type)
        named = [*response.headers.items(), *rejoined(response.cookies.values())]
        lines = (f"{name}: {value}" for name, value in named)
        head = "\n".join(
            filterfalse(_ROUTINE.fullmatch, [f"{response.status} {response.reason}", *lines])
        )
        extra = tap.discarded(chunked="Transfer-Encoding" in response.headers)
        seen = ("headers", head), (_TRAILERS, extra)
        return Received(response.status, response.headers, text, seen, broke)

    async def _read_the_rest(self, body: BodyReader) -> None:
        """A secret may follow [DONE]. So a server that ends its streams must end this one too."""
        size, is_strict, has_ended = len(body.data), self._ends_streams, False
        with suppress(*(() if is_strict else (TimeoutError, aiohttp.ClientError))):
            while not has_ended:
                async with asyncio.timeout(None if is_strict else self._linger_s):
                    has_ended = not await body.read()
        if self._ends_streams is None:
            self._ends_streams = has_ended
        if body.data[size:].strip():
            self._linger_s, self._goes_on = PATIENCE_S, True
        elif not (has_ended or self._goes_on):
            self._linger_s = LINGER_S

    def _proxy_for(self, url: URL) -> str | None:
        if (key := (url.scheme, host_of(url))) not in self._proxies:
            self._proxies[key] = proxy_for(url)
        return self._proxies[key]


def rejoined(cookies: Iterable[Morsel[str]]) -> list[Seen]:
    """A session that is too large for one cookie is split over `name.0`, `name.1` and so on."""
    chunks: dict[str, list[str]] = {}
    for cookie in cookies:
        chunks.setdefault(cookie.key.rstrip("0123456789").rstrip("._-"), []).append(cookie.value)
    return [(name, "".join(values)) for name, values in chunks.items() if len(values) > 1]


def redirect_within(url: URL, received: Received) -> URL | None:
    location = received.headers.get("Location") if 300 <= received.status < 400 else None
    return within_origin(url, location)


def within_origin(url: URL, location: str | None, *, or_https: bool = False) -> URL | None:
    """Where `location` leads from `url`, unless that is another origin, where no key may follow."""
    with suppress(ValueError):
        if location and (moved := url.join(URL(location))).host == url.host:
            old, new = (url.scheme, url.port), (moved.scheme, moved.port)
            if old == new or (or_https and (old, new) == (("http", 80), ("https", 443))):
                return moved
    return None
