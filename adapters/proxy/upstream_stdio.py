"""A server that the proxy starts, and speaks to over its standard input and output."""

import asyncio
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from sakshi.adapters.proxy.transports import Inbox
from sakshi.adapters.system.programs import signal_group
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.formats.jsonrpc import Json, dump, unpacked
from sakshi.pipeline.formats.lines import CHUNK, Lines

_GRACE_S = 0.75  # twice this must fit in the two seconds that clients give the proxy itself
_STOPPED = "The server has stopped."


class StdioUpstream(asyncio.SubprocessProtocol):
    _process: asyncio.SubprocessTransport
    _input: asyncio.WriteTransport
    _output: asyncio.ReadTransport

    def __init__(self, inbox: Inbox) -> None:
        self._inbox, self._lines, self._undrained = inbox, Lines(), 0
        self._writable = asyncio.Event()
        self._resuming: asyncio.Task[None] | None = None
        self._writable.set()

    @classmethod
    async def start(
        cls, command: Sequence[str], environment: Mapping[str, str], cwd: str | None, inbox: Inbox
    ) -> Self:
        """It leads a process group, so that whatever it starts in turn can be ended with it."""
        try:
            _, child = await asyncio.get_running_loop().subprocess_exec(
                lambda: cls(inbox),
                *command,
                stderr=None,
                env=environment,
                cwd=cwd,
                start_new_session=True,
            )
        except OSError as error:
            raise UsageError(f"Cannot start {Path(command[0]).name}: {error.strerror}.") from None
        return child

    def send(self, message: Json, definition: Json | None = None) -> None:
        if not self._input.is_closing():
            self._input.write(dump(message) + b"\n")

    async def drain(self) -> None:
        await self._writable.wait()

    async def close(self) -> None:
        leader = self._process.get_pid()
        if sys.platform == "win32":  # a tree can be found only while its root lives
            tree = ["taskkill", "/T", "/F", "/PID", str(leader)]
            await asyncio.to_thread(subprocess.run, tree, capture_output=True, check=False)
        self._input.close()
        await _until(self._has_exited)
        if sys.platform != "win32" and signal_group(leader, signal.SIGTERM):
            await _until(lambda: not signal_group(leader, 0))
            signal_group(leader, signal.SIGKILL)
        await _until(self._has_exited)
        self._process.close()

    def connection_made(self, transport: Any) -> None:
        self._process = transport
        self._input, self._output = map(transport.get_pipe_transport, (0, 1))

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        for line in self._lines.feed(data):
            for message in unpacked(line):
                self._inbox.from_server(message)
        self._undrained += len(data)
        if self._undrained >= CHUNK:
            self._undrained = 0
            self._output.pause_reading()
            self._resuming = asyncio.create_task(self._inbox.client_caught_up())
            self._resuming.add_done_callback(lambda _: self._output.resume_reading())

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        self._writable.set()
        if fd == 1:
            self.pipe_data_received(fd, b"\n")
            self._inbox.end(_STOPPED)
        else:  # it reads no more, so nothing more that is asked would be answered
            self.process_exited()

    def process_exited(self) -> None:
        """Its last replies may be on their way, but a grandchild can hold the pipe for ever."""
        asyncio.get_running_loop().call_later(_GRACE_S, self._inbox.end, _STOPPED)

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    def _has_exited(self) -> bool:
        return self._process.get_returncode() is not None


async def _until(done: Callable[[], bool]) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(_GRACE_S):
            while not done():
                await asyncio.sleep(0.01)
