"""The socket between a hook call and its session's server, which is started on demand.

A client sends one request, and the server sends one reply. The socket is in a folder of the home
that only its owner can enter.
"""

import json
import os
import socket
import sys
from contextlib import chdir, suppress
from hashlib import sha256
from pathlib import Path
from typing import Literal, NamedTuple

from sakshi.adapters.system.home import home_folder
from sakshi.pipeline.errors import SakshiError, UsageError
from sakshi.pipeline.formats.hooks import HookEvent

_TRIES = 3  # a server may be leaving just as a call comes


class Request(NamedTuple):
    host: str
    policy: str
    watch: bool
    project: str
    wait_s: int
    event: HookEvent

    @property
    def session_name(self) -> str:
        """Two hooks with different policies or stores each keep their own record of a session."""
        store = os.environ.get("SAKSHI_STORE", "")
        parts = [self.host, self.event.session, self.policy, self.watch, store]
        return sha256(json.dumps(parts).encode()).hexdigest()[:32]


class HookReply(NamedTuple):
    decision: Literal["pass", "deny", "ask"]
    reason: str = ""


PASS = HookReply("pass")


def failure(error: BaseException) -> HookReply:
    cause = str(error) if isinstance(error, SakshiError) else f"{type(error).__name__}: {error}."
    return HookReply("deny", f"sakshi's hook failed, so it allows nothing. Tell the user. {cause}")


def sessions_folder() -> Path:
    return home_folder().absolute() / "hooks"


def send(connection: socket.socket, message: Request | HookReply) -> None:
    connection.sendall(json.dumps(message).encode() + b"\n")


def receive_request(connection: socket.socket) -> Request:
    host, policy, watch, project, wait_s, event = json.loads(_line(connection))
    return Request(host, policy, watch, project, wait_s, HookEvent(*event))


def exchange(request: Request) -> HookReply:
    for _ in range(_TRIES):
        with _connected(f"{request.session_name}.sock") as connection, suppress(ConnectionError):
            send(connection, request)
            return HookReply(*json.loads(_line(connection)))
    raise SakshiError("The session's server stops without an answer. Check that sakshi is whole.")


def _line(connection: socket.socket) -> bytes:
    with connection.makefile("rb") as stream:
        if not (line := stream.readline()).endswith(b"\n"):
            raise ConnectionResetError
    return line


def _connected(name: str) -> socket.socket:
    if sys.platform == "win32":
        raise UsageError("It needs Linux, macOS or WSL.")
    import fcntl

    folder = sessions_folder()
    for each in (folder.parent, folder):
        each.mkdir(mode=0o700, parents=True, exist_ok=True)
    if (found := folder.stat()).st_uid != os.getuid() or found.st_mode & 0o077:
        raise UsageError(f"Other users can enter {folder}. Make it yours, with mode 700.")

    def connect() -> socket.socket | None:
        connection = socket.socket(socket.AF_UNIX)
        try:
            with chdir(folder):  # a socket's whole path may have only about 100 bytes
                connection.connect(name)
        except (FileNotFoundError, ConnectionRefusedError):
            connection.close()
            return None
        return connection

    if connection := connect():
        return connection
    with (folder / "start.lock").open("ab") as lock, socket.socket(socket.AF_UNIX) as listener:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if connection := connect():
            return connection
        # It listens before its server exists, so calls queue there and nobody has to poll.
        with chdir(folder):
            Path(name).unlink(missing_ok=True)
            listener.bind(name)
        listener.listen(socket.SOMAXCONN)
        connection = connect()
        assert connection
        _start_server(listener, folder / name)
        return connection


def _start_server(listener: socket.socket, path: Path) -> None:
    import subprocess

    # -P keeps the project's own files from being imported.
    command = [sys.executable, "-P", "-m", "sakshi.adapters.hook.server", str(path)]
    nowhere = subprocess.DEVNULL  # a host waits until its hook's output is closed
    subprocess.Popen(
        command, stdin=listener.fileno(), stdout=nowhere, stderr=nowhere, start_new_session=True
    )
