"""Recall across sessions, from a full-text index that is only a cache of the log.

It catches up when it is asked, so a write costs nothing here. Deleting the file loses nothing.
"""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

import apsw

from sakshi.adapters.config.lexicon import LEXICON
from sakshi.adapters.reason.sessions import Sessions
from sakshi.adapters.storage.search_index import (
    FILE_NAME,
    SESSION_SHIFT,
    connect,
    delete_file,
    drop_run,
    purge,
)
from sakshi.pipeline.errors import EvidenceError, StoreError
from sakshi.pipeline.events.registry import LAYOUTS
from sakshi.pipeline.store.codec import readable
from sakshi.pipeline.views.reason.session import SessionView

T = TypeVar("T")
_RANKED = 500  # more matches than this come newest first, because ranking reads every one
_MAX_TERMS = 24
_MAX_TERM = 200  # characters: `1,1,1` is a phrase, whose every token is sought at every place
_MARK, _BEFORE, _AFTER = "\x01", 60, 160
_SEARCHED = ("text", "conclusion", "falsifier", "test", "pros", "cons", "failure_modes", "source")
# These scripts put no space between words, so each character is indexed as one.
_UNSPACED, _GAP = re.compile("([\u3040-\u30ff\u3400-\u9fff])"), "\u200b"

_HITS = f"""
SELECT (SELECT id FROM runs WHERE number = items.rowid >> {SESSION_SHIFT}),
    rowid % {1 << SESSION_SHIFT}, kind, highlight(items, 0, '{_MARK}', '')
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
        words = [
            word for word in words if LEXICON.usual(word.lower()) not in LEXICON.filler
        ] or words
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
                delete_file(self._path)
                return ask(self._caught_up())
        except (apsw.Error, OSError) as error:
            raise StoreError(
                f"Cannot use the search index {self._path}: {error}. It is safe to delete."
            ) from None

    def _caught_up(self) -> apsw.Connection:
        db = self._db = self._db or connect(self._path)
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
                    drop_run(db, run)
            self._sizes = sizes
        return db

    def _follow_erasures(self, db: apsw.Connection) -> None:
        """Whoever erased may be on another machine, with no way to reach this file."""
        erasure_feed = self._sessions.erasure_feed
        seen, feed_position = db.pragma("user_version"), erasure_feed.feed_position()
        if seen != feed_position:
            with db:
                purge(db, erasure_feed.runs(seen, feed_position))
                db.pragma("user_version", feed_position)
            self._sizes = None

    def _update(self, db: apsw.Connection, run: bytes) -> None:
        with db:  # held while the session is read, so that a slower process cannot rewind it
            known = db.execute("SELECT size, updated FROM runs WHERE id = ?", (run,)).get
            if not (known[1] is not None if known else self._sessions.may_be_one(run)):
                stored = self._sessions.store.head(run)
                _advance(db, run, stored[1] if stored else 0, None)
                return
            try:
                view = self._sessions.view(run)
            except EvidenceError:
                self.damaged.add(run)
                drop_run(db, run)
                return
            self.damaged.discard(run)
            start, size = known[0] if known else 0, view.run.chain.size
            if start > size:  # the store was restored from a backup
                drop_run(db, run)
                start = 0
            first = _advance(db, run, size, view.run.time) << SESSION_SHIFT
            items = ((at, view.graph.kind(at)) for at in range(start, size))
            rows = [(first + at, _searchable(view, at), kind) for at, kind in items if kind]
            db.executemany("INSERT INTO items (rowid, text, kind) VALUES (?, ?, ?)", rows)


def _advance(db: apsw.Connection, run: bytes, size: int, updated: int | None) -> int:
    upsert = (
        "INSERT INTO runs VALUES (NULL, ?1, ?2, ?3) "
        "ON CONFLICT (id) DO UPDATE SET size = ?2, updated = ?3 RETURNING number"
    )
    return int(db.execute(upsert, (run, size, updated)).get)


def _searchable(view: SessionView, position: int) -> str:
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
