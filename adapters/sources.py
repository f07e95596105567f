"""Finding a run, in a receipt file or in the store, for `examine` to read."""

import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path

from returns.result import Failure

from sakshi.adapters.home import open_store
from sakshi.adapters.keys import own_keys
from sakshi.pipeline.errors import EvidenceError, UsageError
from sakshi.pipeline.examine import Intact, Source, Watcher, examine
from sakshi.pipeline.store.checks import Check, Violation
from sakshi.pipeline.store.protocol import LEDGER, Store
from sakshi.pipeline.store.receipt import read_receipt
from sakshi.pipeline.store.record import Entry
from sakshi.pipeline.store.seal import Signed, open_signed

_RUN_PREFIX = re.compile(r"[0-9a-fA-F]{4,64}")


@contextmanager
def locate(run_or_file: str | os.PathLike[str]) -> Iterator[Source]:
    name = os.fspath(run_or_file)
    if os.path.lexists(name) or not _RUN_PREFIX.fullmatch(name):
        with in_file(Path(name)) as source:
            yield source
    else:
        with closing(open_store(create=False)) as store:
            yield in_store(store, find_run(store, name))


@contextmanager
def in_file(path: Path) -> Iterator[Source]:
    try:
        file = path.open("rb")
    except OSError as error:
        raise UsageError(f"Cannot read the receipt {path}: {error.strerror}.") from None

    def source() -> tuple[Signed, Iterator[Entry]]:
        if file.seekable():
            file.seek(0)
        return read_receipt(file)

    with file:
        yield source


def in_store(store: Store, run: bytes) -> Source:
    head = cache(store.head)  # every pass sees the same prefix, even of a run that is growing

    def source() -> tuple[Signed, Iterator[Entry]]:
        stored = head(run)
        if stored is None or run not in (LEDGER, open_signed(stored[0]).run):
            raise Violation(Check.SIGNED_PREFIX, "another run is stored under this run's id")
        return stored[0], store.entries(run, 0, stored[1])

    return source


def find_run(store: Store, prefix: str) -> bytes:
    if not _RUN_PREFIX.fullmatch(prefix):
        raise UsageError(f"{prefix!r} is not a run id: give at least 4 of its hex digits.")
    match store.runs(prefix.lower()):
        case [run]:
            return run
        case []:
            raise UsageError(f"There is no run or file {prefix}. `sakshi runs` lists the runs.")
        case several:
            raise UsageError(f"{len(several)} runs start with {prefix}: give more digits.")


def read_intact(source: Source, name: str, watch: Watcher | None = None) -> Intact:
    examined = examine(source, watch)
    if isinstance(examined, Failure):
        raise EvidenceError(f"{name} does not verify. {examined.failure().problem}")
    return examined.unwrap()


def read_again(source: Source, intact: Intact, watch: Watcher) -> None:
    """A second pass, for work that should start only on a run that is known to be intact."""
    if read_intact(source, "The run", watch).run.chain != intact.run.chain:
        raise EvidenceError("The run changed while it was being read. Try again.")


def read_own(store: Store, run: bytes, watch: Watcher | None = None) -> Intact:
    """A stored run that this home may sign: intact, and last written with one of its keys."""
    name = f"Run {run.hex()[:12]}"
    intact = read_intact(in_store(store, run), name, watch)
    if intact.signed.signer not in own_keys():
        raise EvidenceError(
            f"{name} was last written with the key {intact.signed.signer.hex()}, which is not "
            "this home's, so it may have been rewritten. If that key is yours, set "
            "SAKSHI_SIGNING_KEY."
        )
    return intact
