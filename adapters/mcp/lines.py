"""A client's lines, within a limit. The SDK's own reader would hold a line of any length."""

import asyncio
import sys
from collections.abc import AsyncIterator, Awaitable, Callable

import mcp_types as types

from sakshi.adapters.proxy.lines import CHUNK
from sakshi.adapters.proxy.messages import INVALID_REQUEST, is_id, read_server, value_of

MAX_LINE = 8 << 20


async def lines(refuse: Callable[[types.JSONRPCError], Awaitable[None]]) -> AsyncIterator[str]:
    while line := await asyncio.to_thread(sys.stdin.buffer.readline, MAX_LINE + 1):
        if len(line) <= MAX_LINE or line.endswith(b"\n"):
            yield line.decode(errors="replace")
        else:
            await refuse(_refusal(line[:CHUNK] + await asyncio.to_thread(_end_of, line[-CHUNK:])))


def _end_of(end: bytes) -> bytes:
    while not end.endswith(b"\n") and (more := sys.stdin.buffer.readline(CHUNK)):
        end = (end + more)[-CHUNK:]
    return end


def _refusal(ends: bytes) -> types.JSONRPCError:
    """A request's id is at one of its ends, and its sender waits for a reply to that id."""
    request_id = value_of(read_server(ends)[0], "id")
    text = f"The message is over {MAX_LINE >> 20} MiB. Nothing was stored."
    return types.JSONRPCError(
        jsonrpc="2.0",
        id=request_id if is_id(request_id) else None,
        error=types.ErrorData(code=INVALID_REQUEST, message=text),
    )
