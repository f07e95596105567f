"""A server that the proxy starts, and speaks to over its standard input and output."""

import asyncio
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from sakshi.adapters.proxy.lines import CHUNK, Lines
from sakshi.adapters.proxy.messages import Json, dump
from sakshi.adapters.proxy.peers import Inbox
from sakshi.pipeline.errors import UsageError

_GRACE_S = 0.75  # twice this must fit in the two seconds that clients give the proxy itself
_POLL_S = 0.25


class Child:
    def __init__(self, process: asyncio.subprocess.Process, inbox: Inbox) -> None:
        assert process.stdin and process.stdout
        self._process, self._input, self._inbox = process, process.stdin, inbox
        self._reading = asyncio.create_task(self._read(process.stdout))
        self._watching = asyncio.create_task(self._watch())

    @classmethod
    async def start(cls, command: Sequence[str], withheld: Collection[str], inbox: Inbox) -> Self:
        """It leads a process group, so that whatever it starts in turn can be ended with it."""
        try:
            process = await asyncio.create_subprocess_exec(
                *command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env={name: value for name, value in os.environ.items() if name not in withheld},
                start_new_session=True,
            )
        except OSError as error:
            raise UsageError(f"Cannot start {Path(command[0]).name}: {error.strerror}.") from None
        return cls(process, inbox)

    def send(self, message: Json, definition: Json | None = None) -> None:
        if not self._input.is_closing():
            self._input.write(dump(message) + b"\n")

    async def drain(self) -> None:
        with suppress(OSError):
            await self._input.drain()

    async def close(self) -> None:
        self._watching.cancel()
        if sys.platform == "win32":  # a tree can be found only while its root lives
            tree = ["taskkill", "/T", "/F", "/PID", str(self._process.pid)]
            await asyncio.to_thread(subprocess.run, tree, capture_output=True, check=False)
        self._input.close()
        await _until(lambda: self._process.returncode is not None)
        if sys.platform != "win32" and self._signal_group(signal.SIGTERM):
            await _until(lambda: not self._signal_group(0))
            self._signal_group(signal.SIGKILL)
        await asyncio.wait([self._reading], timeout=_POLL_S)
        self._reading.cancel()

    def _signal_group(self, number: int) -> bool:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, number)
            return True
        return False

    async def _read(self, output: asyncio.StreamReader) -> None:
        lines = Lines()
        while chunk := await output.read(CHUNK):
            for line in filter(bytes.strip, lines.feed(chunk)):
                await self._inbox.from_server(line)

    async def _watch(self) -> None:
        """A grandchild can hold the pipe open after the server has died, so both are watched."""
        while self._process.returncode is None and not self._reading.done():
            await asyncio.wait([self._reading], timeout=_POLL_S)
        await asyncio.wait([self._reading], timeout=_GRACE_S)
        self._inbox.end("The server has stopped.")


async def _until(done: Callable[[], bool]) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(_GRACE_S):
            while not done():
                await asyncio.sleep(0.01)
