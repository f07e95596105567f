"""Recording a run: opening it in the ledger, committing its events, and sealing it."""

import os
from collections.abc import Collection, Sequence
from typing import Self

from nacl.signing import SigningKey

from sakshi.adapters import ledger
from sakshi.adapters.clock import now
from sakshi.adapters.storage.memory import MemoryStore
from sakshi.adapters.upkeep.liveness import Claim
from sakshi.adapters.upkeep.retention import tend
from sakshi.adapters.work_limit import allowed_budget
from sakshi.adapters.writer import Writer, opening
from sakshi.pipeline.errors import StoreError
from sakshi.pipeline.events.ledger import LedgerOpened, LedgerSealed
from sakshi.pipeline.events.run import RunClosed
from sakshi.pipeline.examine import seal_of
from sakshi.pipeline.replay import Run
from sakshi.pipeline.store.protocol import Store
from sakshi.pipeline.store.seal import Signed, sign


class Recorder(Writer):
    _claim: Claim | None = None

    @classmethod
    def open(
        cls,
        store: Store,
        key: SigningKey,
        kind: str,
        name: str,
        unkept: Collection[str] = (),
        program: bytes | None = None,
    ) -> Self:
        """Start a run. The ledger has it on disk before anything else happens.

        The opening is stored first, so that no crash can make the ledger name a missing run.
        """
        tend(store, key, opening=True)
        recorder, book = (
            cls(store, key, Run(budget=allowed_budget()), unkept),
            ledger.at_end(store, key),
        )
        recorder.append(opening(kind, name, book.life.id, program))
        recorder.claim()
        try:
            recorder.commit()
            ledger.note_with(book, LedgerOpened(recorder.life.id, kind, tuple(sorted(unkept))))
        except BaseException:
            recorder.let_go(closed=True)
            raise
        return recorder

    def claim(self) -> None:
        """Let other processes see that the run is being written, until it closes or is let go."""
        if not isinstance(self.store, MemoryStore):
            self._claim = Claim(self.life.id)

    def let_go(self, *, closed: bool = False) -> None:
        claim, self._claim = self._claim, None
        if claim:
            claim.release(closed=closed)

    def commit(self, *, sync: bool = False) -> None:
        """Store the pending events. They then outlive the process, and with `sync` a power cut."""
        closed = self.run.closed
        if not self.try_commit(self.life.id, sync=sync):
            raise StoreError(f"Another process is writing to run {self.life.id.hex()[:12]}.")
        if closed:
            self.let_go(closed=True)
        tend(self.store, self.key)

    def close(self) -> None:
        self.append(RunClosed())
        self.commit(sync=True)


def seal(
    store: Store,
    key: SigningKey,
    run: Run,
    attachments: Sequence[tuple[str, bytes]] = (),
) -> Signed:
    """Sign a stored run. Noting the seal syncs the store, so no seal outlives what it covers."""
    signed = sign(seal_of(run, attachments, now(), os.urandom(16)), key)
    ledger.note(store, key, LedgerSealed(signed))
    return signed
