"""Finding and opening the store that the user has chosen."""

import os
import re
from importlib.util import find_spec
from pathlib import Path

from sakshi.adapters.system.files import path_of
from sakshi.adapters.system.home import home_folder
from sakshi.adapters.system.install import require_whole
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.store.protocol import Store

# What was meant for a database. Taken for a folder, it would put a password in a file's name.
_NOT_A_FOLDER = re.compile(r"://|^\W*postgres(ql)?:|\b(password|host|dbname) *=", re.IGNORECASE)


def store_url(location: str | None = None) -> str | None:
    """The URL of the store, if it is in PostgreSQL. It may hold a password: never show it."""
    location = location or os.environ.get("SAKSHI_STORE", "")
    if not _NOT_A_FOLDER.search(location):
        return None
    if not location.startswith(("postgresql://", "postgres://")):
        raise UsageError("The store must be a folder, or a URL that starts with postgresql://.")
    if not (find_spec("psycopg") and find_spec("procrastinate")):
        raise UsageError("A PostgreSQL store needs an extra: pip install 'sakshi[postgres]'.")
    return location


def store_name() -> str:
    """Where the chosen store is, in a form that is safe to show."""
    if url := store_url():
        from sakshi.adapters.storage.database import Database

        return Database(url).name
    return str(folder.absolute()) if (folder := store_folder()) else ":memory:"


def store_folder(location: str | None = None) -> Path | None:
    """Where the store's files on this machine are. None for a store that is kept in memory.

    For a PostgreSQL store those are only caches, such as the search index.
    """
    location = location or os.environ.get("SAKSHI_STORE")
    if url := store_url(location):
        from blake3 import blake3

        from sakshi.adapters.storage.database import Database

        folder = home_folder() / "postgres" / blake3(Database(url).name.encode()).hexdigest(8)
        for made in (folder.parent.parent, folder.parent, folder):
            made.mkdir(mode=0o700, parents=True, exist_ok=True)
        return folder
    if location == ":memory:":
        return None
    return path_of(location).expanduser() if location else home_folder()


def open_store(location: str | None = None, *, create: bool = True) -> Store:
    """The store at `location`, or at SAKSHI_STORE, or in the home.

    Without `create`, a store that does not exist reads as an empty one.
    """
    from sakshi.adapters.storage.memory import MemoryStore

    require_whole("A store of runs")
    if url := store_url(location):
        from sakshi.adapters.storage.postgres import PostgresStore

        if (shared := PostgresStore(url, create=create)).exists:
            return shared
        shared.close()
        return MemoryStore()
    from sakshi.adapters.storage.sqlite import FILE_NAME, SqliteStore

    folder = store_folder(location)
    if folder is None or not (create or os.path.lexists(folder / FILE_NAME)):
        return MemoryStore()
    return SqliteStore(folder)
