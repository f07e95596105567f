"""Reading the files that users write, and writing ours so that a crash leaves the old one whole."""

import os
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from sakshi.pipeline.errors import UsageError

MAX_TEXT_FILE = 4 << 20
_READER_WAITS_S = (0.01, 0.05, 0.2, 0.5, 1, 2)


def path_of(name: str | os.PathLike[str]) -> Path:
    """Refuses a name that the system cannot be asked about, for which it raises no OSError."""
    with suppress(UnicodeEncodeError):
        if b"\0" not in os.fsencode(name):
            return Path(name)
    raise UsageError(f"The path {os.fspath(name)!a} holds a null character or a lone surrogate.")


def read_bytes(path: Path, what: str, limit: int = MAX_TEXT_FILE) -> bytes:
    try:
        with path_of(path).open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            data = b"" if size > limit else file.read(size + 1 if size else limit + 1)
    except OSError as error:
        raise UsageError(f"Cannot read the {what} {path}: {error.strerror}.") from None
    if max(size, len(data)) > limit:
        raise UsageError(f"The {what} {path} is over the limit of {limit >> 20} MiB.")
    return data


def read_text(path: Path, what: str, limit: int = MAX_TEXT_FILE) -> str:
    try:
        text = read_bytes(path, what, limit).decode("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise UsageError(f"The {what} {path} is not UTF-8 text. Save it again as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def write_file(path: Path, chunks: Iterable[bytes]) -> None:
    """Replace `path` all at once. A device or pipe, such as /dev/stdout, is written in place."""
    try:
        if path_of(path).exists() and not path.is_file():
            with path.open("wb") as file:
                file.writelines(chunks)
            return
        _replace(path.resolve(), chunks)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from None


def _replace(path: Path, chunks: Iterable[bytes]) -> None:
    draft = path.with_name(f".{os.urandom(6).hex()}.tmp")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with draft.open("xb") as file:
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        # Windows replaces no file while it is open, as in a virus scanner or a `sakshi verify`.
        for wait in _READER_WAITS_S if sys.platform == "win32" else ():
            with suppress(PermissionError):
                draft.replace(path)
                return
            time.sleep(wait)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
