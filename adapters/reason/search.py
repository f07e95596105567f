"""Recall across sessions, from a full-text index that is only a cache of the log.

It catches up when it is asked, so a write costs nothing here. Deleting the file loses nothing.
"""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

import apsw

from sakshi.adapters.reason.lexicon import FILLER, usual
from sakshi.adapters.reason.sessions import Sessions
from sakshi.adapters.reason.view import View
from sakshi.pipeline.errors import EvidenceError, StoreError
from sakshi.pipeline.events import LAYOUTS
from sakshi.pipeline.store.codec import readable

T = TypeVar("T")
FILE_NAME = "search-1.sqlite"
_RANKED = 500  # more matches than this come newest first, because ranking reads every one
_MAX_TERMS = 24
_SHIFT = 32  # a row's id is its session's number, then its event's position
_SEARCHED = ("text", "conclusion", "falsifier", "test", "pros", "cons", "failure_modes", "source")
# These scripts put no space between words, so each character is indexed as one.
_UNSPACED, _GAP = re.compile("([\u3040-\u30ff\u3400-\u9fff])"), "\u200b"

_SCHEMA = """
CREATE TABLE IF NOT EXISTS runs (
    number INTEGER PRIMARY KEY, id BLOB NOT NULL UNIQUE, size INTEGER NOT NULL, updated INTEGER
);
CREATE VIRTUAL TABLE IF NOT EXISTS items USING fts5(
    text, kind UNINDEXED, tokenize = 'porter unicode61 remove_diacritics 2'
);
INSERT INTO items (items, rank) VALUES ('secure-delete', 1);
"""
_HITS = f"""
SELECT (SELECT id FROM runs WHERE number = items.rowid >> {_SHIFT}), rowid % {1 << _SHIFT}, kind,
    snippet(items, 0, '', '', '…', 30)
FROM items WHERE items MATCH ? ORDER BY {{}} LIMIT ? OFFSET ?
"""


class Hit(NamedTuple):
    run: bytes
    position: int
    kind: str
    excerpt: str


