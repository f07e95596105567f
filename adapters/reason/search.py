"""Recall across sessions, from a full-text index that is only a cache of the log.

It catches up when it is asked, so a write costs nothing here. Deleting the file loses nothing.
"""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path
from typing import NamedTuple, TypeVar

import apsw

from sakshi.adapters.reason.lexicon import FILLER, usual
from sakshi.adapters.reason.sessions import Sessions
from sakshi.adapters.reason.view import View
from sakshi.pipeline.errors import EvidenceError, StoreError
from sakshi.pipeline.events.registry import LAYOUTS
from sakshi.pipeline.store.codec import readable

T = TypeVar("T")
FILE_NAME = "search-1.sqlite"
_RANKED = 500  # more matches than this come newest first, because ranking reads every one
_MAX_TERMS = 24
_MAX_TERM = 200  # characters: `1,1,1` is a phrase, whose every token is sought at every place
_MARK, _BEFORE, _AFTER = "\x01", 60, 160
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
    highlight(items, 0, '{_MARK}', '')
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
        self._version = 0
        self.damaged: set[bytes] = set()

    def search(self, query: str, offset: int, limit: int) -> tuple[list[Hit], int]:
        """Items with all of the words, or failing that with any, and how many there are."""
        words = [word for word in query.split() if any(map(str.isalnum, word))][:_MAX_TERMS]
        words = list(dict.fromkeys(word[:_MAX_TERM] for word in words))
        words = [word for word in words if usual(word.lower()) not in FILLER] or words
        terms = ['"{}"'.format(_spaced(word).replace('"', '""')) for word in words]

        def look(db: apsw.Connection) -> tuple[list[Hit], int]:
            for match in dict.fromkeys([" AND ".join(terms), " OR ".join(terms)] if terms else []):
                count = "SELECT count(*) FROM items WHERE items MATCH ?"
                if total := db.execute(count, (match,)).get:
                    order = "rank" if total <= _RANKED else "rowid DESC"
                    rows = db.execute(_HITS.format(order), (match, limit, offset))
                    return [Hit(r, at, k, _excerpt(text)) for r, at, k, text in rows], total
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
                _delete(self._path)
                return ask(self._caught_up())
        except (apsw.Error, OSError) as error:
            raise StoreError(
                f"Cannot use the search index {self._path}: {error}. It is safe to delete."
            ) from None

    def _caught_up(self) -> apsw.Connection:
        db = self._db = self._db or _connect(self._path)
        self._follow_erasures(db)
        if (version := db.pragma("data_version")) != self._version:  # another process wrote to it
            self._sizes, self._version = None, version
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

    def _follow_erasures(self, db: apsw.Connection) -> None:
        """Whoever erased may be on another machine, with no way to reach this file."""
        bulletin = self._sessions.bulletin
        seen, issue = db.pragma("user_version"), bulletin.issue()
        if seen != issue:
            with db:
                _purge(db, bulletin.runs(seen, issue))
                db.pragma("user_version", issue)
            self._sizes = None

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


def erase_from(path: Path, runs: Iterable[bytes]) -> None:
    """Remove these runs' text. What is left of them is indexed again by the next search."""
    try:
        if path.exists():
            with closing(_connect(path)) as db:
                db.pragma("synchronous", "full")
                with db:
                    _purge(db, runs)
    except apsw.BusyError:
        raise StoreError(f"Another process holds the search index {path}.") from None
    except apsw.Error:
        _delete(path)


def _connect(path: Path | None) -> apsw.Connection:
    if path and not path.exists():
        os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
    db = apsw.Connection(str(path or ":memory:"))
    db.set_busy_timeout(30_000)
    db.transaction_mode = "IMMEDIATE"
    db.execute("PRAGMA secure_delete = ON; PRAGMA synchronous = OFF").fetchall()
    with db:
        db.execute(_SCHEMA)
    return db


def _delete(path: Path | None) -> None:
    for suffix in ("", "-journal") if path else ():
        Path(f"{path}{suffix}").unlink(missing_ok=True)


def _purge(db: apsw.Connection, runs: Iterable[bytes] | None) -> None:
    """None stands for every run."""
    sessions = {run for (run,) in db.execute("SELECT id FROM runs WHERE updated IS NOT NULL")}
    for run in sessions if runs is None else sessions.intersection(runs):
        _drop(db, run)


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


def _excerpt(marked: str) -> str:
    """The text around the first match. FTS5's own `snippet` is quadratic in the matches."""
    before, _, after = marked.replace(_GAP, "").partition(_MARK)
    after = after.replace(_MARK, "")
    if len(before) + len(after) <= _BEFORE + _AFTER:
        return before + after
    if len(before) > _BEFORE:
        before = "…" + before[-_BEFORE:].split(" ", 1)[-1]
    if len(after) > _AFTER:
        after = after[:_AFTER].rsplit(" ", 1)[0] + "…"
    return before + after


def _spaced(text: str) -> str:
    return _UNSPACED.sub(rf"{_GAP}\1{_GAP}", text.replace("\0", " "))
