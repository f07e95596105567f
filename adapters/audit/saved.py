"""The file in which an audit is saved. Only this home's own keys can have signed it."""

from contextlib import suppress
from pathlib import Path

from sakshi.adapters.keys.keyring import own_keys, signing_key
from sakshi.adapters.system.files import read_bytes, write_file
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.store.checks import Violation
from sakshi.pipeline.store.saved_audit import (
    FAMILY,
    SavedAudit,
    open_saved_audit,
    write_saved_audit,
)

_LARGEST = 2 << 30  # over ten million runs


def read_saved(path: Path) -> SavedAudit:
    try:
        return open_saved_audit(read_bytes(path, "saved audit", _LARGEST), own_keys())
    except Violation as violation:
        raise UsageError(
            f"Cannot continue from {path}: {violation.detail}. Audit without --since."
        ) from None


def read_replaced(path: Path) -> SavedAudit | None:
    """The auditor's own saved audit that saving here would replace. Any other file is kept."""
    if not (path.is_file() or path.is_dir()):
        return None
    data = read_bytes(path, "saved audit", _LARGEST)
    if data and not data.startswith(FAMILY):
        raise UsageError(f"--save would overwrite {path}, which is not a saved audit.")
    with suppress(Violation):
        return open_saved_audit(data, own_keys())
    return None


def save(path: Path, saved: SavedAudit) -> None:
    write_file(path, [write_saved_audit(saved, signing_key())])
