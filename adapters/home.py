"""Where the keys and the store are."""

import os
from pathlib import Path

from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.store.protocol import Store


def home_folder() -> Path:
    if named := os.environ.get("SAKSHI_HOME"):
        return Path(named).expanduser()
    from platformdirs import user_data_path

    return user_data_path("sakshi", appauthor=False)


def store_folder(location: str | None = None) -> Path | None:
    """None for a store that is kept in memory."""
    location = location or os.environ.get("SAKSHI_STORE")
    if location and "://" in location:
        raise UsageError("The store must be a folder: this release has no store behind a URL.")
    if location == ":memory:":
        return None
    return Path(location).expanduser() if location else home_folder()


def open_store(location: str | None = None, *, create: bool = True) -> Store:
    """The store at `location`, or at SAKSHI_STORE, or in the home.

    Without `create`, a store that does not exist reads as an empty one.
    """
    from sakshi.adapters.storage.memory import MemoryStore
    from sakshi.adapters.storage.sqlite import FILE_NAME, SqliteStore

    folder = store_folder(location)
    if folder is None or not (create or os.path.lexists(folder / FILE_NAME)):
        return MemoryStore()
    return SqliteStore(folder)
