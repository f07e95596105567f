"""A connection to PostgreSQL that outlives a restart, and whose errors never hold its password."""

import os
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from sakshi.pipeline.errors import StoreError, UsageError

T = TypeVar("T")
Connection = psycopg.Connection[Any]
RECONNECT_S = 60.0
_PAUSE_S = 0.1
_PREPARED = 500  # statements. Some come in a copy for each key table.
# Without these, a server that vanishes would be waited for for hours. The URL may set others.
_DEFAULTS = {
    "fallback_application_name": "sakshi",
    "connect_timeout": "10",
    "keepalives_idle": "15",
    "keepalives_interval": "5",
    "tcp_user_timeout": "30000",
}
# Otherwise the database's own encoding is used, and under SQL_ASCII psycopg gives bytes for text.
_FIXED = {"client_encoding": "UTF8"}
# Every query has an index, which a young table's statistics would hide from the planner. The
# timeout frees the locks of a client that freezes. psycopg reads times in no other style.
_SESSION = """
SET search_path = sakshi_queue; SET DateStyle = ISO;
SET default_transaction_isolation = 'read committed';
SET idle_in_transaction_session_timeout = '20s';
SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off;
SELECT set_config('synchronous_commit', 'on', false)
WHERE current_setting('synchronous_commit') = 'off'
"""
_LOCAL = re.compile(r"|[/@].*|(?i:localhost)|127(\.[0-9]+){3}|::1")
_TLS_FIX = (
    "A remote database must be authenticated: add ?sslrootcert=FILE or ?sslrootcert=system to the "
    "URL, or choose an sslmode there."
)
_CREATION_LOCK = int.from_bytes(b"SKSH", "big")
_TABLES = """
SELECT relname FROM pg_namespace n LEFT JOIN pg_class ON relnamespace = n.oid AND relkind = 'r'
WHERE nspname = %s
"""


class UnreachableError(StoreError):
    """The server is down or the connection broke, so trying later may work."""


@dataclass
class _Session:
    lock: threading.RLock = field(default_factory=threading.RLock)
    connection: Connection | None = None
    in_transaction: bool = False


