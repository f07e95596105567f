"""Reading the messages in an HTTP response: one JSON body, or a stream of server-sent events."""

from collections.abc import AsyncIterator
from dataclasses import dataclass

import aiohttp

from sakshi.pipeline.formats import jsonrpc as rpc
from sakshi.pipeline.formats import sse


@dataclass
class ResumePoint:
    """Where to take a stream up again, and how soon."""

    last_event: str | None = None
    retry_s: float = 1.0


async def messages_in(
    response: aiohttp.ClientResponse, resume: ResumePoint
) -> AsyncIterator[bytes]:
    if response.content_type == sse.CONTENT_TYPE:
        async for name, data in events_in(response, resume):
            for message in messages_of(name, data):
                yield message
        return
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > rpc.MAX_MESSAGE:
            return
    for message in rpc.unpacked(bytes(body)):
        yield message


def messages_of(event: bytes, data: bytes) -> list[bytes]:
    return rpc.unpacked(data) if event in (b"", b"message") else []


async def events_in(
    response: aiohttp.ClientResponse, resume: ResumePoint
) -> AsyncIterator[tuple[bytes, bytes]]:
    """The name and data of each event that has data."""
    parser, event_id = sse.StreamParser(rpc.MAX_MESSAGE), resume.last_event
    async for chunk in response.content.iter_any():  # aiohttp's own lines have a short limit
        for item in parser.feed(chunk):
            if isinstance(item, sse.ServerEvent):
                resume.last_event = event_id
                if item.data:
                    yield item.name.strip(), item.data
            elif item.name == b"id":
                event_id = item.value.strip().decode(errors="replace")
            elif item.name == b"retry" and item.value.strip().isdigit():
                resume.retry_s = max(int(item.value.strip()[:9]) / 1000, 0.05)
