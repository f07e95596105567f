"""The store that many machines share: one schema of a PostgreSQL database.

An append is one statement, so a client that stalls holds no lock. specs/postgres.md has the format.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any

from sakshi.adapters.storage.columns import (
    decode_head,
    decode_openings,
    entry_or_unopenable,
    head_or_unsigned,
)
from sakshi.adapters.storage.database import Connection, Database
from sakshi.adapters.storage.encryption import NO_KEY, Cipher, Key
from sakshi.adapters.storage.postgres_erasure import delete_content, destroy_keys
from sakshi.adapters.storage.postgres_keys import current_key, decrypted, keys_sql, keys_sql_by_name
from sakshi.adapters.storage.postgres_schema import FORMAT, KEYS, LOG, PAGE_ROWS, key_table, page_of
from sakshi.adapters.storage.postgres_upgrade import upgrade
from sakshi.adapters.storage.sieve_sql import condition
from sakshi.pipeline.store.checks import Check, Violation
from sakshi.pipeline.store.codec import encode
from sakshi.pipeline.store.merkle import leaf_hash
from sakshi.pipeline.store.names import RUN_ID_SIZE, is_run
from sakshi.pipeline.store.protocol import Commit, Repair
from sakshi.pipeline.store.record import Entry, open_entry
from sakshi.pipeline.store.seal import Signed
from sakshi.pipeline.store.sieve import Place, Sieve, Sifted, Span

_MOST_UNSYNCED = 4 << 20  # bytes
_KEYS_KEPT = 4096

_ADD = """
WITH claimed AS ({} RETURNING number),{}
records AS (
    INSERT INTO sakshi.records
    SELECT number, %(position)s::bigint + n - 1, record
    FROM claimed, unnest(%(records)b::bytea[]) WITH ORDINALITY AS given (record, n)
), vault AS (
    INSERT INTO sakshi.vault
    SELECT number, %(position)s::bigint + n - 1, openings, %(key)s::bigint
    FROM claimed, unnest(%(vault)b::bytea[]) WITH ORDINALITY AS given (openings, n)
    WHERE openings IS NOT NULL
), peaks AS (
    INSERT INTO sakshi.peaks
    SELECT number, size, hash
    FROM claimed, unnest(%(sizes)b::bigint[], %(peaks)b::bytea[]) AS given (size, hash)
    ON CONFLICT (run, size) DO UPDATE SET hash = excluded.hash
)
SELECT CASE WHEN NOT %(sync)s THEN set_config('synchronous_commit', 'off', true) END FROM claimed
"""
_START = """
INSERT INTO sakshi.runs (id, size, last, head, key)
VALUES (%(run)b, %(size)s::bigint, %(last)b, %(head)b, %(key)s::bigint) ON CONFLICT (id) DO NOTHING
"""
_FIRST_KEY = "key AS (INSERT INTO {} SELECT number, %(key)s::bigint, %(secret)b FROM claimed),"
_ADVANCE = _ADD.format(
    """