class Database:
    """Threads take turns on one connection. `greet` is run on each new one."""

    def __init__(self, url: str, greet: Callable[[Connection], None] = lambda db: None) -> None:
        settings = _parsed(url)
        port = f":{settings['port']}" if "port" in settings else ""
        host = settings.get("host", "").replace("/", "%2F")  # it may be a socket's folder
        self.name = f"postgresql://{host}{port}/{settings.get('dbname', '')}"
        self._tls = _tls_for(settings)
        chosen = _DEFAULTS | self._tls | _failover_for(settings) | settings | _FIXED
        self._conninfo, self._greet = make_conninfo("", **chosen), greet
        self.password = str(settings.get("password", ""))
        self._sessions: dict[int, _Session] = {}
        self._reached = False

    @property
    def in_transaction(self) -> bool:
        return self._session.in_transaction

    def run(self, action: str, work: Callable[[Connection], T]) -> T:
        """If the connection breaks, `work` runs again on a new one, unless it is in a transaction.

        A server that has never answered is not waited for: its URL is more likely wrong.
        """
        session, deadline = self._session, None
        with session.lock:
            while True:
                try:
                    return work(session.connection or self._connect(session))
                except psycopg.Error as error:
                    if session.connection and not session.connection.closed:
                        raise StoreError(self._failure(action, error)) from None
                    self.close()
                    deadline = deadline or time.monotonic() + RECONNECT_S * self._reached
                    if session.in_transaction or time.monotonic() >= deadline:
                        raise UnreachableError(self._failure(action, error)) from None
                    time.sleep(_PAUSE_S)
                except (KeyboardInterrupt, MemoryError):
                    self.close()  # it may be in the middle of an exchange
                    raise

    def rows(self, query: str, values: Sequence[Any] | Mapping[str, Any] = ()) -> list[Any]:
        def fetch(db: Connection) -> list[Any]:
            cursor = db.execute(query, values, binary=True)
            return [] if cursor.description is None else cursor.fetchall()

        return self.run("use", fetch)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All that this thread does inside happens at once and is synced, or does not happen."""
        session = self._session
        with session.lock:
            self.run("write to", lambda db: db.execute("BEGIN"))
            session.in_transaction = True
            try:
                yield
                # After a failed statement, PostgreSQL answers a commit by rolling back, in silence.
                if self.run("write to", lambda db: db.execute("COMMIT").statusmessage) != "COMMIT":
                    raise StoreError(f"Cannot write to the store {self.name}: a statement failed.")
            except BaseException:
                with suppress(StoreError):
                    self.run("write to", lambda db: db.execute("ROLLBACK"))
                raise
            finally:
                session.in_transaction = False

    def storable(self, text: str) -> str:
        """The text, with escapes for what the database's encoding may lack."""
        encoding = self.run("use", lambda db: db.info.parameter_status("server_encoding"))
        codec = "utf-8" if encoding in ("UTF8", "SQL_ASCII") else "ascii"
        return text.encode(codec, "backslashreplace").decode()

    def format_of(self, db: Connection, schema: str, newest: int) -> int:
        """0 if the schema is absent or empty. One that we cannot read is refused."""
        if not (tables := {name for (name,) in db.execute(_TABLES, [schema]) if name}):
            return 0
        if "format" not in tables:
            raise StoreError(f"{self.name} has a schema {schema}, but it is not a sakshi store.")
        [(found,)] = db.execute(f"SELECT max(version) FROM {schema}.format")
        if found not in range(1, newest + 1):
            raise StoreError(
                f"{self.name} has format {found} in its schema {schema}. "
                "Open it with a newer sakshi."
            )
        return int(found)

    def create(self, schema: str, version: int, tables: str) -> None:
        """Make the schema, unless another process does so first."""

        def make(db: Connection) -> None:
            with _one_at_a_time(db):
                if self.format_of(db, schema, version):
                    return
                if not db.execute(_TABLES, [schema]).fetchall():
                    db.execute(f"CREATE SCHEMA {schema}")
                db.execute(f"CREATE TABLE {schema}.format (version integer NOT NULL)")
                db.execute(f"INSERT INTO {schema}.format VALUES ({version})")
                db.execute(tables)

        self.run("create", make)

    def upgrade(self, schema: str, version: int, change: Callable[[Connection], None]) -> None:
        """If the schema has an older format, make all of this change to it, or none."""

        def make(db: Connection) -> None:
            if not 0 < self.format_of(db, schema, version) < version:
                return
            with _one_at_a_time(db):
                if self.format_of(db, schema, version) < version:
                    change(db)
                    db.execute(f"UPDATE {schema}.format SET version = {version}")

        self.run("upgrade", make)

    def close(self) -> None:
        session = self._session
        with session.lock:
            if session.connection:
                session.connection.close()
            if not session.in_transaction:  # whose rest must fail, and not go on without it
                session.connection = None

    @property
    def _session(self) -> _Session:
        """A forked process leaves its parent's connection and lock alone."""
        process = os.getpid()
        return self._sessions.get(process) or self._sessions.setdefault(process, _Session())

    def _connect(self, session: _Session) -> Connection:
        try:
            db = session.connection = psycopg.connect(self._conninfo, autocommit=True)
        except UnicodeError:  # psycopg resolves names itself, and expects only an OSError
            raise StoreError(
                f"Cannot open the store {self.name}: the host name is not valid."
            ) from None
        db.prepared_max = _PREPARED
        try:
            db.execute(_SESSION)
            self._greet(db)
        except psycopg.Error as error:
            if db.closed:
                raise
            self.close()
            raise StoreError(self._failure("open", error)) from None
        except BaseException:
            self.close()
            raise
        self._reached = True
        return db

    def _failure(self, action: str, error: psycopg.Error) -> str:
        # Only the first line, since the details may quote a row.
        cause = error.diag.message_primary or str(error).partition("\n")[0]
        said = f"Cannot {action} the store {self.name}: {' '.join(cause.split()).rstrip('.')}."
        return f"{said} {_TLS_FIX}" if self._tls and re.search("SSL|certificate", cause) else said


@contextmanager
def _one_at_a_time(db: Connection) -> Iterator[None]:
    with db.transaction():
        db.execute("SELECT pg_advisory_xact_lock(%s)", [_CREATION_LOCK])
        yield


def _tls_for(settings: Mapping[str, Any]) -> dict[str, str]:
    """libpq's own default checks no certificate, and falls back to sending the vault in clear."""

    chosen = _given(settings, "sslmode") or _given(settings, "service")
    is_local = all(map(_LOCAL.fullmatch, _hosts(settings)))
    return {} if chosen or is_local else {"sslmode": "verify-full"}


def _failover_for(settings: Mapping[str, Any]) -> dict[str, str]:
    """Of several hosts libpq takes the first that answers, which may have become a standby."""
    several = len(_hosts(settings)) > 1 and "PGTARGETSESSIONATTRS" not in os.environ
    return {"target_session_attrs": "read-write"} if several else {}


def _hosts(settings: Mapping[str, Any]) -> list[str]:
    return (_given(settings, "hostaddr") or _given(settings, "host")).split(",")


def _given(settings: Mapping[str, Any], name: str) -> str:
    return str(settings.get(name) or os.environ.get(f"PG{name.upper()}", ""))


def _parsed(url: str) -> dict[str, Any]:
    """libpq quotes what it cannot parse, and takes the rest of an unescaped password for a host."""
    login, _, _ = url.partition("://")[2].rpartition("@")
    if not set(login) & set("@/"):
        with suppress(psycopg.Error, ValueError):
            settings = conninfo_to_dict(url)
            if not str(settings.get("port", "")).strip("0123456789,"):
                return settings
    raise UsageError(
        "The store's URL is malformed. Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
        "with any @, / or % inside a part written as %40, %2F or %25."
    )
