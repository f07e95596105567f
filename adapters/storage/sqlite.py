"""The default store: one SQLite file in WAL mode, which several processes may write at once.

apsw brings its own SQLite. The one that Python links may be older than 3.51.3, and so can lose a
commit that races a checkpoint.
"""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import apsw

from sakshi.pipeline.errors import StoreError
from sakshi.pipeline.store.checks import Check
from sakshi.pipeline.store.codec import decoder, encode
from sakshi.pipeline.store.protocol import Commit
from sakshi.pipeline.store.record import Entry, Openings
from sakshi.pipeline.store.seal import Signed

FILE_NAME = "store.sqlite"
FORMAT = 1
_APPLICATION_ID = int.from_bytes(b"SKSH", "big")
_LOCK_WAIT_S = 30
_POLL_S = 0.0005

_SCHEMA = f"""
CREATE TABLE runs (
    number INTEGER PRIMARY KEY, id BLOB NOT NULL UNIQUE, size INTEGER NOT NULL, head BLOB NOT NULL
) STRICT;
CREATE TABLE records (
    run INTEGER, position INTEGER, record BLOB NOT NULL, PRIMARY KEY (run, position)
) STRICT, WITHOUT ROWID;
CREATE TABLE vault (
    run INTEGER, position INTEGER, openings BLOB NOT NULL, PRIMARY KEY (run, position)
) STRICT, WITHOUT ROWID;
CREATE TABLE peaks (
    run INTEGER, size INTEGER, hash BLOB NOT NULL, PRIMARY KEY (run, size)
) STRICT, WITHOUT ROWID;
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT};
"""
_START = "INSERT INTO runs VALUES (NULL, ?1, ?2, ?3) ON CONFLICT DO NOTHING RETURNING number"
_ADVANCE = "UPDATE runs SET size = ?2, head = ?3 WHERE id = ?1 AND size = ?4 RETURNING number"
_READ = """
SELECT record, openings FROM records LEFT JOIN vault USING (run, position)
WHERE run = (SELECT number FROM runs WHERE id = ?) AND position >= ? AND position < ?
ORDER BY position
"""
_ERASE = """
DELETE FROM vault
WHERE run = (SELECT number FROM runs WHERE id = ?) AND position >= ? AND position < ?
"""

_decode_head = decoder(Signed, Check.SIGNATURE, "the stored head")
_decode_openings = decoder(Openings, Check.CONTENT, "its content in the vault")


class SqliteStore:
    def __init__(self, folder: Path) -> None:
        self._path = folder / FILE_NAME
        self._lock = threading.Lock()
        self._syncing: bool | None = None
        with self._explained("open"):
            if not self._path.exists():
                # SQLite gives its journal the mode of this file.
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                os.close(os.open(self._path, os.O_CREAT | os.O_WRONLY, 0o600))
            self._prepare()

    @cached_property
    def _db(self) -> apsw.Connection:
        """Opened on first use, and so again after `close`."""
        db, self._syncing = self._connect(), None
        db.execute("PRAGMA fullfsync = ON; PRAGMA trusted_schema = OFF")
        return db

    def append(self, run: bytes, commit: Commit, *, sync: bool) -> bool:
        position, entries, head, peaks = commit
        row = (run, position + len(entries), encode(head))
        with self._lock, self._explained("write to"):
            db = self._db
            if sync != self._syncing:
                db.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
                self._syncing = sync
            with db:
                claim = (_ADVANCE, (*row, position)) if position else (_START, row)
                if (number := db.execute(*claim).get) is None:
                    return False
                placed = list(enumerate(entries, position))
                records = [(number, at, entry.record) for at, entry in placed]
                vault = [(number, at, encode(e.openings)) for at, e in placed if any(e.openings)]
                db.executemany("INSERT INTO records VALUES (?, ?, ?)", records)
                db.executemany("INSERT INTO vault VALUES (?, ?, ?)", vault)
                if peaks:
                    db.executemany(
                        "REPLACE INTO peaks VALUES (?, ?, ?)", [(number, *p) for p in peaks]
                    )
        return True

    def peak(self, run: bytes, size: int) -> bytes | None:
        query = "SELECT hash FROM peaks, runs WHERE run = number AND id = ? AND peaks.size = ?"
        return next((peak for (peak,) in self._query(query, run, size)), None)

    def head(self, run: bytes) -> tuple[Signed, int] | None:
        for head, size in self._query("SELECT head, size FROM runs WHERE id = ?", run):
            return _decode_head(head), size
        return None

    def entries(self, run: bytes, start: int, stop: int) -> Iterator[Entry]:
        # A connection of its own lets a long read stream while this process goes on writing.
        with self._explained("read"), closing(self._connect()) as db:
            for record, openings in db.execute(_READ, (run, start, stop)):
                yield Entry(record, _decode_openings(openings) if openings else ())

    def runs(self, prefix: str = "") -> list[bytes]:
        low, high = (bytes.fromhex(prefix.ljust(64, digit)) for digit in "0f")
        query = (
            "SELECT id FROM runs WHERE id BETWEEN ? AND ? AND length(id) = 32 ORDER BY number DESC"
        )
        return [run for (run,) in self._query(query, low, high)]

    def sizes(self) -> dict[bytes, int]:
        return dict(self._query("SELECT id, size FROM runs WHERE length(id) = 32"))

    def heads(self) -> list[tuple[bytes, Signed, int]]:
        rows = self._query("SELECT id, head, size FROM runs ORDER BY number")
        return [(name, _decode_head(head), size) for name, head, size in rows]

    def erase(self, run: bytes, start: int, stop: int) -> None:
        self._query(_ERASE, run, start, stop)

    def close(self) -> None:
        with self._lock, self._explained("close"):
            if db := self.__dict__.pop("_db", None):
                db.close()

    def _query(self, query: str, *arguments: bytes | int) -> list[Any]:
        with self._lock, self._explained("read"):
            return self._db.execute(query, arguments).fetchall()

    def _connect(self) -> apsw.Connection:
        db = apsw.Connection(str(self._path), apsw.SQLITE_OPEN_READWRITE)
        db.set_busy_handler(_wait_for_lock)
        db.transaction_mode = "IMMEDIATE"
        return db

    def _prepare(self) -> None:
        db = self._db
        if self._is_blank():
            self._use_wal()
            with db:
                if self._is_blank():
                    db.execute(_SCHEMA)
        if db.pragma("application_id") != _APPLICATION_ID:
            raise StoreError(f"{self._path} is a database, but not a sakshi store.")
        if (found := db.pragma("user_version")) != FORMAT:
            raise StoreError(f"{self._path} has store format {found}. Open it with a newer sakshi.")

    def _is_blank(self) -> bool:
        return not self._db.execute("SELECT count(*) FROM sqlite_schema").get

    def _use_wal(self) -> None:
        """SQLite skips the busy handler when two new connections both want to switch."""
        for waits in range(int(_LOCK_WAIT_S / _POLL_S)):
            try:
                self._db.pragma("journal_mode", "wal")
                return
            except apsw.BusyError:
                _wait_for_lock(waits)
        raise apsw.BusyError("database is locked")

    @contextmanager
    def _explained(self, action: str) -> Iterator[None]:
        try:
            yield
        except (apsw.Error, OSError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise StoreError(f"Cannot {action} the store {self._path}: {cause}.") from None


def _wait_for_lock(waits: int) -> bool:
    """SQLite's own handler backs off, so the writer that has waited longest tries least often."""
    time.sleep(_POLL_S)
    return waits * _POLL_S < _LOCK_WAIT_S
