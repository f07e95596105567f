"""Finding the files under the home in which sakshi put a run's content, and erasing it from them.

A file is known by its form, so nobody's own files are touched.
"""

import os
import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from hashlib import sha256
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgpack

from sakshi.adapters.files import write_file
from sakshi.adapters.home import home_folder
from sakshi.adapters.reason import search
from sakshi.adapters.storage.sqlite import FILE_NAME, SqliteStore
from sakshi.adapters.upkeep.notes import Erasures, covers
from sakshi.pipeline.errors import StoreError
from sakshi.pipeline.events import LedgerErased
from sakshi.pipeline.store import disclosure, receipt
from sakshi.pipeline.store.checks import Violation
from sakshi.pipeline.store.codec import MALFORMED, encode
from sakshi.pipeline.store.protocol import Store
from sakshi.pipeline.store.record import MAX_ENTRY_SIZE
from sakshi.pipeline.store.seal import open_signed

_END = 4096  # a file's kind and its run show within this many bytes of one end
_RESULTS = re.compile(rb'\{\s*"schema": ?\d+,\s*"run": ?"([0-9a-f]{64})"')
_VITNIFY, _VITNIFY_RUN = b'{"log":[\n', re.compile(rb'"run_id":"([0-9a-f]{64})"')
_ID = re.compile(rb"(?<![0-9a-f])[0-9a-f]{12,64}(?![0-9a-f])")
# Closing a file drops this process's locks on it, so these are never opened as plain files.
_LOCKED = re.compile(r".*\.(sqlite(-wal|-shm|-journal)?|lock)")


class Copy(NamedTuple):
    path: Path
    fate: str  # what `erase` does to it, for people; empty for a cache
    erase: Callable[[], None]


def copies_of(store: Store, erasures: Erasures) -> list[Copy]:
    home = home_folder().absolute()
    paths = {Path(folder, name) for folder, _, names in os.walk(home) for name in names}
    if isinstance(store, SqliteStore):
        paths.add(store.folder / search.FILE_NAME)
    own = store.folder.resolve() if isinstance(store, SqliteStore) else None
    copies = []
    for path in sorted(paths):
        try:
            if path.name == search.FILE_NAME:
                copies.append(_index(path, erasures))
            elif path.name == FILE_NAME and path.parent.resolve() != own:
                copies += _other_store(path, erasures)
            elif path.parent == home / "drafts":
                copies += [_deleted(path) for run in erasures if path.stem == run.hex()[:12]]
            elif path.is_file() and not (path.is_symlink() or _LOCKED.fullmatch(path.name)):
                copies += _file(path, store, erasures)
        except FileNotFoundError:
            continue
        except (OSError, StoreError, Violation):
            copies.append(_out_of_reach(path, "cannot be read, and may hold the content"))
    return copies


def _file(path: Path, store: Store, erasures: Erasures) -> Iterator[Copy]:
    with path.open("rb") as file:
        start = file.read(_END)
        file.seek(0)
        if start.startswith(receipt.MAGIC):
            with suppress(Violation):
                if erased := erasures.get(open_signed(receipt.read_receipt(file)[0]).run):
                    yield Copy(path, "rewritten without it", lambda: _withhold(path, erased))
        elif start.startswith(disclosure.MAGIC):
            with suppress(Violation):
                _, signed, record = disclosure.open_disclosure(file.read(disclosure.MAX_SIZE))
                if covers(erasures.get(signed.run, ()), record.position):
                    yield _deleted(path)
        elif start.startswith(b"PK\3\4"):
            with suppress(zipfile.BadZipFile):
                names = " ".join(zipfile.ZipFile(file).namelist())
                if any(run.hex()[:12] in names for run in erasures):
                    yield _out_of_reach(path, "is a bundle with this run in it")
        elif _run_shown(path, file, start, store) in erasures:
            yield _deleted(path)


def _run_shown(path: Path, file: BinaryIO, start: bytes, store: Store) -> bytes | None:
    """The run of a results file, a vitnify receipt or a report, none of which can be edited."""
    if start.startswith(_VITNIFY):
        file.seek(max(path.stat().st_size - _END, 0))
        named = _VITNIFY_RUN.search(file.read())
    else:
        named = _RESULTS.match(start)
    if named:
        return bytes.fromhex(named[1].decode())
    if (sidecar := _sidecar(path)).is_file():
        report = file.read()
        if sidecar.read_bytes().startswith(sha256(report).hexdigest().encode()):
            # A report names its own run before any that it cites.
            found = (store.runs(match[0].decode()) for match in _ID.finditer(report))
            return next((runs[0] for runs in found if runs), None)
    return None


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
    return Copy(path, "", lambda: search.erase_from(path, erasures))


def _other_store(path: Path, erasures: Erasures) -> Iterator[Copy]:
    with closing(SqliteStore(path.parent)) as other:
        spans = ((e.run, e.start, e.stop) for events in erasures.values() for e in events)
        if any(any(entry.openings) for span in spans for entry in other.entries(*span)):
            yield _out_of_reach(path, "is another store with this content. Forget it there too")


def _withhold(path: Path, erased: Sequence[LedgerErased]) -> None:
    """A seal does not say what is disclosed, so the receipt still verifies, endorsements too."""

    def frames() -> Iterator[bytes]:
        with path.open("rb") as file:
            yield file.read(len(receipt.MAGIC) + 1)
            unpacker = msgpack.Unpacker(file, max_buffer_size=MAX_ENTRY_SIZE)
            yield encode(unpacker.unpack())
            position = 0
            while frame := unpacker.unpack():
                if covers(erased, position):
                    frame = encode((msgpack.unpackb(frame)[0], ()))
                yield encode(frame)
                position += 1
            yield encode(frame) + encode(unpacker.unpack())

    try:
        write_file(path, frames())
    except (*MALFORMED, ValueError, TypeError, LookupError, msgpack.UnpackException):
        path.unlink()  # cut short or damaged, so it proves nothing, and could hide content
