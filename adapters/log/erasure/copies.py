"""Finding the files under the home in which sakshi put a run's content, and erasing it from them.

A file is known by its form, so nobody's own files are touched.
"""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from hashlib import sha256
from pathlib import Path
from typing import BinaryIO, NamedTuple
from zipfile import ZipFile

from sakshi.adapters.storage import search_index
from sakshi.adapters.storage.sqlite import FILE_NAME, SqliteStore, is_store
from sakshi.adapters.system.files import write_file
from sakshi.adapters.system.home import home_folder
from sakshi.pipeline.errors import StoreError
from sakshi.pipeline.formats.in_toto import ENVELOPE_START, payload_of
from sakshi.pipeline.stages.ledger.erased import NOTHING_ERASED, ErasedRanges, Erasures
from sakshi.pipeline.store import disclosure, receipt
from sakshi.pipeline.store.bundle import ZIP_DAMAGE, receipt_name
from sakshi.pipeline.store.checks import Violation
from sakshi.pipeline.store.protocol import Store
from sakshi.pipeline.store.seal import open_signed
from sakshi.pipeline.verify.attestation import run_quoted
from sakshi.pipeline.views.reports.run_marker import run_marked

_END = 4096  # a file's kind and its run show within this many bytes of one end
_RESULTS = re.compile(rb'\{\s*"schema": ?\d+,\s*"run": ?"([0-9a-f]{64})"')
_VITNIFY, _VITNIFY_RUN = b'{"log":[\n', re.compile(rb'"run_id":"([0-9a-f]{64})"')
_LONGEST_REPORT = 64 << 20
# Closing a file drops this process's locks on it, so these are never opened as plain files.
_LOCKED = re.compile(r".*\.(sqlite(-wal|-shm|-journal)?|lock)")


class Copy(NamedTuple):
    path: Path
    fate: str  # what `erase` does to it, for people; empty for a cache
    erase: Callable[[], None]


def copies_of(store: Store, erasures: Erasures) -> list[Copy]:
    home = home_folder().absolute()
    paths = {Path(folder, name) for folder, _, names in os.walk(home) for name in names}
    if store.folder:
        paths.add(Path(store.folder, search_index.FILE_NAME))
    drafts = {home / "drafts" / f"{run.hex()[:12]}.yaml" for run in erasures}
    own = Path(store.folder).resolve() if store.folder else None
    copies = []
    for path in sorted(paths):
        try:
            if path.name == search_index.FILE_NAME:
                copies.append(_index(path, erasures))
            elif path.name == FILE_NAME and path.parent.resolve() != own:
                copies += _other_store(path, erasures)
            elif path in drafts:
                copies.append(_deleted(path))
            elif path.is_file() and not (path.is_symlink() or _LOCKED.fullmatch(path.name)):
                copies += _file(path, erasures)
        except FileNotFoundError:
            continue
        except (OSError, StoreError, Violation):
            copies.append(_out_of_reach(path, "cannot be read, and may hold the content"))
    return copies


def _file(path: Path, erasures: Erasures) -> Iterator[Copy]:
    with path.open("rb") as file:
        start = file.read(_END)
        file.seek(0)
        if start.startswith(receipt.MAGIC):
            with suppress(Violation):
                if erased := erasures.get(open_signed(receipt.read_receipt(file)[0]).run):
                    yield Copy(
                        path, "rewritten without it", lambda: _erase_from_receipt(path, erased)
                    )
        elif start.startswith(disclosure.MAGIC):
            with suppress(Violation):
                _, signed, record = disclosure.open_disclosure(file.read(disclosure.MAX_SIZE))
                if erasures.get(signed.run, NOTHING_ERASED).covers(record.position):
                    yield _deleted(path)
        elif start.startswith(b"PK\3\4"):
            if _is_bundle_with(file, erasures):
                yield _out_of_reach(path, "is a bundle with this content")
        elif start.startswith(ENVELOPE_START):
            if run_quoted(payload_of(file.read(_LONGEST_REPORT))) in erasures:
                yield _deleted(path)
        elif run := _run_shown(path, file, start):
            if run in erasures:
                yield _deleted(path)
        elif _may_be_a_plugins_report(path, erasures):
            yield _out_of_reach(path, "names this run, and may be a plugin's report of it")


def _run_shown(path: Path, file: BinaryIO, start: bytes) -> bytes | None:
    """The run of a results file, a vitnify receipt or a report, none of which can be edited."""
    file.seek(max(path.stat().st_size - _END, 0))
    end = file.read(_END)
    named = _VITNIFY_RUN.search(end) if start.startswith(_VITNIFY) else _RESULTS.match(start)
    return bytes.fromhex(named[1].decode()) if named else run_marked(end)


def _may_be_a_plugins_report(path: Path, erasures: Erasures) -> bool:
    """One has no form of ours, and `sha256sum` gives anyone's file the same sidecar."""
    if not _sidecar(path).is_file() or path.stat().st_size > _LONGEST_REPORT:
        return False
    report = path.read_bytes()
    if not _sidecar(path).read_bytes().startswith(sha256(report).hexdigest().encode()):
        return False
    return any(run.hex().encode() in report for run in erasures)


def _is_bundle_with(file: BinaryIO, erasures: Erasures) -> bool:
    """Its reports show only what its receipts disclose."""
    try:
        bundle = ZipFile(file)
    except ZIP_DAMAGE:
        return False
    names = set(bundle.namelist())
    try:
        return any(
            any(entry.openings) and erased.covers(position)
            for run, erased in erasures.items()
            if receipt_name(run) in names
            for position, entry in enumerate(
                receipt.read_receipt(bundle.open(receipt_name(run)))[1]
            )
        )
    except (*ZIP_DAMAGE, RuntimeError):  # or encrypted
        return True


def _sidecar(path: Path) -> Path:
    return path.with_name(f"{path.name}.sha256")


def _deleted(path: Path) -> Copy:
    def delete() -> None:
        path.unlink(missing_ok=True)
        _sidecar(path).unlink(missing_ok=True)

    return Copy(path, "deleted", delete)


def _out_of_reach(path: Path, why: str) -> Copy:
    def refuse() -> None:
        raise StoreError(f"{path} {why}: delete it, or move it out of the home.")

    return Copy(path, "left for you to remove", refuse)


def _index(path: Path, erasures: Erasures) -> Copy:
    return Copy(path, "", lambda: search_index.erase_from(path, erasures))


def _other_store(path: Path, erasures: Erasures) -> Iterator[Copy]:
    if not is_store(path):
        return
    with closing(SqliteStore(path.parent)) as other:
        spans = ((run, *span) for run, erased in erasures.items() for span in erased)
        if any(any(entry.openings) for span in spans for entry in other.entries(*span)):
            yield _out_of_reach(path, "is another store with this content. Forget it there too")


def _erase_from_receipt(path: Path, erased: ErasedRanges) -> None:
    """A seal does not say what is disclosed, so the receipt still verifies, endorsements too."""

    def chunks() -> Iterator[bytes]:
        with path.open("rb") as file:  # closed before it is replaced, as Windows needs
            yield from receipt.rewrite_receipt(file, erased.applied_to)

    try:
        write_file(path, chunks())
    except Violation:
        path.unlink()  # cut short or damaged, so it proves nothing, and could hide content
