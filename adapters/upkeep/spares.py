"""Where a repair finds another copy of a chain: in a backup, a receipt or a bundle."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from zipfile import ZipFile

from sakshi.adapters.audit.reading import LEDGER_FILE, ZIP_DAMAGE, in_bundle, receipt_name
from sakshi.adapters.sources import first_bytes, in_file, in_store, open_evidence, read_intact
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.examine import Source
from sakshi.pipeline.store.protocol import LEDGER, Store

# Given a chain's name in the store, its copy there, unverified.
Spares = Callable[[bytes], Source | None]


def in_backup(backup: Store) -> Spares:
    names = {name for name, _, _ in backup.heads()}
    return lambda name: in_store(backup, name) if name in names else None


@contextmanager
def in_receipts(path: Path) -> Iterator[Spares]:
    if not first_bytes(path).startswith(b"PK"):
        with in_file(path) as source:
            life = read_intact(source, str(path)).life
            yield {LEDGER if life.opened.kind == "ledger" else life.id: source}.get
        return
    with open_evidence(path) as file:
        try:
            bundle = ZipFile(file)
        except ZIP_DAMAGE as error:
            raise UsageError(f"{path} is a damaged zip ({error}).") from None
        members = set(bundle.namelist())

        def find(name: bytes) -> Source | None:
            member = LEDGER_FILE if name == LEDGER else receipt_name(name)
            return in_bundle(bundle, member) if member in members else None

        yield find
