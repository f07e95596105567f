"""Finding a run, in a receipt file or in the store, for `verify_log` to read."""

import os
import re
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from functools import cache
from io import BufferedReader
from pathlib import Path
from typing import IO

from returns.result import Failure

from sakshi.adapters.keys.keyring import home_trust, own_keys
from sakshi.adapters.log.imported_endorsements import load_endorsements
from sakshi.adapters.storage.location import open_store
from sakshi.adapters.system.files import path_of
from sakshi.adapters.system.work_limit import allowed_budget
from sakshi.pipeline.errors import EvidenceError, UnprovedError, UsageError
from sakshi.pipeline.replay import RunState
from sakshi.pipeline.store import disclosure
from sakshi.pipeline.store.checks import Check, Violation
from sakshi.pipeline.store.endorsement import Endorsements
from sakshi.pipeline.store.names import is_run, title_of
from sakshi.pipeline.store.protocol import Store
from sakshi.pipeline.store.receipt import read_receipt
from sakshi.pipeline.store.record import Entry
from sakshi.pipeline.store.seal import (
    Signed,
    open_signed,
    size_mismatch,
    size_of,
    unverified_statement,
)
from sakshi.pipeline.verify.log import Intact, Source, Watcher, verify_log
from sakshi.pipeline.verify.run import budget_for, rejection, verdict_on
from sakshi.pipeline.verify.verdict import Verdict, VerificationPolicy
from sakshi.pipeline.work import TOO_COSTLY

RUN_PREFIX = re.compile(r"[0-9a-fA-F]{4,64}")


def _names_a_run(name: str) -> bool:
    return bool(RUN_PREFIX.fullmatch(name)) and not os.path.lexists(name)


@contextmanager
def locate(run_or_file: str | os.PathLike[str]) -> Iterator[Source]:
    name = os.fspath(run_or_file)
    if _names_a_run(name):
        with closing(open_store(create=False)) as store:
            yield in_store(store, find_run(store, name))
    else:
        with in_file(Path(name)) as source:
            yield source


@contextmanager
def in_file(path: Path) -> Iterator[Source]:
    with open_evidence(path) as file:
        yield in_stream(file)


def in_stream(file: IO[bytes]) -> Source:
    def source() -> tuple[Signed, Iterator[Entry]]:
        file.seek(0)
        return read_receipt(file)

    return source


def open_evidence(path: Path) -> BufferedReader:
    """Evidence is read more than once, which a pipe cannot be."""
    try:
        if not path_of(path).is_file() and path.exists() and not path.is_dir():
            raise UsageError(f"{path} is a pipe or a device. Save it to a file first.")
        return path.open("rb")
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None


def first_bytes(run_or_file: str | os.PathLike[str], size: int = 64) -> bytes:
    """How a file starts, which tells its type. Nothing for a run's id. A missing file raises."""
    if _names_a_run(os.fspath(run_or_file)):
        return b""
    with open_evidence(Path(run_or_file)) as file:
        return file.read(size)


def disclosure_in(run_or_file: str | os.PathLike[str]) -> bytes | None:
    """The bytes of a file that discloses one event, if that is what this names."""
    is_one = first_bytes(run_or_file).startswith(disclosure.MAGIC[:-1])
    return first_bytes(run_or_file, disclosure.MAX_SIZE + 1) if is_one else None


def in_store(store: Store, run: bytes) -> Source:
    # Every pass sees the same prefix, even of a run that is growing.
    head = cache(lambda: stored_head(store, run))

    def source() -> tuple[Signed, Iterator[Entry]]:
        signed, size = head()
        return signed, entries(signed, size)

    def entries(signed: Signed, size: int) -> Generator[Entry, None, Endorsements]:
        yield from store.entries(run, 0, size)
        if size > size_of(statement := unverified_statement(signed)):  # no writer could continue it
            raise Violation(Check.SIGNED_PREFIX, size_mismatch(size, statement))
        return load_endorsements(store, signed)

    return source


def stored_head(store: Store, run: bytes) -> tuple[Signed, int]:
    stored = store.head(run)
    if stored is None or (open_signed(stored[0]).run != run and is_run(run)):
        raise Violation(Check.SIGNED_PREFIX, "another run is stored under this run's id")
    return stored


def find_run(store: Store, prefix: str) -> bytes:
    if not RUN_PREFIX.fullmatch(prefix):
        raise UsageError(f"{prefix!r} is not a run id: give at least 4 of its hex digits.")
    match store.runs(prefix.lower()):
        case [run]:
            return run
        case []:
            raise UsageError(f"There is no run or file {prefix}. `sakshi runs` lists the runs.")
        case several:
            raise UsageError(f"{len(several)} runs start with {prefix}: give more digits.")


def read_intact(
    source: Source,
    name: str,
    watch: Watcher | None = None,
    after: RunState | None = None,
    *,
    verify_policy: VerificationPolicy | None = None,
) -> Intact:
    """A signer whom `verify_policy` refuses gets no costly work, but is not refused here."""
    budget = (
        budget_for(source, verify_policy, allowed_budget()) if verify_policy else allowed_budget()
    )
    checked = verify_log(source, watch, after or RunState(budget=budget))
    if not isinstance(checked, Failure):
        return checked.unwrap()
    problem = checked.failure().problem
    if problem.detail != TOO_COSTLY:
        raise EvidenceError(f"{name} does not verify. {problem}")
    if (
        verify_policy
        and (verdict := rejection(checked.failure(), verify_policy)).authority_ok is False
    ):
        raise EvidenceError(f"{name} does not verify. {verdict.reasons[0]}")
    raise UnprovedError(f"{name} does not verify. {problem}")


def acceptable_verdict(intact: Intact, name: str, verify_policy: VerificationPolicy) -> Verdict:
    """The verdict on a run that is fit to show: its signer may be unknown, but not wrong."""
    verdict = verdict_on(intact, verify_policy)
    if False in (verdict.authority_ok, verdict.timestamp_ok, verdict.countersigned_ok):
        raise EvidenceError(f"{name} does not verify. {' '.join(verdict.reasons)}")
    return verdict


def read_again(source: Source, intact: Intact, watch: Watcher) -> None:
    """A second pass, for work that should start only on a run that is known to be intact."""
    if read_intact(source, "The run", watch).run.chain != intact.run.chain:
        raise EvidenceError("The run changed while it was being read. Try again.")


def read_own(store: Store, run: bytes, watch: Watcher | None = None) -> Intact:
    """A stored run that this home may sign: intact, and last written with one of its keys."""
    intact = read_intact(in_store(store, run), title_of(run), watch)
    check_own(intact.signed, run)
    return intact


def check_own(head: Signed, run: bytes) -> None:
    if head.signer in own_keys():
        return
    written = f"{title_of(run)} was last written with the key {head.signer.hex()}"
    if head.signer in home_trust().revoked:
        raise EvidenceError(f"{written}, which is revoked, so this home does not sign it.")
    raise EvidenceError(
        f"{written}, which is not this home's, so it may have been rewritten. If that key is "
        "yours, set SAKSHI_SIGNING_KEY."
    )
