"""Serving one client over standard input and output.

Threads do the reading and writing: an event loop cannot wait on these streams on every system.
"""

import asyncio
import os
import queue
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress

from sakshi.adapters.cli.output import note
from sakshi.adapters.proxy.lines import CHUNK, Lines
from sakshi.adapters.proxy.messages import Refused, read_client
from sakshi.adapters.proxy.peers import Client, Connect
from sakshi.adapters.proxy.relay import Relay

SERVER_STOPPED = 1
_LAST_REPLIES_S = 5
_MAX_BACKLOG = 1 << 20


class _Output:
    def __init__(self, on_broken: Callable[[], object]) -> None:
        self._queue, self._on_broken = queue.SimpleQueue[bytes](), on_broken
        self._queued = self._written = 0
        threading.Thread(target=self._write, daemon=True).start()

    def deliver(self, data: bytes, about: str | None, final: bool) -> None:
        if data:
            self._queued += len(data) + 1
            self._queue.put(data + b"\n")

    async def drain(self, backlog: int = _MAX_BACKLOG) -> None:
        while self._queued - self._written > backlog:
            await asyncio.sleep(0.002)

    def _write(self) -> None:
        while True:
            rest = memoryview(data := self._queue.get())
            try:
                while rest:
                    rest = rest[os.write(1, rest) :]
            except OSError:
                self._on_broken()
            self._written += len(data)


async def serve_stdio(
    relay_for: Callable[[Client], Relay], connect: Connect, stop: asyncio.Event
) -> int:
    loop = asyncio.get_running_loop()
    output = _Output(lambda: loop.call_soon_threadsafe(stop.set))
    relay, lines = relay_for(output), Lines()

    async def take(chunk: bytes) -> None:
        for line in filter(bytes.strip, lines.feed(chunk)):
            try:
                relay.from_client(read_client(line))
            except Refused as refusal:
                output.deliver(refusal.reply(), None, False)
        await relay.drain()
        await output.drain()

    async def finish() -> None:
        """A script may close its end as soon as it has asked, and still read the answers."""
        await take(b"\n")
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_REPLIES_S):
                while relay.busy:
                    await asyncio.sleep(0.01)
        stop.set()

    def read() -> None:
        # What arrives during one sync is read as one chunk, and shares the next.
        with suppress(CancelledError):
            try:
                while chunk := os.read(0, CHUNK):
                    asyncio.run_coroutine_threadsafe(take(chunk), loop).result()
            finally:
                if not relay.ended.done():
                    asyncio.run_coroutine_threadsafe(finish(), loop)

    await relay.open(connect)
    threading.Thread(target=read, daemon=True).start()
    relay.ended.add_done_callback(lambda _: stop.set())
    await stop.wait()
    if died := relay.ended.done():
        note(f"sakshi: {relay.ended.result()}")
    await relay.close("The proxy is stopping.")
    with suppress(TimeoutError):
        await asyncio.wait_for(output.drain(0), _LAST_REPLIES_S)
    return SERVER_STOPPED if died else 0