UPDATE sakshi.runs SET size = %(size)s::bigint, last = coalesce(%(last)b, last), head = %(head)b
WHERE id = %(run)b AND size = %(position)s::bigint AND coalesce(last = %(previous)b, true)
AND key = %(key)s::bigint
""",
    "",
)
_IS_RUN = f"length(id) = {RUN_ID_SIZE}"
_OF_RUN = "run = (SELECT number FROM sakshi.runs WHERE id = %b)"
_NUMBER = "(SELECT number FROM sakshi.runs WHERE id = %(run)b)"
# The keys come in the same statement, since an erasure may replace them at any time.
_CONTENT = """
LEFT JOIN LATERAL (
    SELECT openings, {key} AS key FROM sakshi.vault v
    WHERE (v.run, v.position) = (r.run, r.position) OFFSET 0
) AS content ON true
"""
_SIZE = "length(record) + coalesce(length(openings), 0)"
_PAGE = page_of(
    f"""SELECT position, record, openings, key, {{keys}} AS keys FROM sakshi.records r {_CONTENT}
    WHERE run = {_NUMBER} AND position >= %(start)s::bigint AND position < %(stop)s::bigint""",
    _SIZE,
    "position",
)
_SIFT = """
SELECT n - 1, position, record
FROM unnest(%b::bytea[], %b::bigint[], %b::bigint[]) WITH ORDINALITY AS span (id, start, stop, n),
LATERAL (
    SELECT position, record FROM sakshi.records
    WHERE run = (SELECT number FROM sakshi.runs WHERE id = span.id)
    AND position >= start AND position < stop AND {} OFFSET 0
) AS passed ORDER BY n, position
"""
_PAGE_AT = page_of(
    f"""SELECT n, record, openings, key, keys
    FROM unnest(%b::bytea[], %b::bigint[]) WITH ORDINALITY AS place (name, at, n)
    LEFT JOIN LATERAL (
        SELECT record, openings, key, {{keys}} AS keys FROM sakshi.records r {_CONTENT}
        WHERE run = (SELECT number FROM sakshi.runs WHERE id = name) AND position = at OFFSET 0
    ) AS entry ON true""",
    _SIZE,
    "n",
)
_LAST = """
SELECT last, record FROM sakshi.runs, sakshi.records
WHERE id = %(run)b AND size = %(position)s::bigint AND run = number AND position = size - 1
"""
_REPAIR_LAST = """
UPDATE sakshi.runs SET last = %(previous)b WHERE id = %(run)b AND size = %(position)s::bigint
"""
_RECLAIM = """
INSERT INTO sakshi.runs (number, id, size, head)
SELECT run, %b, max(position) + 1, '' FROM sakshi.records WHERE run = (
    SELECT min(run) FROM sakshi.records WHERE position = 0 AND record = %b
    AND run NOT IN (SELECT number FROM sakshi.runs)
) GROUP BY run ON CONFLICT DO NOTHING RETURNING number
"""
_LIST = "INSERT INTO sakshi.runs (id, size, head) VALUES (%b, 0, '') ON CONFLICT (id) DO NOTHING"
_SET_HEAD = """
UPDATE sakshi.runs SET size = %s::bigint, head = %b, last = NULL
WHERE id = %b AND size = %s::bigint RETURNING number
"""
_PUT_RECORD = """
INSERT INTO sakshi.records VALUES (%s::bigint, %s::bigint, %b)
ON CONFLICT (run, position) DO UPDATE SET record = excluded.record
"""
_PUT_CONTENT = "INSERT INTO sakshi.vault VALUES (%s::bigint, %s::bigint, %b, %s::bigint)"


class PostgresStore:
    durable, folder = True, None

    def __init__(self, url: str, *, create: bool = True) -> None:
        self.database, self._format = Database(url, self._greet), 0
        self._keys: dict[
            bytes, Key
        ] = {}  # as last seen. An append under a replaced one is refused.
        self._erasing: dict[int, set[bytes]] = {}  # by thread: the runs whose keys are yet to go
        # A crash of the server loses these while their writers live on, so they are sent again.
        self._unsynced: list[dict[str, Any]] = []
        self._unsynced_bytes = 0
        self.database.run("open", lambda db: None)
        if create and not self.exists:
            self.database.create("sakshi", FORMAT, LOG + KEYS)
            self.database.run("open", self._greet)

    @property
    def exists(self) -> bool:
        return self._format > 0

    @property
    def can_erase(self) -> bool:
        """PostgreSQL cannot rewrite a table inside a transaction, such as a worker's."""
        return not self.database.in_transaction

    def append(self, run: bytes, commit: Commit, *, sync: bool) -> bool:
        self._upgrade()
        values, in_doubt = _values(run, commit), False
        weight = 1024 + sum(map(len, filter(None, values["records"] + values["vault"])))

        def send(db: Connection) -> bool:
            nonlocal in_doubt
            at_once = self.database.in_transaction  # which syncs, or else is undone
            values["sync"] = sync or at_once or self._unsynced_bytes + weight > _MOST_UNSYNCED
            again, in_doubt = in_doubt, True
            added = self._add(db, values) or (again and _holds(db, run, commit))
            if not (added or (_repaired_last(db, values) and self._add(db, values))):
                return False
            if not values["sync"]:
                self._unsynced += [values] * bool(commit.entries)
                self._unsynced_bytes += weight
            elif not at_once:
                self._unsynced, self._unsynced_bytes = [], 0
            return True

        return self.database.run("write to", send)

    def transaction(self) -> AbstractContextManager[None]:
        self._upgrade()
        return self.database.transaction()

    def reclaim(self, run: bytes, first: bytes) -> bool:
        self._upgrade()
        return bool(self._query(_RECLAIM, run, first))

    def repair(self, run: bytes, repair: Repair) -> bool:
        seen, head, size, entries = repair
        with self.transaction():
            if not seen:
                self._query(_LIST, run)
            if not (claimed := self._query(_SET_HEAD, size, encode(head), run, seen)):
                return False
            [(number,)] = claimed
            for table in ("records", "vault"):
                outside = "run = %s AND position NOT BETWEEN 0 AND %s::bigint - 1"
                self._query(f"DELETE FROM sakshi.{table} WHERE {outside}", number, size)
            key = self.database.run("write to", lambda db: current_key(db, run))
            for position, entry in entries:
                self._query(_PUT_RECORD, number, position, entry.record)
                here = "run = %s AND position = %s::bigint"
                self._query(f"DELETE FROM sakshi.vault WHERE {here}", number, position)
                for stored in filter(None, _encrypted([_content(entry)], key)):
                    self._query(_PUT_CONTENT, number, position, stored, key.id)
        return True

    def peak(self, run: bytes, size: int) -> bytes | None:
        query = f"SELECT hash FROM sakshi.peaks WHERE {_OF_RUN} AND size = %s::bigint"
        return next((peak for (peak,) in self._query(query, run, size)), None)

    def head(self, run: bytes) -> tuple[Signed, int] | None:
        for head, size in self._query("SELECT head, size FROM sakshi.runs WHERE id = %b", run):
            return decode_head(head), size
        return None

    def entries(self, run: bytes, start: int, stop: int) -> Iterator[Entry]:
        # Records never change, so pages need no transaction, and a long read survives a restart.
        span = {"run": run, "stop": stop}
        keys = keys_sql(run, _NUMBER)
        while start < stop and (page := self._page(_PAGE, keys, span | {"start": start})):
            for _, record, stored, key, packed, *_ in page:
                if stored is not None and (stored := decrypted(stored, key, packed)) is None:
                    raise Violation(Check.CONTENT, "its content in the vault cannot be decrypted")
                yield Entry(record, decode_openings(stored) if stored else ())
            last, *_, found, _ = page[-1]
            start = stop if len(page) == found < PAGE_ROWS else last + 1

    def sift(self, spans: Sequence[Span], sieve: Sieve) -> list[Sifted]:
        test = condition(sieve, _literal, "position({} IN record)")
        return self.database.rows(_SIFT.format(test), _columns(spans)) if spans else []

    def entries_at(self, places: Sequence[Place]) -> Iterator[Entry]:
        done = 0
        while done < len(places):
            wanted = places[done : done + PAGE_ROWS]
            keys = keys_sql_by_name((run for run, _ in wanted), "name", "r.run")
            page = self._page(_PAGE_AT, keys, _columns(wanted))
            for _, record, stored, key, packed, *_ in page:
                if stored is not None and (stored := decrypted(stored, key, packed)) is None:
                    yield Entry(record or b"", (b"",))  # which fits no commitment
                else:
                    yield entry_or_unopenable(record, stored)
            done += len(page)

    def runs(self, prefix: str = "") -> list[bytes]:
        low, high = (bytes.fromhex(prefix.ljust(64, digit)) for digit in "0f")
        query = f"SELECT number, id FROM sakshi.runs WHERE id BETWEEN %b AND %b AND {_IS_RUN}"
        return [run for _, run in sorted(self._query(query, low, high), reverse=True)]

    def sizes(self) -> dict[bytes, int]:
        return dict(self._query(f"SELECT id, size FROM sakshi.runs WHERE {_IS_RUN}"))

    def heads(self) -> list[tuple[bytes, Signed, int]]:
        rows = self._query("SELECT id, head, size FROM sakshi.runs ORDER BY number")
        return [(name, head_or_unsigned(head), size) for name, head, size in rows]

    def erase(self, run: bytes, start: int, stop: int, *, more: bool = False) -> None:
        self._upgrade()
        runs = self._erasing.setdefault(thread := threading.get_ident(), set())
        runs.add(run)
        delete_content(self.database, run, start, stop)
        if not more:
            del self._erasing[thread]
            destroy_keys(self.database, runs)

    def close(self) -> None:
        self.database.close()

    def _query(self, query: str, *values: bytes | int) -> list[Any]:
        return self.database.rows(query, values)

    def _page(self, query: str, keys: str, values: Any) -> list[Any]:
        """A store of format 1 is read as it is, so that reading needs no right to write."""
        if self._format < FORMAT:
            page = self.database.rows(query.format(key=NO_KEY.id, keys="NULL::bytea"), values)
            [(self._format,)] = self._query("SELECT max(version) FROM sakshi.format")
            if self._format < FORMAT:  # or else it was upgraded meanwhile
                return page
        return self.database.rows(query.format(key="key", keys=keys), values)

    def _upgrade(self) -> None:
        if self._format < FORMAT:
            upgrade(self.database)
            self._format = FORMAT

    def _add(self, db: Connection, values: dict[str, Any]) -> bool:
        run = values["run"]
        if not values["position"]:
            key = Key.new() if is_run(run) else NO_KEY
            first_key = _FIRST_KEY.format(key_table(run)) if key.id else ""
            return self._add_with(key, db, _ADD.format(_START, first_key), values)
        key = self._keys.get(run) or current_key(db, run)
        while not self._add_with(key, db, _ADVANCE, values):
            tried, key = key, current_key(db, run) if is_run(run) else key
            if key == tried:
                return False
        return True

    def _add_with(self, key: Key, db: Connection, query: str, values: dict[str, Any]) -> bool:
        keyed = {"key": key.id, "secret": key.secret, "vault": _encrypted(values["vault"], key)}
        if db.execute(query, values | keyed, prepare=True).rowcount != 1:
            return False
        if len(self._keys) >= _KEYS_KEPT:
            self._keys.clear()
        self._keys[values["run"]] = key
        return True

    def _greet(self, db: Connection) -> None:
        self._format = self.database.format_of(db, "sakshi", FORMAT)
        for values in self._unsynced:
            self._add(db, values)


