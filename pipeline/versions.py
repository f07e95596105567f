"""Finding a stage's rules by the name that a run recorded.

A released rule set is part of the stored format: runs that name it are verified by it for good.
Each stage keeps one table of them. The versions share all the code in which they agree, so an
entry lists only the points on which some versions differ. Writers use the newest.
"""

from collections.abc import Mapping
from typing import Generic, TypeVar

from sakshi.pipeline.store.checks import Check, Unknown

Rules = TypeVar("Rules")


class Versions(Generic[Rules]):
    def __init__(self, oldest_first: Mapping[str, Rules]) -> None:
        self.by_name = oldest_first
        *_, self.newest = oldest_first

    def find(self, name: str, check: Check) -> Rules:
        """A name that this release lacks makes `check` unknown: a later release may have it."""
        if name not in self.by_name:
            raise Unknown(check, f"it is decided by the rules {name!r}")
        return self.by_name[name]
