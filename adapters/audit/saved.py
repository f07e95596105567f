"""The file in which an audit is saved. Only this home's own keys can have signed it."""

from pathlib import Path

from sakshi.adapters.keys.keyring import own_keys, signing_key
from sakshi.adapters.system.files import read_bytes, write_file
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.store.checks import Violation
from sakshi.pipeline.store.saved_audit import SavedAudit, open_saved_audit, write_saved_audit

_LARGEST = 2 << 30  # over ten million runs


def read_saved(path: Path) -> SavedAudit:
    try:
        return open_saved_audit(read_bytes(path, "saved audit", _LARGEST), own_keys())
    except Violation as violation:
        raise UsageError(
            f"Cannot continue from {path}: {violation.detail}. Audit without --since."
        ) from None


def save(path: Path, saved: SavedAudit) -> None:
    write_file(path, [write_saved_audit(saved, signing_key())])
