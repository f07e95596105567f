"""Erasing from PostgreSQL, where a deleted row's bytes stay until its whole table is rewritten.

So the rows are deleted, what is left of the run moves to a new key, and only the small table that
held the old key is rewritten. specs/postgres.md says why erasers and writers may overlap.
"""

import time
from collections.abc import Collection
from typing import NamedTuple

from sakshi.adapters.storage.database import Database
from sakshi.adapters.storage.encryption import Cipher, Key
from sakshi.adapters.storage.postgres_keys import replace_key
from sakshi.adapters.storage.postgres_schema import JOB_KEY_TABLE, key_table, page_of
from sakshi.pipeline.errors import StoreError

OLD_READERS_S = 30.0  # how long an erasure waits for transactions that can still see a key
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.005, 1.0

_DELETE = """
DELETE FROM sakshi.vault WHERE run = (SELECT number FROM sakshi.runs WHERE id = %b)
AND position >= %s::bigint AND position < %s::bigint
"""
_HAS_JOBS = "SELECT FROM pg_tables WHERE (schemaname, tablename) = ('sakshi_queue', 'work')"
# A job's input is a receipt of its run, or else the cases and prompt that the run starts with.
_DELETE_INPUTS = f"""
WITH emptied AS (
    UPDATE sakshi_queue.work SET input = NULL FROM sakshi_queue.procrastinate_jobs WHERE job = id
    AND run = %b AND input IS NOT NULL AND (%s OR NOT starts_with(task_name, 'scan/')) RETURNING job
) DELETE FROM {JOB_KEY_TABLE} WHERE job IN (SELECT job FROM emptied)
"""
_UNDER_OLD_KEYS = page_of(
    """SELECT position, key, openings FROM sakshi.vault
    WHERE run = %s AND position > %s::bigint AND key = ANY(%s::bigint[])""",
    "length(openings)",
    "position",
)
_MOVE = """
UPDATE sakshi.vault SET key = %(key)s::bigint, openings = moved.openings
FROM unnest(%(positions)b::bigint[], %(openings)b::bytea[]) AS moved (at, openings)
WHERE run = %(run)s AND position = at AND key = ANY(%(old)s::bigint[])
AND position BETWEEN %(first)s::bigint AND %(last)s::bigint
"""
# Autovacuum has no user. `backend_type` would say so too, but is hidden for other users' sessions.
_OLD_READERS = """
SELECT FROM pg_stat_activity WHERE usesysid IS NOT NULL AND (
    age(backend_xid) >= age(%(erasure)s::xid)
    OR age(backend_xmin) >= age(%(erasure)s::xid) AND datname = current_database()
)
"""
# A rewrite sets relfrozenxid to the oldest transaction whose deleted rows it had to keep. A plain
# VACUUM advances it too, and leaves the bytes, so the table must also have moved to a new file.
_FILE = """
SELECT relfilenode, age(relfrozenxid) < age(%(erasure)s::xid), pg_has_role(relowner, 'USAGE')
FROM pg_class WHERE oid = %(table)s::text::regclass
"""


class _Rewrite(NamedTuple):
    is_done: bool
    is_owner: bool


def delete_content(database: Database, run: bytes, start: int, stop: int) -> None:
    if database.rows(_HAS_JOBS):
        database.rows(_DELETE_INPUTS, (run, start == 0 and stop > 1))
    database.rows(_DELETE, (run, start, stop))


def destroy_keys(database: Database, runs: Collection[bytes]) -> None:
    """Leave no key in the database's files that opens a deleted row of these runs, or of a job."""
    for run in runs:
        _move_to_new_key(database, run)
    jobs = [JOB_KEY_TABLE] if database.rows(_HAS_JOBS) else []
    _rewrite(database, [*sorted(set(map(key_table, runs))), *jobs])


def _move_to_new_key(database: Database, run: bytes) -> None:
    if replaced := database.run("write to", lambda db: replace_key(db, run)):
        number, new, older = replaced
        _encrypt_again(database, number, older, new)
        retire = f"DELETE FROM {key_table(run)} WHERE run = %s AND id = ANY(%s::bigint[])"
        database.rows(retire, (number, [key.id for key in older]))


def _encrypt_again(database: Database, run: int, older: list[Key], new: Key) -> None:
    """A page at a time, so that no lock is held for long. A damaged row is left unreadable."""
    ciphers, cipher = {key.id: Cipher(key.secret) for key in older}, Cipher(new.secret)
    old, last = list(ciphers), -1
    while page := database.rows(_UNDER_OLD_KEYS, (run, last, old)):
        opened = ((at, ciphers[key].decrypt(stored)) for at, key, stored, *_ in page)
        moved = {at: cipher.encrypt(data) for at, data in opened if data is not None}
        first, last = page[0][0], page[-1][0]
        rows = {"positions": list(moved), "openings": list(moved.values())}
        where = {"run": run, "first": first, "last": last, "old": old}
        database.rows(_MOVE, rows | where | {"key": new.id})


def _rewrite(database: Database, tables: list[str]) -> None:
    """A plain VACUUM would leave the bytes. Waiting for a lock would queue others behind it."""
    [(after_deleting,)] = database.rows("SELECT pg_current_xact_id()::xid::text")
    erasure = {"erasure": after_deleting}
    deadline, pause = time.monotonic() + OLD_READERS_S, _FIRST_PAUSE_S
    while True:
        if not database.rows(_OLD_READERS, erasure):
            tried = {table: _try_rewrite(database, table, after_deleting) for table in tables}
            if not (tables := [table for table in tables if not tried[table].is_done]):
                return
            if not all(tried[table].is_owner for table in tables):
                deadline = 0  # waiting cannot help
        if time.monotonic() >= deadline:
            raise StoreError(
                f"The content is deleted from {database.name}, but is still in its files. "
                "Do this again as the owner of its tables, once older transactions, backups and "
                "standbys no longer hold it."
            )
        time.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE_S)


def _try_rewrite(database: Database, table: str, erasure: str) -> _Rewrite:
    values = {"table": table, "erasure": erasure}
    [(old_file, _, _)] = database.rows(_FILE, values)
    database.rows(f"VACUUM (FULL, SKIP_LOCKED) {table}")
    [(file, dropped_rows, is_owner)] = database.rows(_FILE, values)
    return _Rewrite(file != old_file and dropped_rows, is_owner)