class Index:
    def __init__(self, folder: Path | None, sessions: Sessions) -> None:
        self._path, self._sessions = folder and folder / FILE_NAME, sessions
        self._db: apsw.Connection | None = None
        self._sizes: dict[bytes, int] | None = None
        self.damaged: set[bytes] = set()

    def search(self, query: str, offset: int, limit: int) -> tuple[list[Hit], int]:
        """Items with all of the words, or failing that with any, and how many there are."""
        words = [word for word in query.split() if any(map(str.isalnum, word))][:_MAX_TERMS]
        words = [word for word in words if usual(word.lower()) not in FILLER] or words
        terms = ['"{}"'.format(_spaced(word).replace('"', '""')) for word in words]

        def look(db: apsw.Connection) -> tuple[list[Hit], int]:
            for match in dict.fromkeys([" AND ".join(terms), " OR ".join(terms)] if terms else []):
                count = "SELECT count(*) FROM items WHERE items MATCH ?"
                if total := db.execute(count, (match,)).get:
                    order = "rank" if total <= _RANKED else "rowid DESC"
                    rows = db.execute(_HITS.format(order), (match, limit, offset))
                    return [Hit(r, at, k, text.replace(_GAP, "")) for r, at, k, text in rows], total
            return [], 0

        return self._current(look)

    def sessions(self) -> list[bytes]:
        """Every session, the last written first, and then the damaged ones."""
        query = "SELECT id FROM runs WHERE updated IS NOT NULL ORDER BY updated DESC, number DESC"
        listed = self._current(lambda db: [run for (run,) in db.execute(query)])
        return listed + sorted(self.damaged.difference(listed))

    def close(self) -> None:
        if self._db:
            self._db.close()
        self._db = self._sizes = None

    def _current(self, ask: Callable[[apsw.Connection], T]) -> T:
        try:
            try:
                return ask(self._caught_up())
            except (apsw.CorruptError, apsw.NotADBError, apsw.ReadOnlyError):  # or deleted
                self.close()
                for suffix in ("", "-wal", "-shm"):
                    Path(f"{self._path}{suffix}").unlink(missing_ok=True)
                return ask(self._caught_up())
        except (apsw.Error, OSError) as error:
            raise StoreError(
                f"Cannot use the search index {self._path}: {error}. It is safe to delete."
            ) from None

    def _caught_up(self) -> apsw.Connection:
        db = self._db or self._connect()
        sizes = self._sessions.store.sizes()
        if sizes != self._sizes:
            seen = self._sizes or dict(db.execute("SELECT id, size FROM runs"))
            for run in [run for run in sizes if sizes[run] != seen.get(run)]:
                self._update(db, run)
            for run in seen.keys() - sizes.keys():
                with db:
                    _drop(db, run)
            self._sizes = sizes
        return db

    def _connect(self) -> apsw.Connection:
        if self._path:
            os.close(os.open(self._path, os.O_CREAT | os.O_WRONLY, 0o600))
        self._db = db = apsw.Connection(str(self._path or ":memory:"))
        db.set_busy_timeout(30_000)
        db.transaction_mode = "IMMEDIATE"
        db.execute("PRAGMA secure_delete = ON; PRAGMA synchronous = OFF").fetchall()
        with db:
            db.execute(_SCHEMA)
        return db

    def _update(self, db: apsw.Connection, run: bytes) -> None:
        with db:  # held while the session is read, so that a slower process cannot rewind it
            known = db.execute("SELECT size, updated FROM runs WHERE id = ?", (run,)).get
            if not (known[1] is not None if known else self._sessions.may_be_one(run)):
                stored = self._sessions.store.head(run)
                _advance(db, run, stored[1] if stored else 0, None)
                return
            try:
                view = View(self._sessions.open(run).run)
            except EvidenceError:
                self.damaged.add(run)
                _drop(db, run)
                return
            self.damaged.discard(run)
            start, size = known[0] if known else 0, view.run.chain.size
            if start > size:  # the store was restored from a backup
                _drop(db, run)
                start = 0
            first = _advance(db, run, size, view.run.time) << _SHIFT
            items = ((at, view.graph.kind(at)) for at in range(start, size))
            rows = [(first + at, _searchable(view, at), kind) for at, kind in items if kind]
            db.executemany("INSERT INTO items (rowid, text, kind) VALUES (?, ?, ?)", rows)


def _advance(db: apsw.Connection, run: bytes, size: int, updated: int | None) -> int:
    upsert = (
        "INSERT INTO runs VALUES (NULL, ?1, ?2, ?3) "
        "ON CONFLICT (id) DO UPDATE SET size = ?2, updated = ?3 RETURNING number"
    )
    return int(db.execute(upsert, (run, size, updated)).get)


def _drop(db: apsw.Connection, run: bytes) -> None:
    """Remove a session's text. Both kinds of secure delete are on, so it leaves the file too."""
    if number := db.execute("DELETE FROM runs WHERE id = ? RETURNING number", (run,)).get:
        rows = number << _SHIFT, (number + 1) << _SHIFT
        db.execute("DELETE FROM items WHERE rowid >= ? AND rowid < ?", rows)


def _searchable(view: View, position: int) -> str:
    event = view.graph.events[position]
    fields = [getattr(event, name) for name in LAYOUTS[event.KIND].content if name in _SEARCHED]
    texts = [text for field in fields if field for text in _each(field)]
    return _spaced(" · ".join(map(readable, texts)))


def _each(field: bytes | tuple[bytes, ...]) -> tuple[bytes, ...]:
    return field if isinstance(field, tuple) else (field,)


def _spaced(text: str) -> str:
    return _UNSPACED.sub(rf"{_GAP}\1{_GAP}", text.replace("\0", " "))
