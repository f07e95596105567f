"""The events that open and close any run, and the one event of a register."""

from sakshi.pipeline.events.base import Event
from sakshi.pipeline.store.codec import (
    Digest,
    Label,
    Nonce,
)
from sakshi.pipeline.store.seal import Signed


class RunOpened(Event):
    KIND = "run.opened/1"
    nonce: Nonce
    store: Digest | None  # None in a ledger, whose own id is the store's
    kind: Label
    producer: Label
    program: Digest | None
    name: bytes | None = None


class RunAdopted(Event):
    """The writer took the run over from a signer that it does not vouch for."""

    KIND = "run.adopted/1"
    earlier: Signed


class RunInterrupted(Event):
    """The run's process died, and another is sealing it."""

    KIND = "run.interrupted/1"


class RunClosed(Event):
    KIND = "run.closed/1"


class RegisterSet(Event):
    """State that outlives runs. Each event has all of it, so only the last counts."""

    KIND = "register.set/1"
    value: bytes | None = None
