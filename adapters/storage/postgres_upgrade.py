"""From format 1, which kept content in clear, to format 2. Each schema takes one transaction."""

import logging
import time
from collections.abc import Iterable
from contextlib import suppress

from psycopg.errors import LockNotAvailable
from psycopg.sql import SQL, Identifier

from sakshi.adapters.storage import postgres_schema as schema
from sakshi.adapters.storage.database import Connection, Database
from sakshi.adapters.storage.encryption import NO_KEY, Cipher, Key
from sakshi.pipeline.events.registry import from_record
from sakshi.pipeline.events.run import RunOpened
from sakshi.pipeline.store.checks import Violation
from sakshi.pipeline.store.merkle import leaf_hash
from sakshi.pipeline.store.names import is_run
from sakshi.pipeline.store.record import Entry, open_entry

# In the order in which readers lock them. PostgreSQL looks for a deadlock only after a second.
_LOCK = """
SET LOCAL lock_timeout = '200ms'; LOCK sakshi.records, sakshi.vault, sakshi.runs;
SET LOCAL lock_timeout TO DEFAULT
"""
_BETWEEN_TRIES_S = 0.5
_SET_ASIDE = """
ALTER TABLE sakshi.runs ADD key bigint NOT NULL DEFAULT 0;
ALTER TABLE sakshi.vault RENAME TO old_vault;
ALTER TABLE sakshi.old_vault RENAME CONSTRAINT vault_pkey TO old_vault_pkey;
"""
_OLD_ROWS = schema.page_of(
    """SELECT run, position, openings, (SELECT id FROM sakshi.runs WHERE number = run)
    FROM sakshi.old_vault WHERE (run, position) > (%s::bigint, %s::bigint)""",
    "length(openings)",
    "run, position",
)
_NEW_ROWS = """
INSERT INTO sakshi.vault SELECT * FROM unnest(%b::bigint[], %b::bigint[], %b::bytea[], %b::bigint[])
"""
_NEW_KEY = """
WITH named AS (UPDATE sakshi.runs SET key = %(id)s::bigint WHERE number = %(run)s)
INSERT INTO {} VALUES (%(run)s, %(id)s::bigint, %(secret)b)
"""
_OWNER = "SELECT pg_get_userbyid(relowner) FROM pg_class WHERE oid = %s::regclass"
_GRANTS = """
SELECT CASE WHEN grantee = 0 THEN 'public' ELSE pg_get_userbyid(grantee) END, privilege_type
FROM pg_class, aclexplode(relacl) WHERE oid = %s::regclass AND grantee <> relowner
"""
_BEFORE_ALL = -(1 << 63)


def upgrade(database: Database) -> None:
    """Nothing happens to a schema that is absent, or up to date."""
    database.upgrade("sakshi_queue", schema.QUEUE_FORMAT, _encrypt_inputs)
    database.upgrade("sakshi", schema.FORMAT, _encrypt_vault)


def _encrypt_vault(db: Connection) -> None:
    logging.getLogger("sakshi").warning(
        "sakshi: upgrading the store, which copies its content once. Its other clients wait."
    )
    _lock_store(db)
    db.execute(_SET_ASIDE + schema.VAULT + schema.KEYS)
    after, run, key = (_BEFORE_ALL, _BEFORE_ALL), None, NO_KEY
    while page := db.execute(_OLD_ROWS, after, binary=True).fetchall():
        rows = []
        for number, position, openings, name, *_ in page:
            if number != run:
                run, key = number, _give_key(db, number, name or _lost_name(db, number))
                cipher = Cipher(key.secret) if key.id else None
            stored = cipher.encrypt(openings) if cipher else openings
            rows.append((number, position, stored, key.id))
        db.execute(_NEW_ROWS, [list(column) for column in zip(*rows, strict=True)])
        after = page[-1][:2]
    _share_like(db, "sakshi.old_vault", ["sakshi.vault", *schema.KEY_TABLES])
    db.execute("DROP TABLE sakshi.old_vault")


def _lock_store(db: Connection) -> None:
    """To hold one lock and wait long for the next would deadlock with a reader that has that."""
    while True:
        with suppress(LockNotAvailable), db.transaction():
            db.execute(_LOCK)
            return
        time.sleep(_BETWEEN_TRIES_S)


def _give_key(db: Connection, number: int, name: bytes) -> Key:
    if not is_run(name):
        return NO_KEY
    key = Key.new()
    db.execute(_NEW_KEY.format(schema.key_table(name)), key._asdict() | {"run": number})
    return key


def _lost_name(db: Connection, number: int) -> bytes:
    """The id under which `repair` can list again the rows that no run has. Empty if no run's."""
    query = "SELECT record FROM sakshi.records WHERE run = %s AND position = 0"
    first = next((record for (record,) in db.execute(query, [number])), b"")
    with suppress(Violation):
        opened = from_record(open_entry(Entry(first, ())), ())
        if isinstance(opened, RunOpened) and opened.kind in ("ledger", "register"):
            return b""
    return leaf_hash(first)


def _encrypt_inputs(db: Connection) -> None:
    """The table is emptied and filled again, since its file also has the inputs of ended jobs."""
    db.execute("LOCK work; CREATE TABLE new_work (LIKE work)")
    db.execute(schema.JOB_KEYS)
    db.execute("INSERT INTO new_work SELECT * FROM work WHERE input IS NULL")
    for (job,) in db.execute("SELECT job FROM work WHERE input IS NOT NULL").fetchall():
        [(given,)] = db.execute("SELECT input FROM work WHERE job = %s", [job], binary=True)
        secret = Key.new().secret
        db.execute("INSERT INTO keys VALUES (%s, %b)", (job, secret))
        db.execute(
            "INSERT INTO new_work SELECT job, name, %b, run, losses, outcome FROM work "
            "WHERE job = %s",
            (Cipher(secret).encrypt(given), job),
        )
    db.execute("TRUNCATE work; INSERT INTO work SELECT * FROM new_work; DROP TABLE new_work")
    _share_like(db, "sakshi_queue.work", [schema.JOB_KEY_TABLE])


def _share_like(db: Connection, old: str, new: Iterable[str]) -> None:
    """Whoever could use the old table, such as an auditor's role, can use the new ones."""
    [(owner,)], grants = db.execute(_OWNER, [old]), db.execute(_GRANTS, [old]).fetchall()
    for table in map(SQL, new):
        db.execute(SQL("ALTER TABLE {} OWNER TO {}").format(table, Identifier(owner)))
        for role, right in grants:
            db.execute(SQL("GRANT {} ON {} TO {}").format(SQL(right), table, Identifier(role)))
