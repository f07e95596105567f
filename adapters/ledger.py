"""The store's ledger: a log of which runs were opened, sealed and imported."""

from typing import NoReturn

from msgspec.structs import replace
from nacl.signing import SigningKey

from sakshi.adapters.keys import own_keys
from sakshi.adapters.writer import START, Writer, opening
from sakshi.pipeline.errors import EvidenceError
from sakshi.pipeline.events import Event, RunAdopted
from sakshi.pipeline.replay import Problem, step
from sakshi.pipeline.store.checks import Check, Violation
from sakshi.pipeline.store.protocol import LEDGER, Store
from sakshi.pipeline.store.seal import Head, Signed, open_signed


def store_id(store: Store, key: SigningKey) -> bytes:
    """The id of the store's ledger, which is started if need be."""
    while store.head(LEDGER) is None:
        writer = Writer(store, key)
        writer.append(opening("ledger", "", None))
        writer.try_commit(LEDGER, sync=False)
    return _at_head(store, key).life.id


def note(store: Store, key: SigningKey, event: Event) -> None:
    """Add an event to the ledger. On return it is on disk, with all that was written before it."""
    store_id(store, key)
    while True:
        writer = _at_head(store, key)
        writer.append(event)
        if writer.try_commit(LEDGER, sync=True):
            return


def _at_head(store: Store, key: SigningKey) -> Writer:
    """A ledger's state is its chain alone, so the signed head restores it without a fold."""
    try:
        return _continued(store, key, *(store.head(LEDGER) or _missing()))
    except Violation as violation:
        raise EvidenceError(
            f"The store's ledger is damaged. {Problem.of(violation, None)} "
            "Keep this store as it is, and set SAKSHI_STORE to a new folder to go on."
        ) from None


def _continued(store: Store, key: SigningKey, signed: Signed, size: int) -> Writer:
    head = open_signed(signed)
    run = step(START, next(store.entries(LEDGER, 0, 1), None) or _missing())
    if not isinstance(head, Head) or (head.run, head.chain.size) != (run.chain.last, size):
        raise Violation(Check.SIGNED_PREFIX, "its head is not the head of these records")
    writer = Writer(store, key, replace(run, chain=head.chain))
    if signed.signer != bytes(key.verify_key) and signed.signer not in own_keys():
        writer.append(RunAdopted(signed))
    return writer


def _missing() -> NoReturn:
    raise Violation(Check.CHAIN, "its first record is missing")
