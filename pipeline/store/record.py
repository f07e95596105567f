"""Records, and the chain that orders them. This layer knows nothing of what events mean."""

from typing import Annotated

import msgspec

from sakshi.pipeline.store.checks import Check, Violation
from sakshi.pipeline.store.codec import MALFORMED, Count, Digest, Label, Time, Value, malformed
from sakshi.pipeline.store.commitment import SALT_SIZE, commit
from sakshi.pipeline.store.merkle import append, leaf_hash, root

MAX_RECORD_SIZE = 4 << 20
MAX_ENTRY_SIZE = 32 << 20
_MAX_CONTENT_SIZE = MAX_ENTRY_SIZE - MAX_RECORD_SIZE - 1024
_FewFields = msgspec.Meta(max_length=16)


class Record(Value):
    position: Count
    previous: Digest
    time: Time
    kind: Label
    body: msgspec.Raw
    commitments: Annotated[tuple[Digest | None, ...], _FewFields]


Openings = Annotated[tuple[bytes | None, ...], _FewFields]


class Entry(Value):
    """A record's stored bytes, with an opening or None for each commitment, or with none at all."""

    record: bytes
    openings: Openings


class Chain(Value):
    """All that must be remembered of a run's records to take the next one."""

    size: Count
    last: Digest
    peaks: tuple[Digest, ...]

    @property
    def root(self) -> bytes:
        return root(self.peaks)


Link = tuple[Chain, Record, Entry]  # an entry, with its record and the chain that ends with it

EMPTY_CHAIN = Chain(0, bytes(32), ())
# What a run has for its latest record and entry before its first event.
NO_RECORD, NO_ENTRY = Record(0, bytes(32), 0, "", msgspec.Raw(), ()), Entry(b"", ())

decode_record = msgspec.msgpack.Decoder(Record).decode


def link(chain: Chain, entry: Entry) -> tuple[Chain, Record]:
    """Add an entry to the chain. A record's id is its leaf hash."""
    record, size = _parsed(entry.record), chain.size
    if record.position != size:
        raise Violation(
            Check.CHAIN, f"event {record.position} is in its place: events were dropped or moved"
        )
    if record.previous != chain.last:
        raise Violation(Check.CHAIN, "it names another predecessor: it or that event was changed")
    if entry.openings:
        _check_openings(record, entry.openings)
    identity = leaf_hash(entry.record)
    return Chain(size + 1, identity, append(chain.peaks, size, identity)), record


def open_entry(entry: Entry) -> Record:
    """The record of an entry that stands alone, with its content checked."""
    record = _parsed(entry.record)
    if entry.openings:
        _check_openings(record, entry.openings)
    return record


def _parsed(stored: bytes) -> Record:
    if len(stored) > MAX_RECORD_SIZE:
        raise Violation(Check.RECORD, f"the record is over {MAX_RECORD_SIZE >> 20} MiB")
    try:
        return decode_record(stored)
    except MALFORMED as error:
        raise malformed(Check.RECORD, "the record", error) from None


def _check_openings(record: Record, openings: Openings) -> None:
    commitments, room = record.commitments, _MAX_CONTENT_SIZE
    if len(openings) != len(commitments):
        raise Violation(Check.CONTENT, "its content has the wrong number of fields")
    for index, opening in enumerate(openings):
        if opening is None:
            continue
        if (room := room - len(opening)) < 0:
            raise Violation(Check.CONTENT, "its content is too large for a receipt")
        if len(opening) <= SALT_SIZE or commit(opening) != commitments[index]:
            raise Violation(Check.CONTENT, "its content is not what the record committed to")
