"""The connections behind an HTTP endpoint.

A client that shakes hands gets a server to itself. Clients of the 2026 protocol have no session,
so those with one token share one, which is started again if it stops. A session is found only with
the token's name that started it.
"""

import asyncio
import os
from typing import NamedTuple

from sakshi.adapters.proxy.relay import Relay, RelayFor
from sakshi.adapters.proxy.streams import Streams
from sakshi.adapters.proxy.transports import Connect
from sakshi.adapters.system.terminal import note
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.formats.jsonrpc import INTERNAL, Refused

MAX_SESSIONS = 64
IDLE_S = 1800
_SHARED = ""


class HttpSession(NamedTuple):
    id: str
    relay: Relay
    streams: Streams


class HttpSessions:
    def __init__(self, relay_for: RelayFor, connect: Connect) -> None:
        self._relay_for, self._connect = relay_for, connect
        self._live: dict[tuple[str, str], HttpSession] = {}  # by client and id
        self._tending: set[asyncio.Task[None]] = set()
        self._starting, self._closed = asyncio.Lock(), False

    def find(self, client: str, session_id: str) -> HttpSession | None:
        session = self._live.get((client, session_id))
        return None if session is None or session.relay.ended.done() else session

    async def start(self, client: str, *, shared: bool) -> HttpSession:
        session_id = _SHARED if shared else os.urandom(16).hex()
        async with self._starting:
            if session := self.find(client, session_id):
                return session
            if self._closed or (not shared and not self._make_room()):
                raise Refused(INTERNAL, "The proxy can take no more sessions.")
            streams = Streams(shared=shared)
            session = HttpSession(session_id, self._relay_for(streams, client), streams)
            try:
                await session.relay.open(self._connect)
            except UsageError as error:
                note(f"sakshi: {error}")
                raise Refused(INTERNAL, "The proxy cannot start the server.") from None
            self._live[client, session_id] = session
            self._tending.add(task := asyncio.create_task(self._close_when_idle(session)))
            task.add_done_callback(self._tending.discard)
            return session

    def _make_room(self) -> bool:
        """Many clients never end their sessions, so the one idle for longest gives way."""
        live = [s for s in self._live.values() if s.id != _SHARED and not s.relay.ended.done()]
        if len(live) < MAX_SESSIONS:
            return True
        idle = [s for s in live if s.streams.idle_s and not s.relay.busy]
        if idle:
            max(idle, key=lambda s: s.streams.idle_s).relay.end("Another session needed its place.")
        return bool(idle)

    async def close(self) -> None:
        async with self._starting:
            self._closed = True
        for session in self._live.values():
            session.relay.end("The proxy is stopping.")
        await asyncio.gather(*self._tending)

    async def _close_when_idle(self, session: HttpSession) -> None:
        _, relay, streams = session
        while not relay.ended.done() and (streams.idle_s < IDLE_S or relay.has_working_tasks):
            await asyncio.wait([relay.ended], timeout=IDLE_S / 10)
        if self._live.get((relay.name, session.id)) is session:
            del self._live[relay.name, session.id]
        streams.deliver(b"", None, True)
        await relay.close("The session was idle for too long.")
