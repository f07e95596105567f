"""Registers: small values that outlive runs and are shared by every process on a store."""

from collections.abc import Callable

from blake3 import blake3
from nacl.signing import SigningKey

from sakshi.adapters import ledger
from sakshi.adapters.endless import at_head
from sakshi.adapters.writer import Writer
from sakshi.pipeline.errors import EvidenceError
from sakshi.pipeline.events import RegisterSet
from sakshi.pipeline.store.codec import opaque
from sakshi.pipeline.store.protocol import Store


class Register:
    """One named value, which starts empty. For one thread at a time."""

    def __init__(self, store: Store, key: SigningKey, name: str) -> None:
        self._store, self._key, self._store_id = store, key, ledger.store_id(store, key)
        self._name = b"register " + blake3(self._store_id + opaque(name)).digest()
        self._writer: Writer | None = None

    def read(self) -> bytes:
        return _value_of(self._current())

    def update(self, change: Callable[[bytes], bytes], *, sync: bool) -> bytes:
        """Replace the value, and return the new one. `change` reruns if another process wins."""
        while True:
            writer = self._current()
            before = _value_of(writer)
            if (after := change(before)) == before:
                return after
            self._writer = None
            writer.append(RegisterSet(after))
            if writer.try_commit(self._name, sync=sync):
                self._writer = writer
                return after

    def _current(self) -> Writer:
        stored = self._store.head(self._name) if self._writer else None
        if self._writer is None or stored is None or stored[1] != self._writer.run.chain.size:
            self._writer = at_head(self._store, self._key, self._name, "register", self._store_id)
        return self._writer


def _value_of(writer: Writer) -> bytes:
    if not isinstance(event := writer.run.event, RegisterSet):
        return b""
    if event.value is None:
        raise EvidenceError(
            "A register's value is missing from the vault, so it cannot be trusted."
        )
    return event.value
