"""Appending to one chain in a store: each event goes through `step`, and each commit is signed."""

import os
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
from sakshi.pipeline.store.protocol import Store
from sakshi.pipeline.store.record import Entry
from sakshi.pipeline.store.seal import sign

START = Run()


def opening(kind: str, name: str, store: bytes | None) -> RunOpened:
    return RunOpened(os.urandom(16), store, kind, f"sakshi {__version__}", None, opaque(name))


class Writer:
    """`run` is the state with every appended event, committed or not.

    Content fields named in `unkept` are checked as the event is appended, and then dropped.
    """

    def __init__(
        self, store: Store, key: SigningKey, run: Run = START, unkept: Collection[str] = ()
    ) -> None:
        self.store, self.key, self.run, self.unkept = store, key, run, unkept
        self.watch: Watcher | None = None  # sees each state, as a watcher of `examine` would
        self._pending: list[Entry] = []

    @property
    def life(self) -> Life:
        return life_of(self.run)

    def append(self, event: Event) -> int:
        """Add an event, if `step` accepts it, and return its position."""
        position = self.run.chain.size
        entry = to_entry(event, self.run.chain, now(), os.urandom)
        try:
            run = step(self.run, entry)
            problem = run.halted
        except Violation as violation:
            problem = Problem.of(violation, position)
        if problem:
            raise EvidenceError(f"A {event.KIND} event was refused. {problem}")
        if self.unkept:
            fields = zip(LAYOUTS[event.KIND].content, entry.openings, strict=True)
            kept = tuple(None if name in self.unkept else opening for name, opening in fields)
            entry = Entry(entry.record, kept)
        self._pending.append(entry)
        self.run = run
        if self.watch:
            self.watch(run)
        return position

    def try_commit(self, name: bytes, *, sync: bool) -> bool:
        """Store what is pending under `name`. False if another writer got there first."""
        if not self._pending and not sync:
            return True
        head = sign(head_of(self.run), self.key)
        position = self.run.chain.size - len(self._pending)
        stored = self.store.append(name, position, self._pending, head, sync=sync)
        if stored:
            self._pending = []
        return stored
