"""The file that discloses one event. It proves that the event is in a signed run, and no more."""

from collections.abc import Callable
from typing import Annotated

import msgspec

from sakshi.pipeline.store import merkle
from sakshi.pipeline.store.checks import Check, Violation
from sakshi.pipeline.store.codec import Digest, Value, decoder, encode
from sakshi.pipeline.store.record import MAX_ENTRY_SIZE, Entry, Record, open_entry
from sakshi.pipeline.store.seal import Head, Seal, Signed, open_signed, tree_of

MAGIC = b"\x89sakshi event\r\n\x1a\n\x01"
MAX_SIZE = MAX_ENTRY_SIZE + (8 << 20)


class Disclosure(Value):
    signed: Signed
    entry: Entry
    proof: Annotated[tuple[Digest, ...], msgspec.Meta(max_length=64)]


_decode: Callable[[bytes], Disclosure] = decoder(Disclosure, Check.FILE, "the disclosure")


def write_disclosure(disclosure: Disclosure) -> bytes:
    return MAGIC + encode(disclosure)


def open_disclosure(data: bytes) -> tuple[Disclosure, Head | Seal, Record]:
    """Parse and check in one call, so that an unproved event is never in hand."""
    if len(data) > MAX_SIZE:
        raise Violation(Check.FILE, f"the file is over {MAX_SIZE >> 20} MiB")
    if not data.startswith(MAGIC):
        raise Violation(Check.FILE, "the file is not of this format's version")
    disclosure = _decode(data[len(MAGIC) :])
    statement, record = open_signed(disclosure.signed), open_entry(disclosure.entry)
    openings = disclosure.entry.openings
    if sum(map(bool, openings)) != sum(map(bool, record.commitments)):
        raise Violation(Check.CONTENT, "some of its content is missing")
    leaf, (size, root) = merkle.leaf_hash(disclosure.entry.record), tree_of(statement)
    if not merkle.check_inclusion(leaf, record.position, size, disclosure.proof, root):
        raise Violation(Check.INCLUSION, "the event or its proof was changed")
    return disclosure, statement, record
