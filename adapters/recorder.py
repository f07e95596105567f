"""Recording a run: opening it in the ledger, committing its events, and sealing it."""

import os
from collections.abc import Collection, Iterable, Sequence
from typing import Self

from nacl.signing import SigningKey

from sakshi.adapters import ledger
from sakshi.adapters.clock import now
from sakshi.adapters.writer import Writer, opening
from sakshi.pipeline.errors import StoreError
from sakshi.pipeline.events import LedgerImported, LedgerOpened, LedgerSealed, RunClosed
from sakshi.pipeline.examine import Intact, seal_of
from sakshi.pipeline.replay import Run
from sakshi.pipeline.store.protocol import Commit, Store
from sakshi.pipeline.store.record import Entry
from sakshi.pipeline.store.seal import Signed, sign


class Recorder(Writer):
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
        recorder = cls(store, key, unkept=unkept)
        recorder.append(opening(kind, name, ledger.store_id(store, key), program))
        recorder.commit()
        ledger.note(store, key, LedgerOpened(recorder.life.id, kind, tuple(sorted(unkept))))
        return recorder

    def commit(self, *, sync: bool = False) -> None:
        """Store the pending events. They then outlive the process, and with `sync` a power cut."""
        if not self.try_commit(self.life.id, sync=sync):
            raise StoreError(f"Another process is writing to run {self.life.id.hex()[:12]}.")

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


def import_run(store: Store, key: SigningKey, intact: Intact, entries: Iterable[Entry]) -> None:
    """Copy a verified receipt's run into the store, under its own seal rather than our head."""
    stored = store.head(intact.life.id)
    position = stored[1] if stored else 0
    tail = [entry for at, entry in enumerate(entries) if at >= position]
    if not store.append(intact.life.id, Commit(position, tail, intact.signed), sync=False):
        raise StoreError(f"Another process is writing to run {intact.life.id.hex()[:12]}.")
    ledger.note(store, key, LedgerImported(intact.signed))
