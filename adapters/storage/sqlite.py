"""The default store: one SQLite file in WAL mode, which several processes may write at once.

apsw brings its own SQLite, because the one that Python links may be too old. Before 3.51.3 it can
lose a commit that races a checkpoint. Before 3.55 a row that moves between pages leaves a copy
behind, which `secure_delete` does not wipe.
"""

import os
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import apsw

from sakshi.adapters.storage.columns import (
    decode_head,
    decode_openings,
    entry_or_unopenable,
    head_or_unsigned,
)
from sakshi.adapters.storage.sieve_sql import condition
from sakshi.pipeline.errors import StoreError
from sakshi.pipeline.store.checks import Check, Violation
from sakshi.pipeline.store.codec import encode
from sakshi.pipeline.store.names import RUN_ID_SIZE
from sakshi.pipeline.store.protocol import Commit, Repair
from sakshi.pipeline.store.record import Entry
from sakshi.pipeline.store.seal import Signed
from sakshi.pipeline.store.sieve import Place, Sieve, Sifted, Span

FILE_NAME = "store.sqlite"
FORMAT = 1
_APPLICATION_ID = int.from_bytes(b"SKSH", "big")
_LOCK_WAIT_S = 30
_READER_WAIT_S = 10
_POLL_S = 0.0005
_BATCH_ROWS = 4096
_BATCH_BYTES = 1 << 20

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
_IDENTITY = """
SELECT *, (SELECT count(*) FROM sqlite_schema) FROM pragma_application_id, pragma_user_version
"""
_BLANK = (0, 0, 0)
_START = "INSERT INTO runs VALUES (NULL, ?1, ?2, ?3) ON CONFLICT DO NOTHING RETURNING number"
_ADVANCE = "UPDATE runs SET size = ?2, head = ?3 WHERE id = ?1 AND size = ?4 RETURNING number"
# A damaged file can hold any type in any column, hence the casts.
_HEAD = "ifnull(CAST(head AS BLOB), x''), ifnull(CAST(size AS INTEGER), 0)"
_IS_RUN = f"typeof(id) = 'blob' AND length(id) = {RUN_ID_SIZE}"
_READ = """
SELECT ifnull(CAST(position AS INTEGER), 0), ifnull(CAST(record AS BLOB), x''),
    CAST(openings AS BLOB)
FROM records LEFT JOIN vault USING (run, position)
WHERE run = (SELECT number FROM runs WHERE id = ?) AND position >= ? AND position < ?
ORDER BY position
"""
_SIFT = """
SELECT ?1, ifnull(CAST(position AS INTEGER), 0), ifnull(CAST(record AS BLOB), x'') FROM records
WHERE run = (SELECT number FROM runs WHERE id = ?2) AND position >= ?3 AND position < ?4 AND {}
ORDER BY position
"""
_READ_ONE = """
SELECT CAST(record AS BLOB), CAST(openings AS BLOB) FROM (SELECT 1)
LEFT JOIN records r ON r.run = (SELECT number FROM runs WHERE id = ?) AND r.position = ?
LEFT JOIN vault v ON (v.run, v.position) = (r.run, r.position)
"""
_RECLAIM = """
INSERT INTO runs SELECT run, ?1, max(position) + 1, x'' FROM records WHERE run = (
    SELECT min(run) FROM records WHERE position = 0 AND record = ?2
    AND run NOT IN (SELECT number FROM runs)
) GROUP BY run ON CONFLICT DO NOTHING RETURNING number
"""
# Its number is above those of rows that have lost their run.
_LIST = """
INSERT INTO runs VALUES (
    1 + max(ifnull((SELECT max(number) FROM runs), 0), ifnull((SELECT max(run) FROM records), 0)),
    ?, 0, x''
) ON CONFLICT DO NOTHING
"""
_ERASE = """
DELETE FROM vault WHERE run = (SELECT number FROM runs WHERE id = ?1) AND position IN (
    SELECT position FROM vault WHERE run = (SELECT number FROM runs WHERE id = ?1)
    AND position >= ?2 AND position < ?3 LIMIT ?4
)
"""


