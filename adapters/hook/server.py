"""The process that holds one session's run in memory, so that no hook call has to fold it.

It leaves when the session ends, when it is idle, and after a fault. It keeps nothing that the next
one cannot read from the store.
"""

import os
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from sakshi.adapters.hook.channel import HookReply, Request, failure, receive_request, send
from sakshi.pipeline.errors import UsageError

if TYPE_CHECKING:
    from sakshi.adapters.hook.session import Session

IDLE_S = 300
_TICK_S = 0.25


class Server:
    def __init__(self, listener: socket.socket, path: Path, idle_s: float = IDLE_S) -> None:
        self._listener, self._path, self._idle_s = listener, path, idle_s
        self._turn = threading.Condition()  # one event at a time, but for those that wait
        self._session: Session | None = None
        self._has_left, self._file = False, _identity(path)

    def serve(self) -> None:
        self._listener.settimeout(_TICK_S)
        threads: list[threading.Thread] = []
        busy_at = time.monotonic()
        while not self._has_left and time.monotonic() < busy_at + self._idle_s:
            with suppress(TimeoutError):
                connection = self._listener.accept()[0]
                threads.append(threading.Thread(target=self._talk, args=[connection], daemon=True))
                threads[-1].start()
                busy_at = time.monotonic()
            if threads := [each for each in threads if each.is_alive()]:
                busy_at = time.monotonic()
            if not self._has_socket():
                break
        with self._turn:
            self._leave()
        self._listener.close()
        if self._session:
            self._session.close_abandoned()

    def stop(self) -> None:
        self._idle_s = 0

    def _talk(self, connection: socket.socket) -> None:
        with connection, suppress(OSError):
            request = receive_request(connection)
            with self._turn:
                if not self._has_left:  # or else the client tries again, and starts another
                    send(connection, self._reply(request))

    def _reply(self, request: Request) -> HookReply:
        try:
            if self._session is None:
                from sakshi.adapters.hook.session import Session

                self._session = Session(request, self._turn)
            reply = self._session.handle(request)
        except Exception as error:
            if not (isinstance(error, UsageError) and self._session and self._session.is_open):
                self._leave()
            return failure(error)
        if not self._session.is_open:
            self._leave()
        return reply

    def _leave(self) -> None:
        """The run is let go first, since the next server starts once the socket has gone."""
        if not self._has_left:
            self._has_left = True
            with suppress(Exception):
                if self._session:
                    self._session.let_go()
            if self._has_socket():
                self._path.unlink(missing_ok=True)

    def _has_socket(self) -> bool:
        """If the file was removed, one of that name is now another server's."""
        return self._file is not None and _identity(self._path) == self._file


def _identity(path: Path) -> int | None:
    with suppress(OSError):
        return path.lstat().st_ino
    return None


def main() -> None:
    server = Server(socket.socket(fileno=os.dup(0)), Path(sys.argv[1]))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    signal.signal(signal.SIGTERM, lambda *_: server.stop())
    server.serve()


if __name__ == "__main__":
    main()
