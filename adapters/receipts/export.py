"""Writing a stored run as a receipt."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from nacl.signing import SigningKey

from sakshi.adapters.keys.keyring import signing_key
from sakshi.adapters.log.recorder import seal
from sakshi.adapters.receipts.endorse import read_receipt_file
from sakshi.adapters.system.files import write_file
from sakshi.pipeline.errors import SakshiError, UsageError
from sakshi.pipeline.replay import RunState, lifecycle_of
from sakshi.pipeline.store.protocol import Store
from sakshi.pipeline.store.receipt import ContentFilter, write_receipt
from sakshi.pipeline.store.record import Entry
from sakshi.pipeline.store.seal import Seal
from sakshi.pipeline.verify.log import Intact


def export(
    store: Store,
    run: RunState,
    path: Path,
    disclose: ContentFilter,
    attachments: Sequence[tuple[str, bytes]] = (),
    key: SigningKey | None = None,
) -> None:
    """Seal a state that this process wrote or `read_own` verified, and write its events.

    The seal is of that state, so a store that has changed since gives a receipt that fails.
    """
    signed = seal(store, key or signing_key(), run, attachments)
    write_file(path, write_receipt(signed, _entries(store, run, disclose)))


def export_as_imported(store: Store, intact: Intact, path: Path, disclose: ContentFilter) -> None:
    """Under the seal that it came with, since a new one would lose its endorsements."""
    entries = _entries(store, intact.run, disclose)
    write_file(path, write_receipt(intact.signed, entries, intact.endorsements))


def _entries(store: Store, run: RunState, disclose: ContentFilter) -> Iterator[Entry]:
    for position, entry in enumerate(store.entries(lifecycle_of(run).id, 0, run.chain.size)):
        yield Entry(entry.record, disclose(position, entry))


def check_replaceable(path: Path) -> None:
    """A new seal covers no results file and has no endorsement."""
    old = None
    with suppress(SakshiError):
        old = read_receipt_file(path) if path.is_file() else None
    if old and (old.endorsements or (type(old.statement) is Seal and old.statement.attachments)):
        raise UsageError(
            f"{path} seals a scan's results, or has a timestamp or countersignature, which an "
            "export would lose. Choose another name, or delete it first."
        )
