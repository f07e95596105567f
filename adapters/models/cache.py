"""Where quantised weights and machine code are kept, and what makes them stale."""

import os
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import platformdirs
from blake3 import blake3

from sakshi.pipeline import engine


def cache_folder(part: str) -> Path:
    return Path(os.environ.get("SAKSHI_CACHE") or platformdirs.user_cache_dir("sakshi")) / part


def fingerprint(*facts: object) -> str:
    return blake3(ascii(facts).encode()).hexdigest(16)


def contents(paths: Iterable[Path]) -> str:
    """A fingerprint of these files' names and bytes."""
    return fingerprint(*((path.name, blake3(path.read_bytes()).digest()) for path in sorted(paths)))


@cache
def source_version() -> str:
    """Changes with any line of the engine."""
    folders = (Path(engine.__file__).parent, Path(__file__).parent)
    return contents(path for folder in folders for path in folder.rglob("*.py"))
