"""A server on the HTTP+SSE transport of 2024: one stream of its messages, and a URL for ours."""

import asyncio
from contextlib import suppress

from yarl import URL

from sakshi.adapters.proxy.http_messages import ResumePoint, events_in, messages_of
from sakshi.adapters.proxy.http_requests import BROKEN, HttpRequests, why_broken
from sakshi.adapters.proxy.transports import Inbox
from sakshi.adapters.targets.http_client import within_origin
from sakshi.pipeline.formats import jsonrpc as rpc
from sakshi.pipeline.formats import sse
from sakshi.pipeline.formats.jsonrpc import Json


class SseSession:
    def __init__(self, http: HttpRequests, inbox: Inbox) -> None:
        self._http, self._inbox = http, inbox
        self.endpoint = asyncio.Future[URL | None]()  # None if it is no such server

    async def follow(self) -> None:
        with suppress(*BROKEN):
            async with self._http.ask("GET", {"accept": sse.CONTENT_TYPE}) as response:
                if response.content_type == sse.CONTENT_TYPE:
                    async for name, data in events_in(response, ResumePoint()):
                        self._take(name, data, response.url)
                        await self._inbox.client_caught_up()
        if self.endpoint.done():
            self._inbox.end("The server has ended the session.")
        else:
            self.endpoint.set_result(None)

    def _take(self, name: bytes, data: bytes, url: URL) -> None:
        if self.endpoint.done():
            for message in messages_of(name, data):
                self._inbox.from_server(message)
        elif name == b"endpoint" and (endpoint := within_origin(url, data.decode().strip())):
            self.endpoint.set_result(endpoint)
        else:
            raise ValueError

    async def post(self, message: Json, key: str | None) -> None:
        headers, url = {"content-type": "application/json"}, self.endpoint.result()
        try:
            async with self._http.ask("POST", headers, url, data=rpc.dump(message)) as response:
                if response.status < 300:
                    return
                why, sent = f"The server answered HTTP {response.status}.", True
        except BROKEN as error:
            why, sent = why_broken(error)
        if key is not None:
            self._inbox.lost(key, why, sent=sent)
