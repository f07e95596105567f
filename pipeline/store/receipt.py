"""The receipt file, written and read as a stream.

After the magic and the version come frames, each a MessagePack `bin`: the seal, the entries, an
empty frame that ends them, and the endorsements.
"""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from itertools import takewhile
from typing import Any, Protocol

import msgpack
import msgspec

from sakshi.pipeline.store import checkpoint
from sakshi.pipeline.store.checks import Check, Violation
from sakshi.pipeline.store.codec import MALFORMED, decoder, encode, malformed
from sakshi.pipeline.store.endorsement import Endorsement, Endorsements
from sakshi.pipeline.store.record import MAX_ENTRY_SIZE, Entry, Openings
from sakshi.pipeline.store.seal import Signed

# As in PNG, the high byte and the line endings show when a transfer treated the file as text.
MAGIC = b"\x89sakshi receipt\r\n\x1a\n"
VERSION = 1

_decode_seal: Callable[[bytes], Signed] = decoder(Signed, Check.FILE, "the seal")
_decode_entry = msgspec.msgpack.Decoder(Entry).decode
_decode_endorsements: Callable[[bytes], Endorsements] = decoder(
    Endorsements, Check.FILE, "the list of endorsements"
)


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


def write_receipt(
    seal: Signed, entries: Iterable[Entry], endorsements: Sequence[Endorsement] = ()
) -> Iterator[bytes]:
    yield MAGIC + bytes([VERSION]) + encode(encode(seal))
    for entry in entries:
        yield encode(encode(entry))
    yield encode(b"") + encode(encode(endorsements))


def read_receipt(stream: Readable) -> tuple[Signed, Iterator[Entry]]:
    """A receipt's seal and entries, unverified. Only `verify_log` should consume them.

    The iterator returns the endorsements as it ends.
    """
    _check_header(stream.read(len(MAGIC) + 1))
    unpacker = msgpack.Unpacker(
        stream,
        read_size=1 << 16,
        max_buffer_size=MAX_ENTRY_SIZE,
        raw=False,
        max_str_len=0,
        max_array_len=0,
        max_map_len=0,
        max_ext_len=0,
    )
    frames = _frames(unpacker)
    seal = _decode_seal(next(frames))
    if seal.purpose != "seal":
        raise Violation(Check.FILE, "it holds a store's head where its seal should be")
    return seal, _entries(frames, unpacker)


def rewrite_receipt(
    stream: Readable, change: Callable[[Iterator[Entry]], Iterable[Entry]]
) -> Iterator[bytes]:
    """The same seal and endorsements, around what `change` makes of all the entries."""
    seal, entries = read_receipt(stream)
    endorsements: list[Endorsement] = []
    return write_receipt(seal, change(noting_endorsements(entries, endorsements)), endorsements)


def noting_endorsements(entries: Any, endorsements: list[Endorsement]) -> Iterator[Entry]:
    """Entries return the endorsements of their seal, if it has any. These go into the list."""
    endorsements.extend((yield from entries) or ())


def _check_header(header: bytes) -> None:
    if not header:
        raise Violation(Check.FILE, "the file is empty")
    if MAGIC.startswith(header):
        raise Violation(Check.FILE, "the file is cut short inside its header")
    if not header.startswith(MAGIC):
        if MAGIC[1:15] in header:
            raise Violation(Check.FILE, "the file was converted as text: copy it again as binary")
        if header.startswith(checkpoint.FAMILY.encode()):
            raise Violation(Check.FILE, "it is a checkpoint, for `sakshi audit --checkpoint`")
        hint = "; a scan's receipt is the .receipt file beside it" * header.startswith(b"{")
        raise Violation(Check.FILE, f"the file is not a sakshi receipt{hint}")
    if header[-1] != VERSION:
        raise Violation(
            Check.FILE, f"it says format {header[-1]}: it is damaged, or needs a newer sakshi"
        )


def _frames(unpacker: msgpack.Unpacker) -> Iterator[bytes]:
    try:
        for frame in unpacker:
            if type(frame) is not bytes:
                raise ValueError
            yield frame
    except msgpack.BufferFull:
        raise Violation(Check.FILE, f"a frame is over {MAX_ENTRY_SIZE >> 20} MiB") from None
    except (ValueError, msgpack.UnpackException):
        raise Violation(Check.FILE, "the file is damaged where a frame should start") from None
    raise Violation(Check.FILE, "the file is cut short: it has no end marker")


def _entries(
    frames: Iterator[bytes], unpacker: msgpack.Unpacker
) -> Generator[Entry, None, Endorsements]:
    try:
        yield from map(_decode_entry, takewhile(len, frames))
    except MALFORMED as error:
        raise malformed(Check.FILE, "the entry", error) from None
    endorsements = _decode_endorsements(next(frames))
    if unpacker.read_bytes(1):
        raise Violation(Check.FILE, "the file goes on after its end")
    return endorsements


# The openings to disclose, given an event's position and its entry as the store has it.
ContentFilter = Callable[[int, Entry], Openings]