class SqliteStore:
    durable, can_erase = True, True

    def __init__(self, folder: Path) -> None:
        self._path = folder.absolute() / FILE_NAME
        self.folder = str(self._path.parent)
        self._journal = Path(f"{self._path}-wal")
        self._lock = threading.RLock()
        self._syncing: bool | None = None
        with self._explained("open"):
            if not self._path.exists():
                # SQLite gives its journal the mode of this file.
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                os.close(os.open(self._path, os.O_CREAT | os.O_WRONLY, 0o600))
            self._db  # noqa: B018 (so that a foreign file is refused now)

    @cached_property
    def _db(self) -> apsw.Connection:
        """Opened on first use, and so again after `close`."""
        db, self._syncing = self._connect(), None
        try:
            db.execute("PRAGMA fullfsync = ON; PRAGMA trusted_schema = OFF")
            db.pragma("secure_delete", True)
            self._prepare(db)
        except BaseException:
            # Closing would otherwise move the journal into a file that we do not understand.
            db.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, self._has_journal())
            db.close()
            raise
        return db

    def append(self, run: bytes, commit: Commit, *, sync: bool) -> bool:
        position, entries, head, peaks = commit
        row = (run, position + len(entries), encode(head))
        with self._lock, self._explained("write to"), self._writer(sync=sync) as db:
            claim = (_ADVANCE, (*row, position)) if position else (_START, row)
            if (number := db.execute(*claim).get) is None:
                return False
            if not entries:  # SQLite skips the sync of a transaction that changes no page
                db.execute(f"PRAGMA user_version = {FORMAT}")
            placed = list(enumerate(entries, position))
            records = [(number, at, entry.record) for at, entry in placed]
            vault = [(number, at, encode(e.openings)) for at, e in placed if any(e.openings)]
            db.executemany("INSERT INTO records VALUES (?, ?, ?)", records)
            db.executemany("INSERT INTO vault VALUES (?, ?, ?)", vault)
            if peaks:
                db.executemany("REPLACE INTO peaks VALUES (?, ?, ?)", [(number, *p) for p in peaks])
        return True

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._lock, self._explained("write to"), self._writer(sync=True):
            yield

    def reclaim(self, run: bytes, first: bytes) -> bool:
        with self.transaction():
            return bool(self._db.execute(_RECLAIM, (run, first)).fetchall())

    def repair(self, run: bytes, repair: Repair) -> bool:
        seen, head, size, entries = repair
        with self.transaction():
            db = self._db
            if not seen:
                db.execute(_LIST, (run,))
            if (number := db.execute(_ADVANCE, (run, size, encode(head), seen)).get) is None:
                return False
            for table in ("records", "vault"):
                outside = "run = ? AND position NOT BETWEEN 0 AND ? - 1"
                db.execute(f"DELETE FROM {table} WHERE {outside}", (number, size))
            for position, entry in entries:
                row = number, position
                db.execute("REPLACE INTO records VALUES (?, ?, ?)", (*row, entry.record))
                if any(entry.openings):
                    db.execute(
                        "REPLACE INTO vault VALUES (?, ?, ?)", (*row, encode(entry.openings))
                    )
                else:
                    db.execute("DELETE FROM vault WHERE run = ? AND position = ?", row)
        return True

    def peak(self, run: bytes, size: int) -> bytes | None:
        query = (
            "SELECT CAST(hash AS BLOB) FROM peaks, runs "
            "WHERE run = number AND id = ? AND peaks.size = ?"
        )
        return next((peak for (peak,) in self._query(query, run, size)), None)

    def head(self, run: bytes) -> tuple[Signed, int] | None:
        for head, size in self._query(f"SELECT {_HEAD} FROM runs WHERE id = ?", run):
            return decode_head(head), size
        return None

    def entries(self, run: bytes, start: int, stop: int) -> Iterator[Entry]:
        """Read in batches, so that a slow reader holds up no checkpoint, and so no erasure."""
        most = 16
        while start < stop and (rows := self._batch(run, start, stop, most)):
            for _, record, openings in rows:
                yield Entry(record, decode_openings(openings) if openings else ())
            start, most = max(rows[-1][0], start) + 1, min(4 * most, _BATCH_ROWS)

    def sift(self, spans: Sequence[Span], sieve: Sieve) -> list[Sifted]:
        query = _SIFT.format(condition(sieve, lambda data: f"x'{data.hex()}'", "instr(record, {})"))
        with self._reading() as cursor:
            return list(cursor.executemany(query, [(n, *span) for n, span in enumerate(spans)]))

    def entries_at(self, places: Sequence[Place]) -> Iterator[Entry]:
        done = 0
        while done < len(places):
            with self._reading() as cursor:
                found = cursor.executemany(_READ_ONE, places[done : done + _BATCH_ROWS])
                rows, room = [], _BATCH_BYTES
                for record, openings in found:
                    rows.append(entry_or_unopenable(record, openings))
                    if (room := room - len(record or b"") - len(openings or b"")) < 0:
                        break
            yield from rows
            done += len(rows)

    def runs(self, prefix: str = "") -> list[bytes]:
        low, high = (bytes.fromhex(prefix.ljust(64, digit)) for digit in "0f")
        query = f"SELECT id FROM runs WHERE id BETWEEN ? AND ? AND {_IS_RUN} ORDER BY number DESC"
        return [run for (run,) in self._query(query, low, high)]

    def sizes(self) -> dict[bytes, int]:
        query = f"SELECT id, ifnull(CAST(size AS INTEGER), 0) FROM runs WHERE {_IS_RUN}"
        return dict(self._query(query))

    def heads(self) -> list[tuple[bytes, Signed, int]]:
        query = f"SELECT ifnull(CAST(id AS BLOB), x''), {_HEAD} FROM runs ORDER BY number"
        return [(name, head_or_unsigned(head), size) for name, head, size in self._query(query)]

    def erase(self, run: bytes, start: int, stop: int, *, more: bool = False) -> None:
        with self._explained("erase from"):
            while True:
                with self._lock, self._writer(sync=True) as db:
                    db.execute(_ERASE, (run, start, stop, _BATCH_ROWS))
                    erased = db.changes()
                if erased < _BATCH_ROWS:
                    break
                time.sleep(2 * _POLL_S)  # other writers' turn
            if not more:
                self._empty_journal()

    def close(self) -> None:
        with self._lock, self._explained("close"):
            if db := self.__dict__.pop("_db", None):
                db.close()

    def _writer(self, *, sync: bool) -> apsw.Connection:
        db = self._db
        if sync != self._syncing and not db.in_transaction:
            db.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
            self._syncing = sync
        return db

    def _query(self, query: str, *arguments: bytes | int) -> list[Any]:
        with self._lock, self._explained("read"):
            return self._db.execute(query, arguments).fetchall()

    @contextmanager
    def _reading(self) -> Iterator[apsw.Cursor]:
        """Many statements in one read, which saves taking the file's lock for each."""
        with self._lock, self._explained("read"):
            cursor = self._db.execute("SAVEPOINT reading")
            try:
                yield cursor
            finally:
                cursor.close(force=True)
                if self._db.in_transaction:
                    self._db.execute("RELEASE reading")

    def _batch(self, run: bytes, start: int, stop: int, most: int) -> list[Any]:
        rows, room = [], _BATCH_BYTES
        with self._lock, self._explained("read"), closing(self._db.cursor()) as cursor:
            try:
                for row in cursor.execute(_READ, (run, start, stop)):
                    rows.append(row)
                    room -= len(row[1]) + len(row[2] or b"")
                    if room < 0 or len(rows) == most:
                        break
            except apsw.CorruptError:
                if not rows:  # else the next batch meets it, and the right event is blamed
                    raise Violation(Check.RECORD, "the store's file is damaged there") from None
        return rows

    def _empty_journal(self) -> None:
        """It holds earlier versions of pages. Waiting inside SQLite would hold up every writer."""
        deadline = time.monotonic() + _READER_WAIT_S
        with closing(self._connect()) as db:
            db.set_busy_timeout(50)
            db.execute("PRAGMA fullfsync = ON")
            while db.execute("PRAGMA wal_checkpoint(TRUNCATE)").get[0]:
                if time.monotonic() > deadline:
                    raise apsw.BusyError(
                        "another program is in a long read, so the journal still has the content"
                    )
                time.sleep(0.05)
            with self._journal.open("ab") as journal:
                os.fsync(journal.fileno())

    def _has_journal(self) -> bool:
        return self._journal.exists() and self._journal.stat().st_size > 0

    def _connect(self) -> apsw.Connection:
        if os.access(self.folder, os.W_OK) or Path(f"{self._path}-shm").exists():
            db = apsw.Connection(str(self._path), apsw.SQLITE_OPEN_READWRITE)
        else:
            db = self._connect_alone()
        db.set_busy_handler(_wait_for_lock)
        # Or SQLite plans some statements again for each new value, which is most of their cost.
        db.config(apsw.SQLITE_DBCONFIG_ENABLE_QPSG, True)
        db.transaction_mode = "IMMEDIATE"
        return db

    def _connect_alone(self) -> apsw.Connection:
        """In a read-only folder SQLite cannot make the file through which connections meet."""
        flags, uri = apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI, self._path.as_uri()
        if not self._has_journal():
            return apsw.Connection(f"{uri}?immutable=1", flags)
        db = apsw.Connection(uri, flags, "win32-none" if os.name == "nt" else "unix-none")
        db.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, True)
        db.pragma("locking_mode", "exclusive")  # which keeps the journal's index in memory
        return db

    def _prepare(self, db: apsw.Connection) -> None:
        if db.execute(_IDENTITY).get == _BLANK:
            _use_wal(db)
            with db:
                if db.execute(_IDENTITY).get == _BLANK:
                    db.execute(_SCHEMA)
        application, found, _ = db.execute(_IDENTITY).get
        if application != _APPLICATION_ID:
            raise StoreError(f"{self._path} is a database, but not a sakshi store.")
        if found != FORMAT:
            raise StoreError(f"{self._path} has store format {found}. Open it with a newer sakshi.")

    @contextmanager
    def _explained(self, action: str) -> Iterator[None]:
        try:
            yield
        except (apsw.Error, OSError, UnicodeError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise StoreError(f"Cannot {action} the store {self._path}: {cause}.") from None


def is_store(path: Path) -> bool:
    """False only of a file that is known to be something else, and which is left as it was."""
    try:
        with closing(apsw.Connection(str(path), apsw.SQLITE_OPEN_READONLY)) as db:
            return bool(db.pragma("application_id") == _APPLICATION_ID)
    except apsw.Error as error:
        return not isinstance(error, apsw.NotADBError)


def _use_wal(db: apsw.Connection) -> None:
    """SQLite skips the busy handler when two new connections both want to switch."""
    for waits in range(int(_LOCK_WAIT_S / _POLL_S)):
        try:
            db.pragma("journal_mode", "wal")
            return
        except apsw.BusyError:
            _wait_for_lock(waits)
    raise apsw.BusyError("database is locked")


def _wait_for_lock(waits: int) -> bool:
    """SQLite's own handler backs off, so the writer that has waited longest tries least often."""
    time.sleep(_POLL_S)
    return waits * _POLL_S < _LOCK_WAIT_S