def _literal(data: bytes) -> str:
    return rf"E'\\x{data.hex()}'::bytea"


def _columns(rows: Sequence[Sequence[Any]]) -> list[list[Any]]:
    return [list(column) for column in zip(*rows, strict=True)]


def _values(run: bytes, commit: Commit) -> dict[str, Any]:
    position, entries, head, peaks = commit
    previous = None
    with suppress(IndexError, Violation):
        previous = open_entry(Entry(entries[0].record, ())).previous
    return {
        "run": run,
        "position": position,
        "size": position + len(entries),
        "previous": previous,
        "last": leaf_hash(entries[-1].record) if entries else None,
        "head": encode(head),
        "records": [entry.record for entry in entries],
        "vault": list(map(_content, entries)),
        "sizes": [size for size, _ in peaks],
        "peaks": [peak for _, peak in peaks],
    }


def _content(entry: Entry) -> bytes | None:
    return encode(entry.openings) if any(entry.openings) else None


def _encrypted(contents: list[bytes | None], key: Key) -> list[bytes | None]:
    if key == NO_KEY:
        return contents
    cipher = Cipher(key.secret)
    return [content and cipher.encrypt(content) for content in contents]


def _repaired_last(db: Connection, values: dict[str, Any]) -> bool:
    """`last` only repeats what the last record says, and if wrong would refuse every append."""
    for last, record in db.execute(_LAST, values):
        if last != values["previous"] == leaf_hash(record):
            return db.execute(_REPAIR_LAST, values).rowcount == 1
    return False


def _holds(db: Connection, run: bytes, commit: Commit) -> bool:
    """Whether a commit whose answer was lost got through. Its last record implies the others."""
    query = f"SELECT record FROM sakshi.records WHERE {_OF_RUN} AND position = %s::bigint"
    found = db.execute(query, (run, commit.position + len(commit.entries) - 1)).fetchone()
    return bool(commit.entries) and found == (commit.entries[-1].record,)
