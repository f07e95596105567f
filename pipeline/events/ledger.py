"""The events of a store's ledger, which notes what happens to each run."""

from typing import Annotated, Literal

import msgspec

from sakshi.pipeline.events.base import Event
from sakshi.pipeline.store.codec import (
    Count,
    Digest,
    Label,
)
from sakshi.pipeline.store.seal import Signed

Cause = Literal["request", "retention"]


class LedgerOpened(Event):
    """`unkept` names the content fields that the run's writer drops, as `--redact` does."""

    KIND = "ledger.opened/1"
    run: Digest
    kind: Label
    unkept: Annotated[tuple[Label, ...], msgspec.Meta(max_length=64)]


class LedgerSealed(Event):
    KIND = "ledger.sealed/1"
    seal: Signed


class LedgerImported(Event):
    """The events from `start` on came with all of their content, but for the fields in `unkept`."""

    KIND = "ledger.imported/2"
    seal: Signed
    start: Count
    unkept: Annotated[tuple[Label, ...], msgspec.Meta(max_length=1024)] | None  # None if unknown


class LedgerImportedV1(LedgerImported):
    KIND = "ledger.imported/1"
    LACKS = {"start": 0, "unkept": None}


class LedgerErased(Event):
    """The content of a run's events, from `start` to before `stop`, is to leave the vault."""

    KIND = "ledger.erased/1"
    run: Digest
    start: Count
    stop: Count
    cause: Cause


class LedgerRotated(Event):
    KIND = "ledger.rotated/1"
    retired: Digest
    successor: Digest
