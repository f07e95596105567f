"""Appending to one chain in a store: each event goes through `step`, and each commit is signed."""

import os
import threading
from collections.abc import Collection

from nacl.signing import SigningKey

from sakshi import __version__
from sakshi.adapters.clock import now
from sakshi.pipeline.errors import EvidenceError
from sakshi.pipeline.events import LAYOUTS, Event, RunOpened, to_entry
from sakshi.pipeline.examine import Watcher, head_of
from sakshi.pipeline.replay import Life, Problem, Run, life_of, step
from sakshi.pipeline.store.checks import Violation
from sakshi.pipeline.store.codec import opaque
from sakshi.pipeline.store.merkle import CACHED_EVERY
from sakshi.pipeline.store.protocol import Commit, Store
from sakshi.pipeline.store.record import Entry
from sakshi.pipeline.store.seal import sign

START = Run()


def opening(kind: str, name: str, store: bytes | None, program: bytes | None = None) -> RunOpened:
    return RunOpened(os.urandom(16), store, kind, f"sakshi {__version__}", program, opaque(name))


class Writer:
    """`run` is the state with every appended event, committed or not. Threads may share a writer.

    Content fields named in `unkept` are checked as the event is appended, and then dropped.
    The opening event always keeps its own, the run's name.
    """

    def __init__(
        self, store: Store, key: SigningKey, run: Run = START, unkept: Collection[str] = ()
    ) -> None:
        self.store, self.key, self.run, self.unkept = store, key, run, unkept
        self.watch: Watcher | None = None  # sees each state, as a watcher of `examine` would
        self.lock = threading.RLock()  # hold it to decide from `run` and append in one move
        self._committing = threading.Lock()
        self._pending: list[Entry] = []
        self._peaks: list[tuple[int, bytes]] = []
        self._stored, self._synced = run.chain.size, 0

    @property
    def life(self) -> Life:
        return life_of(self.run)

    def append(self, event: Event, time: int | None = None) -> int:
        """Add an event, if `step` accepts it, and return its position."""
        with self.lock:
            chain = self.run.chain
            entry = to_entry(event, chain, time or now(), os.urandom)
            try:
                run = step(self.run, entry)
                problem = run.halted
            except Violation as violation:
                problem = Problem.of(violation, chain.size)
            if problem:
                raise EvidenceError(f"A {event.KIND} event was refused. {problem}")
            if self.unkept and chain.size:
                entry = self._without_unkept(event, entry)
            self.run = run
            self._pending.append(entry)
            if run.chain.size % CACHED_EVERY == 0:
                self._peaks.append((run.chain.size, run.chain.peaks[-1]))
            if self.watch:
                self.watch(run)
            return chain.size

    def try_commit(self, name: bytes, *, sync: bool) -> bool:
        """Store what is pending under `name`. False if another process got there first.

        Threads that queue here find their events already taken by the one ahead, so they share it.
        """
        needed = self.run.chain.size
        with self._committing:
            if needed <= (self._synced if sync else self._stored):
                return True
            with self.lock:
                run, entries, peaks = self.run, self._pending[:], self._peaks[:]
            commit = Commit(self._stored, entries, sign(head_of(run), self.key), peaks)
            if not self.store.append(name, commit, sync=sync):
                return False
            with self.lock:
                del self._pending[: len(entries)], self._peaks[: len(peaks)]
                self._stored = run.chain.size
                self._synced = self._stored if sync else self._synced
            return True

    def _without_unkept(self, event: Event, entry: Entry) -> Entry:
        fields = zip(LAYOUTS[event.KIND].content, entry.openings, strict=True)
        return Entry(entry.record, tuple(None if name in self.unkept else o for name, o in fields))
