"""Copying one snapshot of a store into an empty one, of any kind: a backup, or a restore.

Records never change, so the heads of one instant are a snapshot, and no writer has to wait. The
ledger is copied last. A copy that has none is therefore unfinished, and can be taken up again.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from msgspec.structs import replace
from nacl.signing import SigningKey
from returns.pipeline import is_successful

from sakshi.adapters.audit.registers import damage_in, damage_of_run
from sakshi.adapters.audit.store import audit_stored_run, damage_only_options
from sakshi.adapters.log import ledger
from sakshi.adapters.log.erasure.forget import empty_vault
from sakshi.adapters.log.erasure.pending import update_pending
from sakshi.adapters.log.ledger_index import index_so_far
from sakshi.adapters.log.transfer import commits
from sakshi.pipeline.errors import StoreError, UsageError
from sakshi.pipeline.events.ledger import LedgerErased
from sakshi.pipeline.stages.ledger.erased import NOTHING_ERASED, Erasures, by_run
from sakshi.pipeline.stages.ledger.index import LedgerIndex
from sakshi.pipeline.store.checks import Violation
from sakshi.pipeline.store.names import is_register, is_run, title_of
from sakshi.pipeline.store.protocol import LEDGER, Commit, Store
from sakshi.pipeline.store.record import Entry
from sakshi.pipeline.store.seal import Signed
from sakshi.pipeline.verify.audit import DAMAGED
from sakshi.pipeline.verify.log import verify_log

_COMMIT_BYTES = 8 << 20
_PLACES = 256


class Copied(NamedTuple):
    runs: int
    events: int
    damaged: list[str]  # what an audit of the copy would call damage


def copy_store(source: Store, target: Store, erased: Sequence[LedgerErased] = ()) -> Copied:
    """No content is copied that the source's ledger, or `erased`, says was erased."""
    _check_target(source, target)
    known, _ = index_so_far(source)
    while True:
        erasures = by_run([*known.erased.values(), *erased])
        snapshot = {name: (head, size) for name, head, size in source.heads()}
        held = {name: size for name, _, size in target.heads()}
        empty_vault(target, {run: erasures[run] for run in erasures if run in held})
        for name, (head, size) in snapshot.items():
            if name != LEDGER and size > held.get(name, 0):
                entries = erasures.get(name, NOTHING_ERASED).applied_to(
                    _readable(source, name, size)
                )
                _append(target, name, commits(entries, held.get(name, 0), head, _COMMIT_BYTES))
        # Content that went meanwhile must go from the copy too, with its note in the copy's ledger.
        latest, _ = index_so_far(source)
        if latest.erased == known.erased:
            break
        known = latest
    head, size = snapshot.pop(LEDGER)
    damaged = list(_damaged_runs(source, target, (head, size), snapshot, erasures))
    entries = _readable(source, LEDGER, size)
    with target.transaction():
        _append(target, LEDGER, commits(entries, held.get(LEDGER, 0), head))
    if stored := target.head(LEDGER):
        target.append(LEDGER, Commit(stored[1], (), stored[0]), sync=True)
    chains = {each[0]: each for each in target.heads() if not is_run(each[0])}
    for name in (*filter(is_register, snapshot), LEDGER):
        found = damage_in(target, chains[name]) if name in chains else _unreadable(name)
        damaged += filter(None, [found])
    sizes = target.sizes()
    return Copied(len(sizes), sum(sizes.values()), damaged)


def restore(
    backup: Store, target: Store, key: SigningKey, later: Sequence[LedgerErased]
) -> tuple[Copied, list[bytes]]:
    """`later` are the erasures that other ledgers know of. The restored ledger gets them too.

    Also gives the runs that lost content by them, since those ledgers may be damaged or forged.
    """
    copied = copy_store(backup, target, later)
    (index, damage), sizes = index_so_far(target), target.sizes()
    if not damage and (new := list(_unnoted(later, index.erasures(), sizes))):
        ledger.note(target, key, *new)
        update_pending(target, key, by_run(new))  # their content was never copied
    backed_up, _ = index_so_far(backup)
    return copied, list(by_run(_unnoted(later, backed_up.erasures(), sizes)))


def _unnoted(
    events: Sequence[LedgerErased], noted: Erasures, sizes: dict[bytes, int]
) -> Iterator[LedgerErased]:
    for event in dict.fromkeys(events):
        # The run may go on from where the backup has it, and those events will be new ones.
        stop = min(event.stop, sizes.get(event.run, 0))
        if noted.get(event.run, NOTHING_ERASED).first_kept(event.start) < stop:
            yield replace(event, stop=stop)


def _check_target(source: Store, target: Store) -> None:
    """It may hold part of an earlier try, or only this store's own ledger, but nothing else."""
    ours = {name: size for name, _, size in source.heads()}
    held = {name: size for name, _, size in target.heads()}
    if LEDGER not in ours:
        raise UsageError("The source has no ledger: it is empty, or a backup that did not finish.")
    if LEDGER in held and target.runs():
        raise UsageError("The destination already has runs, and is never overwritten.")
    for name, size in held.items():
        last = min(size, ours.get(name, 0)) - 1
        if last < 0 or _record(source, name, last) != _record(target, name, last):
            raise UsageError("The destination holds another store, and is never overwritten.")


def _record(store: Store, name: bytes, position: int) -> list[bytes]:
    return [entry.record for entry in store.entries(name, position, position + 1)]


def _readable(store: Store, name: bytes, size: int) -> Iterator[Entry]:
    """Content that cannot be read must not keep the later events, or other runs, from the copy."""
    done = 0
    try:
        for entry in store.entries(name, 0, size):
            yield entry
            done += 1
    except Violation:
        yield from takewhile(lambda entry: entry.record, _each_at(store, name, done, size))


def _each_at(store: Store, name: bytes, start: int, stop: int) -> Iterator[Entry]:
    for first in range(start, stop, _PLACES):
        yield from store.entries_at([(name, at) for at in range(first, min(first + _PLACES, stop))])


def _append(target: Store, name: bytes, parts: Iterator[Commit]) -> None:
    for commit in parts:
        if not target.append(name, commit, sync=False):
            raise StoreError("Another process is writing to the destination.")


def _damaged_runs(
    source: Store,
    target: Store,
    ledger_head: tuple[Signed, int],
    names: Iterable[bytes],
    erasures: Erasures,
) -> Iterator[str]:
    """Audits the copy's runs against the snapshot's ledger, so it finds damage on either side."""
    index, (signed, size) = LedgerIndex(), ledger_head
    whole = is_successful(
        verify_log(lambda: (signed, source.entries(LEDGER, 0, size)), index.watch)
    )
    options, sizes = damage_only_options(), target.sizes()
    for run in dict.fromkeys([*index.runs, *filter(is_run, names)]):
        if ledger_entry := index.runs.get(run):
            ledger_entry.erased += erasures.get(run, NOTHING_ERASED)
        elif run not in sizes:
            yield _unreadable(run)
            continue
        standing, verdict, _ = audit_stored_run(
            target, run, ledger_entry, options, seen=run in sizes
        )
        if standing.state == "unlisted" and (sizes[run] == 1 or not whole):
            continue  # it was about to be listed, or the fault is the ledger's
        if standing.state in DAMAGED or verdict is None or not verdict.integrity_ok:
            yield damage_of_run(run, standing)


def _unreadable(name: bytes) -> str:
    return f"{title_of(name)} cannot be read."
